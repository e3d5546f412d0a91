"""A report that reads well in a terminal and in a notebook."""

from dataclasses import dataclass
from html import escape

from jaxlogit._text import aligned


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, or leave it as the last line of a notebook's cell."""

    title: str
    facts: dict[str, str]
    cells: list[list[str]]  # a header, and then a row for each term
    notes: list[str]

    def __repr__(self) -> str:
        width = max(map(len, self.facts))
        facts = [f"{name:<{width}}  {value}" for name, value in self.facts.items()]
        header, *rows = aligned(self.cells)
        rule = "-" * len(header)
        return "\n".join([self.title, *facts, "", header, rule, *rows, rule, *self.notes])

    def _repr_html_(self) -> str:
        header, *rows = self.cells
        facts = "".join(_row([name, value], "td", "left") for name, value in self.facts.items())
        body = "".join(_row(row, "td", "right") for row in rows)
        # The classes stop MathJax from reading dollar signs in names.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(self.title)}</strong></p><table>{facts}</table>"
            f"<table><thead>{_row(header, 'th', 'right')}</thead><tbody>{body}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"
        )


def _row(cells: list[str], tag: str, side: str) -> str:
    name, *values = map(escape, cells)
    rest = "".join(f'<{tag} style="text-align:{side}">{value}</{tag}>' for value in values)
    return f'<tr><th style="text-align:left">{name}</th>{rest}</tr>'

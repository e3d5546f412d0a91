"""What a formula model reports, in a form that reads well in a terminal and in a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from jaxlogit._formula.design import Design
from jaxlogit._inference.checks import FitStatistics
from jaxlogit._inference.weights import has_fractions
from jaxlogit._text import aligned


class Facts(NamedTuple):
    """What a model reports of its data. A saved one has these, and not the data."""

    event: Any
    response: str  # the event, in words
    n_rows: int
    n_dropped: int
    total_weight: float | None
    sampling_weights: bool
    n_clusters: int | None
    has_offset: bool
    offset_name: str | None

    @staticmethod
    def of(design: Design, cov: str) -> "Facts":
        clusters, weights = design.clusters, design.weights
        if clusters is not None and weights is not None:
            clusters = clusters[weights > 0]
        has_counts = weights is None or not has_fractions(weights.astype(float))
        return Facts(
            event=design.response.event,
            response=design.response.description,
            n_rows=len(design.index),
            n_dropped=design.n_dropped,
            total_weight=None if weights is None else float(weights.sum()),
            sampling_weights=cov != "model" and not has_counts,
            n_clusters=None if clusters is None else len(pd.unique(clusters)),
            has_offset=design.offset is not None,
            offset_name=design.offset_name,
        )

    @property
    def rows(self) -> str:
        text = f"{self.n_rows:,}"
        if self.total_weight is not None:
            text += f", of total weight {self.total_weight:,.10g}"
        return text + f" ({self.n_dropped:,} dropped for missing values)" * (self.n_dropped > 0)

    def errors(self, cov: str) -> str:
        if self.n_clusters is not None:
            return f"{self.n_clusters:,} clusters"
        kind = "model-based" if cov == "model" else f"robust ({cov})"
        return kind + ", for weights that are not whole numbers" * self.sampling_weights

    def measures(self, found: FitStatistics) -> dict[str, str]:
        r2, aic = f"{found.mcfadden_r2:.4f}", f"{found.aic:.2f}"
        if self.sampling_weights:  # the other measures grow with their scale, which is arbitrary
            return {"McFadden's R^2": r2}
        if found.binomial_aic != found.aic:
            aic += f" ({found.binomial_aic:.2f} with binomial coefficients)"
        return {
            "Log-likelihood": f"{found.log_likelihood:.2f} (McFadden's R^2 {r2})",
            "Deviance": f"{found.deviance:.2f} (null {found.null_deviance:.2f})",
            "AIC, BIC": f"{aic}, {found.bic:.2f}",
        }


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

"""Tables and lists as text."""

import itertools
from collections.abc import Iterable, Sequence

_SHOWN_TERMS = 12


def listed(values: Sequence[object], most: int = 5) -> str:
    """The first few, and how many are left."""
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return (", ".join(map(repr, values[:most])) or "none") + more


def term_names(columns: Sequence[str] | None, d: int) -> tuple[str, ...]:
    return ("intercept", *(columns or (f"x{j}" for j in range(d))))


def by_class(names: Sequence[str], n_classes: int | None) -> tuple[str, ...]:
    if n_classes is None:
        return tuple(names)
    return tuple(f"class {k}: {name}" for k in range(n_classes) for name in names)


def aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lines of text, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)]) for name, *numbers in cells
    ]


def term_table(
    names: Sequence[str] | None,
    size: int,
    rows: Iterable[Sequence[str]],
    heads: Sequence[str] = (),
    notes: Iterable[str] = itertools.repeat(""),
) -> list[str]:
    """The first few of `size` rows: the intercept's, and one for each column."""
    labels = term_names(names, _SHOWN_TERMS)[:_SHOWN_TERMS]
    cells = [[label, *row] for label, row in zip(labels, rows, strict=False)]
    lines = [*map("".join, zip(aligned([["", *heads]] * bool(heads) + cells), notes, strict=False))]
    return lines + [f"... and {size - _SHOWN_TERMS} more columns"] * (size > _SHOWN_TERMS)

"""A table of coefficients, as cells of text."""

from collections.abc import Sequence

import numpy as np

from jaxlogit._inference.distributions import interval, two_sided_p


def coefficient_cells(
    names: Sequence[str], estimate: np.ndarray, se: np.ndarray, level: float = 0.95
) -> list[list[str]]:
    """A header, and then a row for each term."""
    limits, tail = interval(estimate, se, level), 50 * (1 - level)
    z = estimate / np.where(se > 0, se, np.nan)
    cells = [["", "estimate", "se", "z", "p", f"{tail:.6g}%", f"{100 - tail:.6g}%"]]
    for j, (name, p) in enumerate(zip(names, two_sided_p(z), strict=True)):
        numbers = [f"{estimate[j]:.5g}", f"{se[j]:.5g}", f"{z[j]:.2f}"]
        numbers += ["<1e-16" if p < 1e-16 else f"{p:.3g}", *(f"{end:.5g}" for end in limits[j])]
        cells.append([name, *(["-"] * len(numbers) if np.isnan(estimate[j]) else numbers)])
    return cells


def aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lines of text, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)]) for name, *numbers in cells
    ]

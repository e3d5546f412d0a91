"""A table of coefficients, as cells of text."""

from collections.abc import Sequence

import numpy as np

from jaxlogit._inference.distributions import interval, p_text, two_sided_log10_p


def coefficient_cells(
    names: Sequence[str], estimate: np.ndarray, se: np.ndarray, level: float = 0.95
) -> list[list[str]]:
    """A header, and then a row for each term."""
    limits, tail = interval(estimate, se, level), 50 * (1 - level)
    z = estimate / np.where(se > 0, se, np.nan)
    cells = [["", "estimate", "se", "z", "p", f"{tail:.6g}%", f"{100 - tail:.6g}%"]]
    for j, (name, log10_p) in enumerate(zip(names, two_sided_log10_p(z), strict=True)):
        numbers = [f"{estimate[j]:.5g}", f"{se[j]:.5g}", f"{z[j]:.2f}"]
        numbers += [p_text(log10_p), *(f"{end:.5g}" for end in limits[j])]
        cells.append([name, *(["-"] * len(numbers) if np.isnan(estimate[j]) else numbers)])
    return cells


def aligned(cells: Sequence[Sequence[str]]) -> list[str]:
    """Lines of text, with the first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, numbers, widths)]) for name, *numbers in cells
    ]

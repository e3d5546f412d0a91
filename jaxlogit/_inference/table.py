"""A table of coefficients, as cells of text."""

from collections.abc import Sequence

import numpy as np

from jaxlogit._inference.distributions import interval, p_text, two_sided_log10_p


def coefficient_cells(
    names: Sequence[str],
    estimate: np.ndarray,
    se: np.ndarray,
    level: float = 0.95,
    profile: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[list[str]]:
    """A header, and then a row for each term.

    `profile` holds likelihood-ratio statistics and limits, to show in place of Wald's.
    """
    tail = 50 * (1 - level)
    if profile is None:
        z, limits = estimate / np.where(se > 0, se, np.nan), interval(estimate, se, level)
        heading, statistic = "z", z
    else:
        heading, (statistic, limits) = "chi2", profile
        z = np.sqrt(statistic)
    cells = [["", "estimate", "se", heading, "p", f"{tail:.6g}%", f"{100 - tail:.6g}%"]]
    for j, (name, log10_p) in enumerate(zip(names, two_sided_log10_p(z), strict=True)):
        numbers = [f"{estimate[j]:.5g}", f"{se[j]:.5g}", f"{statistic[j]:.2f}"]
        numbers += [p_text(log10_p), *(f"{end:.5g}" for end in limits[j])]
        cells.append([name, *(["-"] * len(numbers) if np.isnan(estimate[j]) else numbers)])
    return cells

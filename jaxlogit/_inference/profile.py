"""Profile-likelihood intervals.

Each limit is a root of one term's profile, and each value of a profile is the least value of the
objective with that term held still. All the limits are sought at once.
"""

from typing import Any

import numpy as np

from jaxlogit._inference.distributions import critical_value
from jaxlogit._inference.driver import data_of
from jaxlogit._inference.information import Information
from jaxlogit._inference.result import term_positions
from jaxlogit._inference.surface import Surface, newton_step, run_on_host
from jaxlogit._inference.weights import check_likelihood_cov, require_counts
from jaxlogit._problem import Problem
from jaxlogit._result import Fit
from jaxlogit._text import term_names
from jaxlogit._warn import warn
from jaxlogit._xp import Array

_MOST_ROUNDS = 60
_LAST_STEP = 1e-5  # in standard errors; Newton's method leaves far less
_LOWER = 1e-4  # minima that differ by less count as one


def profile_intervals(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    level: float = 0.95,
    terms: Any = None,
    cov: str | None = None,
) -> Array:
    """The values of each term that a likelihood-ratio test would not reject, as R's `confint`.

    The result is (d + 1, 2), intercept first, with NaN for terms that were not estimated. `terms`
    chooses its rows, by name or position. A Firth fit gets the profile of its penalised likelihood,
    as in R's `logistf`. Weights that are not whole numbers are refused, unless `cov="model"`. The
    other arguments are those of `infer`. This is for the binary model, and runs on the host.
    """
    data = data_of(fit, X, y, weights, offset)
    check_likelihood_cov(cov)
    if fit.model.shape:
        raise ValueError("Profile intervals are for the binary model. Use `infer(...).conf_int()`.")
    names = term_names(data.names, data.X.shape[1])
    chosen = tuple(range(len(names)) if terms is None else term_positions(terms, names))
    return run_on_host("profile_intervals", _limits, fit, data, chosen, critical_value(level), cov)


def _limits(
    _: Problem, information: Information, chosen: tuple[int, ...], critical: float, cov: str | None
) -> tuple[Array, Information]:
    information, limits = require_counts(information, cov), np.full((len(chosen), 2), np.nan)
    if information.verdict:
        return limits, information
    surface = Surface(information)
    rows = np.repeat(np.flatnonzero(surface.estimated[list(chosen)]), 2)
    for batch in surface.batches(len(rows)):
        terms, upper = np.array(chosen)[rows[batch]], np.arange(len(rows))[batch] % 2
        sign = 2 * upper - 1
        reach = sign * _distances(surface, sign[:, None] * surface.axes[terms], critical)
        limits[rows[batch], upper] = surface.estimate[terms] + reach * surface.se[terms]
    if np.isnan(limits[rows]).any():
        warn("Some limits are NaN, because a fit along their profile failed.")
    return limits, information


def _distances(surface: Surface, directions: np.ndarray, critical: float) -> np.ndarray:
    """How far along each unit vector, (B, k), the profile deviance rises by `critical**2`."""
    ends, goal = _roots(surface, directions, critical * directions, critical), critical**2 / 2
    doubtful = np.arange(len(ends) if surface.has_valleys else 0)
    while len(doubtful):  # a lower valley leads further out
        other = surface.least_from_null(ends[doubtful], directions[doubtful, :, None], goal)
        lower = other.value < goal - _LOWER
        doubtful, starts = doubtful[lower], other.position[lower]
        found = _roots(surface, directions[doubtful], starts, critical)
        further = np.vecdot(found - ends[doubtful], directions[doubtful]) > _LAST_STEP
        doubtful = doubtful[further]
        ends[doubtful] = found[further]
    return np.vecdot(ends, directions)


@np.errstate(all="ignore")
def _roots(
    surface: Surface, directions: np.ndarray, position: np.ndarray, critical: float
) -> np.ndarray:
    """(B, k): follow the valley of each `position` to where the deviance is `critical**2`.

    This is Newton's method on the deviance's square root, which is nearly straight. Firth's profile
    need not be convex, so each move is limited, and more so after one that passed the root.
    """
    found, active = np.full(position.shape, np.nan), np.arange(len(position))
    known, last, limit = 0 * position, np.zeros(len(active)), np.full(len(active), critical)
    for _ in range(_MOST_ROUNDS):
        held = directions[:, :, None]
        points = surface.least(position, held, goal=critical**2 / 2)
        distance = np.vecdot(points.position, directions)
        root, slope = np.sqrt(2 * points.value.clip(0)), np.vecdot(points.gradient, directions)
        step = (critical - root) * np.where((slope > 0) & (root > 0), root / slope, np.inf)
        done = abs(step) < _LAST_STEP + surface.noise
        found[active[done]] = (points.position + step[:, None] * directions)[done]
        if done.all():
            break
        limit = np.where(step * last < 0, abs(last) / 2, np.maximum(limit, 1.5 * abs(last)))
        step, failed = step.clip(-np.minimum(limit, distance / 2), limit), np.isnan(step)
        hessian = np.where(failed[:, None, None], 0, points.hessian)
        tangent = directions + newton_step(hessian, held, np.matvec(hessian, directions))
        # A member that failed goes halfway back, where its fit is easier, and tries again.
        position = np.where(
            failed[:, None], (known + position) / 2, points.position + step[:, None] * tangent
        )
        known, last = np.where(failed[:, None], known, points.position), np.nan_to_num(step)
        state = active, directions, position, known, last, limit
        active, directions, position, known, last, limit = (part[~done] for part in state)
    return found

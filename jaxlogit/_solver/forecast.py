"""How much of the distance the last step will remove, where a sample's curvature steers it.

This is an estimate. It carries a fit from the proved 0.1 standard errors to the promised accuracy,
which saves a third of a tall fit's sweeps. It is used only if the sample stands for all rows well.
"""

from typing import NamedTuple

from jaxlogit._solver.curvature import Full
from jaxlogit._solver.objective import Objective
from jaxlogit._xp import Array

_LEAST_SHARE = 0.3
_MOST_COARSENESS = 0.7


class Forecast(NamedTuple):
    coarseness: Array  # the curvature's relative error, in its worst direction
    looseness: Array  # the proof's distance, over the decrement
    distance: Array  # the last decrement, or 0
    shrinkage: Array  # what was expected of the last step
    worst: Array  # the largest such figure that was measured

    @staticmethod
    def start(objective: Objective, coarseness: Array, looseness: Array) -> "Forecast":
        zero = objective.xp.zeros((), objective.null.dtype)
        return Forecast(zero + coarseness, zero + looseness, zero, zero + 1, zero)

    @property
    def usable(self) -> Array:
        return self.coarseness < _MOST_COARSENESS

    def after(
        self, objective: Objective, curvature: Full, step: Array, distance: Array
    ) -> tuple["Forecast", Array]:
        """The largest error that `step`, of length `distance`, should leave in one parameter."""
        xp = objective.xp
        # The step will shrink the distance about as much as the last one did.
        shrinkage = 2 * distance / xp.where(self.distance > 0, self.distance, 2 * distance + 1e-30)
        shrinkage = xp.clip(shrinkage, xp.clip(self.coarseness, 0.03, 1), 2)
        # That is a poor guess unless progress is fast and steady. Keep the share as its margin.
        worst = xp.where(self.distance > 0, xp.maximum(self.worst, shrinkage), 0)
        share = _largest_share(objective, curvature, step, distance)
        share = xp.clip(xp.maximum(worst, self.shrinkage), share, 1)
        forecast = self._replace(distance=distance, shrinkage=shrinkage, worst=worst)
        return forecast, distance * shrinkage * share


def coarseness(sample: Objective, curvature: Full, column_max: Array) -> Array:
    """It nears 1 if some column's curvature rests on one row of the sample, or on none."""
    return ((sample.boost * column_max**2 + sample.l2) * curvature.variance).max() ** 0.5


def _largest_share(objective: Objective, curvature: Full, step: Array, distance: Array) -> Array:
    """The most of a step's length that falls on one parameter, now or in the next step.

    The promise is for each parameter. The next step points at random, unless this one does not.
    """
    xp = objective.xp
    at_random = xp.maximum(12 / objective.free.sum(dtype=step.dtype), _LEAST_SHARE**2)
    scores = step * step / xp.where(curvature.variance > 0, curvature.variance, 1)
    now = scores.max() / xp.where(distance > 0, distance**2, 1)
    return xp.sqrt(xp.minimum(xp.maximum(now, at_random), 1))

"""When a descent is near enough to the optimum."""

from typing import NamedTuple

from jaxlogit._solver.descent import decrement, verdict
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._xp import Array

_LEAST_SHARE = 0.3

# Under separation, or on the plateau behind an outlier, the decrement is tiny while each step
# still moves some logit by about 1. No such step is the last.
SMALL_MOVE = 0.01

# Curvature falls exponentially with a logit. Once one column has moved the logits this far from
# where the curvature was measured, it is stale, and a short step proves nothing.
_STALE_MOVE = 5.0


class Target(NamedTuple):
    """When to stop."""

    tol: Array  # in standard errors
    reach: Array  # see `Objective.reach`

    def move(self, step: Array) -> Array:
        """About the most that `step` moves any logit."""
        moves = step * self.reach
        return (moves @ moves) ** 0.5


class Trust(NamedTuple):
    """What a short step says of the distance that is left after it."""

    doubt: Array  # the factor by which the decrement may understate the distance
    least_shrinkage: Array  # the curvature's relative error, in its worst direction
    share: Array = 1  # the part of the distance that may fall on one parameter


class Progress(NamedTuple):
    """The stopping rule for steps on a curvature that was measured earlier, at `anchor`."""

    target: Target
    anchor: Array
    distance: Array  # the last decrement, or 0
    shrinkage: Array  # what was expected of the last step
    worst: Array  # the largest such figure that was measured

    def judge(
        self, objective: Objective, point: Point, step: Array, trust: Trust, sound: Array
    ) -> tuple["Progress", Array]:
        xp, target = objective.xp, self.target
        distance = decrement(objective, point, step)
        # Taking the step will shrink the distance about as much as the last step did.
        shrinkage = 2 * distance / xp.where(self.distance > 0, self.distance, 2 * distance + 1e-30)
        shrinkage = xp.clip(shrinkage, xp.clip(trust.least_shrinkage, 0.03, 1), 2)
        # That is a poor guess unless progress is fast and steady. Keep the share as its margin.
        worst = xp.where(self.distance > 0, xp.maximum(self.worst, shrinkage), 0)
        share = xp.clip(xp.maximum(worst, self.shrinkage), trust.share, 1)
        close = distance * shrinkage * share * trust.doubt <= target.tol
        arrived = close & (target.move(step) < SMALL_MOVE)
        stale = self.drift(point) > _STALE_MOVE
        status = verdict(objective, arrived, sound & ~(arrived & stale))
        return self._replace(distance=distance, shrinkage=shrinkage, worst=worst), status

    def drift(self, point: Point) -> Array:
        """The most that one column has moved the logits since the curvature was measured."""
        return (abs(point.theta - self.anchor) * self.target.reach).max()


def start_progress(objective: Objective, target: Target, anchor: Array) -> Progress:
    zero = objective.xp.zeros((), anchor.dtype)
    return Progress(target, anchor, zero, zero + 1, zero)


def largest_share(objective: Objective, squared_scores: Array, squared_distance: Array) -> Array:
    """The most of a step's length that falls on one parameter, now or in the next step.

    The promise is for each parameter. The next step points at random, unless this one does not.
    """
    xp = objective.xp
    at_random = xp.maximum(12 / objective.free.sum(dtype=squared_scores.dtype), _LEAST_SHARE**2)
    now = squared_scores.max() / xp.where(squared_distance > 0, squared_distance, 1)
    return xp.sqrt(xp.minimum(xp.maximum(now, at_random), 1))

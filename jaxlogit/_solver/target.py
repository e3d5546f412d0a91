"""How near to the optimum a fit must come, and what a proof says of how near it is."""

from typing import NamedTuple

import numpy as np

from jaxlogit._xp import Array, namespace

# Where the last step's error is known or forecast, the proof need only come this near.
NEAR = 0.1

# The most that a proof may change a fitted probability, as a fraction of it.
MOST_CHANGE = 0.5


def promised_accuracy(dtype: np.dtype) -> float:
    """In standard errors."""
    return 1e-3 if dtype == np.float64 else 1e-2


class Target(NamedTuple):
    """Distances are in standard errors: the root of twice the objective's gap."""

    tol: float  # what the steps aim for
    accuracy: float  # what is promised; small problems aim far below it
    gap: float  # the objective's, relative

    @staticmethod
    def of(dtype: np.dtype, tol: float | None, last_digits: bool = False) -> "Target":
        promise, gap = promised_accuracy(dtype), 1e-6 if dtype == np.float64 else 1e-4
        if tol is None:
            return Target(1e-10 if last_digits else promise, promise, gap)
        return Target(tol, tol, gap * max(tol / promise, 1) ** 2)

    def allowed(self, value: Array, near: Array = False) -> Array:
        """The distance to prove, at a point where the objective is `value`.

        A separable problem with a weak ridge has so small an objective that all of it lies within
        a standard error. There the relative gap decides.
        """
        distance = self.accuracy + near * max(NEAR - self.accuracy, 0)
        return namespace(value).minimum(distance, (2 * self.gap * abs(value)) ** 0.5)


class Proof(NamedTuple):
    """A point is within `distance` of the optimum, if `change` is at most `MOST_CHANGE`."""

    distance: Array  # with the rounding; not finite if this curvature proves nothing
    change: Array
    allowed: Array
    precise: Array  # false if rounding alone would stand in the way of any better point
    safe: Array  # whether the last step is known to leave saturated rows saturated

    @staticmethod
    def none(like: Array) -> "Proof":
        xp = namespace(like)
        one = xp.ones((), like.dtype)
        return Proof(one * np.inf, one, one, xp.asarray(True), xp.asarray(False))

    @property
    def shortfall(self) -> Array:
        """About how many times too far the point is. At most 1 if the proof holds."""
        xp = namespace(self.distance, self.allowed)
        ratio = xp.maximum(self.distance / self.allowed, self.change / MOST_CHANGE)
        return xp.where(self.precise & (ratio < np.inf), ratio, np.inf)

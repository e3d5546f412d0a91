"""`lower <= coef <= upper`: a penalty that is 0 between two walls, and infinite beyond them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlogit._input import Data, as_per_column, is_traced
from jaxlogit._penalties.protocol import Penalty, step_to
from jaxlogit._xp import Array, namespace


@dataclass(frozen=True)
class Bounds(Penalty):
    """A step may end a rounding beyond a wall, which counts as on it."""

    lower: Array
    upper: Array

    def is_valid(self) -> Array:
        return (self.lower <= self.upper) & (self.lower < np.inf) & (self.upper > -np.inf)

    def kinks(self) -> Array:
        return (self.lower > -np.inf) | (self.upper < np.inf)

    def slopes(self, theta: Array) -> tuple[Array, Array]:
        xp = namespace(theta, self.lower)
        left = xp.where(theta <= self.lower, -np.inf, xp.zeros_like(theta))
        return left, xp.where(theta >= self.upper, np.inf, xp.zeros_like(theta))

    def room(self, theta: Array) -> tuple[Array, Array]:
        xp = namespace(theta, self.lower)
        return xp.minimum(step_to(self.lower, theta), 0), xp.maximum(step_to(self.upper, theta), 0)

    def confine(self, theta: Array) -> Array:
        """Not `clip`: under autodiff, a coefficient on a wall must move with all of it."""
        xp, lower, upper = namespace(theta, self.lower), self.lower, self.upper
        return xp.where(theta <= lower, lower, xp.where(theta >= upper, upper, theta))


def as_bounds(data: Data, lower: Any, upper: Any, stacks: bool = False) -> dict[str, Array]:
    """Both as (d,), or neither. A dict may leave columns out. Stacks, (B, d), are not checked."""
    if lower is None and upper is None:
        return {}
    walls = {}
    for name, value, none in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
        if isinstance(value, Mapping) and data.names and all(isinstance(k, str) for k in value):
            value = dict.fromkeys(data.names, none) | dict(value)
        walls[name] = as_per_column(name, none if value is None else value, data, stacks)
    if is_traced(walls) or max(wall.ndim for wall in walls.values()) > 1:
        return walls
    bounds = Bounds(**walls)
    for j in np.flatnonzero(~bounds.is_valid()):
        low, high = bounds.lower[j], bounds.upper[j]
        raise ValueError(
            f"Column {repr(data.names[j]) if data.names else j} has lower={low:g} and "
            f"upper={high:g}, so no coefficient lies between them. "
            + ("Swap them, or correct one." if low > high else "For no bound, pass -inf or inf.")
        )
    return walls if bounds.kinks().any() else {}

"""`l2 * coef**2 / 2`. The solver adds `l2` to the diagonal of every curvature."""

from dataclasses import dataclass

import numpy as np

from jaxlogit._penalties.protocol import Penalty
from jaxlogit._xp import Array


@dataclass(frozen=True)
class Ridge(Penalty):
    l2: Array

    def value(self, theta: Array) -> Array:
        return self.l2 * theta * theta / 2

    def is_valid(self) -> Array:
        return (self.l2 >= 0) & (self.l2 < np.inf)


def are_multiples(ridges: Array, pattern: Array) -> Array:
    """For each of (..., d) ridges: whether it is a multiple of a positive (d,) one."""
    ratios = ridges / pattern
    return ratios.max(axis=-1) <= ratios.min(axis=-1) * (1 + 1e-14)

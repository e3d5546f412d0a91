"""`l1 * |coef|`, with its kink at 0."""

from dataclasses import dataclass

import numpy as np

from jaxlogit._penalties.protocol import Penalty
from jaxlogit._xp import Array, namespace


@dataclass(frozen=True)
class Lasso(Penalty):
    l1: Array

    def value(self, theta: Array) -> Array:
        return self.l1 * namespace(theta).sign(theta) * theta

    def is_valid(self) -> Array:
        return (self.l1 >= 0) & (self.l1 < np.inf)

    def kinks(self) -> Array:
        return self.l1 > 0

    def change(self, theta: Array, step: Array) -> Array:
        xp, moved = namespace(theta, step), theta + step
        return self.l1 * xp.where(theta * moved > 0, xp.sign(theta) * step, abs(moved) - abs(theta))

    def slopes(self, theta: Array) -> tuple[Array, Array]:
        xp, l1 = namespace(theta, self.l1), self.l1
        return xp.where(theta > 0, l1, -l1), xp.where(theta < 0, -l1, l1)

    def room(self, theta: Array) -> tuple[Array, Array]:
        xp, to_zero = namespace(theta, self.l1), -theta * (self.l1 > 0)
        return xp.where(to_zero < 0, to_zero, -np.inf), xp.where(to_zero > 0, to_zero, np.inf)

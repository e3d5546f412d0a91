"""A start for a lasso whose support is nearly as large as the rows allow.

There an active set changes for hundreds of turns. With the kinks rounded off, less at each step,
about fifteen primal-dual Newton steps find the support (Fountoulakis and Gondzio, 2016).
"""

from typing import NamedTuple

import numpy as np

from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Target
from jaxlogit._solver.descent import Proposal, approximate_optimum
from jaxlogit._solver.linalg import add_diagonal, solve_positive
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._xp import Array

_MOST_STEPS = 40
_LAST_WIDTH = 1e-5  # of a parameter's share of the objective


def smoothed_optimum(objective: Objective, target: Target, budget: int) -> Array:
    """On the host. Whatever ends within the rounded part of a kink is put on it."""
    l1, size = objective.penalty.steepness, len(objective.null)
    smooth = objective.replace(penalty=Penalties(objective.l2))
    width = 0.1 * objective.evaluate(objective.null).value / size
    rule = _Smoothed(l1, objective.identified, width, 0 * l1)
    theta = approximate_optimum(smooth, target, rule, objective.null, min(budget, _MOST_STEPS))
    width = _LAST_WIDTH * objective.evaluate(theta).value / size
    return objective.penalty.confine(np.where((l1 > 0) & (l1 * abs(theta) < 10 * width), 0, theta))


class _Smoothed(NamedTuple):
    """`hypot(width, l1 * theta)` stands for `l1 * |theta|`."""

    l1: Array
    keep: Array
    width: float
    sign: Array  # the dual: what the stand-in's slope will be, over `l1`

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Array]:
        point, size = objective.evaluate(theta), np.hypot(self.width, self.l1 * theta)
        return Point(
            theta, point.value + size.sum(), point.gradient + self.l1**2 * theta / size
        ), size

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, size: Array
    ) -> Proposal:
        sign, n_terms = self.l1 * point.theta / size, len(size)
        response = self.l1 * (1 - self.sign * sign) / size
        hessian = add_diagonal(objective.hessian(point.theta, float32=True), self.l1 * response)
        step = -solve_positive(hessian, self.keep, point.gradient, jitter=1e-6)
        sign = np.clip(sign + response * step, 0.01 * self.sign - 0.99, 0.01 * self.sign + 0.99)
        # The kinks sharpen no faster than the steps converge.
        width = np.clip(-0.3 * point.gradient @ step / n_terms, 0.2 * self.width, self.width)
        remaining = self.width * n_terms / (_LAST_WIDTH * point.value)
        return Proposal(self._replace(width=width, sign=sign), step, remaining)

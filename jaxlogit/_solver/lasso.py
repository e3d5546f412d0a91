"""The minimum of a quadratic model plus an L1 penalty, by Newton steps on an active set."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit._solver.linalg import solve_positive
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.orthant import movable_parameters, to_medians
from jaxlogit._xp import Array, choose, loop

_LENGTHS = 0.5 ** np.arange(8)


class Quadratic(Protocol):
    """The model's Hessian."""

    def times(self, vector: Array) -> Array: ...

    def solve(self, objective: Objective, keep: Array, slope: Array, theta: Array) -> Array:
        """Newton's step for the parameters in `keep`, negated, from `theta` and its `slope`."""


class Gram(NamedTuple):
    matrix: Array
    eps: Array  # the rounding of its sums

    def times(self, vector: Array) -> Array:
        return vector @ self.matrix

    def solve(self, objective: Objective, keep: Array, slope: Array, theta: Array) -> Array:
        # Dependent columns may be active together; a long step then runs until one of them is 0.
        return solve_positive(self.matrix, keep, slope, 100 * self.eps + 1e-12)


class _Search(NamedTuple):
    step: Array
    blocked: Array  # zeros that the last Newton step pushed against their own gradient
    done: Array
    n_solves: Array


def steepest(objective: Objective, theta: Array, gradient: Array) -> Array:
    """The subgradient of least norm. It is 0 exactly where the optimality conditions hold."""
    if objective.l1 is None:
        return gradient
    xp, l1 = objective.xp, objective.l1
    return gradient + xp.where(theta == 0, -xp.clip(gradient, -l1, l1), l1 * xp.sign(theta))


def stop_at_zero(objective: Objective, theta: Array, step: Array) -> Array:
    """Shorten `step` wherever it would carry a penalised coefficient across 0."""
    if objective.l1 is None:
        return step
    crosses = (objective.l1 > 0) & (objective.xp.sign(theta) * (theta + step) < 0)
    return objective.xp.where(crosses, -theta, step)


def proximal_step(
    objective: Objective, point: Point, hessian: Quadratic, movable: Array, tie: Array = 0
) -> tuple[Array, Array]:
    """The step to the model's minimum, and whether it was found.

    A zero stays one unless its gradient passes the penalty by more than `tie`.
    """
    xp, l1 = objective.xp, objective.l1
    assert l1 is not None
    tie = xp.maximum(tie, 500 * objective.eps * l1)

    def slopes(step: Array) -> tuple[Array, Array]:
        gradient = point.gradient + hessian.times(step)
        return gradient, xp.where(movable, steepest(objective, point.theta + step, gradient), 0)

    def improve(search: _Search) -> _Search:
        theta = point.theta + search.step
        gradient, slope = slopes(search.step)
        at_zero = (theta == 0) & (l1 > 0)
        active = movable & ~search.blocked & movable_parameters(objective, theta, slope)
        active &= ~at_zero | (abs(slope) > tie)
        newton = -hessian.solve(objective, active, slope, theta)
        backwards = at_zero & (newton * slope > 0)

        def block() -> _Search:
            return search._replace(blocked=search.blocked | backwards)

        def move() -> _Search:
            complete = (stop_at_zero(objective, theta, newton) == newton).all()
            change = choose(
                complete,
                lambda: newton,
                lambda: _best_part(objective, theta, gradient, hessian, newton),
            )
            step = xp.where(theta + change == 0, -point.theta, search.step + change)
            step, unshifted = to_medians(objective, point.theta, step), step
            moved, pull = point.theta + step, slopes(step)[1]
            # Zeros whose gradient passes the penalty by more than rounding.
            wanted = (moved == 0) & (abs(pull) > tie) & (l1 > 0)
            wanted &= movable_parameters(objective, moved, pull)
            done = complete & ~wanted.any() & (step == unshifted).all()
            return _Search(step, search.blocked & ~complete, done, search.n_solves)

        return choose(backwards.any(), block, move)._replace(n_solves=search.n_solves + 1)

    search = loop(
        lambda search: (
            ~search.done & (search.n_solves < 50 + len(l1)) & xp.isfinite(search.step[0])
        ),
        improve,
        _Search(xp.zeros_like(l1), xp.zeros(len(l1), bool), xp.asarray(False), xp.int32(0)),
    )
    return search.step, search.done


def _best_part(
    objective: Objective, theta: Array, gradient: Array, hessian: Quadratic, newton: Array
) -> Array:
    """The best of several fractions of a step, each stopped at 0. The shortest is sure to help."""
    xp, l1 = objective.xp, objective.l1
    assert l1 is not None
    opposed = (l1 > 0) & (xp.sign(theta) * newton < 0)
    to_zero = xp.where(opposed, -theta / xp.where(opposed, newton, 1), np.inf)
    lengths = xp.concatenate([xp.asarray(_LENGTHS, theta.dtype), to_zero.min(initial=1)[None]])
    # Land exactly: between near twins, the least overshoot would undo all that the step gains.
    steps = xp.where(to_zero <= lengths[:, None], -theta, lengths[:, None] * newton)
    signs = xp.where(theta == 0, xp.sign(newton), xp.sign(theta))
    values = steps @ (gradient + l1 * signs) + (hessian.times(steps) * steps).sum(axis=1) / 2
    return steps[xp.argmin(values)]

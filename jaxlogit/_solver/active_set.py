"""The minimum of a quadratic model plus a penalty with kinks, by Newton steps on an active set."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxlogit._penalties.protocol import step_to
from jaxlogit._solver.kinks import movable_parameters, steepest, stop_at_kinks, to_medians
from jaxlogit._solver.linalg import solve_positive
from jaxlogit._solver.objective import Objective, Point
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
        # Dependent columns may be active together; a long step then runs on to a kink.
        return solve_positive(self.matrix, keep, slope, 100 * self.eps + 1e-12)


class _Search(NamedTuple):
    step: Array
    blocked: Array  # on a kink, and pushed against their own gradient by the last Newton step
    done: Array
    n_solves: Array


def proximal_step(
    objective: Objective, point: Point, hessian: Quadratic, movable: Array, tie: Array = 0
) -> tuple[Array, Array]:
    """The step to the model's minimum, and whether it was found.

    A parameter stays on its kink unless its gradient passes the penalty's slope by more than `tie`.
    """
    xp, penalty, size = objective.xp, objective.penalty, len(point.theta)
    tie = xp.maximum(tie, 500 * objective.eps * penalty.steepness)

    def slopes(step: Array) -> tuple[Array, Array]:
        gradient = point.gradient + hessian.times(step)
        return gradient, xp.where(movable, steepest(objective, point.theta + step, gradient), 0)

    def improve(search: _Search) -> _Search:
        theta = point.theta + search.step
        gradient, slope = slopes(search.step)
        resting = penalty.at_kink(theta)
        active = movable & ~search.blocked & movable_parameters(objective, theta, slope)
        active &= ~resting | (abs(slope) > tie)
        newton = -hessian.solve(objective, active, slope, theta)
        backwards = resting & (newton * slope > 0)

        def block() -> _Search:
            return search._replace(blocked=search.blocked | backwards)

        def move() -> _Search:
            complete = (stop_at_kinks(objective, theta, newton) == newton).all()
            change = choose(
                complete,
                lambda: newton,
                lambda: _best_part(objective, theta, gradient, hessian, newton),
            )
            landed = penalty.at_kink(theta + change) & (change != 0)
            step = xp.where(landed, step_to(theta + change, point.theta), search.step + change)
            step, unshifted = to_medians(objective, point.theta, step), step
            moved, pull = point.theta + step, slopes(step)[1]
            wanted = penalty.at_kink(moved) & (abs(pull) > tie)
            wanted &= movable_parameters(objective, moved, pull)
            done = complete & ~wanted.any() & (step == unshifted).all()
            return _Search(step, search.blocked & ~complete, done, search.n_solves)

        return choose(backwards.any(), block, move)._replace(n_solves=search.n_solves + 1)

    search = loop(
        lambda search: ~search.done & (search.n_solves < 50 + size) & xp.isfinite(search.step[0]),
        improve,
        _Search(xp.zeros_like(point.theta), xp.zeros(size, bool), xp.asarray(False), xp.int32(0)),
    )
    return search.step, search.done


def _best_part(
    objective: Objective, theta: Array, gradient: Array, hessian: Quadratic, newton: Array
) -> Array:
    """The best of several fractions of a step, each stopped at kinks. The shortest surely helps."""
    xp, (left, right) = objective.xp, objective.penalty.slopes(theta)
    to_kink = xp.where(newton < 0, *objective.penalty.room(theta))
    fraction = xp.where(newton != 0, to_kink / xp.where(newton != 0, newton, 1), np.inf)
    lengths = xp.concatenate([xp.asarray(_LENGTHS, theta.dtype), fraction.min(initial=1)[None]])
    # Land exactly: between near twins, the least overshoot would undo all that the step gains.
    steps = xp.where(fraction <= lengths[:, None], to_kink, lengths[:, None] * newton)
    slope = gradient + xp.where(newton < 0, left, xp.where(newton > 0, right, 0))
    values = steps @ slope + (hessian.times(steps) * steps).sum(axis=1) / 2
    return steps[xp.argmin(values)]

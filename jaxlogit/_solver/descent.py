"""The solver's one loop: a state machine that makes one sweep a turn, with a line search.

A `Guide` says what each sweep should reduce, where to step next and when to stop. The same code
runs under both drivers of `_xp.loop`.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._status import Status
from jaxlogit._xp import Array, choose, loop


class Advice(NamedTuple):
    guide: "Guide"
    step: Array
    status: Array


class Guide(Protocol):
    """A pytree with what is known of the curvature."""

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Any]:
        """Sweep at `theta`, for the point and whatever else `advise` needs."""

    def advise(self, objective: Objective, last: Point, point: Point, extra: Any) -> Advice:
        """Learn from the accepted move from `last` to `point`, and propose the next."""

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        """The part of `step` that may be taken."""


class State(NamedTuple):
    point: Point  # the best so far
    guide: Any
    step: Array
    length: Array  # the fraction of `step` to try next
    status: Array
    n_steps: Array


class Outcome(NamedTuple):
    theta: Array
    value: Array
    status: Array
    n_steps: Array


def descend(objective: Objective, guide: Guide, theta: Array, budget: Array) -> tuple[Outcome, Any]:
    """Minimise from `theta` in at most `budget` steps, or do nothing if that is 0."""
    xp = objective.xp
    zero, one = xp.zeros_like(theta), xp.ones((), theta.dtype)
    status = xp.where(budget > 0, RUNNING, Status.NOT_CONVERGED).astype(np.int32)
    state = loop(
        lambda state: (state.status == RUNNING) & (state.n_steps < budget),
        lambda state: _advance(objective, state),
        State(Point(theta, one * np.inf, zero), guide, zero, one, status, xp.int32(-1)),
    )

    # The last step is too small to need a sweep.
    point, converged = state.point, state.status == Status.CONVERGED
    step = xp.where(converged, state.guide.constrain(objective, point.theta, state.step), 0)
    value = point.value + _slope(objective, point, step) / 2
    status = xp.where(state.status == RUNNING, Status.NOT_CONVERGED, state.status).astype(np.int32)
    n_steps = xp.maximum(state.n_steps + converged, 0)
    return Outcome(point.theta + step, value, status, n_steps), state.guide


def _advance(objective: Objective, state: State) -> State:
    xp, last = objective.xp, state.point
    step = state.guide.constrain(objective, last.theta, state.length * state.step)
    point, extra = state.guide.evaluate(objective, last.theta + step)
    slope, change = _slope(objective, last, step), point.value - last.value

    # Where the change drowns in the rounding of the loss, the slopes at both ends still show it.
    drowned = abs(change) < objective.eps**0.6 * abs(last.value)
    change = xp.where(drowned, slope + (point.gradient - last.gradient) @ step / 2, change)

    def accept() -> State:
        guide, next_step, status = state.guide.advise(objective, last, point, extra)
        lost = (status == RUNNING) & ~xp.isfinite(next_step).all()
        status = xp.where(lost, Status.NOT_CONVERGED, status).astype(np.int32)
        return State(point, guide, next_step, xp.ones_like(slope), status, state.n_steps + 1)

    def shorten() -> State:
        to_minimum = slope / (2 * (slope - change))  # of the parabola through what is known
        length = state.length * xp.where(to_minimum > 0.1, xp.minimum(to_minimum, 0.5), 0.1)
        status = xp.where(state.n_steps < 0, Status.NOT_CONVERGED, RUNNING).astype(np.int32)
        return state._replace(length=length, status=status, n_steps=state.n_steps + 1)

    return choose(change <= 1e-4 * xp.minimum(slope, 0), accept, shorten)


def _slope(objective: Objective, point: Point, step: Array) -> Array:
    return point.gradient @ step + objective.lasso_change(point.theta, step)


def decrement(objective: Objective, point: Point, step: Array) -> Array:
    """The length of a Newton step, in standard errors."""
    return objective.xp.sqrt(abs(_slope(objective, point, step)))


def verdict(objective: Objective, converged: Array, sound: Array) -> Array:
    xp = objective.xp
    return xp.where(sound, xp.where(converged, Status.CONVERGED, RUNNING), Status.NOT_CONVERGED)

"""Steps where a penalty has kinks: which parameters may move, and how far.

An orthant is a region between kinks, in which the penalty is linear.
"""

from typing import Any

import numpy as np

from jaxlogit._solver.objective import Objective
from jaxlogit._xp import Array, loop

_MOST_HOLDS = 8


def steepest(objective: Objective, theta: Array, gradient: Array) -> Array:
    """The subgradient of least norm. It is 0 exactly where the optimality conditions hold."""
    if objective.penalty.smooth:
        return gradient
    return gradient + objective.xp.clip(-gradient, *objective.penalty.slopes(theta))


def stop_at_kinks(objective: Objective, theta: Array, step: Array) -> Array:
    """Shorten `step` wherever it would carry a coefficient across a kink."""
    if objective.penalty.smooth:
        return step
    return objective.xp.clip(step, *objective.penalty.room(theta))


def movable_parameters(objective: Objective, theta: Array, slope: Array) -> Array:
    """All but those that rest on a kink.

    If only differences between classes change the loss, one class in each column also keeps still.
    """
    xp, free = objective.xp, ~objective.penalty.at_kink(theta) | (slope != 0)
    if not objective.family.shift_invariant:
        return free
    free, theta, slope = (part.reshape(objective.shape) for part in (free, theta, slope))
    stillest = xp.where(theta == 0, abs(slope), np.inf).argmin(axis=0)
    held = (xp.arange(objective.n_logits)[:, None] == stillest[None, :]) & (theta == 0)
    # With a ridge, nothing else shifts the classes, so only the middle one may be held.
    sides = xp.where(held, 0, xp.sign(xp.where(theta == 0, -slope, theta))).sum(axis=0)
    held &= (sides == 0) | (objective.l2.reshape(objective.shape) == 0)
    return (free & ~(held & free.all(axis=0) & _rests_at_median(objective, theta))).ravel()


def to_medians(objective: Objective, theta: Array, step: Array) -> Array:
    """Add the shift of all classes alike that minimises each column's penalty."""
    if objective.penalty.smooth or not objective.family.shift_invariant:
        return step
    xp, (theta, step) = objective.xp, (part.reshape(objective.shape) for part in (theta, step))
    moved = theta + step
    ordered, k = xp.sort(moved, axis=0), objective.n_logits
    low, high = ordered[(k - 1) // 2], ordered[k // 2]
    median = xp.where(abs(low) < abs(high), low, high)
    median = xp.where(_rests_at_median(objective, moved - median), median, 0)
    return xp.where(moved == median, -theta, step - median).ravel()


def _rests_at_median(objective: Objective, theta: Array) -> Array:
    """For each term of a (K, d + 1) array: whether nothing can pull its middle class off 0."""
    penalty, xp = objective.penalty, objective.xp
    slope = xp.where(
        objective.free & xp.isinf(penalty.reach(objective.null)).all(0), penalty.steepness, 0
    )
    slope, l2 = slope.reshape(theta.shape), objective.l2.reshape(theta.shape)
    pull = abs(l2 * theta.sum(axis=0))
    return ((slope > 0) & ((l2 == 0) | (pull < slope * (objective.n_logits % 2)))).all(axis=0)


def into_orthant(
    objective: Objective, curvature: Any, theta: Array, slope: Array, step: Array, free: Array
) -> Array:
    """Hold on its kink whatever `step` would carry across one, as OWL-QN does, and let correlated
    columns make up for that. Merely stopping them would unbalance the step.
    """
    xp, resting = objective.xp, objective.penalty.at_kink(theta)
    down, up = objective.penalty.room(theta)
    down, up = xp.where(resting & (slope < 0), 0, down), xp.where(resting & (slope > 0), 0, up)

    def crossing(step: Array) -> Array:
        return (step < down) | (step > up)

    def hold(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, free, rounds = state
        held, stopped = crossing(step), xp.clip(step, down, up)
        answer = curvature.restricted(objective, free & ~held).compensate(objective, stopped - step)
        return xp.where(held, stopped, step + answer), free & ~held, rounds + 1

    projected, _, _ = loop(
        lambda state: crossing(state[0]).any() & (state[2] < _MOST_HOLDS),
        hold,
        (step, free, xp.int32(0)),
    )
    projected, plain = xp.clip(projected, down, up), xp.where(crossing(step) & resting, 0, step)
    return xp.where(projected @ slope < 0.01 * (plain @ slope), projected, plain)

"""Which parameters may move under an L1 penalty, and steps that keep their signs."""

import numpy as np

from jaxlogit._solver.factored import Factored
from jaxlogit._solver.objective import Objective
from jaxlogit._solver.stiff import Deflated
from jaxlogit._xp import Array, loop

_MOST_HOLDS = 8


def movable_parameters(objective: Objective, theta: Array, slope: Array) -> Array:
    """All but the zeros that meet their optimality condition.

    Only differences between classes change the loss, so one class in each column also keeps still.
    """
    xp = objective.xp
    free = (theta != 0) | (slope != 0) | (objective.l1 == 0)
    if objective.n_logits == 1:
        return free
    free, theta, slope = (part.reshape(objective.shape) for part in (free, theta, slope))
    stillest = xp.where(theta == 0, abs(slope), np.inf).argmin(axis=0)
    held = (xp.arange(objective.n_logits)[:, None] == stillest[None, :]) & (theta == 0)
    return (free & ~(held & free.all(axis=0) & _rests_at_median(objective, theta))).ravel()


def to_medians(objective: Objective, theta: Array, step: Array) -> Array:
    """Add the shift of all classes alike that minimises each column's L1 penalty."""
    if objective.l1 is None or objective.n_logits == 1:
        return step
    xp, (theta, step) = objective.xp, (part.reshape(objective.shape) for part in (theta, step))
    moved = theta + step
    ordered, k = xp.sort(moved, axis=0), objective.n_logits
    low, high = ordered[(k - 1) // 2], ordered[k // 2]
    median = xp.where(abs(low) < abs(high), low, high)
    median = xp.where(_rests_at_median(objective, moved - median), median, 0)
    return xp.where(moved == median, -theta, step - median).ravel()


def _rests_at_median(objective: Objective, theta: Array) -> Array:
    """For each term of a (K, d + 1) array: whether no ridge can pull its middle class off 0."""
    assert objective.l1 is not None
    l1, l2, free = (a.reshape(theta.shape) for a in (objective.l1, objective.l2, objective.free))
    pull = abs(l2 * theta.sum(axis=0))
    return (free & (l1 > 0) & ((l2 == 0) | (pull < l1 * (objective.n_logits % 2)))).all(axis=0)


def into_orthant(
    objective: Objective,
    curvature: Factored | Deflated,
    theta: Array,
    slope: Array,
    step: Array,
    free: Array,
) -> Array:
    """Hold at 0 whatever `step` would carry across it, and let correlated columns make up for that.

    Merely stopping them would unbalance the step, and the line search would take little of it.
    """
    xp, l1 = objective.xp, objective.l1
    assert l1 is not None
    signs = xp.where(theta == 0, -xp.sign(slope), xp.sign(theta))

    def crossing(step: Array) -> Array:
        return (l1 > 0) & (signs * (theta + step) < 0)

    def hold(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, free, rounds = state
        held = crossing(step)
        change, free = xp.where(held, -theta - step, 0), free & ~held
        answer = curvature.restricted(objective, free).compensate(objective, change)
        return xp.where(held, -theta, step + answer), free, rounds + 1

    projected, _, _ = loop(
        lambda state: crossing(state[0]).any() & (state[2] < _MOST_HOLDS),
        hold,
        (step, free, xp.int32(0)),
    )
    projected = xp.where(crossing(projected), -theta, projected)
    plain = xp.where(crossing(step) & (theta == 0), 0, step)
    return xp.where(projected @ slope < 0.01 * (plain @ slope), projected, plain)

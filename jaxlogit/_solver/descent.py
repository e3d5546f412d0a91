"""The solver's one loop: a state machine that makes one sweep a turn, with Armijo's line search.

A `StepRule` says what each sweep should reduce and where to step next, and guesses how much is
left. Its guess only decides when a proof is tried: nothing but a `Proof` ends a descent as
CONVERGED. The same code runs under both drivers of `_xp.loop`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlogit._problem import Target
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.proof import Proof
from jaxlogit._status import Status
from jaxlogit._xp import Array, choose, if_needed, loop

# Two ways to end as NOT_CONVERGED that more steps would not mend.
UNPROVED = -2  # a new curvature might
IMPRECISE = -3  # only more digits would
_ARRIVED = -4

_MOST_PROOFS = 8
_UNSEEN = 1e-22  # of the objective


class Proposal(NamedTuple):
    rule: "StepRule"
    step: Array
    remaining: Array  # a guess at the distance left, over the distance allowed
    status: Array = RUNNING


class StepRule(Protocol):
    """A pytree with what is known of the curvature. Vectors are those of `Objective`."""

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Any]:
        """Sweep at `theta`, for the point and whatever else `propose` needs."""

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Any
    ) -> Proposal:
        """Learn from the accepted move from `last` to `point`, and propose the next."""


# From the rule, the point and the step that is proposed there.
type Prover = Callable[[Any, Point, Array], Proof]


class State(NamedTuple):
    point: Point  # the best so far
    rule: Any
    step: Array
    length: Array  # the fraction of `step` to try next
    status: Array
    n_steps: Array
    remaining: Array
    aim: Array  # the value of `remaining` at which to try a proof
    n_proofs: Array
    shortened: Array  # whether any step has had to be
    proved: Array  # and only the last step is left, which goes through the line search


class Outcome(NamedTuple):
    theta: Array
    value: Array
    status: Array
    n_steps: Array


def descend(
    objective: Objective, target: Target, rule: StepRule, prove: Prover, theta: Array, budget: Array
) -> tuple[Outcome, Any]:
    """Minimise from `theta` in at most `budget` steps, or do nothing if that is 0."""
    xp = objective.xp

    def approach_and_prove(state: State) -> State:
        state = _approach(objective, target, state, budget)
        return if_needed(state.status == _ARRIVED, lambda: _judge(objective, prove, state), state)

    state = loop(
        lambda state: (state.status == RUNNING) & (state.n_steps < budget),
        approach_and_prove,
        _start(objective, rule, theta, budget),
    )
    unswept = (state.status == Status.CONVERGED) & ~state.proved
    step = xp.where(unswept, _constrained(objective, state, state.step), 0)
    value = state.point.value + slope_along(objective, state.point, step) / 2
    status = xp.where(state.status == RUNNING, Status.NOT_CONVERGED, state.status)
    status = xp.where(state.proved, Status.CONVERGED, status).astype(np.int32)
    n_steps = xp.maximum(state.n_steps + unswept, 0)
    return Outcome(state.point.theta + step, value, status, n_steps), state.rule


def approximate_optimum(
    objective: Objective, target: Target, rule: StepRule, theta: Array, budget: Array
) -> Array:
    """A start for another descent, which needs no proof."""
    state = _approach(objective, target, _start(objective, rule, theta, budget), budget)
    arrived = state.status == _ARRIVED
    return state.point.theta + objective.xp.where(
        arrived, _constrained(objective, state, state.step), 0
    )


def decrement(objective: Objective, point: Point, step: Array) -> Array:
    """The length of a Newton step, in standard errors."""
    return objective.xp.sqrt(abs(slope_along(objective, point, step)))


def own_proof(rule: Any, point: Point, step: Array) -> Proof:
    """The `Prover` of a rule that has the exact Hessian, and so proves as it goes."""
    return rule.proof


def _start(objective: Objective, rule: StepRule, theta: Array, budget: Array) -> State:
    xp = objective.xp
    zero, one = xp.zeros_like(theta), xp.ones((), theta.dtype)
    status = xp.where(budget > 0, RUNNING, Status.NOT_CONVERGED).astype(np.int32)
    point, no = Point(theta, one * np.inf, zero), xp.asarray(False)
    return State(point, rule, zero, one, status, xp.int32(-1), one, one, xp.int32(0), no, no)


def _approach(objective: Objective, target: Target, state: State, budget: Array) -> State:
    return loop(
        lambda state: (state.status == RUNNING) & (state.n_steps < budget),
        lambda state: _advance(objective, target, state),
        state,
    )


def _advance(objective: Objective, target: Target, state: State) -> State:
    xp, last = objective.xp, state.point
    step = _constrained(objective, state, state.length * state.step)
    point, extra = state.rule.evaluate(objective, last.theta + step)
    slope, change = slope_along(objective, last, step), point.value - last.value

    # Where the change drowns in the rounding of the loss, the slopes at both ends still show it.
    # A shortened step that still gains nothing is there too: large terms cancel in its logits.
    drowned = abs(change) < objective.eps**0.6 * abs(last.value)
    drowned |= (state.length < 0.2) & (abs(change) < objective.eps**0.5 * abs(last.value))
    change = xp.where(drowned, slope + (point.gradient - last.gradient) @ step / 2, change)

    def accept() -> State:
        rule, step, remaining, status = state.rule.propose(objective, target, last, point, extra)
        onward = xp.where(remaining <= state.aim, _ARRIVED, RUNNING)
        onward = xp.where(xp.isfinite(step).all(), onward, Status.NOT_CONVERGED)
        status = xp.where(status == RUNNING, onward, status)
        status = xp.where(state.proved, Status.CONVERGED, status).astype(np.int32)
        # Among saturated rows a step can be astronomically long. But a loss cannot fall below 0.
        length = 4 * point.value / xp.maximum(-slope_along(objective, point, step), 4 * point.value)
        return state._replace(
            point=point,
            rule=rule,
            step=step,
            length=xp.where((length > 0) & objective.penalty.convex, length, 1),
            status=status,
            n_steps=state.n_steps + 1,
            remaining=remaining.astype(slope.dtype),
        )

    def shorten() -> State:
        to_minimum = slope / (2 * (slope - change))  # of the parabola through what is known
        length = state.length * xp.where(to_minimum > 0.1, xp.minimum(to_minimum, 0.5), 0.1)
        status = xp.where(state.n_steps < 0, Status.NOT_CONVERGED, RUNNING)
        # If the last step meets a wall of saturated rows, the optimum has unseen curvature.
        proved = state.proved & (change <= 10 * abs(slope) + 1e-12 * abs(last.value))
        status = xp.where(proved & (length < 1e-3), Status.CONVERGED, status).astype(np.int32)
        return state._replace(
            length=length,
            status=status,
            n_steps=state.n_steps + 1,
            shortened=xp.asarray(True),
            proved=proved,
        )

    # Among saturated rows even the slopes may show only rounding. Such a step can do no harm.
    unseen = abs(slope) + abs(change) < _UNSEEN * abs(last.value)
    return choose((change <= 1e-4 * xp.minimum(slope, 0)) | unseen, accept, shorten)


def _judge(objective: Objective, prove: Prover, state: State) -> State:
    """If the proof falls short, go on until the guess has shrunk by more than the shortfall."""
    xp, proof = (
        objective.xp,
        prove(state.rule, state.point, _constrained(objective, state, state.step)),
    )
    shortfall, n_proofs = proof.shortfall, state.n_proofs + 1
    status = xp.where((shortfall < np.inf) & (n_proofs < _MOST_PROOFS), RUNNING, UNPROVED)
    status = xp.where(shortfall <= 1, Status.CONVERGED, xp.where(proof.precise, status, IMPRECISE))
    # The last step usually needs no sweep. But it could carry a saturated row to the wrong side.
    proved = (shortfall <= 1) & (state.shortened | ~proof.safe)
    status = xp.where(proved, RUNNING, status)
    aim = (state.remaining / (2 * shortfall)).astype(state.aim.dtype)
    return state._replace(status=status.astype(np.int32), aim=aim, n_proofs=n_proofs, proved=proved)


def _constrained(objective: Objective, state: State, step: Array) -> Array:
    """Only a rule whose steps ignore the penalty's kinks has `constrain`."""
    constrain = getattr(state.rule, "constrain", None)
    return step if constrain is None else constrain(objective, state.point.theta, step)


def slope_along(objective: Objective, point: Point, step: Array) -> Array:
    slope, penalty = point.gradient @ step, objective.penalty
    return slope if penalty.smooth else slope + penalty.change(point.theta, step).sum()

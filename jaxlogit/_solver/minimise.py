"""Descents on a measured curvature: which rule steers each, and which proof ends it."""

from typing import Any

import numpy as np

from jaxlogit._problem import Target
from jaxlogit._route.plan import Plan
from jaxlogit._route.route import Method
from jaxlogit._solver.curvature import FLOAT32_EPS, full_curvature
from jaxlogit._solver.descent import (
    IMPRECISE,
    UNPROVED,
    Outcome,
    Prover,
    StepRule,
    approximate_optimum,
    descend,
    own_proof,
)
from jaxlogit._solver.factored import Factored, balanced, diagonal_curvature, kronecker_curvature
from jaxlogit._solver.forecast import Forecast, coarseness
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.penalty_proof import by_penalty
from jaxlogit._solver.proof import Measured, Proof, by_hessian
from jaxlogit._solver.steps import Newton, Proximal, QuasiNewton
from jaxlogit._solver.stiff import deflated_curvature
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed, loop


def minimise(objective: Objective, plan: Plan, theta: Array, budget: Array, quick: bool) -> Outcome:
    """Descend on all rows, measuring the curvature again now and then."""
    # No factored step shifts all classes alike, so a start must not need one.
    xp, target, theta = objective.xp, plan.target, balanced(objective, theta)
    if plan.method is Method.NEWTON:
        rule = Newton(objective.column_max(), Proof.none(theta))
        prove = own_proof if objective.penalty.smooth else by_new_hessian(objective, target)
        return descend(objective, target, rule, prove, theta, budget)[0]

    def round_(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        last, setbacks = state
        # A trace cannot change its method in a loop, and leaves this to `diagnose`.
        slow = xp is np and plan.method is Method.DIAGONAL and last.n_steps > 40
        rule, prove = _measured_rule(objective, plan, last.theta, quick and not slow)
        # The curvature with no coefficients says little about that at the optimum.
        cold = (last.n_steps == 0) & ~theta.reshape(objective.shape)[..., 1:].any()
        interval = xp.where(cold, 5, xp.minimum(plan.refresh_interval, 4 * last.n_steps + 20))
        steps = xp.minimum(interval, budget - last.n_steps)
        outcome, _ = descend(objective, target, rule, prove, last.theta, steps)
        stuck = (outcome.n_steps == 0) | (outcome.status == IMPRECISE)
        setbacks = (setbacks + (outcome.status == UNPROVED) + 3 * stuck).astype(np.int32)
        return outcome._replace(n_steps=last.n_steps + outcome.n_steps), setbacks

    def unfinished(state: tuple[Outcome, Array]) -> Array:
        return (state[0].status != Status.CONVERGED) & (state[0].n_steps < budget) & (state[1] < 3)

    start = Outcome(theta, theta[0] * np.nan, xp.int32(Status.NOT_CONVERGED), xp.int32(0))
    return loop(unfinished, round_, (start, xp.int32(0)))[0]


def minimise_from_sample(
    objective: Objective, plan: Plan, theta: Array, budget: Array, fit_sample: bool
) -> Outcome:
    """Fit a sample roughly, then descend on all rows with the sample's curvature."""
    xp, sample, start = objective.xp, objective.sample(plan.stride), theta
    if fit_sample:
        # The sample's optimum is sqrt(terms * stride) standard errors from the true one, so there
        # is no use in coming much nearer to it than that.
        loose = 0.4 * (len(theta) * plan.stride) ** 0.5
        rule = rule_from(
            sample, measure_hessian(sample.sample(plan.scout_stride), theta, quick=True)
        )
        theta = approximate_optimum(
            sample, Target(loose, loose, np.inf), rule, theta, xp.minimum(budget, 20)
        )
    measured = measure_hessian(sample, theta, quick=True)
    rule = rule_from(objective, measured)
    if isinstance(rule, QuasiNewton):
        budget = xp.where(rule.curvature.full_rank, budget, 0)
        error = coarseness(sample, rule.curvature, sample.column_max())  # type: ignore[arg-type]
        rule = rule._replace(forecast=Forecast.start(objective, error, 1.1 * sample.boost**0.5))
    prove = prover_from(objective, plan.target, measured)
    outcome, _ = descend(
        objective, plan.target, rule, prove, theta, xp.minimum(budget, plan.refresh_interval)
    )
    # A sample can mislead badly. Leave a point for others to start from only if it beats a guess.
    n_rows = len(objective.rows.data.y)
    usable = (outcome.status == Status.CONVERGED) | (outcome.value < n_rows * np.log(2))
    return outcome._replace(theta=xp.where(usable, outcome.theta, start))


def measure_hessian(rows: Objective, theta: Array, quick: bool = False) -> Measured:
    """A quick one is summed in float32, unless classes cancel in it, or the penalty needs it."""
    float32 = quick and not rows.family.shift_invariant and rows.penalty.convex
    return Measured(rows.hessian(theta, float32), rows, theta, FLOAT32_EPS if float32 else rows.eps)


def rule_from(objective: Objective, measured: Measured) -> StepRule:
    if not objective.penalty.smooth:
        return Proximal(measured.hessian, objective.xp.asarray(measured.eps, objective.null.dtype))
    return QuasiNewton.start(objective, full_curvature(objective, measured.hessian, measured.eps))


def prover_from(objective: Objective, target: Target, measured: Measured) -> Prover:
    """For a rule that `rule_from` made."""

    def prove(rule: Any, point: Point, step: Array) -> Proof:
        if isinstance(rule, Proximal):
            return by_hessian(objective, target, point, measured, proposed=step)
        near = False if rule.forecast is None else rule.forecast.usable
        return by_hessian(
            objective, target, point, measured, proposed=step, curvature=rule.curvature, near=near
        )

    return prove


def _measured_rule(
    objective: Objective, plan: Plan, theta: Array, quick: bool
) -> tuple[StepRule, Prover]:
    xp, target = objective.xp, plan.target
    if plan.method is Method.FULL:
        measured = measure_hessian(objective, theta, quick)
        prove = prover_from(objective, target, measured)
        if not objective.penalty.convex:  # its pseudo-counts move with the parameters
            prove = by_new_hessian(objective, target)
        return rule_from(objective, measured), prove

    def prove_by_penalty(rule: Any, point: Point, step: Array) -> Proof:
        brief = quick and isinstance(rule.curvature, Factored)
        return by_penalty(objective, target, point, rule.curvature.mean_squares if brief else None)

    if plan.method is Method.DIAGONAL:
        curvature = (diagonal_curvature if quick else deflated_curvature)(objective, theta)
        return QuasiNewton.start(objective, curvature), prove_by_penalty
    rule = QuasiNewton.start(objective, kronecker_curvature(objective, theta, quick))
    if not plan.needs_hessian:
        return rule, prove_by_penalty

    rows_a_term = len(objective.rows.data.y) // objective.shape[-1]
    stride = min(max(rows_a_term // 16, 1), 16) if quick else 1
    unpenalised = xp.any(objective.unpenalised.reshape(objective.shape)[:, 1:])

    def prove_either(*state: Any) -> Proof:
        proof = if_needed(~unpenalised, lambda: prove_by_penalty(*state), Proof.none(theta))
        return if_needed(
            unpenalised, lambda: by_new_hessian(objective, target, stride)(*state), proof
        )

    return rule, prove_either


def by_new_hessian(objective: Objective, target: Target, stride: int = 1) -> Prover:
    def prove(rule: Any, point: Point, step: Array) -> Proof:
        measured = measure_hessian(objective.sample(stride), point.theta)
        return by_hessian(objective, target, point, measured, proposed=step)

    return prove

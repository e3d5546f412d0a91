"""Fits that share X also share a start and a curvature: those of their pooled data.

Under `vmap`, a step of the whole batch is then two matrix products with X.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._designs.built import Built
from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import Inputs, Problem, Solution, Target
from jaxlogit._route.plan import make_plan, shares_curvature
from jaxlogit._route.route import Method
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import FLOAT32_EPS, Full
from jaxlogit._solver.descent import Prover, descend
from jaxlogit._solver.forecast import Forecast, coarseness
from jaxlogit._solver.linalg import add_diagonal, inverse_factor
from jaxlogit._solver.minimise import by_new_hessian, rule_from
from jaxlogit._solver.objective import Objective, Point, build_objective
from jaxlogit._solver.pooled_proof import (
    by_radius,
    is_safe_to_resample,
    kept_by_resample,
    probed_share,
)
from jaxlogit._solver.proof import Measured, Proof, by_hessian
from jaxlogit._solver.steps import Proximal, QuasiNewton
from jaxlogit._solver.strategy import first_budget, prepare, solve_well_posed, to_solution
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._storage.stacked import StackedStorage
from jaxlogit._xp import Array, choose, namespace

_MOST_STEPS = 40
_LAST_STEP = 10  # about how many times nearer a step comes
_MOST_SHORTFALL = 100  # beyond it, the probe costs less than the steps that a cheaper proof needs


class Pool(NamedTuple):
    """An approximate fit of the pooled data, in the solver's coordinates."""

    centre: Array
    theta: Array
    null: Array
    hessian: Array  # without the ridge
    column_max: Array
    unit: Array
    information: Array  # see `_information`
    # Of resampled data: the most that a step of length 1 moves a logit, or inf if a resample could
    # lose some direction's curvature.
    radius: Array | None


def pooled_inputs(inputs: Inputs, batched: Inputs) -> Inputs:
    """The mean member. Bad values are left out, so that they spoil only their own member."""
    data, flags = inputs.data, batched.data

    def clean(values: Array, low: float = 0, high: float = np.inf) -> Array:
        xp = namespace(values)
        return xp.where(xp.isfinite(values) & (values >= low) & (values <= high), values, 0)

    def middle(values: Array, varies: bool) -> Array:
        return namespace(values).sort(values, axis=0)[len(values) // 2] if varies else values

    return Inputs(
        Block(
            data.x,
            clean(data.y, high=1).mean(axis=0) if flags.y else data.y,
            clean(data.weights).mean(axis=0) if flags.weights else data.weights,
            clean(data.offset, low=-np.inf).mean(axis=0) if flags.offset else data.offset,
        ),
        jax.tree.map(middle, inputs.penalty, batched.penalty),
    )


def make_pool(problem: Problem, like: Pool | None = None, resampled: bool = False) -> Pool | None:
    """None if it would not help.

    `like` is the pool of similar data with the same X, whose fit will do for these too.
    `resampled` says that members draw their rows from these.
    """
    d, options = len(problem.penalty.l2), problem.options
    if not shares_curvature(problem):
        return None
    problem = problem._replace(options=dataclasses.replace(options, tol=0.3, max_steps=None))
    objective, _ = prepare(problem)
    theta = objective.from_caller(solve_well_posed(problem).theta) if like is None else like.theta
    hessian = objective.sweep(reductions.float32_hessian, theta, width=d + 1)["hessian"]
    radius = None
    if resampled:
        factor = inverse_factor(add_diagonal(hessian, objective.l2), objective.free)
        totals = objective.sweep(_leverage, theta, factor, width=d + 1)
        safe = is_safe_to_resample(totals["max_leverage"], d + 1)
        radius = objective.xp.where(safe, totals["max_norm"] ** 0.5, np.inf)
    return Pool(
        objective.predictor.centre,
        theta,
        objective.null,
        hessian,
        objective.column_max() if like is None else like.column_max,
        objective.unit,
        _information(objective),
        radius,
    )


def solve_from_pool(
    problem: Problem, pool: Pool, own_rows: bool, design: Built | None = None
) -> Solution:
    """`solve_well_posed`, for a member. `own_rows` says that it has its own weights or offsets.

    `design` is X in float32, about the pool's centre. It steers the first steps at half the cost.
    """
    objective, plan = build_objective(problem, pool.centre), make_plan(problem)
    rough = objective if design is None else _in_float32(objective, design)
    hessian = add_diagonal(pool.hessian, objective.spread(problem.penalty.l2) * pool.unit)
    ratio = _information(objective) / pool.information
    # Resamples all start at one point, so their first logits are shared.
    theta = pool.theta if pool.radius is not None else pool.theta + (objective.null - pool.null)
    theta = objective.penalty.confine(theta)
    if problem.init is not None:
        theta = objective.from_caller(problem.init)
    measured, target = Measured(hessian, objective, pool.theta, FLOAT32_EPS), plan.target
    rule = rule_from(objective, measured)
    if isinstance(rule, Proximal):
        rule, prove = rule._replace(hessian=ratio * hessian), by_new_hessian(objective, target)
    else:
        assert isinstance(rule, QuasiNewton) and isinstance(rule.curvature, Full)
        # A resample's curvature is coarser than the pool's own rows suggest.
        target = target._replace(tol=target.tol / 2)
        forecast, prove = _borrowed_proof(
            objective, rough, target, pool, measured, rule.curvature, own_rows
        )
        rule = rule._replace(scale=rule.scale / ratio, forecast=forecast)
    budget = first_budget(problem, objective, plan._replace(method=Method.FULL))
    budget, spent = objective.xp.minimum(budget, _MOST_STEPS), 0
    if design is not None:
        loose = Target(
            _LAST_STEP * target.tol, _LAST_STEP * target.accuracy, _LAST_STEP**2 * target.gap
        )
        (theta, _, _, spent), rule = descend(rough, loose, rule, _on_trust, theta, budget // 2)
    outcome, _ = descend(objective, target, rule, prove, theta, budget - spent)
    return to_solution(objective, outcome, spent)


def _in_float32(objective: Objective, design: Built) -> Objective:
    assert isinstance(objective.rows, StackedStorage)
    return objective.replace(
        rows=objective.rows.in_float32(design, objective.unit),
        predictor=dataclasses.replace(objective.predictor, weight_unit=None),
    )


def _on_trust(_: Any, point: Point, step: Array) -> Proof:
    """Ends a descent that only gives another its start."""
    return Proof(np.float64(0), np.float64(0), np.float64(1), np.True_, np.True_)


def _borrowed_proof(
    objective: Objective,
    rough: Objective,
    target: Target,
    pool: Pool,
    measured: Measured,
    curvature: Full,
    own_rows: bool,
) -> tuple[Forecast, Prover]:
    """The cheapest proof that applies, then the probe; and about how loose they will be."""
    xp, radius = objective.xp, pool.column_max @ curvature.variance**0.5
    coarse: Array = 1.0  # so that the proof itself must reach the promised accuracy
    # One member that falls short costs its whole chunk more steps and a second proof.
    loose = xp.maximum(8, 80 * radius * target.accuracy) if own_rows else 12
    if pool.radius is not None:
        safe = pool.radius < np.inf
        coarse = xp.where(safe, coarseness(objective, curvature, pool.column_max), coarse)
        loose = xp.where(safe, 4.5, loose)
    forecast = Forecast.start(objective, coarse, loose)

    def prove(_: Any, point: Point, step: Array) -> Proof:
        proof = Proof.none(step)
        if not own_rows:
            proof = by_hessian(
                objective, target, point, measured, proposed=step, curvature=curvature
            )
        elif pool.radius is not None:
            share = objective.unit / pool.unit * kept_by_resample(rough, point.theta, pool.theta)
            proof = by_radius(
                objective, target, point, curvature, pool.radius, share, forecast.usable
            )
        # Under `vmap`, this also runs for members that are nowhere near.
        needed = ~(proof.shortfall < _MOST_SHORTFALL) & (abs(point.gradient @ step) < 1)
        share = probed_share(rough, point.theta, curvature, needed)
        probed = by_radius(objective, target, point, curvature, radius, share, near=False)
        return choose(needed, lambda: probed, lambda: proof)

    return forecast, prove


def _information(objective: Objective) -> Array:
    """The curvature of the intercept-only model, with which the whole Hessian roughly scales."""
    labels, share = objective.rows.columns(np.arange(0)), objective.rarest_share
    return labels.reduce(_mass, objective.predictor)["mass"] * share * (1 - share)


def _mass(block: Block, predictor: Predictor) -> Totals:
    weights = predictor.weights(block)
    return {"mass": (block.row_weights() if weights is None else weights).sum()}


def _leverage(block: Block, predictor: Predictor, theta: Array, factor: Array) -> Totals:
    design, variance = reductions.variances(block, predictor, theta)
    norms = (design.times(factor.T) ** 2).sum(axis=0) * block.counted()
    return {"max_leverage": (variance * norms).max(), "max_norm": norms.max()}

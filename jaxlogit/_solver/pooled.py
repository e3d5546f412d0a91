"""Fits that share X also share a start and a curvature: those of their pooled data.

Under `vmap`, a step of the whole batch is then two matrix products with X.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlogit._solver.descent import descend
from jaxlogit._solver.linalg import add_diagonal, apply_inverse, inverse_factor
from jaxlogit._solver.objective import Objective
from jaxlogit._solver.plan import Method, make_plan
from jaxlogit._solver.problem import Inputs, Problem, Solution
from jaxlogit._solver.strategy import (
    attempt,
    first_budget,
    guide_from_hessian,
    make_target,
    prepare,
    to_solution,
)
from jaxlogit._status import Status
from jaxlogit._sweeps import reductions
from jaxlogit._sweeps.contract import Block, Totals
from jaxlogit._sweeps.features import Model
from jaxlogit._xp import Array, loop

_MOST_STEPS = 40
_RANK_ROUNDS = 20


class Pool(NamedTuple):
    objective: Objective
    theta: Array
    hessian: Array  # without the ridge
    reach: Array


def can_pool(problem: Problem) -> bool:
    """On few rows, members differ too much from the pool, and their own Hessians are cheap."""
    n, d = problem.rows.data.x.shape
    options = problem.options
    plain = not (options.likelihood.shape or options.firth)
    return plain and n * d >= 8192 and make_plan(problem).method in (Method.NEWTON, Method.FULL)


def pooled_inputs(inputs: Inputs, batched: Inputs) -> Inputs:
    """The mean member. Bad values are left out, so that they spoil only their own member."""

    def clean(values: Array) -> Array:
        return jnp.where(jnp.isfinite(values), values, 0)

    def mean(values: Array, is_batched: bool, least: float = 0) -> Array:
        return jnp.maximum(clean(values), least).mean(axis=0) if is_batched else values

    data, flags = inputs.data, batched.data
    y, weights = data.y, mean(data.weights, flags.weights)
    if flags.y:
        y = jnp.clip(clean(y), 0, 1)
        y = mean(y * data.weights, True) / weights if flags.weights else y.mean(axis=0)
        y = jnp.clip(clean(y), 0, 1)
    return Inputs(
        Block(data.x, y, weights, mean(data.offset, flags.offset, -np.inf)),
        jnp.median(clean(inputs.l2), axis=0) if batched.l2 else inputs.l2,
        jnp.median(clean(inputs.l1), axis=0) if batched.l1 else inputs.l1,
    )


def make_pool(problem: Problem) -> Pool:
    options = dataclasses.replace(problem.options, tol=0.3, max_steps=None)
    problem = problem._replace(options=options)
    objective, _ = prepare(problem)
    theta = objective.from_caller(attempt(problem).theta)
    hessian = objective.sweep(reductions.rough_hessian, theta, width=len(theta))["hessian"]
    return Pool(objective, theta, hessian, objective.reach())


def attempt_from_pool(problem: Problem, pool: Pool, own_weights: bool) -> Solution:
    """`attempt`, for one member."""
    objective, plan = prepare(problem)
    hessian = add_diagonal(pool.hessian, jnp.pad(problem.l2, (1, 0)) * pool.objective.unit)
    theta = pool.theta + (objective.null - pool.objective.null)
    if problem.init is not None:
        theta = objective.from_caller(problem.init)
    target = make_target(objective, plan.tol, pool.reach)
    ratio = objective.unit / pool.objective.unit
    guide = guide_from_hessian(objective, target, theta, hessian, rough=True, ratio=ratio)
    budget = first_budget(problem, objective, plan._replace(method=Method.FULL))
    outcome, _ = descend(objective, guide, theta, jnp.minimum(budget, _MOST_STEPS))
    if own_weights and problem.options.suspects:
        in_doubt = (outcome.status == Status.CONVERGED) & problem.unpenalised.any()
        status = jnp.where(
            _loses_rank(problem, pool, in_doubt), Status.NOT_CONVERGED, outcome.status
        )
        outcome = outcome._replace(status=status)
    return to_solution(objective, outcome)


def _loses_rank(problem: Problem, pool: Pool, in_doubt: Array) -> Array:
    """Whether some direction is seen only by rows to which this member gives no weight.

    Its gradient would be 0, so the descent cannot tell. Take from a random vector, again and again,
    the part that the member's rows see: only such a direction survives.
    """
    objective, rows = pool.objective, problem.rows
    keep = objective.free & jnp.pad(problem.unpenalised, (1, 0), constant_values=True)
    model = dataclasses.replace(objective.model, weight_unit=None)
    used = dataclasses.replace(objective.rows, data=objective.rows.data._replace(offset=None))  # type: ignore[type-var]
    gram = used.reduce(_used_gram, model, width=len(keep))["gram"]
    factor = inverse_factor(gram, keep)
    share = rows.data.counted().sum(dtype=gram.dtype) / gram[0, 0]

    def shrink(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        vector, _, number = state
        seen = rows.reduce(_used_gram_times, model, vector)["product"]
        vector = vector - apply_inverse(factor, seen) / jnp.maximum(share, 0.6)
        return vector, jnp.sqrt(abs(vector @ gram @ vector)), number + 1

    start = factor @ np.random.default_rng(0).standard_normal(len(keep)).astype(gram.dtype)
    _, left, _ = loop(
        lambda state: (state[1] > 1e-4) & (state[2] < _RANK_ROUNDS),
        shrink,
        (start, (in_doubt & (share < 1)).astype(gram.dtype), jnp.int32(0)),
    )
    return ~(left <= 1e-4)


def _used_gram(block: Block, model: Model) -> Totals:
    return {"gram": model.features(block).gram(block.counted().astype(block.y.dtype))}


def _used_gram_times(block: Block, model: Model, vector: Array) -> Totals:
    features = model.features(block)
    return {"product": features.project(jnp.where(block.counted(), features.times(vector), 0))}

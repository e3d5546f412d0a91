"""Fits that share X also share a start and a curvature: those of their pooled data.

Under `vmap`, a step of the whole batch is then two matrix products with X.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlogit._solver.descent import descend
from jaxlogit._solver.linalg import add_diagonal, inverse_factor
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
from jaxlogit._xp import Array, loop, namespace

_LEAST_NUMBERS = 8192
_MOST_STEPS = 40
_FAR_MOVE = 4.0  # of the logits, by one column
_PROBE_ROUNDS = 25
_PROBE_LENGTH = 10
_PROBE_REMAINDER = 1e-3

# If no row has more leverage than this, the chance that a resample keeps under a tenth of the
# curvature in some direction is below 1e-9 for each column (the matrix Chernoff bound).
_SAFE_LEVERAGE = 0.03


class Pool(NamedTuple):
    """A rough fit of the pooled data, in the solver's coordinates."""

    centre: Array
    theta: Array
    null: Array
    hessian: Array  # without the ridge
    reach: Array
    unit: Array
    information: Array  # see `_information`
    fragile: Array  # whether a member's own weights could take away some direction's curvature


def pooled_inputs(inputs: Inputs, batched: Inputs) -> Inputs:
    """The mean member. Bad values are left out, so that they spoil only their own member."""
    data, flags = inputs.data, batched.data

    def clean(values: Array, low: float = 0, high: float = np.inf) -> Array:
        xp = namespace(values)
        return xp.where(xp.isfinite(values) & (values >= low) & (values <= high), values, 0)

    def median(penalty: Array) -> Array:
        return namespace(penalty).median(clean(penalty), axis=0)

    return Inputs(
        Block(
            data.x,
            clean(data.y, high=1).mean(axis=0) if flags.y else data.y,
            clean(data.weights).mean(axis=0) if flags.weights else data.weights,
            clean(data.offset, low=-np.inf).mean(axis=0) if flags.offset else data.offset,
        ),
        median(inputs.l2) if batched.l2 else inputs.l2,
        median(inputs.l1) if batched.l1 else inputs.l1,
    )


def make_pool(problem: Problem, like: Pool | None = None, resampled: bool = False) -> Pool | None:
    """None if it would not help.

    `like` is the pool of similar data with the same X, whose fit will do for these too.
    `resampled` says that members draw their rows from these.
    """
    (n, d), options = problem.rows.data.x.shape, problem.options
    # On few rows, members differ too much from the pool, and their own Hessians are cheap.
    if options.likelihood.shape or options.firth or n * d < _LEAST_NUMBERS:
        return None
    if make_plan(problem).method not in (Method.NEWTON, Method.FULL):
        return None
    problem = problem._replace(options=dataclasses.replace(options, tol=0.3, max_steps=None))
    objective, _ = prepare(problem)
    theta = objective.from_caller(attempt(problem).theta) if like is None else like.theta
    # A GPU's rough Hessian is too rough to vouch for the rank.
    exact = problem.rows.accelerated and options.suspects
    reduction = reductions.hessian if exact else reductions.rough_hessian
    hessian = objective.sweep(reduction, theta, width=d + 1)["hessian"]
    fragile = objective.xp.asarray(True)
    if resampled:
        factor = inverse_factor(add_diagonal(hessian, objective.l2), objective.free)
        leverage = objective.sweep(_leverage, theta, factor, width=d + 1)["max_leverage"]
        fragile = ~(leverage < _SAFE_LEVERAGE)
    return Pool(
        objective.model.centre,
        theta,
        objective.null,
        hessian,
        objective.reach() if like is None else like.reach,
        objective.unit,
        _information(objective),
        fragile,
    )


def attempt_from_pool(problem: Problem, pool: Pool, own_rows: bool) -> Solution:
    """`attempt`, for one member. `own_rows` says that it has its own weights or offsets."""
    objective, plan = prepare(problem)
    objective = objective.replace(model=dataclasses.replace(objective.model, centre=pool.centre))
    hessian = add_diagonal(pool.hessian, jnp.pad(problem.l2, (1, 0)) * pool.unit)
    ratio = _information(objective) / pool.information
    theta = pool.theta + (objective.null - pool.null)
    if problem.init is not None:
        theta = objective.from_caller(problem.init)
    # A borrowed curvature can understate the distance to go: measured, by up to five times.
    doubt: Array = jnp.where(pool.fragile, 10, 2)
    target = make_target(objective, plan.tol / doubt, pool.reach)
    # With no anchor, the guide never gives its curvature up as stale. That is tested below.
    no_anchor = theta * np.nan
    guide = guide_from_hessian(objective, target, no_anchor, hessian, rough=True, ratio=ratio)
    budget = first_budget(problem, objective, plan._replace(method=Method.FULL))
    outcome, _ = descend(objective, guide, theta, jnp.minimum(budget, _MOST_STEPS))

    far = (abs(outcome.theta - pool.theta) * pool.reach).max() > _FAR_MOVE
    in_doubt = (outcome.status == Status.CONVERGED) & (far | (pool.fragile & own_rows))
    lost = _loses_curvature(objective, outcome.theta, hessian, ratio, in_doubt)
    status = jnp.where(lost, Status.NOT_CONVERGED, outcome.status)
    return to_solution(objective, outcome._replace(status=status))


def _information(objective: Objective) -> Array:
    """The curvature of the intercept-only model, with which the whole Hessian roughly scales."""
    labels, share = objective.rows.columns(np.arange(0)), objective.rarest_share
    return labels.reduce(_mass, objective.model)["mass"] * share * (1 - share)


class _Probe(NamedTuple):
    whitened: Array
    length: Array
    number: Array


def _loses_curvature(
    objective: Objective, theta: Array, hessian: Array, ratio: Array, in_doubt: Array
) -> Array:
    """Whether this member has far less curvature than `ratio * hessian` in some direction.

    A rare level whose rows have no weight, or are separated, has no gradient either, so the descent
    cannot tell that its coefficient is wrong. Take from a random vector, again and again, the part
    that the member's own Hessian sees: only such a direction survives.
    """
    factor = inverse_factor(hessian, objective.free)

    def shrink(probe: _Probe) -> _Probe:
        vector = factor @ probe.whitened
        product = objective.sweep(_hessian_times, theta, vector)["product"]
        seen = (product + objective.l2 * vector) @ factor / ratio
        # Barzilai and Borwein's lengths, but too short to remove a faint direction.
        length = jnp.minimum(probe.whitened @ seen / (seen @ seen), _PROBE_LENGTH)
        taken = jnp.where(probe.number == 0, length, probe.length)
        return _Probe(probe.whitened - taken * seen, length, probe.number + 1)

    def remains(probe: _Probe) -> Array:
        return ~(probe.whitened @ probe.whitened <= _PROBE_REMAINDER**2)

    random = np.random.default_rng(0).standard_normal(len(theta)).astype(theta.dtype)
    whitened = jnp.where(in_doubt & objective.free, random + np.sign(random) / 10, 0)
    start = _Probe(whitened, jnp.ones((), theta.dtype), jnp.int32(0))
    return remains(
        loop(lambda probe: remains(probe) & (probe.number < _PROBE_ROUNDS), shrink, start)
    )


def _mass(block: Block, model: Model) -> Totals:
    return {"mass": model.weighted(block, namespace(block.y).ones_like(block.y)).sum()}


def _hessian_times(block: Block, model: Model, theta: Array, vector: Array) -> Totals:
    features = model.features(block)
    variance = model.likelihood.variance(model.logits(block, features, theta))
    return {"product": features.project(model.weighted(block, variance * features.times(vector)))}


def _leverage(block: Block, model: Model, theta: Array, factor: Array) -> Totals:
    features = model.features(block)
    variance = model.likelihood.variance(model.logits(block, features, theta))
    whitened = features.times(factor.T)
    return {"max_leverage": (model.weighted(block, variance) * (whitened**2).sum(axis=0)).max()}

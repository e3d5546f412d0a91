"""Derivatives of the optimum, by the implicit function theorem.

The score is 0 at the optimum, so `d theta = -inverse(Hessian) @ d score`, on the terms that are
free to move. The rule calls the function that it differentiates, and the Hessian is the true one,
applied by autodiff. That is what makes second derivatives right as well.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from jaxlogit import model
from jaxlogit._designs.dense import Dense
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._run.sensitivity import hessian_solver
from jaxlogit._run.traced import on_device
from jaxlogit._run.transformed import solve_traced
from jaxlogit._solver.objective import Objective, build_objective
from jaxlogit._solver.rank import recentred
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed, with_solver_settings

_SATURATED = 10  # an objective below this leaves few rows in doubt


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def solve_differentiable(inputs: Inputs, options: Options) -> Solution:
    return solve_traced(inputs, options)


@functools.partial(solve_differentiable.defjvp, symbolic_zeros=True)
@with_solver_settings
def _solve_jvp(
    options: Options, primals: tuple[Inputs], tangents: tuple[Inputs]
) -> tuple[Solution, Solution]:
    (inputs,) = primals
    solution = solve_differentiable(inputs, options)
    objective = _objective_at(*lax.stop_gradient((inputs, solution)), options)
    theta = objective.from_caller(solution.theta)  # it zeroes what is not free, so hold afterwards
    held = objective.penalty.at_kink(solution.theta.ravel())
    objective = objective.replace(free=objective.free & ~held)

    value = functools.partial(_value, objective)

    def score(theta: Array, inputs: Inputs) -> Array:
        return jnp.where(objective.identified, jax.grad(value)(theta, inputs), 0)

    at, given = lax.stop_gradient((theta, inputs))
    solve = hessian_solver(objective, given, at)

    def newton_step() -> Array:
        slope, times = jax.linearize(lambda theta: score(theta, given), at)
        return jnp.nan_to_num(solve(times, slope))

    # Near separation, logits and so the Hessian move much within the accuracy of a fit.
    if objective.penalty.smooth:
        saturated = lax.stop_gradient(solution.objective) * objective.unit < _SATURATED
        theta -= if_needed(saturated, newton_step, jnp.zeros_like(at))

    # Only what moves: a tangent of zeros for X would cost as much as X.
    leaves, structure = jax.tree.flatten(inputs)
    moves = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def at_moved(moving: dict[int, Array]) -> tuple[Array, Array, Array]:
        inputs = jax.tree.unflatten(structure, [moving.get(i, x) for i, x in enumerate(leaves)])
        return (
            value(theta, inputs),
            score(theta, inputs),
            _penalty(objective, inputs).confine(theta),
        )

    _, (d_value, d_score, d_walls) = jax.jvp(at_moved, ({i: leaves[i] for i in moves},), (moves,))
    _, hessian_times = jax.linearize(lambda theta: score(theta, inputs), theta)
    d_theta = -lax.custom_linear_solve(hessian_times, d_score, solve, symmetric=True)
    _, d_theta = jax.jvp(objective.to_caller, (theta,), (d_theta + d_walls,))

    # A term of its own, so that in reverse mode a failure's NaN reaches every input.
    spoil = jnp.where(solution.status == Status.CONVERGED, 0, np.nan).astype(theta.dtype)
    spoil *= sum(move.sum() for move in moves.values())
    still = jax.tree.map(lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0), solution)
    return solution, still._replace(
        theta=d_theta + spoil, objective=d_value + spoil, separating=0 * solution.separating
    )


def _objective_at(inputs: Inputs, solution: Solution, options: Options) -> Objective:
    """The objective about a robust centre, without the aliased columns."""
    objective = build_objective(on_device(inputs, options))
    weights = inputs.data.weights
    shared = inputs.data._replace(
        y=jnp.zeros(inputs.data.y.shape, inputs.data.y.dtype),
        weights=None if weights is None else _over_batch(weights),
        offset=None,
    )
    rows = on_device(inputs._replace(data=shared), options).rows
    predictor = recentred(objective.replace(rows=rows))[0].predictor
    free = objective.free & ~objective.spread(solution.aliased)
    return objective.replace(predictor=predictor, free=free)


@custom_vmap
def _over_batch(weights: Array) -> Array:
    """The weights; under `vmap` their maximum, for a centre per member would copy X for each."""
    return weights


@_over_batch.def_vmap
def _(size: int, batched: list[bool], weights: Array) -> tuple[Array, bool]:
    return _over_batch(jnp.nanmax(weights, axis=0)), False


def _penalty(objective: Objective, inputs: Inputs) -> Penalties:
    return inputs.penalty.for_solver(objective.spread, 1)


def _value(objective: Objective, theta: Array, inputs: Inputs) -> Array:
    """The caller's objective, from the model's own loss, which autodiff can follow to any order."""
    (x, y, weights, offset), predictor = inputs.data, objective.predictor
    penalty, X = _penalty(objective, inputs), Dense(x - predictor.centre)
    theta = penalty.confine(theta)
    params = objective.family.params.from_theta(theta.reshape(objective.shape))
    if predictor.class_mask is not None:
        # An absent class needs a probability of 0, but -inf would make its derivatives NaN.
        params = params._replace(
            intercept=params.intercept + predictor.class_mask[:, 0].clip(-1e30)
        )

    def information() -> Array:
        hessian = model.analytic_hessian(params, X, y, weights=weights, offset=offset)
        both = objective.free[:, None] & objective.free[None, :]
        return jnp.where(both, hessian, jnp.eye(len(theta), dtype=bool))

    loss = model.negative_log_likelihood(params, X, y, weights=weights, offset=offset)
    return loss + penalty.value(theta) + penalty.of_information(information)

"""Derivatives of the optimum, by the implicit function theorem.

The score is 0 at the optimum, so `d theta = -inverse(Hessian) @ d score`, on the terms that are
free to move. The rule calls the function that it differentiates, and the Hessian is the true one,
applied by autodiff. That is what makes second derivatives right as well.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.scipy.sparse.linalg import cg

from jaxlogit import model
from jaxlogit._designs.choose import centred_whole
from jaxlogit._designs.in_place import is_near_zero
from jaxlogit._limits import holds_hessian
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._run.traced import on_device, solve_traced
from jaxlogit._solver.factored import diagonal_curvature
from jaxlogit._solver.linalg import inverse_factor
from jaxlogit._solver.objective import Objective, build_objective
from jaxlogit._solver.rank import recentred
from jaxlogit._status import Status
from jaxlogit._tangents import jvp_of_moving, moving
from jaxlogit._xp import Array, with_solver_settings

type Linear = Callable[[Array], Array]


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
    theta = objective.from_caller(solution.theta)

    value = functools.partial(_value, objective)

    def score(theta: Array, inputs: Inputs) -> Array:
        return jnp.where(objective.identified, jax.grad(value)(theta, inputs), 0)

    def at_moved(inputs: Inputs) -> tuple[Array, Array, Array]:
        walls = _penalty(objective, inputs).confine(theta)
        return value(theta, inputs), score(theta, inputs), walls

    _, (d_value, d_score, d_walls) = jvp_of_moving(at_moved, inputs, tangents)
    _, hessian_times = jax.linearize(lambda theta: score(theta, inputs), theta)
    d_theta = -_solve_hessian(objective, lax.stop_gradient(theta), hessian_times, d_score)
    _, d_theta = jax.jvp(objective.to_caller, (theta,), (d_theta + d_walls,))

    # A term of its own, so that in reverse mode a failure's NaN reaches every input.
    spoil = jnp.where(solution.status == Status.CONVERGED, 0, np.nan).astype(theta.dtype)
    spoil *= sum(move.sum() for move in moving(tangents).values())
    still = jax.tree.map(lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0), solution)
    return solution, still._replace(
        theta=d_theta + spoil, objective=d_value + spoil, separating=0 * solution.separating
    )


def _objective_at(inputs: Inputs, solution: Solution, options: Options) -> Objective:
    """The objective about a robust centre, with the terms that rest on kinks held there."""
    objective = build_objective(on_device(inputs, options))
    weights = inputs.data.weights
    shared = inputs.data._replace(
        y=jnp.zeros(inputs.data.y.shape, inputs.data.y.dtype),
        weights=None if weights is None else _over_batch(weights),
        offset=None,
    )
    rows = on_device(inputs._replace(data=shared), options).rows
    robust, scale = recentred(objective.replace(rows=rows))
    near_zero = is_near_zero(robust.predictor.centre, scale[1:])
    predictor = dataclasses.replace(robust.predictor, near_zero=near_zero)
    held = objective.spread(solution.aliased) | objective.penalty.at_kink(solution.theta.ravel())
    return objective.replace(predictor=predictor, free=objective.free & ~held)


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
    penalty, centre = _penalty(objective, inputs), predictor.centre
    X = centred_whole(x, centre, predictor.near_zero, objective.rows.accelerated)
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


def _solve_hessian(objective: Objective, theta: Array, hessian_times: Linear, b: Array) -> Array:
    """Conjugate gradients, in coordinates that whiten the Hessian as far as memory allows."""
    keep, eps = objective.identified, objective.eps
    if holds_hessian(objective.n_logits, objective.shape[-1] - 1):
        factor = inverse_factor(objective.hessian(theta), keep, jitter=30 * eps)
        most_steps = 100
    else:
        curvature = diagonal_curvature(objective, theta)
        diagonal = curvature.spectrum + curvature.mass * curvature.centre**2
        factor = jnp.where(keep, lax.rsqrt(jnp.hstack([curvature.mass, diagonal]).ravel()), 0)
        most_steps = 5000
    factor = factor * jnp.sqrt(objective.unit)

    def whiten(vector: Array) -> Array:
        return vector @ factor if factor.ndim == 2 else vector * factor

    def colour(vector: Array) -> Array:
        return factor @ vector if factor.ndim == 2 else vector * factor

    @with_solver_settings
    def solve(times: Linear, b: Array) -> Array:
        size = jnp.maximum(abs(b).max(), jnp.finfo(b.dtype).tiny)
        x, _ = cg(times, b / size, tol=100 * eps, maxiter=most_steps)
        solved = jnp.linalg.norm(times(x) - b / size) <= eps**0.33 * jnp.linalg.norm(b / size)
        return jnp.where(solved, x * size, np.nan)

    def times(vector: Array) -> Array:
        return whiten(hessian_times(colour(vector)))

    return colour(lax.custom_linear_solve(times, whiten(b), solve, symmetric=True))

"""Derivatives of the optimum, by the implicit function theorem.

The score is 0 at the optimum, so `d theta = -inverse(Hessian) @ d score`, on the terms that are
free to move. The rule calls the function that it differentiates, and the Hessian is the true one,
applied by autodiff. That is what makes second derivatives right as well.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import cg

from jaxlogit._model import sums
from jaxlogit._model.rows import sigmoid
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._route.plan import holds_hessian
from jaxlogit._run.traced import on_device, solve_traced
from jaxlogit._solver.factored import diagonal_curvature
from jaxlogit._solver.linalg import inverse_factor
from jaxlogit._solver.objective import Objective, build_objective
from jaxlogit._solver.problem import Inputs, Options, Solution
from jaxlogit._solver.rank import recentred
from jaxlogit._status import Status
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

    def value(theta: Array, inputs: Inputs) -> Array:
        return _value(objective, theta, inputs)

    def score(theta: Array, inputs: Inputs) -> Array:
        return jnp.where(objective.identified, jax.grad(value)(theta, inputs), 0)

    # Only what moves: a tangent of zeros for X would cost as much as X.
    leaves, structure = jax.tree.flatten(inputs)
    moves = {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}

    def value_and_score(moving: dict[int, Array]) -> tuple[Array, Array]:
        inputs = jax.tree.unflatten(
            structure, [moving.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        return value(theta, inputs), score(theta, inputs)

    _, (d_value, d_score) = jax.jvp(value_and_score, ({i: leaves[i] for i in moves},), (moves,))
    _, hessian_times = jax.linearize(lambda theta: score(theta, inputs), theta)
    d_theta = -_solve_hessian(objective, lax.stop_gradient(theta), hessian_times, d_score)
    _, d_theta = jax.jvp(objective.to_caller, (theta,), (d_theta,))

    # A term of its own, so that in reverse mode a failure's NaN reaches every input.
    spoil = jnp.where(solution.status == Status.CONVERGED, 0, np.nan).astype(theta.dtype)
    spoil *= sum(move.sum() for move in moves.values())
    still = jax.tree.map(lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0), solution)
    return solution, still._replace(
        theta=d_theta + spoil, objective=d_value + spoil, separating=0 * solution.separating
    )


def _objective_at(inputs: Inputs, solution: Solution, options: Options) -> Objective:
    """The solver's objective about a robust centre, with the terms that sit at 0 held there."""
    objective = build_objective(on_device(inputs, options))
    weights = inputs.data.weights
    shared = inputs.data._replace(
        y=jnp.zeros(inputs.data.y.shape, inputs.data.y.dtype),
        weights=None if weights is None else _over_batch(weights),
        offset=None,
    )
    rows = on_device(inputs._replace(data=shared), options).rows
    model = recentred(objective.replace(rows=rows))[0].model
    held = objective.per_parameter(jnp.pad(solution.aliased, (1, 0)))
    if objective.l1 is not None:
        held |= (objective.l1 > 0) & (solution.theta.ravel() == 0)
    return objective.replace(model=model, free=objective.free & ~held)


@custom_vmap
def _over_batch(weights: Array) -> Array:
    """The weights; under `vmap` their maximum, for a centre per member would copy X for each."""
    return weights


@_over_batch.def_vmap
def _(size: int, batched: list[bool], weights: Array) -> tuple[Array, bool]:
    return _over_batch(jnp.nanmax(weights, axis=0)), False


def _value(objective: Objective, theta: Array, inputs: Inputs) -> Array:
    """The caller's objective, from the model's own loss, which autodiff can follow to any order."""
    model, data, terms = objective.model, inputs.data, theta.reshape(objective.shape)
    coef, intercept = terms[..., 1:], terms[..., 0]
    rows = sums.Storage(data.x - model.centre, data.y, data.weights, data.offset)
    params: sums.AnyParams = Params(coef, intercept)
    if model.class_mask is not None:
        # An absent class needs a probability of 0, but -inf would make its derivatives NaN.
        params = SoftmaxParams(coef, intercept + jnp.maximum(model.class_mask[:, 0], -1e30))
    value = sums.loss(params, rows) + (inputs.l2 * coef**2).sum() / 2
    if inputs.l1 is not None:
        value += (inputs.l1 * jnp.sign(coef) * coef).sum()
    if objective.options.firth:
        both = objective.free[:, None] & objective.free[None, :]
        information = jnp.where(both, _information(params, rows), jnp.eye(len(theta), dtype=bool))
        value -= jnp.log(jnp.diagonal(jnp.linalg.cholesky(information))).sum()
    return value


def _information(params: sums.AnyParams, rows: sums.Storage) -> Array:
    """`sums.hessian`, in a form whose derivatives are right at a logit of 0 and a weight of 0."""
    eta, _, weights = sums.row_inputs(params, rows)
    design = jnp.pad(rows.X, ((0, 0), (1, 0)), constant_values=1)
    return (design.T * (weights * sigmoid(eta) * sigmoid(-eta))) @ design


def _solve_hessian(objective: Objective, theta: Array, hessian_times: Linear, b: Array) -> Array:
    """Conjugate gradients, in coordinates that whiten the Hessian as far as memory allows."""
    keep, eps = objective.identified, objective.eps
    if holds_hessian(objective.n_logits, objective.shape[-1] - 1):
        factor = inverse_factor(objective.hessian(theta, rough=False), keep, jitter=30 * eps)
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

"""The Hessian's equations at an optimum, by conjugate gradients in coordinates that whiten it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg

from jaxlogit._float64 import with_float64
from jaxlogit._limits import holds_hessian
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options
from jaxlogit._route.machine import CHEAP_TERMS
from jaxlogit._route.plan import spans_rows
from jaxlogit._run.traced import on_device
from jaxlogit._solver.factored import balanced, diagonal_curvature, kronecker_curvature
from jaxlogit._solver.linalg import inverse_factor
from jaxlogit._solver.objective import Objective, build_objective
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._xp import Array, if_needed, with_solver_settings

type Linear = Callable[[Array], Array]
type Solver = Callable[[Linear, Array], Array]


def hessian_solver(objective: Objective, inputs: Inputs, theta: Array) -> Solver:
    """It takes the product with a Hessian near `theta`, and a vector. A failure gives NaN."""

    def on_columns() -> Solver:
        full = holds_hessian(objective.n_logits, objective.shape[-1] - 1)
        return (_by_factor if full else _by_diagonal)(objective, theta)

    if not spans_rows(on_device(inputs, objective.options)):
        return on_columns()
    in_span = _in_row_span(objective, inputs, theta)

    @with_solver_settings
    def solve(times: Linear, b: Array) -> Array:
        x = in_span(times, b)
        if not objective.options.unpenalised_columns:
            return x
        return if_needed((inputs.penalty.l2 == 0).any(), lambda: on_columns()(times, b), x)

    return solve


def _in_row_span(objective: Objective, inputs: Inputs, theta: Array) -> Solver:
    """Outside the span, and along a shift of all classes, the Hessian is the ridge's alone."""
    shape, options, l2 = objective.shape, objective.options, inputs.penalty.l2
    spanned = Inputs(inputs.data._replace(y=None, weights=None, offset=None), Penalties(l2))
    root, basis, scale = with_float64(
        functools.partial(_span, options=options), spanned, objective.predictor.centre
    )

    def down(vector: Array) -> Array:
        vector = vector.reshape(shape)
        return jnp.concatenate([vector[..., :1], vector[..., 1:] / scale @ basis.T], -1).ravel()

    def up(vector: Array) -> Array:
        vector = vector.reshape(*shape[:-1], -1)
        return jnp.concatenate([vector[..., :1], vector[..., 1:] @ basis / scale], -1).ravel()

    stretch, ridge = objective.spread(scale**2, 1), jnp.full(len(root), l2.mean())
    reduced = Inputs(inputs.data._replace(x=root), Penalties(ridge))
    small = build_objective(
        on_device(reduced, dataclasses.replace(options, unpenalised_columns=()))
    )
    small = small.replace(predictor=dataclasses.replace(small.predictor, centre=0 * ridge))
    full = small.n_logits == 1 or len(small.null) <= CHEAP_TERMS
    solve_small = (_by_factor if full else _by_kronecker)(small, down(stretch * theta))

    def outside(vector: Array) -> Array:
        rest = vector - stretch * up(down(balanced(objective, vector)))
        return jnp.where(objective.identified & ~objective.unpenalised, rest, 0)

    def solve(times: Linear, b: Array) -> Array:
        rest = outside(outside(b))  # or a weak ridge would magnify what rounding left of the span
        inside = solve_small(lambda vector: down(times(up(vector))), down(b - rest))
        return up(inside) + rest / (stretch * ridge[0])

    return solve


@with_solver_settings
def _span(inputs: Inputs, centre: Array, options: Options) -> tuple[Array, Array, Array]:
    span, dtype = RowSpan.of(inputs.in_float64(), options, centre.astype(np.float64)), centre.dtype
    return span.root.astype(dtype), span.basis(dtype), jnp.sqrt(span.ridge).astype(dtype)


def _by_factor(objective: Objective, theta: Array) -> Solver:
    factor = inverse_factor(objective.hessian(theta), objective.identified, 30 * objective.eps)
    return _whitened(objective, lambda vector: factor @ vector, 100)


def _by_diagonal(objective: Objective, theta: Array) -> Solver:
    curvature = diagonal_curvature(objective, theta)
    diagonal = curvature.spectrum + curvature.mass * curvature.centre**2
    factor = lax.rsqrt(jnp.hstack([curvature.mass, diagonal]).ravel())
    return _whitened(objective, lambda vector: jnp.where(objective.identified, factor * vector, 0))


def _by_kronecker(objective: Objective, theta: Array) -> Solver:
    """For equations that do not shift the coefficients of all classes alike."""
    curvature = kronecker_curvature(objective, theta)
    spoil = jnp.where(curvature.full_rank, 1, np.nan).astype(theta.dtype)

    def colour(vector: Array) -> Array:
        assert curvature.basis is not None
        vector = vector.reshape(objective.shape)
        coef = vector[:, 1:] * lax.rsqrt(curvature.spectrum) @ curvature.basis.T
        coef = balanced(objective, jnp.pad(coef, ((0, 0), (1, 0)))).reshape(objective.shape)[:, 1:]
        intercept = vector[:, 0] * lax.rsqrt(curvature.mass[:, 0])
        intercept -= (coef * curvature.centre).sum(axis=1)
        intercept -= intercept[jnp.argmax(objective.present)]
        step = jnp.column_stack([intercept, coef]).ravel()
        return jnp.where(objective.identified, step, 0) * spoil

    return _whitened(objective, colour)


def _whitened(objective: Objective, colour: Linear, most_steps: int = 5000) -> Solver:
    """`colour` times its transpose is about the inverse of the Hessian."""
    eps = objective.eps

    @with_solver_settings
    def solve(times: Linear, b: Array) -> Array:
        whiten = jax.linear_transpose(colour, b)

        def product(vector: Array) -> Array:
            return whiten(times(colour(vector)))[0] * objective.unit

        (b,) = whiten(b)
        size = jnp.maximum(abs(b).max(), jnp.finfo(b.dtype).tiny)
        x, _ = cg(product, b / size, tol=100 * eps, maxiter=most_steps)
        solved = jnp.linalg.norm(product(x) - b / size) <= eps**0.33 * jnp.linalg.norm(b / size)
        return colour(jnp.where(solved, x * size, np.nan)) * objective.unit

    return solve

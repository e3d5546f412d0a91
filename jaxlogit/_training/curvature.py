"""What the Hessian says about a training run, from products alone: no d x d matrix is formed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxlogit._model.products import SparseRows, combine_columns, combine_rows, map_entries
from jaxlogit._model.sums import (
    AnyParams,
    Rows,
    likelihood_of,
    linear_predictor,
    pull_back,
    row_inputs,
)
from jaxlogit._params import Params
from jaxlogit._xp import Array

_POWER_STEPS = 20
_CG_STEPS = 1000
_CG_STEPS_WHEN_FAR = 25


def safe_rate(
    params: AnyParams, rows: Rows, l2: Array, *, intercept: bool, batch_size: int | None
) -> Array:
    """`1 / L`, where L bounds the objective's curvature at any parameters.

    Descent is stable up to `2 / L`, which leaves room for the power method's underestimate.
    """
    X, (n, d) = rows.X, rows.X.shape
    weights = jnp.ones_like(rows.y) if rows.weights is None else rows.weights
    ones = float(intercept)

    def power_step(_: Array, vector: Array) -> Array:
        unit = vector / _norm(vector)
        terms = weights * (combine_columns(X, unit[1:]) + ones * unit[0])
        return jnp.append(ones * terms.sum(), combine_rows(X, terms))

    start = jax.random.normal(jax.random.key(0), (d + 1,), jnp.float32).astype(l2.dtype)
    largest = _norm(lax.fori_loop(0, _POWER_STEPS, power_step, start))
    if batch_size is not None and batch_size < n:
        # A small batch can be as sharp as its sharpest row, scaled up to n rows.
        lengths = ones + combine_columns(map_entries(jnp.square, X), jnp.ones(d, l2.dtype))
        share = (n - batch_size) / (batch_size * (n - 1))
        sharpest = jnp.where(weights == 0, 0, weights * lengths).max()
        largest = (1 - share) * largest + share * n * sharpest
    greatest_variance = 1 / 4 if isinstance(params, Params) else 1 / 2
    return 1 / (greatest_variance * largest + l2.max(initial=0))


def newton_decrement(params: AnyParams, rows: Rows, l2: Array, *, intercept: bool) -> Array:
    """`sqrt(g' inv(H) g)`, in standard errors. Conjugate gradients approach it from below."""
    likelihood = likelihood_of(params)
    eta, y, weights = row_inputs(params, rows)
    tolerance = 1e-3 if eta.dtype == jnp.float64 else 1e-2
    counted = weights != 0

    # Rescale to the Kish size, so that tiny weights do not make every point look optimal.
    shares = weights / weights.max()
    rescale = shares.sum() / jnp.square(shares).sum()
    l2, weights = l2 / weights.max() * rescale, shares * rescale

    X = rows.X
    if not isinstance(X, SparseRows):
        # The decrement is the same for centred columns, and far better conditioned.
        centre = intercept * combine_rows(X, weights) / weights.sum()
        X = jnp.where(counted[:, None], X - centre[None, :], 0)

    def flatten(tree: AnyParams) -> Array:
        return ravel_pytree(tree._replace(intercept=intercept * tree.intercept))[0]

    no_intercept = jnp.zeros_like(params.intercept)
    coef, unflatten = ravel_pytree(params._replace(intercept=no_intercept))
    ridge = flatten(type(params)(jnp.broadcast_to(l2, params.coef.shape), no_intercept))

    def curvature_times(vector: Array) -> Array:
        terms = likelihood.response(eta, linear_predictor(unflatten(vector), X))
        return flatten(pull_back(params, X, weights * terms)) + ridge * vector

    residual = likelihood.loss_and_residual(eta, y)[1]
    slope = flatten(pull_back(params, X, weights * residual)) + ridge * coef
    squares = map_entries(jnp.square, X)
    diagonal = flatten(pull_back(params, squares, weights * likelihood.variance(eta))) + ridge
    return jnp.sqrt(_conjugate_gradients(curvature_times, slope, diagonal, tolerance**2))


def _conjugate_gradients(
    times: Callable[[Array], Array], slope: Array, diagonal: Array, far: float
) -> Array:
    """`slope @ inv(H) @ slope`. It only grows, so once it passes `far` a rough value will do."""
    # A little damping keeps rounding from running away along the null space of dependent columns.
    damping = 4 * jnp.finfo(slope.dtype).eps
    scale = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))

    def is_solved(residual: Array, squared: Array) -> Array:
        return jnp.square(residual).sum() <= damping * squared / 100  # so under 1% is missing

    def running(state: tuple[Array, ...]) -> Array:
        count, residual, _, squared = state
        budget = jnp.where(squared > far, _CG_STEPS_WHEN_FAR, _CG_STEPS)
        return (count < budget) & ~is_solved(residual, squared) & jnp.isfinite(residual).all()

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, residual, direction, squared = state
        image = scale * times(scale * direction) + damping * direction
        size = jnp.square(residual).sum()
        length = size / jnp.abs((direction * image).sum())
        residual = residual - length * image
        turned = residual + jnp.square(residual).sum() / size * direction
        return count + 1, residual, turned, squared + length * size

    target = scale * slope
    start = (jnp.int32(0), target, target, 0 * target.sum())
    return lax.while_loop(running, advance, start)[-1]


def _norm(vector: Array) -> Array:
    """The Euclidean norm, without overflow, and never 0."""
    largest = jnp.maximum(jnp.abs(vector).max(), jnp.finfo(vector.dtype).tiny)
    return largest * jnp.maximum(1, jnp.sqrt(jnp.square(vector / largest).sum()))

"""What the Hessian says about a training run, from products alone: no d x d matrix is formed."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._calls import screened
from jaxlogit._designs.choose import as_design, centred_whole
from jaxlogit._designs.dense import Dense
from jaxlogit._params import AnyParams
from jaxlogit._route.machine import is_accelerated
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array
from jaxlogit.model import logits, loss_and_gradient

_POWER_STEPS = 20
_CG_STEPS = 1000
_CG_STEPS_WHEN_FAR = 25


def safe_rate(
    params: AnyParams, rows: Block, l2: Array, *, intercept: bool, batch_size: int | None
) -> Array:
    """`1 / L`, where L bounds the objective's curvature at any parameters.

    Descent is stable up to `2 / L`, which leaves room for the power method's underestimate.
    """
    X, (n, d), weights = as_design(rows.x), rows.x.shape, rows.row_weights()
    free = jnp.ones(d + 1, l2.dtype).at[0].set(intercept)

    def power_step(_: Array, vector: Array) -> Array:
        return free * X.project(weights * X.times(free * vector / _norm(vector)))

    start = jax.random.normal(jax.random.key(0), (d + 1,), jnp.float32).astype(l2.dtype)
    largest = _norm(lax.fori_loop(0, _POWER_STEPS, power_step, start))
    if batch_size is not None and batch_size < n:
        # A small batch can be as sharp as its sharpest row, scaled up to n rows.
        lengths = X.map(jnp.square).times(free)
        share = (n - batch_size) / (batch_size * (n - 1))
        sharpest = jnp.where(weights == 0, 0, weights * lengths).max()
        largest = (1 - share) * largest + share * n * sharpest
    return 1 / (params.family.most_curvature * largest + l2.max(initial=0))


def newton_decrement(params: AnyParams, rows: Block, l2: Array, *, intercept: bool) -> Array:
    """`sqrt(g' inv(H) g)`, in standard errors. Conjugate gradients approach it from below."""
    family, X = params.family, as_design(rows.x)
    eta, y, weights = screened(params, logits(params, X, offset=rows.offset), rows.y, rows.weights)
    tolerance = 1e-3 if eta.dtype == jnp.float64 else 1e-2

    # Rescale to the Kish size, so that tiny weights do not make every point look optimal.
    shares = weights / weights.max()
    rescale = shares.sum() / jnp.square(shares).sum()
    l2, weights = l2 / weights.max() * rescale, shares * rescale

    if isinstance(X, Dense):
        # The decrement is the same for centred columns, and far better conditioned.
        centre = intercept * X.project(weights)[1:] / weights.sum()
        # Centring only the products, as a GPU may, rounds no more than training itself does.
        X = centred_whole(X.x, centre, np.True_, is_accelerated(X.x))
        if rows.weights is not None and type(X) is Dense:
            X = Dense(jnp.where((weights != 0)[:, None], X.x, 0))
    ridge, free = jnp.pad(l2, (1, 0)), jnp.pad(jnp.ones_like(l2), (1, 0), constant_values=intercept)

    def curvature_times(vector: Array) -> Array:
        return free * X.project(weights * family.response(eta, X.times(vector))) + ridge * vector

    slope = free * loss_and_gradient(family, X, eta, y, weights)[1]
    slope += ridge * params._replace(intercept=jnp.zeros_like(params.intercept)).theta
    diagonal = free * X.squares(weights * family.variance(eta)) + ridge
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

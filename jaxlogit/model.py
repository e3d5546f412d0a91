"""The model, in the order of a lecture. Every function is pure, and safe under `grad` and `vmap`.

Row i has the features `x_i`, with `x_i0 = 1` for the intercept, a label `y_i` and a weight `w_i`:

    eta_i = theta @ x_i,        p_i = P(y_i = 1) = sigmoid(eta_i).

`@jitted` checks the arguments and applies `jax.jit`; NumPy data runs the same code uncompiled.
Under it, `X.times(theta)` is `X @ theta` and `X.project(r)` is `X.T @ r`, dense or sparse.
`params.family` has the three formulas of one row: those below, or their forms for K classes.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from jaxlogit._calls import elementwise, jitted, screened, summed, summed_matrix
from jaxlogit._families.protocol import Family
from jaxlogit._xp import Array, is_jax, namespace


@elementwise()
def sigmoid(eta: Any) -> Array:
    """`1 / (1 + exp(-eta))`, elementwise. Its derivatives are accurate in both tails.

    >>> sigmoid([0.0, np.inf]).tolist()
    [0.5, 1.0]
    """
    if not is_jax(eta):
        return 1 / (1 + np.exp(-eta))
    odds = lesser_odds(eta)  # autodiff of the form above would cancel, or overflow
    return jnp.where(eta >= 0, 1 - odds / (1 + odds), odds / (1 + odds))


def lesser_odds(eta: Array) -> Array:
    """`exp(-|eta|)`, the odds of the less likely label. Autodiff must see no kink at 0."""
    return jnp.exp(jnp.where(eta >= 0, -eta, eta)) if is_jax(eta) else np.exp(-abs(eta))


@elementwise(within=(0, 1))
def log_odds(p: Any) -> Array:
    """`log(p / (1 - p))`, elementwise: the inverse of `sigmoid`.

    >>> log_odds([0.0, 0.5, 1.0]).tolist()
    [-inf, 0.0, inf]
    """
    if not is_jax(p):
        return logit(p)
    lesser = jnp.where(p >= 0.5, 1 - p, p)
    middle = jnp.maximum(lesser, 0.125)  # near 1/2 the two logarithms cancel, but 1 - 2 p is exact
    near, far = jnp.log1p((1 - 2 * middle) / middle), jnp.log(1 - lesser) - jnp.log(lesser)
    return jnp.where(p >= 0.5, 1, -1) * jnp.where(lesser > 0.25, near, far)


@jitted
def logits(params: Any, X: Any, *, offset: Any = None) -> Array:
    """`intercept + x @ coef + offset` for each row `x` of X (..., d).

    The result and `offset` are (...,) for `Params`, and (..., K) for `SoftmaxParams`.
    """
    eta = X.times(params.theta)
    return eta if offset is None else eta + offset.T


def row_loss(eta: Array, y: Array) -> Array:
    """`-y log p - (1 - y) log(1 - p)`, in a form that autodiff follows into both tails."""
    xp, miss = namespace(eta, y), (eta >= 0).astype(eta.dtype) - y
    certain_and_right = xp.isinf(eta) & (miss == 0)
    return miss * xp.where(certain_and_right, 0, eta) + xp.log1p(lesser_odds(eta))


@jitted
@summed
def negative_log_likelihood(
    params: Any, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """`-sum_i w_i log P(y_i | x_i)`: a sum, not a mean, over the rows of X (..., d).

    `y` and `weights` are (...,). `y` is in [0, 1], or 0 to K - 1 for `SoftmaxParams`. Bad values
    raise a `ValueError`; under a trace, the result and its derivatives are NaN.
    """
    eta, y, weights = screened(params, logits(params, X, offset=offset), y, weights)
    return (weights * params.family.loss(eta, y)).sum()


@jitted
def log_likelihood(
    params: Any, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """`sum_i w_i log P(y_i | x_i)`. See `negative_log_likelihood`."""
    return -negative_log_likelihood(params, X, y, weights=weights, offset=offset)


def row_loss_and_residual(eta: Array, y: Array) -> tuple[Array, Array]:
    """The loss again, and its derivative by hand: `sigmoid(eta) - y`.

    That is the likelier label less `y`, less the other's probability. So nothing cancels.
    """
    xp = namespace(eta, y)
    odds, miss = xp.exp(-xp.abs(eta)), ~xp.signbit(eta) - y
    return miss * eta + xp.log1p(odds), miss - xp.copysign(odds / (1 + odds), eta)


def loss_and_gradient(
    family: Family, X: Any, eta: Array, y: Array, weights: Array | None
) -> tuple[Array, Array]:
    """Each row's loss, and `sum_i w_i (p_i - y_i) x_i`. `fit` descends by this very sum."""
    loss, residual = family.loss_and_residual(eta, y)
    return loss, X.project(residual if weights is None else weights * residual)


@jitted
@summed
def analytic_gradient(
    params: Any, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Any:
    """The hand-derived gradient of `negative_log_likelihood`, in the form of `params`.

    It is `sum_i w_i (p_i - y_i) x_i`, and uses no autodiff. For class k of a softmax, `y_i` is 1
    where the label is k.
    """
    eta, y, weights = screened(params, logits(params, X, offset=offset), y, weights)
    _, gradient = loss_and_gradient(params.family, X, eta, y, weights)
    return params.from_theta(gradient)


def row_variance(eta: Array) -> Array:
    """The residual's derivative: `p (1 - p)`."""
    odds = lesser_odds(eta)
    return odds / (1 + odds) ** 2


@jitted
@summed_matrix
def analytic_hessian(
    params: Any, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """The hand-derived Hessian of `negative_log_likelihood`: (d + 1, d + 1), intercept first.

    It is `sum_i w_i p_i (1 - p_i) x_i x_i'`, and uses no autodiff. For `SoftmaxParams` it is a
    square matrix of K x K such blocks, and block (j, k) has `p_ij ([j = k] - p_ik)` in the sum.
    """
    eta, _, weights = screened(params, logits(params, X, offset=offset), y, weights)
    return params.family.hessian(X, eta, weights)


@jitted
def gradient_step(
    params: Any, X: Any, y: Any, *, learning_rate: Any, weights: Any = None, offset: Any = None
) -> Any:
    """One step of the hand-derived update, `theta += learning_rate * sum_i w_i (y_i - p_i) x_i`.

    This is ascent on the log-likelihood, and equally descent on its negative. The gradient is a sum
    over rows, so a rate that works shrinks as rows are added.
    """
    gradient = analytic_gradient(params, X, y, weights=weights, offset=offset)
    return params.from_theta(params.theta - learning_rate * gradient.theta)

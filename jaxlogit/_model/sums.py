"""The loss, and its hand-derived gradient and Hessian, as sums over rows."""

from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxlogit._likelihood import Bernoulli, Likelihood, Softmax, softmax
from jaxlogit._mesh import replicate, sums_over_rows
from jaxlogit._model.products import combine_columns, combine_rows, gram
from jaxlogit._model.rows import row_losses
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._xp import Array, is_jax, namespace

type AnyParams = Params | SoftmaxParams


class Rows(NamedTuple):
    """The data, as a pytree in which each field has one entry for each row."""

    X: Any  # (n, d)
    y: Array  # (n,)
    weights: Array | None  # (n,)
    offset: Array | None  # (n,) or (n, K)


def likelihood_of(params: AnyParams) -> Likelihood:
    return Softmax(len(params.intercept)) if isinstance(params, SoftmaxParams) else Bernoulli()


def batch_shape(params: AnyParams) -> tuple[int, ...]:
    return params.coef.shape[: -2 if isinstance(params, SoftmaxParams) else -1]


def linear_predictor(params: AnyParams, X: Any, offset: Array | None = None) -> Array:
    """Logits, (n,) or (K, n)."""
    coef, intercept = replicate(params, beside=X)
    eta = combine_columns(X, coef) + intercept[..., None]
    return eta if offset is None else eta + offset.T


def row_inputs(params: AnyParams, rows: Rows) -> tuple[Array, Array, Array]:
    """Logits, labels and weights, ready for a weighted sum.

    A bad label or weight makes the row's weight NaN, which spoils derivatives as well as values.
    A row of weight 0 is blanked only if its terms would not be finite, so that the derivative with
    respect to an ordinary row's weight stays right at 0.
    """
    eta, y, weights = linear_predictor(params, rows.X, rows.offset), rows.y, rows.weights
    xp = namespace(eta)
    is_label = likelihood_of(params).is_label(y)
    if weights is None:
        return eta, y, xp.where(is_label, xp.ones_like(y), xp.nan)
    is_finite = xp.isfinite(eta).all(axis=tuple(range(eta.ndim - 1)))
    blank = (weights == 0) & ~(is_label & is_finite)
    weights = xp.where(is_label & (weights >= 0), weights, xp.nan)
    return xp.where(blank, 0, eta), xp.where(blank, 0, y), xp.where(blank, 0, weights)


def pull_back(like: AnyParams, X: Any, terms: Array) -> AnyParams:
    """The chain rule, from derivatives by each logit to derivatives by the parameters."""
    return type(like)(combine_rows(X, terms), terms.sum(axis=-1))


def loss_terms(params: AnyParams, rows: Rows) -> Array:
    """(n,): each row's share of the negative log-likelihood."""
    eta, y, weights = row_inputs(params, rows)
    return weights * row_losses(likelihood_of(params), eta, y)


def loss(params: AnyParams, rows: Rows) -> Array:
    return loss_terms(params, rows).sum()


@sums_over_rows
def gradient(params: AnyParams, rows: Rows) -> AnyParams:
    """`sum_i w_i (p_i - y_i) x_i`."""
    eta, y, weights = row_inputs(params, rows)
    _, residual = likelihood_of(params).loss_and_residual(eta, y)
    return pull_back(params, rows.X, weights * residual)


@sums_over_rows
def hessian(params: AnyParams, rows: Rows) -> Array:
    """`sum_i w_i p_i (1 - p_i) x_i x_i'`; for K classes, K x K blocks from `diag(p) - p p'`."""
    eta, _, weights = row_inputs(params, rows)
    variance = likelihood_of(params).variance(eta)
    if isinstance(params, Params):
        return _bordered_gram(rows.X, weights * variance)

    xp, p = namespace(eta), softmax(eta)
    n_classes, size = len(p), rows.X.shape[1] + 1

    def block(pair: Array) -> Array:
        j, k = pair
        return _bordered_gram(rows.X, weights * xp.where(j == k, variance[j], -p[j] * p[k]))

    pairs = np.triu_indices(n_classes)
    upper = lax.map(block, pairs) if is_jax(p) else np.stack([*map(block, np.transpose(pairs))])
    source = np.empty((n_classes, n_classes), int)
    source[pairs] = source[pairs[::-1]] = np.arange(len(upper))
    return upper[source].transpose(0, 2, 1, 3).reshape(n_classes * size, n_classes * size)


def _bordered_gram(X: Any, factors: Array) -> Array:
    """The Gram matrix of X with a column of ones in front."""
    edge = combine_rows(X, factors)
    return namespace(edge).block(
        [[factors.sum().reshape(1, 1), edge[None, :]], [edge[:, None], gram(X, factors)]]
    )

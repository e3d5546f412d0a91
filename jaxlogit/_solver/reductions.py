"""The sums over rows that a fit is made of. Each is a `Reduction` of the sweep contract."""

import numpy as np
from scipy.sparse import issparse

from jaxlogit._likelihood import Likelihood, softmax
from jaxlogit._storage.contract import Block, Totals
from jaxlogit._storage.features import AnyFeatures, Model
from jaxlogit._xp import Array, namespace


def largest_weight(block: Block) -> Totals:
    return {"max_weight": block.weighted(namespace(block.y).ones_like(block.y)).max()}


def labels(block: Block, likelihood: Likelihood, weight_unit: Array) -> Totals:
    """What can be known without X."""
    xp = namespace(block.y)
    weights = block.weighted(xp.ones_like(block.y)) * weight_unit.astype(block.y.dtype)
    valid = likelihood.is_label(block.y) & (weights >= 0) & (weights < np.inf)
    totals = {
        "classes": (likelihood.class_shares(block.y) * weights).sum(axis=1),
        "squared_weight": (weights * weights).sum(),
        "max_invalid": (~valid.all()).astype(weights.dtype),
    }
    if block.offset is not None:
        totals["offset"] = weights @ block.offset
    return totals


def non_finite(block: Block) -> Totals:
    values = block.x.data if issparse(block.x) else block.x
    return {"max_invalid": (~namespace(block.y).isfinite(values).all()).astype(block.y.dtype)}


def column_sums(block: Block) -> Totals:
    """Blind to the weights, so that a batch over weights shares one centre and one centred X."""
    x = block.x.astype(block.y.dtype)
    return {"sum": x.sum(axis=0), "count": namespace(x).ones_like(x, shape=len(x)).sum()}


def column_max(block: Block, model: Model) -> Totals:
    return {"max_column": model.features(block).column_max()}


def gradient(block: Block, model: Model, theta: Array) -> Totals:
    """The negative log-likelihood and its gradient."""
    features = model.features(block)
    return gradient_at(block, model, features, model.logits(block, features, theta))


def gradient_at(block: Block, model: Model, features: AnyFeatures, eta: Array) -> Totals:
    loss, residual = model.likelihood.loss_and_residual(eta, block.y)
    if model.class_mask is not None:  # a row of weight 0 may have an absent class, of infinite loss
        loss = namespace(loss).where(block.counted(), loss, 0)
    return {
        "loss": model.weighted(block, loss).sum(),
        "gradient": features.project(model.weighted(block, residual)),
    }


def gradient_and_hessian(block: Block, model: Model, theta: Array) -> Totals:
    features = model.features(block)
    eta = model.logits(block, features, theta)
    hessian = hessian_at(block, model, features, eta, rough=False)
    return gradient_at(block, model, features, eta) | {"hessian": hessian}


def hessian(block: Block, model: Model, theta: Array, rough: bool = False) -> Totals:
    """The Hessian of the negative log-likelihood with respect to `theta.ravel()`."""
    features = model.features(block)
    eta = model.logits(block, features, theta)
    return {"hessian": hessian_at(block, model, features, eta, rough)}


def float32_hessian(block: Block, model: Model, theta: Array) -> Totals:
    return hessian(block, model, theta, rough=True)


def hessian_at(
    block: Block, model: Model, features: AnyFeatures, eta: Array, rough: bool = False
) -> Array:
    variance = model.weighted(block, model.likelihood.variance(eta))
    if eta.ndim == 1:
        return features.gram(variance, rough)
    xp, z = namespace(eta), features.dense()
    (n_classes, n), width = eta.shape, z.shape[1]
    root = softmax(eta) * xp.sqrt(model.weighted(block, xp.ones_like(block.y)))
    spread = (root.T[:, :, None] * z[:, None, :]).reshape(n, -1)
    between = -(spread.T @ spread).reshape(n_classes, width, n_classes, width)
    within = (variance[:, None, :] * z.T[None]) @ z
    same_class = xp.eye(n_classes, dtype=bool)[:, None, :, None]
    return xp.where(same_class, within[:, :, None, :], between).reshape(n_classes * width, -1)


def hessian_times(block: Block, model: Model, theta: Array, vector: Array) -> Totals:
    features = model.features(block)
    shift = model.likelihood.response(model.logits(block, features, theta), features.times(vector))
    return {"product": features.project(model.weighted(block, shift))}


def diagonal_curvature(block: Block, model: Model, theta: Array) -> Totals:
    """For each class, the Hessian's intercept row and its diagonal."""
    features, variance = variances(block, model, theta)
    return {"edge": features.project(variance), "diagonal": features.squares(variance)}


def pooled_curvature(block: Block, model: Model, theta: Array) -> Totals:
    """For each class, the Hessian's intercept row; and the sum of the classes' own Hessians."""
    features, variance = variances(block, model, theta)
    return {"edge": features.project(variance), "gram": features.gram(variance.sum(axis=0))}


def pooled_product(block: Block, model: Model, theta: Array, vectors: Array) -> Totals:
    """The sum of the classes' own Hessians, times each row of `vectors`."""
    features, variance = variances(block, model, theta)
    pooled = variance if variance.ndim == 1 else variance.sum(axis=0)
    return {"product": features.project(pooled * features.times(vectors))}


def variances(block: Block, model: Model, theta: Array) -> tuple[AnyFeatures, Array]:
    features = model.features(block)
    eta = model.logits(block, features, theta)
    return features, model.weighted(block, model.likelihood.variance(eta))


def firth_gradient(block: Block, model: Model, theta: Array, factor: Array) -> Totals:
    """The gradient of `-log det(H) / 2`, where `factor @ factor.T` is the inverse of H."""
    xp, features = namespace(block.y), model.features(block)
    eta = model.logits(block, features, theta)
    whitened = features.dense() @ factor.astype(eta.dtype)
    leverage = model.weighted(block, model.likelihood.variance(eta)) * (whitened**2).sum(axis=1)
    return {"gradient": features.project(leverage * xp.tanh(eta / 2) / 2)}

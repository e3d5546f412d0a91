"""The sums over rows that a fit is made of. Each is a `Reduction`, for any storage."""

from typing import Any

import numpy as np

from jaxlogit._designs.choose import Predictor, as_design
from jaxlogit._families.protocol import Family
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, namespace
from jaxlogit.model import loss_and_gradient


def largest_weight(block: Block) -> Totals:
    return {"max_weight": block.row_weights().max()}


def labels(block: Block, family: Family, weight_unit: Array) -> Totals:
    """What can be known without X."""
    weights = block.row_weights() * weight_unit.astype(block.y.dtype)
    valid = family.is_label(block.y) & (weights >= 0) & (weights < np.inf)
    totals = {
        "classes": (family.class_shares(block.y) * weights).sum(axis=1),
        "squared_weight": (weights * weights).sum(),
        "max_invalid": (~valid.all()).astype(weights.dtype),
    }
    if block.offset is not None:
        totals["offset"] = weights @ block.offset
    return totals


def non_finite(block: Block) -> Totals:
    """0 times NaN or inf is NaN."""
    sums = (
        as_design(block.x, block.y.dtype)
        .map(lambda x: 0 * x)
        .project(namespace(block.y).ones_like(block.y))
    )
    return {"max_invalid": namespace(sums).isnan(sums[1:]).any().astype(block.y.dtype)}


def column_sums(block: Block) -> Totals:
    """Blind to the weights, so that a batch over weights shares one centre and one centred X."""
    x = block.x.astype(block.y.dtype)
    return {"sum": x.sum(axis=0), "count": namespace(x).ones_like(x, shape=len(x)).sum()}


def column_max(block: Block, predictor: Predictor) -> Totals:
    return {"max_column": predictor.design(block).column_max()}


def gradient(block: Block, predictor: Predictor, theta: Array) -> Totals:
    """The negative log-likelihood and its gradient."""
    return gradient_at(block, predictor, *predictor.at(block, theta))


def gradient_at(block: Block, predictor: Predictor, design: Any, eta: Array) -> Totals:
    weights = predictor.weights(block)
    loss, gradient = loss_and_gradient(predictor.family, design, eta, block.y, weights)
    if predictor.class_mask is not None:  # a row of weight 0 may have an absent class
        loss = namespace(loss).where(block.counted(), loss, 0)
    return {"loss": (loss if weights is None else weights * loss).sum(), "gradient": gradient}


def gradient_and_hessian(block: Block, predictor: Predictor, theta: Array) -> Totals:
    design, eta = predictor.at(block, theta)
    hessian = predictor.family.hessian(design, eta, predictor.weights(block))
    return gradient_at(block, predictor, design, eta) | {"hessian": hessian}


def hessian(block: Block, predictor: Predictor, theta: Array, float32: bool = False) -> Totals:
    """Of the negative log-likelihood, by `theta.ravel()`."""
    design, eta = predictor.at(block, theta)
    return {"hessian": predictor.family.hessian(design, eta, predictor.weights(block), float32)}


def float32_hessian(block: Block, predictor: Predictor, theta: Array) -> Totals:
    return hessian(block, predictor, theta, float32=True)


def hessian_times(block: Block, predictor: Predictor, theta: Array, vector: Array) -> Totals:
    design = predictor.design(block)
    eta, move = design.times_each(theta, vector)
    shift = predictor.family.response(predictor.with_offset(block, eta), move)
    return {"product": design.project(predictor.weighted(block, shift))}


def diagonal_curvature(block: Block, predictor: Predictor, theta: Array) -> Totals:
    """For each class, the Hessian's intercept row and its diagonal."""
    design, variance = variances(block, predictor, theta)
    return {"edge": design.project(variance), "diagonal": design.squares(variance)}


def pooled_curvature(block: Block, predictor: Predictor, theta: Array) -> Totals:
    """For each class, the Hessian's intercept row; and the sum of the classes' own Hessians."""
    design, variance = variances(block, predictor, theta)
    return {"edge": design.project(variance), "gram": design.gram(over_classes(variance))}


def pooled_product(block: Block, predictor: Predictor, theta: Array, vectors: Array) -> Totals:
    """The sum of the classes' own Hessians, times each row of `vectors`."""
    design, variance = variances(block, predictor, theta)
    return {"product": design.project(over_classes(variance) * design.times(vectors))}


def variances(block: Block, predictor: Predictor, theta: Array) -> tuple[Any, Array]:
    design, eta = predictor.at(block, theta)
    return design, predictor.weighted(block, predictor.family.variance(eta))


def over_classes(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1]).sum(axis=0)

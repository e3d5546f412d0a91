"""Firth's penalty, `-log det(H) / 2`, for the binary model."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax.tree_util import register_static

from jaxlogit._penalties.protocol import Penalty
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, namespace


@register_static
@dataclass(frozen=True)
class Firth(Penalty):
    """It depends on the data, so its value and gradient come from the Hessian."""

    def from_information(self, objective: Any, theta: Array, factor: Array) -> tuple[Array, Array]:
        """The value and the gradient, where `factor @ factor.T` inverts the Hessian."""
        xp, unit = objective.xp, objective.unit
        pivots = xp.where(objective.free, xp.diagonal(factor) * xp.sqrt(unit), 1)
        gradient = objective.sweep(_gradient, theta, factor, width=len(theta))["gradient"]
        return unit * xp.log(pivots).sum(), unit * xp.where(objective.free, gradient, 0)

    def of_information(self, information: Array) -> Array:
        """The value, for autodiff."""
        return -jnp.log(jnp.diagonal(jnp.linalg.cholesky(information))).sum()


def pull(leverage: Array, eta: Array) -> Array:
    """What the penalty adds to a row's residual: `leverage * (p - 1/2)`."""
    return leverage * namespace(eta).tanh(eta / 2) / 2


def _gradient(block: Block, predictor: Any, theta: Array, factor: Array) -> Totals:
    design, eta = predictor.at(block, theta)
    norms = ((design.dense() @ factor.astype(eta.dtype)) ** 2).sum(axis=1)
    leverage = predictor.weighted(block, predictor.family.variance(eta)) * norms
    return {"gradient": design.project(pull(leverage, eta))}

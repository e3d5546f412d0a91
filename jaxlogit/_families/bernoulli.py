"""The binary model, for labels or proportions in [0, 1]. Its formulas are those of `model.py`."""

import inspect
from dataclasses import dataclass
from typing import Any, ClassVar

from jax.tree_util import register_static

from jaxlogit import model
from jaxlogit._params import Params, family_of
from jaxlogit._xp import Array, namespace


@register_static
@dataclass(frozen=True)
class Bernoulli:
    name: ClassVar = "binary"
    params: ClassVar[Any] = Params
    shift_invariant: ClassVar = False
    most_curvature: ClassVar = 1 / 4
    n_classes: ClassVar = None
    shape: ClassVar = ()

    mean = staticmethod(inspect.unwrap(model.sigmoid))
    loss = staticmethod(model.row_loss)
    loss_and_residual = staticmethod(model.row_loss_and_residual)
    variance = room = staticmethod(model.row_variance)

    def likeliest(self, eta: Array) -> Array:
        return (eta > 0).astype(int)

    def response(self, eta: Array, move: Array) -> Array:
        return self.variance(eta) * move

    def contrasts(self, eta: Array, moves: Array) -> Array:
        return moves

    def hessian(self, X: Any, eta: Array, weights: Array | None, float32: bool = False) -> Array:
        variance = self.variance(eta)
        return X.gram(variance if weights is None else weights * variance, float32)

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def class_shares(self, y: Array) -> Array:
        return namespace(y).stack([1 - y, y])

    def class_logits(self, eta: Array) -> Array:
        xp = namespace(eta)
        return xp.stack([xp.zeros_like(eta), eta])

    def intercept_for(self, log_counts: Array) -> Array:
        return log_counts[1] - log_counts[0]


BERNOULLI = Bernoulli()
family_of.register(Params, lambda _: BERNOULLI)

"""The multinomial model, for labels 0 to K - 1. A logit of -inf switches its class off."""

from dataclasses import dataclass
from typing import Any, ClassVar

from jax import lax
from jax.tree_util import register_static

from jaxlogit._params import SoftmaxParams, family_of
from jaxlogit._xp import Array, is_jax, namespace


def softmax(eta: Array) -> Array:
    """Probabilities from logits, with classes on the first axis."""
    odds = namespace(eta).exp(_shifted(eta))
    return odds / odds.sum(axis=0)


def _shifted(eta: Array) -> Array:
    """So that the largest is 0."""
    if is_jax(eta):  # XLA's CPU code would merge the maximum into X's product, at thrice the cost
        eta = lax.optimization_barrier(eta)
    return eta - eta.max(axis=0)


@register_static
@dataclass(frozen=True)
class Softmax:
    n_classes: int

    name: ClassVar = "softmax"
    params: ClassVar[Any] = SoftmaxParams
    shift_invariant: ClassVar = True
    most_curvature: ClassVar = 1 / 2

    mean = room = staticmethod(softmax)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def likeliest(self, eta: Array) -> Array:
        return eta.argmax(axis=0)

    def loss(self, eta: Array, y: Array) -> Array:
        """`-log softmax(eta)[y]`, relative to the leading class so that no derivative cancels."""
        xp = namespace(eta, y)
        leader = xp.arange(self.n_classes)[:, None] == eta.argmax(axis=0)[None, :]
        behind = xp.where(leader, 0, eta - xp.where(leader, eta, 0).sum(axis=0, keepdims=True))
        rivals = xp.where(leader, 0, xp.exp(behind)).sum(axis=0)
        return xp.log1p(rivals) - xp.where(self._one_hot(y), behind, 0).sum(axis=0)

    def loss_and_residual(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The residual is `softmax(eta) - one_hot(y)`."""
        xp, observed, shifted = namespace(eta, y), self._one_hot(y), _shifted(eta)
        others = xp.where(observed, 0, xp.exp(shifted))
        own_logit = xp.where(observed, shifted, 0).sum(axis=0)
        rest, own = others.sum(axis=0), xp.exp(own_logit)
        loss = xp.log1p((own - 1) + rest) - own_logit
        return loss, xp.where(observed, -rest, others) / (own + rest)

    def variance(self, eta: Array) -> Array:
        """`p (1 - p)`. That cancels for a dominant class, so its rivals are added up instead."""
        xp, p = namespace(eta), softmax(eta)
        return p * xp.where(p > 0.75, xp.where(p > 0.75, 0, p).sum(axis=0), 1 - p)

    def response(self, eta: Array, move: Array) -> Array:
        """`(diag(p) - p p') @ move`."""
        xp, p = namespace(eta), softmax(eta)
        move = move - xp.where(p > 0.75, move, 0).sum(axis=0)  # or a dominant class's would cancel
        return p * (move - (p * move).sum(axis=0))

    def contrasts(self, eta: Array, moves: Array) -> Array:
        # Relative to the likeliest class, so that its own row is exactly 0 and nothing cancels.
        moves = moves - namespace(eta).take_along_axis(moves, eta.argmax(axis=0)[None, :, None], 0)
        return moves - (softmax(eta)[..., None] * moves).sum(axis=0, keepdims=True)

    def hessian(self, X: Any, eta: Array, weights: Array | None, float32: bool = False) -> Array:
        xp, z = namespace(eta), X.dense()
        (n, width), k = z.shape, self.n_classes
        weights = xp.ones_like(eta[0]) if weights is None else weights

        def spread(factors: Array) -> Array:
            return (factors.T[:, :, None] * z[:, None, :]).reshape(n, k * width)

        # BLAS halves the work for a matrix times its own transpose. But a root has no slope at 0.
        p = softmax(eta)
        left = spread(p * (weights if is_jax(p) else xp.sqrt(weights)))
        between = -(left.T @ (spread(p) if is_jax(p) else left)).reshape(k, width, k, width)
        within = ((weights * self.variance(eta))[:, None, :] * z.T[None]) @ z
        same_class = xp.eye(k, dtype=bool)[:, None, :, None]
        return xp.where(same_class, within[:, :, None, :], between).reshape(k * width, -1)

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y < self.n_classes) & (y == namespace(y).floor(y))

    def class_shares(self, y: Array) -> Array:
        return self._one_hot(y).astype(y.dtype)

    def class_logits(self, eta: Array) -> Array:
        return eta

    def intercept_for(self, log_counts: Array) -> Array:
        return log_counts

    def _one_hot(self, y: Array) -> Array:
        return namespace(y).arange(self.n_classes, dtype=y.dtype)[:, None] == y[None, :]


family_of.register(SoftmaxParams, lambda params: Softmax(params.intercept.shape[-1]))

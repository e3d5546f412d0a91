"""Each row's loss and its hand-derived derivatives with respect to the logits.

Rows lie on the last axis: logits are (n,) for `Bernoulli` and (K, n) for `Softmax`. No formula
subtracts nearly equal numbers, so tiny residuals and variances keep their relative accuracy. The
separation test depends on that.
"""

from dataclasses import dataclass

from jax.tree_util import register_static

from jaxlogit._xp import Array, namespace


@register_static
@dataclass(frozen=True)
class Bernoulli:
    """Labels, or proportions, in [0, 1]."""

    shape: tuple[int, ...] = ()  # of one row's logit

    def loss_and_residual(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The negative log-likelihood, and its derivative `sigmoid(eta) - y`."""
        xp = namespace(eta, y)
        odds = xp.exp(-xp.abs(eta))  # of the less likely label
        miss = ~xp.signbit(eta) - y
        return miss * eta + xp.log1p(odds), miss - xp.copysign(odds / (1 + odds), eta)

    def variance(self, eta: Array) -> Array:
        """The second derivative, `sigmoid(eta) * sigmoid(-eta)`."""
        xp = namespace(eta)
        odds = xp.exp(-xp.abs(eta))
        return odds / (1 + odds) ** 2

    def response(self, eta: Array, move: Array) -> Array:
        """The change in the probability, to first order, as the logit moves."""
        return self.variance(eta) * move

    def room(self, eta: Array) -> Array:
        """What a squared change in the probability is divided by, in Pearson's chi-squared."""
        return self.variance(eta)

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def class_shares(self, y: Array) -> Array:
        """(2, n): how much of each row belongs to each class."""
        return namespace(y).stack([1 - y, y])

    def class_logits(self, eta: Array) -> Array:
        """(2, n): the same model in the form of a softmax."""
        xp = namespace(eta)
        return xp.stack([xp.zeros_like(eta), eta])


@register_static
@dataclass(frozen=True)
class Softmax:
    """Labels 0 to K - 1. A logit of -inf switches its class off."""

    n_classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    def loss_and_residual(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The negative log-likelihood (n,), and its derivative `softmax(eta) - one_hot(y)`."""
        xp = namespace(eta, y)
        observed = self._one_hot(y)
        shifted = eta - eta.max(axis=0)
        others = xp.where(observed, 0, xp.exp(shifted))
        own_logit = xp.where(observed, shifted, 0).sum(axis=0)
        rest, own = others.sum(axis=0), xp.exp(own_logit)
        loss = xp.log1p((own - 1) + rest) - own_logit
        return loss, xp.where(observed, -rest, others) / (own + rest)

    def variance(self, eta: Array) -> Array:
        """The diagonal of the second derivative `diag(p) - p p'`."""
        p = softmax(eta)
        xp = namespace(p)
        # 1 - p cancels for a dominant class, so add up its rivals instead.
        dominant = p > 0.75
        return p * xp.where(dominant, xp.where(dominant, 0, p).sum(axis=0), 1 - p)

    def response(self, eta: Array, move: Array) -> Array:
        """`(diag(p) - p p') @ move`."""
        xp, p = namespace(eta), softmax(eta)
        move = move - xp.where(p > 0.75, move, 0).sum(axis=0)  # or a dominant class's would cancel
        return p * (move - (p * move).sum(axis=0))

    def room(self, eta: Array) -> Array:
        return softmax(eta)

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y < self.n_classes) & (y == namespace(y).floor(y))

    def class_shares(self, y: Array) -> Array:
        """(K, n): how much of each row belongs to each class."""
        return self._one_hot(y).astype(y.dtype)

    def class_logits(self, eta: Array) -> Array:
        return eta

    def _one_hot(self, y: Array) -> Array:
        return namespace(y).arange(self.n_classes, dtype=y.dtype)[:, None] == y[None, :]


type Likelihood = Bernoulli | Softmax


def softmax(eta: Array) -> Array:
    """Probabilities from logits, with classes on the first axis."""
    odds = namespace(eta).exp(eta - eta.max(axis=0))
    return odds / odds.sum(axis=0)

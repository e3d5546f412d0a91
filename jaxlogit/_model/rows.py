"""The link and each row's loss, in forms whose automatic derivatives are accurate too.

There are no custom derivative rules. Each function picks, by sign or by the leading class, one of
several exact identities, so autodiff sees no kink at 0 and no cancellation in the tails.
"""

import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from jaxlogit._likelihood import Bernoulli, Likelihood
from jaxlogit._xp import Array, is_jax, namespace


def sigmoid(eta: Array) -> Array:
    if not is_jax(eta):  # no derivatives are taken, and NumPy's `where` is slow
        return 1 / (1 + np.exp(-eta))
    odds = _odds_of_less_likely(eta)
    return jnp.where(eta >= 0, 1 - odds / (1 + odds), odds / (1 + odds))


def log_odds(p: Array) -> Array:
    if not is_jax(p):
        return logit(p)
    above = p >= 0.5
    smaller = jnp.where(above, 1 - p, p)
    # Near 1/2 the two logarithms cancel, but there 1 - 2 p is exact.
    central = jnp.maximum(smaller, 0.125)
    size = jnp.where(
        smaller > 0.25,
        jnp.log1p((1 - 2 * central) / central),
        jnp.log(1 - smaller) - jnp.log(smaller),
    )
    return jnp.where(above, size, -size)


def row_losses(likelihood: Likelihood, eta: Array, y: Array) -> Array:
    """(n,) negative log-likelihoods, from logits (n,) or (K, n)."""
    xp = namespace(eta, y)
    if isinstance(likelihood, Bernoulli):
        miss = (eta >= 0).astype(eta.dtype) - y
        certain_and_right = xp.isinf(eta) & (miss == 0)
        return miss * xp.where(certain_and_right, 0, eta) + xp.log1p(_odds_of_less_likely(eta))
    leader = xp.arange(likelihood.n_classes)[:, None] == eta.argmax(axis=0)[None, :]
    behind = xp.where(leader, 0, eta - xp.where(leader, eta, 0).sum(axis=0, keepdims=True))
    rivals = xp.where(leader, 0, xp.exp(behind)).sum(axis=0)
    return xp.log1p(rivals) - xp.where(likelihood.class_shares(y) > 0, behind, 0).sum(axis=0)


def _odds_of_less_likely(eta: Array) -> Array:
    if not is_jax(eta):
        return np.exp(-abs(eta))
    return jnp.exp(jnp.where(eta >= 0, -eta, eta))  # -abs(eta), but with one branch's slope at 0

"""Each row's score and leverage, in the basis that whitens the information."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._inference.information import Information
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, is_jax, namespace

_BLOCK_NUMBERS = 2**19


class Frame(NamedTuple):
    """What a row needs of the `Information`, as a pytree."""

    predictor: Predictor
    theta: Array  # (d + 1,) or (K, d + 1)
    basis: Array  # the shape of theta, and then one entry for each term

    @staticmethod
    def of(information: Information) -> "Frame":
        objective = information.objective
        theta = information.theta.reshape(objective.shape)
        return Frame(objective.predictor, theta, information.basis.reshape(*objective.shape, -1))


class Whitened(NamedTuple):
    """Some rows. A multinomial model puts an axis of classes first."""

    z: Array  # (n, terms)
    eta: Array  # (n,)
    residual: Array  # (n,), weighted
    variance: Array  # (n,), weighted

    @property
    def scores(self) -> Array:
        """(n, terms)."""
        scores = self.residual[..., None] * self.z
        return scores if scores.ndim == 2 else scores.sum(axis=0)

    @property
    def leverage(self) -> Array:
        """(n,), for the binary model."""
        scaled = namespace(self.z).sqrt(self.variance)[:, None] * self.z
        return (scaled * scaled).sum(axis=1)

    @property
    def slack(self) -> Array:
        """`1 - leverage`, or NaN where rounding has taken all of it."""
        slack = 1 - self.leverage
        return namespace(slack).where(slack > 8 * np.finfo(slack.dtype).eps ** 0.5, slack, np.nan)


def whiten(block: Block, frame: Frame) -> Whitened:
    predictor, (design, eta) = frame.predictor, frame.predictor.at(block, frame.theta)
    residual = predictor.weighted(block, predictor.family.loss_and_residual(eta, block.y)[1])
    variance = predictor.weighted(block, predictor.family.variance(eta))
    return Whitened(design.dense() @ frame.basis, eta, residual, variance)


def host_blocks(data: Block, frame: Frame) -> Iterator[tuple[slice, Whitened]]:
    size = max(_BLOCK_NUMBERS // frame.basis[..., 0, :].size, 256)
    for start in range(0, len(data.y), size):
        cut = slice(start, start + size)
        yield cut, whiten(data.map(lambda part, cut=cut: part[cut]), frame)  # type: ignore[misc]


def map_rows(function: Callable[[Whitened], Any], information: Information) -> Any:
    """A pytree of arrays with one entry for each row. Sharded rows stay where they are."""
    data, frame = information.objective.rows.data, Frame.of(information)
    if not is_jax(data.x):
        parts = [function(rows) for _, rows in host_blocks(data, frame)]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def apply(data: Block, frame: Frame) -> Any:
        return function(whiten(data, frame))

    sharding = jax.typeof(data.x).sharding
    if sharding.mesh.explicit_axes:
        by_row = sharding.update(spec=jax.P(sharding.spec[0]))
        return jax.sharding.auto_axes(apply, out_sharding=by_row)(data, frame)
    return apply(data, frame)

"""A few short JAX columns, with Z built and transposed.

XLA vectorises along the last axis, and on so little data each operation saved counts.
"""

import jax.numpy as jnp
from jax import lax

from jaxlogit._designs.dense import Dense
from jaxlogit._xp import Array


class Narrow(Dense):
    def __init__(self, x: Array, centre: Array) -> None:
        self.terms = jnp.concatenate([jnp.ones((1, len(x)), x.dtype), x.T - centre[:, None]])
        super().__init__(self.terms[1:].T)

    def times(self, theta: Array) -> Array:
        return _product(theta.astype(self.terms.dtype), self.terms, axis=0)

    def project(self, values: Array) -> Array:
        return _product(values, self.terms, axis=1)

    def gram(self, weights: Array, float32: bool = False) -> Array:
        size, weighted = len(self.terms), self.terms * weights[None, :]
        # On a CPU, XLA repacks the right factor in every step, unless its rows fill whole vectors.
        return lax.platform_dependent(
            cpu=lambda: (weighted @ jnp.pad(self.terms.T, ((0, 0), (0, -size % 8))))[:, :size],
            default=lambda: jnp.inner(weighted, self.terms),
        )

    def dense(self) -> Array:
        return self.terms.T


def _product(values: Array, terms: Array, axis: int) -> Array:
    """Contract the last axis of `values` with one of `terms`. cuBLAS is slow on tiny batches."""
    return lax.platform_dependent(
        cuda=lambda: (jnp.expand_dims(values, -1 - axis) * terms).sum(axis=axis - 2),
        default=lambda: jnp.tensordot(values, terms, (-1, axis)),
    )

"""A sparse matrix that can enter a JAX trace, for the model's functions and `train`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._designs.protocol import Design
from jaxlogit._xp import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinates(Design):
    """Entries are in row order, and may repeat."""

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    longest_row: int = dataclasses.field(metadata={"static": True})

    x = property(lambda self: self)
    dtype = property(lambda self: self.values.dtype)

    @classmethod
    def from_csr(cls, X: Any) -> "Coordinates":
        lengths = np.diff(X.indptr)
        rows = np.repeat(np.arange(X.shape[0], dtype=X.indices.dtype), lengths)
        return cls(X.data[: X.nnz], rows, X.indices[: X.nnz], X.shape, int(lengths.max(initial=0)))

    def __getitem__(self, chosen: Array) -> "Coordinates":
        """The chosen rows, each padded with zeros to the longest row's length."""
        entries = jnp.searchsorted(self.rows, chosen)[:, None] + jnp.arange(self.longest_row)[None]
        inside = entries < jnp.searchsorted(self.rows, chosen, side="right")[:, None]
        return Coordinates(
            jnp.where(inside, self.values[entries], 0).ravel(),
            jnp.repeat(jnp.arange(len(chosen)), self.longest_row),
            self.columns[entries].ravel(),
            (len(chosen), self.shape[1]),
            self.longest_row,
        )

    def map(self, function: Any) -> "Coordinates":
        return dataclasses.replace(self, values=function(self.values))

    def gram(self, weights: Array, float32: bool = False) -> Array:
        units = jnp.eye(self.shape[1] + 1, dtype=weights.dtype)
        return lax.map(lambda unit: self.project(weights * self.times(unit)), units)

    def dense(self) -> Array:
        z = jnp.zeros((self.shape[0], self.shape[1] + 1), self.dtype).at[:, 0].set(1)
        return z.at[self.rows, self.columns + 1].add(self.values)

    def _by_columns(self, coef: Array) -> Array:
        return self._scatter(coef, self.columns, self.rows, self.shape[0])

    def _by_rows(self, values: Array) -> Array:
        return self._scatter(values, self.rows, self.columns, self.shape[1])

    def _scatter(self, vectors: Array, source: Array, target: Array, size: int) -> Array:
        total = jnp.zeros((*vectors.shape[:-1], size), vectors.dtype)
        return total.at[..., target].add(vectors[..., source] * self.values)

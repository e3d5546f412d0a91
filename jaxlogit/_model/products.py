"""Products with X: a NumPy array of any dtype, a SciPy CSR array, a JAX array or `SparseRows`.

As in `_likelihood`, rows lie on the last axis of everything but X.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._xp import Array, is_jax

_BLOCK_ENTRIES = 2**20


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseRows:
    """A sparse matrix that can enter a JAX trace. Entries are in row order and may repeat."""

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    longest_row: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_csr(cls, X: Any) -> "SparseRows":
        lengths = np.diff(X.indptr)
        rows = np.repeat(np.arange(X.shape[0], dtype=X.indices.dtype), lengths)
        return cls(X.data[: X.nnz], rows, X.indices[: X.nnz], X.shape, int(lengths.max(initial=0)))

    def __getitem__(self, chosen: Array) -> "SparseRows":
        """The chosen rows, each padded with zeros to the longest row's length."""
        entries = jnp.searchsorted(self.rows, chosen)[:, None] + jnp.arange(self.longest_row)[None]
        inside = entries < jnp.searchsorted(self.rows, chosen, side="right")[:, None]
        return SparseRows(
            jnp.where(inside, self.values[entries], 0).ravel(),
            jnp.repeat(jnp.arange(len(chosen)), self.longest_row),
            self.columns[entries].ravel(),
            (len(chosen), self.shape[1]),
            self.longest_row,
        )


def combine_columns(X: Any, coef: Array) -> Array:
    """`coef @ X.T`: (n,) from coefficients (d,), or (K, n) from (K, d)."""
    if isinstance(X, SparseRows):
        return _scatter(coef, X.columns, X.values, X.rows, X.shape[0])
    if is_jax(X):
        return jnp.inner(coef, X, precision=lax.Precision.HIGHEST)
    if not isinstance(X, np.ndarray):
        return (X @ coef.T).T
    result = np.empty((*coef.shape[:-1], len(X)), coef.dtype)
    for rows, block in _blocks(X, coef.dtype):
        np.matmul(coef, block.T, out=result[..., rows])
    return result


def combine_rows(X: Any, factors: Array) -> Array:
    """`factors @ X`: (d,) from one factor for each row (n,), or (K, d) from (K, n)."""
    if isinstance(X, SparseRows):
        return _scatter(factors, X.rows, X.values, X.columns, X.shape[1])
    if is_jax(X):
        return jnp.matmul(factors, X, precision=lax.Precision.HIGHEST)
    if not isinstance(X, np.ndarray):
        return factors @ X
    return sum(factors[..., rows] @ block for rows, block in _blocks(X, factors.dtype))


def gram(X: Any, factors: Array) -> Array:
    """(d, d): `X.T @ diag(factors) @ X`, for factors of one sign."""
    if isinstance(X, SparseRows):
        units = jnp.eye(X.shape[1], dtype=factors.dtype)
        return lax.map(lambda unit: combine_rows(X, factors * combine_columns(X, unit)), units)
    if is_jax(X):
        return combine_rows(X, (X * factors[:, None]).T)
    if not isinstance(X, np.ndarray):
        return (X.T @ X.multiply(factors[:, None])).toarray()
    if (factors < 0).any():
        return -gram(X, abs(factors))
    # BLAS halves the work for a matrix times its own transpose.
    scaled = (block * np.sqrt(factors[rows, None]) for rows, block in _blocks(X, factors.dtype))
    return sum(block.T @ block for block in scaled)


def map_entries(function: Any, X: Any) -> Any:
    """Apply a JAX function that maps 0 to 0, such as `abs`, to each stored entry."""
    if isinstance(X, SparseRows):
        return dataclasses.replace(X, values=function(X.values))
    return function(X)


def _scatter(vectors: Array, source: Array, values: Array, target: Array, size: int) -> Array:
    terms = vectors[..., source]
    total = jnp.zeros((*vectors.shape[:-1], size), terms.dtype)
    return total.at[..., target].add(terms * values)


def _blocks(X: np.ndarray, dtype: np.dtype) -> Iterator[tuple[slice, np.ndarray]]:
    """A few rows at a time, so that a cast or a temporary never costs a copy of X."""
    size = max(256, _BLOCK_ENTRIES // max(1, X.shape[1]))
    for start in range(0, len(X), size):
        rows = slice(start, start + size)
        yield rows, np.asarray(X[rows], dtype)

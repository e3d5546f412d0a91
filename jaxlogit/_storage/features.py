"""Products with a block of the design matrix `[1, x - centre]`, dense or sparse."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.sparse import csr_array, issparse

from jaxlogit._likelihood import Likelihood
from jaxlogit._storage.contract import Block
from jaxlogit._xp import Array, is_jax, namespace

_NARROW_COLUMNS, _NARROW_ROWS = 32, 4096
_UNPACKED_NUMBERS = 2**17


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """How parameters `theta`, of shape (d + 1,) or (K, d + 1), become logits and losses."""

    likelihood: Likelihood
    centre: Array  # (d,)
    class_mask: Array | None = None  # (K, 1), added to the logits: -inf for a class with no rows
    weight_unit: Array | None = None  # multiplies the weights
    # Centring the products instead of the rows saves a pass, but cancels if the centre is large.
    centre_rows: bool = field(default=True, metadata={"static": True})

    def features(self, block: Block) -> "AnyFeatures":
        dtype = block.y.dtype
        x, centre = block.x, self.centre.astype(dtype)
        if is_jax(x) and x.shape[1] <= _NARROW_COLUMNS and len(x) <= _NARROW_ROWS:
            ones = jnp.ones((1, len(x)), dtype)
            return NarrowFeatures(jnp.concatenate([ones, x.T.astype(dtype) - centre[:, None]]))
        x = x.astype(dtype, copy=False)
        if not self.centre_rows:
            return Features(x, centre)
        return Features(x - (_repeated(centre, x.shape[0]) if issparse(x) else centre), None)

    def logits(self, block: Block, features: "AnyFeatures", theta: Array) -> Array:
        return self.with_offset(block, features.times(theta))

    def with_offset(self, block: Block, eta: Array) -> Array:
        if block.offset is not None:
            eta = eta + block.offset.T
        return eta if self.class_mask is None else eta + self.class_mask.astype(eta.dtype)

    def weighted(self, block: Block, values: Array) -> Array:
        if block.weights is None or self.weight_unit is None:
            return block.weighted(values)
        return values * (block.weights * self.weight_unit.astype(values.dtype))


class Features(NamedTuple):
    """The matrix `Z = [1, x - shift]`, never built unless asked for. Rows lie on the last axis of
    every per-row argument and result. A sparse `x` has no shift but 0.
    """

    x: Array
    shift: Array | None

    def times(self, theta: Array) -> Array:
        """`theta @ Z.T`."""
        coef, intercept = theta[..., 1:], theta[..., 0]
        if self.shift is not None:
            intercept = intercept - coef @ self.shift
        dtype = self.x.dtype
        return _product(coef.astype(dtype), self.x.T) + intercept.astype(dtype)[..., None]

    def project(self, values: Array) -> Array:
        """`values @ Z`."""
        total, product = values.sum(axis=-1, keepdims=True), _product(values, self.x)
        if self.shift is not None:
            product = product - total * self.shift
        return namespace(values).concatenate([total, product], axis=-1)

    def squares(self, values: Array) -> Array:
        """`values @ (Z * Z)`."""
        z = self._centred()
        return Features(z * z, None).project(values)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        """`Z.T @ diag(weights) @ Z`. A rough one uses float32."""
        xp = namespace(weights)
        root = xp.sqrt(weights)
        if issparse(self.x):
            return _bordered_gram(root, self.x.multiply(root[:, None]).tocsr())
        if not is_jax(weights):
            scaled = np.empty_like(self.x, np.float32 if rough else weights.dtype)
            np.subtract(self.x, 0 if self.shift is None else self.shift, out=scaled)
            root = root.astype(scaled.dtype)
            scaled *= root[:, None]
            return _bordered_gram(root, scaled)

        scaled, dtype = self._centred() * root[:, None], np.float32 if rough else weights.dtype
        return _bordered_gram(root.astype(dtype), scaled.astype(dtype)).astype(weights.dtype)

    def column_max(self) -> Array:
        """The largest magnitude in each column of Z."""
        xp = namespace(self.x)
        if issparse(self.x):
            column_max = np.zeros(self.x.shape[1], self.x.dtype)
            np.maximum.at(column_max, self.x.indices, np.abs(self.x.data))
        elif self.shift is None:
            column_max = _down_columns(xp.max, xp.abs(self.x))
        else:
            high, low = _down_columns(xp.max, self.x), _down_columns(xp.min, self.x)
            column_max = xp.maximum(high - self.shift, self.shift - low)
        return xp.concatenate([xp.ones(1, column_max.dtype), column_max])

    def dense(self) -> Array:
        """Z itself."""
        x = self.x.toarray() if issparse(self.x) else self.x
        xp = namespace(x)
        z = x if self.shift is None else x - self.shift
        return xp.concatenate([xp.ones((len(z), 1), z.dtype), z], axis=1)

    def take(self, terms: Array) -> Array:
        """`Z[:, terms]`, dense. The first term is the intercept."""
        columns = terms[1:] - 1
        return Features(
            self.x[:, columns], None if self.shift is None else self.shift[columns]
        ).dense()

    def _centred(self) -> Array:
        return self.x if self.shift is None or issparse(self.x) else self.x - self.shift


class NarrowFeatures(NamedTuple):
    """`Features` for a few short columns, with Z built and transposed.

    XLA vectorises along the last axis, and on so little data each operation saved counts.
    """

    terms: Array  # (d + 1, n)

    def times(self, theta: Array) -> Array:
        return _narrow_product(theta.astype(self.terms.dtype), self.terms, axis=0)

    def project(self, values: Array) -> Array:
        return _narrow_product(values, self.terms, axis=1)

    def squares(self, values: Array) -> Array:
        return _narrow_product(values, self.terms**2, axis=1)

    def gram(self, weights: Array, rough: bool = False) -> Array:
        size, weighted = len(self.terms), self.terms * weights[None, :]
        # On a CPU, XLA repacks the right factor in every step, unless its rows fill whole vectors.
        return lax.platform_dependent(
            cpu=lambda: (weighted @ jnp.pad(self.terms.T, ((0, 0), (0, -size % 8))))[:, :size],
            default=lambda: jnp.inner(weighted, self.terms),
        )

    def column_max(self) -> Array:
        return abs(self.terms).max(axis=1)

    def dense(self) -> Array:
        return self.terms.T

    def take(self, terms: Array) -> Array:
        return self.terms[terms].T


type AnyFeatures = Features | NarrowFeatures


def _narrow_product(values: Array, terms: Array, axis: int) -> Array:
    """Contract the last axis of `values` with one of `terms`. cuBLAS is slow on tiny batches."""
    return lax.platform_dependent(
        cuda=lambda: (jnp.expand_dims(values, -1 - axis) * terms).sum(axis=axis - 2),
        default=lambda: jnp.tensordot(values, terms, (-1, axis)),
    )


def _bordered_gram(first: Array, rest: Array) -> Array:
    """The Gram matrix of `[first, rest]`. Rounded as they may be, it stays semi-definite."""
    xp = namespace(first)
    inner, edge, corner = rest.T @ rest, _product(first, rest), first @ first
    inner = inner.toarray() if hasattr(inner, "toarray") else inner
    top = xp.concatenate([corner[None], edge])
    return xp.concatenate([top[None], xp.concatenate([edge[:, None], inner], axis=1)])


def _repeated(row: np.ndarray, n: int) -> csr_array:
    """n sparse copies. Only columns that are mostly filled have a centre, so this is small."""
    return csr_array(row[None, :])[np.zeros(n, np.int32)]


def _down_columns(extreme: Any, x: Array) -> Array:
    """NumPy pays for each row that it reduces, so short rows are first laid side by side."""
    n, d = x.shape
    if isinstance(x, np.ndarray) and x.flags.c_contiguous and n >= 256:
        folded = extreme(x[: n - n % 32].reshape(n // 32, 32, d), axis=0)
        x = np.concatenate([folded, x[n - n % 32 :]])
    return extreme(x, axis=0)


def _product(a: Array, b: Array) -> Array:
    if isinstance(b, np.ndarray) and a.ndim == 2 and len(a) <= 4 and b.flags.f_contiguous:
        # BLAS repacks a large matrix before a product, which a few vectors do not repay.
        size = max(_UNPACKED_NUMBERS // max(len(b), 1), 1)
        return np.hstack([np.dot(a, b[:, i : i + size]) for i in range(0, b.shape[1] or 1, size)])
    # For a short result, NumPy's `@` keeps the GIL, and `dot` copies a strided matrix.
    return np.dot(a, b) if isinstance(b, np.ndarray) and b.flags.forc else a @ b

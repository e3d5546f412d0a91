"""A NumPy or JAX matrix."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._designs.protocol import Design, bordered
from jaxlogit._route.machine import UNPACKED_NUMBERS
from jaxlogit._xp import Array, is_jax, namespace


class Dense(Design):
    def __init__(self, x: Array, shift: Array | None = None) -> None:
        self.x, self.shift = x, shift

    def map(self, function: Any) -> "Dense":
        return Dense(function(self._centred()))

    def gram(self, weights: Array, float32: bool = False) -> Array:
        if is_jax(weights) and not float32:  # with no root, whose slope at 0 is infinite
            z = self._centred()
            return bordered(weights.sum(), weights @ z, (z * weights[:, None]).T @ z)
        # A matrix times its own transpose stays semi-definite, and costs BLAS half as much.
        root, dtype = namespace(weights).sqrt(weights), np.float32 if float32 else weights.dtype
        if is_jax(weights):
            scaled = (self._centred() * root[:, None]).astype(dtype)
        else:
            scaled = np.empty_like(self.x, dtype)
            np.subtract(self.x, 0 if self.shift is None else self.shift, out=scaled)
            scaled *= root.astype(dtype)[:, None]
        root = root.astype(dtype)
        gram = bordered(root @ root, _product(root, scaled), scaled.T @ scaled)
        return gram.astype(weights.dtype) if is_jax(gram) else gram

    def dense(self) -> Array:
        xp, z = namespace(self.x), self._centred()
        return xp.concatenate([xp.ones((len(z), 1), z.dtype), z], axis=1)

    def take(self, columns: Array) -> "Dense":
        return Dense(self.x[:, columns], None if self.shift is None else self.shift[columns])

    def column_max(self) -> Array:
        """(d,): the largest magnitude in each column."""
        xp = namespace(self.x)
        if self.shift is None:
            return _down_columns(xp.max, xp.abs(self.x))
        high, low = _down_columns(xp.max, self.x), _down_columns(xp.min, self.x)
        return xp.maximum(high - self.shift, self.shift - low)

    def medians(self, counted: Array) -> Array:
        xp = namespace(counted)
        ordered = xp.sort(xp.where(counted[:, None], self._centred(), -np.inf), axis=0)
        return ordered[len(ordered) - 1 - counted.sum() // 2]

    def _centred(self) -> Array:
        return self.x if self.shift is None else self.x - self.shift

    def _by_columns(self, coef: Array) -> Array:
        if is_jax(self.x):
            return _exactly(jnp.inner, coef, self.x)  # XLA's CPU code would copy `x.T`
        return _product(coef, self.x.T)

    def _by_rows(self, values: Array) -> Array:
        return _product(values, self.x)


def _down_columns(extreme: Any, x: Array) -> Array:
    """NumPy pays for each row that it reduces, so short rows are first laid side by side."""
    n, d = x.shape
    if isinstance(x, np.ndarray) and x.flags.c_contiguous and n >= 256:
        folded = extreme(x[: n - n % 32].reshape(n // 32, 32, d), axis=0)
        x = np.concatenate([folded, x[n - n % 32 :]])
    return extreme(x, axis=0)


def _product(a: Array, b: Array) -> Array:
    if is_jax(b):
        return _exactly(jnp.matmul, a, b)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return a @ b
    if a.ndim == 2 and len(a) <= 4 and b.flags.f_contiguous:
        size = max(UNPACKED_NUMBERS // max(len(b), 1), 1)
        return np.hstack([np.dot(a, b[:, i : i + size]) for i in range(0, b.shape[1] or 1, size)])
    # For a short result, NumPy's `@` keeps the GIL, and `dot` copies a strided matrix.
    return np.dot(a, b) if b.flags.forc else a @ b


def _exactly(product: Any, a: Array, b: Array) -> Array:
    """By default a GPU rounds to TF32. A CPU does not, and only then is quick with one vector."""
    default, highest = (functools.partial(product, precision=p) for p in ("default", "highest"))
    if a.ndim > 1:
        return highest(a, b)
    return lax.platform_dependent(a, b, cpu=default, default=highest)

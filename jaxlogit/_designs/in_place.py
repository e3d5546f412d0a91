"""A JAX matrix on a GPU, which is centred without being copied.

XLA writes `x - centre` out before any matrix product. It does not before a sum of products, which
is as fast for one vector. For several, the products are centred in place of the rows; but that
cancels if the centre is large, and then the rows are centred a block at a time.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlogit._designs.dense import Dense
from jaxlogit._route import machine
from jaxlogit._storage.device import gpu_block_rows
from jaxlogit._xp import Array

_HARMLESS = 4  # times a column's spread: a centre that costs float32 under one digit

# Or autodiff would keep the centred rows. Each order of derivative uses up one of these.
_recomputed = functools.partial(jax.checkpoint, prevent_cse=False)


def is_near_zero(centre: Array, spread: Array) -> Array:
    """Whether the products may be centred in place of the rows."""
    return (abs(centre) <= _HARMLESS * spread).all()


class InPlace(Dense):
    """`alone` promises that `vmap` does not make many vectors of one."""

    def __init__(
        self,
        x: Array,
        centre: Array,
        near_zero: Array | None = None,
        alone: bool = False,
        function: Callable[[Array], Array] = lambda z: z,
    ) -> None:
        super().__init__(x)
        self.centre, self.near_zero, self.alone, self.function = centre, near_zero, alone, function

    def times_each(self, *thetas: Array) -> Any:
        # XLA merges the reads of sums by itself.
        return super().times_each(*thetas) if self.alone else self.times(jnp.stack(thetas))

    def map(self, function: Any) -> "InPlace":
        return InPlace(self.x, self.centre, None, self.alone, lambda z: function(self.function(z)))

    def take(self, columns: Array) -> "InPlace":
        return InPlace(self.x[:, columns], self.centre[columns], None, self.alone, self.function)

    def column_max(self) -> Array:
        return abs(self._centred()).max(axis=0)

    def _centred(self) -> Array:
        return self.function(self.x - self.centre)

    def _by_columns(self, coef: Array) -> Array:
        if self.alone and coef.ndim == 1:
            return (self._centred() * coef[None, :]).sum(axis=1)

        def add(eta: Array, rows: Dense, start: Array, _: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(eta, rows._by_columns(coef), start, -1)

        return self._product(
            lambda rows: rows._by_columns(coef),
            lambda: (coef * self.centre).sum(axis=-1, keepdims=True),
            lambda: self._over_blocks(add, (*coef.shape[:-1], len(self.x))),
        )

    def _by_rows(self, values: Array) -> Array:
        if self.alone and values.ndim == 1:
            return (self._centred() * values[:, None]).sum(axis=0)

        def add(total: Array, rows: Dense, start: Array, fresh: Array) -> Array:
            part = lax.dynamic_slice_in_dim(values, start, len(fresh), -1)
            return total + rows._by_rows(jnp.where(fresh, part, 0))

        return self._product(
            lambda rows: rows._by_rows(values),
            lambda: values.sum(axis=-1, keepdims=True) * self.centre,
            lambda: self._over_blocks(add, (*values.shape[:-1], self.x.shape[1])),
        )

    def _product(self, of: Callable[[Dense], Array], of_centre: Any, in_blocks: Any) -> Array:
        if self.x.size <= machine.GPU_BLOCK:
            return of(Dense(self._centred()))
        if self.near_zero is None:
            return in_blocks()
        far = jax.named_scope("far_from_zero")(in_blocks)  # `make gpu-check` looks for this name
        return lax.cond(self.near_zero, lambda: of(Dense(self.x)) - of_centre(), far)

    def _over_blocks(self, add: Callable[..., Array], shape: tuple[int, ...]) -> Array:
        n, d = self.x.shape
        size = gpu_block_rows(n, d, self.x.dtype)

        @_recomputed
        @_recomputed
        def step(index: Array, total: Array) -> Array:
            start = jnp.minimum(index * size, n - size)  # the last block reaches back
            rows = self.function(lax.dynamic_slice_in_dim(self.x, start, size) - self.centre)
            return add(total, Dense(rows), start, jnp.arange(size) >= index * size - start)

        return lax.fori_loop(0, -(-n // size), step, jnp.zeros_like(self.x, shape=shape))

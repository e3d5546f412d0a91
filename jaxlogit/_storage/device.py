"""Sweeps over JAX arrays, inside a trace."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._route import machine
from jaxlogit._storage.protocol import (
    Block,
    Reduction,
    Storage,
    Totals,
    combine,
    even_block_size,
    is_maximum,
    sample_indices,
)
from jaxlogit._storage.sharded import ShardedStorage, row_sharding
from jaxlogit._xp import Array, is_jax

_LEAST_ROWS = 256


@dataclass(frozen=True)
class DeviceStorage:
    data: Block
    accelerated: bool
    members: int = 1  # how many fits run side by side under `vmap`, each with its temporaries

    xp: ClassVar[Any] = jnp
    sparse: ClassVar = False

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        n = len(self.data.y)
        size = self._block_rows(width)
        if size == n:
            return reduction(self.data, *args)

        def totals(index: Array) -> Totals:
            start = jnp.minimum(index * size, n - size)
            block = self.data.map(lambda part: _rows(part, start, size))
            if n % size:  # the last block reaches back over rows that are already counted
                fresh = (jnp.arange(size) >= index * size - start).astype(block.y.dtype)
                block = block._replace(weights=block.weighted(fresh))
            return reduction(block, *args)

        return fold_blocks(totals, -(-n // size))

    def sample(self, stride: int) -> "DeviceStorage":
        if stride == 1:
            return self
        indices = sample_indices(jnp, len(self.data.y), stride)
        data = self.data.map(lambda part: part.at[indices].get(mode="promise_in_bounds"))
        return dataclasses.replace(self, data=data)

    def columns(self, indices: np.ndarray) -> "DeviceStorage":
        return dataclasses.replace(self, data=self.data._replace(x=self.data.x[:, indices]))

    def in_float64(self) -> "DeviceStorage":
        return dataclasses.replace(self, data=self.data.in_float64())

    def _block_rows(self, width: int) -> int:
        x, dtype = self.data.x, self.data.y.dtype
        if not self.accelerated:
            most = machine.TRACED_CPU_BLOCK // max(x.shape[1], width, self.members)
            return even_block_size(len(self.data.y), max(most, _LEAST_ROWS, min(width, 2048)))
        # A block is a copy, so X is read whole while the temporaries are small beside it.
        numbers = width * self.members
        room = machine.GPU_BLOCK if self.members == 1 else machine.GPU_CHUNK
        if x.dtype == dtype and len(x) * numbers <= max(room, x.size // 6):
            return len(x)
        return gpu_block_rows(len(x), max(numbers, x.shape[1]), dtype)


def gpu_block_rows(n: int, width: int, dtype: np.dtype) -> int:
    """A round number, because XLA cannot share out a sum over an odd number of rows."""
    most = machine.GPU_BLOCK * 4 // dtype.itemsize // max(width, 1)
    return min(_LEAST_ROWS * even_block_size(-(-n // _LEAST_ROWS), most // _LEAST_ROWS), n)


def fold_blocks(totals: Any, n_blocks: Array) -> Totals:
    """Combine `totals(index)` over the blocks, tracing it once."""
    totals = jax.jit(totals)
    empty = {
        name: jnp.full(total.shape, -jnp.inf if is_maximum(name) else 0, total.dtype)
        for name, total in totals.eval_shape(jnp.zeros((), int)).items()
    }
    return lax.fori_loop(0, n_blocks, lambda index, done: combine(done, totals(index)), empty)


def _rows(part: Any, start: Array, size: int) -> Any:
    if is_jax(part):
        return lax.dynamic_slice_in_dim(part, start, size)
    return part[start + jnp.arange(size)]


def device_storage(data: Block, accelerated: bool, members: int = 1) -> Storage:
    """For these JAX arrays, on one device or many."""
    local = functools.partial(DeviceStorage, accelerated=accelerated, members=members)
    sharding = row_sharding(data.x) if is_jax(data.x) else None
    if sharding is None:
        return local(data)
    return ShardedStorage(data, accelerated, local, sharding, members)

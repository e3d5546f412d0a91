"""Sweeps over JAX arrays, inside a trace."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._storage.contract import (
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
from jaxlogit._xp import Array

_CPU_BLOCK_NUMBERS = 2**15  # XLA's temporaries stay in a core's cache
_CPU_LEAST_ROWS = 256
_GPU_BLOCK_NUMBERS = 2**28  # blocks only add launches there, so they only bound the memory


@dataclass(frozen=True)
class DeviceStorage:
    data: Block
    accelerated: bool
    members: int = 1  # how many fits run side by side under `vmap`, each with its temporaries
    blocked: bool = True

    xp: ClassVar[Any] = jnp

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        n = len(self.data.y)
        size = even_block_size(n, self._most_rows(width))
        if size == n or not self.blocked:
            return reduction(self.data, *args)

        def totals(index: Array) -> Totals:
            start = jnp.minimum(index * size, n - size)
            block = self.data.map(lambda part: lax.dynamic_slice_in_dim(part, start, size))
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

    def _most_rows(self, width: int) -> int:
        x = self.data.x
        if not self.accelerated:
            most = _CPU_BLOCK_NUMBERS // max(x.shape[1], width, self.members)
            return max(most, _CPU_LEAST_ROWS, min(width, 2048))
        if x.dtype != self.data.y.dtype:
            width = max(width, x.shape[1])
        return max(_GPU_BLOCK_NUMBERS // (width * self.members), _CPU_LEAST_ROWS)


def fold_blocks(totals: Any, n_blocks: Array) -> Totals:
    """Combine `totals(index)` over the blocks, tracing it once."""
    totals = jax.jit(totals)
    empty = {
        name: jnp.full(total.shape, -jnp.inf if is_maximum(name) else 0, total.dtype)
        for name, total in totals.eval_shape(jnp.zeros((), int)).items()
    }
    return lax.fori_loop(0, n_blocks, lambda index, done: combine(done, totals(index)), empty)


def default_device() -> Any:
    device = jax.default_device.value
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def device_storage(data: Block, members: int = 1) -> Storage:
    """The sweep for these JAX arrays, on one device or many."""
    accelerated = default_device().platform != "cpu"
    local = functools.partial(DeviceStorage, accelerated=accelerated, members=members)
    sharding = row_sharding(data.x)
    return local(data) if sharding is None else ShardedStorage(data, accelerated, local, sharding)

"""Sweeps over a host array that is larger than the device: blocks pass through it in turn."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import numpy as np

from jaxlogit._route.machine import STREAMED_BYTES, default_device, is_accelerated
from jaxlogit._storage.device import device_storage
from jaxlogit._storage.progress import progress
from jaxlogit._storage.protocol import Block, Reduction, Storage, Totals, combine, even_block_size
from jaxlogit._xp import with_solver_settings


@dataclass(frozen=True)
class StreamedStorage:
    """The device does the reductions, and the solver stays in NumPy."""

    host: Storage
    room: float = 0  # the bytes of blocks that may stay on the device between sweeps
    block_bytes: int = STREAMED_BYTES
    _kept: dict[int, Block] = field(default_factory=dict, init=False)

    xp: ClassVar[Any] = np
    accelerated: ClassVar[bool] = True
    sparse: ClassVar = False

    @property
    def data(self) -> Block:
        return self.host.data

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        n, row_bytes = len(self.data.y), sum(p[:1].nbytes for p in self.data if p is not None)
        size = even_block_size(n, self.block_bytes // row_bytes)
        device, totals = default_device(), None
        with jax.enable_x64(True), ThreadPoolExecutor(1) as courier, progress(self.data) as advance:
            args = jax.device_put(args, device)
            coming = courier.submit(self._fetch, 0, size, device)
            for start in range(0, n, size):
                block = coming.result()
                if start + size < n:
                    coming = courier.submit(self._fetch, start + size, size, device)
                if (start + size) * row_bytes <= self.room:
                    self._kept[start] = block
                # Waiting holds the blocks in flight to two, and lets Ctrl-C through.
                totals = jax.block_until_ready(add_block(totals, block, args, reduction, width))
                advance(block)
            return jax.tree.map(np.array, totals)

    def sample(self, stride: int) -> "StreamedStorage":
        return (
            self if stride == 1 else StreamedStorage(self.host.sample(stride), 2 * STREAMED_BYTES)
        )

    def columns(self, indices: np.ndarray) -> "StreamedStorage":
        return StreamedStorage(self.host.columns(indices), 2 * STREAMED_BYTES)

    def in_float64(self) -> "StreamedStorage":
        return self if self.data.y.dtype == np.float64 else StreamedStorage(self.host.in_float64())

    def _fetch(self, start: int, size: int, device: Any) -> Block:
        if start in self._kept:
            return self._kept[start]
        # The last block reaches back over rows that are already counted, so one program fits all.
        first = min(start, len(self.data.y) - size)
        block = self.data.map(lambda part: np.asarray(part[first : first + size]))
        fresh = (np.arange(first, first + size) >= start).astype(block.y.dtype)
        with jax.enable_x64(True):  # the setting belongs to the thread
            block = jax.device_put(block._replace(weights=block.weighted(fresh)), device)
        return jax.block_until_ready(block)


@functools.partial(jax.jit, static_argnums=(3, 4))
@with_solver_settings
def add_block(
    totals: Totals | None, block: Block, args: tuple[Any, ...], reduction: Reduction, width: int
) -> Totals:
    part = device_storage(block, is_accelerated(block.x)).reduce(reduction, *args, width=width)
    part = {name: value.astype(np.float64) for name, value in part.items()}
    return part if totals is None else combine(totals, part)

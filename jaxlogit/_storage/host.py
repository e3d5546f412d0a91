"""Sweeps over NumPy arrays, memory maps and SciPy CSR matrices, in place and on all cores."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse

from jaxlogit._designs.built import Built
from jaxlogit._route.machine import BUILT_COLUMNS, BUILT_NUMBERS, HOST_BLOCK, THREAD_SHARE
from jaxlogit._storage.progress import progress
from jaxlogit._storage.protocol import (
    Block,
    Reduction,
    Totals,
    combine,
    even_block_size,
    sample_indices,
)
from jaxlogit._storage.threads import Threads

_ROW_TEMPORARIES = 16


@dataclass(frozen=True)
class HostStorage:
    data: Block
    threads: Threads = field(default_factory=Threads)
    _cut: dict[int, list[Block]] = field(default_factory=dict, init=False)

    xp: ClassVar[Any] = np
    accelerated: ClassVar[bool] = False

    @property
    def sparse(self) -> bool:
        return issparse(self.data.x)

    def map[T](self, function: Callable[..., T], *args: Any, width: int = 1) -> list[T]:
        """`function(block, *args)` for each block, in order."""

        def each(blocks: Sequence[Block]) -> list[T]:
            return [function(block, *args) for block in self.threads.until_stopped(blocks)]

        return [*itertools.chain(*self.threads.map(each, self._shares(self._blocks(width))))]

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        if len(blocks := self._blocks(width)) == 1:
            return _widened(reduction(self.data, *args))

        def total(blocks: Sequence[Block]) -> Totals:
            totals: Totals = {}
            for block in self.threads.until_stopped(blocks):
                part = reduction(block, *args)
                totals = combine(totals, part) if totals else _widened(part)
                advance(block)
            return totals

        with progress(self.data) as advance:
            return functools.reduce(combine, self.threads.map(total, self._shares(blocks)))

    def sample(self, stride: int) -> "HostStorage":
        if stride == 1:
            return self
        indices = sample_indices(np, len(self.data.y), stride)
        return self._of(self.data.map(lambda part: self._gather(part, indices)))

    def columns(self, indices: np.ndarray) -> "HostStorage":
        x = self.data.x[:, indices] if len(indices) else np.empty((len(self.data.y), 0))
        return self._of(self.data._replace(x=x))

    def in_float64(self) -> "HostStorage":
        return self._of(self.data.in_float64())

    @property
    def builds(self) -> bool:
        """Whether X is so small that sweeps should share one centred copy."""
        x, y = self.data.x, self.data.y
        small = x.size <= BUILT_NUMBERS and x.shape[1] <= BUILT_COLUMNS
        return small and y.dtype == np.float64 and not self.sparse

    def about(self, centre: np.ndarray) -> "HostStorage":
        """For sweeps about this centre: with that copy, as a `Design`, in place of X."""
        if not self.builds:
            return self
        return self._of(self.data._replace(x=Built.of(self.data.x, centre)))

    def _of(self, data: Block) -> Self:
        return dataclasses.replace(self, data=data)

    def _gather(self, array: Any, indices: np.ndarray) -> Any:
        large = isinstance(array, np.ndarray) and array.size >= 16 * THREAD_SHARE
        if not (large and array.flags.c_contiguous):
            return array[indices]
        out = np.empty((len(indices), *array.shape[1:]), array.dtype)
        size = -(-THREAD_SHARE // out[0].size)  # in pieces, for a disk may be slow to serve them

        def copy(starts: range) -> None:
            for start in self.threads.until_stopped(starts):
                cut = slice(start, start + size)
                np.take(array, indices[cut], 0, out[cut], mode="clip")

        self.threads.map(copy, self._shares(range(0, len(indices), size)))
        return out

    def _shares(self, items: Any) -> list[Any]:
        size = -(-len(items) // self.threads.size)
        return [items[start : start + size] for start in range(0, len(items), size)]

    def _blocks(self, width: int) -> list[Block]:
        if width not in self._cut:
            n, size = self.data.x.shape[0], self._block_size(width)
            same = [blocks for blocks in self._cut.values() if blocks[0].x.shape[0] == size]
            cuts = (self._slice(slice(start, start + size)) for start in range(0, n, size))
            self._cut[width] = same[0] if same else [self.data] if size == n else list(cuts)
        return self._cut[width]

    def _block_size(self, width: int) -> int:
        x = self.data.x
        n, d = x.shape
        if self.sparse:
            # Each block returns totals of length d, so few large blocks are best.
            per_row, most = x.nnz // n + width, 8 * HOST_BLOCK // (width + _ROW_TEMPORARIES)
        else:
            per_row = max(d, width)
            # A block's Gram matrix must cost more to compute than to add to the total.
            most = max(HOST_BLOCK // (per_row + _ROW_TEMPORARIES), 4 * min(width, 512), 16)
        n_threads = min(self.threads.size, n * (per_row + _ROW_TEMPORARIES) // THREAD_SHARE)
        return even_block_size(-(-n // max(n_threads, 1)), most)

    def _slice(self, cut: slice) -> Block:
        return self.data.map(lambda part: part[cut])


def _widened(totals: Totals) -> Totals:
    """Totals, and with them the host's solver, are float64 whatever the data are."""
    return {name: value.astype(np.float64, copy=False) for name, value in totals.items()}

"""Sweeps over the rows of several problems at once, on the host. See `_stacked`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxlogit._designs.built import Built
from jaxlogit._route.machine import STACKED_BLOCK, STACKED_CHUNK, STACKED_ROWS
from jaxlogit._stacked import stacked_numpy, without_idle
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block, Reduction, Totals, even_block_size
from jaxlogit._xp import Array


@dataclass(frozen=True)
class StackedStorage(HostStorage):
    members: int = 1

    xp: ClassVar[Any] = stacked_numpy

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        def total(data: Block, args: Any) -> Totals:
            return HostStorage.reduce(self._of(data), reduction, *args, width=width)

        return without_idle(total, self.data, args)

    def in_float32(self, design: Built, unit: Array) -> "StackedStorage":
        """With a `design` that is so, and centred already; and the weights times `unit`."""
        weights = None if self.data.weights is None else self.data.weights * unit
        rows = self.data._replace(x=None, weights=weights)
        return self._of(rows.map(lambda part: part.astype(np.float32))._replace(x=design))

    def _block_size(self, width: int) -> int:
        n, x = len(self.data.y), self.data.x
        if x.size * self.members <= STACKED_CHUNK:  # the chunk is sized to hold all its rows
            return n
        most = max(STACKED_BLOCK // (self.members * width), STACKED_ROWS)
        return even_block_size(-(-n // self.threads.size), most)

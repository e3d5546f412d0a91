"""Sweeps over JAX arrays on one device, for a solver that stays in NumPy."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from jaxlogit._storage.device import DeviceStorage
from jaxlogit._storage.protocol import Block, Reduction, Totals
from jaxlogit._storage.streamed import add_block


@dataclass(frozen=True)
class ResidentStorage:
    """Only the totals come to the host."""

    data: Block

    xp: ClassVar[Any] = np
    accelerated: ClassVar[bool] = True
    sparse: ClassVar = False

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        with jax.enable_x64(True):
            return jax.tree.map(np.array, add_block(None, self.data, args, reduction, width))

    def sample(self, stride: int) -> "ResidentStorage":
        return ResidentStorage(DeviceStorage(self.data, True).sample(stride).data)

    def columns(self, indices: np.ndarray) -> "ResidentStorage":
        return ResidentStorage(self.data._replace(x=self.data.x[:, indices]))

    def in_float64(self) -> "ResidentStorage":
        with jax.enable_x64(True):
            return ResidentStorage(self.data.in_float64())

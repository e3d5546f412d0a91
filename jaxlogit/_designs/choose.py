"""The design for a matrix, and the logits that parameters give on it."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogit._designs.dense import Dense
from jaxlogit._designs.in_place import InPlace, is_near_zero
from jaxlogit._designs.narrow import Narrow
from jaxlogit._designs.protocol import Design
from jaxlogit._designs.sparse import Sparse
from jaxlogit._families.protocol import Family
from jaxlogit._route import machine
from jaxlogit._route.machine import NARROW_COLUMNS, NARROW_ROWS
from jaxlogit._storage.protocol import Block, Storage, Totals
from jaxlogit._storage.sharded import row_sharding
from jaxlogit._xp import Array, is_jax

_PROBE_ROWS = 256


def as_design(x: Any, dtype: Any = None, centre: Array = None, centre_rows: bool = True) -> Any:
    """Centring the products, not the rows, saves a pass, but cancels if the centre is large."""
    if isinstance(x, Design):
        return x
    x = x if dtype is None else x.astype(dtype, copy=False)
    if not isinstance(x, np.ndarray) and issparse(x):
        return Sparse(x, centre if centre_rows else None)
    if centre is None:
        return Dense(x)
    if _is_narrow(x):
        return Narrow(x, centre)
    return Dense(x - centre) if centre_rows else Dense(x, centre)


def centred_whole(x: Array, centre: Array, near_zero: Array, accelerated: bool) -> Dense:
    """For products outside a sweep. A copy is quickest, unless it would crowd a GPU."""
    if accelerated and x.size > machine.GPU_BLOCK and row_sharding(x) is None:
        return InPlace(x, centre, near_zero)
    return Dense(x - centre[None, :])


def _is_narrow(x: Any) -> bool:
    return is_jax(x) and x.shape[1] <= NARROW_COLUMNS and len(x) <= NARROW_ROWS


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Predictor:
    """How the solver's `theta`, of shape (d + 1,) or (K, d + 1), becomes logits."""

    family: Family
    centre: Array  # (d,)
    class_mask: Array | None = None  # (K, 1), added to the logits: -inf for a class with no rows
    weight_unit: Array | None = None  # multiplies the weights
    centre_rows: bool = field(default=True, metadata={"static": True})
    # How many fits a GPU runs side by side, or 0 elsewhere.
    on_gpu: int = field(default=0, metadata={"static": True})
    near_zero: Array | None = None  # there, `centre_rows=False` holds only if this is true

    def planned_for(self, rows: Storage) -> "Predictor":
        """A trace cannot look at the centre, so on a GPU it chooses as it runs."""
        if not rows.accelerated:
            return self
        if rows.xp is np:  # the rows are streamed, and the host has looked
            return replace(self, on_gpu=1) if self.centre_rows else self
        x, planned = rows.data.x, replace(self, on_gpu=getattr(rows, "members", 1))
        several = planned.on_gpu > 1 or self.family.shape
        if not several or x.size <= machine.GPU_BLOCK or rows.data.y.dtype != np.float32:
            return planned
        totals = rows.sample(max(len(x) // _PROBE_ROWS, 1)).reduce(_deviations, self.centre)
        near_zero = is_near_zero(self.centre, totals["sum"][1:] / totals["sum"][0])
        return replace(planned, centre_rows=False, near_zero=near_zero)

    @property
    def uncentred(self) -> Array:
        """What the rows keep of the centre, unless `centre_rows`."""
        return self.centre if self.near_zero is None else self.centre * self.near_zero

    def design(self, block: Block) -> Any:
        dtype = block.y.dtype
        centre = self.centre.astype(dtype)
        if not self.on_gpu or _is_narrow(block.x):
            return as_design(block.x, dtype, centre, self.centre_rows)
        near_zero = None if self.centre_rows else self.near_zero
        return InPlace(block.x.astype(dtype), centre, near_zero, alone=self.on_gpu == 1)

    def at(self, block: Block, theta: Array) -> tuple[Any, Array]:
        """The block's design, and its logits."""
        design = self.design(block)
        return design, self.with_offset(block, design.times(theta))

    def with_offset(self, block: Block, eta: Array) -> Array:
        if block.offset is not None:
            eta = eta + block.offset.T
        return eta if self.class_mask is None else eta + self.class_mask.astype(eta.dtype)

    def weights(self, block: Block) -> Array | None:
        if block.weights is None or self.weight_unit is None:
            return block.weights
        return block.weights * self.weight_unit.astype(block.y.dtype)

    def weighted(self, block: Block, values: Array) -> Array:
        return values if block.weights is None else values * self.weights(block)


def _deviations(block: Block, centre: Array) -> Totals:
    """Blind to the weights, as the centre is."""
    return {"sum": abs(as_design(block.x, centre.dtype, centre).dense()).sum(axis=0)}

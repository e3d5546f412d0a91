"""The design for a matrix, and the logits that parameters give on it."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogit._designs.dense import Dense
from jaxlogit._designs.narrow import Narrow
from jaxlogit._designs.protocol import Design
from jaxlogit._designs.sparse import Sparse
from jaxlogit._families.protocol import Family
from jaxlogit._route.machine import NARROW_COLUMNS, NARROW_ROWS
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, is_jax


def as_design(x: Any, dtype: Any = None, centre: Array = None, centre_rows: bool = True) -> Any:
    """Centring the products, not the rows, saves a pass, but cancels if the centre is large."""
    if isinstance(x, Design):
        return x
    x = x if dtype is None else x.astype(dtype, copy=False)
    if not isinstance(x, np.ndarray) and issparse(x):
        return Sparse(x, centre if centre_rows else None)
    if centre is None:
        return Dense(x)
    if is_jax(x) and x.shape[1] <= NARROW_COLUMNS and len(x) <= NARROW_ROWS:
        return Narrow(x, centre)
    return Dense(x - centre) if centre_rows else Dense(x, centre)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Predictor:
    """How the solver's `theta`, of shape (d + 1,) or (K, d + 1), becomes logits."""

    family: Family
    centre: Array  # (d,)
    class_mask: Array | None = None  # (K, 1), added to the logits: -inf for a class with no rows
    weight_unit: Array | None = None  # multiplies the weights
    centre_rows: bool = field(default=True, metadata={"static": True})

    def design(self, block: Block) -> Any:
        dtype = block.y.dtype
        return as_design(block.x, dtype, self.centre.astype(dtype), self.centre_rows)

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

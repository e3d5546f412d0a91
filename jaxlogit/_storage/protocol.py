"""What the solver may ask of the data, however they are stored."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxlogit._xp import Array, namespace


class Block(NamedTuple):
    """Some rows. `y` is in the working dtype; `x` is as stored, and is cast where it is used."""

    x: Array
    y: Array
    weights: Array | None = None
    offset: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> "Block":
        return Block._make(None if part is None else function(part) for part in self)

    def in_float64(self) -> "Block":
        """X stays as it is stored."""
        wide = self._replace(x=None).map(lambda part: part.astype(np.float64, copy=False))
        return wide._replace(x=self.x)

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def row_weights(self) -> Array:
        return namespace(self.y).ones_like(self.y) if self.weights is None else self.weights

    def counted(self) -> Array:
        """Which rows take part in the fit."""
        return self.row_weights() > 0


# Totals add up over blocks, except those named "max_...", which keep their maximum.
type Totals = dict[str, Array]

# `reduction(block, *args) -> Totals`. It must ignore rows of zero weight, which storage may use
# as padding, and its arguments must be pytrees.
type Reduction = Callable[..., Totals]


class Storage(Protocol):
    """A data set. Everything that the solver learns about it comes through `reduce`."""

    @property
    def data(self) -> Block:
        """All rows: for their shapes and dtypes."""

    @property
    def xp(self) -> Any:
        """The array namespace of the totals, and so of the solver."""

    @property
    def accelerated(self) -> bool:
        """Whether a GPU, where matrix products are cheap, does the reductions."""

    @property
    def sparse(self) -> bool:
        """Whether zeros are left out, so that centring or a dense block would cost far more."""

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        """Total `reduction` over all rows. It makes temporaries of `width` numbers a row."""

    def sample(self, stride: int) -> "Storage":
        """One row in every `stride`."""

    def columns(self, indices: np.ndarray) -> "Storage":
        """The same rows, with only these columns."""

    def in_float64(self) -> "Storage":
        """The same rows, summed in float64."""


def is_maximum(name: str) -> bool:
    return name.startswith("max_")


def combine(a: Totals, b: Totals) -> Totals:
    return {
        name: namespace(value).maximum(value, b[name]) if is_maximum(name) else value + b[name]
        for name, value in a.items()
    }


def sample_indices(xp: Any, n: int, stride: int) -> Array:
    """One row from each run of `stride`, so sorted data is covered; hashed, so periodic data is."""
    run = xp.arange(max(n // stride, 1), dtype=xp.uint32)
    mixed = run * xp.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * xp.uint32(0x85EBCA6B)
    return run.astype(int) * stride + ((mixed >> 8) % min(stride, n)).astype(int)


def even_block_size(n: int, most: int) -> int:
    """The size, at most `most`, of the fewest nearly equal blocks that cover `n` rows."""
    n_blocks = -(-n // max(most, 1))
    return -(-n // n_blocks)

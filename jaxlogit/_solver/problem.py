"""What the solver is given, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit._likelihood import Likelihood
from jaxlogit._storage.contract import Block, Storage
from jaxlogit._xp import Array


@dataclass(frozen=True)
class Options:
    """The settings that shape the compiled program."""

    likelihood: Likelihood
    dtype: np.dtype  # of the caller's data: it sets the accuracy, even if sums run in float64
    unpenalised_columns: (
        range | tuple[int, ...]
    )  # columns that may be unpenalised, so dependent or separating
    intercept: bool = True
    firth: bool = False
    tol: float | None = None
    max_steps: int | None = None


class Inputs(NamedTuple):
    """The arrays of a problem, as a pytree."""

    data: Block
    l2: Array  # (d,)
    l1: Array | None = None  # (d,)
    init: Array | None = None  # like `Solution.theta`

    def in_float64(self) -> "Inputs":
        """X stays as it is stored."""
        return Inputs(self.data.in_float64(), *in_float64(self[1:]))

    def problem(self, rows: Storage, options: Options) -> "Problem":
        return Problem(rows, options, self.l2, self.l1, self.init)


class Problem(NamedTuple):
    """`Inputs`, with the data behind a sweep."""

    rows: Storage
    options: Options
    l2: Array
    l1: Array | None = None
    init: Array | None = None

    @property
    def unpenalised(self) -> Array:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    def columns(self, indices: np.ndarray) -> "Problem":
        """The problem with the other columns' coefficients held at 0."""
        return self._replace(
            rows=self.rows.columns(indices),
            l2=self.l2[indices],
            l1=None if self.l1 is None else self.l1[indices],
            init=None if self.init is None else self.init[..., np.r_[0, indices + 1]],
        )


def in_float64[T](arrays: T) -> T:
    return jax.tree.map(lambda a: a.astype(np.float64) if a.dtype.kind == "f" else a, arrays)


class Solution(NamedTuple):
    theta: Array  # (d + 1,) or (K, d + 1), intercept first; the last iterate if the fit failed
    status: Array
    objective: Array
    n_steps: Array
    aliased: Array  # (d,)
    separating: Array  # (d,): each column's share in the separating direction, if there is one

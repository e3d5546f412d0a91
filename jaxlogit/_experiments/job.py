"""What the batches of one call share."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxlogit._designs.built import Built
from jaxlogit._experiments.wide import shared_span
from jaxlogit._input import Data
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._solver.pooled import Pool
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._status import Status
from jaxlogit._storage.progress import progress_bar
from jaxlogit._xp import Array, is_jax


@dataclasses.dataclass
class Job:
    data: Data
    advance: Callable[[int], object]  # counts finished fits
    n_batches: int
    span: RowSpan | None = None
    last_pool: Pool | None = None
    _copy: Any = None  # of the X that they share, as the chunks read it

    def on_device(self, x: Array) -> Array:
        if self._copy is None:
            self._copy = x if is_jax(x) else jax.device_put(x)
        return self._copy

    def design(self, x: np.ndarray, centre: np.ndarray) -> Built:
        if self._copy is None:
            self._copy = Built.of(x, centre, np.float32)
        return self._copy

    def span_for(self, inputs: Inputs) -> RowSpan | None:
        """None for a problem that is already in it."""
        return self.span if self.span and inputs.data.x.shape[1] > len(self.span.root) else None

    def counted(self, solution: Solution) -> Solution:
        self.advance(int(np.sum(np.asarray(solution.status) != Status.NOT_CONVERGED)))
        return solution


@contextmanager
def start_job(
    inputs: Inputs, options: Options, data: Data, batch_size: int, n_batches: int = 1
) -> Iterator[Job]:
    """`inputs` gives the penalties of all members."""
    with progress_bar(batch_size * n_batches, desc="Fitting", unit=" fits") as advance:
        yield Job(data, advance, n_batches, shared_span(inputs, options))

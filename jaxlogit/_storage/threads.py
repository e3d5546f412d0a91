"""The CPU threads of a host fit."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jaxlogit._storage.blas import make_worker_serial, serial_blas


class Threads(NamedTuple):
    size: int = 1
    pool: ThreadPoolExecutor | None = None
    stop: threading.Event | None = None

    def until_stopped[A](self, items: Iterable[A]) -> Iterator[A]:
        """Only the caller's thread sees Ctrl-C. This lets the others drop their work too."""
        for item in items:
            if self.stop is not None and self.stop.is_set():
                raise CancelledError
            yield item

    def map[A, B](self, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
        """Apply `function` to the items in parallel. The caller's thread takes the first."""
        if self.pool is None:
            return [function(item) for item in items]
        quiet = np.errstate(all="ignore")(function)  # threads do not inherit the error state
        others = [self.pool.submit(quiet, item) for item in items[1:]]
        return [function(items[0]), *(future.result() for future in others)]

    def share_out[A, B](self, function: Callable[[A, "Threads"], B], items: Sequence[A]) -> list[B]:
        """`function(item, threads)`: a thread for each item in turn, or all for an only one."""
        if len(items) == 1 or self.size == 1 or self.pool is None:
            return [function(item, self) for item in items]
        alone = Threads(stop=self.stop)
        quiet = np.errstate(all="ignore")(function)
        return list(self.pool.map(quiet, items, [alone] * len(items)))


@contextmanager
def host_threads() -> Iterator[Threads]:
    """Take over BLAS's threads: each of ours keeps a block in its cache for both products.

    Overflow and NaN are silent in here, because the solver reads them from its totals.
    """
    with (
        serial_blas() as size,
        ThreadPoolExecutor(size, initializer=make_worker_serial) as pool,
        np.errstate(all="ignore"),
    ):
        stop = threading.Event()
        try:
            yield Threads(size, pool, stop)
        finally:
            stop.set()

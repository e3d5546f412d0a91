"""The CPU threads of a host fit."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController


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


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs. Its limit is global, so users are counted."""

    def __init__(self) -> None:
        self.lock, self.restore = threading.Lock(), ExitStack()
        self.users, self.allowed = 0, 1

    @functools.cached_property
    def blas(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> int:
        with self.lock:
            if self.users == 0:
                # BLAS has already read the CPU affinity, OMP_NUM_THREADS and threadpoolctl limits.
                limits = [library.num_threads for library in self.blas.lib_controllers]
                self.allowed = min(limits) if limits else os.cpu_count() or 1
                self.restore.enter_context(self.blas.limit(limits=1))
            self.users += 1
            return self.allowed

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.restore.close()


_serial_blas = _SerialBlas()


@contextmanager
def host_threads() -> Iterator[Threads]:
    """Take over BLAS's threads: each of ours keeps a block in its cache for both products.

    Overflow and NaN are silent in here, because the solver reads them from its totals.
    """
    with _serial_blas as size, ThreadPoolExecutor(size) as pool, np.errstate(all="ignore"):
        stop = threading.Event()
        try:
            yield Threads(size, pool, stop)
        finally:
            stop.set()

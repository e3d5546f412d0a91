"""A progress bar for sweeps that keep someone waiting."""

__lazy_modules__ = ["tqdm"]

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from jaxlogit._storage.protocol import Block

_LEAST_NUMBERS = 2**24  # smaller data is never slow enough to need a bar
_DELAY_SECONDS = 1.0


@contextmanager
def progress(data: Block) -> Iterator[Callable[[Block], object]]:
    """Yield a function that any thread calls with each block it finishes. Logs get no bar."""
    if data.x.size < _LEAST_NUMBERS:
        yield lambda block: None
        return
    with progress_bar(len(data.y), desc="Reading X", unit=" rows", unit_scale=True) as advance:
        yield lambda block: advance(len(block.y))


@contextmanager
def progress_bar(total: int, **style: object) -> Iterator[Callable[[int], object]]:
    """Yield a function that any thread calls with the amount of work that it finishes."""
    if not ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())):
        yield lambda amount: None
        return
    lock = threading.Lock()
    with tqdm(total=total, delay=_DELAY_SECONDS, leave=False, **style) as bar:

        def advance(amount: int) -> None:
            with lock:
                bar.update(amount)

        yield advance

"""A progress bar for sweeps that keep someone waiting."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxlogit._sweeps.contract import Block

_LEAST_NUMBERS = 2**24  # smaller data is never slow enough to need a bar
_DELAY_SECONDS = 1.0


@contextmanager
def progress(data: Block) -> Iterator[Callable[[Block], object]]:
    """Yield a function that any thread calls with each block it finishes. Logs get no bar."""
    if data.x.size < _LEAST_NUMBERS or not _is_watched():
        yield lambda block: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    style = {"desc": "Reading X", "unit": " rows", "unit_scale": True, "leave": False}
    with tqdm(total=len(data.y), delay=_DELAY_SECONDS, **style) as bar:

        def advance(block: Block) -> None:
            with lock:
                bar.update(len(block.y))

        yield advance


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

"""The clock."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

LEAST_RUNS = 3
PAUSE_SECONDS = 0.15  # OpenBLAS threads spin for about 0.1 s after their last job


class Timed(NamedTuple):
    answer: Any
    seconds: float


def once(call: Callable[[], Any]) -> Timed:
    """Time one call, to the end of its device work. A call may time itself and return `Timed`."""
    start = time.perf_counter()
    answer = jax.block_until_ready(call())
    seconds = time.perf_counter() - start
    return answer if isinstance(answer, Timed) else Timed(answer, seconds)


def median(call: Callable[[], Any], earlier: Sequence[float] = (), seconds: float = 0.4) -> float:
    """The median of runs that fill `seconds`, three at least, of which `earlier` are made."""
    time.sleep(PAUSE_SECONDS)
    times, deadline = list(earlier), time.perf_counter() + seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < deadline:
        times.append(once(call).seconds)
    return statistics.median(times)

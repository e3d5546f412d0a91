"""The clock."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

REPEATS = {3: 8.0, 10: 1.5}  # so many runs, unless they have already taken so many seconds
MIN_SECONDS = 0.1  # quick calls are repeated until they have run for this long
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


def least(call: Callable[[], Any], earlier: Sequence[float] = ()) -> float:
    """The least time of several runs, of which `earlier` have been made already."""
    pause()
    times, deadline = list(earlier), time.perf_counter() + MIN_SECONDS
    while time.perf_counter() < deadline or any(
        len(times) < runs and sum(times) < seconds for runs, seconds in REPEATS.items()
    ):
        times.append(once(call).seconds)
    return min(times)


def pause() -> None:
    """Let the last contender's threads fall asleep."""
    time.sleep(PAUSE_SECONDS)

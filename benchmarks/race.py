"""A race to one accuracy: jaxlogit at its defaults, and each peer at the least effort that will do.

A peer's effort is an integer: its number of steps, or the rung on a ladder of tolerances. It is
found beforehand, and the search is not counted.
"""

import functools
import importlib.util
import math
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from threadpoolctl import threadpool_limits

from benchmarks import processes, timing
from benchmarks.results import OURS, Result, Row
from benchmarks.yardstick import Yardstick

GAP = 1e-6
PATIENCE_SECONDS = 8.0  # a peer that has run this long without the answer gets no more effort
CLEARLY_SLOWER = 1.3
_FLOAT32_GAP = 1e-3  # rounding explains no larger gap
_NOISE_SECONDS = 0.05  # a shorter trial is no ground for giving up on a peer


@dataclass(frozen=True)
class Peer:
    name: str
    solve: Callable[[int], Any]  # effort -> answer
    needs: str = "jax"  # a module or a program
    compiles: bool = False  # so it gets a first call that is not counted
    effort: int = 4  # where the search starts
    by_tolerance: bool = False
    share: float = 1.0  # the part of the work that is timed
    always: bool = False  # it runs to the end even when another is faster
    fallback: bool = False  # it runs only if rounding may have held back the peer before it
    judge: Callable[[Any], Yardstick] | None = None  # if it solves another problem than ours


def tolerance(effort: int) -> float:
    return 10 ** (-effort / 2)


class OutOfTimeError(Exception):
    """A peer gave up part of the way through its work."""


def installed(name: str) -> bool:
    """Whether a program or a module is there. It imports the module, so no clock sees that."""
    if importlib.util.find_spec(name.split(".")[0]):
        return bool(importlib.import_module(name))
    return bool(shutil.which(name))


def race(
    title: str,
    ours: Callable[[], Any],
    peers: Sequence[Peer],
    judge: Callable[[Any], Yardstick],
    *,
    first: Literal["ours", "both", "here"] | None = "ours",
    module: str = "jaxlogit",
) -> Result:
    """Time `ours` and the peers, which should come likeliest first, as the rest are stopped sooner.

    `judge` makes the yardstick from our answer. `first` says whose first calls are timed in new
    processes, ours after the import of `module`. With "here", this process is the new one.
    """
    answer, cold = timing.once(ours)
    row = Row(OURS, timing.median(ours), first_seconds=cold if first == "here" else None)
    yardstick = judge(answer)
    row.error = yardstick.gap(answer)
    result = Result(title, [row], accurate=row.error <= GAP)

    searches, best = [], math.inf
    for peer in peers:
        before = result.rows[-1]
        if peer.fallback and before.seconds and not GAP < before.error < _FLOAT32_GAP:
            continue
        search = _Search(peer, yardstick)
        result.rows.append(search.row)
        if not installed(peer.needs):
            search.row.note = f"skipped: {peer.needs.split('.')[0]} is not installed"
            continue
        try:
            with warnings.catch_warnings(action="ignore"):  # peers are stopped early on purpose
                search.run(math.inf if peer.always else best)
        except Exception as error:  # a peer's failure is a finding, not the end of the race
            search.row.note = f"failed: {error!r}"[:200]
        if search.row.seconds and not search.row.stopped:
            searches.append(search)
            best = min(best, search.row.seconds)

    if first in ("ours", "both"):
        row.first_seconds = processes.first_call(ours, module)
    if first == "both":
        for search in searches:
            if search.peer.always or search.row.seconds <= CLEARLY_SLOWER * best:
                search.time_first_call()
    return result


class _Search:
    """The trials of one peer."""

    def __init__(self, peer: Peer, yardstick: Yardstick):
        self.peer, self.row = peer, Row(peer.name)
        self.yardstick = None if peer.judge else yardstick
        self.gaps: dict[int, float] = {0: 1.0}
        self.seconds: dict[int, float] = {}
        self.effort = peer.effort
        self.threads: int | None = None

    def run(self, best: float) -> None:
        """Fill in the row, giving up once the peer is clearly slower than `best`."""
        peer, row = self.peer, self.row
        hopeless = max(CLEARLY_SLOWER * best * peer.share, _NOISE_SECONDS)
        if peer.compiles:
            timing.once(lambda: peer.solve(1))
        self._try()
        if self.seconds[self.effort] < 0.3 and not peer.compiles:
            self._choose_threads()
        if not self._find_effort(min(hopeless, PATIENCE_SECONDS)):
            row.error, row.note = min(self.gaps.values()), "stalls short of the gap"
            return
        row.error, seconds = self.gaps[self.effort], self.seconds[self.effort]
        row.stopped = row.error > GAP
        if not row.stopped and seconds < hopeless:
            with threadpool_limits(self.threads):
                seconds = timing.median(functools.partial(peer.solve, self.effort), [seconds])
        row.seconds = seconds / peer.share
        notes = [
            f"tol {tolerance(self.effort):.0e}" if peer.by_tolerance else f"{self.effort} steps",
            self.threads and "one thread",
            peer.share < 1 and f"{peer.share:.0%} timed, and scaled",
        ]
        row.note = "; ".join(filter(None, notes))

    def time_first_call(self) -> None:
        """The members that a loop leaves out are added at their warm time."""
        call = functools.partial(_once, self.peer.solve, self.effort, self.threads)
        rest = self.row.seconds * (1 - self.peer.share)
        self.row.first_seconds = processes.first_call(call, self.peer.needs) + rest

    def _find_effort(self, cutoff: float) -> bool:
        """Go to the least effort that will do, within 5%, or to `cutoff`. False if it stalls."""
        most = 30 if self.peer.by_tolerance else 10_000
        while True:
            high = min((e for e, gap in self.gaps.items() if gap <= GAP), default=None)
            low = max(e for e in self.gaps if high is None or e < high)
            if high is not None:
                margin = max(1, high // 20)
                if high - low <= margin:
                    self.effort = high
                    return True
                self.effort = min(max(self._secant(low, high), low + margin), high - margin)
            else:
                spent, before = self.seconds[low], max(e for e in self.gaps if e < low)
                if spent > cutoff:
                    return True
                stuck = self.gaps[low] == self.gaps[before] and not self.peer.by_tolerance
                if stuck or low >= most:
                    return False
                # A rung of tolerance can multiply the time, where a step only adds to it.
                farthest = low + 2 if self.peer.by_tolerance else 4 * low
                affordable = min(farthest, low * 1.1 * cutoff / spent, most)
                guess = int(min(self._secant(before, low), affordable))
                self.effort = max(guess, low + 1 + low // 10)
            self._try()

    def _choose_threads(self) -> None:
        """On short jobs, a library's several thread pools can slow each other down."""
        many, one = (_once(self.peer.solve, self.effort, threads).seconds for threads in (None, 1))
        self.threads, self.seconds[self.effort] = (1, one) if one < many else (None, many)

    def _try(self) -> None:
        try:
            answer, self.seconds[self.effort] = _once(self.peer.solve, self.effort, self.threads)
        except OutOfTimeError:
            self.gaps[self.effort], self.seconds[self.effort] = math.inf, PATIENCE_SECONDS * 1.001
            return
        self.yardstick = self.yardstick or self.peer.judge(answer)
        self.gaps[self.effort] = self.yardstick.gap(answer)

    def _secant(self, a: int, b: int) -> int:
        """Where the logarithm of the gap would reach the goal's, along the line through a and b."""
        log_a, log_b = (math.log(min(max(self.gaps[e], 1e-17), 1e3)) for e in (a, b))
        if log_b >= log_a:
            return 4 * b
        return math.ceil(a + (b - a) * (log_a - math.log(GAP)) / (log_a - log_b))


def _once(solve: Callable[[int], Any], effort: int, threads: int | None) -> timing.Timed:
    with threadpool_limits(threads):
        return timing.once(lambda: solve(effort))

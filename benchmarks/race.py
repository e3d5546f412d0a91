"""A race to one accuracy: jaxlogit at its defaults, and each peer at the least effort that will do.

A peer's effort is an integer: its number of steps, or the rung on a ladder of tolerances. It is
found beforehand, and the search is not counted.
"""

import contextlib
import functools
import importlib.util
import math
import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import threadpoolctl

from benchmarks import timing
from benchmarks.results import OURS, Result, Row
from benchmarks.yardstick import Yardstick

GAP = 1e-6
PATIENCE_SECONDS = 12.0  # a peer that has run this long without the answer gets no more effort
CLEARLY_SLOWER = 1.5

# By kind of problem and name of peer: its effort, and its time over the fastest peer's.
_earlier: dict[tuple[str, str], tuple[int, float]] = {}


@dataclass(frozen=True)
class Peer:
    name: str
    solve: Callable[[int], Any]  # effort -> answer
    needs: str | None = None  # a module or a program
    compiles: bool = False  # so it gets a first call that is not counted
    effort: int = 4  # where the search starts
    most: int = 2000
    describe: Callable[[int], str] = "{} steps".format
    share: float = 1.0  # the part of the work that is timed
    always: bool = False  # a target names it, so it runs to the end even when another is faster
    judge: Callable[[Any], Yardstick] | None = None  # if it solves another problem than ours
    note: str = ""


def tolerance(effort: int) -> float:
    return 10 ** (-effort / 2)


BY_TOLERANCE = {"describe": lambda effort: f"tol {tolerance(effort):.0e}", "most": 30, "effort": 6}


class OutOfTimeError(Exception):
    """A peer gave up part of the way through its work."""


def installed(name: str | None) -> bool:
    """Whether a program or a module is there. It imports the module, so no clock sees that."""
    if name is None or shutil.which(name):
        return True
    return bool(importlib.util.find_spec(name.split(".")[0]) and importlib.import_module(name))


def missing(name: str) -> str:
    return f"skipped: {name.split('.')[0]} is not installed"


def race(
    title: str,
    ours: Callable[[], Any],
    peers: Iterable[Peer],
    judge: Callable[[Any], Yardstick],
    *,
    also: Mapping[str, Callable[[], Any]] | None = None,
    kind: str | None = None,
    match: bool = True,
) -> Result:
    """Time `ours`, our other routes `also`, and the peers, which should come likeliest first.

    `judge` makes the yardstick from our answer. Races of one `kind` learn from the first of them
    which peers are hopeless and where to start the search. With `match`, peers also run on to our
    accuracy.
    """
    rows, yardstick = [], None
    for name, call in {OURS: ours, **(also or {})}.items():
        timing.pause()
        first = timing.once(call)
        seconds = timing.least(call)
        yardstick = yardstick or judge(first.answer)
        rows.append(Row(name, seconds, yardstick.gap(first.answer), first.seconds))
    result = Result(title, rows, accurate=rows[0].error <= GAP)

    peers = list(peers)
    for peer in peers:
        installed(peer.needs)  # an import may change the warning filters, so it comes first
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # peers are stopped early on purpose
        searches = _run_peers(result, peers, yardstick, kind or title)
        if match:
            _match(searches, min(GAP, max(rows[0].error, yardstick.promised_gap)))
    return result


class _Search:
    """The trials of one peer."""

    def __init__(self, peer: Peer, yardstick: Yardstick):
        self.peer, self.row = peer, Row(peer.name)
        self.yardstick = None if peer.judge else yardstick
        self.gaps: dict[int, float] = {0: 1.0}
        self.seconds: dict[int, float] = {}
        self.threads: int | None = None

    def least_effort(self, goal: float, start: int, cutoff: float) -> int:
        """The least effort, within 5%, that reaches `goal`; or the last one tried in vain."""
        effort, cutoff = start, max(cutoff, timing.MIN_SECONDS)  # short trials are mostly noise
        while True:
            self._try(effort)
            high = min((e for e, gap in self.gaps.items() if gap <= goal), default=None)
            low = max(e for e in self.gaps if high is None or e < high)
            if high is not None:
                margin = max(1, high // 20)
                if high - low <= margin:
                    return high
                effort = min(max(self._secant(low, high, goal), low + margin), high - margin)
                continue
            spent, before = self.seconds[low], max(e for e in self.gaps if e < low)
            if spent > cutoff or low >= self.peer.most:
                return low
            affordable = min(3 * low, low * 1.1 * cutoff / spent, self.peer.most)
            effort = int(min(self._secant(before, low, goal), affordable))
            effort = max(effort, low + 1 + low // 10)

    def time(self, effort: int) -> float:
        with self._thread_limit():
            call = functools.partial(self.peer.solve, effort)
            self.seconds[effort] = timing.least(call, [self.seconds[effort]])
        return self.seconds[effort]

    def choose_threads(self, effort: int) -> None:
        """On short jobs, a library's several thread pools can slow each other down."""
        self._try(effort)
        if self.seconds[effort] > 0.5:
            return
        many, self.threads = self._once(effort).seconds, 1
        one = self._once(effort).seconds
        self.threads = 1 if one < many else None
        self.seconds[effort] = min(one, many)

    def _thread_limit(self) -> contextlib.AbstractContextManager:
        return threadpoolctl.threadpool_limits(1) if self.threads else contextlib.nullcontext()

    def _once(self, effort: int) -> timing.Timed:
        with self._thread_limit():
            return timing.once(lambda: self.peer.solve(effort))

    def _try(self, effort: int) -> None:
        if effort in self.gaps:
            return
        try:
            answer, self.seconds[effort] = self._once(effort)
        except OutOfTimeError:
            self.gaps[effort], self.seconds[effort] = math.inf, PATIENCE_SECONDS * 1.001
            return
        self.yardstick = self.yardstick or self.peer.judge(answer)
        self.gaps[effort] = self.yardstick.gap(answer)

    def _secant(self, a: int, b: int, goal: float) -> int:
        """Where the logarithm of the gap would reach the goal's, along the line through a and b."""
        log_a, log_b = (math.log(min(max(self.gaps[e], 1e-17), 1e3)) for e in (a, b))
        if log_b >= log_a:
            return 3 * b
        return math.ceil(a + (b - a) * (log_a - math.log(goal)) / (log_a - log_b))


def _run_peers(result: Result, peers: Iterable[Peer], yardstick: Yardstick, kind: str) -> list:
    searches, efforts, best = [], {}, math.inf
    for peer in sorted(peers, key=lambda peer: _earlier.get((kind, peer.name), (0, 1.0))[1]):
        start, slowness = _earlier.get((kind, peer.name), (peer.effort, 1.0))
        search = _Search(peer, yardstick)
        result.rows.append(row := search.row)
        if not installed(peer.needs):
            row.note = missing(peer.needs)
        elif slowness >= CLEARLY_SLOWER and not peer.always:
            row.note = "skipped: clearly slower on the first problem of this kind"
        else:
            try:
                efforts[peer.name] = _run_peer(search, start, math.inf if peer.always else best)
            except Exception as error:  # a peer's failure is a finding, not the end of the race
                row.note = f"failed: {error!r}"[:200]
                continue
            searches.append(search)
            if not (row.stopped or peer.always):
                best = min(best, row.seconds)
    for search in searches:
        name = search.peer.name
        _earlier.setdefault((kind, name), (efforts[name], search.row.seconds / best))
    return searches


def _run_peer(search: _Search, start: int, best: float) -> int:
    peer, row = search.peer, search.row
    if peer.compiles:
        with contextlib.suppress(OutOfTimeError):
            row.first_seconds = timing.once(lambda: peer.solve(start)).seconds
    elif peer.needs != "Rscript":
        search.choose_threads(start)
    cutoff = min(CLEARLY_SLOWER * best * peer.share, PATIENCE_SECONDS)
    effort = search.least_effort(GAP, start, cutoff)
    row.error, seconds = search.gaps[effort], search.seconds[effort]
    row.stopped = row.error > GAP
    if not row.stopped and seconds < max(CLEARLY_SLOWER * best * peer.share, timing.MIN_SECONDS):
        seconds = search.time(effort)
    row.seconds = seconds / peer.share
    row.note = "; ".join(
        filter(None, [peer.describe(effort), search.threads and "one thread", peer.note])
    )
    return effort


def _match(searches: list[_Search], goal: float) -> None:
    """Run peers on to our accuracy, until none can beat the fastest that has reached it."""
    best = math.inf
    for search in sorted(searches, key=lambda search: search.row.seconds):
        row, share = search.row, search.peer.share
        if row.stopped or row.seconds >= best:
            continue
        cutoff = min(best * share, 4 * row.seconds * share, PATIENCE_SECONDS)
        effort = search.least_effort(goal, max(search.gaps), cutoff)
        row.matched_stopped, seconds = search.gaps[effort] > goal, search.seconds[effort]
        if not row.matched_stopped and seconds < 1:
            seconds = search.time(effort)
        row.matched_seconds = seconds / share
        if not row.matched_stopped:
            best = min(best, row.matched_seconds)

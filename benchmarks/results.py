"""What a run reports. Everything here goes to JSON and back."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "jaxlogit"


@dataclass
class Row:
    """One contender's measurement."""

    name: str
    seconds: float | None = None  # warm; None if it did not run, or never reaches the answer
    error: float | None = None
    first_seconds: float | None = None  # the first call in a process, after the import
    stopped: bool = False  # given up on before it was accurate, so `seconds` is a lower bound
    note: str = ""


@dataclass
class Target:
    """A measured value beside its goal."""

    what: str
    value: float | None  # None if no peer ran
    goal: float
    unit: str = "x"
    at_most: bool = False
    lower_bound: bool = False


@dataclass
class Result:
    """One comparison. The first row is ours."""

    title: str
    rows: list[Row] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    accurate: bool = True  # speed without the answer meets no target
    failure: str = ""
    log: str = ""
    case: str = ""
    group: str = ""

    def fastest(self, first: bool = False, among: str = "") -> tuple[Row, float, float] | None:
        """The fastest peer whose name starts with `among`, its time, and that over ours."""
        ours, *times = (row.first_seconds if first else row.seconds for row in self.rows)
        peers = [
            (row, seconds, seconds / ours)
            for row, seconds in zip(self.rows[1:], times, strict=True)
            if seconds is not None and row.name.startswith(among)
        ]
        return min(peers, key=lambda peer: peer[1], default=None)

    def require(self, goal: float, among: str = "", *, first: bool = False) -> "Result":
        """Add the target of being `goal` times as fast as the fastest peer."""
        peer, _, ratio = self.fastest(first, among) or (Row(among or "any peer"), None, None)
        what = f"{'first call ' * first}against {peer.name}"
        self.targets.append(Target(what, ratio, goal, lower_bound=peer.stopped))
        return self

    def limit(self, what: str, value: float, goal: float, unit: str = "x") -> "Result":
        """Add the target that `value` is at most `goal`."""
        self.targets.append(Target(what, value, goal, unit, at_most=True))
        return self

    def limit_slowdown(self, goal: float) -> "Result":
        """Add the target of taking at most `goal` times as long as the second row."""
        ours, other = self.rows
        return self.limit(f"time over {other.name}", ours.seconds / other.seconds, goal)

    def verdict(self, target: Target) -> str:
        if not self.accurate:
            return "INACCURATE"
        if target.value is None:
            return "unknown"
        if target.value <= target.goal if target.at_most else target.value >= target.goal:
            return "met"
        return "unknown" if target.lower_bound else "MISSED"


@dataclass
class Run:
    machine: dict[str, str]
    scale: float
    results: list[Result] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        """A missed target is a result. An error or a wrong answer is a failure."""
        return any(result.failure or not result.accurate for result in self.results)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))


def load(paths: Sequence[Path]) -> list[Run]:
    """Files from one machine and scale merge, and a later file's cases replace an earlier one's."""
    runs: dict[str, Run] = {}
    for path in paths:
        saved = json.loads(path.read_text())
        setting = saved["machine"], saved["scale"]
        run = runs.setdefault(json.dumps(setting), Run(*setting))
        results = [Result(**result) for result in saved["results"]]
        for result in results:
            result.rows = [Row(**row) for row in result.rows]
            result.targets = [Target(**target) for target in result.targets]
        rerun = {result.case for result in results}
        run.results = [result for result in run.results if result.case not in rerun] + results
    return list(runs.values())

"""What a case reports. Everything here goes to JSON and back."""

from dataclasses import dataclass, field

OURS = "jaxlogit"


@dataclass
class Row:
    """One contender's measurement."""

    name: str
    seconds: float | None = None  # warm, the least of several runs; None if it did not run
    error: float | None = None  # in the measure that the result names
    first_seconds: float | None = None  # the first call on these shapes, compilation included
    matched_seconds: float | None = None  # what a peer needs to reach our accuracy
    stopped: bool = False  # given up on before it was accurate, so `seconds` is a lower bound
    matched_stopped: bool = False
    note: str = ""


@dataclass
class Target:
    """A measured value beside its goal."""

    what: str
    value: float | None  # None if a peer is missing
    goal: float
    unit: str = "x"
    at_most: bool = False
    lower_bound: bool = False
    accurate: bool = True  # speed without the answer meets no target

    @property
    def met(self) -> bool:
        if self.value is None or not self.accurate:
            return False
        return self.value <= self.goal if self.at_most else self.value >= self.goal


@dataclass
class Result:
    """One comparison. The first row is ours."""

    title: str
    rows: list[Row] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    measure: str = "objective gap"
    accurate: bool = True
    note: str = ""
    failure: str = ""
    case: str = ""
    group: str = ""

    def fastest(self, *prefixes: str) -> Row | None:
        """The fastest peer that ran, among those whose names start with one of `prefixes`."""
        peers = [
            row
            for row in self.rows
            if row.seconds is not None
            and not row.name.startswith(OURS)
            and row.name.startswith(prefixes or "")
        ]
        return min(peers, key=lambda row: row.seconds, default=None)

    def require(self, ratio: float, *prefixes: str) -> "Result":
        """Add the target of being `ratio` times as fast as `fastest(*prefixes)`."""
        peer = self.fastest(*prefixes)
        if peer is None:
            target = Target(f"against {' or '.join(prefixes) or 'any peer'}", None, ratio)
        else:
            value = peer.seconds / self.rows[0].seconds
            target = Target(f"against {peer.name}", value, ratio, lower_bound=peer.stopped)
        target.accurate = self.accurate
        self.targets.append(target)
        return self

    def limit(self, what: str, value: float, goal: float, unit: str) -> "Result":
        """Add the target that `value` is at most `goal`."""
        self.targets.append(Target(what, value, goal, unit, at_most=True, accurate=self.accurate))
        return self

    @classmethod
    def from_json(cls, saved: dict) -> "Result":
        rows = [Row(**row) for row in saved["rows"]]
        targets = [Target(**target) for target in saved["targets"]]
        return cls(**{**saved, "rows": rows, "targets": targets})

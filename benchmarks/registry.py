"""The table of cases, and the scale that shrinks them."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.results import Result


class Scale(NamedTuple):
    """Rows and members shrink with `factor`; columns and classes with its square root."""

    factor: float

    def shape(self, n: int, d: int) -> tuple[int, int]:
        if self.factor == 1:
            return n, d
        columns = self.width(d)
        return max(round(n * self.factor), min(n, max(200, 40 * columns))), columns

    def width(self, d: int) -> int:
        return max(round(d * math.sqrt(self.factor)), min(d, 4))

    def count(self, members: int) -> int:
        return max(round(members * self.factor), min(members, 4))


class Case(NamedTuple):
    group: str
    results: Callable[[Scale], Iterable[Result]]

    def run(self, scale: Scale) -> list[Result]:
        return list(self.results(scale))


CASES: dict[str, Case] = {}


def case(group: str, name: str, **arguments) -> Callable:
    """Register a generator of results, which is called with the scale and `arguments`."""

    def register(function: Callable) -> Callable:
        CASES[name] = Case(group, functools.partial(function, **arguments))
        return function

    return register

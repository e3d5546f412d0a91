"""The choices that make a route, and a way for tests and benchmarks to force them."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Place(enum.Enum):
    HOST = enum.auto()  # the CPU's threads read X in place
    DEVICE = enum.auto()  # one compiled program reads X where it lies
    COPY = enum.auto()  # X goes to the device once
    STREAM = enum.auto()  # X passes through the device in every sweep


class Batching(enum.Enum):
    LOOP = enum.auto()  # one member after another
    STACKED = enum.auto()  # side by side, on NumPy's threads
    COMPILED = enum.auto()  # side by side, under `vmap`


class Method(enum.Enum):
    NEWTON = enum.auto()  # the exact Hessian at every step
    FULL = enum.auto()  # a full Hessian, now and then
    KRONECKER = enum.auto()
    DIAGONAL = enum.auto()


class Route(NamedTuple):
    """None leaves a choice open."""

    place: Place | None = None
    method: Method | None = None
    row_span: bool | None = None  # whether to solve there, if the problem allows it
    accelerated: bool | None = None  # whether a compiled program is planned for a GPU
    room: float | None = None  # the bytes of a streamed X that may stay on the device
    chunk: int | None = None  # members of a batch that are fitted side by side; 0 for a loop


FORCED = ContextVar("route", default=Route())  # noqa: B039  (it is immutable)


@contextmanager
def forced(**choices: Any) -> Iterator[None]:
    """Calls made in here take these choices, whatever they cost."""
    token = FORCED.set(FORCED.get()._replace(**choices))
    try:
        yield
    finally:
        FORCED.reset(token)

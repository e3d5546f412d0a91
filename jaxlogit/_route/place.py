"""Where to fit a dense host matrix when the default device is an accelerator."""

import enum
import functools
import math

import numpy as np

from jaxlogit._solver.problem import Inputs, Options
from jaxlogit._storage.device import default_device
from jaxlogit._storage.streamed import free_bytes
from jaxlogit._storage.threads import host_threads

_COPY_BYTES_A_SECOND = 8e9
_CORE_FLOPS = 1e10  # what a fit achieves, not the peak
_COMPILE_SECONDS = 3.0


class Route(enum.Enum):
    HOST = enum.auto()  # the CPU's threads read X in place
    COPY = enum.auto()  # X goes to the device once
    STREAM = enum.auto()  # X passes through the device in every sweep


def choose_route(inputs: Inputs, options: Options) -> tuple[Route, float]:
    """The route, and the bytes of X that the device can hold beside the solver's temporaries."""
    x = inputs.data.x
    portable = isinstance(x, np.ndarray) and x.dtype.isnative and x.itemsize <= 8
    # With L1, the host screens out most columns.
    if not portable or inputs.l1 is not None:
        return Route.HOST, 0
    sweeps, flops = _effort(len(x), x.shape[1], math.prod(options.likelihood.shape))
    spare = flops / (_CORE_FLOPS * _cores()) - _COMPILE_SECONDS
    copy = x.nbytes / _COPY_BYTES_A_SECOND
    if spare < copy or (device := default_device()).platform == "cpu":
        return Route.HOST, 0
    room = free_bytes(device) / 2
    if x.nbytes <= room:
        return Route.COPY, room
    repeated = (sweeps - 1) * (1 - room / x.nbytes)
    return Route.STREAM if spare > copy * (1 + repeated) else Route.HOST, room


def _effort(n: int, d: int, n_logits: int) -> tuple[int, float]:
    """The sweeps and the arithmetic of a typical fit, with its Gram matrices."""
    sweeps, gram_rows = (8, min(n, 100 * d)) if n_logits == 1 else (40, n)
    return sweeps, 5.0 * sweeps * n * d * n_logits + gram_rows * min(d, 4096) * d


@functools.cache
def _cores() -> int:
    with host_threads() as threads:
        return threads.size

"""Where concrete data are fitted."""

import functools
import math

import numpy as np

from jaxlogit._problem import Inputs, Options
from jaxlogit._route import machine
from jaxlogit._route.plan import is_small
from jaxlogit._route.route import Place
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import is_jax


def stays_on_device(inputs: Inputs, options: Options) -> bool:
    """NumPy reads one CPU device's arrays in place, and small arrays are not worth a GPU."""
    x, place = inputs.data.x, options.route.place
    if not is_jax(x) or place:
        return is_jax(x) and place is Place.DEVICE
    return len(x.sharding.device_set) > 1 or (
        machine.is_accelerated(x) and not is_small(x, options.n_logits)
    )


def choose_place(inputs: Inputs, options: Options) -> tuple[Place, float]:
    """The place, and the bytes of X that a device can hold beside the solver's temporaries."""
    x, route = inputs.data.x, options.route
    if stays_on_device(inputs, options):
        return Place.DEVICE, 0
    if route.place not in (None, Place.DEVICE):
        return route.place, route.room or math.inf
    portable = isinstance(x, np.ndarray) and x.dtype.isnative and x.itemsize <= 8
    if not portable or inputs.penalty.l1 is not None:  # the host screens out most of its columns
        return Place.HOST, 0
    sweeps, flops = _effort(len(x), x.shape[1], options.n_logits)
    spare = flops / (machine.CORE_FLOPS * _cores()) - machine.COMPILE_SECONDS
    copy = x.nbytes / machine.COPY_BYTES_A_SECOND
    if spare < copy or (device := machine.default_device()).platform == "cpu":
        return Place.HOST, 0
    room = machine.free_bytes(device) / 2
    if x.nbytes <= room:
        return Place.COPY, room
    repeated = (sweeps - 1) * (1 - room / x.nbytes)
    return Place.STREAM if spare > copy * (1 + repeated) else Place.HOST, room


def _effort(n: int, d: int, n_logits: int) -> tuple[int, float]:
    """The sweeps and the arithmetic of a typical fit, with its Gram matrices."""
    sweeps, gram_rows = (8, min(n, 100 * d)) if n_logits == 1 else (40, n)
    return sweeps, 5.0 * sweeps * n * d * n_logits + gram_rows * min(d, 4096) * d


@functools.cache
def _cores() -> int:
    with host_threads() as threads:
        return threads.size

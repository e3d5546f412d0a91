"""Tiny host problems, where Python's overhead would cost more than the arithmetic.

They run as one compiled call on the CPU. The data are padded to one of a few sizes, so that
problems of similar shapes share a program, and packed, because each argument costs microseconds.
"""

import functools
from bisect import bisect_left

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit._likelihood import Bernoulli
from jaxlogit._solver.problem import Inputs, Options, Solution
from jaxlogit._solver.strategy import attempt
from jaxlogit._solver.traced import with_solver_settings
from jaxlogit._sweeps.contract import Block
from jaxlogit._sweeps.device import DeviceRows
from jaxlogit._xp import Array

_HEIGHTS = (256, 1024, 1536, 2560, 4096)
_WIDTHS = (3, 7, 11, 15, 23, 31)
_ALIGNMENT = 64  # bytes: JAX then reads the buffer in place


def is_tiny(inputs: Inputs, options: Options) -> bool:
    if not options.compile_tiny:
        return False
    x = inputs.data.x
    fits = isinstance(x, np.ndarray) and len(x) <= _HEIGHTS[-1] and 0 < x.shape[1] <= _WIDTHS[-1]
    plain = inputs.l1 is None and not options.likelihood.shape and not options.firth
    return fits and plain and options.max_steps is None and inputs.init is None


def attempt_tiny(inputs: Inputs, options: Options) -> Solution:
    (x, y, weights, offset), (n, d) = inputs.data, inputs.data.x.shape
    height, width = _HEIGHTS[bisect_left(_HEIGHTS, n)], _WIDTHS[bisect_left(_WIDTHS, d)]
    packed = _aligned_zeros((width + 4, height))
    packed[:d, :n] = x.T
    packed[:d, n:] = packed[:d, :1]  # rows of no weight, which keep the centre among the data
    packed[-4, :n] = y
    packed[-3, :n] = 1 if weights is None else weights
    if offset is not None:
        packed[-2, :n] = offset
    packed[-1, :d] = inputs.l2
    packed[-1, d:width] = 1  # a ridge keeps the coefficients of the empty columns at 0

    with jax.enable_x64(True), jax.default_device(_cpu()):
        result = np.asarray(_attempt_packed(packed, options.intercept, options.tol))
    status, n_steps = np.int32(result[0]), np.int32(result[1])
    return Solution(result[3 : d + 4], status, result[2], n_steps, np.zeros(d, bool), np.zeros(d))


@functools.partial(jax.jit, static_argnums=(1, 2))
@with_solver_settings
def _attempt_packed(packed: Array, intercept: bool, tol: float | None) -> Array:
    columns, (y, weights, offset, l2) = packed[:-4], packed[-4:]
    # Claiming float32 data makes the test for dependent columns strict enough for either dtype.
    options = Options(Bernoulli(), np.dtype(np.float32), range(len(columns)), intercept, tol=tol)
    rows = DeviceRows(Block(columns.T, y, weights, offset), accelerated=False, blocked=False)
    found = attempt(Inputs(rows.data, l2[: len(columns)]).problem(rows, options))
    return jnp.concatenate([jnp.stack([found.status, found.n_steps, found.objective]), found.theta])


def _aligned_zeros(shape: tuple[int, int]) -> np.ndarray:
    size = shape[0] * shape[1]
    spare = np.zeros(size + _ALIGNMENT // 8)
    start = -spare.__array_interface__["data"][0] % _ALIGNMENT // 8
    return spare[start : start + size].reshape(shape)


@functools.cache
def _cpu() -> jax.Device:
    return jax.local_devices(backend="cpu")[0]

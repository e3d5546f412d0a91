"""Small host problems, where Python's overhead would cost more than the arithmetic.

They run as one compiled call on the CPU. The data are packed into one buffer of a standard size,
so that problems of similar shapes share a program.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit._solver.problem import Inputs, Options, Solution
from jaxlogit._solver.strategy import attempt
from jaxlogit._solver.traced import with_solver_settings
from jaxlogit._sweeps.contract import Block
from jaxlogit._sweeps.device import DeviceRows


def is_tiny(inputs, options):
    x = inputs.data.x
    return (
        isinstance(x, np.ndarray)
        and x.shape[0] <= 4096
        and 0 < x.shape[1] <= 16
        and inputs.l1 is None
        and not options.likelihood.shape
        and not options.firth
        and inputs.init is None
    )


def attempt_tiny(inputs, options):
    n, d = inputs.data.x.shape
    cap = max(256, 1 << (n - 1).bit_length())
    buffer = np.zeros((d + 4, cap))
    buffer[:d, :n] = inputs.data.x.T
    buffer[:d, n:] = buffer[:d, :1]
    buffer[d, :n] = inputs.data.y
    buffer[d + 1, :n] = 1 if inputs.data.weights is None else inputs.data.weights
    if inputs.data.offset is not None:
        buffer[d + 2, :n] = inputs.data.offset
    buffer[d + 3, :d] = inputs.l2
    with jax.enable_x64(True):
        out = np.asarray(_run(buffer, options))
    return Solution(
        out[3:], np.int32(out[0]), out[1], np.int32(out[2]), np.zeros(d, bool), np.zeros(d)
    )


@functools.partial(jax.jit, static_argnums=1)
@with_solver_settings
def _run(buffer, options):
    d = len(buffer) - 4
    data = Block(buffer[:d].T, buffer[d], buffer[d + 1], buffer[d + 2])
    s = attempt(Inputs(data, buffer[d + 3, :d]).problem(DeviceRows(data, True), options))
    return jnp.concatenate([jnp.stack([s.status, s.objective, s.n_steps]), s.theta])

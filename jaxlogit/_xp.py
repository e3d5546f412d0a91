"""Write numerical code once, and run it on NumPy or inside a JAX trace.

The sweeps and the solver take their array functions from `namespace` and their control flow from
`loop` and `branch`. NumPy values get Python's own `while` and `if` (the host driver): nothing is
compiled, and Ctrl-C works. JAX values get `lax.while_loop` and `lax.cond` (the traced driver).
`Stacked` values get Python's too, with each member masked by its own condition.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlogit._stacked import Stacked, any_member, split

# A NumPy or JAX array. Their stubs share no useful supertype, so shapes are given in docstrings.
type Array = Any


_HOST_TYPES = (np.ndarray, np.generic, Stacked, bool, int, float, type(None))


def is_jax(value: object) -> bool:
    # The first test is ten times cheaper than the second, and settles the host's hot loops.
    return not isinstance(value, _HOST_TYPES) and isinstance(value, jax.Array)


def namespace(*arrays: object) -> Any:
    """`jax.numpy` if any argument is a JAX array or tracer, and otherwise `numpy`."""
    for array in arrays:
        if type(array) is not np.ndarray and is_jax(array):
            return jnp
    return np


def with_solver_settings[F: Callable[..., Any]](function: F) -> F:
    """Trace with exact products, for a GPU would use TF32; and with NumPy's promotion rules."""

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return wrapped  # type: ignore[return-value]


def loop[T](running: Callable[[T], Array], advance: Callable[[T], T], state: T) -> T:
    """Apply `advance` while `running(state)`."""
    if any(map(is_jax, jax.tree.leaves(state))):
        return lax.while_loop(running, advance, state)
    while type(going := running(state)) is not Stacked and going:
        state = advance(state)
    while any_member(going):
        state = if_needed(going, functools.partial(advance, state), state)
        going = running(state)
    return state


def branch[T](condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """Run one of two costly alternatives. Under `vmap`, both run."""
    if is_jax(condition):
        return lax.cond(condition, if_true, if_false)
    return choose(condition, if_true, if_false)


def if_needed[T](needed: Array, compute: Callable[[], T], default: T) -> T:
    """`compute()` or `default`.

    Under `vmap` it costs nothing unless some member needs it. `branch` would always run it, and on
    a copy of X for each member.
    """
    if not is_jax(needed):
        return choose(needed, compute, lambda: default)
    return lax.cond(
        _any_member(needed), lambda: choose(needed, compute, lambda: default), lambda: default
    )


@custom_vmap
def _any_member(flag: Array) -> Array:
    return flag


@_any_member.def_vmap
def _(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _any_member(flags.any()), False


def choose[T](condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    """`branch` for cheap alternatives: a trace computes both, and spares a GPU the wait."""
    if is_jax(condition):
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true(), if_false())
    if type(condition) is Stacked:
        return split(condition, if_true, if_false)
    return if_true() if condition else if_false()

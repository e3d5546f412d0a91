"""NumPy in, NumPy out; JAX in, JAX out.

Host data keeps float64 without the global x64 flag. Any JAX argument, or an active trace, selects
JAX's own rules instead: switching x64 on inside the caller's transform is unsafe.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxlogit._input.frames import is_sparse
from jaxlogit._xp import Array, is_jax

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether this call is inside `jit`, `grad`, `vmap` or another transform."""
    return get_opaque_trace_state() != _NO_TRACE


def is_host(*values: Any) -> bool:
    """Whether no trace is active and these pytrees hold no JAX array.

    Leave random keys out: they are always JAX arrays, so they say nothing about the data.
    """
    return not is_tracing() and not any(map(is_jax, jax.tree.leaves(values)))


def is_traced(*values: Any) -> bool:
    """Whether these pytrees hold a tracer, whose value cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def working_dtype(dtype: np.dtype, host: bool) -> np.dtype:
    """float32 for floats up to that size; otherwise float64, where the rules allow it."""
    if dtype.kind not in "biu" and dtype.itemsize <= 4:
        return _FLOAT32
    return _FLOAT64 if host else np.dtype(jax.dtypes.canonicalize_dtype(_FLOAT64))


def cast(array: Array, dtype: np.dtype, host: bool) -> Array:
    """`array` in `dtype`: NumPy if `host` and otherwise JAX, though a sparse matrix stays SciPy."""
    if array.dtype != dtype:
        array = _as_dtype(array, dtype)
    return array if host or is_jax(array) or is_sparse(array) else jnp.asarray(array)


@np.errstate(over="ignore")  # the resulting inf is reported by `check_values`
def _as_dtype(array: Array, dtype: np.dtype) -> Array:
    if is_sparse(array):
        # SciPy's `astype` merges duplicate entries in place, in arrays that the caller owns.
        entries = array.data.astype(dtype)
        return type(array)((entries, array.indices, array.indptr), shape=array.shape)
    return array.astype(dtype)


def numpy_can_read(*arrays: Array) -> bool:
    """Whether no trace is active, and each JAX array among these lies on a single CPU device."""
    return not is_tracing() and all(
        [device.platform for device in array.sharding.device_set] == ["cpu"]
        for array in filter(is_jax, arrays)
    )


def call_jax[T](host: bool, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call JAX code. If `host`, float64 is on for the call and the result's arrays are NumPy."""
    if not host:
        return function(*args, **kwargs)
    with jax.enable_x64(True):
        result = function(*args, **kwargs)
        return jax.tree.map(lambda leaf: np.array(leaf)[()] if is_jax(leaf) else leaf, result)

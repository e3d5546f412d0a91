"""One problem on each device, inside the caller's `jax.shard_map`.

There, an array's type says over which mesh axes it varies, and a loop's carry may not change its
type. So a loop that starts from zeros is refused, in our code and in optax's alike. A fit never
talks to other devices, so the axes are taken off its arguments and put back on its results.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlogit._xp import Array, is_jax


def per_device[T](function: Callable[..., T]) -> Callable[..., T]:
    """For a function directly under `jit`, with no collective over the caller's axes."""

    @functools.wraps(function)
    def wrapped(*args: Any, **options: Any) -> T:
        leaves, structure = jax.tree.flatten(args)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if is_jax(leaf)}
        axes = frozenset().union(*map(_varying, arrays.values()))
        if not axes:
            return function(*args, **options)

        def call(own: dict[int, Array]) -> T:
            args = jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])
            return function(*args, **options)

        def as_own(array: Array) -> Array:
            # In reverse, this cast sums the devices' gradients for an array that they share.
            spread = lax.pcast(array, tuple(axes - _varying(array)), to="varying")
            return _retyped(spread, frozenset())

        # Otherwise, `grad` would save values that differ between devices as if they were equal.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def local(arrays: dict[int, Array]) -> T:
            own = jax.tree.map(as_own, arrays)
            closed, captured = jax.closure_convert(call, own)  # such as an optimiser's rate
            return _retyped(closed(own, *map(as_own, captured)), axes)

        return local(arrays)

    return wrapped


def _varying(array: Array) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def _retyped[T](arrays: T, axes: frozenset[Any]) -> T:
    return jax.tree.map(lambda array: _retype.bind(array, axes=axes), arrays)


# The identity, with a new type. Unlike `lax.pcast`, it can drop axes, and sums nothing in reverse.
_retype = Primitive("jaxlogit_retype")
_retype.def_abstract_eval(
    lambda x, *, axes: x.update(manual_axis_type=x.manual_axis_type.update(varying=axes))
)
mlir.register_lowering(_retype, lambda _, x, *, axes: [x])
batching.defvectorized(_retype)
ad.deflinear2(_retype, lambda ct, x, *, axes: [_retyped(ct, x.aval.manual_axis_type.varying)])

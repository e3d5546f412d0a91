"""Rows sharded over Explicit mesh axes, where JAX will not guess how a sum over rows is placed.

On Auto axes, and on one device, these helpers change nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxlogit._xp import Array, is_jax


def replicate[T](values: T, *, beside: Any) -> T:
    """Mark `values` as whole on each device, which tells autodiff where their gradient goes."""
    sharding = _replicated_sharding(beside)
    return values if sharding is None else jax.sharding.reshard(values, sharding)


def sums_over_rows[T](function: Callable[..., T]) -> Callable[..., T]:
    """Let the compiler partition a function whose results hold no rows. Keywords are static."""

    @functools.wraps(function)
    def partitioned(*arrays: Any, **options: Any) -> T:
        sharding = _replicated_sharding(arrays)
        if sharding is None:
            return function(*arrays, **options)
        bound = functools.partial(function, **options)
        return jax.sharding.auto_axes(bound, out_sharding=sharding)(*arrays)

    return partitioned


def seedable(loss: Array) -> Array:
    """Outside `jit` and `set_mesh`, `jax.grad` cannot start from a scalar on Explicit axes."""
    value = loss.to_concrete_value() if isinstance(loss, jax.core.Tracer) else None
    if _replicated_sharding(value) is None or not jax.sharding.get_abstract_mesh().empty:
        return loss
    mesh = value.sharding.mesh  # type: ignore[union-attr]
    auto = mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(loss, NamedSharding(auto, PartitionSpec()))


def _replicated_sharding(arrays: Any) -> NamedSharding | None:
    for leaf in filter(is_jax, jax.tree.leaves(arrays)):
        mesh = jax.typeof(leaf).sharding.mesh
        if mesh.explicit_axes:
            return NamedSharding(mesh, PartitionSpec())
    return None

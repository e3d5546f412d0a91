"""Sweeps over rows that are spread over devices. Each sweeps its own; only totals travel."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxlogit._storage.protocol import Block, Reduction, Storage, Totals, is_maximum
from jaxlogit._xp import Array


@dataclass(frozen=True)
class ShardedStorage:
    data: Block
    accelerated: bool
    local: Callable[[Block], Storage]  # the sweep of one device's rows
    sharding: NamedSharding
    members: int = 1

    xp: ClassVar[Any] = jnp
    sparse: ClassVar = False

    def reduce(self, reduction: Reduction, *args: Any, width: int = 1) -> Totals:
        def total(block: Block, args: tuple[Any, ...]) -> Totals:
            totals = self.local(block).reduce(reduction, *args, width=width)
            return {name: self._over_devices(name, value) for name, value in totals.items()}

        return self._on_each_device(total, PartitionSpec(), args)

    def sample(self, stride: int) -> "ShardedStorage":
        if stride == 1:
            return self
        return self._rearranged(lambda rows: rows.sample(stride))

    def columns(self, indices: np.ndarray) -> "ShardedStorage":
        return self._rearranged(lambda rows: rows.columns(indices))

    def in_float64(self) -> "ShardedStorage":
        return dataclasses.replace(self, data=self.data.in_float64())

    def _over_devices(self, name: str, value: Array) -> Array:
        axes = self.sharding.spec[0] or ()
        if is_maximum(name):
            return lax.pmax(lax.stop_gradient(value), axes)  # pmax has no derivative
        return lax.psum(value, axes)

    def _rearranged(self, change: Callable[[Storage], Storage]) -> "ShardedStorage":
        data = self._on_each_device(
            lambda block, _: change(self.local(block)).data, self.sharding.spec
        )
        return dataclasses.replace(self, data=data)

    def _on_each_device(self, function: Callable[..., Any], out: Any, args: Any = ()) -> Any:
        mesh, rows, whole = self.sharding.mesh, self.sharding.spec, PartitionSpec()
        data = self.data
        if mesh.explicit_axes:  # there, `shard_map` will not spread the labels by itself
            explicit = tuple(axis for axis in _names(rows[0]) if axis in mesh.explicit_axes)
            data = jax.sharding.reshard(data, NamedSharding(mesh, PartitionSpec(explicit)))

        def on_device(block: Block, nonempty: Any) -> Any:
            if block.x is None:
                block = block._replace(x=jnp.zeros((len(block.y), 0), block.y.dtype))
            return function(block, jax.tree.map(_restored, args, nonempty))

        return jax.shard_map(
            on_device,
            mesh=mesh,
            in_specs=(rows, whole),
            out_specs=out,
            axis_names=set(mesh.axis_names) - set(mesh.manual_axes),
            check_vma=False,  # the local sweep's loop starts from totals that no device owns
        )(*jax.tree.map(_unless_empty, (data, args)))


def row_sharding(x: Array) -> NamedSharding | None:
    """How to spread the rows of `x`, or None if each device has all of it.

    A trace does not see the layout on Auto axes. There, the rows are taken to lie on all of them.
    """
    sharding = jax.typeof(x).sharding
    mesh = sharding.mesh
    axes, rows = _names(sharding.spec[0]), sharding.shard_shape(x.shape)[0]
    for axis in mesh.auto_axes:
        if mesh.shape[axis] > 1 and rows % mesh.shape[axis] == 0:
            axes, rows = (*axes, axis), rows // mesh.shape[axis]
    return NamedSharding(mesh, PartitionSpec(axes)) if axes or any(sharding.spec) else None


def _unless_empty(array: Array) -> Array | None:
    """XLA's partitioner can crash on an empty operand, such as the X of a model with no columns."""
    return array if jnp.size(array) else None


def _restored(original: Array, passed: Array | None) -> Array:
    return jnp.zeros(original.shape, original.dtype) if passed is None else passed


def _names(axes: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (axes,) if isinstance(axes, str) else axes or ()

"""Where the kernel that reads X once stands in for XLA's two reads."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlogit._designs.dense import Dense
from jaxlogit._designs.in_place import InPlace
from jaxlogit._families.protocol import Family
from jaxlogit._route.machine import default_device
from jaxlogit._storage.protocol import Block
from jaxlogit._tangents import jvp_of_moving
from jaxlogit._xp import Array, is_jax

_LEAST_NUMBERS = 2**25  # less than this stays in the GPU's cache, and XLA's second read is cheap
_COLUMNS = range(64, 2561)  # narrower rows idle a warp, and wider ones spill its registers

type Sums = tuple[Array, Array]  # the loss and its gradient


def suits(family: Family, x: Any, dtype: Any) -> bool:
    """Only where the kernel has been run and checked: float32, on one Hopper GPU."""
    if not is_jax(x) or x.size < _LEAST_NUMBERS or x.shape[1] not in _COLUMNS:
        return False
    whole = jax.typeof(x).sharding.mesh.size <= 1 and jax.sharding.get_abstract_mesh().empty
    hopper = getattr(default_device(), "compute_capability", "") == "9.0"
    return whole and hopper and family.name == "binary" and x.dtype == dtype == np.float32


@jax.custom_jvp
def loss_and_gradient(family: Family, block: Block, theta: Array, centre: Array | None) -> Sums:
    """Summed over the rows. Derivatives, batches and other devices get XLA's own code."""
    return _unless_batched(family, block, theta, centre)


@functools.partial(loss_and_gradient.defjvp, symbolic_zeros=True)
def _(primals: Any, tangents: Any) -> Any:
    return jvp_of_moving(lambda arguments: _by_xla(*arguments), primals, tangents)


@custom_vmap
def _unless_batched(*arguments: Any) -> Sums:
    return lax.platform_dependent(*arguments, cuda=_by_kernel, default=_by_xla)


@_unless_batched.def_vmap
def _(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, tuple[bool, bool]]:
    axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
    return jax.vmap(_by_xla, axes)(*arguments), (True, True)  # a batch shares its reads anyway


def _by_kernel(family: Family, block: Block, theta: Array, centre: Array | None) -> Sums:
    from jaxlogit._kernels import hopper  # Pallas is slow to import

    n, d = block.x.shape
    tiling = hopper.choose_tiling(d, getattr(default_device(), "core_count", 1))
    shift = jnp.zeros(d, theta.dtype) if centre is None else centre
    sums = hopper.loss_and_gradient(block, theta, shift, tiling)
    if not n % tiling.rows:
        return sums
    rest = _by_xla(family, block.map(lambda part: part[n - n % tiling.rows :]), theta, centre)
    return sums[0] + rest[0], sums[1] + rest[1]


def _by_xla(family: Family, block: Block, theta: Array, centre: Array | None) -> Sums:
    X = Dense(block.x) if centre is None else InPlace(block.x, centre)
    eta = X.times(theta) + (0 if block.offset is None else block.offset)
    loss, residual = family.loss_and_residual(eta, block.y)
    return block.weighted(loss).sum(), X.project(block.weighted(residual))

"""A batch of problems, whose members are made on demand so that they need never all exist."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import process_allgather

from jaxlogit._input import is_traced
from jaxlogit._run.concrete import host_problem, stays_on_device, to_host
from jaxlogit._run.traced import batch_size, on_device
from jaxlogit._solver.pooled import pooled_inputs
from jaxlogit._solver.problem import Inputs, Options
from jaxlogit._storage.contract import Block
from jaxlogit._xp import Array, is_jax, with_solver_settings


class Batch(NamedTuple):
    size: int
    typical: Inputs  # the shared arrays; in place of the others, those of an average member
    # `own(start, count)`: the other arrays of these members, by field name, with a leading axis.
    own: Callable[[Any, int], dict[str, Array]]
    varying: tuple[str, ...]  # those names
    resampled: bool = False  # whether members draw their rows independently from `typical`

    @property
    def flags(self) -> Inputs:
        nothing = jax.tree.map(lambda _: False, self.typical)
        return replaced(nothing, **dict.fromkeys(self.varying, True))

    def members(self, start: Any, count: int) -> Inputs:
        return replaced(self.typical, **self.own(start, count))


def stacked_batch(inputs: Inputs, options: Options) -> Batch:
    """The batch whose members lie along the arrays' extra leading axes."""
    ranks = {"x": 2, "offset": 1 + len(options.likelihood.shape)}
    arrays = inputs.data._asdict() | {"l2": inputs.l2, "l1": inputs.l1}
    stacks = {k: a for k, a in arrays.items() if a is not None and a.ndim > ranks.get(k, 1)}

    def own(start: Any, count: int) -> dict[str, Array]:
        if is_traced(start):
            return {k: lax.dynamic_slice_in_dim(a, start, count) for k, a in stacks.items()}
        return {k: a if count == len(a) else a[start : start + count] for k, a in stacks.items()}

    batch = Batch(0, inputs, own, tuple(stacks))
    if "x" in stacks:  # then nothing is pooled, and only the shapes matter
        typical = replaced(inputs, **{name: stack[0] for name, stack in stacks.items()})
    else:
        typical = pooled_inputs(inputs, batch.flags)._replace(init=inputs.init)
    return batch._replace(size=batch_size(inputs, batch.flags), typical=typical)


def replaced(inputs: Inputs, **arrays: Any) -> Inputs:
    """`_replace`, for the fields of the data as well."""
    rows = {name: arrays.pop(name) for name in Block._fields if name in arrays}
    return inputs._replace(data=inputs.data._replace(**rows), **arrays)


def alone(member: Inputs, options: Options) -> tuple[Inputs, Options]:
    """A concrete member as `fit` would pose it, with no regard to the others' penalties."""
    l2 = np.asarray(member.l2)
    l1 = np.asarray(member.l1) if member.l1 is not None and member.l1.any() else None
    unpenalised = np.flatnonzero(l2 == 0 if l1 is None else (l2 == 0) & (l1 == 0))
    if len(unpenalised) < len(options.unpenalised_columns):
        options = dataclasses.replace(options, unpenalised_columns=tuple(unpenalised.tolist()))
    return member._replace(l2=l2, l1=l1), options


def where_data_lie[T](
    function: Callable[..., T], inputs: Inputs, options: Options, *args: Any
) -> T:
    """`function(problem, *args)` for concrete data, where they lie."""
    if stays_on_device(inputs, options):
        return _on_device(function, inputs, options, *args)
    with host_problem(to_host(inputs), options) as problem:
        return function(problem, *args)


@jax.jit(static_argnums=(0, 2))
@with_solver_settings
def _on_device[T](function: Callable[..., T], inputs: Inputs, options: Options, *args: Any) -> T:
    return function(on_device(inputs, options), *args)


def wants_x64(host: bool) -> bool:
    """What `jax.enable_x64` should be set to: on for host data, and otherwise as it is."""
    return host or jax.dtypes.canonicalize_dtype(np.float64) == np.float64


def on_host(array: Array) -> Array:
    """All of a small array, even if other processes hold parts of it. A tracer stays one."""
    if is_traced(array):
        return array
    if is_jax(array) and not array.is_fully_addressable:
        return process_allgather(array, tiled=True)
    return np.asarray(array)

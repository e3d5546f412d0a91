"""A batch of problems, whose members are made on demand so that they need never all exist."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import process_allgather

from jaxlogit._input import is_traced
from jaxlogit._problem import Inputs, Options
from jaxlogit._run.traced import batch_size
from jaxlogit._solver.pooled import pooled_inputs
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, is_jax


class Batch(NamedTuple):
    size: int
    typical: Inputs  # the shared arrays; in place of the others, those of an average member
    # `own(start, count, host)`: the other arrays of these members, by field name, with a leading
    # axis. `host` says that NumPy will fit them, and so should make them.
    own: Callable[[Any, int, bool], dict[str, Array]]
    varying: tuple[str, ...]  # those names
    resampled: bool = False  # whether members draw their rows independently from `typical`
    aliased: np.ndarray | None = None  # (d,): the columns that are so in `typical`, if known

    @property
    def flags(self) -> Inputs:
        nothing = jax.tree.map(lambda _: False, self.typical)
        return replaced(nothing, **dict.fromkeys(self.varying, True))

    def members(self, start: Any, count: int, host: bool) -> Inputs:
        return replaced(self.typical, **self.own(start, count, host))

    def chosen(self, indices: np.ndarray) -> Inputs:
        """`members`, on the host."""
        parts = [self.own(index, 1, True) for index in indices.tolist()]
        return replaced(self.typical, **jax.tree.map(lambda *a: np.concatenate(a), *parts))


def stacked_batch(inputs: Inputs, options: Options) -> Batch:
    """The batch whose members lie along the arrays' extra leading axes."""
    ranks = {"x": 2, "offset": 1 + len(options.family.shape)}
    arrays = inputs.data._asdict() | inputs.penalty._asdict()
    stacks = {k: a for k, a in arrays.items() if np.ndim(a) > ranks.get(k, 1)}

    def own(start: Any, count: int, host: bool) -> dict[str, Array]:
        if is_traced(start):
            return {k: lax.dynamic_slice_in_dim(a, start, count) for k, a in stacks.items()}
        whole = {k: on_host(a) for k, a in stacks.items()} if host else stacks
        return {k: a if count == len(a) else a[start : start + count] for k, a in whole.items()}

    batch = Batch(0, inputs, own, tuple(stacks))
    if "x" in stacks:  # then nothing is pooled, and only the shapes matter
        typical = replaced(inputs, **{name: stack[0] for name, stack in stacks.items()})
    else:
        typical = pooled_inputs(inputs, batch.flags)._replace(init=inputs.init)
    return batch._replace(size=batch_size(inputs, batch.flags), typical=typical)


def replaced(inputs: Inputs, **arrays: Any) -> Inputs:
    """`_replace`, for the fields of the data and the penalties."""
    rows = {name: arrays.pop(name) for name in Block._fields if name in arrays}
    return Inputs(inputs.data._replace(**rows), inputs.penalty._replace(**arrays), inputs.init)


def alone(member: Inputs, options: Options) -> tuple[Inputs, Options]:
    """A concrete member as `fit` would pose it, with no regard to the others' penalties."""
    penalty = jax.tree.map(np.asarray, member.penalty).simplified()
    unpenalised = np.flatnonzero(penalty.unpenalised)
    if len(unpenalised) < len(options.unpenalised_columns):
        options = dataclasses.replace(options, unpenalised_columns=tuple(unpenalised.tolist()))
    return member._replace(penalty=penalty), options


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

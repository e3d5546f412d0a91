"""Columns that are aliased on all rows of a shared X are so in every member, and are left out."""

import dataclasses

import jax
import numpy as np

from jaxlogit._experiments.batch import Batch, alone, replaced
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._route.place import stays_on_device
from jaxlogit._run.concrete import solve_concrete, to_host
from jaxlogit._run.traced import members_of

_LEAST_MEMBERS = 8  # to repay the fit that finds them


def shared_aliases(batch: Batch, options: Options) -> np.ndarray:
    """(d,). A member may have more, as it may lack some rows."""
    none = np.zeros(batch.typical.data.x.shape[1], bool)
    # A start may lean on an aliased column, and another penalty may identify it.
    if batch.typical.init is not None or not {*batch.varying} <= {"y", "weights", "offset"}:
        return none
    if stays_on_device(batch.typical, options):
        return none
    if batch.aliased is not None:
        return batch.aliased
    if not options.unpenalised_columns or batch.size < _LEAST_MEMBERS:
        return none
    first = members_of(batch.members(0, 1, True), batch.flags, 0)
    on_all_rows = replaced(first, weights=batch.typical.data.weights)
    return solve_concrete(*alone(on_all_rows, options)).aliased


def without_columns(batch: Batch, options: Options, aliased: np.ndarray) -> tuple[Batch, Options]:
    kept, data = np.flatnonzero(~aliased), to_host(batch.typical).data
    penalty = jax.tree.map(lambda values: values[kept], batch.typical.penalty)
    unpenalised = tuple(np.flatnonzero(np.isin(kept, options.unpenalised_columns)).tolist())
    typical = Inputs(data._replace(x=data.x[:, kept]), penalty)
    return batch._replace(typical=typical), dataclasses.replace(
        options, unpenalised_columns=unpenalised
    )


def with_columns(solution: Solution, aliased: np.ndarray) -> Solution:
    places = np.flatnonzero(aliased) - np.arange(aliased.sum())
    return solution._replace(
        theta=np.insert(solution.theta, places + 1, 0, axis=-1),
        aliased=np.insert(solution.aliased, places, True, axis=-1),
        separating=np.insert(solution.separating, places, 0, axis=-1),
    )

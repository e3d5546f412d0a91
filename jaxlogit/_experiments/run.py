"""Solve a batch: in chunks of members side by side where that pays, and one at a time where not.

A chunk makes only the quick attempt. What it leaves gets the diagnosis of single fits, so every
verdict other than a plain optimum is the one that `fit` would give.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._experiments.aliases import shared_aliases, with_columns, without_columns
from jaxlogit._experiments.batch import Batch, alone, on_host, stacked_batch
from jaxlogit._experiments.chunks import attempt_compiled, attempt_stacked, diagnose_stacked, joined
from jaxlogit._experiments.job import Job, start_job
from jaxlogit._experiments.wide import solve_in_span, with_counted_rows
from jaxlogit._fit import fit_traced
from jaxlogit._input import Data, is_sparse, is_traced, is_tracing
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._request import deliver, make_fit
from jaxlogit._result import Fit
from jaxlogit._route.chunks import (
    choose_batching,
    chunk_size,
    chunk_starts,
    diagnoses_together,
    is_plain,
)
from jaxlogit._route.machine import CHUNK_MEMORY
from jaxlogit._route.place import stays_on_device
from jaxlogit._route.route import Batching
from jaxlogit._run.concrete import solve_concrete, to_host
from jaxlogit._run.traced import batch_axes, members_of
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._status import Status
from jaxlogit._storage.protocol import even_block_size
from jaxlogit._xp import is_jax

_make_fit_on_device = jax.jit(make_fit, static_argnums=(2, 3))


def fit_batch(
    batch: Batch, inputs: Inputs, options: Options, data: Data, of: Fit | None = None
) -> Fit:
    """`inputs` gives the penalties of all members. `of` is the fit of the rows that they draw."""
    if is_tracing() and not is_sparse(data.X):
        return dataclasses.replace(_fit_traced(batch, options), names=data.names)
    if of is not None and not is_traced(of):
        batch = batch._replace(aliased=on_host(of.aliased))
    with start_job(inputs, options, data, batch.size) as job:
        solution = solve_batch(batch, options, job)
    return finish(solution, inputs, options, data)


def finish(solution: Solution, inputs: Inputs, options: Options, data: Data) -> Fit:
    penalties = inputs.penalty
    if is_jax(solution.status):
        return _make_fit_on_device(solution, penalties, options, data.names)
    return deliver(make_fit(solution, jax.device_get(penalties), options, data.names), data)


def solve_batch(batch: Batch, options: Options, job: Job) -> Solution:
    """Results that were computed on an accelerator or a mesh stay there."""
    if span := job.span_for(batch.typical):
        return _solve_wide(span, batch, options, job)
    if (aliased := shared_aliases(batch, options)).any():
        return with_columns(_solve_as_is(*without_columns(batch, options, aliased), job), aliased)
    return _solve_as_is(batch, options, job)


def _solve_as_is(batch: Batch, options: Options, job: Job) -> Solution:
    batching = choose_batching(batch, options, job.n_batches)
    if batching is Batching.LOOP:
        return _solve_each(batch, options, np.arange(batch.size), job)
    if batching is Batching.COMPILED:
        solution = attempt_compiled(batch, options, job)
    else:
        batch = batch._replace(typical=to_host(batch.typical))
        solution = attempt_stacked(batch, options, job)
        unsettled = np.flatnonzero(solution.status == Status.NOT_CONVERGED)
        if diagnoses_together(batch, options, len(unsettled)):
            found = diagnose_stacked(batch, options, unsettled, solution, job)
            solution = _mended(solution, unsettled, found)
    return settled(solution, batch, options, job)


def _solve_wide(span: RowSpan, batch: Batch, options: Options, job: Job) -> Solution:
    def solve(reduced: Inputs, options: Options) -> Solution:
        return solve_batch(stacked_batch(reduced, options), options, job)

    count = even_block_size(batch.size, CHUNK_MEMORY // (options.n_logits * len(span.centre)))
    chunks = (
        batch.members(at, min(count, batch.size - at), True) for at in range(0, batch.size, count)
    )
    parts = [solve_in_span(span, solve, members, options) for members in chunks]
    return settled(joined(parts), batch, options, job)


def settled(solution: Solution, batch: Batch, options: Options, job: Job) -> Solution:
    """With the members that did not converge fitted again, alone."""
    unsettled = np.flatnonzero(np.asarray(solution.status) == Status.NOT_CONVERGED)
    if not len(unsettled):
        return solution
    return _mended(solution, unsettled, _solve_each(batch, options, unsettled, job))


def _mended(solution: Solution, indices: np.ndarray, found: Solution) -> Solution:
    def mend(whole: Any, part: np.ndarray) -> Any:
        if is_jax(whole):
            return whole.at[indices].set(part.astype(whole.dtype))
        whole[indices] = part
        return whole

    return jax.tree.map(mend, solution, found)


def stack_solutions(solutions: list[Solution]) -> Solution:
    return jax.tree.map(lambda *parts: np.stack(parts), *solutions)


def _solve_each(batch: Batch, options: Options, indices: np.ndarray, job: Job) -> Solution:
    solutions, flags, host = [], batch.flags, not stays_on_device(batch.typical, options)
    for index in indices.tolist():
        member = members_of(batch.members(index, 1, host), flags, 0)
        if job.span and not job.span_for(member):
            member = with_counted_rows(member, options)
        solutions.append(solve_concrete(*alone(member, options)))
        job.advance(1)
    return stack_solutions(solutions)


def _fit_traced(batch: Batch, options: Options) -> Fit:
    plain = is_plain(batch, options) and "x" not in batch.varying
    count = chunk_size(batch, options, pooled=plain)
    fit_members = jax.vmap(lambda member: fit_traced(member, options), (batch_axes(batch.flags),))
    if count == batch.size:
        return fit_members(batch.members(0, count, False))
    starts = np.fromiter(chunk_starts(batch.size, count), np.int32)
    fits = lax.map(
        lambda start: fit_members(batch.members(start, count, False)), jnp.asarray(starts)
    )
    chunk = np.arange(batch.size) // count
    return fits[chunk, np.arange(batch.size) - starts[chunk]]

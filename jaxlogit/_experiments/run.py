"""Solve a batch: in chunks of members side by side where that pays, and one at a time where not.

A chunk makes only the quick attempt. What it leaves gets the diagnosis of single fits, so every
verdict other than a plain optimum is the one that `fit` would give.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._designs.built import Built
from jaxlogit._experiments.aliases import shared_aliases, with_columns, without_columns
from jaxlogit._experiments.batch import Batch, alone, on_host, replaced, stacked_batch, wants_x64
from jaxlogit._experiments.wide import shared_span, solve_in_span, with_counted_rows
from jaxlogit._fit import fit_traced
from jaxlogit._input import Data, cast, is_sparse, is_traced, is_tracing
from jaxlogit._problem import Inputs, Options, Solution, promised_accuracy
from jaxlogit._request import deliver, make_fit
from jaxlogit._result import Fit
from jaxlogit._route.chunks import (
    choose_batching,
    chunk_size,
    chunk_starts,
    diagnoses_together,
    is_plain,
    is_short,
)
from jaxlogit._route.machine import CHUNK_MEMORY
from jaxlogit._route.place import stays_on_device
from jaxlogit._route.route import Batching
from jaxlogit._run.concrete import solve_concrete, where_data_lie
from jaxlogit._run.stacked import solve_stacked
from jaxlogit._run.traced import attempt_batch, batch_axes, members_of
from jaxlogit._solver.pooled import Pool, make_pool, solve_from_pool
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._solver.strategy import diagnose, solve_well_posed
from jaxlogit._status import Status
from jaxlogit._storage.progress import progress_bar
from jaxlogit._storage.protocol import even_block_size
from jaxlogit._storage.threads import Threads, host_threads
from jaxlogit._xp import Array, is_jax, namespace

_make_resampled_pool = functools.partial(make_pool, resampled=True)
_make_fit_on_device = jax.jit(make_fit, static_argnums=(2, 3))


@dataclasses.dataclass
class Job:
    """What the batches of one call share."""

    data: Data
    advance: Callable[[int], object]  # counts finished fits
    n_batches: int
    span: RowSpan | None = None
    last_pool: Pool | None = None
    _copy: Any = None  # of the X that they share, as the chunks read it

    def on_device(self, x: Array) -> Array:
        if self._copy is None:
            self._copy = x if is_jax(x) else jax.device_put(x)
        return self._copy

    def design(self, x: np.ndarray, centre: np.ndarray) -> Built:
        if self._copy is None:
            self._copy = Built.of(x, centre, np.float32)
        return self._copy

    def reduces(self, inputs: Inputs) -> bool:
        """Whether a problem has yet to go into `span`."""
        return self.span is not None and inputs.data.x.shape[1] > len(self.span.root)

    def counted(self, solution: Solution) -> Solution:
        self.advance(int(np.sum(np.asarray(solution.status) != Status.NOT_CONVERGED)))
        return solution


@contextmanager
def start_job(
    inputs: Inputs, options: Options, data: Data, batch_size: int, n_batches: int = 1
) -> Iterator[Job]:
    """`inputs` gives the penalties of all members."""
    with progress_bar(batch_size * n_batches, desc="Fitting", unit=" fits") as advance:
        yield Job(data, advance, n_batches, shared_span(inputs, options))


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
    if job.reduces(batch.typical):
        return _solve_wide(job.span, batch, options, job)
    batching = choose_batching(batch, options, job.n_batches)
    if batching is not Batching.COMPILED and (aliased := shared_aliases(batch, options)).any():
        reduced, options = without_columns(batch, options, aliased)
        return with_columns(_solve_batch(reduced, options, job, batching), aliased)
    return _solve_batch(batch, options, job, batching)


def _solve_batch(batch: Batch, options: Options, job: Job, batching: Batching) -> Solution:
    if batching is Batching.LOOP:
        return _solve_each(batch, options, np.arange(batch.size), job)
    if batching is Batching.COMPILED:
        solution = _attempt_compiled(batch, _as_promised(options), job)
    else:
        batch = batch._replace(typical=jax.device_get(batch.typical))
        solution = _attempt_stacked(batch, options, job)
        unsettled = np.flatnonzero(solution.status == Status.NOT_CONVERGED)
        if diagnoses_together(batch, options, len(unsettled)):
            found = _diagnose_stacked(batch, options, unsettled, solution, job)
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
    return settled(_joined(parts), batch, options, job)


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
        if job.span is not None and not job.reduces(member):
            member = with_counted_rows(member, options)
        solutions.append(solve_concrete(*alone(member, options)))
        job.advance(1)
    return stack_solutions(solutions)


def _attempt_stacked(batch: Batch, options: Options, job: Job) -> Solution:
    flags, x, short = batch.flags, batch.typical.data.x, is_short(batch, options, job.n_batches)
    pool = _pool(batch, options, job)
    options = options if short and pool is None else _as_promised(options)
    solver: Callable[..., Solution] = solve_well_posed
    if pool is not None:
        own_rows, design = bool(flags.data.weights or flags.data.offset), job.design(x, pool.centre)
        solver = functools.partial(solve_from_pool, pool=pool, own_rows=own_rows, design=design)

    def attempt(start: int, threads: Threads) -> Solution:
        members = batch.members(start, min(count, batch.size - start), True)
        solution = solve_stacked(solver, members, flags, options, threads)
        return job.counted(solution)

    with host_threads() as threads:
        count = chunk_size(batch, options, pool is not None, threads.size)
        return _joined(threads.share_out(attempt, range(0, batch.size, count)))


def _diagnose_stacked(
    batch: Batch, options: Options, indices: np.ndarray, attempted: Solution, job: Job
) -> Solution:
    def settle(start: int, threads: Threads) -> Solution:
        chosen = indices[start : start + count]
        members, last = batch.chosen(chosen), _from_members(attempted, chosen)
        return job.counted(solve_stacked(diagnose, members, batch.flags, options, threads, last))

    with host_threads() as threads:
        count = chunk_size(batch._replace(size=len(indices)), options, False, threads.size)
        return _joined(threads.share_out(settle, range(0, len(indices), count)))


def _attempt_compiled(batch: Batch, options: Options, job: Job) -> Solution:
    x, flags, host = batch.typical.data.x, batch.flags, job.data.host
    pool, parts, done = _pool(batch, options, job), [], 0
    count = chunk_size(batch, options, pool is not None)
    with jax.enable_x64(wants_x64(host)):
        x = x if flags.data.x else job.on_device(x)
        shared, pool = _in_dtype((replaced(batch.typical, x=x), pool), options.dtype)
        for start in chunk_starts(batch.size, count):
            members = replaced(shared, **_in_dtype(batch.own(start, count, False), options.dtype))
            part = attempt_batch(members, flags, options, pool)
            part = jax.device_get(part) if host else part
            part = part if start == done else _from_members(part, slice(done - start, None))
            parts.append(job.counted(part))
            done = start + count
    return parts[0] if len(parts) == 1 and not host else _joined(parts)


def _pool(batch: Batch, options: Options, job: Job) -> Pool | None:
    if "x" in batch.varying:
        return None
    make = _make_resampled_pool if batch.resampled else make_pool
    job.last_pool = where_data_lie(make, batch.typical, options, job.last_pool)
    return job.last_pool


def _as_promised(options: Options) -> Options:
    """The promised accuracy, and not the last digits of a small fit."""
    return dataclasses.replace(options, tol=options.tol or promised_accuracy(options.dtype))


def _joined(parts: list[Solution]) -> Solution:
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves), *parts)


def _from_members(solution: Solution, index: Any) -> Solution:
    return jax.tree.map(lambda leaf: leaf[index], solution)


def _in_dtype(arrays: Any, dtype: np.dtype) -> Any:
    """The host's solver works in float64 whatever the data are, but a compiled one does not."""
    return jax.tree.map(
        lambda array: cast(array, dtype, host=True) if array.dtype.kind == "f" else array, arrays
    )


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

"""Solve a batch: in compiled chunks where that pays, and one member at a time where not.

A chunk makes only the quick attempt. What it leaves goes to the driver of single fits, so every
verdict other than a plain optimum is the one that `fit` would give.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlogit._experiments.batch import Batch, alone, replaced, wants_x64
from jaxlogit._fit import fit_traced
from jaxlogit._input import Data, cast, is_sparse, is_tracing
from jaxlogit._problem import Inputs, Options, Solution, promised_accuracy
from jaxlogit._request import deliver, make_fit
from jaxlogit._result import Fit
from jaxlogit._route.chunks import chunk_size, chunk_starts, is_plain, worth_compiling
from jaxlogit._route.machine import default_device
from jaxlogit._run.concrete import solve_concrete, where_data_lie
from jaxlogit._run.traced import attempt_batch, batch_axes, members_of
from jaxlogit._solver.pooled import Pool, make_pool
from jaxlogit._status import Status
from jaxlogit._storage.progress import progress_bar
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import Array, is_jax, namespace

_make_resampled_pool = functools.partial(make_pool, resampled=True)
_make_fit_on_device = jax.jit(make_fit, static_argnums=(2, 3))


@dataclasses.dataclass
class Job:
    """What the batches of one call share."""

    data: Data
    advance: Callable[[int], object]  # counts finished fits
    n_batches: int
    last_pool: Pool | None = None

    @functools.cached_property
    def x_on_device(self) -> Array:
        with jax.enable_x64(wants_x64(self.data.host)):
            return self.data.X if is_jax(self.data.X) else jax.device_put(self.data.X)


@contextmanager
def start_job(data: Data, batch_size: int, n_batches: int = 1) -> Iterator[Job]:
    with progress_bar(batch_size * n_batches, desc="Fitting", unit=" fits") as advance:
        yield Job(data, advance, n_batches)


def fit_batch(batch: Batch, inputs: Inputs, options: Options, data: Data) -> Fit:
    """`inputs` gives the penalties of the whole batch."""
    if is_tracing() and not is_sparse(data.X):
        return dataclasses.replace(_fit_traced(batch, options), names=data.names)
    with start_job(data, batch.size) as job:
        solution = solve_batch(batch, options, job)
    return finish(solution, inputs, options, data)


def finish(solution: Solution, inputs: Inputs, options: Options, data: Data) -> Fit:
    penalties = inputs.penalty
    if is_jax(solution.status):
        return _make_fit_on_device(solution, penalties, options, data.names)
    return deliver(make_fit(solution, jax.device_get(penalties), options, data.names), data)


def solve_batch(batch: Batch, options: Options, job: Job) -> Solution:
    """Results that were computed on an accelerator or a mesh stay there."""
    if not worth_compiling(batch, options, job.n_batches):
        return _solve_each(batch, options, np.arange(batch.size), job)
    solution = _attempt_chunks(batch, options, job)
    unsettled = np.flatnonzero(np.asarray(solution.status) == Status.NOT_CONVERGED)
    if not len(unsettled):
        return solution

    def mend(whole: Any, part: np.ndarray) -> Any:
        if is_jax(whole):
            return whole.at[unsettled].set(part.astype(whole.dtype))
        whole[unsettled] = part
        return whole

    return jax.tree.map(mend, solution, _solve_each(batch, options, unsettled, job))


def stack_solutions(solutions: list[Solution]) -> Solution:
    return jax.tree.map(lambda *parts: np.stack(parts), *solutions)


def _solve_each(batch: Batch, options: Options, indices: np.ndarray, job: Job) -> Solution:
    solutions, flags = [], batch.flags
    for index in indices.tolist():
        member = members_of(batch.members(index, 1), flags, 0)
        solutions.append(solve_concrete(*alone(member, options)))
        job.advance(1)
    return stack_solutions(solutions)


def _attempt_chunks(batch: Batch, options: Options, job: Job) -> Solution:
    if options.tol is None:  # the promised accuracy, and not the last digits of a small fit
        options = dataclasses.replace(options, tol=promised_accuracy(options.dtype))
    x, flags, pool, host = batch.typical.data.x, batch.flags, None, job.data.host
    if not flags.data.x:
        x = job.x_on_device
        make = _make_resampled_pool if batch.resampled else make_pool
        pool = job.last_pool = where_data_lie(make, batch.typical, options, job.last_pool)
    precision = functools.partial(jax.enable_x64, wants_x64(host))
    with precision():
        shared, pool = _in_dtype((replaced(batch.typical, x=x), pool), options.dtype)
    devices = x.sharding.device_set if is_jax(x) else {default_device()}
    threaded = len(devices) == 1 and next(iter(devices)).platform == "cpu"

    def attempt(start: int, count: int) -> Solution:
        with precision():  # which is set for each thread
            members = replaced(shared, **_in_dtype(batch.own(start, count), options.dtype))
            solution = attempt_batch(members, flags, options, pool)
            return jax.device_get(solution) if threaded or host else solution

    with _mapper(threaded) as (n_threads, map_):
        count = chunk_size(batch, options, pool is not None, n_threads)
        parts, done = [], 0
        starts = list(chunk_starts(batch.size, count))
        for start, part in zip(starts, map_(lambda at: attempt(at, count), starts), strict=True):
            parts.append(part if start == done else _from_member(part, done - start))
            job.advance(int(np.sum(np.asarray(parts[-1].status) != Status.NOT_CONVERGED)))
            done = start + count
    if len(parts) == 1 and is_jax(parts[0].status):
        return parts[0]
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves), *parts)


@contextmanager
def _mapper(threaded: bool) -> Iterator[tuple[int, Callable[..., Iterator[Solution]]]]:
    """A compiled chunk runs on one CPU core, so several run side by side."""
    if not threaded:
        yield 1, map
        return
    with host_threads() as threads:
        pool = ThreadPoolExecutor(threads.size)
        try:
            yield threads.size, pool.map
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C waits only for the running chunks


def _from_member(solution: Solution, first: int) -> Solution:
    return jax.tree.map(lambda leaf: leaf[first:], solution)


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
        return fit_members(batch.members(0, count))
    starts = np.fromiter(chunk_starts(batch.size, count), np.int32)
    fits = lax.map(lambda start: fit_members(batch.members(start, count)), jnp.asarray(starts))
    chunk = np.arange(batch.size) // count
    return fits[chunk, np.arange(batch.size) - starts[chunk]]

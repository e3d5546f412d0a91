"""Members side by side, a chunk at a time: stacked on NumPy's threads, or compiled."""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from jaxlogit._experiments.batch import Batch, replaced, wants_x64
from jaxlogit._experiments.job import Job
from jaxlogit._input import cast
from jaxlogit._problem import Options, Solution, promised_accuracy
from jaxlogit._route.chunks import chunk_size, is_short
from jaxlogit._route.machine import is_accelerated
from jaxlogit._run.concrete import where_data_lie
from jaxlogit._run.stacked import solve_stacked
from jaxlogit._run.traced import attempt_batch
from jaxlogit._solver.pooled import Pool, make_pool, solve_from_pool
from jaxlogit._solver.strategy import diagnose, solve_well_posed
from jaxlogit._storage.threads import Threads, host_threads
from jaxlogit._xp import is_jax, namespace

_make_resampled_pool = functools.partial(make_pool, resampled=True)


def attempt_stacked(batch: Batch, options: Options, job: Job) -> Solution:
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
        count = chunk_size(batch, options, pool is not None, threads.size, stacked=True)
        return joined(threads.share_out(attempt, range(0, batch.size, count)))


def diagnose_stacked(
    batch: Batch, options: Options, indices: np.ndarray, attempted: Solution, job: Job
) -> Solution:
    def settle(start: int, threads: Threads) -> Solution:
        chosen = indices[start : start + count]
        members, last = batch.chosen(chosen), _from_members(attempted, chosen)
        return job.counted(solve_stacked(diagnose, members, batch.flags, options, threads, last))

    with host_threads() as threads:
        count = chunk_size(
            batch._replace(size=len(indices)), options, False, threads.size, stacked=True
        )
        return joined(threads.share_out(settle, range(0, len(indices), count)))


def attempt_compiled(batch: Batch, options: Options, job: Job) -> Solution:
    x, flags, host = batch.typical.data.x, batch.flags, job.data.host
    pool, options = _pool(batch, options, job), _as_promised(options)
    precision = functools.partial(jax.enable_x64, wants_x64(host))
    with precision():
        x = x if flags.data.x else job.on_device(x)
        shared, pool = _in_dtype((replaced(batch.typical, x=x), pool), options.dtype)
    # A program runs on one core of a CPU, so several run side by side.
    threaded = not is_accelerated(x) and not (is_jax(x) and len(x.sharding.device_set) > 1)

    def attempt(first: int, _: Threads) -> Solution:
        start = min(first, batch.size - count)  # the last reaches back, to keep its shape
        with precision():  # which is set for each thread
            members = replaced(shared, **_in_dtype(batch.own(start, count, False), options.dtype))
            part = attempt_batch(members, flags, options, pool)
            part = jax.device_get(part) if threaded or host else part
        return job.counted(part if start == first else _from_members(part, np.s_[first - start :]))

    with host_threads() if threaded else nullcontext(Threads()) as threads:
        count = chunk_size(batch, options, pool is not None, threads.size)
        parts = threads.share_out(attempt, range(0, batch.size, count))
    return parts[0] if len(parts) == 1 and is_jax(parts[0].status) else joined(parts)


def _pool(batch: Batch, options: Options, job: Job) -> Pool | None:
    if "x" in batch.varying:
        return None
    make = _make_resampled_pool if batch.resampled else make_pool
    job.last_pool = where_data_lie(make, batch.typical, options, job.last_pool)
    return job.last_pool


def _as_promised(options: Options) -> Options:
    """The promised accuracy, and not the last digits of a small fit."""
    return dataclasses.replace(options, tol=options.tol or promised_accuracy(options.dtype))


def joined(parts: list[Solution]) -> Solution:
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves), *parts)


def _from_members(solution: Solution, index: Any) -> Solution:
    return jax.tree.map(lambda leaf: leaf[index], solution)


def _in_dtype(arrays: Any, dtype: np.dtype) -> Any:
    """The host's solver works in float64 whatever the data are, but a compiled one does not."""
    return jax.tree.map(
        lambda array: cast(array, dtype, host=True) if array.dtype.kind == "f" else array, arrays
    )

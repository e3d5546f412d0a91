"""The host driver: solve concrete data where they lie, and look closer only after a failure.

A float32 verdict is never the last word here. Whatever float32 cannot settle is summed again in
float64, block by block.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogit._families.bernoulli import BERNOULLI
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Problem, Solution
from jaxlogit._route.machine import STREAMED_BYTES
from jaxlogit._route.place import choose_place, stays_on_device
from jaxlogit._route.plan import gains_from_screening, is_small, mergeable_columns, spans_rows
from jaxlogit._route.route import Place
from jaxlogit._run.screening import solve_screened
from jaxlogit._run.traced import attempt_one, compiled_task, diagnose_one
from jaxlogit._solver.lone_columns import LoneColumns
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._solver.strategy import solve
from jaxlogit._status import Status
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.streamed import StreamedStorage
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import is_jax


def solve_concrete(inputs: Inputs, options: Options) -> Solution:
    """The solution's arrays are NumPy's, and may be float64 whatever the data are."""
    place, room = choose_place(inputs, options)
    if place is Place.DEVICE:
        return _solve_on_device(inputs, options)
    inputs = to_host(inputs)
    if place is Place.COPY:
        with jax.enable_x64(options.dtype == np.float64):
            return _solve_on_device(_to_device(inputs, options), options)
    with host_problem(inputs, options) as problem:
        if place is Place.STREAM:
            problem = problem._replace(
                rows=StreamedStorage(problem.rows, room, int(min(room / 2, STREAMED_BYTES)))
            )
        return solve_on_host(problem)


def _solve_on_device(inputs: Inputs, options: Options) -> Solution:
    return settle_on_device(inputs, options, attempt_one(inputs, options))


def settle_on_device(inputs: Inputs, options: Options, attempted: Solution) -> Solution:
    solution = jax.device_get(attempted)
    if solution.status != Status.NOT_CONVERGED:
        return solution
    return jax.device_get(diagnose_one(inputs, solution, options))


def solve_on_host(problem: Problem) -> Solution:
    if isinstance(problem.rows, HostStorage) and (basis := _fewer_columns(problem)):
        inputs, options = problem.inputs, problem.options
        reduced, loose = basis.reduced(inputs, options)
        rows = HostStorage(reduced.data, problem.rows.threads)
        solution = basis.expanded(solve(Problem(rows, loose, *reduced[1:])), inputs, options)
        if solution.status != Status.NOT_CONVERGED:
            return solution
    return solve_screened(problem, _solve) if gains_from_screening(problem) else _solve(problem)


def _fewer_columns(problem: Problem) -> RowSpan | LoneColumns | None:
    if spans_rows(problem):
        return RowSpan.of(problem.inputs, problem.options)
    lone = mergeable_columns(problem)
    return None if lone is None else LoneColumns.of(problem.inputs, lone)


def _solve(problem: Problem) -> Solution:
    return solve(problem, _one_class_separated)


def _one_class_separated(problem: Problem, attempted: Solution) -> Solution | None:
    """The usual way for many classes to separate, which binary fits find far sooner."""
    options, columns = problem.options, np.flatnonzero(problem.penalty.unpenalised)
    if (
        not options.family.shape
        or not len(columns)
        or is_small(problem.rows.data.x, options.n_logits)
    ):
        return None
    rows = (
        problem.rows if len(columns) == len(problem.penalty.l2) else problem.rows.columns(columns)
    )
    if not isinstance(rows, HostStorage):
        return None
    binary = Options(BERNOULLI, options.dtype, range(len(columns)), options.intercept)
    for label in np.unique(rows.data.y):
        data = rows.data._replace(y=(rows.data.y == label).astype(np.float64), offset=None)
        found = _solve(
            Problem(HostStorage(data, rows.threads), binary, Penalties(np.zeros(len(columns))))
        )
        if found.status == Status.INVALID_INPUT:
            break
        if found.status == Status.SEPARATED and found.separating.any():
            separating = np.zeros(len(problem.penalty.l2))
            separating[columns] = found.separating
            return attempted._replace(status=found.status, separating=separating)
    return None


@contextmanager
def host_problem(inputs: Inputs, options: Options) -> Iterator[Problem]:
    data = inputs.data
    if issparse(data.x) and not data.x.has_canonical_format:
        data = data._replace(x=data.x.copy())  # SciPy would tidy the caller's matrix in place
        data.x.sum_duplicates()
    if issparse(data.x):  # its products wait for the indices, so float64 costs little
        data = data._replace(x=data.x.astype(np.float64, copy=False))
    if issparse(data.x) or is_small(data.x, options.n_logits):
        data = data.in_float64()
    with host_threads() as threads:
        yield Problem(HostStorage(data, threads), options, *inputs[1:])


def to_host(inputs: Inputs) -> Inputs:
    data = inputs.data.map(lambda part: np.asarray(part) if is_jax(part) else part)
    return Inputs(data, *jax.tree.map(lambda part: np.asarray(part, np.float64), inputs[1:]))


def _to_device(inputs: Inputs, options: Options) -> Inputs:
    rest = jax.tree.map(lambda part: part.astype(options.dtype), inputs[1:])
    return jax.device_put(Inputs(inputs.data.map(np.asarray), *rest))


def where_data_lie[T](
    function: Callable[..., T], inputs: Inputs, options: Options, *args: Any
) -> T:
    """`function(problem, *args)`, for concrete data."""
    if stays_on_device(inputs, options):
        return compiled_task(function, inputs, options, *args)
    with host_problem(to_host(inputs), options) as problem:
        return function(problem, *args)

"""The host driver: solve concrete data where they lie, and look closer only after a failure.

A float32 verdict is never the last word here. Whatever float32 cannot settle is summed again in
float64, block by block.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from scipy.sparse import issparse

from jaxlogit._likelihood import Bernoulli
from jaxlogit._route.place import Route, choose_route
from jaxlogit._route.plan import is_small
from jaxlogit._run.screening import gains_from_screening, solve_screened
from jaxlogit._run.traced import attempt_one, diagnose_one
from jaxlogit._solver.problem import Inputs, Options, Problem, Solution
from jaxlogit._solver.strategy import diagnose, solve_well_posed
from jaxlogit._status import Status
from jaxlogit._storage.contract import Block
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.streamed import StreamedStorage
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import is_jax


def solve_concrete(inputs: Inputs, options: Options) -> Solution:
    """The solution's arrays are NumPy's, and may be float64 whatever the data are."""
    if stays_on_device(inputs, options):
        return _solve_on_device(inputs, options)

    route, room = choose_route(inputs, options)
    inputs = to_host(inputs)
    if route is Route.COPY:
        with jax.enable_x64(options.dtype == np.float64):
            return _solve_on_device(_to_device(inputs, options), options)
    with host_problem(inputs, options) as problem:
        if route is Route.STREAM:
            problem = problem._replace(rows=StreamedStorage(problem.rows, room))
        return solve_on_host(problem)


def _solve_on_device(inputs: Inputs, options: Options) -> Solution:
    return settle_on_device(inputs, options, attempt_one(inputs, options))


def settle_on_device(inputs: Inputs, options: Options, attempted: Solution) -> Solution:
    solution = jax.device_get(attempted)
    if solution.status != Status.NOT_CONVERGED:
        return solution
    return jax.device_get(diagnose_one(inputs, solution, options))


def solve_on_host(problem: Problem) -> Solution:
    return solve_screened(problem, _solve) if gains_from_screening(problem) else _solve(problem)


def _solve(problem: Problem) -> Solution:
    solution = solve_well_posed(problem)
    if solution.status != Status.NOT_CONVERGED:
        return solution
    problem = problem._replace(rows=problem.rows.in_float64())
    return _one_class_separated(problem, solution) or diagnose(problem, solution)


def _one_class_separated(problem: Problem, attempted: Solution) -> Solution | None:
    """The usual way for many classes to separate, which binary fits find far sooner."""
    options, columns = problem.options, np.flatnonzero(problem.unpenalised)
    if not options.likelihood.shape or not len(columns) or _is_small(problem.rows.data, options):
        return None
    rows = problem.rows if len(columns) == len(problem.l2) else problem.rows.columns(columns)
    if not isinstance(rows, HostStorage):
        return None
    binary = Options(Bernoulli(), options.dtype, range(len(columns)), options.intercept)
    for label in np.unique(rows.data.y):
        data = rows.data._replace(y=(rows.data.y == label).astype(np.float64), offset=None)
        found = _solve(Problem(HostStorage(data, rows.threads), binary, np.zeros(len(columns))))
        if found.status == Status.INVALID_INPUT:
            break
        if found.status == Status.SEPARATED and found.separating.any():
            separating = np.zeros(len(problem.l2))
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
    if issparse(data.x) or _is_small(data, options):
        data = data.in_float64()
    with host_threads() as threads:
        yield inputs.problem(HostStorage(data, threads), options)


def stays_on_device(inputs: Inputs, options: Options) -> bool:
    """NumPy reads one CPU device's arrays in place, and small arrays are not worth a GPU."""
    x = inputs.data.x
    if not is_jax(x):
        return False
    first, *others = x.sharding.device_set
    return bool(others) or (first.platform != "cpu" and not _is_small(inputs.data, options))


def to_host(inputs: Inputs) -> Inputs:
    data = inputs.data.map(lambda part: np.asarray(part) if is_jax(part) else part)
    rest = [None if part is None else np.asarray(part, np.float64) for part in inputs[1:]]
    return Inputs(data, *rest)


def _to_device(inputs: Inputs, options: Options) -> Inputs:
    rest = (None if part is None else part.astype(options.dtype) for part in inputs[1:])
    return jax.device_put(Inputs(inputs.data.map(np.asarray), *rest))


def _is_small(data: Block, options: Options) -> bool:
    n, d = data.x.shape
    return is_small(n, math.prod(options.likelihood.shape) * (d + 1))

"""Wide L1 problems on the host: fit a working set of columns, and check the others."""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy.sparse import issparse

from jaxlogit._solver.objective import RUNNING, build_objective
from jaxlogit._solver.problem import Problem, Solution
from jaxlogit._status import Status
from jaxlogit._storage.contract import Block, Totals
from jaxlogit._storage.features import Model

_FIRST_SET = 100
_TOL = 1e-4  # of a working set: the columns outside it need a margin in proportion


def gains_from_screening(problem: Problem) -> bool:
    x = problem.rows.data.x
    n, d = x.shape
    wide = issparse(x) or 10 * d > n or bool(problem.options.likelihood.shape)
    return problem.l1 is not None and d > 2 * _FIRST_SET and wide


def solve_screened(problem: Problem, solve: Callable[[Problem], Solution]) -> Solution:
    """Grow the set until every column outside it stays at 0 at the set's exact optimum.

    The set's fit is within `tol` of that, so by Pinsker's inequality a column's gradient there is
    within `tol / 2` of its norm from the one that is measured.
    """
    problem = problem._replace(rows=problem.rows.in_float64())
    objective, options, d = build_objective(problem), problem.options, len(problem.l2)
    tol = min(options.tol or _TOL, _TOL)
    squares = objective.rows.reduce(_squares, objective.model)["squares"]
    threshold = problem.l1 * objective.unit - tol / 2 * np.sqrt(squares[1:])
    theta = objective.null if problem.init is None else objective.from_caller(problem.init)
    chosen = (problem.l1 == 0) | theta.reshape(-1, d + 1)[:, 1:].any(axis=0)
    solution = None
    while True:
        point = objective.evaluate(theta)
        if objective.status != RUNNING or not np.isfinite(point.value):
            return solve(problem)  # which says what is wrong
        pull = abs(point.gradient).reshape(-1, d + 1).max(axis=0)[1:]
        excess = np.where(chosen, 0, np.maximum(pull - threshold, 0))
        if solution is not None and not excess.any():
            return solution
        worst = np.argsort(-excess)[: max(_FIRST_SET, chosen.sum())]
        chosen[worst[excess[worst] > 0]] = True

        columns, spent = np.flatnonzero(chosen), 0 if solution is None else solution.n_steps
        part = problem._replace(init=objective.to_caller(theta)).columns(columns)
        part_options = dataclasses.replace(
            options,
            tol=tol,
            unpenalised_columns=tuple(np.flatnonzero(part.unpenalised).tolist()),
            max_steps=None if options.max_steps is None else options.max_steps - int(spent),
        )
        solution = _widened(solve(part._replace(options=part_options)), columns, d)
        solution = solution._replace(n_steps=solution.n_steps + spent)
        if solution.status != Status.CONVERGED:
            return solution
        theta = objective.from_caller(solution.theta)


def _squares(block: Block, model: Model) -> Totals:
    return {"squares": model.features(block).squares(model.weighted(block, np.ones_like(block.y)))}


def _widened(solution: Solution, columns: np.ndarray, d: int) -> Solution:
    def scatter(values: np.ndarray, positions: np.ndarray, size: int) -> np.ndarray:
        whole = np.zeros((*values.shape[:-1], size), values.dtype)
        whole[..., positions] = values
        return whole

    return solution._replace(
        theta=scatter(solution.theta, np.r_[0, columns + 1], d + 1),
        aliased=scatter(solution.aliased, columns, d),
        separating=scatter(solution.separating, columns, d),
    )

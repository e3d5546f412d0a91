"""Wide L1 problems on the host: fit a working set of columns, and check the others."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import Problem, Solution
from jaxlogit._route.machine import WORKING_SET
from jaxlogit._route.plan import gains_from_smoothing, make_plan
from jaxlogit._solver.objective import RUNNING, build_objective
from jaxlogit._status import Status
from jaxlogit._storage.protocol import Block, Totals

_TOL = 1e-4  # of a working set: the columns outside it need a margin in proportion


def solve_screened(problem: Problem, solve: Callable[[Problem], Solution]) -> Solution:
    """Grow the set until every column outside it stays at 0 at the set's exact optimum.

    The set's fit is within `tol` of that, so by Pinsker's inequality a column's gradient there is
    within `tol / 2` of its norm from the one that is measured.
    """
    problem = problem.in_float64()
    objective, options, d = build_objective(problem), problem.options, len(problem.penalty.l2)
    tol = min(options.tol or _TOL, _TOL)
    squares = objective.rows.reduce(_squares, objective.predictor)["squares"]
    margin = objective.per_parameter(tol / 2 * np.sqrt(squares))
    theta = objective.null if problem.init is None else objective.from_caller(problem.init)
    chosen = (problem.penalty.steepness == 0) | theta.reshape(-1, d + 1)[:, 1:].any(axis=0)
    solution = None
    while True:
        point = objective.evaluate(theta)
        if objective.status != RUNNING or not np.isfinite(point.value):
            return solve(problem)  # which says what is wrong
        left, right = objective.penalty.slopes(theta)
        excess = np.maximum(left + point.gradient, -point.gradient - right) + margin
        excess = np.where(chosen, 0, excess.reshape(-1, d + 1).max(axis=0, initial=0)[1:])
        if solution is not None and not excess.any():
            return solution
        wanted = np.flatnonzero(excess)
        added = wanted[np.argsort(-excess[wanted])[: max(WORKING_SET, chosen.sum())]]
        chosen[added] = True
        crowded = len(added) < len(wanted) and 3 * min(chosen.sum(), len(problem.rows.data.y)) > d
        if crowded and gains_from_smoothing(problem, make_plan(problem)):
            chosen[:] = True  # which it would soon come to

        columns, spent = np.flatnonzero(chosen), 0 if solution is None else solution.n_steps
        part = problem._replace(init=objective.to_caller(theta)).columns(columns)
        part_options = dataclasses.replace(
            options,
            tol=tol,
            unpenalised_columns=tuple(np.flatnonzero(part.penalty.unpenalised).tolist()),
            max_steps=None if options.max_steps is None else options.max_steps - int(spent),
        )
        part = part._replace(options=part_options)
        if 2 * len(added) >= WORKING_SET and gains_from_smoothing(part, make_plan(part)):
            part = part._replace(init=None)  # too far from the optimum for an active set
        solution = _widened(solve(part), columns, d)
        solution = solution._replace(n_steps=solution.n_steps + spent)
        if solution.status != Status.CONVERGED:
            return solution
        theta = objective.from_caller(solution.theta)


def _squares(block: Block, predictor: Predictor) -> Totals:
    return {
        "squares": predictor.design(block).squares(predictor.weighted(block, np.ones_like(block.y)))
    }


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

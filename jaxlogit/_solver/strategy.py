"""The order in which the methods are tried.

`solve_well_posed` is quick, and converges only where the problem is plainly that. Whatever it
leaves goes to `diagnose`, which finds dependent columns, proves separation, and solves
ill-conditioned problems. Drivers run the second in float64, and most fits never pay for it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlogit._problem import Problem, Solution
from jaxlogit._route.machine import CHEAP_TERMS
from jaxlogit._route.plan import (
    Plan,
    affords_exact_steps,
    gains_from_smoothing,
    make_plan,
    patient_plan,
)
from jaxlogit._route.route import Method
from jaxlogit._solver import reductions
from jaxlogit._solver.descent import Outcome, descend, own_proof
from jaxlogit._solver.exact import Exact
from jaxlogit._solver.minimise import minimise, minimise_from_sample
from jaxlogit._solver.objective import RUNNING, Objective, build_objective
from jaxlogit._solver.rank import about_medians, aliased_columns, recentred
from jaxlogit._solver.separation import CertifiedNewton
from jaxlogit._solver.smoothing import smoothed_optimum
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed

_NEWTON_STEPS = 16
_HOPEFUL_ROUNDS = 4
_EXACT_STEPS = 1000  # heavy tails near separation can take hundreds
_LAST_RESORT_STEPS = 5000
_KINK_EFFORT = 4  # times the steps, to find which parameters rest on kinks


def solve_well_posed(problem: Problem) -> Solution:
    objective, plan = prepare(problem)
    theta = objective.null if problem.init is None else objective.from_caller(problem.init)
    budget = first_budget(problem, objective, plan)
    if problem.init is None and gains_from_smoothing(problem, plan):
        theta = smoothed_optimum(objective, plan.target, budget)
    if plan.stride == 1:
        outcome = minimise(objective, plan, theta, budget, quick=True)
    else:
        outcome = minimise_from_sample(objective, plan, theta, budget, problem.init is None)
    return to_solution(objective, outcome)


def diagnose(problem: Problem, attempted: Solution) -> Solution:
    """Settle a problem that `solve_well_posed` left as NOT_CONVERGED."""
    objective, plan = prepare(problem)
    xp, options = objective.xp, problem.options
    invalid = problem.rows.reduce(reductions.non_finite)["max_invalid"] > 0
    unchecked = problem.penalty.unpenalised & ~np.isin(
        np.arange(len(problem.penalty.l2)), options.unpenalised_columns
    )
    status = xp.where(invalid | unchecked.any(), Status.INVALID_INPUT, attempted.status)
    solution = attempted._replace(status=_status(status))

    # Exact steps on the whole problem test for separation as they go. Other methods cannot.
    exact, soon = affords_exact_steps(problem, plan)
    certify = soon and problem.penalty.smooth
    if options.unpenalised_columns and not certify:
        solution = _if_unsettled(
            problem, solution, lambda last: _diagnose_unpenalised(problem, last)
        )
    if plan.method is not Method.NEWTON:
        solution = _if_unsettled(
            problem,
            solution,
            lambda last: _solve_patiently(problem, objective, plan, last, certify),
        )
    if not exact:
        return solution
    finish = _solve_certified if options.unpenalised_columns and certify else _solve_exactly
    return _if_unsettled(problem, solution, lambda last: finish(problem, objective, plan, last))


def solve(problem: Problem, shortcut: Callable[..., Solution | None] | None = None) -> Solution:
    """Both stages, where float64 is to be had. `shortcut` may give a verdict between them."""
    first = solve_well_posed(problem)

    def look_closer() -> Solution:
        wide = problem.in_float64() if problem.rows.xp is np else problem
        return (shortcut and shortcut(wide, first)) or diagnose(wide, first)

    return if_needed(first.status == Status.NOT_CONVERGED, look_closer, first)


def unsolved(problem: Problem) -> Solution:
    """What `diagnose` needs to start from `problem.init`, with no attempt before it."""
    objective = build_objective(problem)
    xp, point = objective.xp, objective.evaluate(objective.from_caller(problem.init))
    status = xp.int32(Status.NOT_CONVERGED)
    return to_solution(objective, Outcome(point.theta, point.value, status, xp.int32(0)))


def prepare(problem: Problem) -> tuple[Objective, Plan]:
    objective = build_objective(problem)
    share = objective.rarest_share
    return objective, make_plan(problem, float(share) if objective.xp is np and share > 0 else 0.5)


def first_budget(problem: Problem, objective: Objective, plan: Plan) -> Array:
    """The steps of the first attempt: none where no proof could end it."""
    budget = (
        _NEWTON_STEPS if plan.method is Method.NEWTON else _HOPEFUL_ROUNDS * plan.refresh_interval
    )
    if not problem.penalty.smooth and plan.method in (Method.DIAGONAL, Method.NEWTON):
        budget *= _KINK_EFFORT
    hopeful = objective.status == RUNNING
    if plan.method in (Method.DIAGONAL, Method.KRONECKER) and not plan.needs_hessian:
        hopeful &= ~problem.penalty.unpenalised.any()  # these see neither dependence nor separation
    return objective.xp.where(hopeful, min(budget, _steps_left(problem, 0)), 0)


def to_solution(objective: Objective, outcome: Outcome, spent: Array = 0) -> Solution:
    xp, centre = objective.xp, objective.predictor.centre
    status = xp.where(outcome.status < 0, Status.NOT_CONVERGED, outcome.status)
    return Solution(
        theta=objective.to_caller(objective.penalty.confine(outcome.theta)),
        status=_status(xp.where(objective.status == RUNNING, status, objective.status)),
        objective=outcome.value / objective.unit,
        n_steps=(outcome.n_steps + spent).astype(np.int32),
        aliased=xp.zeros(len(centre), bool),
        separating=xp.zeros_like(centre),
    )


def _solve_patiently(
    problem: Problem, objective: Objective, plan: Plan, last: Solution, certify: bool
) -> Solution:
    """Go on from `last` with the best curvature short of exact steps."""
    xp, size = objective.xp, len(objective.null)
    plan = patient_plan(problem, plan, size)
    budget: Array = _LAST_RESORT_STEPS * (1 if problem.penalty.smooth else _KINK_EFFORT)
    if plan.method is Method.FULL and problem.penalty.convex:
        budget = _HOPEFUL_ROUNDS * plan.refresh_interval
    elif certify:
        patient = size > CHEAP_TERMS and ~problem.penalty.unpenalised.any()
        budget = xp.where(
            patient,
            budget,
            xp.minimum(first_budget(problem, objective, plan), plan.refresh_interval),
        )
    budget = xp.minimum(budget, _steps_left(problem, last.n_steps))
    objective = about_medians(objective).without(last.aliased)
    outcome = minimise(objective, plan, _better_start(objective, last), budget, quick=False)
    return to_solution(objective, outcome, last.n_steps)._replace(aliased=last.aliased)


def _solve_exactly(problem: Problem, objective: Objective, plan: Plan, last: Solution) -> Solution:
    """For a problem that is known to have an optimum."""
    objective, scale = recentred(objective.without(last.aliased))
    rule, budget = Exact.start(objective, scale), _steps_left(problem, last.n_steps, _EXACT_STEPS)
    theta = _better_start(objective, last)
    outcome, _ = descend(objective, plan.target, rule, own_proof, theta, budget)
    return to_solution(objective, outcome, last.n_steps)._replace(aliased=last.aliased)


def _better_start(objective: Objective, last: Solution) -> Array:
    """The last iterate, unless a bad `init` or an aliased column leaves it worse than a guess."""
    theta, n = objective.from_caller(last.theta), len(objective.rows.data.y)
    value = objective.point(theta, objective.sweep(reductions.gradient, theta)).value
    return objective.xp.where(value < n * np.log(objective.n_logits + 1), theta, objective.null)


def _diagnose_unpenalised(problem: Problem, last: Solution) -> Solution:
    """Mark `last` with the aliased columns, and with any verdict of separation.

    The penalised columns can neither alias nor separate, so the others are judged without them.
    """
    xp, d, columns = (
        problem.rows.xp,
        len(problem.penalty.l2),
        np.asarray(problem.options.unpenalised_columns, int),
    )
    part = problem if len(columns) == d else problem.columns(columns)
    options = dataclasses.replace(part.options, max_steps=None, tol=None)
    part = part._replace(options=options, penalty=part.penalty.for_diagnosis())

    def spread(values: Array) -> Array:
        positions = np.searchsorted(columns, np.arange(d)) % len(columns)
        return xp.where(
            np.isin(np.arange(d), columns), values[positions], xp.zeros((), values.dtype)
        )

    def examine() -> Solution:
        objective, plan = prepare(part)
        objective = objective.without(part.penalty.l2 > 0)
        if not part.penalty.convex:
            return last._replace(aliased=spread(aliased_columns(*recentred(objective))))
        found = _solve_certified(part, objective, plan, last._replace(n_steps=xp.int32(0)))
        status = xp.where(found.status == Status.SEPARATED, found.status, last.status)
        return last._replace(
            status=status, aliased=spread(found.aliased), separating=spread(found.separating)
        )

    return if_needed((part.penalty.l2 == 0).any(), examine, last)


def _solve_certified(
    problem: Problem, objective: Objective, plan: Plan, last: Solution
) -> Solution:
    xp, spent = objective.xp, last.n_steps
    robust, scale = recentred(objective)
    aliased = aliased_columns(robust, scale)
    robust = robust.without(aliased)

    def certified() -> Solution:
        budget, rule = (
            _steps_left(problem, spent, _EXACT_STEPS),
            CertifiedNewton.start(robust, scale),
        )
        outcome, rule = descend(robust, plan.target, rule, own_proof, robust.null, budget)
        stalled = (outcome.status == Status.NOT_CONVERGED) & rule.suspect.any()
        stalled &= (outcome.n_steps < budget) | (budget >= _EXACT_STEPS)
        outcome = outcome._replace(status=xp.where(stalled, Status.SEPARATED, outcome.status))
        solution = to_solution(robust, outcome, spent)
        return solution._replace(separating=_column_shares(robust, rule.suspect))

    solution = None
    if xp is np and aliased.any() and plan.method is not Method.NEWTON:
        # Dependent columns were probably the only trouble. Not worth compiling a second time.
        reduced = objective.without(aliased)
        budget = min(first_budget(problem, objective, plan), _steps_left(problem, spent))
        solution = to_solution(reduced, minimise(reduced, plan, reduced.null, budget, True), spent)
    if solution is None or solution.status != Status.CONVERGED:
        solution = certified()
    return solution._replace(aliased=aliased)


def _column_shares(objective: Objective, direction: Array) -> Array:
    by_class = direction.reshape(objective.n_logits, -1)[:, 1:]
    return abs(by_class).max(axis=0)


def _if_unsettled(
    problem: Problem, solution: Solution, go_on: Callable[[Solution], Solution]
) -> Solution:
    unsettled = solution.status == Status.NOT_CONVERGED
    unsettled &= _steps_left(problem, solution.n_steps) > 0
    return if_needed(unsettled, lambda: go_on(solution), solution)


def _steps_left(problem: Problem, spent: Array, default: Array = 2**30) -> Array:
    max_steps = problem.options.max_steps
    return default if max_steps is None else max_steps - spent


def _status(status: Array) -> Array:
    return status.astype(np.int32)

"""The order in which the methods are tried.

`solve_well_posed` is quick, and converges only where the problem is plainly that. Whatever it
leaves goes to `diagnose`, which finds dependent columns, proves separation, and solves
ill-conditioned problems. Drivers run the second in float64, and most fits never pay for it.
"""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from jaxlogit._problem import Problem, Solution
from jaxlogit._route.machine import CHEAP_TERMS
from jaxlogit._route.plan import (
    Plan,
    affords_exact_steps,
    factored_patience,
    full_plan,
    gains_from_smoothing,
    hard_rows,
    is_host,
    make_plan,
    patient_plan,
)
from jaxlogit._route.route import Method
from jaxlogit._solver import reductions, suspects
from jaxlogit._solver.absorbed import minimise_absorbed
from jaxlogit._solver.descent import Outcome, descend, own_proof
from jaxlogit._solver.exact import Exact
from jaxlogit._solver.minimise import minimise, minimise_from_sample
from jaxlogit._solver.objective import RUNNING, Objective, build_objective
from jaxlogit._solver.rank import about_medians, aliased_columns, recentred
from jaxlogit._solver.separation import certify
from jaxlogit._solver.smoothing import smoothed_optimum
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed

_NEWTON_STEPS = 16
_HOPEFUL_ROUNDS = 4
_UNPENALISED_STEPS = 45  # on two Hessians. A fit that needs more is probably separated
_EXACT_STEPS = 1000
_LAST_RESORT_STEPS = 5000
_UNDECIDED = -1  # whether an optimum exists. It ends as NOT_CONVERGED, with no further stage
_KINK_EFFORT = 4  # times the steps, to find which parameters rest on kinks


def solve_well_posed(problem: Problem, aliased: Array | None = None) -> Solution:
    objective, plan = prepare(problem)
    if aliased is not None:
        objective = objective.without(aliased)
    theta = objective.null if problem.init is None else objective.from_caller(problem.init)
    budget = first_budget(problem, objective, plan)
    if problem.init is None and gains_from_smoothing(problem, plan):
        theta = smoothed_optimum(objective, plan.target, budget)
    if plan.stride == 1:
        outcome = _minimise(objective, plan, theta, budget, quick=True)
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
    for stage in _stages(problem, objective, plan):
        unsettled = solution.status == Status.NOT_CONVERGED
        unsettled &= _steps_left(problem, solution.n_steps) > 0
        solution = if_needed(unsettled, partial(stage, solution), solution)
    status = xp.where(solution.status == _UNDECIDED, Status.NOT_CONVERGED, solution.status)
    return solution._replace(status=_status(status))


def _stages(
    problem: Problem, objective: Objective, plan: Plan
) -> Iterator[Callable[[Solution], Solution]]:
    """Each goes on from the last, until one gives a verdict."""
    doubtful, host = len(problem.options.unpenalised_columns), is_host(problem)
    exact, soon = affords_exact_steps(problem, plan)
    soon &= problem.penalty.smooth
    if host and problem.penalty.unpenalised.any():
        yield partial(_try_suspects, problem)
    patiently, full = partial(_solve_patiently, problem, objective), full_plan(problem, plan)
    if full and doubtful and not first_budget(problem, objective, plan):
        # Once an optimum is known to exist, the first attempt can be made after all.
        yield partial(_diagnose_unpenalised, problem)
        yield partial(patiently, plan, factored_patience(problem, plan))
        doubtful = 0
    if full:
        yield partial(patiently, full, _HOPEFUL_ROUNDS * full.refresh_interval)
    # Patience is long where exact steps are dear, and must not be spent on separated data.
    if doubtful and not soon:
        yield partial(_diagnose_unpenalised, problem)
    if plan.method is not Method.NEWTON and not (full and soon):
        patient = patient_plan(problem, plan)
        yield partial(patiently, patient, _patience(problem, objective, patient, soon))
    if doubtful and soon:
        # Exact steps on the whole problem can test for separation as they go, with less to compile.
        if not host or doubtful == len(problem.penalty.l2):
            yield partial(_solve_certified, problem, objective, plan)
            return
        yield partial(_diagnose_unpenalised, problem)
    if exact:
        yield partial(_solve_exactly, problem, objective, plan)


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
    newton = plan.method is Method.NEWTON or plan.levels
    budget: float = _NEWTON_STEPS if newton else _HOPEFUL_ROUNDS * plan.refresh_interval
    if not problem.penalty.smooth and plan.method in (Method.DIAGONAL, Method.NEWTON):
        budget *= _KINK_EFFORT
    budget = min(budget, factored_patience(problem, plan))
    plain = problem.penalty.smooth and problem.penalty.convex and plan.method is Method.FULL
    if plain and is_host(problem) and problem.penalty.unpenalised.all():
        budget = min(budget, _UNPENALISED_STEPS)
    hopeful = objective.status == RUNNING
    if plan.method in (Method.DIAGONAL, Method.KRONECKER) and not (plan.needs_hessian or newton):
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


def _minimise(
    objective: Objective, plan: Plan, theta: Array, budget: Array, quick: bool
) -> Outcome:
    if plan.levels and not objective.predictor.centre[plan.levels].any():
        return minimise_absorbed(objective, plan.target, plan.levels, theta, budget)
    return minimise(objective, plan, theta, budget, quick)


def _try_suspects(problem: Problem, last: Solution) -> Solution:
    """Settle `last`, if one of the usual faults is to blame."""
    part, columns, spread = _unpenalised_part(problem)
    objective, plan = prepare(part)

    def separated(shares: Array) -> Solution:
        return last._replace(status=np.int32(Status.SEPARATED), separating=spread(shares))

    if problem.penalty.convex and (lone := suspects.lone_separators(objective)).any():
        return separated(lone.astype(float))
    if (aliased := suspects.plainly_aliased(objective, plan.stride, plan.levels)).any():
        objective, spent = objective.without(aliased), last.n_steps
        options = dataclasses.replace(problem.options, max_steps=int(_steps_left(problem, spent)))
        last = solve_well_posed(problem._replace(options=options), spread(aliased))
        last = last._replace(aliased=spread(aliased), n_steps=last.n_steps + spent)
    if last.status != Status.NOT_CONVERGED or not problem.penalty.convex:
        return last
    theta = objective.from_caller(last.theta[..., np.r_[0, columns + 1]])
    if plan.levels:
        direction = suspects.separation_of_levels(objective, plan.target, theta, plan.levels)
    elif size := hard_rows(part):
        direction = suspects.separation_on_hard_rows(objective, plan.target, theta, size)
    else:
        direction = suspects.separation_by_iterate(objective, theta)
    return last if direction is None else separated(_column_shares(objective, direction))


def _patience(problem: Problem, objective: Objective, plan: Plan, exact_soon: bool) -> Array:
    """The steps to take before turning to exact ones."""
    if plan.method is Method.FULL and problem.penalty.convex:
        return _HOPEFUL_ROUNDS * plan.refresh_interval
    most = _LAST_RESORT_STEPS * (1 if problem.penalty.smooth else _KINK_EFFORT)
    if not exact_soon:
        return most
    few = objective.xp.minimum(first_budget(problem, objective, plan), plan.refresh_interval)
    patient = len(objective.null) > CHEAP_TERMS and ~problem.penalty.unpenalised.any()
    return objective.xp.where(patient, most, few)


def _solve_patiently(
    problem: Problem, objective: Objective, plan: Plan, budget: Array, last: Solution
) -> Solution:
    """Go on from `last` with the best curvature short of exact steps."""
    budget = objective.xp.minimum(budget, _steps_left(problem, last.n_steps))
    objective = about_medians(objective).without(last.aliased)
    outcome = _minimise(objective, plan, _better_start(objective, last), budget, quick=False)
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


def _unpenalised_part(problem: Problem) -> tuple[Problem, np.ndarray, Callable[[Array], Array]]:
    """Penalised columns can neither alias nor separate, so the others are judged without them.

    Also returns which those are, and a function that spreads their values over all columns.
    """
    xp, d, options = problem.rows.xp, len(problem.penalty.l2), problem.options
    columns = np.asarray(options.unpenalised_columns, int)
    if xp is np:  # the options speak for every member of a batch
        columns = np.flatnonzero(problem.penalty.unpenalised)
    part = problem if len(columns) == d else problem.columns(columns)
    options = dataclasses.replace(
        options, unpenalised_columns=range(len(columns)), max_steps=None, tol=None
    )

    def spread(values: Array) -> Array:
        chosen = values[np.searchsorted(columns, np.arange(d)) % len(columns)]
        return xp.where(np.isin(np.arange(d), columns), chosen, xp.zeros((), values.dtype))

    return part._replace(options=options, penalty=part.penalty.for_diagnosis()), columns, spread


def _diagnose_unpenalised(problem: Problem, last: Solution) -> Solution:
    """Mark `last` with the aliased columns, and end it unless an optimum is proved to exist."""
    xp, (part, columns, spread) = problem.rows.xp, _unpenalised_part(problem)

    def examine() -> Solution:
        objective, plan = prepare(part)
        objective = objective.without(part.penalty.l2 > 0)
        if not part.penalty.convex:
            return last._replace(aliased=spread(aliased_columns(*recentred(objective))))
        start = last._replace(n_steps=xp.int32(0), aliased=last.aliased[columns])
        untried = xp is np and len(columns) < len(last.aliased)
        if untried and solve_well_posed(part, start.aliased).status == Status.CONVERGED:
            return last
        found = _solve_certified(part, objective, plan, start)
        status = xp.where(found.status == Status.SEPARATED, found.status, _UNDECIDED)
        status = xp.where(found.status == Status.CONVERGED, last.status, status)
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
        budget = _steps_left(problem, spent, _EXACT_STEPS)
        outcome, suspect = certify(robust, plan.target, scale, robust.null, budget)
        stalled = (outcome.status == Status.NOT_CONVERGED) & suspect.any()
        stalled &= (outcome.n_steps < budget) | (budget >= _EXACT_STEPS)
        outcome = outcome._replace(status=xp.where(stalled, Status.SEPARATED, outcome.status))
        solution = to_solution(robust, outcome, spent)
        return solution._replace(separating=_column_shares(robust, suspect))

    solution = None
    if xp is np and (aliased != last.aliased).any() and plan.method is not Method.NEWTON:
        # Dependent columns were probably the only trouble. Not worth compiling a second time.
        reduced = objective.without(aliased)
        budget = min(first_budget(problem, objective, plan), _steps_left(problem, spent))
        solution = to_solution(reduced, _minimise(reduced, plan, reduced.null, budget, True), spent)
    if solution is None or solution.status != Status.CONVERGED:
        solution = certified()
    return solution._replace(aliased=aliased)


def _column_shares(objective: Objective, direction: Array) -> Array:
    by_class = direction.reshape(objective.n_logits, -1)[:, 1:]
    return abs(by_class).max(axis=0)


def _steps_left(problem: Problem, spent: Array, default: Array = 2**30) -> Array:
    max_steps = problem.options.max_steps
    return default if max_steps is None else max_steps - spent


def _status(status: Array) -> Array:
    return status.astype(np.int32)

"""The order in which the guides are tried.

`attempt` is quick and optimistic, and converges only where the problem is plainly well posed.
Whatever it leaves goes to `investigate`, which finds dependent columns, proves separation, and
solves ill-conditioned problems. Drivers run the two apart, so most fits never pay for the second.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlogit._solver.curvature import Full, confirmed, full_curvature
from jaxlogit._solver.descent import Guide, Outcome, descend
from jaxlogit._solver.factored import diagonal_curvature, kronecker_curvature
from jaxlogit._solver.guides import Newton, Proximal, QuasiNewton
from jaxlogit._solver.objective import RUNNING, Objective, build_objective
from jaxlogit._solver.plan import MOST_SOFTMAX_TERMS, Method, Plan, make_plan
from jaxlogit._solver.problem import Problem, Solution
from jaxlogit._solver.rank import aliased_columns, recentred
from jaxlogit._solver.separation import Wary
from jaxlogit._solver.stopping import Target, start_progress
from jaxlogit._status import Status
from jaxlogit._sweeps import reductions
from jaxlogit._xp import Array, branch, is_jax, loop

_NEWTON_STEPS = 16
_HOPEFUL_ROUNDS = 4
_WARY_STEPS = 200
_LAST_RESORT_STEPS = 5000
_LASSO_EFFORT = 4  # times the steps, for it must also find its zeros
_MOST_WARY_TERMS = 1024  # of a penalised softmax, which has a cheaper way to its optimum


def attempt(problem: Problem) -> Solution:
    objective, plan = prepare(problem)
    theta = objective.null if problem.init is None else objective.from_caller(problem.init)
    budget = first_budget(problem, objective, plan)
    if plan.stride == 1:
        outcome = _minimise(objective, plan, theta, budget, rough=True)
    else:
        outcome = _minimise_from_sample(objective, plan, theta, budget, problem.init is None)
    return to_solution(objective, outcome)


def investigate(problem: Problem, attempted: Solution) -> Solution:
    """Settle a problem that `attempt` left as NOT_CONVERGED."""
    objective, plan = prepare(problem)
    xp, spent = objective.xp, attempted.n_steps
    invalid = problem.rows.reduce(reductions.non_finite)["max_invalid"] > 0
    solution = attempted._replace(
        status=_status(xp.where(invalid, Status.INVALID_INPUT, attempted.status))
    )

    def on_all_rows() -> Solution:
        theta = objective.from_caller(attempted.theta)
        budget = xp.minimum(first_budget(problem, objective, plan), _steps_left(problem, spent))
        return to_solution(objective, _minimise(objective, plan, theta, budget, rough=False), spent)

    used_sample = plan.method is Method.FULL or _needs_hessian(objective, plan)
    if used_sample or problem.options.dtype != problem.rows.data.y.dtype:
        solution = _if_unsettled(problem, solution, on_all_rows)
    return _if_unsettled(problem, solution, lambda: _diagnose(problem, objective, plan, solution))


def prepare(problem: Problem) -> tuple[Objective, Plan]:
    objective = build_objective(problem)
    share = objective.rarest_share
    return objective, make_plan(problem, 0.5 if is_jax(share) or not share > 0 else float(share))


def first_budget(problem: Problem, objective: Objective, plan: Plan) -> Array:
    """The steps that optimism gets: none where its convergence would prove nothing."""
    budget = _NEWTON_STEPS if plan.method is Method.NEWTON else _HOPEFUL_ROUNDS * plan.patience
    if problem.l1 is not None and plan.method is Method.DIAGONAL:
        budget *= _LASSO_EFFORT
    hopeful = objective.status == RUNNING
    factored = plan.method in (Method.DIAGONAL, Method.KRONECKER)
    if problem.l1 is not None or (factored and not _needs_hessian(objective, plan)):
        hopeful &= ~problem.unpenalised.any()  # these see neither dependence nor separation
    return objective.xp.where(hopeful, min(budget, _steps_left(problem, 0)), 0)


def to_solution(objective: Objective, outcome: Outcome, spent: Array = 0) -> Solution:
    xp, centre = objective.xp, objective.model.centre
    return Solution(
        theta=objective.to_caller(outcome.theta),
        status=_status(xp.where(objective.status == RUNNING, outcome.status, objective.status)),
        objective=outcome.value / objective.unit,
        n_steps=(outcome.n_steps + spent).astype(np.int32),
        aliased=xp.zeros(len(centre), bool),
        separating=xp.zeros_like(centre),
    )


def make_target(objective: Objective, tol: float, reach: Array) -> Target:
    return Target(objective.xp.asarray(tol, reach.dtype), reach)


def guide_from_hessian(
    objective: Objective,
    target: Target,
    theta: Array,
    hessian: Array,
    rough: bool,
    ratio: Array = 1,
) -> Guide:
    """The objective's own Hessian is about `ratio * hessian`."""
    progress = start_progress(objective, target, theta)
    if objective.l1 is not None:
        return Proximal(progress, ratio * hessian)
    guide = QuasiNewton.start(objective, progress, full_curvature(objective, hessian, rough))
    return guide._replace(scale=guide.scale / ratio)


def _measured_guide(
    objective: Objective, plan: Plan, target: Target, theta: Array, rough: bool
) -> Guide:
    if plan.method is Method.FULL:
        rough = rough and not objective.options.firth
        guide = guide_from_hessian(objective, target, theta, objective.hessian(theta, rough), rough)
        doubtful = rough and objective.rows.accelerated and objective.options.suspects
        if doubtful and isinstance(guide, QuasiNewton) and isinstance(guide.curvature, Full):
            guide = guide._replace(curvature=confirmed(objective, theta, guide.curvature))
        return guide
    progress = start_progress(objective, target, theta)
    if plan.method is Method.KRONECKER:
        return QuasiNewton.start(objective, progress, kronecker_curvature(objective, theta))
    return QuasiNewton.start(objective, progress, diagonal_curvature(objective, theta, not rough))


def _minimise(
    objective: Objective, plan: Plan, theta: Array, budget: Array, rough: bool
) -> Outcome:
    """Descend on all rows, measuring the curvature again whenever patience runs out."""
    xp, target = objective.xp, make_target(objective, plan.tol, objective.reach())
    if plan.method is Method.NEWTON:
        return descend(objective, Newton(target), theta, budget)[0]

    def round_(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        last = state[0]
        # A trace cannot change its method in a loop, and leaves this to `investigate`.
        slow = xp is np and plan.method is Method.DIAGONAL and last.n_steps > 40
        guide = _measured_guide(objective, plan, target, last.theta, rough and not slow)
        # The curvature at the start says little about that at the optimum.
        patience = xp.where(last.n_steps == 0, 5, xp.minimum(plan.patience, 4 * last.n_steps + 20))
        steps = xp.minimum(patience, budget - last.n_steps)
        outcome, _ = descend(objective, guide, last.theta, steps)
        stuck = outcome.n_steps == 0
        return outcome._replace(n_steps=last.n_steps + outcome.n_steps), stuck

    def unfinished(state: tuple[Outcome, Array]) -> Array:
        return (state[0].status != Status.CONVERGED) & (state[0].n_steps < budget) & ~state[1]

    start = Outcome(theta, theta[0] * np.nan, xp.int32(Status.NOT_CONVERGED), xp.int32(0))
    outcome = loop(unfinished, round_, (start, xp.asarray(False)))[0]
    if not _needs_hessian(objective, plan):
        return outcome
    unpenalised = objective.unpenalised.reshape(objective.shape)[:, 1:].any()
    proven = branch(
        (outcome.status == Status.CONVERGED) & unpenalised,
        lambda: _is_at_rest(objective, target, outcome.theta, on_sample=rough),
        lambda: xp.asarray(True),
    )
    return outcome._replace(status=_status(xp.where(proven, outcome.status, Status.NOT_CONVERGED)))


def _needs_hessian(objective: Objective, plan: Plan) -> bool:
    """A Kronecker curvature cannot see that a level lacks one class, and would seem to converge."""
    all_suspect = len(objective.options.suspects) == len(objective.model.centre)
    return plan.method is Method.KRONECKER and all_suspect


def _is_at_rest(objective: Objective, target: Target, theta: Array, on_sample: bool) -> Array:
    """Under separation a Newton step moves some logit by 1, or on a sample by 1 / stride."""
    rows_a_term = len(objective.rows.data.y) // objective.shape[-1]
    stride = min(max(rows_a_term // 16, 1), 16) if on_sample else 1
    hessian = objective.sample(stride).hessian(theta, rough=False)
    curvature = full_curvature(objective, hessian, rough=False)
    step = curvature.apply(objective, objective.evaluate(theta).gradient)
    return curvature.sound & (target.move(step) < 0.25 / stride)


def _minimise_from_sample(
    objective: Objective, plan: Plan, theta: Array, budget: Array, fit_sample: bool
) -> Outcome:
    """Fit a sample roughly, then descend on all rows with the sample's curvature."""
    xp, sample = objective.xp, objective.sample(plan.stride)
    reach, start = sample.reach(), theta
    if fit_sample:
        # The sample's optimum is sqrt(terms * stride) standard errors from the true one, so there
        # is no use in coming much nearer to it than that.
        loose = make_target(sample, 0.2 * (len(theta) * plan.stride) ** 0.5, 0 * reach)
        guide = _measured_guide(sample.sample(plan.scout_stride), plan, loose, theta, rough=True)
        theta = descend(sample, guide, theta, xp.minimum(budget, 20))[0].theta
    target = make_target(objective, plan.tol, reach * max(1, plan.stride / 48))
    guide = _measured_guide(sample, plan, target, theta, rough=True)
    if isinstance(guide, QuasiNewton):
        budget = xp.where(guide.curvature.sound, budget, 0)
    outcome, _ = descend(objective, guide, theta, xp.minimum(budget, plan.patience))
    # A sample can mislead badly. Leave a point for others to start from only if it beats a guess.
    n_rows = len(objective.rows.data.y)
    usable = (outcome.status == Status.CONVERGED) | (outcome.value < n_rows * np.log(2))
    return outcome._replace(theta=xp.where(usable, outcome.theta, start))


def _diagnose(problem: Problem, objective: Objective, plan: Plan, last: Solution) -> Solution:
    xp, options = objective.xp, problem.options
    d = len(problem.l2)
    smooth = problem.l1 is None and not options.firth
    dear = plan.method is Method.DIAGONAL or (
        plan.method is Method.KRONECKER and len(objective.null) > _MOST_WARY_TERMS
    )
    if smooth and (_needs_hessian(objective, plan) or not dear):
        return _solve_warily(problem, objective, plan, last.n_steps)

    # The penalised columns can neither alias nor separate, so judge the others without them.
    suspects = np.asarray(options.suspects, int)
    verdict = last._replace(status=_status(xp.asarray(Status.CONVERGED)))
    if len(suspects):
        part = problem if len(suspects) == d else problem.columns(suspects)
        verdict = branch(
            part.unpenalised.any(), lambda: _judge(part, last, suspects), lambda: verdict
        )
    unchecked = problem.unpenalised & ~np.isin(np.arange(d), suspects)
    status = _status(xp.where(unchecked.any(), Status.INVALID_INPUT, verdict.status))

    def finish() -> Solution:
        reduced = _without(objective, verdict.aliased)
        most = _LAST_RESORT_STEPS * (1 if problem.l1 is None else _LASSO_EFFORT)
        limit = _steps_left(problem, last.n_steps, most)
        surest = plan
        if problem.l1 is not None and len(reduced.null) <= MOST_SOFTMAX_TERMS:
            surest = plan._replace(method=Method.FULL, patience=min(plan.patience, 30))
        outcome = _minimise(reduced, surest, reduced.from_caller(last.theta), limit, rough=False)
        return to_solution(reduced, outcome, last.n_steps)._replace(aliased=verdict.aliased)

    return branch(status == Status.CONVERGED, finish, lambda: verdict._replace(status=status))


def _judge(part: Problem, last: Solution, suspects: np.ndarray) -> Solution:
    """Mark `last` with the aliased and separating columns among `suspects`, which `part` holds."""
    options = dataclasses.replace(part.options, max_steps=None, tol=None)
    part = part._replace(
        options=options, l2=part.rows.xp.where(part.unpenalised, 0 * part.l2, 1), l1=None
    )
    objective, plan = prepare(part)
    objective = _without(objective, part.l2 > 0)
    xp, positions = objective.xp, np.searchsorted(suspects, np.arange(len(last.aliased)))

    def spread(values: Array) -> Array:
        is_suspect = np.isin(np.arange(len(last.aliased)), suspects)
        return xp.where(is_suspect, values[positions % len(suspects)], xp.zeros((), values.dtype))

    if options.firth:
        aliased = aliased_columns(*recentred(objective))
        separating, status = xp.zeros_like(part.l2), xp.asarray(Status.CONVERGED)
    else:
        found = _solve_warily(part, objective, plan, xp.int32(0))
        aliased, separating, status = found.aliased, found.separating, found.status
    return last._replace(
        status=_status(status), aliased=spread(aliased), separating=spread(separating)
    )


def _solve_warily(problem: Problem, objective: Objective, plan: Plan, spent: Array) -> Solution:
    xp = objective.xp
    robust, scale = recentred(objective)
    aliased = aliased_columns(robust, scale)
    robust = _without(robust, aliased)

    def warily() -> Solution:
        tol, accuracy = (xp.asarray(value, scale.dtype) for value in (plan.tol, plan.accuracy))
        budget = _steps_left(problem, spent, _WARY_STEPS)
        guide = Wary.start(robust, tol, accuracy, scale)
        outcome, guide = descend(robust, guide, robust.null, budget)
        stalled = (outcome.status == Status.NOT_CONVERGED) & guide.suspect.any()
        stalled &= (outcome.n_steps < budget) | (budget >= _WARY_STEPS)
        outcome = outcome._replace(status=xp.where(stalled, Status.SEPARATED, outcome.status))
        solution = to_solution(robust, outcome, spent)
        return solution._replace(separating=_column_shares(robust, guide.suspect))

    solution = None
    if xp is np and aliased.any() and plan.method is not Method.NEWTON:
        # Dependent columns were probably the only trouble. Not worth compiling a second time.
        reduced = _without(objective, aliased)
        budget = min(first_budget(problem, objective, plan), _steps_left(problem, spent))
        solution = to_solution(reduced, _minimise(reduced, plan, reduced.null, budget, True), spent)
    if solution is None or solution.status != Status.CONVERGED:
        solution = warily()
    return solution._replace(aliased=aliased)


def _without(objective: Objective, columns: Array) -> Objective:
    """Hold these columns' coefficients at 0."""
    terms = objective.xp.concatenate([objective.xp.zeros(1, bool), columns])
    return objective.replace(free=objective.free & ~objective.per_parameter(terms))


def _column_shares(objective: Objective, direction: Array) -> Array:
    by_class = direction.reshape(objective.n_logits, -1)[:, 1:]
    return abs(by_class).max(axis=0)


def _if_unsettled(problem: Problem, solution: Solution, go_on: Callable[[], Solution]) -> Solution:
    unsettled = solution.status == Status.NOT_CONVERGED
    return branch(unsettled & (_steps_left(problem, solution.n_steps) > 0), go_on, lambda: solution)


def _steps_left(problem: Problem, spent: Array, default: int = 2**30) -> Array:
    max_steps = problem.options.max_steps
    return default if max_steps is None else max_steps - spent


def _status(status: Array) -> Array:
    return status.astype(np.int32)

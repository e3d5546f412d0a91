"""A sequence of penalties on concrete data. Each fit starts from those before it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Problem, Solution, cast_floats
from jaxlogit._route.place import stays_on_device
from jaxlogit._route.plan import gains_from_row_span, gains_from_screening
from jaxlogit._route.route import Method
from jaxlogit._run.concrete import host_problem, solve_concrete, solve_on_host, to_host
from jaxlogit._solver.descent import descend
from jaxlogit._solver.linalg import add_diagonal
from jaxlogit._solver.minimise import measure_hessian, prover_from, rule_from
from jaxlogit._solver.proof import Measured
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._solver.steps import Proximal
from jaxlogit._solver.strategy import first_budget, prepare, to_solution
from jaxlogit._status import Status
from jaxlogit._storage.resident import ResidentStorage
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import Array


def solve_path(inputs: Inputs, options: Options, penalties: list[Penalties]) -> Solution:
    """Solve for each of the penalties, strongest first. The results are stacked."""
    penalties = jax.tree.map(lambda values: np.asarray(values, np.float64), penalties)
    if stays_on_device(inputs, options):
        return _stacked(_walk_on_device(inputs, options, penalties))
    inputs = to_host(inputs)
    together = inputs._replace(penalty=Penalties(np.stack([each.l2 for each in penalties])))
    if not (all(each.smooth for each in penalties) and gains_from_row_span(together, options)):
        return _stacked(_walk_on_host(inputs, options, penalties))
    with host_threads():  # NumPy's and SciPy's own would slow each other
        span = RowSpan.of(together, options)
        reduced, loose = span.reduced(together, options)
        walked = _walk_on_host(reduced, loose, list(map(Penalties, reduced.penalty.l2)))
        solution = span.expanded(_stacked(walked), together, options)
    if (solution.status == Status.NOT_CONVERGED).any():
        return _stacked(_walk_on_host(inputs, options, penalties))
    return solution


def _walk_on_device(inputs: Inputs, options: Options, penalties: list[Penalties]) -> list[Solution]:
    """The host steers, and the device sweeps. A fit from scratch is one compiled program."""

    def alone(problem: Problem) -> Solution:
        shape = *options.family.shape, len(problem.penalty.l2) + 1
        own = problem.penalty, np.zeros(shape) if problem.init is None else problem.init
        return solve_concrete(Inputs(inputs.data, *cast_floats(own, options.dtype)), options)

    device, *others = inputs.data.x.sharding.device_set
    data = inputs.data if others else jax.device_put(inputs.data, device)
    problem = Problem(ResidentStorage(data), options, penalties[0])
    with host_threads():
        return _walk(problem, penalties, alone, None if others else _Walker(problem))


def _walk_on_host(inputs: Inputs, options: Options, penalties: list[Penalties]) -> list[Solution]:
    with host_problem(inputs._replace(penalty=penalties[0]), options) as problem:
        walker = None if gains_from_screening(problem) else _Walker(problem)
        return _walk(problem, penalties, solve_on_host, walker)


def _walk(
    problem: Problem,
    penalties: list[Penalties],
    alone: Callable[[Problem], Solution],
    walker: "_Walker | None",
) -> list[Solution]:
    """`alone` takes the points that the walker does not settle."""
    solutions: list[Solution] = []
    for penalty in penalties:
        point = problem._replace(init=_next_start(solutions, problem.init), penalty=penalty)
        solutions.append((walker and walker.solve(point)) or alone(point))
    return solutions


def _stacked(solutions: list[Solution]) -> Solution:
    return Solution._make(map(np.stack, zip(*solutions, strict=True)))


def _next_start(solutions: list[Solution], default: Array) -> Array:
    """Continue the line through the last two optima, but not across 0."""
    thetas = [last.theta for last in solutions[-2:] if last.status == Status.CONVERGED]
    if len(thetas) < 2:
        return thetas[0] if thetas else default
    before, last = thetas
    guess = np.where(np.isfinite(last), 2 * last - np.nan_to_num(before, neginf=0), last)
    guess[..., 1:] *= guess[..., 1:] * last[..., 1:] > 0
    return guess


class _Curvature(NamedTuple):
    measured: Measured  # without the ridge
    steering: Array  # the same, with what the steps since have shown
    wasted: float  # steps that a fresh one would have saved


class _Walker:
    """Carries one Hessian along the path, until it has wasted as much as a new one costs."""

    def __init__(self, problem: Problem) -> None:
        self.objective, self.plan = prepare(problem)
        self.curvature: _Curvature | None = None

    def solve(self, problem: Problem) -> Solution | None:
        if self.plan.method is Method.FULL and problem.init is not None:
            solution = self._step(problem)
            if solution.status == Status.CONVERGED:
                return solution
        self.curvature = None
        return None

    def _step(self, problem: Problem) -> Solution:
        objective, plan = self.objective.penalised(problem.penalty), self.plan
        theta = objective.from_caller(problem.init)
        if self.curvature is None or self.curvature.wasted > plan.refresh_interval / 3:
            measured = measure_hessian(
                objective.penalised(problem.penalty._replace(l2=0 * problem.penalty.l2)),
                theta,
                quick=True,
            )
            self.curvature = _Curvature(measured, measured.hessian, 0)
        bare, steering, wasted = self.curvature

        measured = bare._replace(hessian=add_diagonal(bare.hessian, objective.l2))
        rule = rule_from(objective, measured)
        if isinstance(rule, Proximal):
            rule = rule._replace(hessian=add_diagonal(steering, objective.l2))
        prove = prover_from(objective, plan.target, measured)
        budget = min(first_budget(problem, objective, plan), plan.refresh_interval)
        outcome, rule = descend(objective, plan.target, rule, prove, theta, budget)
        if isinstance(rule, Proximal):
            steering = add_diagonal(rule.hessian, -objective.l2)
        self.curvature = _Curvature(bare, steering, wasted + max(outcome.n_steps - 3, 0))
        return to_solution(objective, outcome)

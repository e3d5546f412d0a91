"""The ways to reach the solver, through the public API alone."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import jaxlogit as jl

from .judge import Answer, Verdict, judge
from .problems import Problem, Shape, make_problem


class Result(NamedTuple):
    route: str
    seed: int
    description: str
    verdict: Verdict
    seconds: float  # of the call that made the fit, with any compiling

    def __repr__(self) -> str:
        outcome, reason, error = self.verdict
        size = "" if np.isnan(error) else f", {error:.3g} x the promise"
        head = f"{self.route} {self.seed}: {outcome} ({reason}{size}) in {self.seconds:.2f} s"
        return f"{head}: {self.description}"


type Trials = Iterator[tuple[Problem, Verdict, float]]


class Route(NamedTuple):
    trials: Callable[[Problem, int], Trials]
    every: int  # a long run gives it one seed for this many single fits
    shapes: tuple[Shape, ...] = ()  # taken in turn, so that programs are shared; or any shape

    def problem(self, seed: int) -> Problem:
        return make_problem(seed, self.shapes[seed % len(self.shapes)] if self.shapes else None)


def prepare(threads: int | None) -> None:
    """Set up a fresh process."""
    jax.config.update("jax_num_cpu_devices", 4)
    threadpool_limits(threads)


def run(route: str, seed: int) -> list[Result]:
    trials = ROUTES[route].trials(ROUTES[route].problem(seed), seed)
    return [Result(route, seed, repr(problem), *rest) for problem, *rest in trials]


def as_terms(params: Any) -> np.ndarray:
    return np.column_stack([np.atleast_1d(params.intercept), np.atleast_2d(params.coef)])


def as_answer(result: Any) -> Answer:
    if isinstance(result, jl.SeparationError):
        return Answer("SEPARATED", suspects=result.columns)
    if isinstance(result, jl.ConvergenceError):
        return Answer("NOT_CONVERGED")
    if isinstance(result, Exception):
        return Answer(f"{type(result).__name__}: {result}"[:200])
    status = jl.Status(int(result.status)).name
    return Answer(status, as_terms(result.params), np.asarray(result.aliased))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result or the error, and the seconds."""
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of aliased columns and failed draws
        try:
            result = call()
        except Exception as error:
            result = error
    return result, time.perf_counter() - start


def _fit(problem: Problem) -> tuple[Answer, float]:
    result, seconds = _timed(lambda: jl.fit(**problem.arguments()))
    return as_answer(result), seconds


def single(problem: Problem, seed: int) -> Trials:
    answer, seconds = _fit(problem)
    yield problem, judge(problem, answer), seconds


def other_form(problem: Problem, seed: int) -> Trials:
    """Sparse for dense, and dense for sparse."""
    other = replace(problem, sparse=not problem.sparse)
    answer, seconds = _fit(other)
    yield other, judge(other, answer, _fit(problem)[0]), seconds


ROUTES = {
    "single": Route(single, 1),
    "forms": Route(other_form, 5),
}

"""The ways to reach the solver, through the public API alone."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

import jaxlogit as jl

from .exact import NoVerdict
from .judge import Answer, Outcome, Verdict, judge
from .problems import LASSO, RIDGE, RIDGE_OR_NONE, Problem, Shape, make_problem, with_fault
from .starts import starts

_JUDGED_MEMBERS = 6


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
            result = jax.block_until_ready(call())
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


def faulty(problem: Problem, seed: int) -> Trials:
    return single(with_fault(problem, seed), seed)


def _own_precision(problem: Problem) -> Any:
    return jax.enable_x64(problem.X.dtype == np.float64)


def _arrays(problem: Problem) -> dict[str, np.ndarray]:
    """What a transform traces. A traced `l1` selects the lasso's solver, even if it is 0."""
    names = "X", "y", "weights", "offset", "l2", *["l1"] * bool(problem.l1.any())
    arrays = {name: getattr(problem, name) for name in names}
    return {name: a.astype(problem.X.dtype) for name, a in arrays.items() if a is not None}


@functools.cache
def _compiled(intercept: bool, n_classes: int | None, batched: bool = False) -> Callable:
    def fit(shared: dict, own: dict) -> jl.Fit:
        return jl.fit(**(shared | own), intercept=intercept, n_classes=n_classes)

    return jax.jit(jax.vmap(fit, (None, 0)) if batched else fit)


def jitted(problem: Problem, seed: int, x64: bool = False) -> Trials:
    fit = _compiled(problem.intercept, problem.n_classes)
    with jax.enable_x64(True) if x64 else _own_precision(problem):
        result, seconds = _timed(lambda: fit(_arrays(problem), {}))
    yield problem, judge(problem, as_answer(result)), seconds


def sharded(problem: Problem, seed: int) -> Trials:
    def fit() -> jl.Fit:
        arguments = problem.arguments()
        rows = {name: arguments.pop(name) for name in ("X", "y", "weights", "offset")}
        data = jl.shard_rows(**rows, n_classes=problem.n_classes, devices=jax.devices("cpu"))
        return jl.fit(**data, **arguments)

    with _own_precision(problem):
        result, seconds = _timed(fit)
    yield problem, judge(problem, as_answer(result)), seconds


def _pooled_size(problem: Problem) -> int:
    """Enough members for a batch on the host to be compiled, and not run as a loop."""
    if problem.n_classes or problem.l1.any():
        return 3200
    return 160 if problem.X.size > 2**18 else 640


def _ridge_pattern(problem: Problem) -> np.ndarray:
    l2 = problem.l2
    return l2 / np.median(l2[l2 > 0]) if l2.any() else np.ones_like(l2)


def _own_arrays(problem: Problem, seed: int, size: int) -> dict[str, np.ndarray]:
    """Each member's weights, labels or ridge, in turn."""
    rng, n = np.random.default_rng([seed, 1]), len(problem.y)
    weights = np.ones(n) if problem.weights is None else problem.weights
    # These rows stay as they are, so that no member loses a class.
    counted = np.flatnonzero(weights)
    fixed = counted[np.unique(problem.y[counted], return_index=True)[1]]
    match name := ("weights", "y", "l2")[seed % 3]:
        case "weights":
            folds = rng.random((size, n)) < rng.uniform(0.3, 1, (size, 1))
            folds[:, fixed] = True
            stack = weights * folds * rng.lognormal(0, rng.choice([0, 0, 2], (size, 1)), (size, n))
        case "y":
            redrawn = rng.random((size, n)) < rng.choice([0.01, 0.3, 1], (size, 1))
            redrawn[:, fixed] = False
            stack = np.where(redrawn, rng.choice(problem.y, (size, n)), problem.y)
        case _:
            stack = np.geomspace(1e-6, 1e6, size)[:, None] * _ridge_pattern(problem)
    return {name: stack.astype(problem.X.dtype)}


def _members(problem: Problem, own: dict[str, np.ndarray], fits: Any, seconds: float) -> Trials:
    """Judge a spread of the members, and two of those that failed."""
    if isinstance(fits, Exception):
        yield problem, judge(problem, as_answer(fits)), seconds
        return
    fits, size = jax.device_get(fits), min(map(len, own.values()))
    spread = np.linspace(0, size - 1, min(size, _JUDGED_MEMBERS)).round().astype(int)
    for index in np.union1d(spread, np.flatnonzero(~fits.converged[:size])[:2]):
        traits = (*problem.traits, f"member {index} with its own {' and '.join(own)}")
        member = replace(problem, traits=traits, **{k: stack[index] for k, stack in own.items()})
        yield member, judge(member, as_answer(fits[index])), seconds


def vmapped(problem: Problem, seed: int) -> Trials:
    own = _own_arrays(problem, seed, _JUDGED_MEMBERS)
    fit = _compiled(problem.intercept, problem.n_classes, batched=True)
    with _own_precision(problem):
        timed = _timed(lambda: fit(_arrays(problem), own))
    yield from _members(problem, own, *timed)


def many(problem: Problem, seed: int) -> Trials:
    own = _own_arrays(problem, seed, _pooled_size(problem))
    yield from _members(problem, own, *_timed(lambda: jl.fit_many(**(problem.arguments() | own))))


def bootstrap(problem: Problem, seed: int) -> Trials:
    key, draws = jax.random.key(seed), _pooled_size(problem)
    result, seconds = _timed(lambda: jl.bootstrap(key, draws=draws, **problem.arguments()))
    if isinstance(result, Exception):
        yield from _members(problem, {}, result, seconds)
        return
    weights = np.ones_like(problem.y) if problem.weights is None else problem.weights
    own = {"weights": weights * _times_drawn(key, weights > 0).astype(weights.dtype)}
    yield from _members(problem, own, result.fits, seconds)


def _times_drawn(key: jax.Array, used: np.ndarray) -> np.ndarray:
    """How often each row is in the first draws, read from a bootstrap with a column for each row.

    With y = 1 and l2 = 1, a row drawn c times has the coefficient b = c * sigmoid(-b).
    """
    X, y = sparse.eye_array(len(used), format="csr"), np.ones(len(used))
    options = {"weights": used * 1.0, "l2": 1.0, "intercept": False}
    coef = jl.bootstrap(key, X, y, draws=_JUDGED_MEMBERS, **options).fits.coef
    counts = np.round(coef / expit(-coef))
    assert (counts.sum(axis=1) == used.sum()).all(), "the draws cannot be read back"
    return counts


def path(problem: Problem, seed: int, pooled: bool = False) -> Trials:
    if problem.l1.any():
        name, pattern, grid = "l1", problem.l1, np.geomspace(30, 1, _JUDGED_MEMBERS)
    else:
        size = _pooled_size(problem) if pooled else _JUDGED_MEMBERS
        name, pattern, grid = "l2", _ridge_pattern(problem), np.geomspace(1e-6, 1e6, size)
    arguments = problem.arguments() | {name: pattern, f"{name}_grid": grid}
    own = {name: grid[:, None] * pattern}
    yield from _members(problem, own, *_timed(lambda: jl.fit_path(**arguments).fits))


def train(problem: Problem, seed: int) -> Trials:
    """With no steps, `converged` is a verdict on the start."""
    arguments = {name: value for name, value in problem.arguments().items() if name != "l1"}
    try:
        points = starts(problem, seed)
    except NoVerdict as doubt:
        yield problem, Verdict(Outcome.NO_VERDICT, str(doubt)), 0.0
        return
    for start in points:
        coef, intercept = start.params[:, 1:], start.params[:, 0]
        if problem.n_classes:
            init = jl.SoftmaxParams(coef, intercept)
        else:
            init = jl.Params(coef[0], intercept[0])
        run, seconds = _timed(functools.partial(jl.train, **arguments, init=init, steps=0))
        if isinstance(run, Exception):
            verdict = judge(problem, as_answer(run))
        elif run.converged:
            verdict = judge(problem, Answer("CONVERGED", as_terms(run.params), start.aliased))
        else:
            outcome = Outcome.FALSE_FAILURE if start.is_optimum else Outcome.REFUSED
            verdict = Verdict(outcome, "not converged")
        yield replace(problem, traits=(*problem.traits, start.name)), verdict, seconds


def _fixed(name: str, n: int, d: int, bits: int, **choices: Any) -> Shape:
    usual = {"penalties": RIDGE_OR_NONE, "intercept": True, "weights_and_offset": True}
    return Shape(name, n, d, dtype=np.dtype(f"float{bits}").type, **(usual | choices))


_bare = functools.partial(_fixed, weights_and_offset=False)

# No list has a multiple of 5 shapes, so that each shape meets flat directions. Batches have a
# multiple of 3, so that each shape is compiled for one kind of member.
_TRACED = (
    _fixed("small", 300, 8, 32),
    _fixed("small", 300, 8, 64),
    _bare("tall", 14_001, 20, 32),
    _fixed("tall", 14_001, 20, 64),
    _fixed("full", 1800, 140, 32),
    _bare("kronecker", 1400, 30, 32, n_classes=5),
    _bare("probe", 40, 300, 32, n_classes=3, penalties=RIDGE),
    _bare("wide", 60, 1030, 32, penalties=RIDGE),
    _fixed("lasso", 400, 20, 64, penalties=LASSO),
    _bare("lasso", 400, 20, 32, penalties=LASSO),
    _fixed("small", 301, 6, 64, n_classes=3, intercept=False),
)
_POOLED = (
    _fixed("tall", 14_000, 20, 64),
    _bare("tall", 14_000, 20, 32),
    _fixed("tall", 14_000, 20, 32),
    _bare("small", 400, 8, 32),
    _fixed("small", 400, 8, 64),
    _bare("small", 400, 8, 64),
)
_BATCHED = (
    *_POOLED,
    _fixed("small", 200, 4, 64, n_classes=3, penalties=RIDGE),
    _bare("lasso", 200, 6, 64, penalties=LASSO),
    _bare("small", 200, 4, 32, n_classes=3, penalties=RIDGE),
)
_TRAINED = (
    *_TRACED[:6],
    _fixed("wide", 60, 300, 64, penalties=RIDGE),
    _fixed("words", 600, 260, 64, penalties=RIDGE, density=0.02),
    _TRACED[-1],
)
_faulty = functools.partial(Shape, penalties={"none": 0.7, "l2": 0.3}, weights_and_offset=True)
_FAULTY = (
    _faulty("levels", 3500, 5, density=0.99),
    _faulty("tall", 6000, 8),
    _faulty("levels", 3500, 3, density=0.5),
    _faulty("tall", 30_000, 6),
    _faulty("small", 300, 5),
    _faulty("kronecker", 6000, 6, 3),
)

ROUTES = {
    "single": Route(single, 1),
    "forms": Route(other_form, 5),
    "faults": Route(faulty, 10, _FAULTY),
    "jit": Route(jitted, 10, _TRACED),
    "jit-x64": Route(functools.partial(jitted, x64=True), 100, _TRACED[:3:2]),  # on float32 data
    "vmap": Route(vmapped, 50, _BATCHED),
    "many": Route(many, 200, _BATCHED),
    "bootstrap": Route(bootstrap, 200, _POOLED),
    "path": Route(path, 25),
    "long-path": Route(functools.partial(path, pooled=True), 200, _POOLED),
    "sharded": Route(sharded, 100, _TRACED),
    "train": Route(train, 50, _TRAINED),
}

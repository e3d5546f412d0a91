"""Single fits and the lasso path, from NumPy float64."""

import copy
import functools

import numpy as np
import scipy.sparse
from scipy.special import expit

import jaxlogit as jl
from benchmarks import peers
from benchmarks.race import race
from benchmarks.registry import Scale, case
from benchmarks.results import Result
from benchmarks.yardstick import Problem, Yardstick

# name: rows, columns, correlation of neighbouring columns, target ratio, a nearby shape
SHAPES = {
    "tall": (1_000_000, 100, 0.9, 8, (700_000, 120)),
    "independent": (1_000_000, 100, 0.0, 3, (1_200_000, 70)),
    "wide": (40_000, 768, 0.9, 3, (50_000, 600)),
    "small": (1_000, 10, 0.9, 2, (1_500, 12)),
}
VARIANTS = {
    "": "",
    "-sorted": ", sorted by label",
    "-unpenalised": ", no penalty",
    "-nearby": "",
}


@functools.lru_cache(maxsize=1)
def correlated(n: int, d: int, correlation: float, n_classes: int | None = None) -> tuple:
    return jl.datasets.correlated(n, d, correlation, n_classes=n_classes)[:2]


def describe(n: int, d: int, correlation: float) -> str:
    return f"{n:,} x {d:,}, {'correlated' if correlation else 'independent'}"


def race_fit(title: str, problem: Problem, rivals: list, **options) -> Result:
    def ours():
        return jl.fit(problem.X, problem.y, l2=problem.l2, n_classes=problem.n_classes).params

    return race(title, ours, rivals, functools.partial(Yardstick, problem), **options)


def dense_peers(problem: Problem, correlation: float) -> list:
    """The likeliest first, since the rest are then stopped sooner."""
    n, d = problem.X.shape
    solvers = ["newton-cholesky", "newton-cg", "lbfgs"]
    if not correlation:
        solvers.reverse()
    elif d > n / 100:
        solvers[:2] = solvers[1::-1]
    learners = [peers.scikit_learn(problem, solver) for solver in solvers]
    return [*learners, peers.glum(problem), peers.statsmodels(problem)]


@functools.cache
def _dense_race(scale: Scale, shape: str, variant: str) -> Result:
    n, d, correlation, _, nearby = SHAPES[shape]
    n, d = scale.shape(*(nearby if variant == "-nearby" else (n, d)))
    X, y = correlated(n, d, correlation)
    if variant == "-sorted":
        order = np.argsort(y, kind="stable")
        X, y = X[order], y[order]
    problem = Problem(X, y, l2=0.0 if variant == "-unpenalised" else 1.0)
    title = describe(n, d, correlation) + VARIANTS[variant]
    # Small races are cheap, so there every peer runs every time.
    kind = None if shape == "small" else shape
    return race_fit(title, problem, dense_peers(problem, correlation), kind=kind, match=not variant)


def dense_race(scale: Scale, shape: str, variant: str = "") -> Result:
    """It is run once, however many cases ask for it."""
    return copy.deepcopy(_dense_race(scale, shape, variant))


def dense(scale, shape, variant):
    yield dense_race(scale, shape, variant).require(SHAPES[shape][3])


for _shape in SHAPES:
    for _variant in VARIANTS:
        case("fit", _shape + _variant, shape=_shape, variant=_variant)(dense)


@case("models", "multinomial")
def multinomial(scale):
    (n, d), classes = scale.shape(30_000, 128), scale.width(10)
    problem = Problem(*correlated(n, d, 0.9, classes), n_classes=classes)
    solvers = ["newton-cg", "lbfgs", "newton-cholesky"]
    rivals = [peers.scikit_learn(problem, solver) for solver in solvers]
    yield race_fit(f"{n:,} x {d}, {classes} classes", problem, rivals).require(2)


@case("models", "sparse")
def sparse(scale):
    """Counts of words, whose frequencies follow Zipf's law."""
    n, d, entries = max(scale.count(200_000), 200), max(scale.count(50_000), 50), 40
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, d + 1)
    columns = rng.choice(d, n * entries, p=frequency / frequency.sum()).astype(np.int32)
    starts = np.arange(0, n * entries + 1, entries, dtype=np.int32)
    X = scipy.sparse.csr_array((np.ones(n * entries), columns, starts), (n, d))
    X.sum_duplicates()
    eta = X @ rng.standard_normal(d)
    y = (rng.random(n) < expit(2 * (eta - eta.mean()) / eta.std() - 1)).astype(int)
    problem = Problem(X, y)
    rivals = [peers.scikit_learn(problem, solver) for solver in ["newton-cg", "lbfgs"]]
    yield race_fit(f"sparse {n:,} x {d:,}, {entries} entries a row", problem, rivals).require(2)


@case("models", "lasso-path")
def lasso_path(scale):
    (n, d), count = scale.shape(10_000, 500), scale.width(50)
    X, y = correlated(n, d, 0.9)
    grid = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 0.01, count)
    problems = [Problem(X, y, l2=0.0, l1=l1) for l1 in grid]
    result = race(
        f"lasso path, {n:,} x {d}, {count} penalties",
        lambda: jl.fit_path(X, y, l1_grid=grid).fits.params,
        peers.lasso_paths(X, y, grid),
        functools.partial(Yardstick, problems),
        match=False,
    )
    result.note = "From the least penalty that zeroes every coefficient down to a hundredth of it."
    yield result.require(2, "scikit-learn", "glum", "skglm").require(1, "R glmnet")


@case("models", "inference")
def inference(scale):
    n, d = scale.shape(1_000_000, 100)
    problem = Problem(*correlated(n, d, 0.9), l2=0.0)

    def ours():
        fit = jl.fit(problem.X, problem.y)
        jl.infer(fit, problem.X, problem.y)
        return fit.params

    # Logit.fit always computes the covariance.
    rivals, judge = [peers.statsmodels(problem)], functools.partial(Yardstick, problem)
    yield race(f"fit and infer, {n:,} x {d}", ours, rivals, judge, match=False).require(3)

"""Single fits and the lasso path, on simulated NumPy float64 data."""

import functools
from dataclasses import replace

import numpy as np
import scipy.sparse
from scipy.special import expit

import jaxlogit as jl
from benchmarks import peers
from benchmarks.peers import CG, CHOLESKY, LBFGS
from benchmarks.race import Peer, race
from benchmarks.registry import case
from benchmarks.results import Result
from benchmarks.yardstick import Problem, Yardstick


def correlated(n: int, d: int, correlation: float = 0.9, n_classes: int | None = None) -> tuple:
    return jl.datasets.correlated(n, d, correlation, n_classes=n_classes)[:2]


def draw_labels(eta: np.ndarray) -> np.ndarray:
    """Labels for these logits, once they are scaled to mean -1 and standard deviation 2."""
    eta = (eta - eta.mean(axis=-1, keepdims=True)) / eta.std(axis=-1, keepdims=True)
    return (np.random.default_rng(2).random(eta.shape) < expit(2 * eta - 1)).astype(int)


def size(X, n_classes: int | None = None) -> str:
    return f"{X.shape[0]:,} x {X.shape[1]:,}" + (f", {n_classes:,} classes" if n_classes else "")


def race_fit(title: str, problem: Problem, rivals: list[Peer], **options) -> Result:
    X, y = problem.X, problem.y
    settings = {"l2": problem.l2, "l1": problem.l1, "n_classes": problem.n_classes}
    judge = functools.partial(Yardstick, problem)
    return race(title, lambda: jl.fit(X, y, **settings).params, rivals, judge, **options)


def race_inference(title: str, X: np.ndarray, y: np.ndarray) -> Result:
    """`Logit.fit` always computes the covariance, so it does the same work."""

    def ours():
        fit = jl.fit(X, y)
        jl.infer(fit, X, y)
        return fit.params

    problem = Problem(X, y, l2=0.0)
    return race(title, ours, [peers.statsmodels(problem)], functools.partial(Yardstick, problem))


@case("simulated", "wide", shape=(40_000, 768), goal=3)
@case("simulated", "independent", shape=(1_000_000, 100), goal=3, correlation=0.0)
@case("simulated", "tall", shape=(1_000_000, 100), goal=8)
def dense(scale, shape, goal, correlation=0.9):
    problem = Problem(*correlated(*scale.shape(*shape), correlation))
    order = [CHOLESKY, CG, LBFGS] if correlation else [LBFGS, CG, CHOLESKY]
    title = f"{size(problem.X)}, {'correlated' if correlation else 'independent'}"
    yield race_fit(title, problem, peers.solvers(problem, *order)).require(goal)


@case("simulated", "multinomial")
def multinomial(scale):
    classes = scale.width(10)
    problem = Problem(*correlated(*scale.shape(30_000, 128), 0.9, classes), n_classes=classes)
    rivals = peers.solvers(problem, LBFGS, CG)
    yield race_fit(size(problem.X, classes), problem, rivals).require(2)


@case("simulated", "sparse")
def sparse(scale):
    """Counts of words, whose frequencies follow Zipf's law."""
    n, d, entries = max(scale.count(100_000), 200), max(scale.count(25_000), 50), 40
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, d + 1)
    columns = rng.choice(d, n * entries, p=frequency / frequency.sum()).astype(np.int32)
    starts = np.arange(0, n * entries + 1, entries, dtype=np.int32)
    X = scipy.sparse.csr_array((np.ones(n * entries), columns, starts), (n, d))
    X.sum_duplicates()
    problem = Problem(X, draw_labels(X @ rng.standard_normal(d)))
    yield race_fit(f"sparse {size(X)}", problem, peers.solvers(problem, CG, LBFGS)).require(2)


@case("simulated", "lasso-path")
def lasso_path(scale):
    """From the least penalty that zeroes every coefficient down to a hundredth of it."""
    X, y = correlated(*scale.shape(10_000, 500))
    grid = np.abs((y - y.mean()) @ X).max() * np.geomspace(1, 0.01, scale.width(50))
    result = race(
        f"lasso path, {size(X)}, {len(grid)} penalties",
        lambda: jl.fit_path(X, y, l1_grid=grid).fits.params,
        peers.lasso_paths(X, y, grid),
        functools.partial(Yardstick, [Problem(X, y, l2=0.0, l1=l1) for l1 in grid]),
    )
    yield result.require(2, "scikit-learn").require(1, "R glmnet")


@case("simulated", "inference")
def inference(scale):
    X, y = correlated(*scale.shape(300_000, 100))
    yield race_inference(f"fit and infer, {size(X)}", X, y).require(3)


@case("first-calls", "small")
def small(scale):
    problem = Problem(*correlated(1_000, 10))
    learners = [replace(peer, always=True) for peer in peers.solvers(problem, CHOLESKY, LBFGS)]
    rivals = [peers.statsmodels(problem), *learners]
    result = race_fit(f"one fit of {size(problem.X)}", problem, rivals, first="both")
    yield result.require(1, "scikit-learn", first=True).require(1, "statsmodels")


@case("hard", "lognormal-36", shape=(4_586, 17), classes=36)
@case("hard", "lognormal-10", shape=(3_784, 38), classes=10)
def lognormal(scale, shape, classes):
    """Heavy tails put a few rows far out, where they look separated."""
    (n, d), classes, rng = scale.shape(*shape), scale.width(classes), np.random.default_rng(0)
    X = rng.lognormal(sigma=2, size=(n, d))
    eta = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.normal(0, 4 / d**0.5, (d, classes))
    problem = Problem(X, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1), n_classes=classes)
    title, rivals = f"lognormal columns, {size(X, classes)}", peers.solvers(problem, CHOLESKY, CG)
    yield race_fit(title, problem, rivals, first=None).require(2)


@case("hard", "weak-lasso")
def weak_lasso(scale):
    X, y = correlated(scale.width(2_000), scale.width(1_000), 0.0)
    problem = Problem(X, y, l2=0.0, l1=0.01)
    title = f"lasso, {size(X)}, `l1=0.01`"
    yield race_fit(title, problem, peers.lassos(problem), first=None).require(1, peers.LIBLINEAR)


def one_hot(levels: int, each: int = 30) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """A factor without its first level. Every level has both labels."""
    level = np.arange(levels * each) % levels
    y = draw_labels(np.random.default_rng(0).standard_normal(levels)[level])
    y[:levels], y[levels : 2 * levels] = 0, 1
    return scipy.sparse.eye_array(levels, format="csr")[level][:, 1:], y


@case("hard", "levels")
def levels(scale):
    problem = Problem(*one_hot(scale.count(3_000)), l2=0.0)
    title = f"sparse one-hot, {size(problem.X)}, no penalty"
    yield race_fit(title, problem, peers.solvers(problem, CG, LBFGS), first=None).require(1)

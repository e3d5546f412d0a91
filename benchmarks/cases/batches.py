"""Many fits at once, against loops. The error is the worst among the members that a loop runs.

The bootstrap makes its own key, as a script must, and JAX compiles for that in the first call.
"""

import dataclasses
import functools

import jax
import numpy as np
import scipy.sparse
from scipy.special import expit

import jaxlogit as jl
from benchmarks import device_peers, peers
from benchmarks.cases.fits import correlated, draw_labels, size
from benchmarks.peers import CG, CHOLESKY, LBFGS
from benchmarks.race import race
from benchmarks.registry import case
from benchmarks.yardstick import Problem, Yardstick


def bootstrap_counts(draws: int, n: int) -> np.ndarray:
    """(draws, n): how often each row is in the first draws of `jl.bootstrap` with key 0.

    A row with a column of its own, label 1 and weight w has the coefficient c at which
    `w sigmoid(-c) = l2 c`. So a bootstrap of the identity matrix reveals its weights.
    """
    X, y, l2 = scipy.sparse.eye_array(n, format="csr"), np.arange(n) % 2, 10.0
    result = jl.bootstrap(jax.random.key(0), X, y, draws=draws, l2=l2, intercept=False, tol=1e-6)
    coef = np.abs(np.asarray(result.fits.coef))
    counts = np.round(l2 * coef / expit(-coef))
    if not np.all(counts.sum(axis=1) == n):
        raise RuntimeError("The bootstrap's weights could not be recovered.")
    return counts


@case("first-calls", "bootstrap")
def bootstrap(scale):
    """The loops get our resamples and the fit of all rows for nothing."""
    (X, y), draws = correlated(*scale.shape(20_000, 50)), scale.count(200)
    problems = [Problem(X, y, weights=w) for w in bootstrap_counts(min(draws, 20), len(y))]
    start = tuple(jl.fit(X, y, l2=1.0).params)
    loops = [
        peers.loop([peers.scikit_learn(p, solver, start) for p in problems], draws, "warm loop")
        for solver in (CHOLESKY, CG, LBFGS)
    ]
    yield race(
        f"{draws} bootstrap draws of {size(X)}",
        lambda: jl.bootstrap(jax.random.key(0), X, y, draws=draws, l2=1.0).fits.params,
        loops,
        functools.partial(Yardstick, problems),
        first="both",
    ).require(8, first=True)


def five_folds(X, y, grid, n_classes=None) -> tuple[list, list[Problem]]:
    """Stratified folds for both sides, which are judged on every penalty in the first."""
    fold = np.argsort(np.argsort(y, kind="stable")) % 5
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]
    training = X[fold != 0], y[fold != 0]
    return folds, [Problem(*training, l2=l2, n_classes=n_classes) for l2 in grid]


@case("first-calls", "cross-validation")
def cross_validation(scale):
    X, y = correlated(*scale.shape(20_000, 100))
    grid = np.geomspace(1e3, 1e-2, scale.width(20))
    folds, problems = five_folds(X, y, grid)

    def ours():
        result = jl.cross_validate(None, X, y, l2_grid=grid, folds=folds)
        return result.fold_fits[0].params

    rivals = [peers.scikit_learn_cv(X, y, grid, folds, solver) for solver in (CHOLESKY, CG, LBFGS)]
    title = f"5 folds x {len(grid)} penalties on {size(X)}"
    result = race(title, ours, rivals, functools.partial(Yardstick, problems), first="both")
    yield result.require(5, first=True).require(5)


@case("first-calls", "targets")
def targets(scale):
    """The targets are unrelated, so one is no start for the next."""
    (X, _), count = correlated(*scale.shape(20_000, 256)), scale.count(100)
    Y = draw_labels(np.random.default_rng(1).standard_normal((count, X.shape[1])) @ X.T)
    problems = [Problem(X, y) for y in Y[:4]]
    loops = [
        peers.loop([peers.scikit_learn(problem, solver) for problem in problems], count)
        for solver in (CHOLESKY, CG, LBFGS)
    ]
    result = race(
        f"{count} targets on {size(X)}",
        lambda: jl.fit_many(X, Y, l2=1.0).params,
        loops,
        functools.partial(Yardstick, problems),
        first="both",
    )
    yield result.require(15, first=True).require(8)


@case("first-calls", "datasets")
def datasets(scale):
    count, n, d = scale.count(5_000), 200, 8
    X, y = correlated(count * n, d)
    pooled = tuple(jl.fit(X, y).params)
    X, y = X.reshape(count, n, d), y.reshape(count, n)
    problems = [Problem(*pair) for pair in zip(X[:250], y[:250], strict=True)]
    judge = functools.partial(Yardstick, [dataclasses.replace(p, l2=0.0) for p in problems])
    members = [peers.statsmodels(problem, pooled) for problem in problems]
    result = race(
        f"{count:,} data sets of {n} x {d}",
        lambda: jl.fit_many(X, y, l2=1.0).params,
        [
            device_peers.newton(X, y),
            peers.loop(members, count, "warm loop", judge=judge, always=True),
        ],
        functools.partial(Yardstick, problems),
        first="both",
    )
    yield result.require(5, first=True).require(1)

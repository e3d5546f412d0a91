"""Many fits at once, against loops. The error is the worst among the members that a loop runs."""

import dataclasses
import functools

import jax
import numpy as np
from scipy.special import expit

import jaxlogit as jl
from benchmarks import device_peers, peers
from benchmarks.cases.fits import correlated
from benchmarks.race import BY_TOLERANCE, Peer, race, tolerance
from benchmarks.registry import case
from benchmarks.results import Result
from benchmarks.yardstick import Problem, Yardstick

SOLVERS = ["newton-cholesky", "newton-cg", "lbfgs"]


def scikit_learn_loops(problems: list[Problem], members: int) -> list[Peer]:
    return [
        peers.loop([peers.scikit_learn(problem, solver) for problem in problems], members)
        for solver in SOLVERS
    ]


def bootstrap_counts(key: jax.Array, draws: int, n: int) -> jax.Array:
    """(draws, n): the weights of `jl.bootstrap`'s first draws, so that peers fit the same ones."""
    from jaxlogit._experiments.draws import resampled_weights

    return resampled_weights(key, 0, draws, n, None, np.ones(n, np.float32))


@case("batches", "bootstrap")
def bootstrap(scale):
    (n, d), draws, key = scale.shape(20_000, 50), scale.count(200), jax.random.key(0)
    X, y = correlated(n, d, 0.9)
    counts = np.asarray(bootstrap_counts(key, min(draws, 20), n), float)
    problems = [Problem(X, y, weights=weights) for weights in counts]
    start = jl.fit(X, y, l2=1.0).params
    warm = [peers.scikit_learn(problem, SOLVERS[0], init=start) for problem in problems]
    warm_loop = peers.loop(warm, draws, name="warm-started scikit-learn loop", always=True)
    yield race(
        f"{draws} bootstrap draws of {n:,} x {d}",
        lambda: jl.bootstrap(key, X, y, draws=draws, l2=1.0).fits.params,
        [*scikit_learn_loops(problems, draws), warm_loop],
        functools.partial(Yardstick, problems),
    ).require(12, "scikit-learn")


@case("batches", "datasets")
def datasets(scale):
    count, n, d = scale.count(5_000), 200, 8
    X, y = correlated(count * n, d, 0.9)
    X, y = X.reshape(count, n, d), y.reshape(count, n)
    problems = [Problem(*pair) for pair in zip(X[:500], y[:500], strict=True)]
    unpenalised = [dataclasses.replace(problem, l2=0.0) for problem in problems]
    judge = functools.partial(Yardstick, unpenalised)
    loop = peers.loop(list(map(peers.statsmodels, problems)), count, judge=judge, always=True)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        newton = device_peers.newton(*jax.device_put((X, y)))

    result = race(
        f"{count:,} data sets of {n} x {d}",
        lambda: jl.fit_many(X, y, l2=1.0).params,
        [dataclasses.replace(newton, solve=jax.enable_x64(True)(newton.solve)), loop],
        functools.partial(Yardstick, problems),
    )
    yield result.require(20, "statsmodels").require(1, device_peers.VMAPPED_NEWTON)


@case("batches", "targets")
def targets(scale):
    (n, d), count = scale.shape(20_000, 256), scale.count(100)
    X, _ = correlated(n, d, 0.9)
    rng = np.random.default_rng(1)
    eta = rng.standard_normal((count, d)) @ X.T
    Y = (rng.random(eta.shape) < expit(2 * eta / eta.std(axis=1, keepdims=True) - 1)).astype(int)
    problems = [Problem(X, y) for y in Y[:5]]
    yield race(
        f"{count} targets on {n:,} x {d}",
        lambda: jl.fit_many(X, Y, l2=1.0).params,
        scikit_learn_loops(problems, count),
        functools.partial(Yardstick, problems),
    ).require(8)


def race_cross_validation(title: str, X: np.ndarray, y: np.ndarray, grid: np.ndarray) -> Result:
    """Both sides get the same five folds, and are judged on every penalty in the first."""
    fold = np.arange(len(y)) % 5
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5)]

    def ours():
        result = jl.cross_validate(jax.random.key(0), X, y, l2_grid=grid, folds=folds)
        return result.fold_fits[0].params

    def theirs(solver, effort):
        from sklearn.linear_model import LogisticRegressionCV

        model = LogisticRegressionCV(
            alphas=grid,
            cv=folds,
            scoring="neg_log_loss",
            solver=solver,
            tol=tolerance(effort),
            max_iter=1000,
        ).fit(X, y)
        path = model.coefs_paths_[0].reshape(len(grid), -1)
        return path[:, :-1], path[:, -1]

    rivals = [
        Peer(
            f"LogisticRegressionCV {s}", functools.partial(theirs, s), peers.SKLEARN, **BY_TOLERANCE
        )
        for s in SOLVERS
    ]
    training = X[fold != 0], y[fold != 0]
    judge = functools.partial(Yardstick, [Problem(*training, l2=l2) for l2 in grid])
    return race(title, ours, rivals, judge, match=False)


@case("batches", "cross-validation")
def cross_validation(scale):
    (n, d), grid = scale.shape(20_000, 100), np.geomspace(1e3, 1e-2, scale.width(20))
    title = f"5 folds x {len(grid)} penalties on {n:,} x {d}"
    yield race_cross_validation(title, *correlated(n, d, 0.9), grid).require(5)

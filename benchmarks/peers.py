"""The CPU libraries, each set up to minimise jaxlogit's objective, with its input checks off."""

import dataclasses
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.race import PATIENCE_SECONDS, OutOfTimeError, Peer, tolerance
from benchmarks.timing import Timed
from benchmarks.yardstick import Answer, Problem, Yardstick

SKLEARN = "sklearn.linear_model"
CHOLESKY, CG, LBFGS = "newton-cholesky", "newton-cg", "lbfgs"
CD, CD_GRAM = "newton-cd", "newton-cd-gram"
LIBLINEAR = "scikit-learn liblinear"


def _fit(model, X, y, **options) -> Answer:
    from sklearn import config_context

    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(X, y, **options)
    return model.coef_.copy(), np.copy(model.intercept_)


def scikit_learn(problem: Problem, solver: str, init: Answer | None = None) -> Peer:
    X, y, weights = problem.X, problem.y, problem.weights

    def solve(steps):
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(
            alpha=problem.l2, solver=solver, max_iter=steps, tol=1e-15, warm_start=True
        )
        if init is not None:
            model.coef_, model.intercept_ = np.atleast_2d(init[0]), np.atleast_1d(init[1])
        if weights is None:
            return _fit(model, X, y)
        used = weights > 0  # a bootstrap draw leaves out a third of the rows
        return _fit(model, X[used], y[used], sample_weight=weights[used])

    effort = 8 if solver == LBFGS else 4 if init is None else 2
    return Peer(f"scikit-learn {solver}", solve, SKLEARN, effort=effort)


def solvers(problem: Problem, *names: str) -> list[Peer]:
    """float32 is faster, but may stall short of the gap, so float64 stands behind it."""
    peers = []
    for name in names:
        peers.append(scikit_learn(problem, name))
        if problem.X.dtype == np.float32:
            precise = scikit_learn(dataclasses.replace(problem, X=problem.X.astype(float)), name)
            peers.append(
                dataclasses.replace(precise, name=f"{precise.name}, float64", fallback=True)
            )
    return peers


def cross_validated(model_class, X, y, grid, folds, **options) -> Answer:
    """The first fold's path, from our `LogisticRegressionCV` or from scikit-learn's."""
    model = model_class(alphas=grid, cv=folds, scoring="neg_log_loss", **options)
    _fit(model, X, y)
    path = model.coefs_paths_[0, 0]
    return path[..., :-1], path[..., -1]


def scikit_learn_cv(X, y, grid, folds, solver: str) -> Peer:
    """It starts each penalty's fit from the one before."""

    def solve(effort):
        from sklearn.linear_model import LogisticRegressionCV

        options = {"solver": solver, "tol": tolerance(effort), "max_iter": 300}
        return cross_validated(LogisticRegressionCV, X, y, grid, folds, **options)

    return Peer(f"LogisticRegressionCV {solver}", solve, SKLEARN, effort=8, by_tolerance=True)


def liblinear(problem: Problem) -> Peer:
    """It penalises every column, so the intercept's is large, which makes that negligible."""
    size = 1e4
    design = size * with_ones(problem.X / np.float64(size))

    def solve(steps):
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=problem.l1, l1_ratio=1, solver="liblinear", random_state=0)
        model.set_params(fit_intercept=False, max_iter=steps, tol=1e-12)
        (theta,), _ = _fit(model, design, problem.y)
        return theta[1:], size * theta[0]

    return Peer(LIBLINEAR, solve, SKLEARN, effort=16)


def lassos(problem: Problem) -> list[Peer]:
    """The coordinate descents' inner loops follow `tol`, so that is their effort."""

    X = np.asfortranarray(problem.X, float)

    def solve(solver, effort):
        return _down_the_grid(X, problem.y, [problem.l1], solver, effort)

    descents = [_by_tolerance(name, functools.partial(solve, name)) for name in (CD_GRAM, CD)]
    return [liblinear(problem), *descents]


def _by_tolerance(name: str, solve: Callable) -> Peer:
    return Peer(f"scikit-learn {name}", solve, SKLEARN, effort=8, by_tolerance=True)


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def statsmodels(problem: Problem, init: Answer | None = None) -> Peer:
    """`Logit` has no ridge, so it solves, and is judged on, the unpenalised problem."""
    design, y = with_ones(problem.X), problem.y
    start = None if init is None else np.append(init[1], init[0])

    def solve(steps):
        from statsmodels.api import Logit

        theta = Logit(y, design, check_rank=False).fit(start, maxiter=steps, disp=0).params
        return theta[1:], theta[0]

    judge = functools.partial(Yardstick, dataclasses.replace(problem, l2=0.0))
    return Peer("statsmodels", solve, "statsmodels.api", judge=judge if problem.l2 else None)


def loop(peers: Sequence[Peer], members: int, kind: str = "loop", **changes) -> Peer:
    """One peer after another, standing for a loop over `members` problems."""

    def solve(effort):
        return _stack([peer.solve(effort) for peer in peers])

    settings = {"name": f"{peers[0].name}, {kind}", "judge": None, **changes}
    return dataclasses.replace(peers[0], solve=solve, share=len(peers) / members, **settings)


def _stack(answers: Sequence[Answer]) -> Answer:
    coefs, intercepts = zip(*answers, strict=True)
    return np.vstack(coefs), np.hstack(intercepts)


def _down_the_grid(X, y, grid: Sequence[float], solver: str, effort: int) -> Answer:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(l1_ratio=1, solver=solver, tol=tolerance(effort), warm_start=True)
    answers, deadline = [], time.perf_counter() + PATIENCE_SECONDS
    for l1 in grid:
        if time.perf_counter() > deadline:
            raise OutOfTimeError
        answers.append(_fit(model.set_params(alpha=l1), X, y))
    return _stack(answers)


def lasso_paths(X: np.ndarray, y: np.ndarray, grid: np.ndarray) -> list[Peer]:
    """Each goes down the grid of L1 penalties, with warm starts."""

    def by_glmnet(effort):
        return glmnet_path(X, y, grid, tolerance(effort))

    loops = [
        _by_tolerance(f"{name}, warm loop", functools.partial(_down_the_grid, form, y, grid, name))
        for name, form in [(CD_GRAM, X), (CD, np.asfortranarray(X))]
    ]
    return [Peer("R glmnet", by_glmnet, "Rscript", effort=16, by_tolerance=True), *loops]


def glmnet_path(X: np.ndarray, y: np.ndarray, grid: np.ndarray, threshold: float) -> Timed:
    """R times itself, so starting it and passing the data are not counted."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "numbers"
        np.concatenate([X.ravel("F"), y, grid / len(y)]).tofile(path)
        script = Path(__file__).with_name("glmnet_path.R")
        arguments = map(str, [script, path, *X.shape, len(grid), threshold])
        done = subprocess.run(["Rscript", *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        numbers = np.fromfile(path)
    theta = numbers[1:].reshape(len(grid), -1)
    return Timed((theta[:, 1:], theta[:, 0]), float(numbers[0]))

"""The CPU libraries, each set up to minimise jaxlogit's objective."""

import dataclasses
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.race import BY_TOLERANCE, PATIENCE_SECONDS, OutOfTimeError, Peer, tolerance
from benchmarks.timing import Timed
from benchmarks.yardstick import Answer, Problem, Yardstick

SKLEARN, STATSMODELS = "sklearn.linear_model", "statsmodels.api"


def scikit_learn(problem: Problem, solver: str, init: Answer | None = None) -> Peer:
    def solve(steps):
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(
            alpha=problem.l2, solver=solver, max_iter=steps, tol=1e-15, warm_start=True
        )
        if init is not None:
            model.coef_, model.intercept_ = np.atleast_2d(init[0]), np.atleast_1d(init[1])
        model.fit(problem.X, problem.y, sample_weight=problem.weights)
        return model.coef_, model.intercept_

    return Peer(f"scikit-learn {solver}", solve, SKLEARN, effort=8 if solver == "lbfgs" else 4)


def glum(problem: Problem) -> Peer:
    def solve(steps):
        from glum import GeneralizedLinearRegressor

        alpha = problem.l2 / len(problem.y)
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=alpha, l1_ratio=0, max_iter=steps, gradient_tol=1e-15
        ).fit(problem.X, problem.y)
        return model.coef_, model.intercept_

    return Peer("glum", solve, "glum", most=50)


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(X)), X])


def statsmodels(problem: Problem) -> Peer:
    """`Logit` has no ridge, so it solves, and is judged on, the unpenalised problem."""
    design = functools.cache(lambda: with_ones(problem.X))

    def solve(steps):
        from statsmodels.api import Logit

        theta = Logit(problem.y, design(), check_rank=False).fit(maxiter=steps, disp=0).params
        return theta[1:], theta[0]

    judge = functools.partial(Yardstick, dataclasses.replace(problem, l2=0.0))
    note = "without the ridge" if problem.l2 else ""
    return Peer("statsmodels", solve, STATSMODELS, most=35, judge=judge, note=note)


def loop(peers: Sequence[Peer], members: int, **changes) -> Peer:
    """One peer after another, standing for a loop over `members` problems."""

    def solve(effort):
        return _stack([peer.solve(effort) for peer in peers])

    notes = [
        peers[0].note,
        len(peers) < members and f"{len(peers)} of {members:,} timed, and scaled",
    ]
    settings = {"name": f"{peers[0].name}, loop", "judge": None, **changes}
    note, share = "; ".join(filter(None, notes)), len(peers) / members
    return dataclasses.replace(peers[0], solve=solve, share=share, note=note, **settings)


def _stack(answers: Sequence[Answer]) -> Answer:
    coefs, intercepts = zip(*answers, strict=True)
    return np.vstack(coefs), np.hstack(intercepts)


def lasso_paths(X: np.ndarray, y: np.ndarray, grid: np.ndarray) -> list[Peer]:
    """Each goes down the grid of L1 penalties, with warm starts where it has them."""
    n, by_column = len(y), np.asfortranarray(X)

    def walk(model, set_penalty: Callable, X: np.ndarray) -> Answer:
        answers, deadline = [], time.perf_counter() + PATIENCE_SECONDS
        for l1 in grid:
            if time.perf_counter() > deadline:
                raise OutOfTimeError
            model.set_params(**set_penalty(l1)).fit(X, y)
            answers.append((model.coef_.copy(), np.copy(model.intercept_)))
        return _stack(answers)

    def by_skglm(effort):
        from skglm import SparseLogisticRegression

        model = SparseLogisticRegression(tol=tolerance(effort), max_iter=100, warm_start=True)
        return walk(model, lambda l1: {"alpha": l1 / n}, by_column)

    def by_glum(effort):
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(
            family="binomial",
            l1_ratio=1,
            alpha=list(grid / n),
            alpha_search=True,
            gradient_tol=tolerance(effort),
        ).fit(by_column, y)
        return model.coef_path_, model.intercept_path_

    def by_saga(effort):
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(
            l1_ratio=1, solver="saga", tol=tolerance(effort), max_iter=1000, warm_start=True
        )
        return walk(model, lambda l1: {"alpha": l1}, X)

    def by_glmnet(effort):
        return glmnet_path(by_column, y, grid, tolerance(effort))

    glmnet_settings = {**BY_TOLERANCE, "effort": 14, "always": True}
    return [
        Peer("glum", by_glum, "glum", **BY_TOLERANCE),
        Peer("skglm", by_skglm, "skglm", compiles=True, **BY_TOLERANCE),
        Peer("scikit-learn saga", by_saga, SKLEARN, **BY_TOLERANCE),
        Peer("R glmnet", by_glmnet, "Rscript", note="its default is 1e-07", **glmnet_settings),
    ]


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

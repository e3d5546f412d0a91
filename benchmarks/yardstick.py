"""How far an answer is from the optimum, by float64 code that shares nothing with jaxlogit.

The optimum comes from Newton's method, run until its own decrement vanishes. The objective is
convex, so the start changes only how long that takes.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

Answer = tuple[Any, Any]  # (coef, intercept); both have a leading axis in a batch


@dataclass(frozen=True)
class Problem:
    X: Any
    y: Any
    l2: float = 1.0
    l1: float = 0.0
    weights: Any = None
    n_classes: int | None = None


class Yardstick:
    """The relative objective gap of an answer to one problem, or the worst over a batch.

    `problems` may be only the first members of the batch.
    """

    def __init__(self, problems: Problem | Sequence[Problem], start: Answer):
        self.batch = not isinstance(problems, Problem)
        self.problems = list(problems) if self.batch else [problems]
        self.optima = np.array([minimum(*pair) for pair in self._pairs(start)])

    @np.errstate(invalid="ignore")  # a failed fit is NaN, and its gap is infinite
    def gap(self, answer: Answer) -> float:
        values = np.array([objective(*pair) for pair in self._pairs(answer)])
        gaps = np.abs(values / self.optima - 1)  # well below the optimum would be our own mistake
        return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max())

    def _pairs(self, answer: Answer) -> list[tuple[Problem, np.ndarray]]:
        coef, intercept = (np.asarray(part, np.float64) for part in answer)
        if not self.batch:
            coef, intercept = coef[None], intercept[None]
        return [
            (problem, np.column_stack([np.ravel(intercept[i]), np.atleast_2d(coef[i])]))
            for i, problem in enumerate(self.problems)
        ]


def objective(problem: Problem, theta: np.ndarray) -> float:
    """`theta` is (1, d + 1), or (K, d + 1) for a softmax, with the intercept first."""
    coef = theta[:, 1:]
    penalty = problem.l1 * np.abs(coef).sum() + problem.l2 / 2 * np.square(coef).sum()
    return float(_sum_over_rows(_loss, problem, theta) + penalty)


def minimum(problem: Problem, theta: np.ndarray) -> float:
    """The least value of the objective. With L1, each step stays in one orthant."""
    theta = np.nan_to_num(theta)
    penalised = np.arange(theta.shape[1]) > 0
    l1, l2 = problem.l1 * penalised, problem.l2 * penalised
    value = objective(problem, theta)
    for _ in range(200):
        smooth = _sum_over_rows(_gradient, problem, theta) + l2 * theta
        slope = smooth + np.where(theta == 0, -np.clip(smooth, -l1, l1), l1 * np.sign(theta))
        orthant = np.sign(np.where(theta == 0, -slope, theta))
        step = _newton_step(problem, theta, slope, l2, free=(orthant != 0) | (l1 == 0))
        last = -np.vdot(slope, step) / 2 <= 1e-10 * value
        for length in 0.5 ** np.arange(1 if last else 40):
            trial = theta + length * step
            trial[(l1 > 0) & (trial * orthant < 0)] = 0
            if (trial_value := objective(problem, trial)) < value:
                theta, value = trial, trial_value
                break
        if last:
            return value
    raise RuntimeError("The yardstick did not find the optimum.")


def _newton_step(problem, theta, slope, l2, free):
    if scipy.sparse.issparse(problem.X):
        diagonal = _sum_over_rows(_hessian_diagonal, problem, theta) + l2
        precondition = functools.partial(np.multiply, 1 / diagonal)
    else:
        hessian = _sum_over_rows(_mean_hessian, problem, theta) + np.diag(l2)
        if len(theta) == 1:
            step = np.zeros_like(theta)
            step[free] = -np.linalg.solve(hessian[np.ix_(free[0], free[0])], slope[free])
            return step
        precondition = np.linalg.inv(hessian).__rmatmul__

    def times_hessian(vector):
        return (_sum_over_rows(_hessian_product, problem, theta, vector) + l2 * vector) * free

    def operator(function):
        shape = theta.size, theta.size
        return LinearOperator(shape, lambda v: function(v.reshape(theta.shape)), dtype=float)

    step, _ = cg(operator(times_hessian), -slope.ravel(), rtol=1e-2, M=operator(precondition))
    return step.reshape(theta.shape)


def _sum_over_rows(term: Callable, problem: Problem, theta: np.ndarray, *more) -> np.ndarray:
    """Sum in blocks, so that float64 temporaries stay small, on the device that holds X."""
    X, y, n = problem.X, problem.y, problem.X.shape[0]
    weights = np.ones(n) if problem.weights is None else problem.weights
    if scipy.sparse.issparse(X):
        return term(np, X, y, weights, theta, *more)
    on_device = isinstance(X, jax.Array)
    rows = (2**27 if on_device else 2**20) // max(theta.shape)
    # Blocks of one size, where that is possible, are compiled for once.
    fewest = -(-n // rows)
    rows = next((n // k for k in range(fewest, 2 * fewest) if n % k == 0), rows)
    run = _compiled(term) if on_device else functools.partial(term, np)
    with jax.enable_x64(True):
        blocks = (slice(start, start + rows) for start in range(0, n, rows))
        parts = (
            run(X[b].astype(float, copy=False), y[b], weights[b], theta, *more) for b in blocks
        )
        return sum(np.asarray(part) for part in parts)


@functools.cache
def _compiled(term: Callable) -> Callable:
    return jax.jit(functools.partial(term, jax.numpy))


def _logits(X, theta):
    return X @ theta[:, 1:].T + theta[:, 0]


def _project(xp, X, per_row):
    return xp.column_stack([per_row.sum(axis=0), (X.T @ per_row).T])


def _model(xp, X, y, theta):
    """The logits, their log normaliser and the labels, each with a column for each row of theta."""
    eta = _logits(X, theta)
    if len(theta) == 1:
        return eta, xp.logaddexp(0, eta), y[:, None]
    top = eta.max(axis=1, keepdims=True)
    normaliser = top + xp.log(xp.exp(eta - top).sum(axis=1, keepdims=True))
    return eta, normaliser, y[:, None] == xp.arange(len(theta))


def _probabilities(xp, X, y, theta):
    eta, normaliser, _ = _model(xp, X, y, theta)
    return xp.exp(eta - normaliser)


def _loss(xp, X, y, weights, theta):
    eta, normaliser, labels = _model(xp, X, y, theta)
    return xp.sum(weights * (normaliser[:, 0] - (labels * eta).sum(axis=1)))


def _gradient(xp, X, y, weights, theta):
    eta, normaliser, labels = _model(xp, X, y, theta)
    return _project(xp, X, weights[:, None] * (xp.exp(eta - normaliser) - labels))


def _mean_hessian(xp, X, y, weights, theta):
    """The mean of the classes' own blocks, which for a binary model is the Hessian."""
    p = _probabilities(xp, X, y, theta)
    curvature = weights * (p * (1 - p)).mean(axis=1)
    root = xp.column_stack([xp.ones(len(X)), X]) * xp.sqrt(curvature)[:, None]
    return root.T @ root


def _hessian_product(xp, X, y, weights, theta, vector):
    p, change = _probabilities(xp, X, y, theta), _logits(X, vector)
    change = change - (p * change).sum(axis=1, keepdims=True)
    return _project(xp, X, weights[:, None] * p * change)


def _hessian_diagonal(xp, X, y, weights, theta):
    p = _probabilities(xp, X, y, theta)
    return _project(xp, X * X, weights[:, None] * p * (1 - p))

"""Simulated data sets whose true parameters are known. Everything is NumPy float64."""

from typing import NamedTuple

import numpy as np

from jaxlogit._limits import MOST_SIMULATED_NUMBERS, check_count
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._predict import predict_proba

__all__ = ["Dataset", "correlated", "sat_scores", "two_gaussians"]


class Dataset(NamedTuple):
    """Features (n, d), integer labels (n,), and the parameters of the true `P(y | x)`."""

    X: np.ndarray
    y: np.ndarray
    params: Params | SoftmaxParams


def sat_scores(n: int = 200, *, seed: int = 0) -> Dataset:
    """Simulated students: an SAT section score from 200 to 800, and whether they passed a class.

    `P(pass) = sigmoid(-11 + 0.02 * score)`, which is 1/2 at 550. No real student is in it.
    """
    _check_size(n, 1)
    rng = np.random.default_rng(seed)
    scores = np.clip(rng.normal(560, 90, (n, 1)).round(-1), 200, 800)
    return _label(rng, scores, Params(np.array([0.02]), np.float64(-11)))


def correlated(
    n: int, d: int, correlation: float = 0.9, *, n_classes: int | None = None, seed: int = 0
) -> Dataset:
    """Standard normal columns, of which columns j and k have correlation `correlation^|j - k|`.

    The true logits have mean -1 and standard deviation 2. With `n_classes`, each class's logit has
    standard deviation 2 and mean 0, before the coefficients are centred over the classes.
    """
    _check_size(n, d, n_classes or 1)
    rng = np.random.default_rng(seed)
    factor = _autoregressive_factor(d, correlation)
    X = _normal_rows(rng, n, factor)
    coef = rng.standard_normal(d if n_classes is None else (n_classes, d))
    coef *= 2 / np.linalg.norm(coef @ factor, axis=-1, keepdims=True)
    if n_classes is None:
        return _label(rng, X, Params(coef, np.float64(-1)))
    return _label(rng, X, SoftmaxParams(coef - coef.mean(axis=0), np.zeros(n_classes)))


def two_gaussians(
    n: int = 1000,
    d: int = 2,
    *,
    distance: float = 2.0,
    correlation: float = 0.5,
    prior: float = 0.5,
    seed: int = 0,
) -> Dataset:
    """Two Gaussian classes with one covariance S, whose posterior is exactly logistic.

    `S[j, k] = correlation^|j - k|`. The means are `distance` apart in the metric of S, on either
    side of the origin, and class 1 has probability `prior`. So `coef = inv(S) (m1 - m0)` and
    `intercept = log_odds(prior)`.
    """
    if not 0 < prior < 1:
        raise ValueError(f"prior must be strictly between 0 and 1, not {prior}.")
    _check_size(n, d)
    rng = np.random.default_rng(seed)
    factor = _autoregressive_factor(d, correlation)
    direction = rng.standard_normal(d)
    gap = factor @ direction * distance / np.linalg.norm(direction)
    y = (rng.random(n) < prior).astype(int)
    X = _normal_rows(rng, n, factor) + np.outer(y - 0.5, gap)
    coef = np.linalg.solve(factor @ factor.T, gap)
    return Dataset(X, y, Params(coef, np.log(prior / (1 - prior))))


def _check_size(n: int, d: int, n_classes: int = 1) -> None:
    for shape in (
        {"rows": n, "columns": d},
        {"columns": d, "columns, for their correlations": d},
        {"rows": n, "classes": n_classes},
        {"classes": n_classes, "columns": d},
    ):
        check_count(MOST_SIMULATED_NUMBERS, "Simulate a smaller data set.", shape, stored=True)


def _autoregressive_factor(d: int, correlation: float) -> np.ndarray:
    """The Cholesky factor of the matrix `correlation^|j - k|`."""
    if not -1 < correlation < 1:
        raise ValueError(f"correlation must be strictly between -1 and 1, not {correlation}.")
    lags = np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    factor = np.tril(float(correlation) ** lags)
    factor[:, 1:] *= np.sqrt(1 - correlation**2)
    factor[np.abs(factor) < 1e-20] = 0  # subnormal numbers make products many times slower
    return factor


def _normal_rows(rng: np.random.Generator, n: int, factor: np.ndarray) -> np.ndarray:
    X = rng.standard_normal((n, len(factor)))
    for block in np.array_split(X, 1 + X.size // 2**20):  # in place, to need no second X
        block[:] = block @ factor.T
    return X


def _label(rng: np.random.Generator, X: np.ndarray, params: Params | SoftmaxParams) -> Dataset:
    p, draws = predict_proba(params, X), rng.random(len(X))
    labels = draws < p if p.ndim == 1 else (p.cumsum(axis=1)[:, :-1] < draws[:, None]).sum(axis=1)
    return Dataset(X, labels.astype(int), params)

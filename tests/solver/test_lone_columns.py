"""Sparse ridge problems, most of whose columns have one entry or none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlogit as jl
from jaxlogit._solver import strategy

N, D, COMMON = 120, 3000, 20


def words(n_classes=None):
    """The first columns are common. Row 0 has no lone column, and one entry is a stored 0."""
    rng = np.random.default_rng(0)
    X = np.zeros((N, D))
    X[:, :COMMON] = rng.poisson(0.5, (N, COMMON))
    X[rng.integers(1, N, 2000), COMMON + rng.permutation(D - COMMON)[:2000]] = rng.normal(size=2000)
    X = sparse.csr_array(X)
    X.data[-1] = 0
    return X, rng.integers(n_classes or 2, size=N)


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("unpenalised", [0, 2])
def test_the_gradient_vanishes_on_all_columns(monkeypatch, n_classes, unpenalised):
    (X, y), rng = words(n_classes), np.random.default_rng(1)
    l2, weights = rng.lognormal(size=D) * (np.arange(D) >= unpenalised), rng.integers(3, size=N)
    widths, prepare = [], strategy.prepare
    monkeypatch.setattr(
        strategy, "prepare", lambda p: widths.append(len(p.penalty.l2)) or prepare(p)
    )
    stored = X.copy()
    fit = jl.fit(X, y, l2=l2, weights=weights, n_classes=n_classes, tol=1e-7)

    gradient = jl.analytic_gradient(fit.params, X, y, weights=weights)
    assert_allclose(gradient.coef, -l2 * fit.coef, atol=1e-5)
    assert_allclose(gradient.intercept, 0, atol=1e-5)
    loss = jl.negative_log_likelihood(fit.params, X, y, weights=weights)
    assert fit.objective == pytest.approx(loss + np.sum(l2 * fit.coef**2) / 2, rel=1e-9)
    assert max(widths) < COMMON + N
    assert_array_equal(X.toarray(), stored.toarray())

    again = jl.fit(X, y, l2=l2, weights=weights, n_classes=n_classes, init=fit.params)
    assert again.n_steps <= 2


def test_faults_are_blamed_on_the_callers_columns():
    X, y = words()
    l2 = np.r_[np.ones(D), 0, 0]
    with pytest.warns(UserWarning, match=f"column {D + 1}"):
        fit = jl.fit(sparse.hstack([X, X[:, [0, 0]]], "csr"), y, l2=l2)
    assert np.flatnonzero(fit.aliased).tolist() == [D + 1]
    with pytest.raises(jl.SeparationError, match=f"column {D}"):
        jl.fit(sparse.hstack([X, sparse.csr_array(y[:, None] * 1.0)], "csr"), y, l2=l2[:-1])
    X.data[-2] = np.nan
    with pytest.raises(ValueError, match=rf"X\[{N - 1}, {X.indices[-2]}\] is NaN"):
        jl.fit(X, y, l2=1.0)


def test_entries_whose_squares_underflow():
    X, y = words()
    X.data[X.indices >= COMMON] *= 1e-170
    fit = jl.fit(X, y, l2=1.0, tol=1e-7)
    assert_allclose(fit.coef[:COMMON], jl.fit(X[:, :COMMON], y, l2=1.0).coef, atol=1e-6)
    assert abs(fit.coef[COMMON:]).max() < 1e-160

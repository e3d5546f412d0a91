"""Lassos whose support is nearly as large as the rows allow."""

import numpy as np
import pytest

import jaxlogit as jl
from jaxlogit._solver import active_set, smoothing


@pytest.mark.parametrize(
    "n, d, correlation, n_classes, most",  # an active set alone takes 74, 2,064 and 63
    [(400, 200, 0.0, None, 20), (120, 900, 0.9, None, 200), (150, 40, 0.5, 4, 20)],
)
def test_a_weak_lasso_takes_few_factorisations(monkeypatch, n, d, correlation, n_classes, most):
    X, y = jl.datasets.correlated(n, d, correlation, n_classes=n_classes)[:2]
    solves, solve = [], active_set.solve_positive
    monkeypatch.setattr(active_set, "solve_positive", lambda *a: solves.append(1) or solve(*a))
    fit = jl.fit(X, y, l1=0.01, n_classes=n_classes, tol=1e-6)

    gradient, used = jl.analytic_gradient(fit.params, X, y).coef, fit.coef != 0
    np.testing.assert_allclose(gradient[used], -0.01 * np.sign(fit.coef[used]), atol=1e-6)
    assert abs(gradient[~used]).max() <= 0.01 + 1e-6
    assert 0 < len(solves) < most


def test_a_small_support_among_many_columns_is_not_smoothed(monkeypatch):
    X, y, _ = jl.datasets.correlated(30, 2000, 0.0)
    sizes, solve = [], smoothing.solve_positive
    monkeypatch.setattr(
        smoothing, "solve_positive", lambda a, *b, **c: sizes.append(len(a)) or solve(a, *b, **c)
    )
    assert jl.fit(X, y, l1=1e-4).converged
    assert 0 < max(sizes) < 200

"""Data large enough to be sampled, built to mislead the sample."""

import tracemalloc

import jax
import numpy as np
import pytest
from oracles import assert_optimal, labels_for, logistic_data, optimum, terms
from threadpoolctl import threadpool_limits

import jaxlogit as jl

N = 200_000

traced_fit = jax.jit(jl.fit)


def misleading(kind):
    (X, y), rng = logistic_data(0, N, 4, scale=2), np.random.default_rng(1)
    rows = np.arange(N)
    if kind == "sorted":
        order = np.lexsort([X[:, 0], y])
        X, y = X[order], y[order]
    elif kind == "periodic":
        X[:, 1], X[:, 2] = rows % 48 == 7, rows % 2
    elif kind == "rare level":
        X[:, 3] = np.isin(rows, [*np.flatnonzero(y)[:4], np.flatnonzero(y == 0)[0]])
    elif kind == "rare events":
        y = labels_for(rng, X[:, 0] - 9.5)
    elif kind in ("outlier for", "outlier against"):
        X[12345, 0], y[12345] = 1e8, kind == "outlier for"
    elif kind == "heavy tails":
        X[:, 1] = np.exp(3 * X[:, 1])
    return X, y


KINDS = ["sorted", "periodic", "rare level", "rare events", "outlier for", "outlier against"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "heavy tails"])
def test_a_misleading_sample_changes_nothing(kind, jax_dtype):
    X, y = misleading(kind)
    X = X.astype(jax_dtype)
    assert_optimal(jl.fit(X, y), X, y)
    assert_optimal(traced_fit(X, y), X, y)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "count"), [(N, 5), (N, 2000), (1_000_000, 5)])
def test_a_separated_level_is_found_among_many_rows(n, count, jax_dtype):
    X, y = logistic_data(2, n, 4)
    X[:, 3] = np.isin(np.arange(n), np.random.default_rng(0).choice(np.flatnonzero(y), count))
    X = X.astype(jax_dtype)
    with pytest.raises(jl.SeparationError, match="column 3:"):
        jl.fit(X, y)
    if n == N:
        assert traced_fit(X, y).status == jl.Status.SEPARATED


def test_a_bad_value_outside_the_sample_is_found():
    X, y = logistic_data(3, N, 4)
    X[N - 2, 1] = np.inf
    with pytest.raises(ValueError, match=rf"X\[{N - 2}, 1\]"):
        jl.fit(X, y)
    assert traced_fit(X, y).status == jl.Status.INVALID_INPUT


@pytest.mark.slow
def test_a_dependence_among_many_columns_is_found(jax_dtype):
    rng = np.random.default_rng(4)
    X, y = np.eye(150, dtype=jax_dtype)[rng.integers(0, 150, 30_000)], rng.random(30_000) < 0.4
    with pytest.warns(UserWarning, match="column 149"):
        eager = jl.fit(X, y)
    for fit in (eager, traced_fit(X, y)):
        assert np.flatnonzero(fit.aliased).tolist() == [149]
    assert_optimal(jl.fit(X, y, l2=1e-2), X, y, l2=1e-2)


def test_a_tall_fit_takes_few_sweeps_and_little_memory():
    X, y, _ = jl.datasets.correlated(400_000, 100)
    y = y.astype(float)
    with threadpool_limits(2):
        tracemalloc.start()
        fit = jl.fit(X, y, l2=1.0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert fit.n_steps <= 6
    assert peak < X.nbytes / 4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_sampled_curvature_keeps_the_promise_where_it_rests_on_few_rows(seed):
    rng = np.random.default_rng(seed)
    n, d = [(23_000, 20), (9000, 60), (12_000, 300)][seed % 3]
    X = rng.standard_normal((n, d))
    if seed % 2:
        X[:, : d // 3] = rng.random((n, d // 3)) < 20 / n
    elif d < 100:
        X = np.exp(X)
    eta = X @ rng.standard_normal(d)
    y = rng.logistic(size=n) < 2 * (eta - eta.mean()) / eta.std() - 1
    assert_optimal(jl.fit(X, y, l2=1.0), X, y, l2=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_tol_holds_wherever_it_falls_in_a_zigzag_of_steps(seed):
    X, y = logistic_data(seed, 6600, 300, scale=3.0)
    expected, se = optimum(X, y)
    for tol in np.logspace(-4, -2, 9):
        assert np.max(abs(terms(jl.fit(X, y, tol=tol)) - expected) / se) < tol

"""L1 penalties, many classes, and sparse or wide data."""

import jax
import numpy as np
import pytest
from oracles import assert_optimal, kkt_violation, labels_for, logistic_data, terms
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl


def word_counts(n, d, seed=0, per_row=15):
    rng = np.random.default_rng(seed)
    words = (rng.zipf(1.2, n * per_row) - 1) % d
    X = sparse.csr_array((np.ones(len(words)), (np.arange(n).repeat(per_row), words)), (n, d))
    return X, labels_for(rng, X @ rng.standard_normal(d) / 3)


@pytest.mark.parametrize(("n", "d"), [(200, 10), (20_000, 40), (3000, 250), (100, 3000)])
@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_lasso_meets_the_optimality_conditions(n, d, l2):
    X, y, _ = jl.datasets.correlated(n, d)
    l1 = 0.05 * np.abs((y - y.mean()) @ X).max()
    fit = jl.fit(X, y, l1=l1, l2=l2)
    assert 0 < np.count_nonzero(fit.coef) < d
    assert kkt_violation(fit, X, y, l1, l2) < 1e-3


@pytest.mark.slow
def test_traced_lasso_has_the_same_zeros(jax_dtype):
    X, y, _ = jl.datasets.correlated(3000, 120)
    l1 = np.r_[0, np.full(119, 15.0)]
    eager, traced = jl.fit(X, y, l1=l1), jax.jit(jl.fit)(X.astype(jax_dtype), y, l1=l1)
    np.testing.assert_array_equal(traced.coef == 0, eager.coef == 0)
    np.testing.assert_allclose(terms(traced), terms(eager), atol=1e-3)


def test_lasso_on_duplicated_and_empty_columns_and_past_the_largest_penalty():
    X, y = logistic_data(0, scale=2)
    wide = np.column_stack([X, X[:, 0], 0 * y, 1 + 0 * y, -2 * X[:, 1]])
    assert kkt_violation(jl.fit(wide, y, l1=2.0), wide, y, 2.0) < 1e-8
    assert not jl.fit(wide, y, l1=1e4).coef.any()


def test_multinomial_matches_scikit_learn():
    X, y = load_wine(return_X_y=True)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    fit = jl.fit(X, y, n_classes=3, l2=1.0)
    assert isinstance(fit.params, jl.SoftmaxParams)
    np.testing.assert_allclose(fit.coef, peer.coef_, rtol=1e-5)
    np.testing.assert_allclose(fit.intercept, peer.intercept_ - peer.intercept_.mean(), rtol=1e-5)


def test_two_classes_give_the_binary_model():
    X, y = logistic_data(1)
    fit = jl.fit(X, y, n_classes=2)
    np.testing.assert_allclose(fit.coef, np.outer([-0.5, 0.5], jl.fit(X, y).coef), rtol=1e-8)


def test_very_unequal_classes_get_their_shares():
    y = np.repeat([0, 1, 2], [9990, 7, 3])
    fit = jl.fit(np.empty((10_000, 0)), y, n_classes=3)
    np.testing.assert_allclose(jax.nn.softmax(fit.intercept), [0.999, 7e-4, 3e-4], rtol=1e-5)


@pytest.mark.parametrize("n", [300, 20_000])
def test_a_class_with_no_rows_is_reported(n):
    X, y, _ = jl.datasets.correlated(n, 4, n_classes=3)
    with pytest.warns(UserWarning, match=r"class \[0\]"):
        fit = jl.fit(X, y + 1, n_classes=4, tol=1e-8)
    assert fit.intercept[0] == -np.inf
    np.testing.assert_allclose(fit.coef[1:], jl.fit(X, y, n_classes=3, tol=1e-8).coef, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [{}, {"l2": 1.0}, {"l1": 5.0}, {"l1": 5.0, "l2": 1.0}])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 4, 3), (6000, 30, 6), (4000, 150, 20)])
def test_multinomial_meets_the_optimality_conditions(penalty, n, d, k):
    if not penalty and d > 100:
        n, d = 20_000, 110
    X, y, _ = jl.datasets.correlated(n, d, n_classes=k)
    assert kkt_violation(jl.fit(X + 1, y, n_classes=k, **penalty), X + 1, y, **penalty) < 1e-3


@pytest.mark.slow
def test_float32_multinomial_coefficients_match_a_tight_fit():
    X, y, _ = jl.datasets.correlated(3000, 300, n_classes=20)
    X = X.astype(np.float32)
    tight = jl.fit(X.astype(float), y, n_classes=20, l2=10.0, tol=1e-6)
    assert kkt_violation(tight, X.astype(float), y, l2=10.0) < 1e-6
    traced = jax.jit(lambda X, y: jl.fit(X, y, n_classes=20, l2=10.0))(X, y)
    for fit in (jl.fit(X, y, n_classes=20, l2=10.0), traced):
        np.testing.assert_allclose(fit.coef, tight.coef, atol=1e-3)  # standard errors exceed 0.1


def test_unpenalised_digits_are_separated():
    X, y = load_digits(return_X_y=True)
    with pytest.raises(jl.SeparationError):
        jl.fit(X[:400], y[:400], n_classes=10)


@pytest.mark.slow
@pytest.mark.parametrize("classes_in_level", [[3], range(1, 20)])
@pytest.mark.parametrize("others", [0.0, 1.0])
def test_a_level_that_lacks_a_class_is_found_among_many_terms(classes_in_level, others):
    X, y, _ = jl.datasets.correlated(8000, 105, 0.0, n_classes=20)
    X[:, 7] = np.isin(y, classes_in_level) & (np.arange(8000) < 600)
    with pytest.raises(jl.SeparationError, match="column 7:"):
        jl.fit(X, y, n_classes=20, l2=np.where(np.arange(105) == 7, 0, others))


@pytest.mark.slow
@pytest.mark.parametrize("separated", [True, False])
def test_separation_between_groups_of_classes(separated):
    """No class can be split from all the others, but 0 and 1 can from 2 and 3."""
    X, y, _ = jl.datasets.correlated(6000, 12, 0.0, n_classes=4)
    X[:, 5] = np.where(np.arange(6000) < 200, np.where(y < 2, 1, -1), 0)
    if not separated:
        X[[np.flatnonzero(y == k)[-1] for k in range(4)], 5] = [-1, -1, 1, 1]
        assert kkt_violation(jl.fit(X, y, n_classes=4), X, y) < 1e-3
        return
    with pytest.raises(jl.SeparationError, match="column 5:"):
        jl.fit(X, y, n_classes=4)
    assert jax.jit(lambda X: jl.fit(X, y, n_classes=4).status)(X) == jl.Status.SEPARATED


def test_too_many_unpenalised_terms_are_refused():
    X, y, _ = jl.datasets.correlated(2000, 100, 0.0, n_classes=50)
    with pytest.raises(ValueError, match=r"5,050 terms.*Pass l2 > 0"):
        jl.fit(X, y, n_classes=50)


@pytest.mark.slow
def test_memory_for_many_classes_is_far_below_rows_times_classes():
    n, d, k = 3_000_000, 64, 1000
    shapes = jax.ShapeDtypeStruct((n, d), np.float32), jax.ShapeDtypeStruct((n,), np.int32)
    program = jax.jit(lambda X, y: jl.fit(X, y, n_classes=k, l2=1.0)).lower(*shapes).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * n * k / 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(("d", "l2"), [(30, 0.0), (600, 1.0)])
def test_sparse_gives_the_dense_optimum(kind, d, l2):
    X, y = word_counts(3000, d + 1)
    X = X[:, 1:]
    assert_optimal(jl.fit(kind(X), y, l2=l2), X.toarray(), y, l2=l2)


def test_sparse_duplicates_are_summed_without_touching_the_matrix():
    X = sparse.csr_array(([1.0, 1, 1, 3, 1], [1, 0, 1, 0, 1], [0, 3, 4, 5, 5]), shape=(4, 2))
    indices, y = X.indices.copy(), np.array([1, 0, 0, 1])
    fit = jl.fit(X, y, l2=1.0)
    np.testing.assert_array_equal(X.indices, indices)
    assert_optimal(fit, X.toarray(), y, l2=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l1": 1.0}])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_very_wide_sparse_data(penalty, n_classes):
    X, y = word_counts(4000, 100_000)
    if n_classes:
        y = y + (X[:, [3]].toarray()[:, 0] > 0) * (np.arange(4000) % 2)
    assert kkt_violation(jl.fit(X, y, n_classes=n_classes, **penalty), X, y, **penalty) < 1e-3


def test_wide_data_with_a_few_unpenalised_columns():
    X, y = logistic_data(2, 150, 9000)
    l2 = np.r_[0, 0, np.full(8998, 100.0)]
    assert kkt_violation(jl.fit(X, y, l2=l2), X, y, l2=l2) < 1e-3
    X[:, 1] = y * (np.arange(150) < 9)
    with pytest.raises(jl.SeparationError, match="column 1:"):
        jl.fit(X, y, l2=l2)
    with pytest.raises(ValueError, match="9,000 unpenalised columns"):
        jl.fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["float64", "float32", "traced"])
def test_wide_columns_that_share_strong_factors_need_few_steps(route):
    """As in gene expression. A diagonal curvature alone needs thousands of steps here."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((200, 8))
    X = 5 * factors @ rng.standard_normal((8, 1100)) + rng.normal(3, 1, (200, 1100))
    X = (X * 10 ** rng.uniform(-1, 1, 1100)).astype(route if route != "traced" else "float32")
    y = factors[:, 0] + rng.logistic(size=200) > 0

    def solve(X):
        return jl.fit(X, y, l2=0.1)

    fit = jax.jit(solve)(X) if route == "traced" else solve(X)
    assert fit.n_steps < 150
    assert_optimal(fit, X, y, l2=0.1)


@pytest.mark.slow
def test_a_weak_ridge_is_solved_along_directions_that_the_data_leave_flat():
    """Nested categories: only the ridge splits an effect between a level and its parent."""
    rng = np.random.default_rng(8)
    level = rng.integers(0, 400, 6000)
    X = np.c_[np.eye(400)[level], np.eye(20)[level % 20], rng.normal(5e4, 1e3, 6000)]
    X = np.c_[X, rng.normal(size=(6000, 1)) + 5 * rng.normal(size=(400, 5))[level]]
    y = rng.logistic(size=6000) < rng.normal(size=400)[level]
    assert_optimal(jl.fit(sparse.csr_array(X), y, l2=1e-4), X, y, l2=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [9, 10])
def test_a_lasso_with_too_many_terms_for_a_hessian(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 240)) + 2 * rng.normal(size=(2500, 2)) @ rng.normal(size=(2, 240))
    eta = X[:, :10] @ rng.normal(size=(10, n_classes))
    y = np.argmax(2 * eta / eta.std() + rng.gumbel(size=eta.shape), axis=1)
    fit = jl.fit(X, y, n_classes=n_classes, l1=0.5)
    assert kkt_violation(fit, X, y, l1=0.5) < 1e-4
    assert (fit.coef == 0).any(axis=0).all()


def test_a_lasso_too_weak_for_quasi_newton_steps_is_finished_exactly():
    X, y = load_digits(return_X_y=True)
    X, y = X[:600] * np.logspace(-2, 4, 64), y[:600]
    assert kkt_violation(jl.fit(X, y, n_classes=10, l1=1.0), X, y, l1=1.0) < 1e-5

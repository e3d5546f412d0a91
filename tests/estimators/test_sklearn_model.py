"""`LogisticRegression`, against scikit-learn's model at a tight tolerance."""

import numpy as np
import pytest
import scipy.sparse
from estimator_cases import NAMES, ROWS, TIGHT, WEIGHTS, assert_same_model, theirs
from sklearn import linear_model

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression


@pytest.fixture(params=[2, 3], ids=["binary", "multinomial"])
def data(request):
    X, y, _ = jl.datasets.correlated(ROWS, 4, 0.3, n_classes=request.param)
    return X, NAMES[y]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"C": 0.1, "fit_intercept": False},
        {"C": 0.05, "l1_ratio": 0.6},
        {"class_weight": "balanced"},
        {"class_weight": {"bee": 3}},
    ],
    ids=str,
)
def test_the_model_is_scikit_learns(data, options, weights):
    solver = "saga" if "l1_ratio" in options else "newton-cg"
    oracle = linear_model.LogisticRegression(solver=solver, random_state=0, **options, **TIGHT)
    model = LogisticRegression(**options).fit(*data, sample_weight=weights)
    assert_same_model(model, theirs(oracle, *data, sample_weight=weights), data[0])


def test_sparse_and_float32_input(data):
    X, y = data
    expected = LogisticRegression().fit(X, y)
    assert_same_model(LogisticRegression().fit(scipy.sparse.csc_matrix(X), y), expected, X)
    single = LogisticRegression().fit(X.astype(np.float32), y)
    assert single.coef_.dtype == single.predict_proba(X.astype(np.float32)).dtype == np.float32
    np.testing.assert_allclose(single.coef_, expected.coef_, atol=1e-5)


def test_a_warm_start_saves_steps_and_survives_new_shapes(data):
    X, y = data
    model = LogisticRegression(warm_start=True).fit(X, y)
    cold = model.n_iter_[0]
    assert model.sparsify().fit(X, y).n_iter_[0] == 1 < cold
    assert_same_model(model.fit(X[:, 1:], y), LogisticRegression().fit(X[:, 1:], y), X[:, 1:])


def test_a_tight_tol_tightens_a_large_fit():
    X, y, _ = jl.datasets.correlated(20_000, 30)
    exact = theirs(linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-14), X, y)
    assert_same_model(LogisticRegression(tol=1e-10).fit(X, y), exact, X, atol=1e-9)


def test_log_probabilities_stay_finite(data):
    log_proba = LogisticRegression().fit(*data).predict_log_proba(1e4 * data[0])
    assert np.isfinite(log_proba).all() and log_proba.min() < -1000


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("sparsify", [False, True])
def test_a_bad_value_is_found_even_in_a_column_that_the_lasso_dropped(data, bad, sparsify):
    X, y = np.column_stack([data[0], np.zeros(len(data[1]))]), data[1]
    model = LogisticRegression(l1_ratio=1).fit(X, y)
    assert not model.coef_[:, -1].any()
    X[3, -1] = bad
    with pytest.raises(ValueError, match="Input X contains"):
        (model.sparsify() if sparsify else model).predict(X)


def test_probabilities_keep_their_digits_in_the_tails(data):
    model = LogisticRegression().fit(*data)
    far = 30 * data[0]
    expected = np.exp(model.predict_log_proba(far))
    np.testing.assert_allclose(model.predict_proba(far), expected, rtol=1e-11, atol=1e-300)


def test_coefficients_set_by_hand_may_be_a_vector():
    X, y, _ = jl.datasets.correlated(50, 3)
    model = LogisticRegression().fit(X, y)
    expected, model.coef_ = model.predict_proba(X), model.coef_.ravel()
    np.testing.assert_allclose(model.predict_proba(X), expected)

"""Data and comparisons for the tests of the estimators."""

import warnings

import numpy as np

ROWS = 200
WEIGHTS = np.arange(ROWS) % 4.0
NAMES = np.array(["ant", "bee", "cow"])
TIGHT = {"tol": 1e-11, "max_iter": 100_000}


def theirs(estimator, *data, **rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return estimator.fit(*data, **rows)


def assert_same_model(model, expected, X, atol=1e-6):
    np.testing.assert_array_equal(model.classes_, expected.classes_)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=atol, strict=True)
    np.testing.assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=atol, strict=True)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=atol)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X))

"""The estimators under separation, without convergence, and with classes of no weight."""

import functools

import numpy as np
import pytest
from estimator_cases import NAMES, ROWS, assert_same_model
from sklearn.exceptions import ConvergenceWarning

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression, LogisticRegressionCV, _task


@pytest.fixture(params=[2, 3], ids=["binary", "multinomial"])
def data(request):
    X, y, _ = jl.datasets.correlated(ROWS, 4, 0.3, n_classes=request.param)
    return X, NAMES[y]


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(C=np.inf), LogisticRegressionCV(alphas=[0], cv=2)]
)
def test_separation_is_a_warning(data, estimator):
    X, y = np.c_[data[0], data[1] == "bee"], data[1]
    with pytest.warns(ConvergenceWarning, match=r"4.* separate the classes"):
        model = estimator.fit(X, y)
    assert_same_model(model, LogisticRegression(alpha=1e-6).fit(X, y), X)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(C=np.inf), LogisticRegressionCV(alphas=[1e4, 0], cv=2)]
)
def test_a_model_may_be_too_large_to_check_for_separation(estimator):
    y = np.arange(40) % 10
    X = np.random.default_rng(0).normal(size=(40, 768)) + 10 * np.eye(10, 768)[y]
    with pytest.warns(ConvergenceWarning, match=r"separate the classes.*Pass alpha > 0"):
        assert estimator.fit(X, y).score(X, y) == 1
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        estimator.fit(X, y)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(alphas=[1])])
def test_failure_to_converge_is_a_warning(data, estimator, monkeypatch):
    for name in "fit", "cross_validate":
        monkeypatch.setattr(_task, name, functools.partial(getattr(jl, name), max_steps=1))
    with pytest.warns(ConvergenceWarning, match="not the optimum. Raise alpha"):
        assert estimator.fit(*data).score(*data) > 0.6


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
@pytest.mark.parametrize("absent", [0, 2])
@pytest.mark.parametrize("tuned", [False, True])
def test_a_class_of_weight_zero_is_as_if_its_rows_were_dropped(absent, l1_ratio, tuned):
    X, y, _ = jl.datasets.correlated(ROWS, 4, n_classes=4)
    model = (
        LogisticRegressionCV(alphas=[1], l1_ratios=[l1_ratio], cv=2)
        if tuned
        else LogisticRegression(l1_ratio=l1_ratio)
    )
    model.set_params(class_weight={absent: 0}).fit(X, y)
    dropped = LogisticRegression(l1_ratio=l1_ratio).fit(X[y != absent], y[y != absent])
    far = np.r_[X, 1e3 * X]
    expected = np.insert(dropped.predict_proba(far), absent, 0, axis=1)
    np.testing.assert_allclose(model.predict_proba(far), expected, atol=1e-9)
    assert np.isfinite(model.decision_function(far)).all()


@pytest.mark.parametrize("label", ["ant", "bee"])
@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_the_only_class_with_weight_is_certain(data, ours, label):
    X, y = data
    model = ours().fit(X, y, sample_weight=y == label)
    expected = np.tile(model.classes_ == label, (ROWS, 1))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-15)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, y, sample_weight=y == label)


def test_a_warm_start_recovers_a_class_that_had_no_weight(data):
    model = LogisticRegression(warm_start=True).fit(*data, sample_weight=data[1] != "ant")
    assert_same_model(model.fit(*data), LogisticRegression().fit(*data), data[0])

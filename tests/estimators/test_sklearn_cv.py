"""`LogisticRegressionCV`: its choice, its scorers, its metadata and its folds."""

import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from estimator_cases import NAMES, ROWS, TIGHT, WEIGHTS, assert_same_model, theirs
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.metrics import (
    accuracy_score,
    brier_score_loss,
    get_scorer,
    log_loss,
    make_scorer,
    recall_score,
)
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression, LogisticRegressionCV


@pytest.fixture(params=[2, 3], ids=["binary", "multinomial"])
def data(request):
    X, y, _ = jl.datasets.correlated(ROWS, 4, 0.3, n_classes=request.param)
    return X, NAMES[y]


@pytest.mark.parametrize(
    "options",
    [
        {"Cs": 4},
        {"Cs": 4, "scoring": "neg_log_loss", "class_weight": "balanced", "fit_intercept": False},
        {"Cs": [0.01, 1], "scoring": "balanced_accuracy", "refit": False},
        {"Cs": 4, "refit": False},
        {"alphas": 4, "refit": False},
        {"alphas": [10, 0], "scoring": "neg_log_loss"},
        {"Cs": [0.05, 1], "l1_ratios": [0.2, 0.5, 0.9]},
    ],
    ids=str,
)
def test_cross_validation_is_scikit_learns(data, options):
    solver = "saga" if "l1_ratios" in options else "newton-cg"
    options = {"cv": KFold(4), "solver": solver, "random_state": 0} | options
    oracle = linear_model.LogisticRegressionCV(**options, **TIGHT)
    with np.errstate(divide="ignore"):
        expected = theirs(oracle, *data, sample_weight=WEIGHTS)
    model = LogisticRegressionCV(**options).fit(*data, sample_weight=WEIGHTS)
    assert_same_model(model, expected, data[0])
    assert model.n_iter_.shape == expected.n_iter_.shape
    assert model.score(*data) == pytest.approx(expected.score(*data))
    for name in ("alpha_", "alphas_", "C_", "Cs_", "l1_ratio_", "scores_", "coefs_paths_"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            ours, wanted = getattr(model, name), getattr(expected, name)
        np.testing.assert_allclose(ours, wanted, atol=1e-6, strict=True, err_msg=name)


@pytest.mark.parametrize(
    ("classes", "scoring", "positive"),
    [
        ([1, 2], make_scorer(recall_score, pos_label=1), 1),
        ([1, 2], make_scorer(recall_score, pos_label=2), 2),
        ([1, 2], "recall", 1),
        (["no", "yes"], make_scorer(recall_score, pos_label="no"), "no"),
        (["no", "yes"], "recall", "yes"),
        (["no", "yes"], make_scorer(recall_score), "yes"),
    ],
)
def test_the_scorer_sees_the_callers_labels(classes, scoring, positive):
    X, y, _ = jl.datasets.correlated(ROWS, 4)
    y = np.array(classes)[y]
    model = LogisticRegressionCV(alphas=[1], cv=4, scoring=scoring).fit(X, y)
    scorer = make_scorer(recall_score, pos_label=positive)
    expected = cross_val_score(LogisticRegression(), X, y, cv=4, scoring=scorer)
    np.testing.assert_allclose(model.scores_.ravel(), expected)


@pytest.mark.parametrize(
    ("grid", "name", "expected"),
    [
        ({"alphas": [3, 2]}, "alpha", [[3, 2], [3, 2]]),
        ({"Cs": [4, 2]}, "alpha", [[0.25, 0.5], [0.25, 0.5]]),
        ({"Cs": [4, 2]}, "C", [[4, 2], [4, 2]]),
        ({"alphas": 2}, "l1_ratio", [[0, 0], [0.5, 0.5]]),
    ],
)
def test_the_scorer_sees_each_points_penalty(data, grid, name, expected):
    model = LogisticRegressionCV(
        **grid, l1_ratios=[0, 0.5], cv=2, scoring=lambda model, X, y: getattr(model, name)
    )
    np.testing.assert_array_equal(model.fit(*data).scores_, [expected, expected])


@pytest.mark.parametrize("routed", [False, True, "other"])
def test_routing_decides_the_scorers_weights(data, routed):
    X, y = data
    other = {"other": pd.Series(WEIGHTS[::-1], index=np.arange(ROWS)[::-1])}
    weights = {False: np.ones(ROWS), True: WEIGHTS, "other": WEIGHTS[::-1]}[routed]
    train, test = np.arange(120), np.arange(120, ROWS)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=routed)
        model = LogisticRegressionCV(alphas=[1], cv=[(train, test)], scoring=scorer)
        model.fit(X, y, WEIGHTS, **(other if routed == "other" else {}))
    predicted = LogisticRegression().fit(X[train], y[train], WEIGHTS[train]).predict(X[test])
    expected = accuracy_score(y[test], predicted, sample_weight=weights[test])
    assert model.scores_.item() == pytest.approx(expected)


def test_weights_and_groups_pass_through_a_pipeline_and_other_metadata_need_routing(data):
    groups = np.arange(ROWS) % 7
    model = LogisticRegressionCV(alphas=3, cv=GroupKFold(3))
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(model).fit(*data, groups=groups, sample_weight=WEIGHTS)[-1].scores_
        score = model.score(*data, sample_weight=WEIGHTS)
    assert score == accuracy_score(data[1], model.predict(data[0]), sample_weight=WEIGHTS)
    np.testing.assert_array_equal(routed, model.fit(*data, WEIGHTS, groups=groups).scores_)
    model.set_params(cv=list(GroupKFold(3).split(*data, groups)))
    np.testing.assert_array_equal(routed, model.fit(*data, WEIGHTS).scores_)
    with pytest.raises(ValueError, match=r"\['group'\] to fit .* enable_metadata_routing"):
        model.fit(*data, group=groups)


@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(4)], ids=["disjoint", "growing"])
@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("neg_log_loss", log_loss),
        (get_scorer("neg_log_loss"), log_loss),
        ("neg_brier_score", brier_score_loss),
    ],
    ids=["quick", "log", "brier"],
)
def test_a_fold_may_lack_a_class(cv, scoring, metric):
    X, y = load_iris(return_X_y=True)
    model = LogisticRegressionCV(alphas=[2], cv=cv, scoring=scoring).fit(X, NAMES[y])
    for score, (train, test) in zip(model.scores_.ravel(), cv.split(X), strict=True):
        seen, proba = np.unique(y[train]), np.zeros((len(test), 3))
        proba[:, seen] = 1
        if len(seen) > 1:  # a softmax over two classes halves the ridge
            fold = LogisticRegression(alpha=len(seen) - 1).fit(X[train], y[train])
            proba[:, seen] = fold.predict_proba(X[test])
        assert -score == pytest.approx(metric(y[test], proba, labels=range(3)))
    assert_same_model(model, LogisticRegression(alpha=2).fit(X, NAMES[y]), X)


@pytest.mark.parametrize("scoring", ["roc_auc_ovo", "recall_macro", "d2_brier_score"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_held_out_rows_may_lack_a_class(scoring):
    X, y, _ = jl.datasets.correlated(ROWS, 4, n_classes=3)
    cv = [(np.arange(100), 100 + np.flatnonzero(y[100:]))]
    options = {"alphas": [1], "cv": cv, "scoring": scoring, "solver": "newton-cg", **TIGHT}
    expected = linear_model.LogisticRegressionCV(**options).fit(X, NAMES[y]).scores_
    np.testing.assert_allclose(LogisticRegressionCV(**options).fit(X, NAMES[y]).scores_, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_fold_that_cannot_be_scored_has_no_say():
    X, y, _ = jl.datasets.correlated(ROWS, 4)
    folds = [(np.arange(100), np.arange(100, ROWS)), (np.arange(100), np.flatnonzero(y))]
    model = LogisticRegressionCV(alphas=[1e4, 1], l1_ratios=[1], cv=folds, scoring="roc_auc")
    assert model.fit(X, y).alpha_ == 1 and np.isnan(model.scores_[1]).all()
    model.set_params(scoring=None, class_weight={1: 0}, fit_intercept=False)
    assert np.isnan(model.fit(X, y).scores_[1]).all() and np.isfinite(model.scores_[0]).all()


def test_a_score_of_nan_cannot_win(data):
    model = LogisticRegressionCV(
        alphas=[3, 2, 1], scoring=lambda model, X, y: np.nan if model.alpha == 3 else model.alpha
    )
    assert model.fit(*data).alpha_ == 2


def test_the_average_leaves_out_folds_that_lack_a_class(data):
    X, y = data
    rows = np.arange(ROWS)
    lacking, whole = (rows[y != "ant"], rows), (rows[:150], rows[150:])
    model = LogisticRegressionCV(alphas=[1], cv=[lacking, whole], refit=False).fit(X, y)
    assert_same_model(model, LogisticRegression().fit(X[:150], y[:150]), X)
    assert_same_model(model.set_params(cv=[lacking]).fit(X, y), LogisticRegression().fit(X, y), X)

"""The estimators, against scikit-learn's own checks and its models at a tight tolerance."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression, LogisticRegressionCV, _base

ROWS = 200
WEIGHTS = np.arange(ROWS) % 4.0
NAMES = np.array(["ant", "bee", "cow"])
VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))
TIGHT = {"tol": 1e-11, "max_iter": 100_000}

needs_1_8 = pytest.mark.skipif(VERSION < (1, 8), reason="the oracle's arguments are those of 1.8")


@pytest.fixture(params=[2, 3], ids=["binary", "multinomial"])
def data(request):
    X, y, _ = jl.datasets.correlated(ROWS, 4, 0.3, n_classes=request.param)
    return X, NAMES[y]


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


@pytest.mark.filterwarnings("ignore:The least populated class")  # one check has five rows
@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(alphas=2)])
def test_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@needs_1_8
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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"C": 0.05, "penalty": "l1", "solver": "liblinear"}, {"alpha": 20, "l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.5, "max_iter": 1}, {"l1_ratio": 0.5}),
        ({"penalty": "l2", "l1_ratio": None, "n_jobs": -1, "dual": True}, {}),
        ({"penalty": None}, {"alpha": 0}),
        (linear_model.LogisticRegression().get_params(), {}),
    ],
)
def test_old_and_new_spellings_agree(data, old, new):
    models = (LogisticRegression(**options).fit(*data) for options in (old, new))
    assert_same_model(*models, data[0], atol=1e-12)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_one_against_the_rest(data, class_weight):
    model = LogisticRegression(multi_class="ovr", class_weight=class_weight).fit(*data)
    one = linear_model.LogisticRegression(solver="newton-cg", class_weight=class_weight, **TIGHT)
    expected = theirs(OneVsRestClassifier(one), *data).predict_proba(data[0])
    np.testing.assert_allclose(model.predict_proba(data[0]), expected, atol=1e-7)


def test_a_softmax_over_two_classes_halves_the_ridge():
    X, y, _ = jl.datasets.correlated(ROWS, 4)
    model = LogisticRegression(multi_class="multinomial", warm_start=True).fit(X, y).fit(X, y)
    expected = LogisticRegression(alpha=0.5).fit(X, y)
    np.testing.assert_allclose(2 * model.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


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


@pytest.mark.parametrize("multi_class", ["auto", "multinomial", "ovr"])
def test_probabilities_keep_their_digits_in_the_tails(data, multi_class):
    model = LogisticRegression(multi_class=multi_class).fit(*data)
    far = 30 * data[0]
    expected = np.exp(model.predict_log_proba(far))
    np.testing.assert_allclose(model.predict_proba(far), expected, rtol=1e-11, atol=1e-300)


def test_coefficients_set_by_hand_may_be_a_vector():
    X, y, _ = jl.datasets.correlated(50, 3)
    model = LogisticRegression().fit(X, y)
    expected, model.coef_ = model.predict_proba(X), model.coef_.ravel()
    np.testing.assert_allclose(model.predict_proba(X), expected)


def test_failures_are_warnings(data, monkeypatch):
    X, y = data
    separating = np.c_[X, y == "bee"]
    with pytest.warns(ConvergenceWarning, match=r"4.* separate the classes"):
        model = LogisticRegression(penalty=None).fit(separating, y)
    np.testing.assert_array_equal(model.predict(separating) == "bee", y == "bee")

    monkeypatch.setattr(_base, "fit", lambda *args, **kw: jl.fit(*args, **kw, max_steps=1))
    with pytest.warns(ConvergenceWarning, match="not the optimum"):
        assert LogisticRegression().fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(alpha=2, C=2), "not both"),
        (LogisticRegression(C=0), "'C' parameter"),
        (LogisticRegression("elasticnet", l1_ratio=None), "needs l1_ratio"),
        (LogisticRegression(class_weight={"dog": 2}), "not in class_weight"),
        (LogisticRegressionCV(alphas=3, Cs=3), "not both"),
        (LogisticRegressionCV(Cs=[1, 0]), "Cs must be a list of positive"),
        (LogisticRegressionCV(l1_ratios=[2]), "between 0 and 1"),
        (LogisticRegressionCV(multi_class="multinomial"), "Leave it out"),
        (LogisticRegressionCV(scoring=lambda *_: np.nan), "score of NaN"),
    ],
)
def test_bad_arguments(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.arange(ROWS)[:, None], np.arange(ROWS) % 2)


def test_penalty_overrides_l1_ratio_with_a_warning(data):
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        model = LogisticRegression("l2", l1_ratio=0.5).fit(*data)
    assert_same_model(model, LogisticRegression().fit(*data), data[0])


@needs_1_8
@pytest.mark.parametrize(
    "options",
    [
        {"Cs": 4},
        {"Cs": 4, "scoring": "neg_log_loss", "class_weight": "balanced", "fit_intercept": False},
        {
            "Cs": [0.01, 1],
            "scoring": "balanced_accuracy",
            "refit": False,
            "use_legacy_attributes": False,
        },
        {"Cs": [0.05, 1], "l1_ratios": [0.2, 0.5, 0.9], "use_legacy_attributes": True},
    ],
    ids=str,
)
def test_cross_validation_is_scikit_learns(data, options):
    solver = "saga" if "l1_ratios" in options else "newton-cg"
    options = {"cv": KFold(4), "l1_ratios": [0.0], "solver": solver, "random_state": 0} | options
    oracle = linear_model.LogisticRegressionCV(**options, **TIGHT)
    expected = theirs(oracle, *data, sample_weight=WEIGHTS)
    model = LogisticRegressionCV(**options).fit(*data, sample_weight=WEIGHTS)
    assert_same_model(model, expected, data[0])
    assert model.n_iter_.shape == expected.n_iter_.shape
    assert model.score(*data) == pytest.approx(expected.score(*data))
    for name in ("C_", "Cs_", "l1_ratio_", "scores_", "coefs_paths_"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            ours, wanted = getattr(model, name), getattr(expected, name)
        if isinstance(wanted, dict):
            assert list(ours) == list(wanted)
            ours, wanted = list(ours.values()), list(wanted.values())
        np.testing.assert_allclose(ours, wanted, atol=1e-6, strict=True, err_msg=name)


def test_legacy_attributes_have_no_axis_for_absent_l1_ratios(data):
    model = LogisticRegressionCV(Cs=3, cv=4, use_legacy_attributes=True).fit(*data)
    assert model.scores_["bee"].shape == model.n_iter_.shape[1:] == (4, 3)
    assert model.coefs_paths_["bee"].shape == (4, 3, 5)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_a_fold_may_lack_a_class(scoring):
    X, y, _ = jl.datasets.correlated(ROWS, 4)
    y[0] = 2
    model = LogisticRegressionCV(alphas=3, cv=KFold(4), scoring=scoring).fit(X, y)
    assert model.coef_.shape == (3, 4) and np.isfinite(model.intercept_).all()


def test_a_penalty_that_fails_cannot_win():
    X = np.linspace(-1, 1, ROWS)[:, None]
    model = LogisticRegressionCV(alphas=[0, 1], use_legacy_attributes=False).fit(X, X[:, 0] > 0)
    assert model.alpha_ == 1 and np.isnan(model.scores_[..., 0]).all()


def test_groups_reach_the_splitter_through_a_pipeline(data):
    groups = np.arange(ROWS) % 7
    model = LogisticRegressionCV(alphas=3, cv=GroupKFold(3), use_legacy_attributes=False)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = make_pipeline(model).fit(*data, groups=groups)[-1].scores_
    model.set_params(cv=list(GroupKFold(3).split(*data, groups)))
    np.testing.assert_array_equal(scores, model.fit(*data).scores_)


def test_a_searched_pipeline_pickles(data):
    frame = pd.DataFrame(data[0], columns=list("abcd"))

    def search(model):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
        return theirs(GridSearchCV(pipeline, {"logisticregression__C": [1e-3, 2]}), frame, data[1])

    ours = pickle.loads(pickle.dumps(search(LogisticRegression())))
    expected = search(linear_model.LogisticRegression(solver="newton-cg", **TIGHT))
    assert ours.best_params_ == expected.best_params_
    assert ours.best_estimator_[-1].feature_names_in_.tolist() == list("abcd")
    np.testing.assert_allclose(ours.predict_proba(frame), expected.predict_proba(frame), atol=1e-7)


def test_scikit_learn_is_loaded_on_demand_and_its_absence_explained():
    script = (
        "import sys, jaxlogit; assert 'sklearn' not in sys.modules;"
        "sys.modules['sklearn'] = None; jaxlogit.sklearn"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "'sklearn' extra" in run.stderr.splitlines()[-1]

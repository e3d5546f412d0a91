"""The estimators, against scikit-learn's own checks and its models at a tight tolerance."""

import ast
import functools
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import (
    accuracy_score,
    brier_score_loss,
    get_scorer,
    log_loss,
    make_scorer,
    recall_score,
)
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_class_weight_balanced_linear_classifier,
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression, LogisticRegressionCV, _task

ROWS = 200
WEIGHTS = np.arange(ROWS) % 4.0
NAMES = np.array(["ant", "bee", "cow"])
TIGHT = {"tol": 1e-11, "max_iter": 100_000}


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


@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(alphas=2)])
@pytest.mark.parametrize(
    "check",
    [check_dataframe_column_names_consistency, check_class_weight_balanced_linear_classifier],
)
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_checks_that_scikit_learn_keeps_for_its_own_estimators(estimator, check):
    check(type(estimator).__name__, estimator)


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


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_the_arguments_are_scikit_learns(data, ours):
    defaults = getattr(linear_model, ours.__name__)().get_params()
    assert ours().get_params().keys() == defaults.keys()
    assert_same_model(ours(**defaults).fit(*data), ours().fit(*data), data[0], atol=1e-12)


def test_nothing_private_is_imported_from_scikit_learn():
    names = [
        f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
        for path in Path(jl.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    imported = [name for name in names if name.startswith("sklearn.")]
    assert imported and not [name for name in imported if "._" in name]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(alpha=5, C=1.0), "not both"),
        (LogisticRegression(alpha=np.inf), "alpha must be a finite"),
        (LogisticRegression(C=0), "C must be a positive"),
        (LogisticRegression(C="1"), "C must be a positive"),
        (LogisticRegression(l1_ratio=None), "l1_ratio must be a number"),
        (LogisticRegression(solver="lbgfs"), "solver must be one of .*'lbfgs'"),
        (LogisticRegression(class_weight={"dog": 2}), "not in class_weight"),
        (LogisticRegression(class_weight={0: -1}), "class_weight must be"),
        (LogisticRegression(class_weight={0: 0, 1: 0}), "weight of zero.*class_weight"),
        (LogisticRegressionCV(alphas=3, Cs=10), "not both"),
        (LogisticRegressionCV(alphas=[10], Cs=[1]), "not both"),
        (LogisticRegressionCV(alphas=[1, np.nan]), "alphas must be a list of finite"),
        (LogisticRegressionCV(Cs=[1, 0]), "Cs must be a list of positive"),
        (LogisticRegressionCV(l1_ratios=[2]), "between 0 and 1"),
        (LogisticRegressionCV(use_legacy_attributes=True), "must be False"),
        (LogisticRegressionCV(scoring=lambda *_: np.nan), "score of NaN"),
        (LogisticRegressionCV(scoring=make_scorer(recall_score, pos_label=2)), "pos_label=2"),
        (LogisticRegressionCV(cv=iter([])), "cv gave no folds"),
        (LogisticRegressionCV(cv=[([0], [1])], class_weight={0: 0}), "fold of cv has no row"),
    ],
)
def test_bad_arguments(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.arange(ROWS)[:, None], np.arange(ROWS) % 2)


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_every_argument_is_checked(data, ours):
    for name in ours().get_params():
        with pytest.raises(ValueError, match=f"{name} must be|Expected `?{name}"):
            ours(**{name: "typo"}).fit(*data)


def test_sample_weight_may_be_a_number_but_not_negative(data):
    doubled = LogisticRegression(alpha=2).fit(*data, sample_weight=2)
    assert_same_model(doubled, LogisticRegression().fit(*data), data[0])
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is -1"):
        LogisticRegression().fit(*data, sample_weight=WEIGHTS - 1)


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_sparsify_follows_the_configured_interface(data, interface):
    with sklearn.config_context(sparse_interface=interface):
        coef = LogisticRegression().fit(*data).sparsify().coef_
    assert isinstance(coef, getattr(scipy.sparse, interface))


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

"""The estimators pass scikit-learn's own checks, and take and check its arguments."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from estimator_cases import NAMES, ROWS, TIGHT, WEIGHTS, assert_same_model, theirs
from sklearn import linear_model
from sklearn.metrics import (
    make_scorer,
    recall_score,
)
from sklearn.model_selection import (
    GridSearchCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_class_weight_balanced_linear_classifier,
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import jaxlogit as jl
from jaxlogit.sklearn import LogisticRegression, LogisticRegressionCV


@pytest.fixture(params=[2, 3], ids=["binary", "multinomial"])
def data(request):
    X, y, _ = jl.datasets.correlated(ROWS, 4, 0.3, n_classes=request.param)
    return X, NAMES[y]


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

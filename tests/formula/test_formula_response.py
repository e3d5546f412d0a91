"""The left side: counts, ratios, and which label is the event."""

import numpy as np
import pandas as pd
import pytest
from formula_cases import COEF, COUNTS, X, Y, refused
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxlogit as jl


@pytest.mark.parametrize(
    ("left", "weights"),
    [("s / n", "n"), ("I(s / n)", "n"), ("s + (n - s)", None), ("cbind(s, n - s)", None)],
)
def test_counts(left, weights):
    model = jl.fit_formula(f"{left} ~ x", COUNTS, weights=weights)
    assert_frame_equal(model.odds_ratios(), jl.fit_formula("y ~ x", {"x": X, "y": Y}).odds_ratios())


def test_a_ratio_needs_its_trials():
    with refused("`s + (n - s) ~ ...`", "weights='n'"):
        jl.fit_formula("s / n ~ x", COUNTS)


@pytest.mark.parametrize(
    ("left", "y", "event"),
    [
        ("1 - y", 1 - Y, 1),
        ("1 - y", Y == 0, 1),
        ("y == 'case'", np.where(Y, "case", "control"), True),
        ("C(y, levels=['control', 'case'])", np.where(Y, "case", "control"), "case"),
        ("C(y, contr.treatment('control'))", np.where(Y, "case", "control"), "case"),
        ("C(y, levels=[1, 0])", 1 - Y, 0),
        ("y", np.where(Y, "Yes", "no"), "Yes"),
        ("y", np.where(Y, " yes", "no"), " yes"),
        ("y", pd.Categorical(np.where(Y, "Yes", "no")), "Yes"),
        ("y", pd.Categorical(np.where(Y, "Ill", "fit"), ["fit", "Ill"]), "Ill"),
        ("y", pd.Categorical(np.where(Y, "low", "Zero"), ordered=True), "low"),
        ("y", pd.Categorical(Y == 1, [True, False]), True),
        ("y", pd.Categorical(Y, [1, 0]), 1),
    ],
)
def test_the_event(left, y, event):
    model = jl.fit_formula(f"{left} ~ x", {"x": X, "y": y})
    assert_allclose(model.coef, COEF)
    assert repr(model.event) == repr(event)


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("yes ", ("'yes' (row 0) and 'yes ' (row 5)", "Clean the column")),
        ("yse", ("'yse' (1)", "Correct those labels")),
        ("?", ("'?' (row 5)", "na_values=['?']")),
    ],
)
def test_a_stray_response_label(stray, message):
    y = np.where(Y, "yes", "no").astype(object)
    y[5] = stray
    with refused(*message):
        jl.fit_formula("y ~ x", {"x": X, "y": y})

"""Missing values, however they are marked, drop their rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula_cases import COEF, X, Y, coef, people
from numpy.testing import assert_allclose

import jaxlogit as jl


@pytest.fixture
def frame():
    return people()


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, pa.table, lambda t: pd.DataFrame(t).astype("category")]
)
def test_a_blank_label_is_missing(make):
    g, y = np.where(X, "b", "a").tolist(), np.where(Y, "yes", "no").tolist()
    site = list("pqrs" * 20)
    table = make(
        {"g": ["", " ", "a", "a", *g], "y": ["yes", "no", "", "no", *y], "site": [*"ppp ", *site]}
    )
    for term in ("g", "C(g)", "I(g == 'b')"):
        model = jl.fit_formula(f"y ~ {term}", table, clusters="site")
        assert_allclose(model.coef, COEF)
        assert model.n_dropped == 4
        assert_allclose(model.predict({"g": ["", "b"]})["probability"], [np.nan, 0.75])


def test_blanks_among_numbers():
    assert_allclose(coef("y ~ x", {"x": [" ", *X.tolist()], "y": [1, *Y]}), COEF)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(("gap", "labels"), [(None, ["a", "b"]), (2, ["a", "b", None])])
def test_nulls_in_an_arrow_dictionary_are_gaps(gap, labels, ordered):
    g = pa.DictionaryArray.from_arrays([*X.tolist(), gap], labels, ordered=ordered)
    model = jl.fit_formula("y ~ g", pa.table({"g": g, "y": [*Y, 1]}))
    assert model.n_dropped == 1
    assert_allclose(model.coef, COEF)


def test_a_gap_does_not_spoil_a_centred_spline(frame):
    formula, gappy = "y ~ cr(z, df=3, constraints='center')", frame.assign(z=frame["z"][1:])
    assert_allclose(coef(formula, gappy), coef(formula, frame[1:]))


@pytest.mark.parametrize(
    "term",
    ["I(age.fillna(0) * (z > 5))", "np.where(age.isna(), 0, z > 5)", "I(u.isna() | (z > 5))"],
)
def test_filling_one_column_does_not_hide_the_gaps_of_another(frame, term):
    frame.loc[:29, "z"] = np.nan
    model = jl.fit_formula(f"y ~ {term}", frame)
    assert_allclose(model.coef, coef(f"y ~ {term}", frame.dropna()))
    assert model.predict(frame)["probability"].isna().sum() == model.n_dropped == 30


@pytest.mark.parametrize("term", ["a.fillna(b)", "ifelse(a.isna(), b, a)", "a.mask(a.isna(), b)"])
def test_a_column_that_fills_gaps_may_have_its_own(frame, term):
    halves = frame.assign(a=frame["z"].where(frame["u"]), b=frame["z"].mask(frame["u"]))
    assert_allclose(coef(f"y ~ {term}", halves), coef("y ~ z", frame))


@pytest.mark.parametrize("argument", ["weights", "offset", "clusters"])
def test_masked_entries_are_gaps(frame, argument):
    masked = np.ma.masked_array(frame["age"] % 3 + 1, frame.index < 30)
    expected = coef("y ~ z", frame[30:], **{argument: masked.compressed()})
    assert_allclose(coef("y ~ z", frame, **{argument: masked}), expected)

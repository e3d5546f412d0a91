"""Text that was misread or mistyped is refused, and true labels are categories."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formula_cases import COEF, X, Y, coef, people, refused
from numpy.testing import assert_allclose

import jaxlogit as jl


@pytest.fixture
def frame():
    return people()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda i: f"{84 + i},8", ("'100,8'", "decimal=','", "decimal_comma=True")),
        (lambda i: f"{i + 1} 250", ("'1 250' (row 0)", "thousands=' '")),
        (lambda i: f"${i}.50", ("'$0.50'", "plain number")),
        (lambda i: f"{i} kg", ("'0 kg'", "plain number")),
        (lambda i: f" {i}", ("' 0'", "spaces")),
        (lambda i: "<5" if i == 7 else f"{i}", ("'<5' (row 7)",)),
        (lambda i: "about 1" if i == 7 else f"{i % 2}", ("'about 1' (row 7)",)),
        (lambda i: "." if i == 7 else f"{i % 2}", ("'.' (row 7)", "null_values=['.']")),
        *(
            (lambda i, gap=gap: gap if i == 7 else f"{i}.5", (f"{gap!r} (row 7)", "na_values"))
            for gap in (".", "-", "?", "NA", "not asked")
        ),
        (lambda i: f"2020-01-{i % 28 + 1:02}", ("dates as text", "parse_dates")),
    ],
)
def test_numbers_that_were_read_as_text(make, write, message):
    table = make({"t": [write(i) for i in range(80)], "y": Y})
    for term in ("t", "np.log(t)", "I(t * 2)", "I(t == 1)"):
        with refused(*message, "`C(t)`"):
            jl.fit_formula(f"y ~ {term}", table)
    assert len(coef("y ~ C(t)", table, l2=1.0)) == len(set(table["t"]))


def test_two_codes_as_text_are_not_in_doubt():
    assert_allclose(coef("y ~ x", {"x": X.astype(str), "y": Y.astype(str)}), COEF)


def test_weights_that_were_read_as_text():
    with refused("'1,5'", "decimal=','"):
        jl.fit_formula("y ~ x", {"x": X, "y": Y, "w": ["1,5", "2"] * 40}, weights="w")


@pytest.mark.parametrize(
    "labels", [("0", "1", "2", "3+"), ("5 mg", "10 mg"), ("+", "-"), ("18-24", "65"), ("None", "1")]
)
def test_labels_with_digits_and_signs_are_categories(labels):
    assert len(coef("y ~ t", {"t": np.resize(labels, 80), "y": Y})) == len(labels)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("twin", ["Male", "male ", "\u00a0male"])
def test_labels_that_differ_by_case_or_spaces(dtype, twin):
    sex = np.where(X, np.resize(["male", twin], 80), "female")
    table = pd.DataFrame({"sex": pd.Series(sex, dtype=dtype), "y": Y})
    for term in ("sex", "I(sex == 'male')", "sex.isin(['male'])"):
        with refused(repr(twin), "only by case or spaces", "`sex.str.strip().str.lower()`"):
            jl.fit_formula(f"y ~ {term}", table)
    for term in ("sex.str.strip().str.lower()", f"sex.isin(['male', {twin!r}])"):
        assert_allclose(coef(f"y ~ {term}", table), COEF)
    assert len(coef("y ~ C(sex)", table)) == 3


@pytest.mark.parametrize("twin", ["l'e\u0301te\u0301", "l\u2019\u00e9t\u00e9", "l'\u00e9t\u00e9."])
def test_labels_that_differ_by_how_they_were_typed(twin):
    with refused("how they were typed", ascii(twin)):
        jl.fit_formula("y ~ g", {"g": ["l'\u00e9t\u00e9", twin] * 40, "y": Y})


def test_gap_marks_among_labels_and_twin_clusters():
    table = {"g": np.where(X, "NA", "EU"), "y": Y, "site": ["a", "A", "b", "c"] * 20}
    with refused("'NA' (row 40)", "null_values=['NA']", "`C(g)`"):
        jl.fit_formula("y ~ g", table)
    for term in ("C(g)", "I(g == 'NA')"):
        assert_allclose(coef(f"y ~ {term}", table), COEF)
    with refused("'A' (row 1) and 'a' (row 0)", "pass a categorical"):
        jl.fit_formula("y ~ C(g)", table, clusters="site")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("x;y\n1;0\n", "separator ';'"),
        ("x, y\n1, 0\n", "It has ' y'. Strip"),
        ("Report,\nx,y\n1,0\n", "lines above its headings"),
        ("x,y\n", "no rows"),
    ],
)
def test_a_file_that_was_misread(text, advice):
    with refused(advice):
        jl.fit_formula("y ~ x", pd.read_csv(io.StringIO(text)))


def test_text_is_compared_only_with_its_own_spelling(frame):
    with refused("compares g with 'A', but it has 'a'"):
        coef("y ~ g.isin(['A', 'b'])", frame)
    with refused("compares g with 'a', but it has 'A '"):
        jl.fit_formula("y ~ I(g == 'a')", frame).predict({"g": ["b", "A "]})
    coded = frame.assign(g=frame["g"].map({"a": "1", "b": "2", "c": "3+"}))
    with refused("compares g with '1', but it has 1"):
        jl.fit_formula("y ~ I(g == '1')", coded).predict({"g": [1, 2]})


def test_clock_times_and_lettered_gap_marks_are_refused(frame):
    with refused("times as text"):
        coef("y ~ t", frame.assign(t=[f"{age % 24}:{age % 60:02d}" for age in frame["age"]]))
    with refused("'.a'", "missing value"):
        coef("y ~ g", frame.assign(g=frame["g"].replace("c", ".a")))

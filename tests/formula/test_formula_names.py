"""Columns and levels may have any name, and the caller's variables do not get in their way."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formula_cases import COEF, X, Y, coef, people, refused
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxlogit as jl


@pytest.fixture
def frame():
    return people()


ODD_NAMES = [
    *("class", "lambda", "in", "None", "C", "I", "Q", "np", "log", "scale", "df", "Intercept"),
    *("a b", " a", "CD4+", "a:b", "y~x", "it's", 'a"b', "a\\", "(n", "%", "a^2", "{x}", "a|b"),
    *("\u03b2", "\u00b5g", "m\u00b2", "e\u0301", "0", "1", "2020", "1st", ".", "a.b", "__x", "v0"),
]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_works_anywhere(name):
    q, table = f"`{name}`", pd.DataFrame({name: X, "y": Y})
    for term in (q, ".", f"C({q})", f"I({q}^2)", f"np.sqrt({q}.abs())", f"Q({name!r})"):
        model = jl.fit_formula(f"y ~ {term}", table)
        assert_allclose(model.coef, COEF)
        assert_allclose(model.predict({name: [1]})["probability"], 0.75)
        assert_allclose(model.marginal_effects()["effect"], [0.5])
    assert model.coef.index.is_unique
    assert_allclose(coef(f"y ~ center({q})", table), [0, COEF[1]], atol=1e-9)
    assert_allclose(coef(f"1 - {q} ~ .", {name: Y, "x": X}), -COEF)
    assert jl.fit_formula(f"y ~ {q}", table).wald_test(q).statistic == pytest.approx(18.104, 1e-4)


@pytest.mark.parametrize(
    "name", ["class", "lambda", "C", "\u00b5g", "m\u00b2", "1st", "Sepal.Length"]
)
def test_one_word_needs_no_backticks(name):
    for term in (name, f"C({name})", f"I({name} * 1)"):
        assert_allclose(coef(f"y ~ {term}", {name: X, "y": Y}), COEF)


def test_a_name_that_needs_backticks_is_shown_with_them():
    for name in ("blood pressure", "CD4+", "wt-kg", "2020", "dose (mg)"):
        with refused(f"`{name}`"):
            jl.fit_formula(f"y ~ {name} + x", {name: X, "x": X, "y": Y})


def test_variables_do_not_hide_functions():
    C, scale, table = 1.0, 2.0, {"k": X, "y": Y, "pd": X}
    assert_allclose(jl.fit_formula("y ~ C(k)", table).coef, COEF)
    assert_allclose(jl.fit_formula("y ~ I(C * k * scale)", table).coef, COEF / [C, scale])
    assert_allclose(jl.fit_formula("y ~ pd.cut(pd, [-1, 0, 1])", table).coef, COEF)
    with refused("scale is no column"):
        jl.fit_formula("y ~ scale", table)


def test_the_callers_matrix_is_not_used_for_new_rows(frame):
    model = jl.fit_formula("y ~ M", frame, context={"M": frame[["age", "z"]].to_numpy()})
    assert_allclose(model.coef, coef("y ~ age + z", frame))
    with refused("cannot be applied to new values"):
        model.predict(frame[::-1])


def test_names_that_read_alike_stay_apart(frame):
    expected = jl.fit_formula("y ~ scale(age) + scale(z)", frame)
    for a, b in [("CD4+", "CD4-"), ("\u00b5", "\u03bc"), ("a b", "a_b")]:
        odd = frame.rename(columns={"age": a, "z": b})
        model = jl.fit_formula(f"y ~ scale(`{a}`) + scale(`{b}`)", odd)
        assert_allclose(model.coef, expected.coef)
        assert_frame_equal(model.predict(odd[:3]), expected.predict(frame[:3]))
    found = coef("y ~ age:z + `age:z`", frame.assign(**{"age:z": frame["u"]}))
    assert list(found.index) == ["Intercept", "`age:z`", "age:z"]
    assert_allclose(found, coef("y ~ age:z + u", frame))


def test_a_level_may_have_any_name():
    assert_allclose(coef("y ~ g", {"g": np.where(X, "__{x}", "A"), "y": Y}), COEF)
    with refused("read alike"):
        jl.fit_formula("y ~ C(g)", {"g": [1, "1"] * 40, "y": Y})


@pytest.mark.parametrize("names", [["0", "1", "2"], [0, 1, 2]])
def test_dot_takes_columns_named_by_numbers(frame, names):
    numbered = frame[["age", "z", "u", "y"]].set_axis([*names, "y"], axis=1)
    model = jl.fit_formula("y ~ .", numbered)
    assert list(model.coef.index) == ["Intercept", "0", "1", "2"]
    assert_allclose(model.coef, coef("y ~ age + z + u", frame))
    assert_frame_equal(model.predict(numbered), model.predict())
    assert list(coef("y ~ .-`1`", numbered).index) == ["Intercept", "0", "2"]


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_dot_asks_about_saved_row_numbers(read):
    table = read(io.StringIO(pd.DataFrame({"x": X, "y": Y}).to_csv()))
    with refused(f"`. - `{table.columns[0]}``"):
        jl.fit_formula("y ~ .", table)
    assert_allclose(coef(f"y ~ . - `{table.columns[0]}`", table), COEF)

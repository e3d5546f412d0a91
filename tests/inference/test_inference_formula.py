"""A formula model's tests of terms, its likelihood tables, and the effects of indicators."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import chi2
from spector_data import FRAME

import jaxlogit as jl


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    group, smoke, x = rng.choice(list("abc"), 300), rng.integers(2, size=300), rng.normal(size=300)
    y = rng.logistic(size=300) < x + smoke * (group == "a") - 0.5
    return pd.DataFrame({"y": y.astype(int), "group": group, "smoke": smoke, "x": x})


@pytest.mark.parametrize("reference", "abc")
def test_a_term_goes_with_all_that_contain_it(frame, reference):
    model = jl.fit_formula(f"y ~ C(group, contr.treatment('{reference}')) * smoke + x", frame)
    large, small = (smf.logit(f"y ~ x + group{s}", frame).fit(disp=0) for s in (" * smoke", ""))
    assert_allclose(model.likelihood_ratio_test("smoke"), [2 * (large.llf - small.llf), 3])
    dropped = np.eye(7)[["smoke" in name for name in large.params.index]]
    assert_allclose(model.wald_test("smoke"), [large.wald_test(dropped, scalar=True).statistic, 3])


def test_containment_is_by_factor(frame):
    model = jl.fit_formula("y ~ group * smoke * x + I(x**2)", frame)
    expected = {"smoke": 6, "x": 6, "x:group": 4, "smoke:x:group": 2, "group[T.b]": 1, "1": 1}
    assert {term: model.wald_test(term).df for term in expected} == expected


@pytest.mark.parametrize(
    ("asked", "columns"),
    [
        ("I(x**2)", [4, 6]),
        (" I( x  ** 2 ) ", [4, 6]),
        ("I(x^2) : smoke", [6]),
        ('C(group,contr.treatment("b"))', [1, 2]),
        ('C(group,contr.treatment("b"))[T.c]', [2]),
        ("I(x>5e-1)", [5]),
    ],
)
def test_terms_are_found_whatever_their_spacing(frame, asked, columns):
    formula = "y ~ C(group, contr.treatment('b')) + smoke * I(x ** 2) + I(x > 0.5)"
    model = jl.fit_formula(formula, frame)
    assert_allclose(model.wald_test(asked), model.inference.wald_test(columns))


def test_names_with_spaces_and_colons_stay_apart(frame):
    frame = frame.assign(**{"a b": frame["x"], "ab": frame["smoke"], "ab:c": frame["x"] ** 2})
    model = jl.fit_formula("y ~ `a b` + ab + `ab:c`", frame)
    found = [model.wald_test(name) for name in ("`a b`", "ab", "ab:c", "`ab:c`")]
    assert_allclose(found, [model.inference.wald_test(j) for j in (1, 2, 3, 3)])
    with pytest.raises(ValueError, match="could be any of"):
        model.wald_test("a  b")
    with pytest.raises(ValueError, match=r"no term 'c'.*'a b', 'ab'"):
        model.wald_test("c")


@pytest.mark.parametrize("intercept", ["1", "0"])
def test_profile_tables_have_p_values_from_the_same_likelihood(intercept):
    model = jl.fit_formula(f"GRADE ~ {intercept} + GPA + TUCE + PSI", FRAME)
    table = model.odds_ratios(profile=True)
    large = smf.logit(model.formula, FRAME).fit(disp=0)
    for name in table.index:
        small = smf.logit(f"{model.formula} - {name.replace('Intercept', '1')}", FRAME).fit(disp=0)
        assert_allclose(table.p_value[name], chi2.sf(2 * (large.llf - small.llf), 1))
    assert_allclose(model.odds_ratios(1 - table.p_value["PSI"], profile=True).low["PSI"], 1)
    assert "profile likelihood" in str(table) and "Wald" in str(model.odds_ratios())
    assert f" {table.p_value['PSI']:.3g} " in str(model.summary(profile=True))


@pytest.mark.parametrize("dtype", [int, float])
def test_the_effect_of_an_indicator_is_the_change_from_0_to_1(dtype):
    table = {"x": np.array([0, 1], dtype), "s": [10, 30], "f": [30, 10]}
    effect = jl.fit_formula("s + f ~ x", table).marginal_effects().loc["x"]
    assert_allclose(effect[["effect", "se"]], [0.75 - 0.25, (2 * 0.75 * 0.25 / 40) ** 0.5])


def test_an_indicator_moves_its_interactions(frame):
    model = jl.fit_formula("y ~ smoke * x", frame)
    p0, p1 = (model.predict(frame.assign(smoke=value))["probability"] for value in (0, 1))
    assert_allclose(model.marginal_effects().effect["smoke"], (p1 - p0).mean())

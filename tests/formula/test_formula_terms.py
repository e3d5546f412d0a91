"""A term means what it says, or is refused with what to write."""

import formulaic
import numpy as np
import pytest
from formula_cases import COEF, X, Y, coef, people, refused
from numpy.testing import assert_allclose

import jaxlogit as jl


@pytest.fixture
def frame():
    return people()


@pytest.mark.parametrize(
    "terms",
    [
        "g * h * z",
        "0 + g:h + z:g",
        "g:h",
        "g / z",
        "z %in% g - 1",
        "(g + h + z)**2 - g:h",
        "2.5:z + u:g",
        "C(g, contr.sum) * C(h, contr.helmert)",
        "C(g, contr.treatment('b')):z + C(g, Poly)",
        "C(g, levels=['c', 'a', 'b']) + C(u)",
        "C(g, {'first': [1, 0, -1], 'second': [0, 1, -1]})",
        "bs(z, df=5, include_intercept=True) + poly(age, 2):h",
        "cr(z, df=3, constraints='center') + {age + 1}",
        "np.column_stack([z, age]) + hashed(h, 2)",
        "poly(z, 2, raw=True) + Q('age')",
    ],
)
@pytest.mark.filterwarnings("ignore:Aliased")
def test_columns_match_formulaic(frame, terms):
    expected = formulaic.model_matrix(terms, frame).drop(columns="Intercept", errors="ignore")
    model = jl.fit_formula(f"y ~ {terms}", frame, l2=1.0)
    assert model.fit.names == tuple(expected.columns)
    logit = np.asarray(expected, float) @ model.fit.coef + model.fit.intercept
    assert_allclose(model.predict()["probability"], jl.sigmoid(logit), rtol=1e-12)
    assert_allclose(model.predict(frame[:2])["probability"], jl.sigmoid(logit[:2]), rtol=1e-12)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(age^2)", lambda f: f.age**2.0),
        ("I(2 * age^2 + 1)", lambda f: 2 * f.age**2.0 + 1),
        ("I(age**10 / 10**20)", lambda f: f.age**10.0 / 1e20),
        ("I(np.power(age, 10) / 1e20)", lambda f: f.age**10.0 / 1e20),
        ("I(age.pow(10) / 1e20)", lambda f: f.age**10.0 / 1e20),
        ("I(age**-1)", lambda f: 1 / f.age),
        ("I(u + v)", lambda f: 1.0 * f.u + f.v),
        ("I(u - v)", lambda f: 1.0 * f.u - f.v),
        ("I(-u)", lambda f: -1.0 * f.u),
        ("np.add(u, v)", lambda f: 1.0 * f.u + f.v),
        ("exp(u)", lambda f: np.exp(1.0 * f.u)),
        ("I((age > 40) + (age > 60))", lambda f: 1.0 * (f.age > 40) + (f.age > 60)),
        ("I(~u & (age > 40))", lambda f: 1.0 * (~f.u & (f.age > 40))),
        ("I(age & 1)", lambda f: f.age % 2),
        ("exp10(z / 5)", lambda f: 10 ** (f.z / 5)),
        ("log (age, 2)", lambda f: np.log2(f.age)),
        ("sqrt(age)", lambda f: f.age**0.5),
        ("ifelse(u == TRUE, age, 0)", lambda f: f.age * f.u),
        ("g.isin(c('a', 'b'))", lambda f: f.g != "c"),
        ("age.map(lambda z: z + 1)", lambda f: f.age + 1),
    ],
)
def test_arithmetic_is_on_real_numbers(frame, term, values):
    expected = coef("y ~ t", frame.assign(t=values(frame)))
    assert_allclose(coef(f"y ~ {term}", frame), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ age + age**2", "`I(age**2)`"),
        ("y ~ log(age)^3", "`I(log(age)**3)`"),
        ("y ~ age * age", "`I(age**2)`"),
        ("y ~ age - z", "`I(a - z)`"),
        ("y ~ . - Age", "Age is not one"),
        ("y ~ age / z", "`I(age / z)`"),
        ("y ~ I(u ^ v)", "`a != b`"),
        ("y ~ I(u & age > 1)", "`(a > 1) & (b < 2)`"),
        ("y ~ I(!u)", "write `~`"),
        ("y ~ I(age %in% c(1, 2))", "x.isin("),
        ("y ~ ns(age, 3)", "cr(x, df=4, constraints='center')"),
        ("y ~ age + offset(log(z))", "`offset=`"),
        ("y ~ age + strata(g)", "`C(x)`"),
        ("y ~ relevel(g, ref='b')", "contr.treatment"),
        ("y ~ is.na(age)", "x.isna()"),
        ("y ~ age + (1 | g)", "`+ C(group)`"),
        ("y ~ age | g", "clusters="),
        ("y | trials(age) ~ z", "`successes + failures`"),
        ("y + age + z ~ u", "`successes + failures`"),
        ("y ~ tanh(age)", "np.tanh"),
        ("y ~ log(scale)", "no column 'scale'"),
        ("y ~ C(Age)", "Did you mean 'age'?"),
        ("y ~ C(g, levels=['a', 'b'])", "level 'c', which is not among"),
        ("y ~ log(age", "brackets"),
        ("y ~ age +", "operators"),
    ],
)
def test_what_is_in_doubt_is_refused(frame, formula, advice):
    with refused(advice):
        jl.fit_formula(formula, frame)


@pytest.mark.parametrize("term", ["factor(x)", "as.factor(x)", "factor(x, levels=c(0, 1))"])
def test_factor_is_a_category(term):
    found = coef(f"y ~ {term}", {"x": X, "y": Y})
    assert_allclose(found, COEF)
    assert found.index[1].endswith(")[T.1]")


def test_terms_are_found_whatever_their_spacing(frame):
    model = jl.fit_formula('y ~ I(age^2) + C(g,contr.treatment("b")):z + I(age ** 2)', frame)
    assert model.wald_test("I(age^2)").df == model.wald_test("I( age**2 )").df == 1
    assert model.wald_test('z : C(g,contr.treatment("b"))').df == 3


@pytest.mark.parametrize("term", ["I(scores[k])", "I(k & 2)"])
def test_the_effect_of_a_subscript_or_of_bits_is_by_level(term):
    model = jl.fit_formula(f"y ~ {term}", {"k": 2 * X, "y": Y}, context={"scores": np.r_[1, 0, 5]})
    assert model.marginal_effects()["effect"].to_dict() == pytest.approx({"k: 2 - 0": 0.5})


def test_a_term_with_too_many_columns_is_refused():
    n = np.arange(30_000)
    table = {"id": [f"p{i}" for i in n], "a": n % 200, "b": n % 199, "y": n % 2}
    with refused("id would make 29,999 columns of 30,000 rows", "limit is 10,000"):
        jl.fit_formula("y ~ id", table)
    with refused("C(a):C(b) would make 39,402 columns"):
        jl.fit_formula("y ~ C(a) * C(b)", table)


@pytest.mark.parametrize(
    ("term", "advice"),
    [("u and v", "`&`"), ("30 < age < 50", "(1 < x) &"), ("~age", "1 - x"), ("age %% 2", "`//`")],
)
def test_logic_that_does_not_work_by_row_gets_what_to_write(frame, term, advice):
    with refused(advice):
        coef(f"y ~ I({term})", frame)

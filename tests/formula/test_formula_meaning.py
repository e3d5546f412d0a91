"""A formula means what it says, or is refused with what to write."""

import datetime
import io
import re

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxlogit as jl

# At x = 0, 10 ones and 30 zeros; at x = 1, 30 ones and 10 zeros.
X, Y = np.repeat([0, 1], 40), np.repeat([1, 0, 1, 0], [10, 30, 30, 10])
COEF = np.log([1 / 3, 9])
COUNTS = {"x": [0, 1], "s": [10, 30], "n": [40, 40]}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    age, u, v = rng.integers(20, 100, 300), rng.random(300) < 0.5, rng.random(300) < 0.5
    return pd.DataFrame(
        {
            "y": (rng.logistic(size=300) < (age - 60) / 30 + u).astype(int),
            "age": age,
            "z": rng.normal(5, 1, 300),
            "u": u,
            "v": v,
            "g": rng.choice(list("abc"), 300),
            "h": rng.choice(list("pq"), 300),
        }
    )


def coef(formula, frame, **options):
    return jl.fit_formula(formula, frame, **options).coef


def refused(*parts):
    return pytest.raises(ValueError, match="(?s)" + ".*".join(map(re.escape, parts)))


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


def test_terms_are_found_whatever_their_spacing(frame):
    model = jl.fit_formula('y ~ I(age^2) + C(g,contr.treatment("b")):z + I(age ** 2)', frame)
    assert model.wald_test("I(age^2)").df == model.wald_test("I( age**2 )").df == 1
    assert model.wald_test('z : C(g,contr.treatment("b"))').df == 3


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


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
def test_dates(make, kind):
    table = make({"day": [kind(2020 + x, 1, 1) for x in X], "y": Y})
    with refused("day holds dates", "2020-01-01", "`pd.to_datetime(day).dt.year`", "`C(day)`"):
        jl.fit_formula("y ~ day", table)
    for term in ("C(day)", "I(pd.to_datetime(day).dt.year - 2020)"):
        assert_allclose(coef(f"y ~ {term}", table), COEF)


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


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        dict,
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pa.table(columns | {"g": pa.array(columns["g"]).dictionary_encode()}),
        lambda columns: pd.DataFrame(columns).assign(a=0, b=0).rename(columns={"b": "a"}),
    ],
)
def test_every_kind_of_frame(frame, convert):
    columns = frame.to_dict("list")
    columns["age"][0] = columns["g"][1] = columns["u"][2] = None
    formula, table = "y ~ age * g + I(~u) + cr(z, df=3, constraints='center')", convert(columns)
    model, expected = (jl.fit_formula(formula, t) for t in (table, pd.DataFrame(columns)))
    assert model.n_dropped == 3
    assert_frame_equal(model.odds_ratios(), expected.odds_ratios())
    assert_frame_equal(model.predict(table).dropna(), expected.predict())


@pytest.mark.parametrize("term", ["I(scores[k])", "I(k & 2)"])
def test_the_effect_of_a_subscript_or_of_bits_is_by_level(term):
    model = jl.fit_formula(f"y ~ {term}", {"k": 2 * X, "y": Y}, context={"scores": np.r_[1, 0, 5]})
    assert model.marginal_effects()["effect"].to_dict() == pytest.approx({"k: 2 - 0": 0.5})


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(("gap", "labels"), [(None, ["a", "b"]), (2, ["a", "b", None])])
def test_nulls_in_an_arrow_dictionary_are_gaps(gap, labels, ordered):
    g = pa.DictionaryArray.from_arrays([*X.tolist(), gap], labels, ordered=ordered)
    model = jl.fit_formula("y ~ g", pa.table({"g": g, "y": [*Y, 1]}))
    assert model.n_dropped == 1
    assert_allclose(model.coef, COEF)


def test_an_ordered_arrow_dictionary_keeps_its_order():
    g = pd.Categorical(np.where(X, "a", "b"), ["b", "a"], ordered=True)
    assert_allclose(coef("y ~ g", pa.table(pd.DataFrame({"g": g, "y": Y}))), COEF)


def test_a_gap_does_not_spoil_a_centred_spline(frame):
    formula, gappy = "y ~ cr(z, df=3, constraints='center')", frame.assign(z=frame["z"][1:])
    assert_allclose(coef(formula, gappy), coef(formula, frame[1:]))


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


def test_the_model_does_not_share_the_callers_data(frame):
    options = {"weights": "age", "offset": "z", "clusters": "age"}
    expected = jl.fit_formula("y ~ z", frame.copy(), **options).marginal_effects()
    model = jl.fit_formula("y ~ z", frame, **options)
    frame.loc[:99, ["y", "age", "z"]] = 1
    assert_frame_equal(model.marginal_effects(), expected)


def test_a_term_with_too_many_columns_is_refused():
    n = np.arange(30_000)
    table = {"id": [f"p{i}" for i in n], "a": n % 200, "b": n % 199, "y": n % 2}
    with refused("id would make 29,999 columns of 30,000 rows", "limit is 10,000"):
        jl.fit_formula("y ~ id", table)
    with refused("C(a):C(b) would make 39,402 columns"):
        jl.fit_formula("y ~ C(a) * C(b)", table)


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


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_times_keep_their_zone(frame, convert):
    hours = frame["age"] % 24
    frame["t"] = pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h")
    assert_allclose(coef("y ~ t.dt.hour", convert(frame)), coef("y ~ I(age % 24)", frame))


def test_a_dict_keeps_the_order_of_levels_and_may_be_one_row():
    y = pl.Series(np.where(Y, "case", "control"), dtype=pl.Enum(["control", "case"]))
    model = jl.fit_formula("y ~ x", {"y": y, "x": X})
    assert_allclose(model.coef, COEF)
    assert_allclose(model.predict({"x": 1})["probability"], [0.75])


@pytest.mark.parametrize("argument", ["weights", "offset", "clusters"])
def test_masked_entries_are_gaps(frame, argument):
    masked = np.ma.masked_array(frame["age"] % 3 + 1, frame.index < 30)
    expected = coef("y ~ z", frame[30:], **{argument: masked.compressed()})
    assert_allclose(coef("y ~ z", frame, **{argument: masked}), expected)


def test_long_identifiers_do_not_run_together(frame):
    small = jl.fit_formula("y ~ z", frame, clusters="age")
    frame["id"] = frame["age"].astype(np.uint64) + np.uint64(2**63)
    assert_allclose(jl.fit_formula("y ~ z", frame, clusters="id").inference.se, small.inference.se)
    frame["id"] = (frame["age"] + 2**60).astype("Int64").mask(frame.index == 0)
    with refused("lost their last digits"):
        jl.fit_formula("y ~ z", frame, clusters="id")
    with refused("lost their last digits"):
        jl.fit_formula("y ~ C(id)", frame)


def test_a_model_keeps_its_own_copy_of_the_callers_arrays(frame):
    cuts = np.array([40.0, 60.0])
    model = jl.fit_formula("y ~ np.digitize(age, cuts)", frame)
    cuts += 20
    assert_frame_equal(model.predict(frame), model.predict())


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


@pytest.mark.parametrize(
    ("term", "advice"),
    [("u and v", "`&`"), ("30 < age < 50", "(1 < x) &"), ("~age", "1 - x"), ("age %% 2", "`//`")],
)
def test_logic_that_does_not_work_by_row_gets_what_to_write(frame, term, advice):
    with refused(advice):
        coef(f"y ~ I({term})", frame)


def test_times_become_numbers_only_in_a_stated_unit(frame):
    frame["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["age"], "D")
    for term in ("scale(t)", "poly(t, 2)", "t.astype(int)", "pd.to_numeric(t)"):
        with refused(term, "no fixed unit"):
            coef(f"y ~ {term}", frame)
    model = jl.fit_formula("y ~ scale((t - pd.Timestamp('2020-01-01')).dt.days)", frame)
    expected = jl.fit_formula("y ~ age", frame).predict()
    for unit in ("s", "ns"):
        assert_frame_equal(model.predict(frame.astype({"t": f"datetime64[{unit}]"})), expected)

"""Formulas on data frames, against statsmodels and against finite differences."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import jaxlogit as jl

N = 400
FORMULA = "y ~ x * group + I(x**2) + np.log(dose) + flag"


def simulate():
    rng = np.random.default_rng(0)
    x, dose = rng.normal(size=N), rng.lognormal(0, 2, N)
    group = rng.choice(["b", "a", "c"], N)
    eta = x * (1 + (group == "c")) - x**2 / 3 + np.log(dose) / 4
    return {
        "y": (rng.random(N) < jl.sigmoid(eta)).astype(int),
        "x": x,
        "dose": dose,
        "group": group,
        "flag": rng.random(N) < 0.4,
        "grade": rng.integers(1, 4, N),
        "w": rng.integers(1, 4, N),
        "site": rng.choice(list("zyxwvutsrq"), N),
    }


@pytest.fixture
def frame():
    return pd.DataFrame(simulate(), index=np.arange(N) // 2)  # labels may repeat


@pytest.fixture(scope="module")
def model():
    return jl.fit_formula(FORMULA, simulate())


def test_matches_statsmodels(model, frame):
    frame = frame.reset_index(drop=True)
    peer = smf.logit(FORMULA, frame.astype({"flag": int})).fit(disp=0, tol=1e-12)
    order = [name.replace("x**2", "x ** 2") for name in model.coef.index]
    expected = np.exp(pd.concat([peer.params, peer.conf_int(0.1)], axis=1)).assign(p=peer.pvalues)
    assert_allclose(model.odds_ratios(0.9), expected.loc[order], rtol=1e-7)
    found = model.statistics
    assert_allclose([found.aic, found.bic, found.mcfadden_r2], [peer.aic, peer.bic, peer.prsquared])
    predicted = peer.get_prediction(frame.astype({"flag": int})).summary_frame()
    assert_allclose(
        model.predict(frame), predicted[["predicted", "ci_lower", "ci_upper"]], rtol=1e-7
    )
    assert_frame_equal(model.predict(), model.predict(frame))
    assert_allclose(model.influence()["leverage"], peer.get_influence().hat_matrix_diag, rtol=1e-6)


def test_named_weights_offset_and_clusters(frame):
    before = frame.copy()
    model = jl.fit_formula("y ~ x", frame, weights="w", offset="grade", clusters="site")
    data = {"X": frame[["x"]], "y": frame["y"], "weights": frame["w"], "offset": frame["grade"]}
    fit = jl.fit(**data)
    expected = jl.infer(fit, **data, cov="cluster", clusters=frame["site"])
    assert_allclose(model.conf_int(), expected.conf_int())
    assert "10 clusters" in str(model.summary())
    probability = jl.predict_proba(fit.params, frame[["x"]], offset=frame["grade"])
    assert_allclose(model.predict(frame)["probability"], probability)
    assert_frame_equal(frame, before)
    with pytest.raises(ValueError, match="Use the Wald form"):
        model.likelihood_ratio_test("x")
    with pytest.raises(ValueError, match="Pass `offset=`"):
        jl.fit_formula("y ~ x", frame, offset=frame["grade"]).predict(frame)
    dot = jl.fit_formula("y ~ .", frame[["y", "x", "w"]], weights="w")
    assert list(dot.coef.index) == ["Intercept", "x"]


def test_responses(frame):
    expected = jl.fit_formula("y ~ x", frame).coef
    frame["text"] = np.where(frame["y"], "yes", "no")
    frame["ordered"] = pd.Categorical(frame["text"], ["unused", "yes", "no"])
    frame["code"] = frame["y"] + 1
    for response, event, shown, sign in [
        ("text", None, "yes", 1),
        ("text", "no", "no", -1),
        ("ordered", None, "no", -1),
        ("I(y > 0)", None, True, 1),
        ("code", 2, 2, 1),
        ("C(code)", None, 2, 1),
    ]:
        model = jl.fit_formula(f"{response} ~ x", frame, event=event)
        assert_allclose(model.coef, sign * expected)
        assert model.event == shown
        assert f"= {shown!r}" in repr(model) and f"= {shown!r}" in str(model.summary())


def test_counts(frame):
    counts = pd.crosstab(frame["group"].to_numpy(), frame["y"].to_numpy())
    grouped = {"group": counts.index, "yes": counts[1].to_numpy(), "no": counts[0].to_numpy()}
    expected = jl.fit_formula("y ~ group", frame).odds_ratios()
    assert_frame_equal(jl.fit_formula("yes + no ~ group", grouped).odds_ratios(), expected)


def with_gaps():
    columns = {name: values.tolist() for name, values in simulate().items()}
    for row, name in enumerate(["y", "x", "group", "flag", "grade", "w", "site"]):
        columns[name][row] = None
    columns["dose"][7], columns["group"][0] = float("nan"), "only in a dropped row"
    return columns


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"group": "category"}),
        lambda columns: pl.DataFrame(columns).cast({"group": pl.Categorical, "grade": pl.Int8}),
    ],
)
def test_missing_values_are_dropped(frame, make):
    formula, extras = (
        "y ~ I(x > 0) + group + flag + C(grade) + dose",
        {"weights": "w", "clusters": "site"},
    )
    messy, clean = make(with_gaps()), jl.fit_formula(formula, frame[8:], **extras)
    model = jl.fit_formula(formula, messy, **extras)
    assert_frame_equal(model.odds_ratios(), clean.odds_ratios())
    assert_frame_equal(model.marginal_effects(), clean.marginal_effects())
    assert (
        model.n_dropped == 8 and "8 dropped" in repr(model) and "8 dropped" in str(model.summary())
    )
    predicted = model.predict(messy[1:])
    assert np.flatnonzero(predicted["probability"].isna()).tolist() == [0, 1, 2, 3, 6]
    assert_allclose(predicted[7:], clean.predict())


def test_gaps_and_transforms(frame):
    frame["x"] = np.r_[np.nan, frame["x"][1:]]
    scaled = jl.fit_formula("y ~ scale(x) + poly(dose, 2)", frame)
    assert scaled.n_dropped == 1
    assert_allclose(scaled.predict(frame[1:4]), scaled.predict()[:3])
    assert jl.fit_formula("y ~ x.fillna(0)", frame).n_dropped == 0
    with pytest.warns(RuntimeWarning, match="log"):
        assert jl.fit_formula("y ~ np.log(x)", frame).n_dropped == N - (frame["x"] > 0).sum()


def test_polars_enum_sets_the_reference_level():
    frame = pl.DataFrame(simulate()).cast({"group": pl.Enum(["c", "unused", "a", "b"])})
    assert list(jl.fit_formula("y ~ group", frame).coef.index[1:]) == ["group[T.a]", "group[T.b]"]


def test_integer_powers_do_not_overflow(frame):
    for column in (frame["grade"].astype("int8") * 40, frame["grade"] * 10**7):
        frame["n"], frame["real"] = column, column.astype(float)
        assert_allclose(*(jl.fit_formula(f"y ~ I({v}**3)", frame).coef for v in ("n", "real")))


def test_the_callers_variables_and_functions(frame):
    def shifted(values, by):
        return values + by

    by, outside = 2.0, frame["dose"].to_numpy()
    model = jl.fit_formula("y ~ shifted(x, by)", frame)
    expected = jl.fit_formula("y ~ I(x + 2)", frame)
    by += 1  # the model keeps the value that it was fitted with
    assert_allclose(model.coef, expected.coef)
    assert_frame_equal(model.predict(frame), expected.predict(frame))
    assert_allclose(jl.fit_formula("y ~ f(x, 2)", frame, context={"f": shifted}).coef, model.coef)
    inside = jl.fit_formula("y ~ dose", frame.assign(dose=outside))
    assert_allclose(jl.fit_formula("y ~ outside", frame).coef, inside.coef)


def mean_probability(model, frame, **changes):
    return np.average(model.predict(frame.assign(**changes))["probability"], weights=frame["w"])


def test_marginal_effects_match_differences_of_predictions(frame):
    model = jl.fit_formula(FORMULA + " + C(grade)", frame, weights="w")

    def effects(model):
        def mean(**changes):
            return mean_probability(model, frame, **changes)

        h, dose = 1e-5, frame["dose"]
        up, down = (
            model.predict(frame.assign(dose=dose * (1 + s)))["probability"] for s in (h, -h)
        )
        return {
            "x": (mean(x=frame["x"] + h) - mean(x=frame["x"] - h)) / (2 * h),
            "group: b - a": mean(group="b") - mean(group="a"),
            "group: c - a": mean(group="c") - mean(group="a"),
            "dose": np.average((up - down) / (2 * h * dose), weights=frame["w"]),
            "flag: True - False": mean(flag=True) - mean(flag=False),
            "grade: 2 - 1": mean(grade=2) - mean(grade=1),
            "grade: 3 - 1": mean(grade=3) - mean(grade=1),
        }

    expected = pd.Series(effects(model), name="effect")
    assert_series_equal(model.marginal_effects()["effect"], expected, rtol=1e-6, atol=0)


def test_marginal_effect_errors_match_the_delta_method(frame):
    model = jl.fit_formula("y ~ x * flag + I(x**2)", frame)
    x, flag = frame["x"].to_numpy(), frame["flag"].to_numpy()

    def effects(b):
        def p(flag):
            return jl.sigmoid(b[0] + b[1] * x + b[2] * flag + b[3] * x**2 + b[4] * x * flag)

        slope = p(flag) * (1 - p(flag)) * (b[1] + 2 * b[3] * x + b[4] * flag)
        return np.array([slope.mean(), (p(1) - p(0)).mean()])

    b = model.coef.to_numpy()
    jacobian = np.array([effects(b + h) - effects(b - h) for h in 1e-6 * np.eye(5)]) / 2e-6
    expected = np.sqrt(np.diag(jacobian.T @ model.inference.cov @ jacobian))
    assert_allclose(model.marginal_effects()["se"], expected, rtol=1e-6)


def test_marginal_effects_at_edges_jumps_and_far_from_zero(frame):
    frame["year"], frame["count"] = 2000 + 5 * frame["x"], frame["grade"] - 1
    quadratic = jl.fit_formula("y ~ x + I(x**2)", frame)
    expected = quadratic.marginal_effects()[["effect", "se"]]
    raw = jl.fit_formula("y ~ year + I(year**2)", frame)
    assert_allclose(5 * raw.marginal_effects()[["effect", "se"]], expected, rtol=1e-6)
    assert_allclose(raw.predict(frame), quadratic.predict(frame), rtol=1e-7)
    spline = jl.fit_formula("y ~ bs(x, degree=2, df=2)", frame)
    assert_allclose(spline.marginal_effects()[["effect", "se"]], expected, rtol=1e-6)
    jump = jl.fit_formula("y ~ count + I(count > 0)", frame)
    p = jump.predict()["probability"]
    assert_allclose(jump.marginal_effects()["effect"], jump.coef["count"] * (p * (1 - p)).mean())
    assert jl.fit_formula("y ~ I(x > 0)", frame).marginal_effects().isna().all(axis=None)


def test_tests_of_whole_terms(model, frame):
    smaller = jl.fit_formula(FORMULA + " - x:group", frame)
    test = model.likelihood_ratio_test("group:x")
    rise = smaller.statistics.deviance - model.statistics.deviance
    assert_allclose([test.statistic, test.df], [rise, 2])
    assert model.wald_test("group", "x:group").df == 4
    assert_allclose(
        model.wald_test("group[T.b]").p_value, model.odds_ratios().p_value["group[T.b]"]
    )
    low = model.conf_int(profile=True).loc["flag", "low"]
    held = jl.fit_formula(FORMULA + " - flag", frame, offset=low * frame["flag"])
    assert_allclose(held.statistics.deviance - model.statistics.deviance, 3.841458821)


def test_no_intercept_and_only_an_intercept(frame):
    cells = jl.fit_formula("y ~ 0 + group", frame)
    shares = frame.groupby("group")["y"].mean()
    assert_allclose(cells.odds_ratios()["odds_ratio"], shares / (1 - shares))
    assert "Intercept" not in str(cells.summary()) and cells.wald_test("group").df == 3
    assert_allclose(cells.predict({"group": ["c"]})["probability"], shares["c"])
    null = jl.fit_formula("y ~ 1", frame)
    assert_allclose(null.predict(frame[:2])["probability"], frame["y"].mean())
    assert null.marginal_effects().empty and "Intercept" in str(null.summary())


def test_an_empty_cell(frame):
    frame = frame[(frame["group"] != "c") | ~frame["flag"]]
    with pytest.warns(UserWarning, match=r"Aliased.*group\[T.c\]:flag"):
        model = jl.fit_formula("y ~ group * flag", frame)
    assert "Not estimated" in str(model.summary()) and np.isnan(model.coef["group[T.c]:flag"])
    assert model.wald_test("group:flag").df == model.likelihood_ratio_test("group:flag").df == 1
    assert model.predict(frame).notna().all(axis=None)
    with pytest.warns(UserWarning, match="do not determine"):
        model.predict({"group": ["c"], "flag": [True]})


def test_a_penalised_fit_has_no_p_values(frame):
    model = jl.fit_formula("y ~ x", frame, l2=5.0)
    assert "No standard errors" in str(model.summary())
    assert list(model.predict(frame)) == ["probability"]
    with pytest.raises(ValueError, match="penalised"):
        model.odds_ratios()


def test_names_stay_text_in_html(frame):
    frame = frame.rename(columns={"x": "<b>x</b>"}).replace({"group": {"c": "<i>&"}})
    frame["y"] = np.where(frame["y"], "<u>", "<s>")
    model = jl.fit_formula("y ~ `<b>x</b>` + I(`<b>x</b>`**2) + group", frame)
    html = model.summary()._repr_html_() + model.marginal_effects()._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in html and "&lt;i&gt;&amp;" in html
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>", "<s>"))


def test_pickle(model, frame):
    assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x + dose", {}, "response ~ terms"),
        ("y ~ age", {}, "no column 'age'"),
        ("y ~ x", {"weights": "size"}, "no column 'size'"),
        ("y ~ x", {"weights": [1, 2]}, "one value for each row"),
        ("y ~ x", {"weights": pd.Series(np.ones(N))}, "different indexes"),
        ("y ~ x", {"offset": np.nan}, "None of the frame's 400 rows"),
        ("group ~ x", {}, "two levels, but has 'a', 'b', 'c'"),
        ("grade ~ x", {}, "event="),
        ("flag ~ x", {"event": "yes"}, "levels of 'flag'"),
        ("y ~ x", {"clusters": "site", "cov": "HC1"}, "would ignore"),
    ],
)
def test_bad_arguments(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit_formula(formula, frame, **options)


def test_bad_frames_to_predict(model, frame):
    with pytest.raises(ValueError, match=r"group has the level 'd'.*'a', 'b', 'c'"):
        model.predict(frame.assign(group="d"))
    with pytest.raises(ValueError, match=r"C\(grade\) has the level 7"):
        jl.fit_formula("y ~ C(grade)", frame).predict({"grade": [1, 7]})
    with pytest.raises(ValueError, match="no column 'dose'"):
        model.predict(frame.drop(columns="dose"))
    with pytest.raises(ValueError, match="held numbers"):
        model.predict(frame.assign(x="1.5"))
    for term in ("I(x - x.mean())", "I(x > x.median())", "I(x - x.min())"):
        with pytest.raises(ValueError, match="from other rows"):
            jl.fit_formula(f"y ~ {term}", frame.sort_values("x")).predict(frame[:5])


def test_a_summary_compiles_nothing(frame, caplog):
    with jax.log_compiles():
        str(jl.fit_formula("y ~ x * site", frame).summary())
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1.0)
    assert "XLA compilation" in caplog.text


def test_optional_packages_load_only_when_used():
    script = """
import sys, jaxlogit
print(sorted({"formulaic", "pandas", "polars", "matplotlib", "sklearn"} & set(sys.modules)))
sys.modules["formulaic"] = None
jaxlogit.fit_formula("y ~ x", {})
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "[]"
    assert "ImportError" in run.stderr and 'pip install ".[formula]"' in run.stderr


@pytest.mark.parametrize(
    ("term", "sign", "slope"),
    [
        ("np.log1p(x)", 1, lambda x: 1 / (1 + x)),
        ("np.log1p(-x)", -1, lambda x: -1 / (1 - x)),
        ("np.arcsinh(x)", [1, 1, -1], lambda x: 1 / np.hypot(1, x)),
        ("np.sqrt(x)", 1, lambda x: np.where(x > 0, 1, np.nan)),
    ],
)
def test_marginal_effects_follow_a_sharp_bend_in_a_wide_variable(term, sign, slope):
    """Incomes, a fifth of them 0. Those rows hold nearly all of the mean slope."""
    rng = np.random.default_rng(0)
    x = (rng.random(900) > 0.2) * rng.lognormal(10, 2, 900) * np.resize(sign, 900)
    frame = pd.DataFrame({"x": x, "y": rng.logistic(size=900) < np.arcsinh(x) / 4 - 2})
    model = jl.fit_formula(f"y ~ {term}", frame)
    p = model.predict()["probability"].to_numpy()
    expected = np.mean(p * (1 - p) * model.coef.iloc[1] * slope(x))
    np.testing.assert_allclose(model.marginal_effects()["effect"], expected, rtol=1e-5)

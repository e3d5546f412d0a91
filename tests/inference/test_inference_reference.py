"""Every inference value of the reference data, which R computed."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl

BINARY = [
    "anes96_collinear",
    "fair_offset",
    "macro_year_squared",
    "modechoice_cluster",
    "randhie_rare",
    "sat",
    "spector",
    "star98_grouped",
]


def load(shared, name):
    folder = shared / "reference" / name
    expected = json.loads((folder / "expected.json").read_text())
    frame = pd.read_csv(folder / "data.csv")
    rows = {"weights": frame.get("weight"), "offset": frame.get("offset")}
    return expected, frame, {"X": frame[expected["features"]], "y": frame["y"], **rows}


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-6)


def assert_statistics_match(found, expected):
    actual = [found.log_likelihood, found.deviance, found.null_deviance, found.aic]
    keys = ["loglik", "deviance", "null_deviance", "aic", "aic_r"]
    assert_matches([*actual, found.binomial_aic], [expected[key] for key in keys])


@pytest.fixture(params=BINARY)
def case(request, shared):
    expected, frame, data = load(shared, request.param)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Aliased")
        yield expected, frame, data, jl.fit(**data)


def test_standard_errors(case):
    expected, frame, data, fit = case
    assert_matches(jl.infer(fit, **data).estimate, [expected["intercept"], *expected["coef"]])
    assert_matches(jl.infer(fit, **data).se, expected["se"])
    assert_matches(jl.infer(fit, **data, cov="HC0").se, expected["se_hc0"])
    if expected["se_cluster"]:
        found = jl.infer(fit, **data, cov="cluster", clusters=frame["cluster"])
        assert_matches(found.se, expected["se_cluster"])


def test_statistics_and_influence(case):
    expected, _, data, fit = case
    assert_statistics_match(jl.fit_statistics(fit, **data), expected)
    found = jl.influence(fit, **data)
    assert_matches(found.leverage[:10], expected["hat"])
    assert_matches(found.cooks_distance[:10], expected["cooks"])


def test_profile_intervals(case):
    expected, _, data, fit = case
    limits = [pair or [None, None] for pair in expected["profile_ci"]]
    assert_matches(jl.profile_intervals(fit, **data), limits)


def test_marginal_effects(case):
    expected, frame, data, _ = case
    formula = "y ~ " + " + ".join(f"`{name}`" for name in expected["features"])
    model = jl.fit_formula(formula, frame, weights=data["weights"], offset=data["offset"])
    effects = model.marginal_effects()
    smooth = ~data["X"].isin([0, 1]).all().to_numpy()  # the reference has only derivatives
    assert_matches(effects["effect"][smooth], np.array(expected["ame"])[smooth])
    assert_matches(effects["se"][smooth], np.array(expected["ame_se"])[smooth])


@pytest.mark.parametrize(
    "name", ["endometrial_quasi", "iris_separated", "randhie_rare", "sat", "spector"]
)
def test_firth(shared, name):
    expected, _, data = load(shared, name)
    fit = jl.fit(**data, firth=True)
    assert_matches(jl.infer(fit, **data).se, expected["firth"]["se"])
    assert_matches(jl.fit_statistics(fit, **data).log_likelihood, expected["firth"]["loglik"])


def test_multinomial(shared):
    expected, _, data = load(shared, "anes96_multinomial")
    fit = jl.fit(**data, n_classes=7)
    found = jl.infer(fit, **data)
    assert_matches(found.estimate, np.column_stack([expected["intercept"], expected["coef"]]))
    assert_matches(found.se, expected["se"])
    assert_statistics_match(jl.fit_statistics(fit, **data), expected)

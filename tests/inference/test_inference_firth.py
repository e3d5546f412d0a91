"""Intervals and tests from Firth's penalised likelihood: against logistf, and by definition."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import chi2

import jaxlogit as jl
from jaxlogit._inference import surface

LOGISTF = json.loads((Path(__file__).parents[1] / "recorded/inference.json").read_text())["logistf"]


def case(name):
    frame = pd.DataFrame(LOGISTF[name]["data"])
    X = frame.drop(columns=["y", "w", "shift"], errors="ignore")
    return {"X": X, "y": frame["y"], "weights": frame.get("w"), "offset": frame.get("shift")}


def formula_model(name, **options):
    data = case(name)
    frame = data.pop("X").assign(y=data.pop("y"))
    return jl.fit_formula("y ~ .", frame, firth=True, **data, **options)


@pytest.mark.parametrize("name", LOGISTF)
def test_arrays_match_logistf(name):
    data, expected = case(name), LOGISTF[name]
    fit = jl.fit(**data, firth=True)
    assert_allclose(jl.profile_intervals(fit, **data), expected["limits"], atol=1e-6)
    wide = jl.profile_intervals(fit, **data, level=0.99)
    assert_allclose(wide, expected["limits_99"], atol=1e-6)
    hypotheses = [*range(len(wide)), [1, 2]]
    p = [jl.likelihood_ratio_test(fit, **data, terms=terms).p_value for terms in hypotheses]
    assert_allclose(p, [*expected["p"], expected["p_of_first_two"]], rtol=1e-6)


@pytest.mark.parametrize("name", LOGISTF)
def test_they_are_the_default_of_a_formula_model(name):
    model, expected = formula_model(name), LOGISTF[name]
    assert_allclose(model.conf_int(), expected["limits"], atol=1e-6)
    assert_allclose(model.conf_int(0.99), expected["limits_99"], atol=1e-6)
    assert_allclose(model.odds_ratios()["p_value"], expected["p"], rtol=1e-6)
    assert_allclose(model.likelihood_ratio_test("a").p_value, model.odds_ratios().p_value["a"])
    p, (low, high) = expected["p"][1], expected["limits"][1]
    assert model.summary().cells[2][-3:] == [f"{p:.3g}", f"{low:.5g}", f"{high:.5g}"]
    assert all("penalised likelihood" in str(t) for t in (model.summary(), model.odds_ratios()))


def test_wald_tables_on_request_or_with_a_sandwich():
    model, robust = formula_model("quasi"), formula_model("quasi", cov="HC0")
    assert_allclose(model.conf_int(profile=False), model.inference.conf_int())
    assert_allclose(robust.odds_ratios()["p_value"], robust.inference.p_value)
    assert robust.conf_int().columns.name == "Wald (HC0)"


@pytest.mark.parametrize(
    ("convert", "rtol"),
    [(scipy.sparse.csr_array, 1e-6), (np.float32, 1e-5), (jax.numpy.asarray, 1e-5)],
)
def test_other_containers(convert, rtol):
    data, expected = case("quasi"), LOGISTF["quasi"]
    X, y = convert(data["X"].to_numpy()), data["y"].to_numpy()
    fit = jl.fit(data["X"].to_numpy(), y, firth=True)
    assert_allclose(jl.profile_intervals(fit, X, y), expected["limits"], rtol=rtol)
    assert_allclose(jl.likelihood_ratio_test(fit, X, y, terms=1).p_value, expected["p"][1], rtol)


def test_many_blocks_and_batches(monkeypatch):
    X, y, _ = jl.datasets.correlated(2500, 3, 0.5)
    fit = jl.fit(X, y, firth=True)
    expected = jl.profile_intervals(fit, X, y)
    monkeypatch.setattr(surface, "_BLOCK_NUMBERS", 1)
    monkeypatch.setattr(surface, "_BATCH_NUMBERS", 3 * 4**2)
    assert_allclose(jl.profile_intervals(fit, X, y), expected, rtol=1e-8)


def test_aliased_columns_and_rows_of_no_weight():
    data, expected = case("quasi"), LOGISTF["quasi"]
    X = data["X"].assign(twin=3 * data["X"]["b"] + 1, zero=0).to_numpy()
    rows = {"X": np.vstack([X, np.full(5, 1e3)]), "y": [*data["y"], 0], "weights": [1] * 60 + [0]}
    with pytest.warns(UserWarning, match="Aliased"):
        fit = jl.fit(**rows, firth=True)
    limits = expected["limits"] + [[np.nan] * 2] * 2
    assert_allclose(jl.profile_intervals(fit, **rows), limits, atol=1e-6)
    # The twin stands in for b, so only the other term is tested.
    test = jl.likelihood_ratio_test(fit, **rows, terms=[1, 3])
    assert_allclose([test.df, test.p_value], [1, expected["p"][1]], rtol=1e-6)
    for terms in (3, 4):
        with pytest.raises(ValueError, match="aliased"):
            jl.likelihood_ratio_test(fit, **rows, terms=terms)


def test_a_lone_intercept_with_no_events():
    """The penalty adds half an event and half a failure."""
    nothing, y = np.empty((20, 0)), np.zeros(20)
    fit = jl.fit(nothing, y, firth=True)
    p = np.r_[0.5 / 21, expit(jl.profile_intervals(fit, nothing, y)[0]), 0.5]
    deviance = -2 * (0.5 * np.log(p) + 20.5 * np.log1p(-p))
    statistic = jl.likelihood_ratio_test(fit, nothing, y, terms=0).statistic
    assert_allclose(deviance[1:] - deviance[0], [chi2.ppf(0.95, 1)] * 2 + [statistic])


def test_raw_columns():
    rng = np.random.default_rng(0)
    t = rng.integers(-15, 16, 80).astype(float)
    y = rng.logistic(size=80) < t / 5 - (t / 8) ** 2
    found = []
    for x in (t, t + 2000):
        X = np.column_stack([x, x**2])
        fit = jl.fit(X, y, firth=True)
        tests = [jl.likelihood_ratio_test(fit, X, y, terms=j).statistic for j in (2, [1, 2])]
        found.append([*jl.profile_intervals(fit, X, y, terms=2)[0], *tests])
    assert_allclose(*found, rtol=1e-6)


def test_a_limit_follows_the_lower_of_two_valleys():
    a = [0.64, 0.27, 0.76, 1.22, 2.06, 3.17, 0.67, 0.82, 1.49, 0.21, 0.41, 1.61]
    b = [0.79, 1.03, 3.49, 1.23, 0.9, 0.37, 8.01, 0.39, 0.14, 0.95, 0.71, 2.55]
    X, y = np.column_stack([a, b]), np.array([0, 0, 0, 0, 1, 1, 0, 1, 1, 0, 0, 0])
    fit, z = jl.fit(X, y, firth=True), np.column_stack([np.ones(len(y)), X])

    def deviance(theta):
        eta = z @ theta
        information = z.T * (expit(eta) * expit(-eta)) @ z
        return 2 * (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1]

    least = deviance(np.r_[fit.intercept, fit.coef])
    slopes = scipy.optimize.brute(lambda slopes: deviance(np.r_[-5.9, slopes]), [(0, 12), (-3, 1)])
    assert deviance(np.r_[-5.9, slopes]) - least < chi2.ppf(0.95, 1)
    assert jl.profile_intervals(fit, X, y, terms=0)[0, 0] < -5.9  # the first valley ends at -5.25


def test_a_trace_is_refused():
    data = case("quasi")
    fit = jl.fit(**data, firth=True)
    with pytest.raises(ValueError, match="Firth fit cannot run under jit"):
        jax.jit(lambda fit: jl.likelihood_ratio_test(fit, **data, terms=1))(fit)

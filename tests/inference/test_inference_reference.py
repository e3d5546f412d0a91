"""Inference agrees with R's on real data. `recorded/make_real.R` made the values."""

import warnings

import numpy as np
import pytest
from recorded.real_data import DATA, arguments, recorded

import jaxlogit as jl

R = recorded()


def assert_matches(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=1e-6)


def assert_statistics_match(found, expected):
    for name in "log_likelihood", "deviance", "null_deviance", "binomial_aic":
        assert_matches(getattr(found, name), expected[name])
    n_terms = np.isfinite(np.array(expected["terms"], float)).sum()
    assert_matches(found.aic, 2 * (n_terms - expected["log_likelihood"]))


@pytest.fixture(params=R["glm"])
def case(request):
    data = arguments(request.param)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Aliased")
        yield R["glm"][request.param], data, jl.fit(**data)


def test_standard_errors(case):
    expected, data, fit = case
    assert_matches(jl.infer(fit, **data).estimate, expected["terms"])
    assert_matches(jl.infer(fit, **data).se, expected["se"]["model"])
    for cov in "HC0", "HC1", "HC2", "HC3":
        assert_matches(jl.infer(fit, **data, cov=cov).se, expected["se"][cov])


def test_clusters():
    data, clusters = arguments("clustered"), DATA["clustered"]()["cluster"]
    found = jl.infer(jl.fit(**data), **data, cov="cluster", clusters=clusters)
    assert_matches(found.se, R["glm"]["clustered"]["se"]["cluster"])


def test_statistics_and_influence(case):
    expected, data, fit = case
    assert_statistics_match(jl.fit_statistics(fit, **data), expected)
    found = jl.influence(fit, **data)
    assert_matches(found.leverage[:5], expected["leverage"])
    assert_matches(found.cooks_distance[:5], expected["cooks_distance"])


def test_profile_intervals(case):
    expected, data, fit = case
    assert_matches(jl.profile_intervals(fit, **data), expected["limits"])


def test_marginal_effects(case):
    expected, data, _ = case
    frame = data["X"].assign(y=data["y"])
    model = jl.fit_formula("y ~ .", frame, weights=data["weights"], offset=data["offset"])
    effects = model.marginal_effects()
    smooth = ~data["X"].isin([0, 1]).all().to_numpy()  # only derivatives were recorded
    assert_matches(effects["effect"][smooth], np.array(expected["effects"])[smooth])
    assert_matches(effects["se"][smooth], np.array(expected["effects_se"])[smooth])


@pytest.mark.parametrize("name", R["firth"])
def test_firth(name):
    expected, data = R["firth"][name], arguments(name)
    fit = jl.fit(**data, firth=True)
    assert_matches(jl.infer(fit, **data).se, expected["se"])
    assert_matches(jl.fit_statistics(fit, **data).log_likelihood, expected["log_likelihood"])


def test_multinomial():
    expected, data = R["multinomial"]["party"], arguments("party")
    fit = jl.fit(**data, n_classes=7)
    found = jl.infer(fit, **data)
    assert_matches(found.estimate, expected["terms"])
    assert_matches(found.se, expected["se"])
    assert_statistics_match(jl.fit_statistics(fit, **data), expected)

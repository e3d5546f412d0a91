"""Weights that cannot be counts: against svyglm."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl

SVYGLM = json.loads((Path(__file__).parents[1] / "recorded/inference.json").read_text())["svyglm"]
FRAME = pd.DataFrame(SVYGLM["data"])
X, Y, W = FRAME[["a", "b"]].to_numpy(), FRAME["y"].to_numpy(), FRAME["w"].to_numpy()
SE = np.array(SVYGLM["se"]) * np.sqrt((len(Y) - 1) / len(Y))


def infer(weights, **options):
    return jl.infer(jl.fit(X, Y, weights=weights), X, Y, weights=weights, **options)


@pytest.mark.parametrize("scale", [1, 1 / W.sum(), 1e-30])
def test_the_default_matches_svyglm(scale):
    found = infer(W * scale)
    assert_allclose(found.se, SE, rtol=1e-7)
    assert found.kind == "HC0" and found.is_sandwich and "not whole numbers" in repr(found)


def test_clusters_match_svyglm():
    found = infer(W, clusters=FRAME["site"])
    assert_allclose(found.se, SVYGLM["se_by_site"], rtol=1e-7)
    assert found.kind == "cluster"


def test_the_model_covariance_is_for_counts_or_on_request():
    counts = np.arange(len(Y)) % 7
    rounded = counts * 0.1 * 10
    assert (rounded != counts).any()
    for weights, cov in [(counts, None), (rounded, None), (W, "model")]:
        found = infer(weights, cov=cov)
        hessian = jl.analytic_hessian(jl.fit(X, Y, weights=weights).params, X, Y, weights=weights)
        assert_allclose(found.cov, np.linalg.inv(hessian), rtol=1e-7)
        assert found.kind == "model" and not found.is_sandwich
        assert jl.fit_formula("y ~ a + b", FRAME, weights=weights, cov=cov).cov == "model"


@pytest.mark.slow
def test_traced_weights_decide_for_each_member():
    weights = np.stack([W, np.ceil(W / 5000)])
    fits = jax.tree.map(lambda *parts: np.stack(parts), *(jl.fit(X, Y, weights=w) for w in weights))

    @jax.jit
    @jax.vmap
    def traced(fit, weights):
        found = jl.infer(fit, X, Y, weights=weights)
        test = jl.likelihood_ratio_test(fit, X, Y, weights=weights, terms=1)
        return found, found.is_sandwich, test.statistic

    found, is_sandwich, statistic = traced(fits, weights)
    assert_allclose(found.se, [SE, infer(weights[1], cov="model").se], rtol=1e-4)
    assert is_sandwich.tolist() == np.isnan(statistic).tolist() == [True, False]
    members = [jax.tree.map(lambda part, i=i: part[i], found) for i in range(2)]
    assert [result.kind for result in (found, *members)] == [None, "HC0", "model"]


def test_sharded_weights():
    data = jl.shard_rows(X, Y, weights=W, devices=jax.devices("cpu"))
    assert_allclose(jl.infer(jl.fit(X, Y, weights=W), **data).se, SE, rtol=1e-4)


@pytest.mark.parametrize("firth", [False, True])
def test_likelihood_ratios_need_counts_or_consent(firth):
    data = {"X": X, "y": Y, "weights": W / W.mean()}
    fit = jl.fit(**data, firth=firth)
    for function in (jl.likelihood_ratio_test, jl.profile_intervals):
        with pytest.raises(ValueError, match=r"not whole numbers.*cov='model'"):
            function(fit, **data, terms=2)
        with pytest.raises(ValueError, match="None or 'model'"):
            function(fit, **data, terms=2, cov="HC0")
    p = jl.likelihood_ratio_test(fit, **data, terms=2, cov="model").p_value
    limits = jl.profile_intervals(fit, **data, terms=2, cov="model", level=1 - p)
    assert abs(limits).min() < 1e-6


def test_formulas():
    model = jl.fit_formula("y ~ a + b", FRAME, weights="w")
    assert_allclose(model.inference.se, SE, rtol=1e-7)
    assert model.cov == "HC0" and "not whole numbers" in str(model.summary())
    assert "AIC" not in str(model.summary())
    for call in (lambda: model.likelihood_ratio_test("a"), lambda: model.conf_int(profile=True)):
        with pytest.raises(ValueError, match=r"Wald form.*cov='model'"):
            call()
    counted, smaller = (
        jl.fit_formula(formula, FRAME, weights="w", cov="model")
        for formula in ("y ~ a + b", "y ~ b")
    )
    rise = smaller.statistics.deviance - counted.statistics.deviance
    assert_allclose(counted.likelihood_ratio_test("a").statistic, rise)


def test_a_saturated_table_has_no_sandwich():
    table = {"x": [0, 1], "s": [10.5, 30.2], "f": [30.1, 10.7]}
    with pytest.raises(ValueError, match=r"no more rows than terms.*cov='model'"):
        jl.fit_formula("s + f ~ x", table).summary()

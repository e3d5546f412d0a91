"""Agreement with R, and the hard problems, from the reference folder beside the checkout."""

import json
import runpy

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_optimal, terms

import jaxlogit as jl


def cases(shared, having):
    found = []
    for path in sorted(shared.glob("reference/*/expected.json")):
        expected = json.loads(path.read_text())
        if having(expected):
            table = pd.DataFrame(
                np.genfromtxt(path.with_name("data.csv"), delimiter=",", names=True)
            )
            extras = {"weights": table.get("weight"), "offset": table.get("offset")}
            X = table.iloc[:, : len(expected["features"])].set_axis(expected["features"], axis=1)
            found.append((X, table["y"], extras, expected))
    assert found
    return found


def assert_matches(fit, expected, rtol):
    values = np.array([expected["intercept"], *expected["coef"]], float)
    np.testing.assert_allclose(terms(fit), np.nan_to_num(values), rtol=rtol)


def test_estimates(shared):
    for X, y, extras, expected in cases(
        shared, lambda case: case["mle_exists"] and not (case["aliased"] or case["classes"])
    ):
        fit = jl.fit(X, y, **extras)
        assert_matches(fit, expected, 1e-8)
        assert fit.objective == pytest.approx(-expected["loglik"], rel=1e-10)


def test_aliased_columns(shared):
    for X, y, extras, expected in cases(shared, lambda case: case["aliased"]):
        with pytest.warns(UserWarning, match=expected["aliased"][0]):
            fit = jl.fit(X, y, **extras)
        assert list(X.columns[fit.aliased]) == expected["aliased"]
        assert_matches(fit, expected, 1e-8)


def test_separation(shared):
    for X, y, extras, expected in cases(shared, lambda case: case["separation"]):
        with pytest.raises(jl.SeparationError) as error:
            jl.fit(X, y, **extras)
        diverges = np.array(expected["separation"]["diverges"][1:]) != "finite"
        assert set(error.value.columns) == set(np.flatnonzero(diverges))


def test_firth(shared):
    for X, y, extras, expected in cases(shared, lambda case: case["firth"]):
        assert_matches(jl.fit(X, y, firth=True, **extras), expected["firth"], 1e-8)


def test_penalised(shared):
    for X, y, extras, expected in cases(shared, lambda case: case["penalised"]):
        for optimum in expected["penalised"]:
            fit = jl.fit(X, y, l1=optimum["l1"], l2=optimum["l2"], **extras)
            assert_matches(fit, optimum, 1e-6)  # a relative tolerance, so zeros are exact
            assert fit.objective == pytest.approx(optimum["objective"], rel=1e-10)


def test_multinomial(shared):
    for X, y, _, expected in cases(shared, lambda case: case["classes"]):
        fit = jl.fit(X, y, n_classes=len(expected["classes"]))
        np.testing.assert_allclose(fit.coef[1:] - fit.coef[0], expected["coef"], 1e-6)
        contrasts = fit.intercept[1:] - fit.intercept[0]
        np.testing.assert_allclose(contrasts, expected["intercept"], 1e-6)


def diagnosis(X, y, **problem):
    try:
        fit = jl.fit(X, y, **problem)
    except jl.SeparationError:
        return "separated", None
    except ValueError:
        return "invalid", None
    return "collinear" if fit.aliased.any() else "finite", fit


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_hard_cases(shared, dtype):
    for case in runpy.run_path(str(shared / "hard_cases.py"))["cases"]():
        X, problem = case.X.astype(dtype), {"weights": case.weights, "offset": case.offset}
        found, fit = diagnosis(X, case.y, l2=case.l2, **problem)
        if isinstance(case.expected, str):
            assert found in (case.expected, *case.also_ok), case.name
        else:
            assert found == "finite", case.name
            assert_optimal(fit, X, case.y, l2=case.l2, **problem)


@pytest.mark.slow
def test_hard_cases_in_one_traced_batch(shared, jax_dtype):
    """Those of one shape, so that they share a compilation."""
    chosen = [
        case
        for case in runpy.run_path(str(shared / "hard_cases.py"))["cases"]()
        if case.X.shape == (1000, 3) and not case.l2
    ]
    X, y = (np.stack([getattr(case, name) for case in chosen]).astype(jax_dtype) for name in "Xy")
    w = np.stack([np.ones(1000) if case.weights is None else case.weights for case in chosen])
    o = np.stack([np.zeros(1000) if case.offset is None else case.offset for case in chosen])
    fits = jax.jit(jax.vmap(lambda X, y, w, o: jl.fit(X, y, weights=w, offset=o)))(X, y, w, o)
    for k, case in enumerate(chosen):
        if isinstance(case.expected, str):
            found = {jl.Status.SEPARATED: "separated", jl.Status.INVALID_INPUT: "invalid"}
            assert found[int(fits.status[k])] in (case.expected, *case.also_ok), case.name
        else:
            assert_optimal(fits[k], X[k], y[k], weights=w[k], offset=o[k])

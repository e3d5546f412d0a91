"""Hard problems and their diagnoses, from the reference folder beside the checkout."""

import json
import runpy

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_optimal, terms

import jaxlogit as jl


@pytest.mark.parametrize("name", ["endometrial_quasi", "iris_separated"])
def test_separation_and_firths_answer_to_it(shared, name):
    folder = shared / "reference" / name
    expected = json.loads((folder / "expected.json").read_text())
    frame = pd.read_csv(folder / "data.csv")
    X, y, firth = frame[expected["features"]], frame["y"], expected["firth"]
    with pytest.raises(jl.SeparationError) as error:
        jl.fit(X, y)
    diverges = np.array(expected["separation"]["diverges"][1:]) != "finite"
    assert set(error.value.columns) == set(np.flatnonzero(diverges))
    fit = jl.fit(X, y, firth=True)
    np.testing.assert_allclose(terms(fit), [firth["intercept"], *firth["coef"]], rtol=1e-8)
    np.testing.assert_allclose(jl.infer(fit, X, y).se, firth["se"], rtol=1e-6)
    assert jl.fit_statistics(fit, X, y).log_likelihood == pytest.approx(firth["loglik"], rel=1e-6)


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

"""Estimates agree with R's on real data. `recorded/make_real.R` made the values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from recorded.real_data import all_terms, arguments, recorded

import jaxlogit as jl

R = recorded()


@pytest.mark.parametrize("name", [name for name in R["glm"] if name != "aliased"])
def test_estimates(name):
    fit, expected = jl.fit(**arguments(name)), R["glm"][name]
    assert_allclose(all_terms(fit), expected["terms"], rtol=1e-8)
    assert fit.objective == pytest.approx(-expected["log_likelihood"], rel=1e-10)


def test_aliased_columns():
    with pytest.warns(UserWarning, match="gap"):
        fit = jl.fit(**arguments("aliased"))
    expected = np.array(R["glm"]["aliased"]["terms"], float)
    assert fit.aliased.tolist() == np.isnan(expected[1:]).tolist() == [False, False, True, False]
    assert_allclose(all_terms(fit), np.nan_to_num(expected), rtol=1e-8)


@pytest.mark.parametrize("name", R["firth"])
def test_firth(name):
    fit = jl.fit(**arguments(name), firth=True)
    assert_allclose(all_terms(fit), R["firth"][name]["terms"], rtol=1e-8)


def test_multinomial():
    terms = all_terms(jl.fit(**arguments("party"), n_classes=7))
    assert_allclose(terms[1:] - terms[0], R["multinomial"]["party"]["terms"], rtol=1e-6)


@pytest.mark.parametrize("case", R["glmnet"].values(), ids=R["glmnet"])
def test_penalised(case):
    data, expected = arguments(case["data"]), np.array(case["terms"])
    l1, l2 = case["l1"], case["l2"]
    fit = jl.fit(**data, l1=l1, l2=l2, n_classes=len(expected) if expected.ndim == 2 else None)
    assert_allclose(all_terms(fit), expected, rtol=1e-6)  # a relative tolerance, so zeros are exact

    coef, intercept = expected[..., 1:], expected[..., 0]
    loss = jl.negative_log_likelihood(type(fit.params)(coef, intercept), **data)
    penalty = l1 * abs(coef).sum() + l2 * (coef**2).sum() / 2
    assert fit.objective == pytest.approx(loss + penalty, rel=1e-10)

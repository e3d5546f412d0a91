"""P-values far out in the tails."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfcx, gammaln, logsumexp

import jaxlogit as jl
from jaxlogit._inference.distributions import ChiSquaredTest, p_text

X = np.array([[0], [0], [1], [1]], np.float32)
Y = np.array([1, 0, 1, 0], np.float32)


def table(size):
    """The counts of a two-by-two table, and the z of its log odds ratio."""
    counts = size * np.array([1, 3, 3, 1], np.float32)
    return counts, math.log(9) / math.sqrt(8 / 3 / size)


def normal_log10_p(z):
    return (np.log(erfcx(z / 2**0.5)) - z**2 / 2) / np.log(10)


def even_log10_p(statistic, df):
    """With even df, the tail is a finite sum of Poisson probabilities."""
    k, x = np.arange(df // 2), statistic / 2
    return logsumexp(k * np.log(x) - x - gammaln(k + 1)) / np.log(10)


def test_float32_data_on_the_host():
    counts, z = table(394)
    assert round(z, 1) == 26.7
    fit = jl.fit(X, Y, weights=counts)
    found, expected = jl.infer(fit, X, Y, weights=counts), math.erfc(z / 2**0.5)
    assert found.se.dtype == np.float32
    assert_allclose([found.p_value[1], found.wald_test(1).p_value], expected, rtol=1e-3)
    assert f" {expected:.3g} " in repr(found)
    ratio = jl.likelihood_ratio_test(fit, X, Y, weights=counts, terms=1)
    deviance = 2 * counts @ np.log(counts / counts.mean(), dtype=float)
    assert_allclose(ratio.p_value, math.erfc((deviance / 2) ** 0.5), rtol=1e-3)


@pytest.mark.parametrize("size", [1, 394, 100_000])
def test_log10_p_on_the_host_and_traced_in_float32(size):
    counts, z = table(size)
    found = jl.infer(jl.fit(X, Y, weights=counts), X, Y, weights=counts)

    def tails(found):
        return found.log10_p[1], found.wald_test(1).log10_p

    assert_allclose(tails(found), normal_log10_p(z), rtol=1e-5)
    traced = jax.jit(tails)(found)
    assert [value.dtype for value in traced] == [np.float32] * 2
    assert_allclose(traced, normal_log10_p(z), rtol=1e-5)


@pytest.mark.parametrize("df", [2, 10, 200, 4000])
def test_chi_squared_tails(df):
    statistics = df + np.sqrt(2 * df) * np.geomspace(0.1, 1e6, 60)
    expected = [even_log10_p(statistic, df) for statistic in statistics]
    assert_allclose(ChiSquaredTest(statistics, df).log10_p, expected, rtol=1e-10)
    traced = jax.jit(lambda test: test.log10_p)(ChiSquaredTest(statistics, df))
    assert_allclose(traced, expected, rtol=1e-5, atol=1e-6 * df)


def test_the_ends_of_the_range():
    found = ChiSquaredTest(np.array([0, np.nan, np.inf]), 3).log10_p
    assert found[0] == 0 and np.isnan(found[1]) and found[2] < -1e300


def test_printed_p_values_never_underflow():
    assert "p_value=1.135e-4343)" in repr(ChiSquaredTest(np.float32(20_000), 2))  # exp(-10,000)
    assert [p_text(v) for v in (0, -2, -400.00001, np.nan)] == ["1", "0.01", "1e-400", "nan"]

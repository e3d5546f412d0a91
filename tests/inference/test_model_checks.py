"""Wald and likelihood-ratio tests, fit statistics and profile intervals."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from spector_data import GROUPS, WEIGHTS, X, Y

import jaxlogit as jl


@pytest.fixture(scope="module")
def fit():
    return jl.fit(X, Y)


def test_wald_test(fit):
    found = jl.infer(fit, X, Y)
    assert_allclose(found.wald_test("x1").p_value, found.p_value[2])
    matrix, value = np.array([[0, 1, 0, -1], [0, 0, 1, 0]]), np.array([0.5, 0])
    gap = matrix @ found.estimate - value
    expected = gap @ np.linalg.solve(matrix @ found.cov @ matrix.T, gap)
    test = found.wald_test(matrix=matrix, value=value)
    assert_allclose([test.statistic, test.p_value], [expected, scipy.stats.chi2.sf(expected, 2)])
    with pytest.raises(ValueError, match="repeats"):
        found.wald_test(matrix=matrix[[0, 0]])
    with pytest.raises(ValueError, match="clusters can support"):
        jl.infer(fit, X, Y, cov="cluster", clusters=GROUPS % 3).wald_test([1, 2, 3])
    with pytest.raises(ValueError, match="no term 'age'"):
        found.wald_test("age")


def test_likelihood_ratio_and_bic_match_r(fit):
    test = jl.likelihood_ratio_test(fit, X, Y, terms=["x1", 3])
    assert_allclose([test.statistic, test.df, test.p_value], [6.638537775, 2, 0.0361792732])
    found = jl.fit_statistics(fit, X, Y)
    assert_allclose([found.bic, found.mcfadden_r2], [39.64221206, 1 - 12.88963422 / 20.5917297])


def test_statistics_count_a_weight_as_copies():
    copies = np.repeat(np.arange(32), WEIGHTS.astype(int))
    weighted = jl.fit_statistics(jl.fit(X, Y, weights=WEIGHTS), X, Y, weights=WEIGHTS)
    repeated = jl.fit_statistics(jl.fit(X[copies], Y[copies]), X[copies], Y[copies])
    for name in ("log_likelihood", "null_deviance", "binomial_aic", "bic", "mcfadden_r2"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name))


def test_profile_limits_are_where_the_ratio_test_turns(fit):
    limits = jl.profile_intervals(fit, X, Y, level=0.999, terms="x0")
    for limit in limits[0]:
        held = jl.fit(X[:, 1:], Y, offset=limit * X[:, 0])
        assert_allclose(2 * (held.objective - fit.objective), scipy.stats.chi2.ppf(0.999, 1))


def test_profile_of_a_lone_intercept():
    nothing = np.empty((32, 0))
    p = jl.sigmoid(jl.profile_intervals(jl.fit(nothing, Y), nothing, Y)[0])
    binomial = scipy.stats.binom.logpmf(11, 32, np.r_[11 / 32, p])
    assert_allclose(2 * (binomial[0] - binomial[1:]), scipy.stats.chi2.ppf(0.95, 1))

"""The simulated data has the distribution that it claims."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl

MAKERS = {
    "sat_scores": jl.datasets.sat_scores,
    "correlated": lambda n, **options: jl.datasets.correlated(n, 3, **options),
    "two_gaussians": lambda n, **options: jl.datasets.two_gaussians(n, 3, prior=0.2, **options),
}


@pytest.mark.parametrize("name", MAKERS)
def test_a_large_sample_recovers_the_true_parameters(name):
    X, y, truth = MAKERS[name](20_000)
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    assert (np.abs(peer.params - np.append(truth.intercept, truth.coef)) < 4 * peer.bse).all()


@pytest.mark.parametrize("name", MAKERS)
def test_the_seed_decides_the_sample(name):
    first, again, other = (MAKERS[name](50, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(first.X, again.X)
    assert_array_equal(first.y, again.y)
    assert not np.array_equal(first.X, other.X)


@pytest.mark.parametrize("correlation", [0.0, 0.9, -0.5])
def test_correlated_columns_and_logits(correlation):
    X, _, truth = jl.datasets.correlated(300_000, 4, correlation)
    lags = np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
    assert_allclose(np.cov(X.T), correlation**lags, atol=0.01)
    eta = jl.logits(truth, X)
    assert_allclose([eta.mean(), eta.std()], [-1, 2], atol=0.02)


def test_many_classes_follow_their_softmax():
    X, y, truth = jl.datasets.correlated(20_000, 3, n_classes=4)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    theta = np.column_stack([truth.intercept, truth.coef])
    assert (np.abs(peer.params - (theta[1:] - theta[0]).T) < 4 * peer.bse).all()

"""The bootstrap and the permutation test: against their definitions, and in simulations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import jaxlogit as jl
from jaxlogit._experiments import draws
from jaxlogit._route.route import forced

KEY = jax.random.key(0)
N = 200


def counts(index, n):
    picks = jax.random.randint(jax.random.fold_in(KEY, index), (n,), 0, n, jnp.int32)
    return np.bincount(picks, minlength=n)


@pytest.fixture
def chunked():
    with forced(chunk=64):
        yield


def test_a_draw_is_a_fit_of_resampled_rows():
    X, y, _ = jl.datasets.correlated(N, 2)
    weights, offset = np.random.default_rng(0).uniform(0.5, 2, (2, N))
    result = jl.bootstrap(KEY, X, y, draws=5, weights=weights, offset=offset, l2=1.0)
    rows = np.repeat(np.arange(N), counts(3, N))
    expected = jl.fit(X[rows], y[rows], weights=weights[rows], offset=offset[rows], l2=1.0)
    assert_allclose(result.fits.coef[3], expected.coef, rtol=1e-7)

    samples = np.c_[result.fits.intercept, result.fits.coef]
    assert_allclose(result.se, samples.std(axis=0, ddof=1))
    limits = np.quantile(samples, [0.25, 0.75], axis=0, method="weibull").T
    assert_allclose(result.conf_int(0.5), limits)
    assert_allclose(result.conf_int(0.5, "basic"), 2 * result.estimate[:, None] - limits[:, ::-1])


@pytest.mark.slow
def test_draws_depend_on_no_chunk_size_route_or_padding(force):
    X, y, _ = jl.datasets.correlated(2000, 5)
    looped = jl.bootstrap(KEY, X, y, draws=11)
    shuffled = jl.permutation_test(KEY, X, y, draws=11).null_statistics
    force(chunk=4)
    padded = np.insert(X, [0, 9], 7, axis=0), np.insert(y, [0, 9], 1)
    weights = np.insert(np.ones(2000), [0, 9], 0)
    chunked = jl.bootstrap(KEY, *padded, weights=weights, draws=17)
    assert (abs(chunked.fits.coef[:11] - looped.fits.coef) < 1e-3 * looped.se[1:]).all()
    found = jl.permutation_test(KEY, *padded, weights=weights, draws=17).null_statistics
    assert_allclose(found[:11], shuffled, atol=1e-4)


@pytest.mark.slow
def test_under_jit():
    X, y, _ = jl.datasets.correlated(N, 2)

    def summary(key, X):
        test = jl.permutation_test(key, X, y, draws=9)
        return jl.bootstrap(key, X, y, draws=9).conf_int(0.5), test.null_statistics, test.p_value

    for found, expected in zip(jax.jit(summary)(KEY, X), summary(KEY, X), strict=True):
        assert_allclose(found, expected, atol=2e-3)


def test_clusters_are_drawn_whole():
    X, y, _ = jl.datasets.correlated(N, 2)
    names = np.array([f"site {i % 20:02}" for i in range(N)])
    result = jl.bootstrap(KEY, sparse.csr_array(X), y, draws=3, clusters=names)
    expected = jl.fit(X, y, weights=np.tile(counts(2, 20), N // 20))
    assert_allclose(result.fits.coef[2], expected.coef, rtol=1e-7)


def test_trials_give_the_standard_errors_of_the_ungrouped_table():
    result = jl.bootstrap(KEY, [0, 1], [0.25, 0.75], weights=[400, 400], unit="trials")
    assert_allclose(result.se, np.array([0.365148, 0.516398]) / np.sqrt(10), rtol=0.07)


@pytest.mark.parametrize("labels", [[1, 0], [0.5, 0.5]])
def test_failed_draws_are_never_silently_dropped(labels):
    X, y, _ = jl.datasets.correlated(N, 2)
    X[:, 1], y = np.arange(N) < 2, np.r_[labels, y[2:]]
    kept = np.array([counts(index, N)[:2] > 0 for index in range(30)])
    expected = ~kept.all(axis=1) if labels == [1, 0] else ~kept.any(axis=1)
    with pytest.warns(UserWarning, match=f"{expected.sum()} of 30 draws failed.*aliased"):
        result = jl.bootstrap(KEY, X, y, draws=30)
    assert_array_equal(result.failed, expected)
    assert np.isnan(result.se).all() and np.isnan(result.conf_int()).all()
    assert "draws failed" in repr(result)

    result = jl.bootstrap(KEY, X, y, draws=30, failed="drop")
    assert_allclose(result.se[1:], result.fits.coef[~expected].std(axis=0, ddof=1))
    assert result.n_failed == expected.sum() and "left out" in repr(result)


def test_terms_that_were_not_estimated_are_nan():
    X, y, _ = jl.datasets.correlated(N, 2, n_classes=3)
    with pytest.warns(UserWarning, match="Aliased"):
        result = jl.bootstrap(KEY, X[:, [0, 1, 0]], y, draws=5, n_classes=3, intercept=False)
    assert result.conf_int().shape == (3, 4, 2) and result.n_failed == 0
    assert_array_equal(np.isnan(result.se), [[True, False, False, True]] * 3)


@pytest.mark.slow
def test_intervals_reach_their_coverage(chunked):
    covered = []
    for seed in range(200):
        X, y, truth = jl.datasets.two_gaussians(N, 2, distance=1, seed=seed)
        result = jl.bootstrap(jax.random.key(seed), X, y, draws=99)
        low, high = np.stack([result.conf_int(0.9, m) for m in ("percentile", "basic")], axis=1).T
        terms = np.r_[truth.intercept, truth.coef]
        covered.append((low < terms) & (terms < high))
    # 600 intervals of each kind: the binomial standard error is 0.012.
    assert_allclose(np.mean(covered, axis=(0, 2)), 0.9, atol=0.037)


@pytest.mark.slow
def test_p_values_are_uniform_under_the_null(chunked):
    rng = np.random.default_rng(0)
    p_values = [
        jl.permutation_test(
            jax.random.key(seed),
            rng.normal(size=(N, 2)),
            rng.random(N) < 0.3,
            weights=rng.exponential(size=N),
            draws=19,
        ).p_value
        for seed in range(400)
    ]
    ranks = np.rint(20 * np.array(p_values)).astype(int)
    assert stats.chisquare(np.bincount(ranks, minlength=21)[1:]).pvalue > 0.01


@pytest.mark.parametrize("n_classes", [None, 3])
def test_weights_move_with_their_labels(n_classes):
    X, y, _ = jl.datasets.correlated(N, 2, n_classes=n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, N)
    result = jl.permutation_test(KEY, X, y, weights=weights, n_classes=n_classes, draws=4)
    order = draws.permutations(KEY, 2, 1, N, True)[0]
    assert_array_equal(np.sort(order), np.arange(N))

    def ratio(y, weights):
        null, full = (jl.fit(x, y, weights=weights, n_classes=n_classes) for x in (X[:, :0], X))
        return 2 * (null.objective - full.objective)

    assert_allclose(result.statistic, ratio(y, weights))
    assert_allclose(result.null_statistics[2], ratio(y[order], weights[order]), rtol=1e-6)
    assert result.p_value == 1 / 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_and_failures_count_as_extreme(dtype):
    x, y = np.repeat([0, 1], 5), np.array([1, 0, 0, 0, 0, 1, 1, 1, 1, 0])
    result = jl.permutation_test(KEY, x.astype(dtype), y, draws=500)
    hits = y[draws.permutations(KEY, 0, 500, 10, True)] @ x
    assert result.n_failed == np.isin(hits, [0, 5]).sum() > 0
    assert_allclose(result.p_value, (1 + np.isin(hits, [0, 1, 4, 5]).sum()) / 501, rtol=1e-6)
    assert "count as extreme" in repr(result)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (jl.permutation_test, {"offset": 1.0}, "not exchangeable"),
        (jl.permutation_test, {"draws": 0}, "draws must be"),
        (jl.bootstrap, {"key": 0}, "random key"),
        (jl.bootstrap, {"failed": "ignore"}, "failed must be"),
        (jl.bootstrap, {"unit": "trials"}, "trials as weights"),
        (jl.bootstrap, {"unit": "trials", "weights": 1.5}, "whole numbers"),
        (jl.bootstrap, {"clusters": np.zeros(N)}, "Only one cluster"),
        (jl.bootstrap, {"clusters": np.r_[np.nan, 1:N]}, "missing"),
        (jl.bootstrap, {"clusters": np.arange(3)}, "shape"),
        (jl.bootstrap, {"y": np.ones(N)}, "only one class"),
    ],
)
def test_errors(function, arguments, message):
    X, y, _ = jl.datasets.correlated(N, 2)
    with pytest.raises((ValueError, TypeError), match=message):
        function(**{"key": KEY, "X": X, "y": y} | arguments)

"""The usual faults are settled without exact steps on all rows, and no lookalike is."""

from collections import Counter

import numpy as np
import pytest
from differential.problems import make_problem
from oracles import labels_for
from scipy import sparse
from scipy.special import expit, logit

import jaxlogit as jl
from jaxlogit._storage.host import HostStorage

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")

ROWS, LEVELS = 30_000, 300


@pytest.fixture
def sweeps(monkeypatch):
    """Counts them, by the reduction's name and the number of rows."""
    counts, reduce = Counter(), HostStorage.reduce

    def counting(self, reduction, *args, **options):
        counts[reduction.__name__, len(self.data.y)] += 1
        return reduce(self, reduction, *args, **options)

    monkeypatch.setattr(HostStorage, "reduce", counting)
    return counts


def assert_quick(sweeps, n=ROWS):
    assert not sweeps["whitened_sums", n]
    assert 0 < sum(count for (_, rows), count in sweeps.items() if rows == n) < 45


def tall():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, 10))
    return X, labels_for(rng, X.sum(axis=1) / 3)


def factor():
    level = np.arange(ROWS) % LEVELS
    y = labels_for(np.random.default_rng(0), np.sin(level))
    return sparse.eye_array(LEVELS, format="csr")[level], y, level


def blamed(X, y, **options):
    with pytest.raises(jl.SeparationError) as error:
        jl.fit(X, y, **options)
    return sorted(error.value.columns)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_columns(sweeps, dtype):
    X, y = tall()
    wide = np.column_stack([X[:, :5], 2.54 * X[:, 0], np.full(ROWS, 2020), X[:, 5:]])
    fit = jl.fit(wide.astype(dtype), y)
    assert_quick(sweeps)
    assert np.flatnonzero(fit.aliased).tolist() == [5, 6]
    np.testing.assert_allclose(fit.coef[~fit.aliased], jl.fit(X, y).coef, atol=2e-4)


@pytest.mark.parametrize("code", [0, 99999])
def test_a_copy_that_differs_in_a_few_rows_is_kept(code):
    X, y = tall()
    X[::3, 0] = code
    copy = X[:, 0].copy()
    copy[np.r_[np.flatnonzero(y[1::3])[:3], np.flatnonzero(1 - y[1::3])[:3]] * 3 + 1] += 1e-3
    assert not jl.fit(np.column_stack([X, copy]), y).aliased.any()


@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_separated_dummy(sweeps, count, flipped):
    X, y = tall()
    X[:, 4] = np.isin(np.arange(ROWS), np.flatnonzero(y)[:count]) != flipped
    assert blamed(X, y) == [4]
    assert_quick(sweeps)


def test_a_dummy_separates_only_if_its_bound_and_the_counted_rows_let_it():
    X, y = tall()
    X[:, 4] = np.isin(np.arange(ROWS), np.flatnonzero(y)[:5])
    assert blamed(X, y, lower=-1.0) == [4]
    assert jl.fit(X, y, upper=2.0).coef[4] == 2
    X[np.argmin(y), 4] = 1
    assert jl.fit(X, y).converged
    assert blamed(X, y, weights=np.arange(ROWS) != np.argmin(y)) == [4]


def test_complete_separation(sweeps):
    X, _ = tall()
    y = X.sum(axis=1) > 0
    assert blamed(X, y) == list(range(10))
    assert_quick(sweeps)
    y[12_345] ^= True
    assert jl.fit(X, y).converged


def test_complete_separation_with_few_rows_a_column(sweeps):
    X = np.random.default_rng(0).standard_normal((600, 250))
    assert len(blamed(X, X.sum(axis=1) > 0)) > 200
    assert not sweeps["whitened_sums", 600]
    assert 0 < sweeps["gradient", 600] < 60


@pytest.mark.parametrize("first", [0, 1])
def test_a_factor_is_absorbed(sweeps, first):
    X, y, level = factor()
    fit = jl.fit(X[:, first:], y)
    assert_quick(sweeps)
    assert not sweeps["hessian", ROWS]
    assert np.flatnonzero(fit.aliased).tolist() == ([] if first else [LEVELS - 1])
    expected = logit(np.bincount(level, y) / np.bincount(level))
    np.testing.assert_allclose(fit.intercept + X[:LEVELS, first:] @ fit.coef, expected, atol=1e-5)


def test_a_factor_between_penalised_columns(sweeps):
    (X, y, _), others = factor(), tall()[0]
    X = sparse.hstack([others[:, :4], X[:, 1:], others[:, 4:]], format="csr")
    l2 = np.r_[np.full(4, 50), np.zeros(LEVELS - 1), np.full(6, 50)]
    fit = jl.fit(X, y, l2=l2)
    assert_quick(sweeps)
    residual = y - expit(X @ fit.coef + fit.intercept)
    np.testing.assert_allclose(
        np.r_[residual.sum(), residual @ X], np.r_[0, l2 * fit.coef], 0, 1e-4
    )


@pytest.mark.parametrize(("pure", "columns"), [(7, [6]), (0, list(range(LEVELS - 1)))])
def test_a_separated_level(sweeps, pure, columns):
    X, y, level = factor()
    assert blamed(X[:, 1:], np.where(level == pure, 1, y)) == columns
    assert_quick(sweeps)


def test_heavy_tails_with_many_classes_turn_to_a_full_hessian(sweeps):
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=2, size=(2000, 12))
    eta = (X - X.mean(axis=0)) / X.std(axis=0) @ rng.standard_normal((12, 12))
    fit = jl.fit(X, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1), n_classes=12, l2=1.0)
    assert fit.n_steps < 120
    assert sweeps["hessian", 2000] and not sweeps["whitened_sums", 2000]


def test_exact_steps_stop_at_saturated_rows(sweeps):
    problem = make_problem(100)  # 280 x 299 with Cauchy columns and a weak ridge
    jl.fit(**problem.arguments())
    assert 0 < sweeps["whitened_sums", 280] < 100

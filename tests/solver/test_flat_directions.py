"""Raw columns that are nearly dependent, and penalties so weak that they hardly hold a fit."""

import jax
import numpy as np
import pytest
from differential.judge import Outcome, judge
from differential.problems import Problem
from differential.routes import as_answer
from oracles import labels_for
from scipy import sparse

import jaxlogit as jl


def assert_right(X, y, fit=None, l2=0.0, l1=0.0, **options):
    """The whole promise, against the exact solver."""
    problem = Problem(X, y, *(np.full(X.shape[1], p, float) for p in (l2, l1)), **options)
    fit = jl.fit(**problem.arguments()) if fit is None else fit
    verdict = judge(problem, as_answer(fit))
    assert verdict.outcome is Outcome.RIGHT, verdict
    return fit


def raw_columns(kind, rng, n):
    """Two or three columns, and the logits, which lie along their flat direction."""
    if kind == "year":
        year = rng.integers(1998, 2024, n) * 1.0
        return np.c_[year, year**2], 0.8 - ((year - 2011) / 7) ** 2
    opened, wait = 1.75e9 + rng.integers(0, 4e7, n), rng.gamma(1.5, 1, n)
    closed = opened + np.round({"seconds": 3}.get(kind, 120) * wait)
    if kind == "nanoseconds":
        return 1e9 * np.c_[opened, closed, closed - opened], wait - 1.5
    return np.c_[opened, closed], wait - 1.5


def among_words(kind, n=1500, d=280):
    rng = np.random.default_rng(0)
    raw, eta = raw_columns(kind, rng, n)
    return np.c_[raw, rng.poisson(0.015, (n, d))], labels_for(rng, eta)


@pytest.mark.parametrize("kind", ["minutes", "seconds", "year"])
@pytest.mark.parametrize("penalty", ["l1", "l2", "l2 on the rest"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_flat_direction_among_many_columns(kind, penalty, is_sparse):
    X, y = among_words(kind)
    strength = np.arange(X.shape[1]) >= 2 if "rest" in penalty else 1.0
    assert_right(X, y, sparse=is_sparse, **{penalty[:2]: strength})


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_year_and_its_square_in_float32(penalty, is_sparse):
    X, y = among_words("year")
    assert_right(X.astype(np.float32), y, sparse=is_sparse, **{penalty: 1.0})


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_dependent_columns_that_dwarf_their_penalty(penalty):
    """Times in nanoseconds, and their difference: the fit is that of the first and the last."""
    rng = np.random.default_rng(1)
    X, eta = raw_columns("nanoseconds", rng, 2000)
    y = labels_for(rng, eta)
    expected = jl.fit(X[:, ::2], y).objective
    assert jl.fit(X, y, **{penalty: 1.0}).objective == pytest.approx(expected, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_stiff_columns_among_too_many_for_a_hessian(penalty):
    rng, n, d = np.random.default_rng(2), 12_000, 9000
    times, eta = raw_columns("seconds", rng, n)
    words, y = sparse.random_array((n, d), density=1e-3, rng=rng), labels_for(rng, eta)
    strength = np.r_[1e-9, 1e-9, np.full(d, 0.2)]
    fit = jl.fit(sparse.hstack([times, words]), y, **{penalty: strength})

    # With so faint a penalty on the times, their difference is the same model, and an easy one.
    easy = np.c_[(times[:, 0] - times[:, 0].mean()) / 1e7, times[:, 1] - times[:, 0]]
    expected = jl.fit(sparse.hstack([easy, words]), y, **{penalty: strength})
    assert fit.objective == pytest.approx(expected.objective, rel=1e-8)
    assert fit.coef[1] == pytest.approx(expected.coef[1], abs=5e-6)  # its standard error is 0.007


def test_a_tall_lasso_with_two_times():
    rng = np.random.default_rng(3)
    times, eta = raw_columns("minutes", rng, 20_000)
    assert_right(np.c_[times, rng.normal(size=(20_000, 20))], labels_for(rng, eta), l1=1.0)


def test_near_twins_among_wide_float32_columns():
    rng = np.random.default_rng(4)
    X, gap = rng.normal(size=(200, 1100)), rng.normal(size=200)
    X[:, 0] *= 1e4
    X[:, 1] = X[:, 0] + 3 * gap
    assert_right(X.astype(np.float32), labels_for(rng, 2 * gap), l2=1.0)


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_is_nearly_constant_in_two_million_sorted_rows(seed):
    rng, n = np.random.default_rng(seed), 2_000_000
    X = np.c_[rng.integers(0, 3, (n, 2)), np.arange(n) >= 20].astype(np.float32)
    y = labels_for(rng, X @ [1, -0.5, 0.3] - 0.5)
    order = np.argsort(y, kind="stable")
    fit = jl.fit(X[order], y[order], l2=0.01)

    # The rows fall into 36 cells, so the exact fit is a small one. Its weights are counts.
    cells, counts = np.unique(np.c_[X, y] @ [12, 4, 2, 1], return_counts=True)
    table = np.column_stack(np.unravel_index(cells.astype(int), (3, 3, 2, 2))) * 1.0
    rows = {"X": table[:, :3], "y": table[:, 3], "weights": counts}
    exact = jl.fit(**rows, l2=0.01)
    se = np.sqrt(np.diag(np.linalg.inv(jl.analytic_hessian(exact.params, **rows))))
    assert (abs(fit.coef - exact.coef) < 1e-2 * se[1:]).all()


def test_a_square_problem_on_mixed_scales_with_a_faint_ridge():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(293, 299)) * 10 ** rng.uniform(-4, 4, 299)
    assert_right(X, labels_for(rng, np.zeros(293)), l2=1e-6)


def test_a_large_offset_does_not_throw_the_steps():
    rng = np.random.default_rng(6)
    X = rng.normal(size=(40, 3))
    assert_right(X, labels_for(rng, X[:, 0]), offset=100 * rng.normal(size=40))


def test_firth_ignores_a_wild_row_of_no_weight():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(50, 2))
    y = labels_for(rng, X[:, 0])
    padded = jl.fit(np.r_[X, [[1e9, 1e9]]], np.r_[y, 1], weights=np.arange(51) < 50, firth=True)
    np.testing.assert_allclose(padded.coef, jl.fit(X, y, firth=True).coef, rtol=1e-8)


@pytest.mark.slow
def test_a_traced_float32_probe_over_its_whole_grid():
    rng = np.random.default_rng(8)
    X, y = 10 * rng.normal(size=(25, 400)).astype(np.float32), np.arange(25.0) % 5
    probe = jax.jit(lambda X, l2: jl.fit(X, y, n_classes=5, l2=l2))
    for l2 in np.float32([1e-6, 1e-4, 1e-2, 1, 1e3, 1e6]):
        fit = assert_right(X, y, probe(X, l2), l2=l2, n_classes=5)
        assert fit.n_steps < 150


def test_a_probe_on_real_activations(shared):
    with np.load(shared / "activations.npz") as saved:
        rows = np.flatnonzero(saved["y"] < 4)[:120]
        X, y = saved["X"][rows].astype(np.float32), saved["y"][rows] * 1.0
    for l2 in (1e-6, 1.0):
        assert_right(X, y, l2=l2, n_classes=4)


@pytest.mark.parametrize(
    ("kind", "l1", "l2"),
    [("milliseconds", 0.01, 0.0), ("milliseconds", 0.1, 1.0), ("filled with zeros", 1.0, 0.0)],
)
def test_a_softmax_lasso_on_raw_times(kind, l1, l2):
    rng = np.random.default_rng(9)
    times, eta = raw_columns("seconds", rng, 400)
    came = (rng.random(400) < 0.3) | (kind == "milliseconds")
    X = 1e3 * times if came.all() else np.c_[times, came] * came[:, None]
    y = np.argmax(np.outer(eta * came, [1, 0, -0.5]) + rng.gumbel(size=(400, 3)), axis=1)
    assert_right(X, y * 1.0, l1=l1, l2=l2, n_classes=3)


def test_a_faint_ridge_on_rows_far_beyond_saturation():
    rng = np.random.default_rng(0)
    flagged, noise = rng.random(400) < 0.3, rng.normal(size=400)
    X = np.c_[1.7e9 + rng.uniform(0, 3e7, 400), 1e6 * flagged, noise]
    assert_right(X, np.r_[0, 1, 0, 1, flagged[4:]] * 1.0, l2=1e-6)

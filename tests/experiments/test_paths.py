"""Paths and cross-validation, against single fits of the same rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlogit as jl
from jaxlogit._experiments.folds import make_splits

KEY = jax.random.key(0)
N, D = 300, 6
GRID = np.array([3.0, 300.0, 0.03, 30.0, 0.3])
IDS = np.arange(N) % 3
MODELS = {
    "ridge": ({"l2_grid": GRID}, None),
    "lasso": ({"l1_grid": GRID / 10, "l2": 0.5}, None),
    "elastic net": ({"l1_grid": GRID, "l2_grid": GRID, "l1": np.linspace(0, 0.2, D)}, None),
    "multinomial": ({"l2_grid": GRID}, 3),
    "multinomial lasso": ({"l1_grid": GRID / 10}, 3),
}


def penalties(grids, point):
    return {
        name: grids.get(name, 1) * grids[f"{name}_grid"][point]
        if f"{name}_grid" in grids
        else grids.get(name, 0)
        for name in ("l1", "l2")
    }


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", MODELS)
def test_paths_and_folds_equal_single_fits(model, storage):
    grids, n_classes = MODELS[model]
    X, y, _ = jl.datasets.correlated(N, D, n_classes=n_classes)
    rng = np.random.default_rng(0)
    weights, offset = rng.uniform(0, 2, N), rng.normal(0, 0.3, (N, 3) if n_classes else N)
    shared = grids | {"weights": weights, "offset": offset, "n_classes": n_classes}
    path = jl.fit_path(storage(X), y, **shared)
    result = jl.cross_validate(None, storage(X), y, folds=IDS, **shared)

    def fit(rows, point):
        options = penalties(grids, point) | {"n_classes": n_classes}
        return jl.fit(X[rows], y[rows], weights=weights[rows], offset=offset[rows], **options)

    sums = np.empty((3, len(GRID)))
    for point in range(len(GRID)):
        expected = fit(IDS >= 0, point).coef
        assert_allclose(path.fits.coef[point], expected, atol=1e-6)
        assert_array_equal(path.fits.coef[point] == 0, expected == 0)
        for fold in range(3):
            test, params = fold == IDS, fit(fold != IDS, point).params
            assert_allclose(result.fold_fits.coef[fold, point], params.coef, atol=1e-6)
            held_out = {"weights": weights * test, "offset": offset}
            sums[fold, point] = jl.negative_log_likelihood(params, X, y, **held_out)
    assert_allclose(result.fold_losses, sums / np.bincount(IDS, weights)[:, None], rtol=1e-6)
    assert_allclose(result.losses, sums.sum(axis=0) / weights.sum(), rtol=1e-6)
    assert result.best == sums.sum(axis=0).argmin()
    assert_allclose(result.fit.coef, path.fits.coef[result.best], atol=1e-6)


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("l1", [None, np.arange(D) / 2])
def test_an_automatic_lasso_grid_starts_where_the_first_column_enters(n_classes, l1):
    X, y, _ = jl.datasets.correlated(N, D, n_classes=n_classes)
    options = {"l1": l1, "n_classes": n_classes, "weights": 1 + IDS}
    top = jl.fit_path(X + 3, y, l1_grid="auto", grid_size=2, **options).l1_grid[0]
    coef = jl.fit_path(X + 3, y, l1_grid=[top, 0.999 * top], **options).fits.coef
    penalised = coef if l1 is None else coef[..., 1:]
    assert not penalised[0].any() and penalised[1].any()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, jnp.asarray])
def test_an_automatic_ridge_grid_spans_the_path_in_any_units(storage):
    X, y, _ = jl.datasets.correlated(N, D)
    X = np.c_[1000 * X, np.full(N, 0.1)]
    path, free = jl.fit_path(storage(X), y), jl.fit(X[:, :D], y).coef
    assert np.linalg.norm(path.fits.coef[0]) < 0.02 * np.linalg.norm(free)
    assert np.linalg.norm(path.fits.coef[-1, :D] - free) < 0.01 * np.linalg.norm(free)
    assert path.l1_grid is None and path.l2_grid.shape == (20,) and path.l2_grid[-1] > 100


@pytest.mark.parametrize("chunked", [False, True])
def test_each_target_gets_its_own_penalty(force, chunked):
    X, y, _ = jl.datasets.correlated(1500, D)
    Y = np.stack([y, np.random.default_rng(0).permutation(y), np.ones_like(y)])
    options = {"l2_grid": 10 * GRID, "folds": np.arange(1500) % 3}
    singles = [jl.cross_validate(None, X, y, **options) for y in Y[:2]]
    if chunked:
        force(chunk=64)
    result = jl.cross_validate(None, X, Y, **options)
    assert result.l2[0] < result.l2[1] and result.fold_fits.coef.shape == (3, 3, 5, D)
    for target, single in enumerate(singles):
        assert_allclose(result.losses[target], single.losses, rtol=1e-5)
        assert_allclose(result.fit.coef[target], single.fit.coef, atol=1e-4)
    assert result.fit.status[2] == jl.Status.SEPARATED
    assert result.best[2] == -1 and np.isnan(result.l2[2])


def test_weights_equal_repeated_rows():
    X, y, _ = jl.datasets.correlated(N, D)
    weights = np.random.default_rng(0).integers(0, 4, N)
    rows = np.repeat(np.arange(N), weights)
    weighted = jl.cross_validate(None, X, y, l2_grid=GRID, folds=IDS, weights=weights)
    repeated = jl.cross_validate(None, X[rows], y[rows], l2_grid=GRID, folds=IDS[rows])
    assert_allclose(weighted.losses, repeated.losses, rtol=1e-8)
    assert_allclose(weighted.fit.coef, repeated.fit.coef, rtol=1e-7)
    assert weighted.l2 == repeated.l2


def test_a_class_that_a_fold_lacks_is_left_out_and_counted():
    y = np.repeat([0, 1, 2], [40, 40, 1])
    X = np.random.default_rng(0).normal(size=(81, 2)) + y[:, None]
    result = jl.cross_validate(KEY, X, y, l2_grid=GRID, n_classes=3)
    assert result.fold_fits.coef.shape == (5, 5, 3, 2) and np.isfinite(result.losses).all()
    assert np.isneginf(result.fold_fits.intercept[:, 0, 2]).sum() == result.n_left_out == 1
    assert "left out" in repr(result)


def test_a_penalty_with_a_failed_fold_cannot_win():
    X, y, _ = jl.datasets.correlated(N, 2)
    X[:, 1], y[:4] = np.arange(N) < 4, [1, 0, 0, 1]  # without fold 0, the level has only zeros
    result = jl.cross_validate(None, X, y, l2_grid=[0, 1e5], folds=IDS)
    assert np.isnan(result.losses[0]) and result.l2 == 1e5 and result.at_edge
    assert "cannot win" in repr(result) and "edge" in repr(result)
    with pytest.raises(jl.SeparationError, match="No penalty"):
        jl.cross_validate(None, X, y, l2_grid=[0], folds=IDS)
    with pytest.raises(jl.ConvergenceError, match="No penalty"):
        jl.cross_validate(None, X, y, l2_grid=[1], folds=IDS, max_steps=1)


def test_the_default_finds_a_winner_inside_its_grid():
    X, y, _ = jl.datasets.correlated(N, D)
    result = jl.cross_validate(KEY, X, y)
    assert not result.at_edge and result.l1 == 0 and result.l2 == result.l2_grid[result.best]
    assert_allclose(jl.cross_validate(KEY, jnp.asarray(X), y).losses, result.losses, rtol=1e-4)


def test_splits_as_pairs_need_not_cover_the_rows():
    X, y, _ = jl.datasets.correlated(N, D)
    pairs = ((np.arange(stop), np.arange(stop, stop + 50)) for stop in (100, 200))
    result = jl.cross_validate(None, X, y, l2_grid=[1.0], folds=pairs)
    params = jl.fit(X[:200], y[:200], l2=1.0).params
    expected = jl.negative_log_likelihood(params, X[200:250], y[200:250]) / 50
    assert_allclose(result.fold_losses[1, 0], expected)


def test_folds_are_stratified_or_keep_groups_whole():
    rng = np.random.default_rng(0)
    y, used = rng.random(N) < 0.05, np.arange(N) >= 20
    tests = [split.test for split in make_splits(KEY, 5, None, y * 1.0, used)]
    assert_array_equal(np.sort(np.concatenate(tests)), np.arange(20, N))
    assert np.ptp([y[test].sum() for test in tests]) <= 1 >= np.ptp([*map(len, tests)])
    other = make_splits(jax.random.key(1), 5, None, y * 1.0, used)
    assert not np.array_equal(other[0].test, tests[0])

    groups = rng.integers(0, 30, N)
    tests = [split.test for split in make_splits(KEY, 5, groups, y * 1.0, used)]
    assert sum(len(set(groups[test])) for test in tests) == 30
    assert np.ptp([*map(len, tests)]) <= np.bincount(groups).max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"l2_grid": [1, -1]}, "l2_grid must be"),
        ({"l1_grid": "automatic"}, "l1_grid must be"),
        ({"l1_grid": [1, 2], "l2_grid": [1]}, "in pairs"),
        ({"l2_grid": [1], "l2": 0}, "which is 0"),
        ({"folds": 1}, "from 2"),
        ({"folds": 4, "groups": IDS}, "number of groups"),
        ({"folds": IDS[1:]}, "folds must be"),
        ({"folds": [([0], [N])]}, "pair of indices"),
        ({"weights": np.ones((2, N))}, "only y"),
        ({"X": np.full((N, D), np.nan)}, r"X\[0, 0\] is NaN"),
        ({"y": IDS, "l1_grid": "auto"}, "labels must"),
    ],
)
def test_errors(arguments, message):
    X, y, _ = jl.datasets.correlated(N, D)
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(**{"key": KEY, "X": X, "y": y} | arguments)


@pytest.mark.parametrize("grid", ["l1_grid", "l2_grid"])
def test_whole_weights_choose_the_penalty_of_repeated_rows(grid):
    # Fewer rows than columns until they are repeated, since that sets the length of an l1 grid.
    X, y, _ = jl.datasets.correlated(16, 20, 0.3)
    weights, folds = np.arange(16) % 5, np.arange(16) % 2
    copies = np.repeat(np.arange(16), weights)
    options = {grid: "auto", "grid_size": 4}
    weighted = jl.cross_validate(None, X, y, weights=weights, folds=folds, **options)
    repeated = jl.cross_validate(None, X[copies], y[copies], folds=folds[copies], **options)
    assert_allclose(getattr(weighted, grid), getattr(repeated, grid))
    assert_allclose([weighted.l1, weighted.l2], [repeated.l1, repeated.l2])


def test_folds_must_share_the_index_of_the_frame():
    X, y, _ = jl.datasets.correlated(20, 2, 0.3)
    with pytest.raises(ValueError, match="folds and X have different indexes"):
        jl.cross_validate(None, pd.DataFrame(X), y, folds=pd.Series(np.arange(20) % 2)[::-1])

"""`fit_many` and `vmap(fit)` against single fits, on each route that a batch can take."""

import io
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

import jaxlogit as jl
from jaxlogit import Status
from jaxlogit._experiments import aliases, chunks, run
from jaxlogit._route.route import Place
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._storage import progress

N, D = 1000, 9


@pytest.fixture
def refitted(monkeypatch):
    """Lists the members that were fitted alone."""
    refitted, solve_each = [], run._solve_each

    def spy(batch, options, indices, job):
        refitted.extend(indices)
        return solve_each(batch, options, indices, job)

    monkeypatch.setattr(run, "_solve_each", spy)
    return refitted


@pytest.fixture(params=["stacked", pytest.param("compiled", marks=pytest.mark.slow)])
def chunked(request, force, refitted):
    """Small batches take the routes of large ones, in several chunks."""
    force(chunk=4, place=Place.DEVICE if request.param == "compiled" else None)
    return refitted


def troubled():
    """Nine members that share X, whose last column marks a rare level. The first five are odd."""
    X, y, _ = jl.datasets.correlated(N, D, 0.5)
    X = X * np.geomspace(0.01, 100, D) + 5
    X[:, -1] = np.arange(N) < 6
    y[:6] = [1, 1, 1, 1, 0, 0]
    Y, W = np.tile(y * 1.0, (9, 1)), np.random.default_rng(0).uniform(0.5, 2, (9, N))
    W[0, :6] = 0  # the level is absent
    W[1, 4:6] = 0  # the level separates
    Y[2] = 1
    Y[3, 7] = np.nan
    W[4, 7] = -1
    W[5] *= 1e-8
    return X, Y, W


def assert_like_single_fits(fits, accuracy=1e-3, **arguments):
    """Statuses, aliasing, and the distance in standard errors. Lists hold members' arguments."""
    fits = jax.device_get(fits)
    for index, status in enumerate(fits.status):
        own = {k: v[index] if isinstance(v, list) else v for k, v in arguments.items()}
        try:
            with warnings.catch_warnings(action="ignore"):
                single = jl.fit(**own, tol=1e-7)
        except ValueError as error:
            separated = isinstance(error, jl.SeparationError)
            assert status == (Status.SEPARATED if separated else Status.INVALID_INPUT)
            assert np.isnan(fits.coef[index]).all() and np.isnan(fits.objective[index])
            continue
        assert status == Status.CONVERGED
        assert_array_equal(fits.aliased[index], single.aliased)
        assert_array_equal(fits.coef[index] == 0, single.coef == 0)
        assert_allclose(fits.objective[index], single.objective, rtol=accuracy / 100)
        weights = own.get("weights", np.ones(len(own["y"])))
        rows = {name: own.get(name) for name in ("X", "y", "weights", "offset")}
        hessian = jl.analytic_hessian(single.params, **rows)
        ridge = np.broadcast_to(np.r_[0, single.l2], (single.intercept.size, len(single.l2) + 1))
        error = [a[index] - b for a, b in zip(fits.params, single.params, strict=True)]
        error = np.concatenate([error[1][..., None], error[0]], axis=-1).ravel()
        squared = error @ (hessian + np.diag(ridge.ravel())) @ error
        assert squared * weights.sum() / (weights @ weights) < accuracy**2


def test_bad_members_spoil_no_other_in_a_loop(force):
    force(chunk=0)
    X, Y, W = troubled()
    fits = jl.fit_many(X, Y, weights=W)
    assert fits.status.tolist() == [0, 1, 1, 3, 3, 0, 0, 0, 0] and fits.aliased[0, -1]
    assert_like_single_fits(fits, X=X, y=list(Y), weights=list(W))


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float64, 1e-3), (np.float32, 1e-2)])
def test_bad_members_spoil_no_other_in_chunks(chunked, dtype, accuracy):
    X, Y, W = troubled()
    fits = jl.fit_many(X.astype(dtype), Y, weights=W)
    assert chunked == [0, 1]
    assert type(fits.coef) is np.ndarray and fits.coef.dtype == dtype
    assert_like_single_fits(
        fits, accuracy, X=X.astype(dtype) * np.ones(1), y=list(Y), weights=list(W)
    )


def test_a_faint_penalty_still_zeroes_a_level_that_a_member_lacks(chunked):
    X, Y, W = troubled()
    Y[1:5], W[1:6] = Y[6], W[6]
    fits = jl.fit_many(X, Y, weights=W, l2=np.r_[np.zeros(D - 1), 1e-5])
    assert abs(fits.coef[0, -1]) < 1e-6 < 0.1 < abs(fits.coef[1, -1])


@pytest.mark.slow
def test_vmap_gives_the_statuses_of_single_fits(jax_dtype):
    X, Y, W = (array.astype(jax_dtype).astype(float) for array in troubled())
    fits = jax.jit(jax.vmap(lambda y, weights: jl.fit(X, y, weights=weights)))(Y, W)
    accuracy = 1e-3 if jax_dtype == np.float64 else 1e-2
    assert_like_single_fits(fits, accuracy, X=X, y=list(Y), weights=list(W))


@pytest.mark.slow
def test_fit_many_under_jit_in_chunks(force):
    force(chunk=4)
    X, Y, _ = troubled()
    l2 = np.array([0, 1, 10, -1, 100, 1e3, np.nan, 1e5, 1e-3])
    with jax.enable_x64(True):
        fits = jax.jit(lambda X, l2: jl.fit_many(X, Y[0], l2=l2))(X, l2[:, None])
    assert_like_single_fits(fits, X=X, y=Y[0], l2=list(l2))


@pytest.mark.slow
def test_nested_vmap():
    X, y, _ = jl.datasets.correlated(80, 2)
    Y, l2 = np.stack([y, 1 - y, X[:, 0] > 0]) * 1.0, np.array([0.0, 2.0])
    with jax.enable_x64(True):
        inner = jax.vmap(lambda y, l2: jl.fit(X, y, l2=l2), (None, 0))
        fits = jax.device_get(jax.jit(jax.vmap(inner, (0, None)))(Y, l2))
    assert fits.status.tolist() == [[0, 0], [0, 0], [1, 0]]
    for index, y in enumerate(Y):
        assert_like_single_fits(fits[index], X=X, y=y, l2=list(l2))


@pytest.mark.slow
def test_vmap_does_not_copy_a_shared_x():
    n, d, members = 50_000, 64, 32
    shapes = [jax.ShapeDtypeStruct(s, np.float32) for s in [(n, d), (n,), (members, n)]]
    fits = jax.vmap(lambda X, y, weights: jl.fit(X, y, weights=weights), (None, None, 0))
    memory = jax.jit(fits).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < members / 8 * (4 * n * d)


def test_many_data_sets(chunked):
    X, y, _ = jl.datasets.correlated(9 * 50, 3, 0.5)
    X, y = X.reshape(9, 50, 3), y.reshape(9, 50)
    X[0, :, 2], y[1], X[2, 3, 1] = X[0, :, 0], X[1, :, 1] > 0, np.inf
    fits = jl.fit_many(X, y)
    assert chunked == [0, 1, 2]
    assert_like_single_fits(fits, X=list(X), y=list(y))


def test_unlike_targets_offsets_and_penalties_share_x(chunked):
    X, _, _ = jl.datasets.correlated(N, 24, 0.5)
    rng = np.random.default_rng(0)
    offset, l2 = rng.normal(0, 0.5, (10, N)), np.geomspace(1e-2, 1e3, 10)
    eta = rng.normal(0, 0.3, (10, 24)) @ X.T + np.linspace(-5, 1, 10)[:, None] + offset
    Y = rng.random(eta.shape) < jl.sigmoid(eta)
    fits = jl.fit_many(X, Y, offset=offset, l2=l2[:, None])
    assert not chunked
    assert_allclose(fits.l2, np.outer(l2, np.ones(24)))
    assert_like_single_fits(fits, X=X, y=list(Y), offset=list(offset), l2=list(l2))


@pytest.mark.parametrize("model", ["lasso", "multinomial"])
@pytest.mark.parametrize(
    "route",
    [
        {"chunk": 0},
        {"chunk": 4},
        pytest.param({"chunk": 4, "place": Place.DEVICE}, marks=pytest.mark.slow),
    ],
    ids=["loop", "stacked", "compiled"],
)
def test_other_models(force, route, model):
    force(**route)
    n_classes = 3 if model == "multinomial" else None
    X, y, _ = jl.datasets.correlated(N, D, 0.5, n_classes=n_classes)
    name, penalty = "l2" if n_classes else "l1", np.r_[0, np.geomspace(0.1, 100, 7)]
    fits = jl.fit_many(X, y, n_classes=n_classes, **{name: penalty[:, None]})
    assert_like_single_fits(fits, X=X, y=y, n_classes=n_classes, **{name: list(penalty)})


@pytest.mark.parametrize("arguments", [{"firth": True}, {"lower": 0.0}, {"intercept": False}])
def test_stacked_members_are_those_of_a_loop(force, refitted, arguments):
    X, y, _ = jl.datasets.correlated(6 * 60, 3, 0.5)
    X, y = X.reshape(6, 60, 3), y.reshape(6, 60)
    fits = jl.fit_many(X, y, **arguments)
    assert not refitted
    force(chunk=0)
    assert_allclose(fits.coef, jl.fit_many(X, y, **arguments).coef, rtol=1e-7)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_small_failures_are_diagnosed_together(refitted, n_classes):
    X, y, _ = jl.datasets.correlated(12 * 80, 3, 0.5, n_classes=n_classes)
    X, y = X.reshape(12, 80, 3), y.reshape(12, 80)
    y[:4] = np.digitize(X[:4, :, 1], [-0.5, 0.5] if n_classes else [0])
    X[4:7, :, 2], X[7, 3, 1] = X[4:7, :, 0], np.inf
    fits = jl.fit_many(X, y, n_classes=n_classes)
    assert not refitted and (fits.status[:4] == Status.SEPARATED).all()
    assert_like_single_fits(fits, X=list(X), y=list(y), n_classes=n_classes)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_that_is_aliased_in_all_members_is_found_once(monkeypatch, form):
    X, Y, W = troubled()
    X = form(np.insert(X, [2, 5], X[:, [0, 1]] - X[:, [1, 3]], axis=1))
    widths, solve = [], run.solve_concrete

    def spy(inputs, options):
        widths.append(inputs.data.x.shape[1])
        return solve(inputs, options)

    for module in (run, aliases):
        monkeypatch.setattr(module, "solve_concrete", spy)
    fits = jl.fit_many(X, Y, weights=W)
    assert widths.count(D + 2) == 1 and np.flatnonzero(fits.aliased[0]).tolist() == [2, 6, 10]
    assert_like_single_fits(fits, X=X, y=list(Y), weights=list(W))


def test_a_bootstrap_leaves_out_the_aliased_columns_of_its_fit(refitted):
    X, y, _ = jl.datasets.correlated(N, D)
    plain = jl.bootstrap(jax.random.key(0), X, y, draws=9)
    with pytest.warns(UserWarning, match="Aliased"):
        result = jl.bootstrap(jax.random.key(0), np.insert(X, 1, X[:, 0], axis=1), y, draws=9)
    assert not refitted and result.fits.aliased[:, 1].all() and not result.fits.coef[:, 1].any()
    assert_allclose(np.delete(result.fits.coef, 1, axis=1), plain.fits.coef, atol=1e-4)


@pytest.fixture
def spanned(monkeypatch, force):
    """Lists the widths of the matrices that were reduced to their rows' span."""
    widths, of = [], RowSpan.of
    monkeypatch.setattr(RowSpan, "of", lambda *a: widths.append(a[0].data.x.shape[1]) or of(*a))
    force(row_span=True)
    return widths


@pytest.mark.parametrize("chunk", [0, 3])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_wide_members_share_one_gram_matrix(force, spanned, n_classes, chunk):
    X, y, _ = jl.datasets.correlated(30, 70, 0.5, n_classes=n_classes)
    Y, W = np.tile(y * 1.0, (6, 1)), np.random.default_rng(0).integers(0, 3, (6, 30)) * 1.0
    Y[0], Y[1, np.argmin(W[1])], l2 = 1, np.nan, np.geomspace(0.01, 10, 6)
    force(chunk=chunk)
    fits = jl.fit_many(X, Y, weights=W, l2=l2[:, None], n_classes=n_classes)
    assert spanned.count(70) == 1
    force(row_span=False)
    assert_like_single_fits(fits, X=X, y=list(Y), weights=list(W), l2=list(l2), n_classes=n_classes)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_wide_folds_and_draws_share_one_gram_matrix(force, spanned, n_classes):
    X, y, _ = jl.datasets.correlated(30, 70, 0.5, n_classes=n_classes)
    key, folds, grid = jax.random.key(0), np.arange(30) % 3, [0.1, 10, 1]
    result = jl.cross_validate(None, X, y, l2_grid=grid, folds=folds, n_classes=n_classes)
    test = jl.permutation_test(key, X, y, draws=5, l2=1.0, n_classes=n_classes)
    assert spanned.count(70) == 4  # each call also fits all rows
    force(row_span=False)
    training = 1.0 * (folds != 1)
    assert_like_single_fits(
        result.fold_fits[1], X=X, y=y, weights=training, l2=grid, n_classes=n_classes
    )
    expected = jl.permutation_test(key, X, y, draws=5, l2=1.0, n_classes=n_classes)
    assert_allclose(test.null_statistics, expected.null_statistics, rtol=1e-5)


def test_host_data_compile_nothing():
    X, y, _ = jl.datasets.correlated(1003, D)
    key, events = jax.random.key(0), []

    def listen(name, *_, **__):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        jl.bootstrap(key, X, y, draws=700)
        jl.permutation_test(key, X, y, draws=700)
        jl.cross_validate(key, X, y, grid_size=150)
        jl.fit_many(X.reshape(17, 59, D), y.reshape(17, 59), l1=1.0)
        assert not events
        jax.jit(lambda x: x + 1)(0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_threads_change_no_member(force):
    X, y, _ = jl.datasets.correlated(N, D)
    force(chunk=4)
    fits = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            fits.append(jl.bootstrap(jax.random.key(0), X, y, draws=14).fits)
    assert_allclose(fits[0].coef, fits[1].coef, atol=1e-4)


def test_sparse_x():
    X, Y, W = troubled()
    fits = jl.fit_many(sparse.csc_matrix(X), Y, weights=W)
    assert_like_single_fits(fits, X=X, y=list(Y), weights=list(W))


def test_jax_in_jax_out_and_names():
    X, y, _ = jl.datasets.correlated(80, 2)
    fits = jl.fit_many(pd.DataFrame(X, columns=["a", "b"]), jnp.stack([y, 1 - y]))
    assert isinstance(fits.coef, jax.Array) and fits.coef.dtype == np.float32
    assert fits[1].names == ("a", "b")
    assert_allclose(fits.coef[0], -fits.coef[1], rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "No argument has a batch axis"),
        ({"l2": [1.0, 2.0, 3.0]}, r"l2\[:, None\]"),
        ({"y": np.zeros((80, 3))}, r"y\.T"),
        ({"y": np.zeros((3, 80)), "l2": np.ones((4, 1))}, "y has 3, l2 has 4"),
        ({"weights": np.zeros((0, 80))}, "at least 1"),
        ({"y": np.zeros((3, 80)), "l2": -1.0}, "not negative"),
    ],
)
def test_errors(arguments, message):
    X, y, _ = jl.datasets.correlated(80, 2)
    with pytest.raises(ValueError, match=message):
        jl.fit_many(**{"X": X, "y": y} | arguments)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    X, y, _ = jl.datasets.correlated(80, 2)
    jl.fit_many(X, [y, y])
    assert ("Fitting" in stream.getvalue()) == terminal


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_a_row_sharded_x_is_not_gathered(monkeypatch, axis_type):
    X, Y, W = troubled()
    axes = (getattr(jax.sharding.AxisType, axis_type),)
    mesh = jax.make_mesh((4,), ("rows",), axes, devices=jax.devices("cpu")[:4])
    programs, attempt = [], chunks.attempt_batch

    def spy(*arguments):
        programs.append(attempt.lower(*arguments).compile().as_text())
        return attempt(*arguments)

    monkeypatch.setattr(chunks, "attempt_batch", spy)
    with jax.enable_x64(True):
        rows = jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))
        fits = jax.device_get(jl.fit_many(rows, Y[2:], weights=W[2:]))
    assert_like_single_fits(fits, X=X, y=list(Y[2:]), weights=list(W[2:]))
    assert "all-reduce" in programs[0] and "all-gather" not in programs[0]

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

import jaxlogit as jl
from jaxlogit import Status
from jaxlogit._experiments import run
from jaxlogit._storage import progress

N, D = 1000, 9


@pytest.fixture
def compiled(monkeypatch, force):
    """Small batches take the route of large ones, in several chunks. Lists who was refitted."""
    refitted, solve_each = [], run._solve_each

    def spy(batch, options, indices, job):
        refitted.extend(indices)
        return solve_each(batch, options, indices, job)

    force(chunk=4)
    monkeypatch.setattr(run, "_solve_each", spy)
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


def test_bad_members_spoil_no_other_in_a_loop():
    X, Y, W = troubled()
    fits = jl.fit_many(X, Y, weights=W)
    assert fits.status.tolist() == [0, 1, 1, 3, 3, 0, 0, 0, 0] and fits.aliased[0, -1]
    assert_like_single_fits(fits, X=X, y=list(Y), weights=list(W))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float64, 1e-3), (np.float32, 1e-2)])
def test_bad_members_spoil_no_other_in_chunks(compiled, dtype, accuracy):
    X, Y, W = troubled()
    fits = jl.fit_many(X.astype(dtype), Y, weights=W)
    assert compiled == [0, 1]
    assert type(fits.coef) is np.ndarray and fits.coef.dtype == dtype
    assert_like_single_fits(
        fits, accuracy, X=X.astype(dtype) * np.ones(1), y=list(Y), weights=list(W)
    )


@pytest.mark.slow
def test_a_faint_penalty_still_zeroes_a_level_that_a_member_lacks(compiled):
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
def test_fit_many_under_jit_in_chunks(compiled):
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


def test_many_data_sets(compiled):
    X, y, _ = jl.datasets.correlated(9 * 50, 3, 0.5)
    X, y = X.reshape(9, 50, 3), y.reshape(9, 50)
    X[0, :, 2], y[1], X[2, 3, 1] = X[0, :, 0], X[1, :, 1] > 0, np.inf
    fits = jl.fit_many(X, y)
    assert compiled == [0, 1, 2]
    assert_like_single_fits(fits, X=list(X), y=list(y))


def test_unlike_targets_offsets_and_penalties_share_x(compiled):
    X, _, _ = jl.datasets.correlated(N, 24, 0.5)
    rng = np.random.default_rng(0)
    offset, l2 = rng.normal(0, 0.5, (10, N)), np.geomspace(1e-2, 1e3, 10)
    eta = rng.normal(0, 0.3, (10, 24)) @ X.T + np.linspace(-5, 1, 10)[:, None] + offset
    Y = rng.random(eta.shape) < jl.sigmoid(eta)
    fits = jl.fit_many(X, Y, offset=offset, l2=l2[:, None])
    assert not compiled
    assert_allclose(fits.l2, np.outer(l2, np.ones(24)))
    assert_like_single_fits(fits, X=X, y=list(Y), offset=list(offset), l2=list(l2))


@pytest.mark.slow
@pytest.mark.parametrize("route", ["loop", "compiled"])
@pytest.mark.parametrize("model", ["lasso", "multinomial"])
def test_other_models(request, route, model):
    if route == "compiled":
        request.getfixturevalue("compiled")
    n_classes = 3 if model == "multinomial" else None
    X, y, _ = jl.datasets.correlated(N, D, 0.5, n_classes=n_classes)
    name, penalty = "l2" if n_classes else "l1", np.r_[0, np.geomspace(0.1, 100, 7)]
    fits = jl.fit_many(X, y, n_classes=n_classes, **{name: penalty[:, None]})
    assert_like_single_fits(fits, X=X, y=y, n_classes=n_classes, **{name: list(penalty)})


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
    programs, attempt = [], run.attempt_batch

    def spy(*arguments):
        programs.append(attempt.lower(*arguments).compile().as_text())
        return attempt(*arguments)

    monkeypatch.setattr(run, "attempt_batch", spy)
    with jax.enable_x64(True):
        rows = jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))
        fits = jax.device_get(jl.fit_many(rows, Y[2:], weights=W[2:]))
    assert_like_single_fits(fits, X=X, y=list(Y[2:]), weights=list(W[2:]))
    assert "all-reduce" in programs[0] and "all-gather" not in programs[0]

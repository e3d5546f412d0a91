"""Fits on rows spread over four devices, against the same fits on the host."""

import re

import chex
import jax
import numpy as np
import pytest
import scipy.sparse
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxlogit as jl
from jaxlogit import _shard

ROWS = 24_000  # enough that the fit starts from a sample
X, Y, _ = jl.datasets.correlated(ROWS, 12, 0.5)
X, Y = X[np.argsort(Y)] + 3, np.sort(Y)  # so some devices hold one class
WEIGHTS = np.arange(ROWS) % 3.0


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def axis_type(request):
    return request.param


def shard(axis_type, *arrays, shape=(4,)):
    names, types = ("rows", "other")[: len(shape)], (axis_type,) * len(shape)
    mesh = jax.make_mesh(shape, names, types, devices=jax.devices("cpu"))
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("rows")))


def shard_rows(*arrays, **options):
    return jl.shard_rows(*arrays, devices=jax.devices("cpu"), **options)


def assert_same_fit(fit, expected, X, y, dtype=np.float32, **rows):
    """To the promised fraction of a standard error."""
    hessian = jl.analytic_hessian(expected.params, X, y, **rows)
    se = np.sqrt(np.diag(np.linalg.inv(hessian)))
    error = np.r_[fit.intercept, fit.coef] - np.r_[expected.intercept, expected.coef]
    assert int(fit.status) == jl.Status.CONVERGED
    assert np.abs(error / se).max() < (1e-3 if dtype == np.float64 else 1e-2)


def exchanged(compiled):
    """The number of values in each collective of a program."""
    collective = r"= (.*?) (?:all-[\w-]+|collective-[\w-]+|reduce-scatter[\w-]*)\("
    shapes = re.findall(r"\[(.*?)\]", " ".join(re.findall(collective, compiled.as_text())))
    return sorted(int(np.prod([int(size) for size in re.findall(r"\d+", s)])) for s in shapes)


@pytest.mark.slow
def test_uneven_rows_match_the_host(jax_dtype):
    rows = {"weights": WEIGHTS[:-3], "offset": np.sin(np.arange(ROWS - 3))}
    data = shard_rows(X[:-3], Y[:-3], **rows)
    fit = jl.fit(**data)
    assert fit.coef.dtype == jax_dtype
    expected = jl.fit(X[:-3], Y[:-3], **rows, tol=1e-8)
    assert_same_fit(fit, expected, X[:-3], Y[:-3], jax_dtype, **rows)
    np.testing.assert_allclose(fit.objective, expected.objective, rtol=1e-5)
    proba = np.asarray(jl.predict_proba(fit.params, data["X"]))
    np.testing.assert_allclose(proba[:-3], jl.predict_proba(expected.params, X[:-3]), atol=1e-3)


@pytest.mark.slow
def test_statuses_under_jit_and_only_sums_are_exchanged(axis_type):
    def run(X, y):
        return jax.device_get(compiled(*shard(axis_type, X, y)))

    compiled = jax.jit(jl.fit).lower(*shard(axis_type, X, Y)).compile()
    assert max(exchanged(compiled)) == 13**2

    assert_same_fit(run(X, Y), jl.fit(X, Y), X, Y)
    last_row = np.arange(ROWS) == ROWS - 1
    assert run(np.c_[X[:, 1:], last_row], Y).status == jl.Status.SEPARATED
    assert run(X, 0 * Y).status == jl.Status.SEPARATED
    assert run(np.where(last_row[:, None], np.nan, X), Y).status == jl.Status.INVALID_INPUT
    assert run(X, Y + last_row).status == jl.Status.INVALID_INPUT
    repeated = run(np.c_[X[:, 1:], X[:, 1]], Y)
    assert np.flatnonzero(repeated.aliased).tolist() == [11]
    np.testing.assert_allclose(repeated.coef[:-1], jl.fit(X[:, 1:], Y).coef, atol=3e-4)


@pytest.mark.slow
def test_eager_failures_raise():
    axis_type = AxisType.Explicit
    with pytest.raises(jl.SeparationError, match="column 11"):
        jl.fit(*shard(axis_type, np.c_[X[:, 1:], np.arange(ROWS) >= ROWS - 5], Y))
    with pytest.raises(ValueError, match=r"X\[20000, 0\] is NaN"):
        jl.fit(*shard(axis_type, np.where(np.arange(ROWS)[:, None] == 20_000, np.nan, X), Y))


@pytest.mark.slow
def test_a_mesh_with_a_spare_axis_and_labels_on_the_host(axis_type):
    (rows,) = shard(axis_type, X, shape=(2, 2))
    with jax.set_mesh(rows.sharding.mesh):
        fit = jax.device_get(jl.fit(rows, Y, weights=WEIGHTS))
    assert_same_fit(fit, jl.fit(X, Y, weights=WEIGHTS), X, Y, weights=WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"l1": 100.0}, {"n_classes": 3, "l2": 1.0}, {"firth": True}],
    ids=["lasso", "softmax", "firth"],
)
def test_other_models(options):
    y = Y + (np.arange(ROWS) % 5 == 0) * ("n_classes" in options)
    fit = jax.device_get(jl.fit(*shard(AxisType.Explicit, X, y), **options))
    expected = jl.fit(X, y, **options)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=3e-4)
    np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)


@pytest.mark.slow
def test_vmap_of_grad_exchanges_only_sums(axis_type):
    def slopes(X, y):
        return jax.vmap(jax.value_and_grad(lambda l2: jl.fit(X, y, l2=l2).coef[0]))(penalties)

    penalties, data = np.array([100.0, 1000.0]), shard(axis_type, X, Y)
    compiled = jax.jit(slopes).lower(*data).compile()
    assert max(exchanged(compiled)) <= 2 * 13**2
    for l2, value, slope in zip(penalties, *jax.device_get(compiled(*data)), strict=True):
        low, middle, high = (jl.fit(X, Y, l2=l2 + h, tol=1e-8).coef[0] for h in (-1, 0, 1))
        np.testing.assert_allclose(value, middle, atol=3e-4)
        np.testing.assert_allclose(slope, (high - low) / 2, rtol=5e-3)


def test_inference():
    rows = shard(AxisType.Explicit, X, Y)
    fit, expected = jl.fit(*rows), jl.fit(X, Y)
    for options in ({"cov": "HC3"}, {"cov": "cluster", "clusters": np.arange(ROWS) % 37}):
        se = jl.infer(fit, *rows, **options).se
        np.testing.assert_allclose(se, jl.infer(expected, X, Y, **options).se, rtol=1e-3)


@pytest.mark.slow
def test_padding_is_no_part_of_inference_or_resampling():
    x, y, key = X[::120, :2][:-3], Y[::120][:-3], jax.random.key(0)
    data = shard_rows(x, y)

    def results(**data):
        return (
            jl.infer(jl.fit(**data), **data, cov="HC1").se,
            jl.bootstrap(key, **data, draws=8).se,
            jl.cross_validate(key, **data, l2_grid=[1.0, 100.0], folds=2).losses,
        )

    chex.assert_trees_all_close(jax.device_get(results(**data)), results(X=x, y=y), rtol=2e-3)


def test_shard_rows_pads_at_the_end_with_zero_weight():
    original = np.arange(10.0).reshape(5, 2)
    data = shard_rows(original, [0, 1, 0, 1, 1])
    assert list(data) == ["X", "weights", "y"]
    assert [part.data.shape for part in data["X"].addressable_shards] == [(2, 2)] * 4
    np.testing.assert_array_equal(data["weights"], [1, 1, 1, 1, 1, 0, 0, 0])
    original[:] = -1
    np.testing.assert_array_equal(np.asarray(data["X"])[:5].ravel(), np.arange(10))


def test_shard_rows_refuses_bad_input(monkeypatch):
    with pytest.raises(ValueError, match=r"y\[1\] is 2"):
        shard_rows([1, 2], [0, 2])
    with pytest.raises(ValueError, match="all zero"):
        shard_rows([1, 2], [0, 1], weights=0)
    with pytest.raises(ValueError, match="sparse X cannot be sharded"):
        shard_rows(scipy.sparse.eye(2), [0, 1])
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(jl.shard_rows)(X, Y)
    monkeypatch.setattr(_shard, "free_bytes", lambda device: 16e9)
    with pytest.raises(ValueError, match=r"takes 1,000.0 GB.* 16.0 GB free.* straight to `fit`"):
        shard_rows(np.broadcast_to(0.0, (10**6, 10**6)), np.zeros(10**6))

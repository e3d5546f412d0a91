"""The model functions and `train` on rows spread over four devices."""

import contextlib
import re

import chex
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxlogit as jl

ROWS = 404


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return jax.make_mesh((4,), ("rows",), (request.param,), devices=jax.devices("cpu"))


def shard(mesh, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec("rows")))


def sums(params, X, y, weights):
    return (
        jax.value_and_grad(jl.negative_log_likelihood)(params, X, y, weights=weights),
        jl.analytic_gradient(params, X, y, weights=weights),
        jl.analytic_hessian(params, X, y, weights=weights),
    )


def assert_only_sums_are_exchanged(compiled):
    collective = r"= (.*?) (?:all-\w+|all-to-all|collective-permute|reduce-scatter)\("
    shapes = " ".join(re.findall(collective, compiled.as_text()))
    sizes = [
        int(size) for dims in re.findall(r"\[(.*?)\]", shapes) for size in re.findall(r"\d+", dims)
    ]
    assert sizes and max(sizes) < ROWS // 4


@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "set_mesh"), [(None, False), (3, True)])
def test_model_functions(mesh, n_classes, set_mesh):
    X, y, params = jl.datasets.correlated(ROWS, 3, n_classes=n_classes)
    weights = np.arange(ROWS) % 3
    expected = sums(params, X, y, weights)
    sharded = shard(mesh, X, y, weights)
    with jax.set_mesh(mesh) if set_mesh else contextlib.nullcontext():
        eager = sums(params, *sharded)
        compiled = jax.jit(sums).lower(params, *sharded).compile()
        labels = jl.predict(params, sharded[0])
        proba = jl.predict_proba(params, sharded[0])
        results = jax.device_get((eager, compiled(params, *sharded)))
    chex.assert_trees_all_close(*results, jax.device_get(expected), atol=1e-3)
    assert_only_sums_are_exchanged(compiled)
    assert labels.sharding.spec[0] == proba.sharding.spec[0] == "rows"
    np.testing.assert_array_equal(labels, jl.predict(params, X))
    np.testing.assert_allclose(proba, jl.predict_proba(params, X), atol=1e-6)


@pytest.mark.slow
def test_train(mesh):
    X, y, _ = jl.datasets.correlated(ROWS, 3, 0.3)
    compiled = jax.jit(jl.train).lower(*shard(mesh, X, y)).compile()
    assert_only_sums_are_exchanged(compiled)
    run = jax.device_get(compiled(*shard(mesh, X, y)))
    assert run.converged
    chex.assert_trees_all_close(run[:3], jl.train(X, y)[:3], rtol=1e-4)


@pytest.mark.slow
def test_minibatches(mesh):
    X, y, _ = jl.datasets.correlated(ROWS, 3, 0.3)
    options = {"batch_size": 16, "key": jax.random.key(0), "steps": 40}
    run = jax.device_get(jl.train(*shard(mesh, X), y, **options))
    chex.assert_trees_all_close(run[:3], jl.train(X, y, **options)[:3], rtol=1e-4)


def test_a_bad_value_is_found_on_its_device(mesh):
    X, y, params = jl.datasets.correlated(ROWS, 3)
    with pytest.raises(ValueError, match=r"y\[0\] is -1.* correct or drop"):
        jl.log_likelihood(params, *shard(mesh, X, np.append(-1, y[1:])))
    X = X.copy()  # `device_put` may remember its float32 copy of the original
    X[250, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[250, 1\] is NaN"):
        jl.log_likelihood(params, *shard(mesh, X, y))

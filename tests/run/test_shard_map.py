"""Inside the caller's `shard_map`, each device solves its own problem."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import jaxlogit as jl

SETS = [jl.datasets.correlated(100, 2, 0.3, seed=seed) for seed in range(4)]
XS, YS = (np.stack([data[part] for data in SETS]).astype(float) for part in (0, 1))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def on_each_device(function, *, shared=0, axis_type=AxisType.Auto):
    """Map the first axis over four devices, except for the first `shared` arguments."""
    mesh = Mesh(jax.devices("cpu"), "d", axis_types=(axis_type,))

    def local(*args):
        own = jax.tree.map(lambda a: a[0], args[shared:])
        return jax.tree.map(lambda a: a[None], function(*args[:shared], *own))

    def mapped(*args):
        specs = tuple(P() if i < shared else P("d") for i in range(len(args)))
        args = jax.device_put(args, tuple(NamedSharding(mesh, spec) for spec in specs))
        return jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=P("d"))(*args)

    return mapped


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_each_device_has_its_own_optimum_and_status(wrap):
    ys = YS.copy()
    ys[2] = XS[2, :, 0] > 0
    fits = jax.device_get(wrap(on_each_device(jl.fit, axis_type=AxisType.Explicit))(XS, ys))
    assert fits.status[2] == jl.Status.SEPARATED and np.isnan(fits.coef[2]).all()
    for i in (0, 1, 3):
        assert_allclose(fits.coef[i], jl.fit(XS[i], ys[i]).coef, atol=1e-6)


@pytest.mark.slow
def test_results_vary_only_over_the_axes_of_the_data():
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("data", "idle"))
    l2 = np.array([[1.0], [30.0]])

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    def paths(X, y):
        return jl.fit_many(X[0], y[0], l2=l2).coef[None]

    expected = [jl.fit_many(X, y, l2=l2).coef for X, y in zip(XS[:2], YS[:2], strict=True)]
    assert_allclose(paths(XS[:2], YS[:2]), expected, atol=1e-5)


def size(l2, X, y):
    return (jl.fit(X, y, l2=l2).coef ** 2).sum()


def slopes():
    pairs = zip(XS, YS, strict=True)
    return np.array([(size(2.0001, X, y) - size(1.9999, X, y)) / 2e-4 for X, y in pairs])


@pytest.mark.slow
def test_a_gradient_on_each_device():
    found = jax.jit(on_each_device(jax.grad(size)))(np.full(4, 2.0), XS, YS)
    assert_allclose(found, slopes(), rtol=1e-4)


@pytest.mark.slow
def test_a_shared_penalty_gets_the_sum_of_the_devices_gradients():
    shares = np.arange(1.0, 5.0)
    traced = jax.jit(jax.grad(lambda l2: on_each_device(size, shared=1)(l2, XS, YS) @ shares))
    assert_allclose(traced(2.0), slopes() @ shares, rtol=1e-4)


def test_so_does_a_shared_rate_inside_a_built_optimizer():
    def total(rate, over):
        def last_loss(X, y):
            return jl.train(X, y, optimizer=optax.sgd(rate), steps=3).objective

        return over(last_loss)(XS, YS).sum()

    slope = jax.jit(jax.grad(total), static_argnums=1)
    assert_allclose(slope(0.01, on_each_device), slope(0.01, jax.vmap), rtol=1e-9)


@pytest.mark.slow
def test_each_device_has_its_own_statistics():
    fits = jl.fit_many(XS, YS)
    found = jax.device_get(jax.jit(on_each_device(jl.fit_statistics))(fits, XS, YS))
    last = jax.tree.map(lambda a: a[3], found)
    chex.assert_trees_all_close(last, jl.fit_statistics(fits[3], XS[3], YS[3]), rtol=1e-6)


@pytest.mark.slow
def test_a_gradient_saves_nothing_of_one_device_as_common_to_all():
    def last_loss(rate, X, y):
        return jl.train(X, y, learning_rate=rate, steps=3).objective

    _, pull_back = jax.vjp(jax.jit(on_each_device(last_loss)), np.full(4, 0.01), XS, YS)
    through_host = jax.tree.map(np.asarray, pull_back)  # reads one copy of what is called common
    expected = jax.vmap(jax.grad(last_loss))(np.full(4, 0.01), XS, YS)
    assert_allclose(through_host(jnp.ones(4))[0], expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"batch_size": 25}, {"optimizer": optax.lbfgs}], ids=["minibatches", "lbfgs"]
)
def test_each_device_trains_on_its_own_data(options):
    def run(key, X, y):
        return jl.train(X, y, steps=6, key=key, **options)

    keys = jax.random.split(jax.random.key(0), 4)
    runs = jax.device_get(jax.jit(on_each_device(run))(keys, XS, YS))
    last = jax.tree.map(lambda a: a[3], runs)
    chex.assert_trees_all_close(last[:3], run(keys[3], XS[3], YS[3])[:3], rtol=1e-8)

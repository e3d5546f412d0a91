"""float32 problems that are made on JAX's default device and stay there."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxlogit as jl
from benchmarks import device_peers, timing
from benchmarks.cases.batches import bootstrap_counts
from benchmarks.cases.fits import describe
from benchmarks.device_peers import NEWTON, OPTAX
from benchmarks.race import installed, race
from benchmarks.registry import case
from benchmarks.results import OURS, Row
from benchmarks.yardstick import Problem, Yardstick

BLOCKS = 8  # X is made in blocks, so that making it needs little more memory than holding it


def on_device(n: int, d: int, correlation: float, n_classes: int | None = None) -> tuple:
    """The distribution of `jl.datasets.correlated`. n is rounded down to whole blocks."""
    lags = np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    covariance = np.where(lags < 200, correlation ** np.minimum(lags, 200), 0)
    factor = np.linalg.cholesky(covariance).astype(np.float32)
    coef = np.random.default_rng(0).standard_normal((n_classes or 1, d), np.float32)
    coef *= 2 / np.linalg.norm(coef @ factor, axis=1, keepdims=True)

    @jax.jit
    def make(factor, coef):
        def block(key):
            rows, labels = jax.random.split(key)
            X = jax.random.normal(rows, (n // BLOCKS, d), jnp.float32) @ factor.T
            if n_classes:
                return X, jax.random.categorical(labels, X @ coef.T)
            return X, jax.random.bernoulli(labels, jax.nn.sigmoid(X @ coef[0] - 1)).astype(X.dtype)

        X, y = lax.map(block, jax.random.split(jax.random.key(0), BLOCKS))
        return X.reshape(-1, d), y.reshape(-1)

    return jax.block_until_ready(make(factor, coef))


@case("gpu", "gpu-independent", shape=(8_000_000, 256), correlation=0.0)
@case("gpu", "gpu-wide", shape=(500_000, 2_048), over_newton=4)
@case("gpu", "gpu-medium", shape=(2_000_000, 768), over_newton=6)
@case("gpu", "gpu-tall", shape=(8_000_000, 256), over_newton=4, most_reads=5)
def single(scale, shape, correlation=0.9, over_newton=None, most_reads=None):
    X, y = on_device(*scale.shape(*shape), correlation)
    rivals = [device_peers.newton(X, y), device_peers.optax_lbfgs(X, y)]
    result = race(
        f"{describe(*X.shape, correlation)}, on the device",
        lambda: jl.fit(X, y, l2=1.0).params,
        [*rivals, device_peers.torch_lbfgs(X, y)],
        functools.partial(Yardstick, Problem(X, y)),
    ).require(2, NEWTON, OPTAX)
    if over_newton:
        result.require(over_newton, NEWTON)
    product = functools.partial(jax.jit(jnp.dot), X, X[0])
    read = timing.least(product)
    result.rows.append(Row("X @ v", read, note="one read of X"))
    if most_reads:
        result.limit("reads of X", result.rows[0].seconds / read, most_reads, "")
    yield result


@case("gpu", "gpu-bootstrap")
def bootstrap(scale):
    X, y = on_device(*scale.shape(100_000, 128), 0.9)
    draws, key = scale.count(1_024), jax.random.key(0)
    counts = bootstrap_counts(key, draws, len(y))
    yield race(
        f"{draws:,} bootstrap draws of {len(y):,} x {X.shape[1]}, on the device",
        lambda: jl.bootstrap(key, X, y, draws=draws, l2=1.0).fits.params,
        [device_peers.newton(X, y, counts)],
        functools.partial(Yardstick, [Problem(X, y, weights=weights) for weights in counts[:20]]),
    ).require(15)


@case("gpu", "gpu-datasets")
def datasets(scale):
    count, n, d = scale.count(100_000), 200, 8
    X, y = on_device(count * n, d, 0.9)
    X, y = X.reshape(count, n, d), y.reshape(count, n)
    judged = [Problem(*pair) for pair in zip(np.asarray(X[:500]), np.asarray(y[:500]), strict=True)]
    yield race(
        f"{count:,} data sets of {n} x {d}, on the device",
        lambda: jl.fit_many(X, y, l2=1.0).params,
        [device_peers.newton(X, y)],
        functools.partial(Yardstick, judged),
    ).require(2)


@case("gpu", "gpu-from-numpy")
def from_numpy(scale):
    """The copy to the device costs more than the fit, so it is timed apart."""
    X, y = on_device(*scale.shape(2_000_000, 256), 0.9)
    host = np.array(X), np.array(y)
    result = race(
        f"{describe(*X.shape, 0.9)}, from NumPy float32",
        lambda: jl.fit(*host, l2=1.0).params,
        [],
        functools.partial(Yardstick, Problem(X, y)),
        also={f"{OURS}, data on the device": lambda: jl.fit(X, y, l2=1.0).params},
    )
    result.rows.append(Row("jax.device_put(X)", timing.least(lambda: jax.device_put(host[0]))))
    yield result


@case("gpu", "gpu-multinomial")
def multinomial(scale):
    classes = scale.width(1_000)
    X, y = on_device(*scale.shape(1_000_000, 768), 0.9, classes)
    rivals = [device_peers.torch_lbfgs(X, y, classes)]
    if not installed("torch"):
        rivals.append(device_peers.optax_lbfgs(X, y, classes))
    yield race(
        f"{len(y):,} x {X.shape[1]}, {classes:,} classes, on the device",
        lambda: jl.fit(X, y, l2=1.0, n_classes=classes).params,
        rivals,
        functools.partial(Yardstick, Problem(X, y, n_classes=classes)),
        match=False,
    ).require(2)

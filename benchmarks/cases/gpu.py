"""float32 problems that are made on JAX's default device and stay there.

Compiling takes most of their time, so each has one peer, and one first call: its process's own.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxlogit as jl
from benchmarks import device_peers
from benchmarks.cases.batches import bootstrap_counts
from benchmarks.cases.fits import race_fit, size
from benchmarks.cases.transforms import race_gradients
from benchmarks.race import installed, race
from benchmarks.registry import case
from benchmarks.results import OURS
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


@case("gpu", "gpu-wide", shape=(500_000, 2_048), goal=4)
@case("gpu", "gpu-medium", shape=(2_000_000, 768), goal=6)
@case("gpu", "gpu-tall", shape=(8_000_000, 256), goal=4)
def single(scale, shape, goal):
    X, y = on_device(*scale.shape(*shape), 0.9)
    yield race_fit(size(X), Problem(X, y), [device_peers.newton(X, y)], first="here").require(goal)


@case("gpu", "gpu-gradient")
def gradient(scale):
    X, y = on_device(*scale.shape(2_000_000, 256), 0.9)
    ways = {OURS: jl.analytic_gradient, "`jax.grad`": jax.grad(jl.negative_log_likelihood)}
    title = f"a step with `analytic_gradient`, {size(X)}"
    yield race_gradients(title, ways, X, y, None, steps=20).require(2)


@case("gpu", "gpu-bootstrap")
def bootstrap(scale):
    """The peer's members repeat our first four resamples, which it gets for nothing."""
    X, y = on_device(*scale.shape(100_000, 128), 0.9)
    draws, key, counts = scale.count(1_024), jax.random.key(0), bootstrap_counts(4, len(y))
    weights = jnp.asarray(counts, X.dtype)[np.arange(draws) % len(counts)]
    host = np.asarray(X), np.asarray(y)
    yield race(
        f"{draws:,} bootstrap draws of {size(X)}",
        lambda: jl.bootstrap(key, X, y, draws=draws, l2=1.0).fits.params,
        [device_peers.newton(X, y, weights)],
        functools.partial(Yardstick, [Problem(*host, weights=row) for row in counts]),
        first="here",
    ).require(15)


@case("gpu", "gpu-datasets")
def datasets(scale):
    count, n, d = scale.count(100_000), 200, 8
    X, y = on_device(count * n, d, 0.9)
    X, y = X.reshape(count, n, d), y.reshape(count, n)
    judged = [Problem(*pair) for pair in zip(np.asarray(X[:500]), np.asarray(y[:500]), strict=True)]
    yield race(
        f"{count:,} data sets of {n} x {d}",
        lambda: jl.fit_many(X, y, l2=1.0).params,
        [device_peers.newton(X, y)],
        functools.partial(Yardstick, judged),
        first="here",
    ).require(2)


@case("gpu", "gpu-multinomial")
def multinomial(scale):
    classes = scale.width(1_000)
    X, y = on_device(*scale.shape(1_000_000, 768), 0.9, classes)
    lbfgs = device_peers.torch_lbfgs if installed("torch") else device_peers.optax_lbfgs
    problem, rivals = Problem(X, y, n_classes=classes), [lbfgs(X, y, classes)]
    yield race_fit(size(X, classes), problem, rivals, first="here").require(2, "PyTorch")

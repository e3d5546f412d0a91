"""The one-read GPU kernel lowers for CUDA anywhere, and is run where there is a Hopper GPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxlogit as jl
from jaxlogit._likelihood import Bernoulli
from jaxlogit._sweeps.contract import Block
from jaxlogit._sweeps.features import Model
from jaxlogit._sweeps.fused import fused_gradient, kernel_wins

LARGE = jax.ShapeDtypeStruct((2**20, 256), np.float32), jax.ShapeDtypeStruct((2**20,), np.float32)
with_kernel = pytest.mark.skipif(jax.__version_info__[:2] != (0, 11), reason="needs jax 0.11")
on_hopper = pytest.mark.skipif(not kernel_wins(Block(*LARGE)), reason="needs Hopper and jax 0.11")


def problem(n, d, extras):
    rng = np.random.default_rng(d)
    x, y = rng.normal(3, 1, (n, d)), rng.random(n).round()
    rest = (rng.random(n) * (rng.random(n) < 0.9), rng.normal(size=n)) if extras else ()
    block = Block(x, y, *rest).map(lambda part: part.astype(np.float32))
    model = Model(Bernoulli(), np.full(d, 3, np.float32), weight_unit=np.float32(1))
    return block, model, (rng.normal(size=d + 1) / d**0.5).astype(np.float32)


@pytest.mark.parametrize("options", [{}, {"l1": 1.0}, {"firth": True}, {"n_classes": 3, "l2": 1.0}])
def test_fit_lowers_for_cuda(options):
    shapes = (
        jax.ShapeDtypeStruct((50_000, 40), np.float32),
        jax.ShapeDtypeStruct((50_000,), np.int32),
    )
    traced = jax.jit(lambda X, y: jl.fit(X, y, **options)).trace(*shapes)
    assert "lapack" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@with_kernel
def test_kernel_lowers_for_cuda():
    from jaxlogit._sweeps import kernel

    traced = jax.jit(kernel.gradient, static_argnums=3).trace(
        *problem(1001, 100, extras=True), kernel.choose_tiling(100, 132)
    )
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


def assert_matches_the_sum_in_float64(totals, block, theta):
    z = np.column_stack([np.ones(len(block.y)), block.x.astype(float) - 3])
    eta = z @ theta + (0 if block.offset is None else block.offset)
    residual = block.weighted(expit(eta) - block.y)
    loss = block.weighted(np.logaddexp(0, eta) - block.y * eta).sum()
    np.testing.assert_allclose(totals["loss"], loss, rtol=2e-6)
    assert (abs(totals["gradient"] - residual @ z) < 1e-6 * abs(residual) @ abs(z)).all()


@with_kernel
@pytest.mark.parametrize("d", [65, 510, 768])
def test_kernel_in_the_interpreter(d, monkeypatch):
    from jaxlogit._sweeps import kernel

    interpreted = functools.partial(
        kernel.plgpu.kernel, interpret=kernel.plgpu.InterpretGPUParams()
    )
    monkeypatch.setattr(kernel.plgpu, "kernel", interpreted)
    block, model, theta = problem(131, d, extras=True)
    with jax.default_device(jax.devices("cpu")[0]):
        sweep = jax.jit(functools.partial(kernel.gradient, tiling=kernel.choose_tiling(d, 1)))
        assert_matches_the_sum_in_float64(sweep(block, model, theta), block, theta)


@on_hopper
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("d", [64, 65, 100, 256, 510, 768, 1001, 2560])
def test_kernel_on_the_gpu(d, extras):
    block, model, theta = problem(20_011, d, extras)
    assert_matches_the_sum_in_float64(jax.jit(fused_gradient)(block, model, theta), block, theta)


@on_hopper
def test_a_fit_through_the_kernel_keeps_the_promises():
    X, y, _ = jl.datasets.correlated(400_003, 100, 0.9)
    X, weights = (X + 5).astype(np.float32), np.random.default_rng(0).random(len(y), np.float32)
    assert kernel_wins(Block(X, weights))
    exact = jl.fit(X.astype(float), y, weights=weights)
    se = jl.infer(exact, X.astype(float), y, weights=weights).se[1:]
    fit = jl.fit(jnp.asarray(X), y, weights=weights)
    assert (abs(np.asarray(fit.coef) - exact.coef) < 1e-2 * se).all()

    X[:, 9] = X[:, 2] + X[:, 4]
    with pytest.warns(UserWarning, match="Aliased: column 9"):
        jl.fit(jnp.asarray(X), y)
    X[:, 9] = y * (np.arange(len(y)) < 20)
    with pytest.raises(jl.SeparationError, match="column 9:"):
        jl.fit(jnp.asarray(X), y)
    X[7, 9] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 9\]"):
        jl.fit(jnp.asarray(X), y)

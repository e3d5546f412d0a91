"""The GPU's code lowers for CUDA anywhere. Without a GPU, its branches are run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit._input import checks
from jaxlogit._route import machine
from jaxlogit._route.route import Place, forced
from jaxlogit._run import path
from jaxlogit._storage.protocol import Block
from jaxlogit._training import curvature

pytestmark = pytest.mark.device


@pytest.fixture
def gpu_branches(monkeypatch, force):
    """What a fit on a GPU would trace, run on the default device."""
    platform_dependent = lax.platform_dependent

    def as_on_cuda(*args, default, cuda=None, **others):
        return platform_dependent(*args, default=cuda or default)

    monkeypatch.setattr(lax, "platform_dependent", as_on_cuda)
    force(place=Place.DEVICE, accelerated=True)


@pytest.fixture
def crowded(monkeypatch):
    """Any X is too large to copy. Each such test has a shape that no other has compiled."""
    monkeypatch.setattr(machine, "GPU_BLOCK", 2**14)


def rows(n, d, shift, n_classes=None):
    X, y, _ = jl.datasets.correlated(n, d, 0.5, n_classes=n_classes)
    X[:, ::7] += shift
    return X.astype(np.float32), y


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"l1": 1.0}, {"firth": True}, {"n_classes": 3, "l2": 1.0}])
def test_fit_lowers_for_cuda(options, force):
    force(accelerated=True)
    shapes = (
        jax.ShapeDtypeStruct((50_000, 40), np.float32),
        jax.ShapeDtypeStruct((50_000,), np.int32),
    )
    program = jax.jit(lambda X, y: jl.fit(X, y, **options)).trace(*shapes)
    assert "lapack" not in program.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.slow
def test_a_fit_on_the_device_keeps_the_promises(gpu_branches):
    X, y, _ = jl.datasets.correlated(60_013, 41, 0.9)  # a shape that no other test has compiled
    X, weights = (X + 5).astype(np.float32), np.random.default_rng(0).random(len(y), np.float32)

    def on_device():
        return jl.fit(jnp.array(X), y, weights=weights)

    exact = jl.fit(X.astype(float), y, weights=weights)
    se = jl.infer(exact, X.astype(float), y, weights=weights).se[1:]
    assert (abs(np.asarray(on_device().coef) - exact.coef) < 1e-2 * se).all()

    X[:, 9] = X[:, 2] + X[:, 4]
    with pytest.warns(UserWarning, match="Aliased: column 9"):
        on_device()
    X[:, 9] = y * (np.arange(len(y)) < 20)
    with pytest.raises(jl.SeparationError, match="column 9:"):
        on_device()
    X[7, 9] = np.nan
    with pytest.raises(ValueError, match=r"X\[7, 9\]"):
        on_device()


@pytest.mark.slow
@pytest.mark.parametrize("shift", [1, 1000])
def test_softmax_and_batches_settle_in_float32_wherever_the_columns_lie(
    gpu_branches, crowded, monkeypatch, shift
):
    monkeypatch.setattr("jaxlogit._run.concrete.diagnose_one", None)
    X, y = rows(9001, 37, shift, 3)
    weights = np.random.default_rng(0).random((2, len(y)), np.float32)
    softmax = jl.fit(jnp.array(X), y, n_classes=3, l2=1.0)
    batch = jl.fit_many(jnp.array(X), y > 0, weights=weights)
    with forced(place=Place.HOST, chunk=0):
        exact = jl.fit(X.astype(float), y, n_classes=3, l2=1.0)
        members = jl.fit_many(X.astype(float), y > 0, weights=weights)
    hundredth_of_an_error = 2e-4
    assert_allclose(softmax.coef, exact.coef, atol=hundredth_of_an_error)
    assert_allclose(batch.coef, members.coef, atol=hundredth_of_an_error)


@pytest.mark.slow
def test_a_derivative_needs_no_centred_copy(gpu_branches, crowded):
    def slope(X, y):
        return jax.grad(lambda l2: jl.fit(X, y, l2=l2).coef[:5].sum())(50.0)

    for shift in 1, 100:
        X, y = rows(5003, 35, shift)
        with forced(place=Place.HOST):
            low, high = (jl.fit(X.astype(float), y, l2=l2, tol=1e-8).coef[:5] for l2 in (49, 51))
        assert_allclose(jax.jit(slope)(X, y), (high - low).sum() / 2, rtol=2e-3)


def test_the_decrement_needs_no_centred_copy(crowded, monkeypatch):
    X, y = rows(1001, 33, 3)
    at = jl.Params(jnp.zeros(33), jnp.zeros(())), Block(jnp.array(X), jnp.array(y, np.float32))

    def decrement(accelerated):
        monkeypatch.setattr(curvature, "is_accelerated", lambda _: accelerated)
        return jax.jit(lambda: curvature.newton_decrement(*at, jnp.ones(33), intercept=True))()

    assert_allclose(decrement(True), decrement(False), rtol=1e-4)


def test_only_a_bad_row_leaves_the_device(monkeypatch):
    monkeypatch.setattr(checks, "is_accelerated", lambda _: True)
    monkeypatch.setattr(checks, "_BLOCK_ENTRIES", 10)
    X, y, is_bad = jnp.ones((500, 3)), jnp.ones(500), Partial(jnp.isnan)
    assert not list(checks._blocks(X, is_bad))
    assert [block.shape for _, block in checks._blocks(X * np.nan, is_bad)] == [(1, 3)]
    with pytest.raises(ValueError, match=r"X\[311, 2\] is inf"):
        jl.train(X.at[(311, 400), (2, 0)].set(np.inf), y)
    with pytest.raises(ValueError, match=r"y\[77\] is 2"):
        jl.train(X, y.at[77].set(2))
    with pytest.raises(ValueError, match=r"weights\[0\] is -1"):
        jl.train(X, y, weights=-y)


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "n_classes"), [(0, None), (2000, None), (0, 3)])
def test_a_path_on_the_device_carries_its_hessian(gpu_branches, monkeypatch, shift, n_classes):
    X, y = rows(12_000, 30, shift, n_classes)
    options = {"l1_grid": np.geomspace(300, 3, 12), "n_classes": n_classes}
    expected = jl.fit_path(X.astype(float), y, **options).fits
    alone, solve = [], path.solve_concrete
    monkeypatch.setattr(path, "solve_concrete", lambda *a: alone.append(1) or solve(*a))
    fits = jl.fit_path(jax.device_put(X), y, **options).fits
    assert isinstance(fits.coef, jax.Array) and fits.converged.all()
    assert_allclose(fits.coef, expected.coef, atol=3e-4)
    assert len(alone) == 1

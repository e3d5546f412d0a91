"""The GPU's code lowers for CUDA anywhere. Without a GPU, its branches are run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxlogit as jl
from jaxlogit._route.route import Place


@pytest.fixture
def gpu_branches(monkeypatch, force):
    """What a fit on a GPU would trace, run on the default device."""
    platform_dependent = lax.platform_dependent

    def as_on_cuda(*args, default, cuda=None, **others):
        return platform_dependent(*args, default=cuda or default)

    monkeypatch.setattr(lax, "platform_dependent", as_on_cuda)
    force(place=Place.DEVICE, accelerated=True)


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

"""The kernel that reads X once. Without a Hopper GPU, only the code around it runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit._families.bernoulli import BERNOULLI
from jaxlogit._kernels import one_read
from jaxlogit._route import machine
from jaxlogit._route.route import Place
from jaxlogit._storage.protocol import Block

pytestmark = pytest.mark.device
on_hopper = pytest.mark.skipif(
    getattr(machine.default_device(), "compute_capability", "") != "9.0",
    reason="needs a Hopper GPU",
)


@pytest.fixture
def chosen(monkeypatch):
    """The calls that took the kernel's route. Each test has a shape that no other has compiled."""
    calls, original = [], one_read.loss_and_gradient
    monkeypatch.setattr(one_read, "suits", lambda family, x, dtype: dtype == np.float32)
    monkeypatch.setattr(one_read, "loss_and_gradient", lambda *a: calls.append(a) or original(*a))
    return calls


def problem(n, d):
    rng = np.random.default_rng(d)
    X, theta = rng.standard_normal((n, d), np.float32), rng.standard_normal(d + 1, np.float32)
    return Block(X, *rng.random((3, n), np.float32)), jl.Params.from_theta(theta / d**0.5)


def in_float64(arrays):
    return jax.tree.map(np.float64, arrays)


@on_hopper
@pytest.mark.parametrize("d", [64, 65, 100, 256, 257, 384, 510, 512, 768, 1023, 1024, 2048, 2560])
def test_the_kernel_matches_numpy(d):
    block, params = problem(40_003, d)
    block, centre = block._replace(x=block.x + 50), np.full(d, 50, np.float32)
    found = jax.jit(one_read.loss_and_gradient)(BERNOULLI, block, params.theta, centre)
    params, (X, y, weights, offset) = in_float64((params, block))
    at, rows = (params, X - 50, y), {"weights": weights, "offset": offset}
    assert_allclose(found[0], jl.negative_log_likelihood(*at, **rows), rtol=2e-6)
    slope = jl.analytic_gradient(*at, **rows).theta
    assert_allclose(found[1], slope, atol=3e-6 * abs(slope).max())


def test_slices_may_start_anywhere(jax_dtype):
    block, params = problem(2001, 67)

    def sums(block, theta, start):
        cut = block.map(lambda part: jax.lax.dynamic_slice_in_dim(part[1:], start, 1500))
        return one_read.loss_and_gradient(BERNOULLI, cut, theta, None)[1]

    X, y, weights, offset = block.map(lambda part: part[3:1503])
    expected = jl.analytic_gradient(params, X, y, weights=weights, offset=offset).theta
    assert_allclose(jax.jit(sums)(block, params.theta, 2), expected, atol=2e-4)


@pytest.mark.parametrize("logit", [-60.0, -20.0, 0.0, 20.0, 60.0])
def test_the_tails_keep_their_digits(logit):
    block = Block(jnp.zeros((640, 64)), jnp.full(640, float(logit > 0)))
    theta = jnp.zeros(65).at[0].set(logit)
    loss, slope = jax.jit(one_read.loss_and_gradient)(BERNOULLI, block, theta, None)
    odds = np.exp(-abs(logit))
    expected = 640 * np.log1p(odds), 640 * odds / (1 + odds)
    assert_allclose([loss, abs(slope[0])], expected, rtol=1e-5)


def test_the_gradient_keeps_its_transforms_and_its_nan(chosen):
    (X, y, weights, offset), params = problem(1003, 70)
    offset[3], weights[3] = np.nan, 0

    def slope(theta, y=y):
        at = jl.Params.from_theta(theta), X, y
        return jl.analytic_gradient(*at, weights=weights, offset=offset).theta

    exact, theta = in_float64((params, X, y)), jnp.array(params.theta)
    expected = jl.analytic_gradient(*exact, weights=weights, offset=offset).theta
    hessian = jl.analytic_hessian(*exact, weights=weights, offset=offset)
    assert_allclose(jax.jit(slope)(theta), expected, atol=1e-4)
    assert_allclose(jax.jit(jax.vmap(slope))(jnp.stack([0 * theta, theta]))[1], expected, atol=1e-4)
    assert_allclose(jax.jit(jax.jacrev(slope))(theta), hessian, atol=2e-4)
    assert np.isnan(jax.jit(slope)(theta, jnp.array(y).at[5].set(2))).all()
    assert chosen


@pytest.mark.slow
def test_a_fit_keeps_its_accuracy(chosen, force):
    X, y, _ = jl.datasets.correlated(30_011, 66, 0.9)
    X, weights = np.float32(X + 5), np.random.default_rng(0).random(len(y), np.float32)
    exact = jl.fit(X.astype(float), y, weights=weights)
    se = jl.infer(exact, X.astype(float), y, weights=weights).se[1:]
    force(place=Place.DEVICE, accelerated=True)
    assert (abs(jl.fit(jnp.array(X), y, weights=weights).coef - exact.coef) < 1e-2 * se).all()
    assert chosen

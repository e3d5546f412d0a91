"""Ridge problems with fewer rows than columns, against Newton's method on all the columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxlogit as jl
from jaxlogit._route.route import forced
from jaxlogit._solver.row_span import RowSpan

N, D, K = 24, 60, 3
CONVERGED = jl.Status.CONVERGED
RIDGE = np.linspace(0.5, 2, D)


def wide(n_classes, dtype=np.float64):
    """Like activations: a few strong factors, large means, and a row that is there twice."""
    rng = np.random.default_rng(0)
    X = 5 * rng.normal(size=(N, 3)) @ rng.normal(size=(3, D)) + rng.normal(size=(N, D))
    X[-1] = X[-1 - K * 2]
    return (X + 10 * rng.normal(size=D)).astype(dtype), np.arange(N) % (n_classes or 2)


def optimum(X, y, l2, n_classes, weights=1.0):
    """The coefficients, by plain Newton steps in float64."""
    Z, k = np.c_[np.ones(N), X - X.mean(axis=0, dtype=float)], n_classes or 1
    ridge, theta = np.tile(np.r_[0, np.broadcast_to(l2, D)], k), np.zeros((k, D + 1))
    weights = np.broadcast_to(weights, N)
    for _ in range(40):
        eta = Z @ theta.T
        p = softmax(eta, axis=1) if n_classes else 1 / (1 + np.exp(-eta))
        residual = weights[:, None] * (p - (np.eye(k)[y] if n_classes else y[:, None]))
        curvature = weights[:, None, None] * p[:, :, None] * (np.eye(k) - p[:, None, :])
        hessian = np.einsum("nab,ni,nj->aibj", curvature, Z, Z, optimize=True)
        hessian = hessian.reshape(theta.size, -1) + np.diag(ridge + 1e-9 * (ridge == 0))
        gradient = (residual.T @ Z).ravel() + ridge * theta.ravel()
        theta -= np.linalg.solve(hessian, gradient).reshape(theta.shape)
    return theta[:, 1:] - theta[:, 1:].mean(axis=0) if n_classes else theta[0, 1:]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture
def spans(force, monkeypatch):
    """Take the rows' span, and count its Gram matrices. On the host, it must settle the fit."""
    force(row_span=True)
    expanded = RowSpan.expanded

    def checked(*args):
        solution = expanded(*args)
        assert isinstance(solution.status, jax.Array) or np.all(solution.status == CONVERGED)
        return solution

    monkeypatch.setattr(RowSpan, "expanded", checked)
    made, of = [], RowSpan.of
    monkeypatch.setattr(RowSpan, "of", lambda *args: made.append(1) or of(*args))
    return made


@pytest.mark.parametrize("n_classes", [None, K])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("l2", [1e-4, RIDGE], ids=["weak", "by column"])
def test_a_host_fit_is_the_optimum(spans, n_classes, dtype, l2):
    X, y = wide(n_classes, dtype)
    weights = np.arange(N) % 5 / 2
    fit = jl.fit(X, y, l2=l2, n_classes=n_classes, weights=weights, tol=1e-5)
    assert error(fit.coef, optimum(X, y, l2, n_classes, weights)) < 1e-3
    assert len(spans) == 1


def test_a_path_shares_one_gram_matrix(spans):
    X, y = wide(K)
    grid = np.geomspace(100, 0.01, 4)
    with forced(chunk=0):
        path = jl.fit_path(X, y, l2=RIDGE, l2_grid=grid, n_classes=K, tol=1e-4)
    assert len(spans) == 1
    for strength, coef in zip(grid, path.fits.coef, strict=True):
        assert error(coef, optimum(X, y, strength * RIDGE, K)) < 1e-3


def test_wide_data_take_the_span_unasked(monkeypatch):
    shapes, reduced = [], RowSpan.reduced
    monkeypatch.setattr(
        RowSpan, "reduced", lambda *a: shapes.append(a[0].root.shape) or reduced(*a)
    )
    X, y = jl.datasets.correlated(50, 2000, 0.5)[:2]
    jl.fit(X, y, l2=1.0)
    assert shapes == [(50, 50)]


@pytest.mark.slow
@pytest.mark.device
def test_a_traced_batch_shares_one_gram_matrix(spans):
    """The last member's ridge is no multiple of the first's, and the one before it is invalid."""
    X, y = wide(None, np.float32)
    ridges = np.float32([np.full(D, 1e-3), np.full(D, 3), -RIDGE, RIDGE])
    fit = jax.jit(jax.vmap(lambda X, l2: jl.fit(X, y, l2=l2, tol=1e-4), (None, 0)))
    fits = fit(X, ridges)
    assert spans
    assert fits.status[2] == jl.Status.INVALID_INPUT
    for member in 0, 1, 3:
        assert error(fits.coef[member], optimum(X, y, ridges[member], None)) < 1e-3


@pytest.mark.slow
@pytest.mark.device
@pytest.mark.parametrize("n_classes", [None, K])
def test_derivatives_match_differences(spans, n_classes):
    """In float32, with so weak a ridge that every row is saturated."""
    X, y = wide(n_classes, np.float32)
    rng, shape = np.random.default_rng(1), (n_classes, D) if n_classes else D
    probe, change = rng.normal(size=shape), rng.normal(size=(N, D))

    def summary(X, l2):
        return jnp.vdot(jl.fit(X, y, l2=l2, n_classes=n_classes).coef, probe.astype(np.float32))

    gradient = jax.jit(jax.grad(summary, (0, 1)))
    for l2 in np.float32(RIDGE), np.float32(1e-4 * RIDGE), np.float32(np.r_[0, RIDGE[1:]]):
        by_x, by_l2 = gradient(X, l2)
        for found, dx, dl in (np.vdot(by_x, change), change, 0), (by_l2 @ l2, 0, np.float64(l2)):
            ends = [optimum(X + h * dx, y, l2 + h * dl, n_classes) for h in np.array([1e-4, -1e-4])]
            assert found == pytest.approx(np.vdot(ends[0] - ends[1], probe) / 2e-4, rel=5e-3)

"""Every family's hand-derived formulas are the derivatives of its loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl
from jaxlogit._designs.dense import Dense
from jaxlogit._families.bernoulli import Bernoulli
from jaxlogit._families.softmax import Softmax

N, D = 9, 2


@pytest.fixture(params=[Bernoulli(), Softmax(3)], ids=repr)
def family(request):
    with jax.enable_x64(True):
        yield request.param


@pytest.fixture(params=[np.asarray, jnp.asarray], ids=["numpy", "jax"])
def rows(request, family):
    rng = np.random.default_rng(0)
    eta, move = 3 * rng.standard_normal((2, *family.shape, N))
    return map(request.param, (eta, np.arange(N) % (family.n_classes or 2) * 1.0, move))


def test_derivatives_by_the_logits(family, rows):
    eta, y, move = rows
    slope = jax.jit(jax.grad(lambda eta: family.loss(eta, y).sum()))
    loss, residual = family.loss_and_residual(eta, y)
    assert_allclose(loss, family.loss(eta, y))
    assert_allclose(residual, slope(eta))
    assert_allclose(family.response(eta, move), jax.jvp(slope, (eta,), (move,))[1])
    second = jax.jacfwd(slope)(eta).reshape(eta.size, -1)
    assert_allclose(family.variance(eta).ravel(), np.diag(second))
    assert np.linalg.eigvalsh(second).max() <= family.most_curvature
    squares = family.room(eta) * family.contrasts(eta, move[..., None])[..., 0] ** 2
    assert_allclose(squares.sum(), move.ravel() @ second @ move.ravel())
    assert np.allclose(family.loss(eta + 1, y), loss) == family.shift_invariant


def test_the_hessian_by_the_parameters(family):
    rng, y = np.random.default_rng(0), np.arange(N) % 2 * 1.0
    x, weights, theta = (
        rng.normal(size=(N, D)),
        rng.random(N),
        rng.normal(size=(*family.shape, D + 1)),
    )
    expected = jax.hessian(lambda t: weights @ family.loss(Dense(jnp.array(x)).times(t), y))(theta)
    for X in Dense(x), Dense(jnp.array(x)):
        found = family.hessian(X, X.times(theta), weights)
        assert_allclose(found, expected.reshape(theta.size, -1), atol=1e-14)


def test_classes(family, rows):
    eta, y, _ = rows
    shares, logits = family.class_shares(y), family.class_logits(eta)
    log_p = jax.nn.log_softmax(logits, axis=0)
    assert_allclose(family.loss(eta, y), -(shares * log_p).sum(axis=0))
    assert_allclose(np.atleast_2d(family.mean(eta))[-1], np.exp(log_p[-1]))
    assert (family.likeliest(eta) == logits.argmax(axis=0)).all()
    assert family.is_label(y).all() and not family.is_label(np.array([-1, np.nan, 3])).any()
    null = family.intercept_for(np.log(shares.sum(axis=1)))[..., None] + 0 * eta
    assert_allclose(family.loss_and_residual(null, y)[1].sum(axis=-1), 0, atol=1e-14)


def test_a_fit_records_its_family(family):
    X, y, _ = jl.datasets.correlated(100, D, n_classes=family.n_classes)
    fit = jl.fit(X, y, n_classes=family.n_classes)
    assert fit.model == fit.params.family == family and type(fit.params) is family.params


def test_fit_descends_by_the_sum_that_is_compared(family, monkeypatch):
    X, y, params = jl.datasets.correlated(101, D, n_classes=family.n_classes)
    true = family.loss_and_residual

    def wrong(_, eta, y):
        return true(eta, y)[0], true(eta + 0.1 * eta**2, y)[1]

    monkeypatch.setattr(type(family), "loss_and_residual", wrong)
    assert not jl.compare_gradients(params, X, y).ok
    with pytest.raises(jl.ConvergenceError):
        jl.fit(X, y, n_classes=family.n_classes, l2=1.0, max_steps=30)

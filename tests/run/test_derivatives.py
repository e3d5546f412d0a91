"""Derivatives through `fit`, against finite differences of the host driver and known formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlogit as jl

N, D = 60, 3


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def problem(n_classes=None):
    rng = np.random.default_rng(0)
    X, y, _ = jl.datasets.correlated(N, D, 0.5, n_classes=n_classes)
    return {
        "X": X * [1, 10, 0.1] + [0, 50, 0],
        "y": y if n_classes else 0.1 + 0.8 * y,
        "weights": rng.uniform(0.5, 2, N),
        "offset": rng.normal(0, 0.3, (N, n_classes) if n_classes else N),
        "l2": np.array([0.5, 2.0, 0.1]),
    }


def outputs(fit):
    xp = fit.coef.__array_namespace__()
    return xp.concatenate([fit.coef.ravel(), xp.ravel(fit.intercept), xp.ravel(fit.objective)])


def along(arrays, names, **fixed):
    """The fit's outputs as a function of t, which moves each named array in its own direction."""
    rng = np.random.default_rng(1)
    directions = [rng.uniform(-1, 1, arrays[name].shape) * 0.1 for name in names]

    def function(t):
        moved = {name: arrays[name] + t[i] * directions[i] for i, name in enumerate(names)}
        return outputs(jl.fit(**arrays | moved, **fixed))

    return function


def differences(function, t, step):
    """The Jacobian, by central differences of fourth order."""

    def slope(move):
        near, far = (function(t + k * move) - function(t - k * move) for k in (1, 2))
        return (8 * near - far) / (12 * step)

    return np.stack([slope(move) for move in step * np.eye(len(t))], axis=-1)


def check_two_orders(function, size, outer=jax.jacfwd, inner=jax.jacrev):
    def both(t):
        first = inner(function)(t)
        return first, first

    t = np.zeros(size)
    second, first = jax.jit(outer(both, has_aux=True))(t)
    expected = differences(function, t, 1e-2)
    assert abs(expected).max(axis=0).min() > 1e-4
    assert_allclose(first, expected, rtol=1e-5, atol=1e-7)
    expected = differences(lambda t: differences(function, t, 1e-2), t, 1e-2)
    assert_allclose(second, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("modes", [(jax.jacfwd, jax.jacfwd), (jax.jacrev, jax.jacrev)])
def test_every_input_to_second_order(modes):
    arrays = problem()
    check_two_orders(along(arrays, list(arrays)), len(arrays), *modes)


@pytest.mark.slow
def test_lasso_on_the_active_set():
    arrays = problem() | {"l1": np.array([0.5, 0.5, 3.0])}
    assert (jl.fit(**arrays).coef != 0).tolist() == [True, True, False]
    check_two_orders(along(arrays, ["X", "l1", "l2"]), 3)


@pytest.mark.slow
def test_firth():
    arrays = {name: value for name, value in problem().items() if name != "l2"}
    check_two_orders(along(arrays, ["X", "y", "weights"], firth=True), 3)


@pytest.mark.slow
def test_multinomial():
    check_two_orders(along(problem(3), ["X", "weights", "offset", "l2"], n_classes=3), 4)


@pytest.mark.slow
def test_multinomial_with_no_penalty_and_an_absent_class():
    arrays = problem(3)
    X, y, weights = arrays["X"], arrays["y"], arrays["weights"]

    def slopes(n_classes):
        def coef(weights):
            return jl.fit(X, y, weights=weights, n_classes=n_classes).coef

        return jax.jvp(coef, (weights,), (np.cos(np.arange(N)),))[1]

    def coef(t):
        return jl.fit(X, y, weights=weights + t * np.cos(np.arange(N)), n_classes=3).coef

    found = slopes(4)
    assert_allclose(found[:3], differences(coef, np.zeros(1), 1e-3)[..., 0], rtol=1e-5, atol=1e-8)
    assert not found[3].any()


@jax.jit
def influence(X, y, weights):
    """The derivatives of the intercept and the coefficients by each row's weight."""

    def terms(weights):
        fit = jl.fit(X, y, weights=weights)
        return jnp.append(fit.intercept, fit.coef)

    return jax.jacrev(terms)(weights)


def influence_formula(X, y, weights):
    Z, p = np.c_[np.ones(len(X)), X], jl.predict_proba(jl.fit(X, y, weights=weights).params, X)
    return np.linalg.solve((Z.T * weights * p * (1 - p)) @ Z, Z.T * (y - p))


@pytest.mark.slow
def test_influence_includes_rows_of_no_weight():
    X, y, weights = map(problem().get, ["X", "y", "weights"])
    weights[:5] = 0
    assert_allclose(influence(X, y, weights), influence_formula(X, y, weights), rtol=1e-6)


def test_an_aliased_column_stays_at_zero():
    X, y, weights = map(problem().get, ["X", "y", "weights"])
    X[:, 2] = X[:, 0] - X[:, 1]
    found = influence(X, y, weights)
    assert_allclose(found[:3], influence_formula(X[:, :2], y, weights), rtol=1e-6)
    assert not found[3].any()


def test_a_failed_fit_has_nan_derivatives():
    X, y, weights = map(problem().get, ["X", "y", "weights"])
    assert np.isnan(influence(X, 1.0 * (X[:, 0] > 0), weights)).all()
    assert np.isnan(influence(X, y + 1, weights)).all()


@pytest.mark.slow
@pytest.mark.parametrize("inside", [True, False])
def test_vmap_and_grad_in_either_order_with_a_failed_member(inside):
    X, y, _ = map(problem().get, ["X", "y", "weights"])
    weights = np.random.default_rng(2).uniform(0.5, 2, (3, N))
    weights[1, 0] = -1

    def slope(weights):
        return jl.fit(X, y, weights=weights).coef[0]

    if inside:
        found = jax.jit(jax.vmap(jax.grad(slope)))(weights)
    else:
        found = jax.jit(jax.grad(lambda w: jl.fit_many(X, y, weights=w).coef[:, 0].sum()))(weights)
    assert np.isnan(found[1]).all()
    for member in (0, 2):
        assert_allclose(found[member], influence_formula(X, y, weights[member])[1], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "dtype"), [((30_000, 20), "float32"), ((40, 1100), "float64")])
def test_the_true_curvature_is_used_where_the_solver_takes_a_cheaper_one(shape, dtype):
    X, y, _ = jl.datasets.correlated(*shape)
    with jax.enable_x64(dtype == "float64"):
        rows = jnp.asarray(X, dtype)
        coef, found = jax.jvp(lambda l2: jl.fit(rows, y, l2=l2, tol=1e-2).coef, (30.0,), (1.0,))
    params = jl.fit(X, y, l2=30.0).params
    hessian = jl.analytic_hessian(params, X, y) + 30 * np.diag(np.arange(shape[1] + 1) > 0)
    expected = -np.linalg.solve(hessian, np.r_[0, params.coef])[1:]
    assert found.dtype == coef.dtype == dtype
    assert np.linalg.norm(found - expected) < 3e-3 * np.linalg.norm(expected)

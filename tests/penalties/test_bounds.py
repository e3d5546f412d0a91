"""Bounds on every route, against SciPy's L-BFGS-B on the split coefficients."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import jaxlogit as jl
from jaxlogit._route.route import Method

X, Y, _ = jl.datasets.correlated(2000, 8, 0.5)
LOWER = np.array([0, -0.1, -np.inf, 0.3, 0, -np.inf, -0.2, 0.05])
UPPER = np.array([np.inf, 0.1, -0.4, 0.7, np.inf, np.inf, 0, 0.05])
WALLS = {"lower": LOWER, "upper": UPPER}


def least(X, y, lower=-np.inf, upper=np.inf, l2=0.0, l1=0.0, n_classes=None):
    """The optimal objective, with `coef = plus - minus` so that the lasso is smooth."""
    k, d = n_classes or 1, X.shape[1]
    low, high = (np.broadcast_to(wall, (k, d)).ravel() for wall in (lower, upper))
    labels = np.eye(n_classes)[y] if n_classes else y[:, None]

    def objective(v):
        plus, minus = v[k:].reshape(2, k, d)
        eta = X @ (plus - minus).T + v[:k]
        top = special.logsumexp(eta, 1, keepdims=True) if n_classes else np.logaddexp(0, eta)
        residual = np.exp(eta - top) - labels
        slope = (X.T @ residual).T + l2 * (plus - minus)
        penalty = np.sum(l2 * (plus - minus) ** 2 / 2 + l1 * (plus + minus))
        slopes = np.r_[residual.sum(0), np.ravel([l1 + slope, l1 - slope])]
        return top.sum() - np.sum(labels * eta) + penalty, slopes

    box = np.c_[np.tile([[-np.inf], [np.inf]], k), np.maximum([[*low, *-high], [*high, *-low]], 0)]
    options = {"ftol": 1e-16, "gtol": 1e-9, "maxiter": 20_000, "maxcor": 30}
    start = np.clip(0, *box)
    return optimize.minimize(objective, start, jac=True, bounds=box.T, options=options).fun


def assert_least(fit, X, y, gap=1e-6, **problem):
    walls = (
        np.asarray(problem.get(k, v), fit.coef.dtype)
        for k, v in [("lower", -np.inf), ("upper", np.inf)]
    )
    assert_array_equal(fit.coef, np.clip(fit.coef, *walls))
    coef = np.asarray(fit.coef, float)
    value = jl.negative_log_likelihood(
        type(fit.params)(coef, np.asarray(fit.intercept, float)), X, y
    )
    value += np.sum(problem.get("l2", 0) * coef**2 / 2 + problem.get("l1", 0) * abs(coef))
    assert value == pytest.approx(least(X, y, **problem), rel=gap / 100, abs=gap)
    assert fit.objective == pytest.approx(value, rel=gap)


@pytest.mark.parametrize("method", [Method.NEWTON, Method.FULL, Method.DIAGONAL])
@pytest.mark.parametrize("penalty", [{}, {"l2": 3.0}, {"l1": 5.0}, {"l1": 5.0, "l2": 3.0}])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_every_method(force, method, penalty, n_classes):
    X, y, _ = jl.datasets.correlated(2000, 8, 0.5, n_classes=n_classes)
    force(method=method)
    problem = WALLS | penalty | {"n_classes": n_classes}
    if n_classes and not penalty:
        with pytest.raises(ValueError, match="a column with a bound needs a penalty too"):
            jl.fit(X, y, **problem)
    else:
        assert_least(jl.fit(X, y, **problem), X, y, **problem)


@pytest.mark.parametrize(
    ("shape", "problem"),
    [
        ((40_000, 20), {"lower": 0.0}),
        ((200, 400), {"lower": -0.05, "upper": 0.1, "l1": 2.0}),
        ((150, 2200), {"lower": 0.0, "l2": 1.0}),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_tall_and_wide(shape, problem, form):
    X, y, _ = jl.datasets.correlated(*shape, 0.5)
    assert_least(jl.fit(form(X), y, **problem), X, y, **problem)


@pytest.mark.parametrize("walls", [{"lower": -0.02, "upper": 0.02}, {"lower": 0.01}])
@pytest.mark.parametrize("penalty", [{"l2": 1.0}, {"l2": 1.0, "l1": 0.1}])
def test_a_ridge_on_walls_is_proved_without_a_hessian(force, walls, penalty):
    X, y, _ = jl.datasets.correlated(60, 150, 0.0, n_classes=3)
    force(method=Method.DIAGONAL)
    problem = walls | penalty | {"n_classes": 3}
    fit = jl.fit(X, y, **problem)
    assert_least(fit, X, y, **problem)
    assert fit.n_steps < 300


def test_a_bound_decides_whether_a_column_separates():
    rare = np.c_[X, Y * (np.arange(len(Y)) < 40)]
    with pytest.raises(jl.SeparationError, match="column 8"):
        jl.fit(rare, Y, lower=0.0)
    assert jl.fit(rare, Y, upper=25.0).coef[8] == 25
    assert_least(jl.fit(-rare, Y, lower=0.0), -rare, Y, lower=0.0)


@pytest.mark.parametrize("twin", [X[:, 0], -X[:, 0], np.ones(len(X)), np.zeros(len(X))])
@pytest.mark.parametrize("lower", [0.0, -0.01, 0.2])
def test_a_dependent_column_with_a_bound_is_not_aliased(twin, lower):
    both = np.c_[X, twin]
    fit = jl.fit(both, Y, lower=lower)
    assert not fit.aliased.any()
    assert_least(fit, both, Y, lower=lower)


@pytest.mark.parametrize("chunk", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_batches(force, chunk):
    force(chunk=chunk)
    lower = np.array([[-9], [0], [0.2], [1.5]])
    fits = jl.fit_many(X, Y, lower=lower, upper=1.0)
    assert fits.status.tolist() == [0, 0, 0, jl.Status.INVALID_INPUT]
    for member in range(3):
        assert_least(fits[member], X, Y, lower=lower[member], upper=1.0)


def test_paths_folds_and_draws():
    path = jl.fit_path(X, Y, l1_grid="auto", lower=0.0, grid_size=20)
    assert not path.fits.coef[0].any() and path.fits.coef[1].any()
    assert_least(path.fits[9], X, Y, lower=0.0, l1=path.l1_grid[9])
    chosen = jl.cross_validate(jax.random.key(0), X, Y, l2_grid=[1.0, 100.0], **WALLS)
    assert_least(chosen.fit, X, Y, l2=chosen.l2, **WALLS)
    draws = jl.bootstrap(jax.random.key(0), X, Y, draws=5, **WALLS).fits
    for coef in chosen.fold_fits.coef, draws.coef:
        assert_array_equal(coef, coef.clip(LOWER, UPPER))


@pytest.mark.slow
@pytest.mark.device
def test_under_jit(jax_dtype):
    fit = jax.jit(jl.fit)(X.astype(jax_dtype), Y, l1=2.0, **WALLS)
    exact = X.astype(jax_dtype).astype(float)
    assert_least(
        jax.device_get(fit), exact, Y, 1e-6 if jax_dtype == np.float64 else 1e-4, l1=2.0, **WALLS
    )


@pytest.mark.slow
def test_derivatives_follow_an_active_bound():
    def summary(lower, l2):
        fit = jl.fit(X, Y, lower=lower, upper=0.6, l2=l2)
        return (fit.coef**3).sum() + fit.intercept + fit.objective

    with jax.enable_x64(True):
        found = jax.grad(summary, (0, 1))(jnp.array(-0.1), jnp.array(2.0))
    by_lower = summary(-0.1 + 1e-5, 2.0) - summary(-0.1 - 1e-5, 2.0)
    by_l2 = summary(-0.1, 2.0 + 1e-5) - summary(-0.1, 2.0 - 1e-5)
    assert_allclose(found, np.array([by_lower, by_l2]) / 2e-5, rtol=1e-6)


def test_inference_refuses_only_an_active_bound():
    with pytest.raises(ValueError, match="on its bound"):
        jl.infer(jl.fit(X, Y, lower=0.0), X, Y)
    assert_allclose(jl.infer(jl.fit(X, Y, lower=-9.0), X, Y).se, jl.infer(jl.fit(X, Y), X, Y).se)


def test_names_and_files(tmp_path):
    frame = pd.DataFrame(X, columns=[*"abcdefgh"])
    fit = jl.fit(frame, Y, lower={"d": 5.0}, upper={"a": -5.0})
    assert (fit.coef[0], fit.coef[3]) == (-5, 5)
    jl.save(fit, tmp_path / "fit")
    loaded = jl.load(tmp_path / "fit")
    assert_array_equal([loaded.lower, loaded.upper], [fit.lower, fit.upper])
    assert jl.fit(X, Y, lower=-np.inf).lower is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": 1.0, "upper": 0.0}, "Column 0 has lower=1 and upper=0"),
        ({"upper": [1] * 7 + [np.nan]}, "Column 7 has lower=-inf and upper=nan"),
        ({"lower": np.inf}, "pass -inf or inf"),
        ({"lower": [0, 0]}, r"lower has shape \(2,\)"),
        ({"lower": 0.0, "firth": True}, "no other penalty or bound"),
    ],
)
def test_bad_bounds(options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(X, Y, **options)

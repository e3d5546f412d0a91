"""`compare_gradients` passes right gradients and catches the usual mistakes."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import jaxlogit as jl


def textbook(params, X, y):
    residual = scipy.special.expit(X @ params.coef + params.intercept) - y
    return jl.Params(residual @ X, residual.sum())


MISTAKES = {
    "flipped sign": lambda g, n: g._make(-part for part in g),
    "dropped intercept": lambda g, n: g._replace(intercept=0 * g.intercept),
    "mean for sum": lambda g, n: g._make(part / n for part in g),
    "one part in a thousand": lambda g, n: g._make(part * 1.001 for part in g),
    "not a number": lambda g, n: g._replace(coef=g.coef * np.nan),
}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [None, 3])
def test_mistakes_are_caught(dtype, n_classes):
    X, y, truth = jl.datasets.correlated(200, 3, n_classes=n_classes)
    at = (jax.tree.map(lambda a: -a, truth), X.astype(dtype), y)
    right = jl.compare_gradients(*at, gradient=jax.grad(jl.negative_log_likelihood))
    assert right.ok and np.dtype(dtype).name in str(right) and str(right).endswith("All agree.")
    for name, spoil in MISTAKES.items():
        spoiled = spoil(jl.analytic_gradient(*at), len(y))
        result = jl.compare_gradients(*at, gradient=lambda *_, g=spoiled: g)
        assert not result.ok, name
        assert str(result).endswith("hand-derived sum: yours"), name


def test_no_false_alarm_on_awkward_scales(dtype):
    rng = np.random.default_rng(0)
    for _ in range(200):
        scale = 10.0 ** rng.uniform(-6, 6, 3)
        X = (rng.standard_t(2, (200, 3)) + rng.choice([0, 1000], 3)) * scale
        X *= rng.random(3) > 0.1
        params = jl.Params(rng.normal(size=3) / scale * rng.choice([0, 1e-3, 1, 30]), rng.normal())
        result = jl.compare_gradients(
            params, X.astype(dtype), rng.integers(0, 2, 200), gradient=textbook
        )
        assert result.ok, result


def test_finite_differences_are_a_sharp_check_of_their_own():
    X, y, params = jl.datasets.correlated(200, 3)
    result = jl.compare_gradients(params, X, y, gradient=textbook)
    gap = np.abs(result.gradients["finite diff."] - result.gradients["hand-derived"])
    assert (gap > 0).all() and (gap / result.errors["finite diff."] < 1e-6).all()


def test_agreement_at_the_optimum_is_flagged_as_weak():
    X, y = np.repeat([0.0, 1.0], 4), [1, 0, 0, 0, 1, 1, 1, 0]
    result = jl.compare_gradients(jl.Params([np.log(9)], -np.log(3)), pd.DataFrame({"dose": X}), y)
    assert result.ok and result.vanishes and "away from the optimum" in str(result)
    assert result.names == ("intercept", "dose")


def test_wide_sparse_data_with_weights_and_offset():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((100, 5000), density=0.01, rng=rng)
    params = jl.Params(rng.normal(size=5000), 0.5)
    y, weights, offset = rng.random((3, 100))

    def wrong_in_one_entry(*args, **kwargs):
        slope = jl.analytic_gradient(*args, **kwargs)
        return slope._replace(coef=slope.coef + 1e-6 * (np.arange(5000) == 4321))

    given = {"weights": weights, "offset": offset}
    assert jl.compare_gradients(params, X, y, gradient=jl.analytic_gradient, **given).ok
    result = jl.compare_gradients(params, X, y, gradient=wrong_in_one_entry, **given)
    assert not result.ok and "coef[4321]" in str(result)


def test_under_vmap():
    X, y, _ = jl.datasets.correlated(200, 3)
    starts = jl.Params(jnp.eye(3), jnp.zeros(3))
    assert jax.vmap(lambda params: jl.compare_gradients(params, X, y))(starts).ok.all()


def test_a_gradient_of_the_wrong_shape_is_refused():
    X, y, params = jl.datasets.correlated(200, 3)
    with pytest.raises(ValueError, match="must return a Params"):
        jl.compare_gradients(params, X, y, gradient=lambda *at: textbook(*at).coef)

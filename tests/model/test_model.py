"""The model functions, against their defining formulas, mpmath and independent libraries."""

import chex
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl
from jaxlogit._route.machine import THREADED_NUMBERS

# Ten ones and thirty zeros at x = 0, and the reverse at x = 1.
TABLE_X = np.repeat([0.0, 1.0], 40)[:, None]
TABLE_Y = np.repeat([1.0, 0.0, 1.0, 0.0], [10, 30, 30, 10])
TABLE_OPTIMUM = jl.Params(np.log([9.0]), -np.log(3.0))
LOGITS = np.array([0, 1e-3, 1, 5, 20, 40, 80, 600])
LOGITS = np.concatenate([-LOGITS, LOGITS])


@pytest.fixture(params=[None, 3], ids=["binary", "softmax"])
def problem(request):
    """Parameters, X, y, and weights and an offset as keywords."""
    X, y, params = jl.datasets.correlated(40, 4, n_classes=request.param)
    rng = np.random.default_rng(1)
    offset = rng.normal(size=(40, *np.shape(params.intercept)))
    return params, X, y, {"weights": rng.uniform(0, 2, 40), "offset": offset}


def row_loss(eta, y):
    return jl.negative_log_likelihood(jl.Params(jnp.zeros(0), eta), jnp.zeros(0), y)


def exact(function, points, order=0):
    with mpmath.workdps(400):
        return np.array([float(mpmath.diff(function, float(x), order)) for x in points])


def exact_sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def assert_accurate(actual, expected, dtype, roundings=8):
    assert actual.dtype == dtype
    assert_allclose(
        actual, expected, rtol=roundings * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny
    )


def matrix_of(params):
    return np.append(np.asarray(params.intercept)[..., None], params.coef, axis=-1)


# Accuracy at 0 and in the tails


def test_sigmoid_and_its_derivatives_match_mpmath(jax_dtype):
    # The second derivative has a root at 0, beside which only its absolute error can be small.
    eta = jnp.asarray(LOGITS[np.abs(LOGITS) != 1e-3], jax_dtype)
    function = jl.sigmoid
    for order in range(3):
        assert_accurate(jax.vmap(function)(eta), exact(exact_sigmoid, eta, order), jax_dtype)
        function = jax.grad(function)


@pytest.mark.parametrize("label", [0.0, 0.25, 1.0])
def test_loss_and_its_derivatives_match_mpmath(jax_dtype, label):
    def exact_loss(x):
        return label * mpmath.log1p(mpmath.exp(-x)) + (1 - label) * mpmath.log1p(mpmath.exp(x))

    def all_forms(eta, y):
        at = (jl.Params(jnp.zeros(0), eta), jnp.zeros(0), y)
        first = [jax.grad(row_loss), jax.jacfwd(row_loss)]
        second = [jax.hessian(row_loss), jax.grad(jax.grad(row_loss))]
        return (
            [row_loss(eta, y)],
            [f(eta, y) for f in first] + [jl.analytic_gradient(*at).intercept],
            [f(eta, y) for f in second] + [jl.analytic_hessian(*at)[0, 0]],
        )

    eta = jnp.asarray(LOGITS[np.abs(LOGITS) != 1] if label == 0.25 else LOGITS, jax_dtype)
    for order, forms in enumerate(jax.jit(jax.vmap(all_forms, (0, None)))(eta, label)):
        expected = exact(exact_loss, eta, order)
        for form in forms:
            assert_accurate(form, expected, jax_dtype)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_link_and_inverse_match_mpmath(jax_dtype, convert):
    eta = convert(LOGITS, jax_dtype)
    assert_accurate(jl.sigmoid(eta), exact(exact_sigmoid, eta), jax_dtype)
    p = convert([1e-30, 1e-5, 0.2, 0.3, 0.4999, 0.5, 0.500001, 0.8, 1 - 1e-6], jax_dtype)
    assert_accurate(jl.log_odds(p), exact(lambda x: mpmath.log(x / (1 - x)), p), jax_dtype)


def test_log_odds_has_the_right_slope_and_domain():
    p = jnp.array([1e-20, 0.25, 0.5, 0.999])
    assert_allclose(jax.vmap(jax.grad(jl.log_odds))(p), 1 / (p * (1 - p)), rtol=1e-6)
    with pytest.raises(ValueError, match=r"p\[1\] is 1.5"):
        jl.log_odds([0.5, 1.5])


@pytest.mark.parametrize(
    ("eta", "y", "loss", "slope"),
    [(-800, 1, 800, -1), (800, 0, 800, 1), (np.inf, 1, 0, 0), (-np.inf, 0, 0, 0)],
)
def test_extreme_logits_give_no_nan(eta, y, loss, slope):
    at = (jl.Params([], float(eta)), np.zeros((1, 0)), [y])
    assert jl.negative_log_likelihood(*at) == loss
    assert jl.analytic_gradient(*at).intercept == slope == jax.grad(row_loss)(float(eta), y)
    assert jl.analytic_hessian(*at) == 0 == jax.hessian(row_loss)(float(eta), y)


def test_an_underflowed_probability_keeps_its_loss():
    assert_allclose(jl.negative_log_likelihood(TABLE_OPTIMUM, TABLE_X, TABLE_Y), 44.986812)
    assert_allclose(jl.log_likelihood(TABLE_OPTIMUM, [[-500.0]], [1]), -1099.711, atol=5e-4)


def test_gradient_at_the_usual_start():
    start = jl.Params(jnp.zeros(1), 0.0)
    for gradient in (jax.grad(jl.negative_log_likelihood), jl.analytic_gradient):
        assert_array_equal(matrix_of(gradient(start, TABLE_X, TABLE_Y)), [0, -10])


# The defining facts


def test_bernoulli_model():
    X, y, params = jl.datasets.correlated(40, 4)
    g = jl.predict_proba(params, X)
    assert_allclose(g, scipy.special.expit(X @ params.coef + params.intercept), rtol=1e-14)
    assert_allclose(np.exp(jl.log_likelihood(params, X, y)), np.prod(g**y * (1 - g) ** (1 - y)))
    assert jl.sigmoid(0) == 0.5
    assert_array_equal(jl.predict(params, X), g > 0.5)
    assert_array_equal(jl.predict(jl.Params([1.0], 0.0), [-1e-300, 0, 1e-300]), [0, 0, 1])


def test_derivative_of_the_sigmoid():
    eta = jnp.linspace(-3, 3, 13)
    g = jl.sigmoid(eta)
    assert_allclose(jax.vmap(jax.grad(jl.sigmoid))(eta), g * (1 - g), rtol=1e-5)


def test_log_odds_inverts_the_sigmoid():
    eta = np.linspace(-30, 5, 15)
    assert_allclose(jl.log_odds(jl.sigmoid(eta)), eta, rtol=1e-13)


def test_binary_sums_match_statsmodels():
    X, _, params = jl.datasets.correlated(40, 4)
    y, weights, offset = np.random.default_rng(0).uniform(size=(3, 40))
    at, given = (params, X, y), {"weights": weights, "offset": offset}
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset, freq_weights=weights)
    theta = matrix_of(params)
    g = peer.predict(theta)
    assert_allclose(jl.log_likelihood(*at, **given), weights @ np.log(g**y * (1 - g) ** (1 - y)))
    assert_allclose(matrix_of(jl.analytic_gradient(*at, **given)), -peer.score(theta))
    assert_allclose(jl.analytic_hessian(*at, **given), -peer.hessian(theta))


def test_update_climbs_the_likelihood_in_all_coordinates_at_once():
    start = jl.Params([0.0], 0.0)
    stepped = jl.gradient_step(start, TABLE_X, TABLE_Y, learning_rate=0.01)
    assert_allclose(matrix_of(stepped), [0, 0.1])
    assert jl.log_likelihood(stepped, TABLE_X, TABLE_Y) > jl.log_likelihood(start, TABLE_X, TABLE_Y)
    with pytest.raises(ValueError, match=r"learning_rate is -0\.01"):
        jl.gradient_step(start, TABLE_X, TABLE_Y, learning_rate=-0.01)


def test_sat_example():
    scores, _, params = jl.datasets.sat_scores()
    w0, (w1,) = params.intercept, params.coef
    assert_allclose(jl.predict_proba(params, scores), scipy.special.expit(w0 + w1 * scores[:, 0]))


def test_two_gaussians_have_a_logistic_posterior():
    X, y, params = jl.datasets.two_gaussians(200_000, 3, prior=0.3)
    classes = [X[y == 0], X[y == 1]]
    covariance = np.cov(np.concatenate([rows - rows.mean(axis=0) for rows in classes]).T)
    density = [
        scipy.stats.multivariate_normal(c.mean(axis=0), covariance).pdf(X[:50]) for c in classes
    ]
    bayes = 0.3 * density[1] / (0.3 * density[1] + 0.7 * density[0])
    assert_allclose(jl.predict_proba(params, X[:50]), bayes, atol=0.01)


# Softmax


def softmax_at(*logits):
    return jl.SoftmaxParams(np.zeros((len(logits), 0)), np.array(logits, float)), np.zeros((1, 0))


def test_softmax_matches_scipy():
    X, y, params = jl.datasets.correlated(40, 4, n_classes=3)
    log_p = scipy.special.log_softmax(X @ params.coef.T + params.intercept, axis=1)
    assert_allclose(jl.predict_proba(params, X), np.exp(log_p))
    assert_array_equal(jl.predict(params, X), log_p.argmax(axis=1))
    assert_allclose(jl.log_likelihood(params, X, y), log_p[np.arange(40), y].sum())


def test_softmax_is_not_one_sigmoid_for_each_class():
    assert_allclose(jl.predict_proba(*softmax_at(*np.log([1, 2, 5]))), [[0.125, 0.25, 0.625]])


def test_softmax_neither_overflows_nor_rounds_a_small_loss_to_zero():
    at = softmax_at(900, 0, -900)
    assert [jl.log_likelihood(*at, [k]) for k in range(3)] == [0, -900, -1800]
    params, X = softmax_at(50, 0, 0)
    assert_allclose(jl.negative_log_likelihood(params, X, [0]), 2 * np.exp(-50))
    for gradient in (jax.grad(jl.negative_log_likelihood), jl.analytic_gradient):
        assert_allclose(gradient(params, X, [0]).intercept / np.exp(-50), [-2, 1, 1], rtol=1e-6)


def test_a_logit_of_minus_infinity_switches_a_class_off():
    at = (*softmax_at(0, 0, -np.inf), [0])
    assert_allclose(jl.negative_log_likelihood(*at), np.log(2))
    for gradient in (jax.grad(jl.negative_log_likelihood), jl.analytic_gradient):
        assert_array_equal(gradient(*at).intercept, [-0.5, 0.5, 0])


# Both models


def test_hand_derived_sums_match_autodiff(problem, jax_dtype):
    params, X, y, given = jax.tree.map(lambda a: jnp.asarray(a, jax_dtype), problem)

    def loss(theta):
        at = type(params)(theta[..., 1:], theta[..., 0])
        return jl.negative_log_likelihood(at, X, y, **given)

    theta, atol = matrix_of(params), 200 * np.finfo(jax_dtype).eps
    slope = jl.analytic_gradient(params, X, y, **given)
    assert_allclose(matrix_of(slope), jax.jit(jax.grad(loss))(theta), rtol=0, atol=atol)
    expected = jax.jit(jax.hessian(loss))(theta).reshape(theta.size, theta.size)
    assert_allclose(jl.analytic_hessian(params, X, y, **given), expected, rtol=0, atol=atol)


def everything(params, X, y, given):
    return (
        jl.logits(params, X, offset=given["offset"]),
        jl.predict_proba(params, X, offset=given["offset"]),
        jl.predict(params, X, offset=given["offset"]),
        *sums(params, X, y, given),
    )


def sums(params, X, y, given):
    return (
        jl.log_likelihood(params, X, y, **given),
        jl.analytic_gradient(params, X, y, **given),
        jl.analytic_hessian(params, X, y, **given),
        jl.gradient_step(params, X, y, learning_rate=0.1, **given),
    )


def test_numpy_keeps_float64_and_agrees_with_jit(problem):
    on_host, jitted = everything(*problem), jax.jit(everything)(*problem)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(on_host)} == {"float64", "int64"}
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(on_host))
    chex.assert_trees_all_close(jitted, on_host, atol=3e-5)


def test_x_sets_the_dtype(problem):
    params, X, y, given = problem
    results = everything(params, X.astype(np.float32), y, given)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(results)} == {"float32", "int64"}


def test_every_product_asks_for_full_precision_under_strict_settings(problem):
    def traced(*at):
        return everything(*at), jax.grad(jl.negative_log_likelihood)(*at[:3], **at[3])

    with jax.numpy_rank_promotion("raise"):
        program = jax.jit(traced).trace(*problem).lower(lowering_platforms=("cuda",))
    lines = program.as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_rows_may_have_any_leading_shape(problem):
    params, *data = problem
    stacked = jax.tree.map(lambda a: a.reshape(5, 8, *a.shape[1:]), data)
    flat, results = everything(*problem), everything(params, *stacked)
    assert results[2].shape == (5, 8)
    chex.assert_trees_all_close(
        jax.tree.map(np.ravel, results), jax.tree.map(np.ravel, flat), rtol=1e-12
    )
    X, y, given = data
    by_row = jax.vmap(lambda x, y, given: jax.grad(jl.log_likelihood)(params, x, y, **given))
    total = jax.tree.map(lambda g: -g.sum(axis=0), jax.jit(by_row)(X, y, given))
    chex.assert_trees_all_close(total, flat[4], atol=3e-5)
    assert jl.predict(params, X[0]).shape == ()
    assert jl.predict(params, X[:0]).shape == (0,)


def test_sparse_x_matches_dense(problem):
    params, X, y, given = problem
    X = np.where(np.abs(X) < 1, 0, X)
    sparse, expected = scipy.sparse.csc_matrix(X), everything(params, X, y, given)
    chex.assert_trees_all_close(everything(params, sparse, y, given), expected, atol=1e-12)
    traced = jax.jit(lambda params: everything(params, sparse, y, given))(params)
    chex.assert_trees_all_close(traced, expected, atol=3e-5)


def test_sparse_x_too_large_to_be_dense():
    X, params = scipy.sparse.eye_array(1_000_000), jl.Params(np.arange(1e6), -0.5)
    assert jl.predict(params, X).sum() == 999_999


def test_many_blocks_of_an_integer_matrix():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (30_000, 80), np.int8), rng.integers(0, 2, 30_000)
    params, ones = jl.Params(rng.normal(size=80) / 9, 0.0), sm.add_constant(X.astype(float))
    peer = sm.Logit(y, ones)
    assert_allclose(matrix_of(jl.analytic_gradient(params, X, y)), -peer.score(matrix_of(params)))
    assert_allclose(jl.analytic_hessian(params, X, y), -peer.hessian(matrix_of(params)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_on_threads_are_those_of_the_repeated_rows(problem, dtype):
    params, X, y, extras = problem
    copies = THREADED_NUMBERS // X.size + 1
    tall = {name: np.repeat(part, copies, axis=0) for name, part in extras.items()}
    tall_X, tall_y = np.repeat(X.astype(dtype), copies, axis=0), np.repeat(y, copies)
    for total in jl.negative_log_likelihood, jl.analytic_gradient, jl.analytic_hessian:
        found, once = total(params, tall_X, tall_y, **tall), total(params, X, y, **extras)
        for part, expected in zip(jax.tree.leaves(found), jax.tree.leaves(once), strict=True):
            assert part.dtype == dtype
            assert_allclose(part / copies, expected, atol=len(y) * np.finfo(dtype).eps ** 0.6)
    tall_X[-1, 2] = np.nan
    with pytest.raises(ValueError, match=rf"X\[{len(tall_y) - 1}, 2\] is NaN"):
        jl.analytic_gradient(params, tall_X, tall_y, **tall)


def test_rows_of_weight_zero_add_nothing(problem):
    params, X, y, given = problem
    padded = jax.tree.map(lambda a: np.concatenate([a, a[:3]]), (X, y, given))
    padded[2]["weights"][-3:], padded[2]["offset"][-1], padded[1][-2] = 0, np.inf, -1
    expected = sums(*problem)
    chex.assert_trees_all_close(sums(params, *padded), expected, atol=1e-12)
    slope = jax.grad(jl.negative_log_likelihood)(params, *padded[:2], **padded[2])
    chex.assert_trees_all_close(slope, expected[1], atol=3e-5)


def test_derivative_by_a_zero_weight_is_the_rows_loss():
    def loss(weights):
        return jl.negative_log_likelihood(TABLE_OPTIMUM, [[0.0], [1.0]], [1, 1], weights=weights)

    assert_allclose(jax.grad(loss)(jnp.zeros(2)), -np.log([0.25, 0.75]), rtol=1e-6)


@pytest.mark.parametrize("label", [-1, 3, np.nan])
def test_a_bad_label_raises_or_gives_nan(problem, label):
    params, X, y, _ = problem
    y = np.where(np.arange(40) == 7, label, y)
    for convert in (np.asarray, jnp.asarray):
        with pytest.raises(ValueError, match=r"y\[7\] is"):
            jl.log_likelihood(params, convert(X), y)
    with pytest.raises(ValueError, match=r"y\[7\] is"):
        jl.analytic_hessian(params, X, y)
    traced = jax.value_and_grad(jl.log_likelihood)(params, X, y)
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(traced))


def test_predictions_name_a_missing_feature(problem):
    params, X, _, _ = problem
    X[3, 2] = np.nan
    for function in (jl.logits, jl.predict_proba, jl.predict):
        with pytest.raises(ValueError, match=r"X\[3, 2\] is NaN"):
            function(params, X)


def test_a_failed_fit_gives_no_prediction(problem):
    params, X, _, _ = problem
    failed = jax.tree.map(lambda a: a * np.nan, params)
    with pytest.raises(ValueError, match="NaN parameters"):
        jl.predict(failed, X)
    assert_array_equal(jax.jit(jl.predict)(failed, X), -1)
    assert np.isnan(jl.predict_proba(failed, X)).all()


def test_batched_parameters_need_vmap(problem):
    params, X, _, _ = problem
    batch = jax.tree.map(lambda a: np.stack([a, -a]), params)
    with pytest.raises(ValueError, match="vmap"):
        jl.logits(batch, X)
    eta = jl.logits(params, X)
    assert_allclose(jax.vmap(jl.logits, (0, None))(batch, X), [eta, -eta], atol=1e-5)
    with pytest.raises(ValueError, match="the model has 4 features"):
        jl.logits(params, X[:, :3])
    with pytest.raises(TypeError, match="must be a Fit, a Params"):
        jl.logits(params.coef, X)

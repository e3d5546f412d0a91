"""`fit` on ordinary and awkward problems of modest size, against mathematics and the peers."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_optimal, labels_for, logistic_data, optimum, terms
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl
from jaxlogit._route.route import Place, forced

seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10**6)

TABLE = np.repeat([0.0, 0, 1, 1], [10, 30, 30, 10]), np.repeat([1.0, 0, 1, 0], [10, 30, 30, 10])


def test_a_table_gives_its_log_odds_ratio():
    fit = jl.fit(*TABLE)
    np.testing.assert_allclose(terms(fit), [-np.log(3), np.log(9)], rtol=1e-10)
    assert fit.objective == pytest.approx(44.986812)
    assert fit.status is jl.Status.CONVERGED
    np.testing.assert_allclose(terms(jl.fit(*TABLE, l2=1)), [-0.876805, 1.753610], atol=1e-6)


@pytest.mark.parametrize("name", ["spector", "fair"])
def test_matches_statsmodels(name):
    data = getattr(sm.datasets, name).load_pandas()
    y = (data.endog > 0).astype(float)
    expected = sm.Logit(y, sm.add_constant(data.exog)).fit(disp=0, tol=1e-12).params
    np.testing.assert_allclose(terms(jl.fit(data.exog, y)), expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_matches_scikit_learn():
    X, y = load_breast_cancer(return_X_y=True)
    peer = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(X, y)
    expected = np.r_[peer.intercept_, peer.coef_[0]]
    np.testing.assert_allclose(terms(jl.fit(X, y, l2=2)), expected, rtol=1e-6)


def test_no_intercept_and_no_columns():
    X, y = logistic_data(0)
    fit = jl.fit(X + 1, y, intercept=False)
    assert fit.intercept == 0
    np.testing.assert_allclose(fit.coef, sm.Logit(y, X + 1).fit(disp=0).params, rtol=1e-8)
    assert jl.fit(X[:, :0], y).intercept == pytest.approx(np.log(y.mean() / (1 - y.mean())))


@pytest.mark.slow
@pytest.mark.parametrize(("n", "d"), [(300, 3), (30_000, 12), (1500, 150)])
def test_the_two_drivers_agree(n, d, jax_dtype):
    X, y = logistic_data(1, n, d)
    rng = np.random.default_rng(1)
    X = (X * rng.uniform(0.1, 10, d) + 5).astype(jax_dtype)
    problem = {"weights": rng.uniform(0, 2, n), "offset": rng.normal(size=n), "l2": rng.random(d)}
    with forced(place=Place.HOST):
        host = jl.fit(X, y, **problem)
    traced = jax.jit(jl.fit)(X, y, **problem)
    for fit in (host, traced):
        assert fit.coef.dtype == jax_dtype
        assert_optimal(fit, X, y, **problem)
    assert traced.objective == pytest.approx(host.objective, rel=1e-5)


def test_numpy_in_numpy_out_and_jax_in_jax_out():
    X, y = logistic_data(2)
    assert isinstance(jl.fit(X, y).coef, np.ndarray)
    assert jl.fit(X, y).coef.dtype == np.float64
    assert not jax.config.jax_enable_x64
    fit = jl.fit(jnp.asarray(X), y)
    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == np.float32


@pytest.mark.slow
def test_a_new_penalty_reuses_the_program_under_strict_promotion():
    X, y = (jnp.asarray(part) for part in logistic_data(2))
    fit = jax.jit(chex.assert_max_traces(lambda l2: jl.fit(X, y, l2=l2), n=1))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fits = {l2: fit(l2) for l2 in (0.0, 10.0, -1.0)}
    assert_optimal(fits[10.0], X, y, l2=10.0)
    assert_optimal(fits[0.0], X, y)
    assert fits[-1.0].status == jl.Status.INVALID_INPUT


@pytest.mark.parametrize("place", [np.asarray, lambda a: jax.device_put(a, jax.devices("cpu")[0])])
def test_fits_on_the_cpu_compile_nothing(caplog, place):
    X, y = logistic_data(3, n=9000, d=5)
    with jax.log_compiles():
        for n in np.geomspace(50, 9000, 50).astype(int):
            assert jl.fit(place(X[:n]), place(y[:n].astype(int)), l2=1.0).converged
        assert "XLA compilation" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
    assert "XLA compilation" in caplog.text


@seeded
@given(seeds)
def test_row_order_and_zero_weight_padding_change_nothing(seed):
    (X, y), rng = logistic_data(seed), np.random.default_rng(seed)
    order = rng.permutation(400)
    padded = np.r_[X, np.full((100, 3), -9999.0)][order], np.r_[y, np.ones(100)][order]
    fit = jl.fit(*padded, weights=order < 300)
    np.testing.assert_allclose(terms(fit), terms(jl.fit(X, y)), atol=1e-8)


@seeded
@given(seeds)
def test_coefficients_follow_scale_shift_and_flipped_labels(seed):
    (X, y), rng = logistic_data(seed), np.random.default_rng(seed)
    scale, shift = 10 ** rng.uniform(-8, 8, 3), rng.uniform(-1e3, 1e3, 3)
    plain, changed = jl.fit(X, y), jl.fit((X + shift) * scale, 1 - y)
    np.testing.assert_allclose(-changed.coef * scale, plain.coef, atol=1e-8)
    assert -changed.intercept == pytest.approx(plain.intercept - shift @ plain.coef, abs=1e-6)


@seeded
@given(seeds, st.sampled_from([{}, {"l2": 2.0}, {"l1": 3.0}, {"firth": True}]))
def test_a_weight_counts_as_copies_of_its_row(seed, options):
    X, y = logistic_data(seed, n=100)
    counts = np.random.default_rng(seed).integers(0, 4, 100)
    weighted = jl.fit(X, y, weights=counts, **options)
    repeated = jl.fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    np.testing.assert_allclose(terms(weighted), terms(repeated), atol=1e-8)
    assert weighted.objective == pytest.approx(repeated.objective)


def awkward(kind):
    (X, y), rng = logistic_data(4, n=800), np.random.default_rng(4)
    problem, year = {}, rng.integers(1995, 2025, 800).astype(float)
    if kind == "scales":
        X = X * [1e-9, 1, 1e9]
    elif kind == "timestamp":
        X[:, 0] = 1.8e9 + 1e6 * X[:, 0]
    elif kind == "square":
        X[:, 1], X[:, 2] = year, year**2
    elif kind == "twins":
        X[:, 1] = X[:, 0] + 0.005 * X[:, 1]
    elif kind in ("outlier", "opposed outlier"):
        X[0, 0] = 1e9
        y[0] = (optimum(X[1:], y[1:])[0][1] > 0) == (kind == "outlier")
    elif kind == "strong":
        y = labels_for(rng, X @ [30, -20, 5])
    elif kind == "tiny weights":
        problem["weights"] = 1e-25 * rng.uniform(0.5, 2, 800)
    elif kind == "wild weights":
        problem["weights"] = 10 ** rng.uniform(-7, 7, 800)
    elif kind == "offset":
        problem["offset"] = 60 + 8 * rng.standard_normal(800)
    return X, y, problem


KINDS = ["scales", "timestamp", "square", "twins", "outlier", "opposed outlier", "strong"]
KINDS += ["tiny weights", "wild weights", "offset"]


@jax.jit
def traced_fit(X, y, weights, offset):
    return jl.fit(X, y, weights=weights, offset=offset)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_columns_and_weights(kind, jax_dtype):
    X, y, problem = awkward(kind)
    X, problem = X.astype(jax_dtype), {"weights": np.ones(800), "offset": np.zeros(800)} | problem
    for fit in (jl.fit(X, y, **problem), traced_fit(X, y, **problem)):
        assert_optimal(fit, X, y, **problem)
        assert not fit.aliased.any()


def test_a_cubic_in_the_year_is_kept():
    rng = np.random.default_rng(5)
    t = rng.integers(-12, 13, 2000).astype(float)
    y = labels_for(rng, 0.1 * t - 0.01 * t**2 + 0.001 * t**3)
    raw, centred = (np.column_stack([u, u**2, u**3]) for u in (t + 2010, t))
    fit = jl.fit(raw, y)
    expected = jl.logits(jl.fit(centred, y).params, centred)
    np.testing.assert_allclose(jl.logits(fit.params, raw), expected, atol=1e-6)


def test_a_far_out_row_does_not_make_newton_diverge():
    counts = [1, 150, 12, 4, 1]
    fit = jl.fit(np.repeat([0, 0, 1, 1, -200], counts), np.repeat([1, 0, 1, 0, 0], counts))
    np.testing.assert_allclose(terms(fit), [-np.log(150), np.log(450)], rtol=1e-9)


@pytest.mark.slow
def test_later_dependent_columns_are_aliased(jax_dtype):
    X, y = logistic_data(6)
    level = np.eye(3)[np.arange(300) % 3]
    columns = [X[:, 0], np.full(300, 0.1), X[:, 1], 0.3 * X[:, 0] - 7 * X[:, 1] + 2, *level.T]
    wide = np.column_stack([*columns, np.zeros(300), X[:, 2]]).astype(jax_dtype)
    expected = np.isin(np.arange(9), [1, 3, 6, 7])
    with pytest.warns(UserWarning, match="columns 'b', 'd', 'g', 'h'"):
        eager = jl.fit(pd.DataFrame(wide, columns=list("abcdefghi")), y)
    for fit in (eager, jax.jit(jl.fit)(wide, y)):
        np.testing.assert_array_equal(fit.aliased, expected)
        assert not fit.coef[expected].any()
        kept = fit.params._replace(coef=fit.coef[~expected])
        assert_optimal(jl.Fit(**vars(fit) | {"params": kept}), wide[:, ~expected], y)


@pytest.mark.parametrize("options", [{}, {"firth": True}, {"l1": np.array([0, 0, 1e-9])}])
def test_complementary_dummies_are_aliased_whatever_the_objective(options):
    x, y = TABLE
    with pytest.warns(UserWarning, match="column 1"):
        fit = jl.fit(
            np.column_stack([x, 1 - x, 0 * x + ("l1" in options)])[:, : 2 + ("l1" in options)],
            y,
            **options,
        )
    low = 10.5 / 41 if "firth" in options else 0.25
    np.testing.assert_allclose(
        jl.sigmoid(fit.intercept + fit.coef[0] * np.r_[0, 1]), [low, 1 - low]
    )


def test_the_error_falls_with_tol_whatever_the_row_order():
    rng = np.random.default_rng(7)
    X, y = rng.random((600, 400)), rng.random(600) < 0.5
    expected, se = optimum(X, y, l2=0.1)
    for tol in (1e-1, 1e-4, 1e-7):
        order = rng.permutation(600)
        assert np.max(abs(terms(jl.fit(X[order], y[order], l2=0.1, tol=tol)) - expected) / se) < tol


@pytest.mark.slow
@pytest.mark.parametrize("l1", [0.0, 1e-9])
def test_running_out_of_steps_is_never_silent(l1):
    X, y = logistic_data(8, scale=3)
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    with pytest.raises(jl.ConvergenceError, match="max_steps=2") as error:
        jl.fit(X, y, l1=l1, max_steps=2)
    assert_optimal(jl.fit(X, y, l1=l1, init=error.value.params, max_steps=100), X, y)
    fit = jax.jit(lambda X, y: jl.fit(X, y, l1=l1, max_steps=1))(X, y)
    assert fit.status == jl.Status.NOT_CONVERGED
    assert np.isnan(terms(fit)).all()


def test_a_good_start_saves_steps_and_a_bad_one_does_no_harm():
    X, y = logistic_data(9)
    fit = jl.fit(X, y)
    assert jl.fit(X, y, init=fit.params).n_steps < fit.n_steps
    assert_optimal(jl.fit(X, y, init=jl.Params(np.full(3, 1e4), 500.0)), X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"firth": True, "l2": 1.0}, "firth"),
        ({"tol": 0}, "tol"),
        ({"max_steps": 1.5}, "max_steps"),
        ({"intercept": "no"}, "intercept"),
        ({"init": jl.Params(np.zeros(2), 0.0)}, "init"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(*logistic_data(0), **options)


def test_results_of_eval_shape_can_be_printed():
    X, y = np.ones((30, 2)), np.ones(30)
    assert "ShapeDtypeStruct" in repr(jax.eval_shape(jl.fit, X, y))
    inference = jax.eval_shape(lambda X, y: jl.infer(jl.fit(X, y), X, y), X, y)
    assert "ShapeDtypeStruct" in repr(inference)


def test_repr_shows_the_status_and_the_names():
    text = repr(jl.fit(pd.DataFrame({"dose": TABLE[0]}), TABLE[1]))
    assert "CONVERGED" in text
    assert "dose" in text
    assert "2.19722" in text

"""`train` does what it is told, and says whether that reached the optimum."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jaxlogit as jl

X, Y, _ = jl.datasets.correlated(200, 3, 0.3)
OPTIMUM = sm.Logit(Y, sm.add_constant(X)).fit(disp=False)
LBFGS = {"optimizer": optax.lbfgs, "steps": 100}


def vector(params):
    return np.append(params.intercept, params.coef)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, LBFGS], ids=["descent", "lbfgs"])
def test_reaches_the_optimum(dtype, options):
    run = jl.train(X.astype(dtype), Y, **options)
    assert run.converged and not run.diverged and repr(run).endswith("converged)")
    assert isinstance(run.params.coef, np.ndarray) and run.params.coef.dtype == dtype
    assert_allclose(vector(run.params), OPTIMUM.params, atol=1e-2 * OPTIMUM.bse.min())
    assert_allclose([run.losses[0], run.objective], [200 * np.log(2), -OPTIMUM.llf], rtol=1e-6)


def exact_decrement(params, X, y):
    slope = vector(jl.analytic_gradient(params, X, y))
    return np.sqrt(slope @ np.linalg.solve(jl.analytic_hessian(params, X, y), slope))


def test_the_loop_is_the_hand_derived_update():
    params, losses = jl.Params(np.zeros(3), 0.0), []
    for _ in range(5):
        losses.append(jl.negative_log_likelihood(params, X, Y))
        params = jl.gradient_step(params, X, Y, learning_rate=0.01)
    decrement = exact_decrement(params, X, Y)
    for gradient in ("analytic", "autodiff"):
        run = jl.train(X, Y, learning_rate=0.01, steps=5, gradient=gradient)
        chex.assert_trees_all_close(run[:2], (params, np.array(losses)), rtol=1e-12)
        assert_allclose(run.decrement, decrement, rtol=1e-6)
        assert not run.converged


@pytest.mark.parametrize("seed", range(6))
def test_the_decrement_sees_the_flat_directions_of_a_polynomial(seed):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 70, 2000)
    y = rng.random(2000) < jl.sigmoid(((age - 45) / 15) ** 2 - 1)
    X = np.column_stack([age, age**2, age**3, rng.normal(size=(2000, 5))])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    run = jl.train(X, y, steps=300)
    assert_allclose(run.decrement, exact_decrement(run.params, X, y), rtol=1e-3)


def test_the_decrement_sees_the_gap_between_nearly_equal_columns():
    rng = np.random.default_rng(0)
    X, gap = rng.normal(size=(1000, 10)), rng.normal(size=1000)
    X[:, 1] = X[:, 0] + 1e-5 * gap
    y = rng.random(1000) < jl.sigmoid(X[:, 0] + 2 * gap)
    run = jl.train(X, y, steps=3)
    assert_allclose(run.decrement, exact_decrement(run.params, X, y), rtol=1e-2)


def test_weights_offset_ridge_and_no_intercept():
    weights, offset = np.random.default_rng(0).uniform(0, 2, (2, 200))
    l2, given = np.array([0.0, 3.0, 50.0]), {"weights": weights, "offset": offset}
    run = jl.train(X, Y, l2=l2, intercept=False, gradient="analytic", **given, **LBFGS)
    assert run.converged and run.params.intercept == 0
    slope = jl.analytic_gradient(run.params, X, Y, **given).coef
    assert_allclose(slope, -l2 * run.params.coef, atol=1e-6)


@pytest.mark.parametrize("gradient", ["analytic", "autodiff"])
def test_softmax_matches_scikit_learn(gradient):
    X, y, _ = jl.datasets.correlated(200, 3, 0.3, n_classes=3)
    run = jl.train(X, y, n_classes=3, l2=2.0, gradient=gradient)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, np.full(200, 0.5))
    assert run.converged
    chex.assert_trees_all_close(tuple(run.params), (peer.coef_, peer.intercept_), atol=1e-5)


def test_the_default_rate_never_raises_the_loss():
    rng = np.random.default_rng(0)
    for _ in range(30):
        raw = (rng.standard_t(2, X.shape) + rng.choice([0, 100], 3)) * 10 ** rng.uniform(-6, 6, 3)
        run = jl.train(raw, Y, l2=rng.choice([0, 1e4]))
        assert np.diff(run.losses).max() < 1e-12 * run.losses[0] and run.objective < run.losses[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stall_behind_a_flat_loss_curve_is_reported(dtype):
    for shift in (1e3, 1e6):
        run = jl.train((X + shift).astype(dtype), Y)
        assert_allclose(run.losses[-1], run.losses[-100], rtol=1e-3)
        assert not run.converged and not run.diverged and "NOT CONVERGED" in repr(run)


def test_tiny_weights_do_not_fake_convergence():
    plain, tiny = (jl.train(X, Y, weights=w, steps=3) for w in (1.0, 1e-20))
    assert not tiny.converged
    assert_allclose(tiny.decrement, plain.decrement)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_separated_data_never_converges_and_dependent_columns_do(dtype):
    rounded = X.round()
    margin = rounded[:, 0] + rounded[:, 1]
    quasi = np.where(margin == 0, Y, margin > 0)
    for labels in (quasi, margin > 0, np.ones(200)):
        assert not jl.train(rounded.astype(dtype), labels, **LBFGS).converged
    for extra in (X[:, 0] - X[:, 1], np.zeros(200), np.full(200, 0.7)):
        assert jl.train(np.column_stack([X[:, :2], extra]).astype(dtype), Y, **LBFGS).converged


def test_vmap_over_rates_tells_slow_right_and_wild_apart():
    rates = jnp.array([1e-6, 1e-2, 10.0, 1e38])
    runs = jax.vmap(lambda rate: jl.train(X, Y, learning_rate=rate))(rates)
    assert runs.converged.tolist() == [False, True, False, False]
    assert runs.diverged.tolist() == [False, False, True, True]
    assert "1 converged, 2 diverged" in repr(runs)
    assert "DIVERGED" in repr(jax.tree.map(lambda leaf: leaf[2], runs))


@pytest.mark.slow
def test_vmap_over_keys_starts_data_and_a_built_optimizer():
    def run(key, start, X, rate):
        return jl.train(
            X, Y, optimizer=optax.adam(rate), init=start, batch_size=32, key=key, steps=20
        )

    keys, starts = jax.random.split(jax.random.key(0)), jl.Params(jnp.eye(2, 3), jnp.arange(2.0))
    batch = (keys, starts, jnp.stack([X, -X]), jnp.array([0.1, 0.01]))
    together, alone = jax.vmap(run)(*batch), run(*jax.tree.map(lambda a: a[1], batch))
    chex.assert_trees_all_close(jax.tree.map(lambda a: a[1], together)[:3], alone[:3], rtol=1e-4)


def test_an_epoch_of_minibatches_sees_each_row_once():
    start = jl.Params(np.ones(3), 0.0)
    run = jl.train(X, Y, init=start, learning_rate=0, batch_size=50, steps=8, key=jax.random.key(0))
    epochs = run.losses.reshape(2, 4)
    assert_allclose(epochs.mean(axis=1), jl.negative_log_likelihood(start, X, Y))
    assert len(np.unique(epochs)) == 8


def test_sparse_minibatches_match_dense_at_the_default_rate():
    dense = np.where(np.abs(X) < 0.7, 0, X)
    runs = [
        jl.train(matrix, Y, batch_size=4, key=jax.random.key(1))
        for matrix in (dense, scipy.sparse.coo_array(dense))
    ]
    chex.assert_trees_all_close(runs[0][:3], runs[1][:3], rtol=1e-9)
    assert_allclose(runs[0].decrement, runs[1].decrement, rtol=1e-6)
    assert runs[0].objective < 0.8 * 200 * np.log(2)


def by_hand(optimizer, steps):
    """The parameters and state after optax's own loop."""
    with jax.enable_x64(True):
        params = jl.Params(jnp.zeros(3), jnp.zeros(()))
        state = optimizer.init(params)
        for _ in range(steps):
            updates, state = optimizer.update(jl.analytic_gradient(params, X, Y), state, params)
            params = optax.apply_updates(params, updates)
        return jax.device_get((params, state))


SCHEDULE_FREE = optax.contrib.schedule_free_adamw(0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": optax.contrib.schedule_free_adamw, "learning_rate": 0.1},
        {"optimizer": optax.chain(optax.clip(1e9), SCHEDULE_FREE)},
        {"optimizer": optax.flatten(SCHEDULE_FREE)},
        {"optimizer": optax.partition(dict.fromkeys("ab", SCHEDULE_FREE), jl.Params("a", "b"))},
    ],
    ids=["function", "chain", "flatten", "partition"],
)
def test_a_schedule_free_optimizer_gives_its_evaluation_point(options):
    iterate, state = by_hand(SCHEDULE_FREE, 8)
    expected = optax.contrib.schedule_free_eval_params(state, iterate)
    assert abs(vector(expected) - vector(iterate)).min() > 1e-3
    run = jl.train(X, Y, steps=8, **options)
    assert_allclose(vector(run.params), vector(expected), rtol=1e-9)
    assert_allclose(run.objective, jl.negative_log_likelihood(run.params, X, Y))
    assert_allclose(run.decrement, exact_decrement(run.params, X, Y), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", [None, optax.adam])
def test_a_schedule_sets_the_rate_of_each_step(optimizer):
    schedule = optax.linear_schedule(0.02, 0.001, 4)
    expected, _ = by_hand((optimizer or optax.sgd)(schedule), 6)
    options = {"optimizer": optimizer, "learning_rate": schedule, "steps": 6}
    assert_allclose(vector(jl.train(X, Y, **options).params), vector(expected), rtol=1e-6)
    assert jl.train(X.astype(np.float32), Y, **options).params.coef.dtype == np.float32


def test_the_rate_can_be_differentiated():
    def final_loss(rate):
        return jl.train(X, Y, learning_rate=rate, steps=5).objective

    expected = (final_loss(0.01 + 1e-7) - final_loss(0.01 - 1e-7)) / 2e-7
    assert_allclose(jax.grad(final_loss)(0.01), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": "manual"}, '"autodiff" or "analytic"'),
        ({"steps": 2.5}, "steps must be"),
        ({"batch_size": 10}, "pass a key"),
        ({"learning_rate": [0.1, 0.2]}, "vmap"),
        ({"learning_rate": lambda step: -0.1}, "learning_rate is -0.1"),
        ({"optimizer": optax.adam}, "needs a learning_rate"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "already has its learning rate"),
        ({"init": jl.Params(np.zeros(2), 0.0)}, r"coef of shape \(3,\)"),
        ({"weights": -1}, r"weights\[0\] is -1"),
        ({"l2": -1.0}, "l2 is -1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jl.train(X, Y, **options)

"""Covariances: against R, and against the mathematics."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.stats
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from spector_data import FRAME, GROUPS, WEIGHTS, X, Y

import jaxlogit as jl

# R 4.5.3 and sandwich 3.1.3: vcov, vcovHC, and vcovCL(type = "HC0"); without and with WEIGHTS.
R_ERRORS = {
    "model": [
        [4.931324213, 1.262941076, 0.1415542057, 1.064564254],
        [3.231158478, 0.8348514163, 0.09570653947, 0.7437903684],
    ],
    "HC0": [
        [5.19758541, 1.267545982, 0.1179222677, 0.9644192096],
        [5.106274881, 1.152140865, 0.1337420209, 1.102195021],
    ],
    "HC1": [
        [5.556452527, 1.355063653, 0.1260642069, 1.031007503],
        [5.458837464, 1.231690393, 0.1429762344, 1.178296041],
    ],
    "HC2": [
        [5.61458357, 1.398442895, 0.1342895934, 1.035939805],
        [5.722597893, 1.303555768, 0.155529077, 1.219450365],
    ],
    "HC3": [
        [6.082553285, 1.55175762, 0.1538846112, 1.116391342],
        [6.435007341, 1.480938663, 0.1820196901, 1.354517364],
    ],
    "cluster": [
        [5.090074157, 1.154772969, 0.1070874957, 1.082304416],
        [4.624014565, 0.9998074038, 0.1271965335, 1.159011913],
    ],
}
KINDS = list(R_ERRORS)


@pytest.fixture(scope="module")
def fit():
    return jl.fit(X, Y)


def infer(fit, X, y, cov, groups=GROUPS, **rows):
    return jl.infer(fit, X, y, cov=cov, clusters=groups if cov == "cluster" else None, **rows)


def like(fit, dtype):
    """As JAX arrays, with no second fit to compile."""
    return jax.tree.map(
        lambda a: jnp.asarray(a, dtype if a.dtype.kind == "f" else None),
        jax.tree.map(np.asarray, fit),
    )


@pytest.mark.parametrize("cov", KINDS)
def test_errors_match_r(fit, cov):
    assert_allclose(infer(fit, X, Y, cov).se, R_ERRORS[cov][0], rtol=1e-8)
    weighted = jl.fit(X, Y, weights=WEIGHTS)
    assert_allclose(infer(weighted, X, Y, cov, weights=WEIGHTS).se, R_ERRORS[cov][1], rtol=1e-8)


def test_derived_values(fit):
    found = jl.infer(fit, X, Y)
    normal = scipy.stats.norm(found.estimate, found.se)
    assert_allclose(found.cov, np.linalg.inv(jl.analytic_hessian(fit.params, X, Y)), rtol=1e-8)
    assert_allclose(found.conf_int(0.9).T, normal.interval(0.9))
    assert_allclose(found.p_value, 2 * np.minimum(normal.cdf(0), normal.sf(0)))
    assert found.names == ("intercept", "x0", "x1", "x2")
    assert re.search(r"x0 +2.8261 +1.2629 +2.24 +0.0252", repr(found))
    with pytest.raises(ValueError, match="level"):
        found.conf_int(95)


@pytest.mark.parametrize("cov", KINDS)
def test_aliased_columns_and_rows_of_no_weight_change_nothing(cov):
    padded = np.vstack([X, np.full((40, 3), 1e12)])
    padded = np.column_stack([padded[:, :2], padded[:, 0] - padded[:, 1], padded[:, 2]])
    y, weights, groups = np.r_[Y, np.ones(40)], np.r_[WEIGHTS, np.zeros(40)], np.r_[GROUPS, 9:49]
    with pytest.warns(UserWarning, match="Aliased"):
        fit = jl.fit(padded, y, weights=weights)
    found = infer(fit, padded, y, cov, groups, weights=weights)
    assert_allclose(found.se, np.insert(R_ERRORS[cov][1], 3, np.nan), rtol=1e-8)
    assert np.isnan([found.estimate[3], found.p_value[3], *found.cov[3]]).all()


@pytest.mark.parametrize("cov", ["model", "HC1", "HC3"])
def test_without_intercept(cov):
    ones = np.column_stack([np.ones(32), X])
    found = infer(jl.fit(ones, Y, intercept=False), ones, Y, cov)
    assert_allclose(found.se, [np.nan, *R_ERRORS[cov][0]], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_weights(scale):
    weights = WEIGHTS * scale
    fit = jl.fit(X, Y, weights=weights)
    found = jl.infer(fit, X, Y, weights=weights, cov="model")
    assert_allclose(found.se * scale**0.5, R_ERRORS["model"][1], rtol=1e-8)
    assert_allclose(infer(fit, X, Y, "HC3", weights=weights).se, R_ERRORS["HC3"][1], rtol=1e-8)


@pytest.mark.parametrize(
    "labels",
    [
        [f"school {g}" for g in GROUPS],
        [g if g % 2 else str(g) for g in GROUPS.tolist()],
        10**18 - GROUPS,
        pd.Series(GROUPS, dtype="category"),
        GROUPS.astype("datetime64[D]"),
    ],
)
def test_cluster_labels_of_any_kind(fit, labels):
    assert_allclose(infer(fit, X, Y, "cluster", labels).se, R_ERRORS["cluster"][0], rtol=1e-8)


@pytest.mark.parametrize("cov", ["model", "HC3", "cluster"])
def test_sparse(fit, cov):
    assert_allclose(infer(fit, scipy.sparse.csr_array(X), Y, cov).se, R_ERRORS[cov][0], rtol=1e-8)


def test_many_blocks_match_the_textbook_formulas():
    x, y, _ = jl.datasets.correlated(40_000, 30, 0.9)
    groups = np.random.default_rng(0).integers(5000, size=len(y))
    fit, z = jl.fit(x, y, tol=1e-8), np.column_stack([np.ones(len(y)), x])
    p = jl.predict_proba(fit.params, x)
    bread = np.linalg.inv(z.T * (p * (1 - p)) @ z)
    sums = pd.DataFrame(z * (y - p)[:, None]).groupby(groups).sum().to_numpy() @ bread
    expected = sums.T @ sums * len(sums) / (len(sums) - 1)
    assert_allclose(infer(fit, x, y, "cluster", groups).cov, expected, atol=1e-11)
    assert_allclose(
        jl.influence(fit, x, y).leverage, p * (1 - p) * (z @ bread * z).sum(1), rtol=1e-7
    )


def ill_conditioned(name, dtype):
    rng = np.random.default_rng(1)
    t = rng.integers(-15, 16, 500)
    columns = {
        "year squared": [2000.0 + t, (2000.0 + t) ** 2],
        "year cubed": [2000.0 + t, (2000.0 + t) ** 2, (2000.0 + t) ** 3],
        "timestamps": [1.7e9 + 1024.0 * t, 1e-8 * rng.normal(size=500)],
    }[name]
    y = rng.random(500) < jl.sigmoid(t / 10 - (t / 12) ** 2)
    return np.column_stack(columns).astype(dtype), y


def errors_by_qr(x, y):
    """From a fit on orthonormal columns, mapped back."""
    centre = x.astype(float).mean(axis=0)
    q, r = np.linalg.qr(x - centre)
    covariance = np.linalg.inv(jl.analytic_hessian(jl.fit(q, y).params, q, y))
    slopes = np.column_stack([np.zeros(len(r)), np.linalg.inv(r)])
    back = np.vstack([np.eye(len(r) + 1)[0] - centre @ slopes, slopes])
    return np.linalg.norm(back @ np.linalg.cholesky(covariance), axis=1)


@pytest.mark.parametrize(
    ("name", "dtype", "rtol"),
    [
        ("year squared", "float64", 1e-8),
        ("year cubed", "float64", 1e-6),
        ("timestamps", "float64", 1e-8),
        ("year squared", "float32", 1e-4),
        ("timestamps", "float32", 1e-4),
    ],
)
def test_raw_columns(name, dtype, rtol):
    x, y = ill_conditioned(name, dtype)
    found = jl.infer(jl.fit(x, y), x, y)
    assert found.se.dtype == dtype
    assert_allclose(found.se, errors_by_qr(x, y), rtol=rtol)


def test_raw_columns_in_float32_under_jit():
    errors = jax.jit(lambda fit, x, y: jl.infer(fit, x, y).se)
    for name in ("year squared", "timestamps"):
        x, y = ill_conditioned(name, "float32")
        assert_allclose(errors(jl.fit(x, y), x, y), errors_by_qr(x, y), rtol=2e-3)
    # Independent in float64, but rounding to float32 leaves nothing of the difference.
    x, y = ill_conditioned("year squared", "float64")
    x[:, 1] = x[:, 0] + 1e-5 * np.sin(np.arange(500))
    assert np.isnan(errors(jl.fit(x, y), x, y)).all()


def test_errors_whose_squares_overflow_float32():
    x = (X * 1e-20).astype(np.float32)
    assert_allclose(
        jl.infer(jl.fit(x, Y), x, Y).se[1:] * 1e-20, R_ERRORS["model"][0][1:], rtol=1e-5
    )


def test_multinomial_sandwich_matches_autodiff():
    labels = np.arange(32) * 5 % 3
    fit = jl.fit(X, labels, n_classes=3, weights=WEIGHTS)
    found = jl.infer(fit, X, labels, weights=WEIGHTS, cov="HC0")
    with jax.enable_x64(True):

        def losses(theta):
            eta = jnp.pad(
                np.column_stack([np.ones(32), X]) @ theta.reshape(2, 4).T, ((0, 0), (1, 0))
            )
            return -WEIGHTS * jax.nn.log_softmax(eta)[np.arange(32), labels]

        theta = found.estimate.ravel()
        scores = np.array(jax.jit(jax.jacfwd(losses))(theta))
        bread = np.linalg.inv(jax.jit(jax.hessian(lambda theta: losses(theta).sum()))(theta))
    assert_allclose(found.cov, bread @ scores.T @ scores @ bread, rtol=1e-7)
    alone = infer(fit, X, labels, "cluster", np.arange(32), weights=WEIGHTS)
    assert_allclose(alone.cov, found.cov * 32 / 31, rtol=1e-8)
    assert found.conf_int().shape == (2, 4, 2) and "2 vs 0: x1" in repr(found)
    assert found.wald_test("x0").df == 2
    assert jl.likelihood_ratio_test(fit, X, labels, weights=WEIGHTS, terms="x0").df == 2


def test_classes_with_no_rows():
    with pytest.warns(UserWarning, match="No rows"):
        gap, first = jl.fit(X, 2 * Y, n_classes=3), jl.fit(X, Y + 1, n_classes=3)
    assert_allclose(jl.infer(gap, X, 2 * Y).se, [[np.nan] * 4, R_ERRORS["model"][0]], rtol=1e-8)
    with pytest.raises(ValueError, match="class 0"):
        jl.infer(first, X, Y + 1)


@pytest.mark.parametrize(
    "change",
    [
        {"y": np.r_[1 - Y[0], Y[1:]]},
        {"y": Y[::-1]},
        {"y": np.zeros(32)},
        {"X": X[:, ::-1]},
        {"X": X + 0.1},
        {"X": X[:-1], "y": Y[:-1]},
        {"X": np.vstack([X, X]), "y": np.r_[Y, Y]},
        {"weights": 2.0},
        {"offset": 0.5},
    ],
)
def test_other_data_is_noticed(fit, change):
    with pytest.raises(ValueError, match="not the optimum of these data"):
        jl.infer(fit, **{"X": X, "y": Y} | change)


def test_the_order_of_rows_does_not_matter(fit):
    assert_allclose(jl.infer(fit, X[::-1], Y[::-1]).se, R_ERRORS["model"][0], rtol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": "hc4"}, "cov must be one of"),
        ({"cov": "cluster"}, "needs `clusters`"),
        ({"cov": "model", "clusters": GROUPS}, "would ignore"),
        ({"clusters": ["a", "b", " ", "c"] * 8}, r"\[2\] is missing"),
        ({"clusters": np.array(["a", np.nan] * 16)}, r"\[1\] is missing"),
        ({"clusters": pl.Series(["a", None] * 16)}, r"\[1\] is missing"),
        ({"clusters": np.ma.masked_equal(GROUPS, 7)}, r"\[1\] is missing"),
        ({"cov": "cluster", "clusters": GROUPS[1:]}, "one label for each row"),
        ({"cov": "cluster", "clusters": np.zeros(32)}, "only one label"),
        ({"cov": "cluster", "clusters": ["a", "b", np.nan] + ["c"] * 29}, r"\[2\] is missing"),
        ({"cov": "cluster", "clusters": pd.array(["a", None] * 16)}, r"\[1\] is missing"),
        ({"X": X[:, :2]}, "has 2 columns"),
        ({"X": np.where(X[3, 0] == X, np.nan, X)}, r"X\[3, 0\] is NaN"),
    ],
)
def test_bad_arguments(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.infer(fit, **{"X": X, "y": Y} | arguments)


def test_fits_that_are_refused():
    with pytest.raises(ValueError, match=r"penalised.*biases"):
        jl.infer(jl.fit(X, Y, l2=0.1), X, Y)
    batch = jl.fit_many(X, np.stack([Y, X[:, 0] > 3]))
    with pytest.raises(ValueError, match="batch"):
        jl.infer(batch, X, Y)
    with pytest.raises(ValueError, match="no optimum"):
        jl.infer(batch[1], X, X[:, 0] > 3)


@pytest.mark.parametrize(
    "check",
    [
        jl.infer,
        jl.fit_statistics,
        jl.influence,
        jl.profile_intervals,
        functools.partial(jl.likelihood_ratio_test, terms="GPA"),
    ],
)
def test_columns_are_found_by_name(check):
    frame = FRAME[["PSI", "GPA"]]
    fit = jl.fit(frame, Y)
    expected = check(fit, frame.to_numpy(), Y)
    for other in (FRAME.assign(note="text"), pl.DataFrame(FRAME.to_dict("list"))):
        chex.assert_trees_all_close(check(fit, other, Y), expected, rtol=1e-10)
    with pytest.raises(ValueError, match="lacks 'PSI'"):
        check(fit, FRAME[["GPA", "TUCE"]], Y)


def test_a_hypothesis_with_names_is_matched_by_name(fit):
    found = jl.infer(fit, X, Y)
    matrix = pd.DataFrame({"x2": [1], "x0": -1, "intercept": 0, "x1": 0})
    assert_allclose(found.wald_test(matrix=matrix), found.wald_test(matrix=[0, -1, 0, 1]))


def test_a_row_of_leverage_one():
    x, y = np.column_stack([X, np.arange(32) == 0]), np.r_[0.5, Y[1:]]
    fit = jl.fit(x, y)
    assert np.isnan(jl.influence(fit, x, y).cooks_distance).tolist() == [True] + [False] * 31
    with pytest.raises(ValueError, match="leverage is 1"):
        jl.infer(fit, x, y, cov="HC3")


@pytest.mark.slow
def test_jit_and_vmap(fit, jax_dtype):
    """A bad member gives NaN, and spoils no other."""
    weighted = jl.fit(X, Y, weights=WEIGHTS)
    members = [fit, weighted, fit, jl.fit(X, Y, l2=1e-9)]
    fits = like(jax.tree.map(lambda *parts: np.stack(parts), *members), jax_dtype)
    weights = np.stack([np.ones(32), WEIGHTS, WEIGHTS, np.ones(32)])

    @jax.jit
    def batch(fits, weights, groups):
        return jax.vmap(lambda fit, w: infer(fit, X, Y, "cluster", groups, weights=w))(
            fits, weights
        )

    for groups in (GROUPS, 100 - 3 * GROUPS):
        found = batch(fits, weights, groups)
        expected = R_ERRORS["cluster"] + [[np.nan] * 4] * 2
        assert_allclose(found.se, expected, rtol=1e-4 if jax_dtype == np.float32 else 1e-8)
    chex.assert_type(found.se, jax_dtype)
    chex.assert_shape([found.cov, found.conf_int()[..., [0, 1, 0, 1]]], (4, 4, 4))


@pytest.mark.slow
def test_checks_and_firth_under_jit():
    fit = jl.fit(X, Y, firth=True)

    def checks(fit, x):
        found = jl.infer(fit, x, Y, cov="HC2")
        test = found.wald_test([1, 2])
        return found.p_value, test.p_value, jl.fit_statistics(fit, x, Y), jl.influence(fit, x, Y)

    chex.assert_trees_all_close(jax.jit(checks)(fit, X), checks(fit, X), rtol=1e-3)


def test_jax_in_jax_out_with_no_compilation(fit, caplog):
    x = jax.device_put(X.astype(np.float32))
    jl.infer(fit, x, Y)
    with jax.log_compiles():
        found = jl.infer(fit, x, Y, cov="HC3")
        jl.fit_statistics(fit, X, Y), jl.influence(fit, X, Y)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(x)
    assert caplog.records  # so a compilation would have been seen
    assert isinstance(found.root, jax.Array) and isinstance(jl.infer(fit, X, Y).se, np.ndarray)
    assert_allclose(found.se, R_ERRORS["HC3"][0], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_rows(fit, axis_type):
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,), devices=jax.devices("cpu"))
    x, y, groups = jax.device_put((X, Y, GROUPS), NamedSharding(mesh, PartitionSpec("rows")))
    assert_allclose(infer(fit, x, y, "cluster", groups).se, R_ERRORS["cluster"][0], rtol=1e-5)
    null_deviance = jl.fit_statistics(fit, X, Y).null_deviance
    assert_allclose(jl.fit_statistics(fit, x, y).null_deviance, null_deviance, rtol=1e-5)

    def errors(x, y):
        return jl.infer(fit, x, y, cov="HC3").se, jl.influence(fit, x, y).leverage

    compiled = jax.jit(errors).lower(x, y).compile()
    assert "all-reduce" in compiled.as_text() and "all-gather" not in compiled.as_text()
    se, leverage = compiled(x, y)
    assert_allclose(se, R_ERRORS["HC3"][0], rtol=1e-4)
    assert_allclose(leverage, jl.influence(fit, X, Y).leverage, rtol=1e-4)

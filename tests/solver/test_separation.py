"""Separation is always diagnosed, and never falsely."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracles import assert_optimal, is_separated, labels_for, logistic_data, optimum, terms

import jaxlogit as jl

pytestmark = pytest.mark.filterwarnings("ignore:Aliased", "ignore:No rows have class")

ROWS, COLUMNS = 24, 3


def near_separation(seed):
    """Strong signals on few rows, with continuous, binary, tied or badly scaled columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((ROWS, COLUMNS))
    if seed % 4 == 1:
        X[:, 0] = rng.random(ROWS) < rng.uniform(0.1, 0.5)
    if seed % 4 == 2:
        X = rng.integers(-2, 3, X.shape).astype(float)
    y = labels_for(rng, X @ rng.standard_normal(COLUMNS) * rng.choice([0.5, 2, 5]))
    if seed % 4 == 3:
        X = (X + rng.uniform(-20, 20, COLUMNS)) * 10.0 ** rng.integers(-2, 4, COLUMNS)
    return X.astype(np.float32).astype(float), y


@pytest.fixture(scope="module")
def thousand():
    X, y = map(np.stack, zip(*map(near_separation, range(1000)), strict=True))
    separated = np.array([is_separated(*pair) for pair in zip(X, y, strict=True)])
    assert 200 < separated.sum() < 800
    return X, y, separated


def status_of(X, y, **options):
    try:
        return jl.fit(X, y, **options).status
    except jl.SeparationError:
        return jl.Status.SEPARATED


def test_eager_verdicts_match_a_linear_programme(thousand):
    X, y, separated = thousand
    statuses = [status_of(*pair) for pair in zip(X, y, strict=True)]
    np.testing.assert_array_equal(statuses, separated.astype(int))


@pytest.mark.slow
def test_traced_verdicts_match_a_linear_programme(thousand, jax_dtype):
    X, y, separated = thousand
    fits = jax.jit(jax.vmap(jl.fit))(X.astype(jax_dtype), y.astype(jax_dtype))
    for index in np.flatnonzero(fits.status != separated):
        # Giving up is right only where the optimum's curvature is below float32's rounding.
        assert jax_dtype == np.float32 and fits.status[index] == jl.Status.NOT_CONVERGED
        assert not separated[index]
        logit_variances = (optimum(X[index], y[index])[1][1:] * X[index].std(axis=0)) ** 2
        assert logit_variances.max() > 1 / np.finfo(np.float32).eps
    assert np.isnan(fits.coef[separated]).all()
    for index in np.flatnonzero(~separated)[:100]:
        assert_optimal(fits[index], X[index], y[index])


def test_multinomial_verdicts_match_a_linear_programme():
    verdicts = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = rng.integers(-2, 3, (30, 2)) if seed % 2 else rng.standard_normal((30, 2))
        y = np.argmax(2 * X @ rng.standard_normal((2, 3)) + rng.gumbel(size=(30, 3)), axis=1)
        y[:3] = range(3)
        if seed % 3 == 0:
            y[:3] = y[3:6]
        classes, y = np.unique(y, return_inverse=True)
        verdicts.append(is_separated(X, y, len(classes)))
        assert status_of(X, y, n_classes=len(classes)) == verdicts[-1], seed
    assert 5 < sum(verdicts) < 95


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_error_names_the_column_and_the_way_out(dtype):
    X, y = logistic_data(0, n=500)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(rare=0.0)
    frame.loc[np.flatnonzero(y == 1)[:3], "rare"] = 1
    with pytest.raises(jl.SeparationError, match=r"column 'rare':.*firth=True or l2") as error:
        jl.fit(frame.astype(dtype), y)
    assert error.value.columns == (3,)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_only_unpenalised_columns_can_separate(penalty):
    X, y = logistic_data(1)
    X[:, 2] = y * (np.arange(len(y)) < 20)
    traced = jax.jit(lambda strengths: jl.fit(X, y, **{penalty: strengths}).status)
    for strengths, expected in (
        ([1.0, 1, 0], jl.Status.SEPARATED),
        ([0.0, 0, 1], jl.Status.CONVERGED),
    ):
        assert status_of(X, y, **{penalty: np.array(strengths)}) == expected
        assert traced(np.array(strengths)) == expected


def test_one_class():
    X, _ = logistic_data(2, n=50)
    with pytest.raises(jl.SeparationError, match="one class"):
        jl.fit(X, np.ones(50), l2=1.0)
    assert jl.fit(X, np.ones(50), intercept=False).intercept == 0
    assert np.isfinite(terms(jl.fit(X, np.ones(50), firth=True))).all()


def test_a_proportion_counts_for_both_labels_and_a_zero_weight_for_neither():
    x = np.array([-2.0, -1, 1, 2])
    assert status_of(x, [0, 0.5, 0.5, 1]) == jl.Status.CONVERGED
    assert status_of(x, [0, 0.5, 1, 1]) == jl.Status.SEPARATED
    assert status_of(x, [0, 1, 0, 1], weights=[1, 0, 1, 1]) == jl.Status.SEPARATED


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_the_slightest_overlap_is_no_separation(gap):
    x = np.r_[np.linspace(-1, -0.1, 10), gap, -gap, np.linspace(0.1, 1, 10)]
    y = np.arange(22) > 10
    assert_optimal(jl.fit(x, y), x[:, None], y)
    assert status_of(np.sort(x), y) == jl.Status.SEPARATED


@pytest.mark.slow
def test_firth_adds_a_half_to_each_cell_of_a_table():
    x, y = np.repeat([0, 0, 1], [5, 5, 6]), np.repeat([1, 0, 1], [5, 5, 6])
    with pytest.raises(jl.SeparationError):
        jl.fit(x, y)
    expected = [0, np.log(13)]
    np.testing.assert_allclose(terms(jl.fit(x, y, firth=True)), expected, atol=1e-9)
    grouped = jl.fit([0, 1], [0.5, 1], weights=[10, 6], firth=True)
    np.testing.assert_allclose(terms(grouped), expected, atol=1e-9)
    traced = jax.jit(lambda x, y: jl.fit(x, y, firth=True))(x, y)
    np.testing.assert_allclose(terms(traced), expected, atol=5e-3)

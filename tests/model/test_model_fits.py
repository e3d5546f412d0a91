"""The model functions take a Fit, or a batch of them."""

import functools

import chex
import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import jaxlogit as jl

PREDICTIONS = [jl.logits, jl.predict_proba, jl.predict]
SUMS = [
    jl.negative_log_likelihood,
    jl.analytic_gradient,
    jl.analytic_hessian,
    functools.partial(jl.gradient_step, learning_rate=0.1),
]


@pytest.fixture(scope="module", params=[None, 3], ids=["binary", "softmax"])
def problem(request):
    """Three members, columns and classes, so that no shape tells the axes apart."""
    X, y, _ = jl.datasets.correlated(60, 3, 0.3, n_classes=request.param)
    return jl.fit_many(X, y, l2=[[1.0], [5.0], [25.0]], n_classes=request.param), X, y


@pytest.mark.parametrize("function", PREDICTIONS + SUMS)
def test_a_batch_gives_its_members_results(problem, function):
    fits, X, y = problem
    data = (X, y) if function in SUMS else (X,)
    each = [function(fits[i].params, *data) for i in range(3)]
    expected = jax.tree.map(lambda *parts: np.stack(parts), *each)
    chex.assert_trees_all_equal(function(fits[1], *data), each[1])
    chex.assert_trees_all_equal(function(fits, *data), expected, strict=True)
    with jax.enable_x64(True):
        chex.assert_trees_all_close(jax.jit(function)(fits, *data), expected, rtol=1e-9, atol=1e-12)


def test_shapes_of_a_batch(problem):
    fits, X, _ = problem
    expected = jl.predict_proba(fits, X)
    grid = np.array([[0, 1], [2, 0]])
    assert_allclose(jl.predict_proba(fits[grid], X), expected[grid])
    assert_allclose(jl.predict_proba(fits, X[5]), expected[:, 5])
    assert_allclose(jl.predict_proba(fits, scipy.sparse.csr_array(X)), expected)
    assert_allclose(jax.vmap(jl.predict_proba)(fits, np.stack([X] * 3)), expected, rtol=1e-4)
    with pytest.raises(ValueError, match="shares one matrix"):
        jl.predict_proba(fits, np.stack([X] * 3))
    with pytest.raises(ValueError, match="pass the Fit itself"):
        jl.predict_proba(fits.params, X)
    with pytest.raises(ValueError, match="empty batch"):
        jl.predict_proba(fits[:0], X)
    with pytest.raises(ValueError, match=r"`init\[0\]`"):
        jl.fit(X, X[:, 0] > 0, init=fits)


def test_a_failed_member_spoils_no_other_and_names_count():
    X, y, _ = jl.datasets.correlated(60, 3, 0.3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fits = jl.fit_many(frame, np.stack([y, np.ones(60)]), l2=1.0)
    labels = jl.predict(fits, frame[["b", "c", "a"]])
    assert labels.tolist() == [jl.predict(fits[0], X).tolist(), [-1] * 60]
    with pytest.raises(ValueError, match="NaN logits"):
        jl.predict(fits[1], frame)
    with pytest.raises(ValueError, match=r"\(column 'b'\) is NaN"):
        jl.predict(fits, frame.assign(b=np.nan))

"""What has names is matched by name, and parameters with names are still plain pairs."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl

X, Y, _ = jl.datasets.correlated(120, 3, 0.3)
NAMES = ("a", "b", "c")
FRAME = pd.DataFrame(X, columns=NAMES)
CYCLED = FRAME[["b", "c", "a"]]  # not a swap, which would be its own inverse
FIT = jl.fit(FRAME, Y, l2=5.0)
PLAIN = jl.Params(FIT.coef, FIT.intercept)
PENALTY = {"c": 9.0, "a": 0.5, "b": 2.0}
IN_ORDER = [0.5, 2.0, 9.0]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("model", [FIT, FIT.params], ids=["fit", "params"])
def test_columns_are_picked_by_name(library, model):
    frame = library({"id": ["text"] * 120, **CYCLED.to_dict("list")})
    for function in (jl.logits, jl.predict_proba, jl.predict):
        assert_allclose(function(model, frame), function(PLAIN, X))
    for function in (jl.log_likelihood, jl.analytic_hessian):
        assert_allclose(function(model, frame, Y), function(PLAIN, X, Y))
    step = jl.gradient_step(model, frame, Y, learning_rate=0.1)
    assert step.names == NAMES
    assert_allclose(step.coef, jl.gradient_step(PLAIN, X, Y, learning_rate=0.1).coef)


def test_both_gradients_follow_the_names():
    expected = jl.analytic_gradient(PLAIN, X, Y).coef
    automatic = jax.grad(jl.negative_log_likelihood)
    for gradient in (
        jl.analytic_gradient(FIT, CYCLED, Y),
        automatic(FIT.params, CYCLED, Y),
        jax.jit(lambda params: automatic(params, CYCLED, Y))(FIT.params),
    ):
        assert gradient.names == NAMES
        assert_allclose(gradient.coef, expected, rtol=1e-4)
    report = jl.compare_gradients(FIT, CYCLED, Y)
    assert report.names == ("intercept", *NAMES)
    assert_allclose(report.gradients["jax.grad"][1:], expected)


def test_compiled_code_lends_no_names():
    rows = jnp.asarray(X)
    for params in (FIT.params, PLAIN, FIT.params):
        assert jl.analytic_gradient(params, rows, Y).names == params.names


def test_without_names_on_either_side_position_counts():
    assert_allclose(jl.logits(PLAIN, CYCLED), jl.logits(FIT, CYCLED.to_numpy()))
    assert_allclose(jl.logits(FIT, pd.Series(X[0])), jl.logits(PLAIN, X[0]))


def test_a_series_as_a_row_as_a_column_and_as_coefficients():
    assert_allclose(jl.logits(FIT, CYCLED.iloc[0]), jl.logits(PLAIN, X[0]))
    labelled = jl.Params(pd.Series(FIT.coef, NAMES), FIT.intercept)
    assert_allclose(jl.logits(labelled, CYCLED), jl.logits(PLAIN, X))
    numbered = pd.DataFrame(X[:, :1])[::-1]  # its index has a 0, like its columns
    assert_allclose(jl.logits(jl.Params([2.0], 0.0, names=[0]), numbered[0]), 2 * X[::-1, 0])
    with pytest.raises(ValueError, match=r"X lacks 'a'.*it has 'b'"):
        jl.logits(jl.Params([2.0], 0.0, names=["a"]), FRAME["b"])


def test_a_model_of_no_columns_keeps_the_rows():
    assert jl.logits(jl.Params([], 2.0, names=[]), pl.DataFrame(X)).tolist() == [2] * 120


def test_missing_and_repeated_columns():
    with pytest.raises(ValueError, match=r"X lacks 'b'.*to_numpy"):
        jl.predict(FIT, FRAME.rename(columns={"b": "B"}))
    with pytest.raises(ValueError, match="several columns are called 'a'"):
        jl.predict(FIT, FRAME[["a", "b", "c", "a"]])
    with pytest.raises(ValueError, match="3 names for 2 columns"):
        jl.predict(FIT.params._replace(coef=FIT.coef[:2]), X[:, :2])
    twins = FRAME.set_axis(["a", "a", "c"], axis=1)
    assert_allclose(jl.logits(jl.fit(twins, Y, l2=5.0), twins), jl.logits(FIT, X))


FITTERS = {
    "fit": lambda X, **given: jl.fit(X, Y, **given),
    "fit_many": lambda X, **given: jl.fit_many(X, np.stack([Y, 1 - Y]), **given),
    "fit_path": lambda X, **given: jl.fit_path(X, Y, l2_grid=[1, 2], **given).fits,
    "cross_validate": lambda X, **given: (
        jl.cross_validate(None, X, Y, l2_grid=[1], folds=np.arange(120) % 2, **given).fit
    ),
    "bootstrap": lambda X, **given: jl.bootstrap(jax.random.key(0), X, Y, draws=2, **given).fits,
    "train": lambda X, **given: jl.train(X, Y, steps=3, **given),
}


@pytest.mark.parametrize("fitter", FITTERS)
@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_penalties_are_matched_by_name(fitter, kind):
    params = FITTERS[fitter](FRAME, l2=kind(PENALTY)).params
    assert params.names == NAMES
    assert_allclose(params.coef, FITTERS[fitter](X, l2=IN_ORDER).params.coef)


@pytest.mark.parametrize("fitter", FITTERS)
def test_a_penalty_with_mixed_keys_is_refused(fitter):
    with pytest.raises(ValueError, match="l2 mixes text keys with others, such as 2"):
        FITTERS[fitter](FRAME, l2={"a": 1, "b": 1, 2: 1})


def test_other_forms_of_penalty():
    assert_allclose(jl.fit(FRAME, Y, l1=PENALTY).coef, jl.fit(X, Y, l1=IN_ORDER).coef)
    assert_array_equal(jl.fit(FRAME, Y, l2=pd.Series(IN_ORDER)).l2, IN_ORDER)
    assert_array_equal(jl.fit(pd.DataFrame(X)[[1, 2, 0]], Y, l2=pd.Series([1, 2, 3])).l2, [2, 3, 1])
    stack = pd.DataFrame([PENALTY] * 2)
    for l2 in (stack, stack.to_dict("list")):
        assert_array_equal(jl.fit_many(FRAME, Y, l2=l2).l2, [IN_ORDER] * 2)
    assert_array_equal(jl.fit_many(FRAME, Y, l2=stack[["c"]]).l2, np.full((2, 3), 9))


@pytest.mark.parametrize(
    ("matrix", "l2", "message"),
    [
        (FRAME, {"a": 1, "b": 1}, "l2 lacks 'c'"),
        (FRAME, {}, "l2 lacks 'a', 'b', 'c'"),
        (FRAME, PENALTY | {"d": 1}, "X lacks 'd', which l2 has"),
        (FRAME, PENALTY | {"c": -1}, r"\(column 'c'\) is -1"),
        (X, PENALTY, "X has no column names"),
    ],
)
def test_penalties_that_do_not_match(matrix, l2, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(matrix, Y, l2=l2)


def test_a_start_is_matched_by_name():
    assert jl.fit(CYCLED, Y, l2=5.0, init=FIT).n_steps == jl.fit(X, Y, l2=5.0, init=PLAIN).n_steps
    start = jl.train(CYCLED, Y, init=FIT, steps=0).params
    assert start.names == ("b", "c", "a")
    assert_array_equal(start.coef, FIT.coef[[1, 2, 0]])
    with pytest.raises(ValueError, match=r"X lacks 'a'.*names=None"):
        jl.fit(FRAME.rename(columns={"a": "z"}), Y, init=FIT.params)


def test_the_last_iterate_has_names():
    with pytest.raises(jl.ConvergenceError) as caught:
        jl.fit(FRAME, Y, max_steps=1)
    assert caught.value.params.names == NAMES


def test_named_parameters_are_still_a_named_tuple():
    coef, intercept = params = FIT.params
    assert params._asdict() == {"coef": coef, "intercept": intercept}
    assert params._replace(intercept=0.0).names == NAMES
    assert pickle.loads(pickle.dumps(params)).names == NAMES
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
    assert paths == [".coef", ".intercept"]


def test_named_parameters_mix_with_hand_made_ones():
    params = FIT.params
    chex.assert_trees_all_equal(params, PLAIN)
    assert jax.tree.map(np.subtract, params, PLAIN).names == NAMES
    doubled = jax.lax.fori_loop(0, 1, lambda _, p: jl.Params(2 * p.coef, p.intercept), params)
    assert_allclose(doubled.coef, 2 * FIT.coef, rtol=1e-6)
    optimizer = optax.sgd(1.0, momentum=0.9)
    updates, _ = optimizer.update(PLAIN, optimizer.init(params))
    moved = optax.apply_updates(params, updates)
    assert moved.names == NAMES
    assert_allclose(moved.coef, 0, atol=1e-6)
    with pytest.raises(ValueError, match="names="):
        jax.tree.map(np.add, params, jl.fit(CYCLED, Y).params)


def test_processes_must_agree_on_the_columns(monkeypatch):
    said = []
    monkeypatch.setattr("jaxlogit._shard.share_text", lambda text: said.append(text) or [text])
    jl.shard_rows(FRAME, Y)
    other_process = iter(said)
    monkeypatch.setattr("jaxlogit._shard.share_text", lambda text: [next(other_process), text])
    with pytest.raises(ValueError, match="names or the order"):
        jl.shard_rows(CYCLED, Y)

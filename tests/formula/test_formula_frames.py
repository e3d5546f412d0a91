"""Every kind of frame and column gives one model, which keeps its own copy of the data."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula_cases import COEF, X, Y, coef, people, refused
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxlogit as jl


@pytest.fixture
def frame():
    return people()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", [datetime.date, datetime.datetime])
def test_dates(make, kind):
    table = make({"day": [kind(2020 + x, 1, 1) for x in X], "y": Y})
    with refused("day holds dates", "2020-01-01", "`pd.to_datetime(day).dt.year`", "`C(day)`"):
        jl.fit_formula("y ~ day", table)
    for term in ("C(day)", "I(pd.to_datetime(day).dt.year - 2020)"):
        assert_allclose(coef(f"y ~ {term}", table), COEF)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        dict,
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pa.table(columns | {"g": pa.array(columns["g"]).dictionary_encode()}),
        lambda columns: pd.DataFrame(columns).assign(a=0, b=0).rename(columns={"b": "a"}),
    ],
)
def test_every_kind_of_frame(frame, convert):
    columns = frame.to_dict("list")
    columns["age"][0] = columns["g"][1] = columns["u"][2] = None
    formula, table = "y ~ age * g + I(~u) + cr(z, df=3, constraints='center')", convert(columns)
    model, expected = (jl.fit_formula(formula, t) for t in (table, pd.DataFrame(columns)))
    assert model.n_dropped == 3
    assert_frame_equal(model.odds_ratios(), expected.odds_ratios())
    assert_frame_equal(model.predict(table).dropna(), expected.predict())


def test_an_ordered_arrow_dictionary_keeps_its_order():
    g = pd.Categorical(np.where(X, "a", "b"), ["b", "a"], ordered=True)
    assert_allclose(coef("y ~ g", pa.table(pd.DataFrame({"g": g, "y": Y}))), COEF)


def test_the_model_does_not_share_the_callers_data(frame):
    options = {"weights": "age", "offset": "z", "clusters": "age"}
    expected = jl.fit_formula("y ~ z", frame.copy(), **options).marginal_effects()
    model = jl.fit_formula("y ~ z", frame, **options)
    frame.loc[:99, ["y", "age", "z"]] = 1
    assert_frame_equal(model.marginal_effects(), expected)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_times_keep_their_zone(frame, convert):
    hours = frame["age"] % 24
    frame["t"] = pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, "h")
    assert_allclose(coef("y ~ t.dt.hour", convert(frame)), coef("y ~ I(age % 24)", frame))


def test_a_dict_keeps_the_order_of_levels_and_may_be_one_row():
    y = pl.Series(np.where(Y, "case", "control"), dtype=pl.Enum(["control", "case"]))
    model = jl.fit_formula("y ~ x", {"y": y, "x": X})
    assert_allclose(model.coef, COEF)
    assert_allclose(model.predict({"x": 1})["probability"], [0.75])


def test_long_identifiers_do_not_run_together(frame):
    small = jl.fit_formula("y ~ z", frame, clusters="age")
    frame["id"] = frame["age"].astype(np.uint64) + np.uint64(2**63)
    assert_allclose(jl.fit_formula("y ~ z", frame, clusters="id").inference.se, small.inference.se)
    frame["id"] = (frame["age"] + 2**60).astype("Int64").mask(frame.index == 0)
    with refused("lost their last digits"):
        jl.fit_formula("y ~ z", frame, clusters="id")
    with refused("lost their last digits"):
        jl.fit_formula("y ~ C(id)", frame)


def test_a_model_keeps_its_own_copy_of_the_callers_arrays(frame):
    cuts = np.array([40.0, 60.0])
    model = jl.fit_formula("y ~ np.digitize(age, cuts)", frame)
    cuts += 20
    assert_frame_equal(model.predict(frame), model.predict())


def test_times_become_numbers_only_in_a_stated_unit(frame):
    frame["t"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["age"], "D")
    for term in ("scale(t)", "poly(t, 2)", "t.astype(int)", "pd.to_numeric(t)"):
        with refused(term, "no fixed unit"):
            coef(f"y ~ {term}", frame)
    model = jl.fit_formula("y ~ scale((t - pd.Timestamp('2020-01-01')).dt.days)", frame)
    expected = jl.fit_formula("y ~ age", frame).predict()
    for unit in ("s", "ns"):
        assert_frame_equal(model.predict(frame.astype({"t": f"datetime64[{unit}]"})), expected)

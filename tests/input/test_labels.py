"""Labels of clusters and groups."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxlogit as jl
from jaxlogit._input.labels import as_codes

LABELS = ["b", "c", "a", "b"]
EVERY_ROW = np.ones(4, bool)
CONTAINERS = [list, np.array, pd.Series, pd.Categorical, pd.DataFrame, pl.Series, pa.array]


@pytest.mark.parametrize("container", CONTAINERS)
def test_codes_do_not_depend_on_the_container(container):
    codes, count = as_codes("groups", container(LABELS), EVERY_ROW)
    assert (codes.tolist(), count) == ([1, 2, 0, 1], 3)


def test_labels_of_mixed_types_stay_apart():
    assert as_codes("groups", [1, "1", 2, 1], EVERY_ROW)[0].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "labels",
    [
        *(["b", "c", gap, "b"] for gap in (None, np.nan, pd.NA, "", " ")),
        *(container(["b", "c", None, "b"]) for container in CONTAINERS[1:]),
        np.array(["b", "c", np.nan, "b"]),
        np.array([b"b", b"c", b"", b"b"]),
        np.array([1, 2, np.nan, 1]),
        np.array([1, 2, "NaT", 1], "M8[D]"),
        np.ma.masked_equal([1, 2, 9, 1], 9),
        pd.Series([2**60, 2**60 + 1, None, 2**60], dtype="Int64"),
        pa.chunked_array([[1, 2, None, 1]]).dictionary_encode(),
    ],
)
def test_a_missing_label_is_refused_unless_its_row_has_no_weight(labels):
    with pytest.raises(ValueError, match=r"groups\[2\] is missing"):
        as_codes("groups", labels, np.arange(4) > 0)
    codes, count = as_codes("groups", labels, np.arange(4) != 2)
    assert (codes.tolist(), count) == ([0, 1, 0, 0], 2)


def test_the_experiments_refuse_a_missing_label():
    X, y, _ = jl.datasets.correlated(60, 2, 0.3)
    labels, key = [*"abcdef" * 9, np.nan, *"abcde"], jax.random.key(0)
    with pytest.raises(ValueError, match=r"clusters\[54\] is missing"):
        jl.bootstrap(key, X, y, clusters=labels)
    with pytest.raises(ValueError, match=r"groups\[54\] is missing"):
        jl.cross_validate(key, X, y, groups=labels)

"""Input as users have it equals clean input, and bad input is named."""

import decimal
import subprocess
import sys
import tracemalloc

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl
from jaxlogit._input import as_data, as_penalty, check_values
from jaxlogit._request import family_for

# Small integers, which every dtype holds exactly.
X = np.random.default_rng(0).integers(0, 4, (60, 2)).astype(float)
Y = (np.random.default_rng(1).random(60) < 0.2 + X[:, 0] / 5).astype(float)
PARAMS = jl.Params([0.5, -0.25], 0.125)


class Tensor:
    """An array that offers nothing but DLPack."""

    def __init__(self, array, layout="torch.strided"):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
        self.dtype, self.layout = array.dtype, layout


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def spoiled(array, index, value):
    array = array.astype(object if value is None or value is pd.NA else float)
    array[index] = value
    return array


def split_entries(dense):
    """Integer CSR with unsorted columns, in which each entry is the sum of two."""
    n = len(dense)
    entries = np.column_stack([dense[:, ::-1] - 1, np.ones((n, 2))]).astype(int).ravel()
    return scipy.sparse.csr_matrix((entries, np.tile([1, 0, 1, 0], n), 4 * np.arange(n + 1)))


FLOAT64_KINDS = {
    "list": np.ndarray.tolist,
    "int8": lambda a: a.astype(np.int8),
    "big-endian": lambda a: a.astype(">f8"),
    "long double": lambda a: a.astype(np.longdouble),
    "decimal": np.vectorize(decimal.Decimal),
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a[::-1], 2, axis=0)[::-2],
    "read-only": read_only,
    "nothing masked": np.ma.masked_invalid,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda a: pd.DataFrame(a).convert_dtypes(),
    "pandas objects": lambda a: pd.DataFrame(a).astype(object),
    "pandas on Arrow": lambda a: pd.DataFrame(a).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "polars decimals": lambda a: pl.DataFrame(a).cast(pl.Decimal(scale=1)),
    "polars arrays": pl.Series,
    "Arrow table": lambda a: pl.DataFrame(a).to_arrow(),
    "Arrow batch": lambda a: pl.DataFrame(a).to_arrow().to_batches()[0],
    "narwhals": lambda a: nw.from_native(pl.DataFrame(a)),
    "DLPack": Tensor,
    "sparse": lambda a: scipy.sparse.coo_matrix(a.reshape(60, -1)),
}
FLOAT32_KINDS = {
    "float16": lambda a: a.astype(np.float16),
    "bfloat16": lambda a: a.astype(jnp.bfloat16),
    "pandas Float32": lambda a: pd.DataFrame(a).astype("Float32"),
    "DLPack bfloat16": lambda a: Tensor(
        jax.device_put(a.astype(jnp.bfloat16), jax.devices("cpu")[0])
    ),
}
KINDS = FLOAT64_KINDS | FLOAT32_KINDS


def gradient(X, y, **given):
    return jl.analytic_gradient(PARAMS, X, y, **given)


def validate(X, y, n_classes=None, **given):
    check_values(as_data(X, y, **given, n_classes=n_classes), family_for(n_classes))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_clean_result(kind):
    convert, dtype = KINDS[kind], np.float32 if kind in FLOAT32_KINDS else np.float64
    result = gradient(convert(X), convert(Y), weights=convert(X[:, 0]), offset=convert(X[:, 1]))
    clean = gradient(X.astype(dtype), Y, weights=X[:, 0], offset=X[:, 1])
    assert type(result.coef) is np.ndarray and result.coef.dtype == dtype
    assert_allclose(result.coef, clean.coef, rtol=50 * np.finfo(dtype).eps)


def test_shapes_that_have_one_reading():
    data = as_data(X[:, 0], Y[:, None] > 0, weights=2, offset=pl.Series(Y))
    assert_array_equal(np.stack([data.X[:, 0], *data[1:4]]), [X[:, 0], Y, np.full(60, 2), Y])
    assert as_data(X[:, :0], Y).X.shape == (60, 0)


def test_a_frame_of_mixed_columns_keeps_its_names():
    columns = {"age": X[:, 0].astype(int), "smokes": Y > 0, "dose": X[:, 1]}
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)):
        data = as_data(frame, frame["smokes"])
        assert data.names == ("age", "smokes", "dose")
        assert_array_equal(data.X, np.column_stack(list(columns.values())))


def test_categoricals_with_one_reading_are_numbers():
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(X[:, 1] > 1)})
    data = as_data(frame, pd.Categorical(Y, [1, 0]), weights=pd.Series(X[:, 0], dtype="category"))
    assert_array_equal(np.c_[data.X, data.y, data.weights], np.c_[X[:, 0], X[:, 1] > 1, Y, X[:, 0]])


def test_one_odd_column_does_not_box_the_others():
    frame = pd.DataFrame(np.ones((20_000, 50)))
    frame[0] = frame[0].astype("category")
    as_data(frame[:2], [0, 1])  # imports
    tracemalloc.start()
    matrix = as_data(frame, frame[1]).X
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * matrix.nbytes


def test_host_matrices_are_not_copied(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float16, X.shape)
    for matrix in (X, X > 1, np.asfortranarray(X), mapped):
        assert as_data(matrix, Y).X is matrix
    sparse = scipy.sparse.csr_matrix(X)
    assert np.shares_memory(as_data(sparse, Y).X.data, sparse.data)


def test_checks_and_predictions_need_little_memory():
    big, y = np.ones((100_000, 400), np.int8), np.ones(100_000)
    tracemalloc.start()
    validate(big, y)
    jl.predict(jl.Params(np.ones(400), 0.0), big)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < big.nbytes / 2


def test_duplicate_sparse_entries_add_up_and_are_left_alone():
    matrix = split_entries(X)
    assert_allclose(jl.analytic_hessian(PARAMS, matrix, Y), jl.analytic_hessian(PARAMS, X, Y))
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(matrix, part), getattr(split_entries(X), part))


def test_any_jax_argument_or_trace_selects_jax_rules(jax_dtype):
    found = [as_data(X, jnp.asarray(Y)), as_data(X.astype(int), Y, also=({"a": jnp.ones(())},))]
    jax.eval_shape(lambda: found.append(as_data(X, Y)))
    for data in found:
        assert not data.host and isinstance(data.X, jax.Array)
        assert data.dtype == data.X.dtype == data.y.dtype == jax_dtype
    assert as_data(X, Y).host and as_data(X, Y).dtype == np.float64
    assert as_data(jnp.asarray(X, jnp.bfloat16), Y).X.dtype == np.float32


def test_importing_changes_no_setting_and_loads_nothing_optional():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlogit
assert all(jax.config.values[name] == value for name, value in before.items())
for X in ([0.0, 1.0], jax.numpy.arange(2.0)):
    jaxlogit.log_likelihood(jaxlogit.Params([1.0], 0.0), X, (0, 1))
assert not {"narwhals", "optax", "pandas", "polars", "sklearn", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


FRAME = pd.DataFrame(X, columns=["a", "b"])
LABELS = np.where(Y, "yes", "no")


def as_text(values, index, cell):
    cells = values.astype(str).astype(object)
    cells[index] = cell
    return cells


BAD_INPUT = {
    r"y\[0\] is -1.* `y > 0`": {"y": spoiled(2 * Y - 1, 0, -1)},
    r"y\[0\] is 2.* `y - 1`": {"y": spoiled(Y + 1, 0, 2)},
    r"y\[5\] is 7.*n_classes": {"y": spoiled(Y, 5, 7)},
    r"y\[5\] is 3.*0 to 2": {"y": spoiled(Y, 5, 3), "n_classes": 3},
    r"y\[5\] is 0.5.*integers": {"y": spoiled(Y, 5, 0.5), "n_classes": 3},
    r"y\[0\] is 'no'.* `y == 'no'`": {"y": ["no", "yes"] * 30},
    r"y\[0\] is '0', not a number": {"y": pd.Series(["0", "1"] * 30)},
    r"y\[4\] is NaN or missing": {"y": pd.Series(spoiled(Y, 4, None), dtype="boolean")},
    r"y\[6\] is NaN or missing": {"y": spoiled(Y, 6, None).tolist()},
    r"y\[7\] is <NA>.*missing": {"y": spoiled(Y, 7, pd.NA)},
    r"y has shape \(59,\), but must be \(60,\)": {"y": Y[1:]},
    r"y has shape \(60, 2\).*argmax": {"y": np.eye(2)[Y.astype(int)]},
    r"y is None": {"y": None},
    r"X is empty": {"X": X[:0], "y": []},
    r"X has shape \(2, 60, 2\).*fit_many": {"X": np.stack([X, X])},
    r"X is not rectangular": {"X": [[1.0], [1.0, 2.0]]},
    r"X is complex": {"X": X + 1j},
    r"X\[3, 1\] is NaN": {"X": spoiled(X, ([9, 3], [0, 1]), np.nan)},
    r"X\[3, 1\] is -inf": {"X": scipy.sparse.csc_array(spoiled(X, (3, 1), -np.inf))},
    r"X\[3, 1\] is masked": {"X": np.ma.masked_invalid(spoiled(X, (3, 1), np.nan))},
    r"X\[3, 1\] \(column 'b'\) is NaN": {
        "X": pd.DataFrame(spoiled(X, (3, 1), np.nan), columns=["a", "b"]).convert_dtypes()
    },
    r"X\[59, 0\] \(column 'a'\) is NaN": {"X": pl.DataFrame({"a": [True] * 59 + [None]})},
    r"X\[0, 2\] \(column 'city'\) is 'Oslo'": {"X": FRAME.assign(city="Oslo")},
    r"\(column 'day'\) is .*2020.*years": {"X": FRAME.assign(day=pd.Timestamp("2020-01-01"))},
    r"\(column 'day'\) is .*1970.*unit": {
        "X": pl.DataFrame({"a": Y, "day": np.zeros(60, "M8[D]")})
    },
    r"\(column 'wait'\) is .*unit": {"X": pa.table({"a": Y, "wait": np.zeros(60, "m8[ms]")})},
    r"X\[9, 1\] \(column 'b'\) is '\.'.*na_values=\['\.'\]": {
        "X": FRAME.assign(b=as_text(X[:, 1], 9, "."))
    },
    r"X\[9, 1\] \(column 'b'\) is '\?'.*null_values": {
        "X": pl.DataFrame({"a": Y, "b": as_text(X[:, 1], [2, 9], [None, "?"]).tolist()})
    },
    r"X\[9, 1\] is '-'.*gap": {"X": as_text(X, (9, 1), "-").tolist()},
    r"X\[9, 0\] \(column 'a'\) is '84,8'.*decimal=','": {
        "X": pa.table({"a": as_text(Y, 9, "84,8")})
    },
    r"X\[9\] is '1 250'.*thousands=' '": {"X": pd.Series(as_text(Y, 9, "1 250"))},
    r"X\[0, 0\] \(column 'a'\) is '.*stored as text": {"X": FRAME.astype(str)},
    r"y\[9\] is 'NA'.*na_values": {"y": as_text(Y, 9, "NA")},
    r"y\[9\] is 'yes '.*from 'yes' only.*Clean": {"y": pd.Series(as_text(LABELS, 9, "yes "))},
    r"y\[9\] is 'yse'.*3 labels.*'yse' \(1\).*Clean": {"y": as_text(LABELS, 9, "yse")},
    r"y\[9\] is ''.*blank": {"y": as_text(LABELS, 9, "")},
    r"y\[9\] is -1.*code for a missing value": {"y": spoiled(Y, 9, -1)},
    r"X's column 'b' is categorical.*fit_formula": {"X": FRAME.astype({"b": "category"})},
    r"X's column 'a' is categorical": {"X": pa.table({"a": pa.array(X[:, 0]).dictionary_encode()})},
    r"X's column 'c' is categorical": {
        "X": pl.DataFrame({"c": ["1", "2"] * 30}, {"c": pl.Categorical})
    },
    r"X\[2, 0\] \(column 'a'\) is NaN": {
        "X": pa.table({"a": pa.array([1, 0, None] * 20).dictionary_encode()})
    },
    r"y\[2\] is NaN": {"y": pa.array([1, 0, None] * 20).dictionary_encode()},
    r"X is categorical": {"X": pd.Categorical(X[:, 0])},
    r"X's column 'a' has several values": {"X": pl.DataFrame({"a": X})},
    r"X is a lazy query, a LazyFrame.*collect": {"X": pl.LazyFrame(X)},
    r"X is a BCOO.*coo_array": {"X": BCOO((np.ones(1), np.zeros((1, 2), int)), shape=X.shape)},
    r"X is a sparse tensor": {"X": Tensor(X, layout="torch.sparse_coo")},
    r"weights\[2\] is -1.*negative": {"weights": spoiled(Y, 2, -1)},
    r"weights\[2\] is inf.*float32": {"X": X.astype("f"), "weights": spoiled(Y, 2, 1e60)},
    r"weights are all zero": {"weights": 0 * Y},
    r"offset\[2\] is inf": {"offset": spoiled(Y, 2, np.inf)},
    r"offset has shape \(60,\), but must be \(60, 3\)": {"offset": Y, "n_classes": 3},
    r"y and X have different indexes: at position 0.*y.loc": {"X": FRAME, "y": pd.Series(Y)[::-1]},
    r"n_classes must be": {"n_classes": 1},
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(message):
    with pytest.raises(ValueError, match=message):
        validate(**{"X": X, "y": Y} | BAD_INPUT[message])


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_a_bad_value_beyond_the_first_block(convert):
    big = convert(spoiled(np.zeros((3000, 1000)), (2500, 17), np.inf))
    with pytest.raises(ValueError, match=r"X\[2500, 17\] is inf"):
        validate(big, np.ones(3000))


def test_penalties():
    data = as_data(np.zeros((3, 2)), np.zeros(3))
    assert_array_equal(as_penalty("l2", 2, data), [2.0, 2.0])
    assert_array_equal(
        jax.jit(lambda a: as_penalty("l2", [a, 1.0], data._replace(host=False, dtype=a.dtype)))(
            -1.0
        ),
        [-1, 1],
    )
    for value, message in [
        (-1.0, "l2 is -1"),
        (np.nan, "l2 is nan"),
        (jnp.array([1, jnp.inf]), r"l2\[1\] is inf"),
        ([1.0], r"shape \(1,\), but X has 2 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            as_penalty("l2", value, data)


@pytest.mark.parametrize("kind", KINDS)
def test_fit_takes_every_kind_of_input(kind):
    convert, dtype = KINDS[kind], np.float32 if kind in FLOAT32_KINDS else np.float64
    result, clean = jl.fit(convert(X), convert(Y)), jl.fit(X.astype(dtype), Y)
    assert type(result.coef) is np.ndarray and result.coef.dtype == dtype
    assert_allclose(result.coef, clean.coef, atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("message", BAD_INPUT)
def test_fit_names_bad_input(message):
    with pytest.raises(ValueError, match=message):
        jl.fit(**{"X": X, "y": Y} | BAD_INPUT[message])


@pytest.mark.slow
def test_the_demo_runs():
    subprocess.run([sys.executable, "-W", "error", "-m", "jaxlogit"], check=True)

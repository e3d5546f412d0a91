"""Convert a call's data and penalties, and check their shapes."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlogit._input.arrays import as_array
from jaxlogit._input.frames import column_names, is_pandas, is_sparse
from jaxlogit._input.names import Names, without_keys
from jaxlogit._input.policy import cast, is_host, is_traced, numpy_can_read, working_dtype
from jaxlogit._limits import check_integer
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, namespace


class Data(NamedTuple):
    """A data set whose shapes agree. Its values are not checked: see `check_values`."""

    X: Array  # (n, d), dense or `csr_array`; in `dtype`, unless it is dense and on the host
    y: Array  # (n,), in `dtype` even when it holds class labels
    weights: Array | None  # (n,)
    offset: Array | None  # (n,), or (n, K) for K classes
    dtype: np.dtype  # to compute in: float32 or float64
    host: bool  # NumPy in, NumPy out
    names: tuple[str, ...] | None  # of a data frame's columns


def as_data(
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    *,
    n_classes: int | None = None,
    also: tuple[Any, ...] = (),
    numpy_rows: bool = False,
) -> Data:
    """Convert the data without reading it. A dense X on the host is neither copied nor cast.

    `also` holds the call's other arguments, which count towards NumPy or JAX rules.
    `numpy_rows` is for work that NumPy does anyway where X is on the CPU. The labels, weights and
    offset may then be NumPy's, even under JAX's rules.
    """
    if n_classes is not None:
        check_integer("n_classes", n_classes, least=2)
    if y is None:
        raise ValueError("y is None. Pass one label for each row of X.")
    matrix = _as_matrix(X)
    n = matrix.shape[0]
    labels = as_rows("y", y, (n,))
    row_weights = as_rows("weights", weights, (n,))
    row_offset = as_rows("offset", offset, (n,), () if n_classes is None else (n_classes,))
    check_aligned(X=X, y=y, weights=weights, offset=offset)
    rows = Block(matrix, labels, row_weights, row_offset)
    return settle(rows, column_names(X), without_keys(*also), numpy_rows)


def settle(rows: Block, names: Names | None, also: Any, numpy_rows: bool = False) -> Data:
    """Choose NumPy or JAX and the working dtype for arrays whose shapes agree."""
    X, host = rows.x, is_host(*rows, also)
    dtype = working_dtype(X.dtype, host)
    if not (host and isinstance(X, np.ndarray)):
        X = cast(X, dtype, host)
    # JAX would compile a cast for each number of rows.
    by_numpy = host or (numpy_rows and numpy_can_read(X, *rows[1:]))

    def in_dtype(part: Array) -> Array:
        if by_numpy and part.dtype != dtype:
            part = np.asarray(part)
        return cast(part, dtype, by_numpy)

    y, weights, offset = [part if part is None else in_dtype(part) for part in rows[1:]]
    return Data(X, y, weights, offset, dtype, host, names)


def as_learning_rate(value: Any) -> Array:
    """An array of shape (). A concrete rate must be finite and not negative."""
    rate = as_array("learning_rate", value)
    if rate.shape != ():
        raise ValueError(
            f"learning_rate has shape {rate.shape}. Pass one number, and `jax.vmap` over several."
        )
    if not is_traced(rate) and not 0 <= float(np.asarray(rate)) < math.inf:
        raise ValueError(
            f"learning_rate is {rate}, but must be finite and not negative: "
            "the step already points downhill."
        )
    return rate


def check_aligned(**arguments: Any) -> None:
    """Rows are matched by position, so pandas arguments of one length must share their index."""
    tables = [(name, value.index) for name, value in arguments.items() if is_pandas(value)]
    for name, index in tables[1:]:
        first, expected = tables[0]
        if not index.equals(expected):
            pairs = enumerate(zip(index, expected, strict=True))
            row = next((i for i, (a, b) in pairs if str(a) != str(b)), 0)
            raise ValueError(
                f"{name} and {first} have different indexes: at position {row}, {name} has "
                f"{index[row]} and {first} has {expected[row]}. Align them with "
                f"`{name}.loc[{first}.index]`, or match by position with `{name}.to_numpy()`."
            )


def _as_matrix(X: Any) -> Array:
    matrix = as_array("X", X)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2:
        raise ValueError(
            f"X has shape {matrix.shape}, but must be (rows, features). "
            "For a stack of data sets, use `fit_many` or `jax.vmap`."
        )
    if matrix.shape[0] == 0:
        raise ValueError(f"X is empty, with shape {matrix.shape}. Pass at least one row.")
    return matrix


def as_rows(
    name: str, value: Any, rows: tuple[int, ...], classes: tuple[int, ...] = ()
) -> Array | None:
    """One entry for each row. A column is flattened, and one weight or offset is repeated."""
    if value is None:
        return None
    array, shape = as_array(name, value), rows + classes
    if is_sparse(array):
        array = array.toarray()
    if array.shape == shape:
        return array
    if array.shape == (*shape, 1):
        return array[..., 0]
    if array.shape == () and name != "y":
        return namespace(array).full(shape, array)
    if name == "y" and rows and array.shape[:-1] == rows:
        remedy = "For one-hot labels, pass `y.argmax(axis=1)`; for several targets, use `fit_many`."
    else:
        remedy = f"Pass one value for each row{' and class' if classes else ''}."
    raise ValueError(f"{name} has shape {array.shape}, but must be {shape} to match X. {remedy}")

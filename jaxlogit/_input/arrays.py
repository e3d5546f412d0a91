"""Turn one argument, in whatever form the caller has it, into a numeric array.

Optional libraries convert their own data, and none is imported.
"""

import datetime
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit._input.frames import as_table, column_names, is_sparse, read_columns, read_whole
from jaxlogit._input.text import diagnose
from jaxlogit._xp import Array, is_jax

_DLPACK_HOST_DEVICES = (1, 3)  # ordinary and pinned memory
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def as_array(name: str, value: Any) -> Array:
    """A real NumPy array, JAX array or SciPy `csr_array`, sharing `value`'s memory if it can.

    Shape and dtype are kept. A data frame's missing values become NaN. Text, dates, complex numbers
    and masked entries raise a `ValueError` about the argument `name`.
    """
    if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf":
        return value
    if is_jax(value):
        return _as_real(name, value)
    if (table := as_table(name, value)) is not None:
        return _from_table(name, table)
    return _as_real(name, _convert(name, value))


def locate(name: str, index: tuple[int, ...], columns: tuple[str, ...] | None = None) -> str:
    """Spell out a position, as in `X[3, 1] (column 'age')`."""
    if not index:
        return name
    column = f" (column {columns[index[1]]!r})" if columns and len(index) == 2 else ""
    return f"{name}[{', '.join(map(str, index))}]{column}"


def first_true(flags: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))


def _convert(name: str, value: Any) -> Array:
    if is_sparse(value):
        from scipy.sparse import csr_array  # slow to import, and already loaded if we get here

        return csr_array(value.reshape(-1, 1) if value.ndim == 1 else value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        position = locate(name, first_true(np.ma.getmaskarray(value)))
        raise ValueError(f"{position} is masked. Drop those rows, or fill them with `.filled`.")
    if type(value).__module__.startswith("jax.experimental.sparse"):
        raise ValueError(
            f"{name} is a {type(value).__name__}, but sparse input must be SciPy's. Pass "
            f"`{name}.todense()`, or for a BCOO "
            f"`scipy.sparse.coo_array(({name}.data, {name}.indices.T), {name}.shape)`."
        )
    # NumPy and Arrow also speak DLPack, but it cannot carry all their dtypes, nor missing values.
    if hasattr(value, "__dlpack__") and not (
        isinstance(value, np.ndarray) or hasattr(value, "to_numpy")
    ):
        return _from_dlpack(name, value)
    try:
        return np.asarray(value)
    except jax.errors.TracerArrayConversionError:  # a list of tracers
        return jnp.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular. Give every row the same length.") from error


def _from_table(name: str, table: Any) -> np.ndarray:
    whole = read_whole(table)
    if whole is not None and whole.dtype.kind in "biuf":
        return whole
    names, columns = column_names(table), []
    for j, (cells, is_categorical) in enumerate(read_columns(table)):
        subject = name if names is None else f"{name}'s column {names[j]!r}"
        # As a number or as a category, a column of 0 and 1 gives the same model.
        if is_categorical and name == "X" and not _is_indicator(cells):
            raise ValueError(
                f"{subject} is categorical. For a term for each level, use `fit_formula` or "
                "`pd.get_dummies(X, drop_first=True)`; for one slope, cast it to numbers."
            )
        if names is not None and cells.ndim > 1:
            raise ValueError(f"{subject} has several values in each row. Give each its own column.")
        columns.append(_as_real(name, cells, () if names is None else (j,), names))
    return columns[0] if names is None else np.stack(columns).T


def _is_indicator(cells: np.ndarray) -> bool:
    if cells.dtype == object:
        return {*cells} <= {0, 1, None}
    return bool(((cells == 0) | (cells == 1)).all())


def _from_dlpack(name: str, tensor: Any) -> Array:
    if "sparse" in str(getattr(tensor, "layout", "")):
        raise ValueError(f"{name} is a sparse tensor. Pass a SciPy matrix, or `{name}.to_dense()`.")
    if hasattr(tensor, "detach"):  # PyTorch refuses to export a tensor that records gradients
        tensor = tensor.detach()
    on_host = tensor.__dlpack_device__()[0] in _DLPACK_HOST_DEVICES
    if on_host and "bfloat16" not in str(getattr(tensor, "dtype", "")):
        return np.from_dlpack(tensor)
    # Only JAX reads device memory and bfloat16, and it cannot take a strided slice.
    with jax.core.eval_context():
        array = jnp.from_dlpack(tensor.contiguous() if hasattr(tensor, "contiguous") else tensor)
    return np.asarray(array) if on_host else array


def _as_real(
    name: str, array: Array, column: tuple[int, ...] = (), names: tuple[str, ...] | None = None
) -> Array:
    """Unbox Python numbers. NumPy's own cast would also parse text and count days.

    The array may be one `column` of a frame.
    """
    if array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex. Pass real numbers, such as {name}.real.")
    if array.dtype.kind not in "OUSTMm":
        raise ValueError(f"{name} has dtype {array.dtype}. Pass a plain array of numbers.")
    strangers = {kind for kind in set(map(type, array.flat)) if not _is_real_type(kind)}
    if not strangers:
        return array.astype(np.float64)
    index = next(index for index, item in np.ndenumerate(array) if type(item) in strangers)
    item = array[index]
    if isinstance(item, str) and not index:
        item, remedy = str(item), "Pass the values themselves."
    elif isinstance(item, str):
        index, remedy = diagnose(name, array)
        item = str(array[index])
    elif not index:
        raise ValueError(f"{name} is a {type(item).__name__}. Pass an array of numbers.")
    elif str(item) == "<NA>":
        remedy = "Drop or fill the missing values."
    elif isinstance(item, _TIMES):
        remedy = "Convert it to a unit of your choice, such as years since the first row."
    else:
        remedy = "Convert it to numbers."
    raise ValueError(f"{locate(name, index + column, names)} is {item!r}, not a number. {remedy}")


def _is_real_type(kind: type) -> bool:
    """None counts, as NaN. `Decimal` is a `Number` though not a `Real`."""
    is_number = issubclass(kind, numbers.Number | np.bool_ | None)
    return is_number and not issubclass(kind, complex | np.complexfloating | np.timedelta64)

"""Turn one argument, in whatever form the caller has it, into a numeric array.

Optional libraries are recognised by their protocols and convert their own data. None is imported.
"""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit._xp import Array, is_jax

_DLPACK_HOST_DEVICES = (1, 3)  # ordinary and pinned memory


def as_array(name: str, value: Any) -> Array:
    """A real NumPy array, JAX array or SciPy `csr_array`, sharing `value`'s memory if it can.

    Shape and dtype are kept. A data frame's missing values become NaN. Text, dates, complex numbers
    and masked entries raise a `ValueError` about the argument `name`.
    """
    if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biuf":
        return value
    array = _convert(name, value)
    if array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating):
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{name} is complex. Pass real numbers, such as {name}.real.")
    return _from_objects(name, array, column_names(value))


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array."""
    return hasattr(type(value), "tocsr")


def column_names(value: Any) -> tuple[str, ...] | None:
    """The columns of a data frame."""
    if hasattr(value, "iloc"):  # pandas is slow to miss an attribute, and to iterate
        return tuple(map(str, value.columns.tolist())) if value.ndim == 2 else None
    columns = getattr(value, "column_names", getattr(value, "columns", None))
    return None if columns is None else tuple(map(str, columns))


def locate(name: str, index: tuple[int, ...], columns: tuple[str, ...] | None = None) -> str:
    """Spell out a position, as in `X[3, 1] (column 'age')`."""
    if not index:
        return name
    column = f" (column {columns[index[1]]!r})" if columns and len(index) == 2 else ""
    return f"{name}[{', '.join(map(str, index))}]{column}"


def first_true(flags: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))


def _convert(name: str, value: Any) -> Array:
    if is_jax(value):
        return value
    if is_sparse(value):
        from scipy.sparse import csr_array  # slow to import, and already loaded if we get here

        return csr_array(value.reshape(-1, 1) if value.ndim == 1 else value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        position = locate(name, first_true(np.ma.getmaskarray(value)))
        raise ValueError(f"{position} is masked. Drop those rows, or fill them with `.filled`.")
    if hasattr(value, "iloc"):
        return _from_pandas(value)
    if hasattr(value, "iter_columns"):
        _refuse_times(name, value)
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


def _from_pandas(table: Any) -> np.ndarray:
    dtypes = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return table.astype(object).to_numpy(na_value=np.nan)
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        # Left to itself, pandas boxes a mix of booleans and numbers as Python objects.
        return table.to_numpy(dtype=np.result_type(bool, *dtypes))
    single = all(getattr(dtype, "numpy_dtype", dtype) == np.float32 for dtype in dtypes)
    return table.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)


def _refuse_times(name: str, frame: Any) -> None:
    """Beside numbers, polars would turn a date into a count of days, or of microseconds."""
    for column, dtype in frame.schema.items():
        if dtype.is_temporal():
            raise ValueError(
                f"{name}'s column {column!r} is a {dtype.base_type()}, not a number. "
                "Convert it to a unit of your choice, such as years since the first row."
            )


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


def _from_objects(name: str, array: np.ndarray, columns: tuple[str, ...] | None) -> np.ndarray:
    """Unbox Python numbers. NumPy's own cast would also parse text and count days."""
    if array.dtype.kind in "OUSTMm":
        strangers = {kind for kind in set(map(type, array.flat)) if not _is_real_type(kind)}
        if not strangers:
            return array.astype(np.float64)
    else:
        raise ValueError(f"{name} has dtype {array.dtype}. Pass a plain array of numbers.")
    index = next(index for index, item in np.ndenumerate(array) if type(item) in strangers)
    item = array[index]
    if not index and not isinstance(item, str):
        raise ValueError(f"{name} is a {type(item).__name__}. Pass an array of numbers.")
    shown = str(item) if isinstance(item, str) else item
    if name == "y":
        remedy = (
            f"Code the labels as numbers: `y == {shown!r}` for two classes, or "
            "`np.unique(y, return_inverse=True)[1]` with `n_classes` for more."
        )
    else:
        remedy = "Convert it to numbers, with indicator columns for categories."
    if not isinstance(item, str) and str(item) == "<NA>":
        remedy = "Drop or fill the missing values."
    raise ValueError(f"{locate(name, index, columns)} is {shown!r}, not a number. {remedy}")


def _is_real_type(kind: type) -> bool:
    """None counts, as NaN. `Decimal` is a `Number` though not a `Real`."""
    is_number = issubclass(kind, numbers.Number | np.bool_ | None)
    return is_number and not issubclass(kind, complex | np.complexfloating | np.timedelta64)

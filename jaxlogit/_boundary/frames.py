"""Data frames and series, as narwhals recognises them. Plain arrays never import it.

A pandas object is read by its own methods where it can be: narwhals refuses repeated column
names, and takes a hundred times as long over a wide frame's dtypes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogit._xp import is_jax

_PLAIN = (np.ndarray, type(None), float, int, list, tuple, np.generic, dict)


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array."""
    return hasattr(type(value), "tocsr")


def is_pandas(value: Any) -> bool:
    """Whether `value` is a frame or a series with an index: from pandas, Modin or cuDF."""
    if _is_plain(value):
        return False
    import narwhals as nw

    return not isinstance(value, nw.DataFrame | nw.LazyFrame | nw.Series) and (
        nw.dependencies.is_pandas_like_dataframe(value)
        or nw.dependencies.is_pandas_like_series(value)
    )


def as_table(name: str, value: Any) -> Any:
    """A pandas object as it is, another frame or series in narwhals' wrapper, or else None."""
    if _is_plain(value):
        return None
    if is_pandas(value):
        return value
    import narwhals as nw

    table = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        # Collected here, its rows might not come in the order of the other arguments'.
        raise ValueError(
            f"{name} is a lazy query, a {type(value).__name__}. Run it once, as with `.collect()`, "
            "and take every argument from the result."
        )
    if isinstance(table, nw.DataFrame | nw.Series):
        return table
    if hasattr(value, "column_names") and hasattr(value, "__arrow_c_stream__"):  # a RecordBatch
        return nw.from_arrow(value, backend="pyarrow")
    if str(getattr(value, "dtype", "")) == "category":  # a bare Categorical
        return nw.dependencies.get_pandas().Series(value)
    return None


def column_names(value: Any) -> tuple[str, ...] | None:
    """The columns of a data frame."""
    table = as_table("X", value)
    if table is None or len(table.shape) != 2:
        return None
    columns = table.columns
    return tuple(columns if isinstance(columns, list) else map(str, columns.tolist()))


def take_columns(frame: Any, positions: list[int]) -> Any:
    return frame.iloc[:, positions] if is_pandas(frame) else as_table("X", frame)[:, positions]


def read_whole(table: Any) -> np.ndarray | None:
    """All of a table, with NaN or None for missing values; None unless its dtypes are numeric."""
    is_frame = len(table.shape) == 2
    if not is_pandas(table):
        dtypes = set(map(type, table.schema.values())) if is_frame else {type(table.dtype)}
        numeric = all(dtype.is_numeric() or dtype.is_boolean() for dtype in dtypes)
        return table.to_numpy() if numeric else None
    dtypes = set(table.dtypes.tolist()) if is_frame else {table.dtype}
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return None
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        # Left to itself, pandas boxes a mix of booleans and numbers as Python objects.
        return table.to_numpy(dtype=np.result_type(bool, *dtypes))
    single = all(getattr(dtype, "numpy_dtype", dtype) == np.float32 for dtype in dtypes)
    return table.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)


def read_columns(table: Any) -> Iterator[tuple[np.ndarray, bool]]:
    """Each column, with NaN or None for missing values; and whether it is categorical."""
    import narwhals as nw

    if len(table.shape) == 1:
        columns = [table]
    else:
        columns = (
            [series for _, series in table.items()] if is_pandas(table) else table.iter_columns()
        )
    for native in columns:
        column = nw.from_native(native, series_only=True)
        cells = column.to_numpy()
        if cells.dtype == object and cells.ndim == 1:
            cells = np.where(column.is_null().to_numpy(), np.array(None), cells)
        yield cells, isinstance(column.dtype, nw.Categorical | nw.Enum)


def _is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN) or is_jax(value) or is_sparse(value)

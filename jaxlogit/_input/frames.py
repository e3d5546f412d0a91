"""Data frames and series, as narwhals recognises them. Plain arrays never import it.

pandas objects are read by their own methods where they can be: narwhals refuses repeated column
names, and is slow over the dtypes of a wide frame.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from jaxlogit._xp import is_jax

type _Kind = Literal["pandas", "eager", "lazy"] | None

_PLAIN = (np.ndarray, np.generic, type(None), float, int, list, tuple, dict)
_KINDS: dict[type, _Kind] = {}  # a call asks many times, and narwhals takes microseconds to answer


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array."""
    return hasattr(type(value), "tocsr")


def is_pandas(value: Any) -> bool:
    """Whether `value` is a frame or a series with an index: from pandas, Modin or cuDF."""
    return _kind(value) == "pandas"


def as_table(name: str, value: Any) -> Any:
    """A pandas object as it is, another frame or series in narwhals' wrapper, or else None."""
    kind = _kind(value)
    if kind == "pandas":
        return value
    if kind == "lazy":
        # Collected here, its rows might not come in the order of the other arguments'.
        raise ValueError(
            f"{name} is a lazy query, a {type(value).__name__}. Run it once, as with `.collect()`, "
            "and take every argument from the result."
        )
    if kind is None:
        return None
    import narwhals as nw

    table = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(table, nw.DataFrame | nw.Series):
        return table
    if hasattr(value, "categories"):
        return nw.dependencies.get_pandas().Series(value)
    return nw.from_arrow(value, backend="pyarrow")


def column_names(value: Any) -> tuple[str, ...] | None:
    """The columns of a data frame."""
    table = as_table("X", value)
    if table is None or len(table.shape) != 2:
        return None
    columns = table.columns
    return tuple(columns if isinstance(columns, list) else map(str, columns.tolist()))


def take_columns(frame: Any, positions: list[int]) -> Any:
    if is_pandas(frame):
        return frame.iloc[:, positions]
    # polars forgets the number of rows along with the last column.
    return as_table("X", frame)[:, positions] if positions else np.empty((len(frame), 0))


def read_whole(table: Any) -> np.ndarray | None:
    """All of a table, with NaN or None for missing values; None unless its dtypes are numeric."""
    is_frame = len(table.shape) == 2
    if not is_pandas(table):
        return table.to_numpy() if _is_numeric(table, is_frame) else None
    dtypes = set(table.dtypes.tolist()) if is_frame else {table.dtype}
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return None
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        # Left to itself, pandas boxes a mix of booleans and numbers as Python objects.
        return table.to_numpy(dtype=np.result_type(bool, *dtypes))
    single = all(getattr(dtype, "numpy_dtype", dtype) == np.float32 for dtype in dtypes)
    return table.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)


def read_columns(table: Any) -> Iterator[tuple[np.ndarray, bool]]:
    """Each column, with None for missing values; and whether it is categorical."""
    import narwhals as nw

    if len(table.shape) == 1:
        columns = [table]
    elif is_pandas(table):
        columns = [series for _, series in table.items()]
    else:
        columns = table.iter_columns()
    for native in columns:
        column = nw.from_native(native, series_only=True)
        if column.null_count():
            # `to_numpy` would round large integers, and fill the gaps in an Arrow dictionary.
            cells = np.fromiter(column.to_list(), object)
            cells[column.is_null().to_numpy()] = None
        else:
            cells = column.to_numpy()
        yield cells, isinstance(column.dtype, nw.Categorical | nw.Enum)


def _is_numeric(table: Any, is_frame: bool) -> bool:
    if not is_frame:
        dtypes = [table.dtype]
    elif table.implementation.is_polars():  # whose dtypes narwhals imitates, at ten times the cost
        dtypes = table.to_native().dtypes
    else:
        dtypes = table.schema.dtypes()
    kinds: set[Any] = set(map(type, dtypes))
    return all(kind.is_numeric() or kind.__name__ == "Boolean" for kind in kinds)


def _kind(value: Any) -> _Kind:
    if type(value) not in _KINDS:
        plain = isinstance(value, _PLAIN) or is_jax(value) or is_sparse(value)
        _KINDS[type(value)] = None if plain else _recognise(value)
    return _KINDS[type(value)]


def _recognise(value: Any) -> _Kind:
    import narwhals.dependencies as known

    if known.is_into_lazyframe(value):
        return "lazy"
    if known.is_narwhals_dataframe(value) or known.is_narwhals_series(value):
        return "eager"
    if known.is_pandas_like_dataframe(value) or known.is_pandas_like_series(value):
        return "pandas"
    # narwhals takes neither Arrow's RecordBatch nor pandas' Categorical as it is.
    kin = hasattr(type(value), "from_struct_array") or hasattr(type(value), "categories")
    return "eager" if known.is_into_dataframe(value) or known.is_into_series(value) or kin else None

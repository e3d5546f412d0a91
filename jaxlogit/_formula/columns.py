"""Take the columns that a formula uses from a pandas or polars frame, in plain dtypes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_SMALL_INTEGER = 2**10  # its sixth power fits in int64


def as_table(frame: Any) -> Any:
    """A pandas or polars frame. A mapping of columns becomes a pandas one."""
    if isinstance(frame, Mapping):
        return pd.DataFrame(frame)
    if not (isinstance(frame, pd.DataFrame) or hasattr(frame, "get_column")):
        raise TypeError(
            "frame must be a pandas or polars DataFrame, or a dict of columns, "
            f"not a {type(frame).__name__}."
        )
    return frame


def index_of(table: Any) -> pd.Index:
    return table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(table))


def take(table: Any, name: str) -> pd.Series:
    if name not in table.columns:
        known = ", ".join(map(repr, list(table.columns)[:20]))
        raise ValueError(f"The frame has no column {name!r}. Its columns are {known}.")
    column = table[name]
    if isinstance(column, pd.DataFrame):
        raise ValueError(f"The frame has several columns named {name!r}. Rename all but one.")
    return as_series(column)


def as_series(values: Any) -> pd.Series:
    """Indexed by position. Missing values are NaN, and floats are float64."""
    if isinstance(values, pd.Series):
        series = values.reset_index(drop=True)
    elif type(getattr(values, "dtype", None)).__name__ == "Enum":  # polars' ordered levels
        series = pd.Series(pd.Categorical(values.to_list(), values.dtype.categories.to_list()))
    else:
        series = pd.Series(
            values if isinstance(values, list | pd.Categorical) else np.asarray(values)
        )
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype in (np.float64, np.bool_):
        return series
    if dtype.kind in "mM":
        return series
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return pd.Series(series.to_numpy(np.float64, na_value=np.nan))
    if kind in ("integer", "boolean") and not series.hasnans:
        return series.astype(np.int64 if kind == "integer" else bool)
    if kind == "integer":
        return pd.Series(series.to_numpy(np.float64, na_value=np.nan))
    return pd.Series(series.to_numpy(object, na_value=np.nan), dtype=object)


def as_predictor(series: pd.Series, missing: np.ndarray, is_level: bool) -> pd.Series:
    """Make a column safe for arithmetic. `missing` marks the rows that will be dropped."""
    if series.dtype == object and pd.api.types.infer_dtype(series, skipna=True) == "boolean":
        return series.eq(True)  # so that a gap does not turn a flag into a category
    if is_level and series.dtype.kind == "f":
        # Nor may a gap rename the level 2 to 2.0.
        filled = series.where(~missing, 0)
        return filled.astype(np.int64) if (filled % 1 == 0).all() else series
    if (
        series.dtype.kind == "i"
        and not is_level
        and np.abs(series.to_numpy()).max(initial=0) > _SMALL_INTEGER
    ):
        return series.astype(np.float64)  # integer powers overflow in silence
    return series


def is_number(series: pd.Series) -> bool:
    return series.dtype.kind in "if"


def levels_of(series: pd.Series) -> list[Any]:
    """Those that occur, in the order of a categorical's levels, or else sorted."""
    return pd.Categorical(series).remove_unused_categories().categories.tolist()

"""Take the columns that a formula uses from any frame that narwhals reads, in plain dtypes."""

import collections
import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxlogit._formula.code import quoting_advice
from jaxlogit._input import check_aligned
from jaxlogit._text import listed


class Column(NamedTuple):
    """Values by position, with NaN for gaps. Text is held as a categorical, which is quicker."""

    values: pd.Series
    is_text: bool = False


class Table:
    """The caller's frame, with text for the names of its columns."""

    def __init__(self, frame: Any) -> None:
        native = _from_mapping(frame) if isinstance(frame, Mapping) else frame
        try:
            found, names = nw.from_native(native, pass_through=True), None
        except nw.exceptions.DuplicateError:  # which matters only if the formula uses one
            found, names = _without_twins(native)
        if not isinstance(found, nw.DataFrame | nw.LazyFrame):
            raise TypeError(
                "frame must be a data frame (pandas, polars or pyarrow) or a dict of columns, "
                f"not a {type(frame).__name__}."
            )
        self._frame = found.collect() if isinstance(found, nw.LazyFrame) else found
        self._keys = {str(key): key for key in self._frame.columns}
        self.names = collections.Counter(map(str, names or self._frame.columns))
        index = nw.maybe_get_index(self._frame)
        self.index = pd.RangeIndex(len(self._frame)) if index is None else index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, name: str, formula: str = "") -> Column:
        if name not in self.names:
            raise ValueError(f"The frame has no column {name!r}. {self._advice(name, formula)}")
        if self.names[name] > 1:
            raise ValueError(f"The frame has several columns named {name!r}. Rename all but one.")
        return as_column(self._frame.get_column(self._keys[name]))

    def read(self, argument: str, value: Any) -> Column:
        """An argument that is a column's name, a number, or one value for each row."""
        if isinstance(value, str):
            return self.take(value)
        if np.ndim(value) == 0:
            value = np.full(len(self), value)
        if np.shape(value) != (len(self),):
            raise ValueError(
                f"{argument} has shape {np.shape(value)}, but the frame has {len(self)} rows. "
                "Pass a column's name, or one value for each row."
            )
        check_aligned(**{"frame": self._frame.to_native(), argument: value})
        return as_column(value)

    def _advice(self, name: str, formula: str) -> str:
        names = list(self.names)
        has = f"Its columns are {listed(names, 20)}."
        if padded := [column for column in names if column.strip() == name]:
            return f"It has {padded[0]!r}. Strip the spaces from the names of its columns."
        if advice := quoting_advice(formula, [column for column in names if name in column]):
            return advice
        for mark in ";\t|,\r":
            joined = (column.replace('"', "") for column in names if mark in column)
            if any(name in map(str.strip, column.split(mark)) for column in joined):
                role = "line ending" if mark == "\r" else "separator"
                return f"{has} Read the file with the {role} {mark!r}."
        plain = {column.strip().casefold(): column for column in names}
        if close := difflib.get_close_matches(name.strip().casefold(), plain, 1, 0.8):
            return f"Did you mean {plain[close[0]]!r}? {has}"
        if len(names) == 1 or any(c.startswith(("Unnamed: ", "_duplicated_")) for c in names[1:]):
            return f"{has} If the file has lines above its headings, skip them when reading it."
        return has


def _from_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    """pandas would read another library's series as a list, and lose the order of its levels."""

    def plain(values: Any) -> Any:
        series = nw.from_native(values, series_only=True, pass_through=True)
        is_foreign = isinstance(series, nw.Series) and not series.implementation.is_pandas()
        return _as_pandas(values).array if is_foreign else values

    is_row = bool(columns) and all(map(pd.api.types.is_scalar, columns.values()))
    return pd.DataFrame({k: plain(v) for k, v in columns.items()}, [0] if is_row else None)


def _without_twins(frame: Any) -> tuple[Any, list[Any]]:
    if not isinstance(frame, pd.DataFrame):
        raise ValueError("The frame has several columns of one name. Rename all but one.") from None
    return nw.from_native(frame.loc[:, ~frame.columns.duplicated()]), list(frame.columns)


def as_column(values: Any) -> Column:
    """Numbers are float64, or int64 or bool if they have no gaps. Blank text is a gap."""
    series = _as_pandas(values)
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        blank = [x for x in dtype.categories.tolist() if isinstance(x, str) and not x.strip()]
        return Column(series.cat.remove_categories(blank) if blank else series)
    if dtype in (np.float64, np.int64, np.bool_) or dtype.kind in "mM":
        return Column(series)
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind == "boolean" and not series.hasnans:
        return Column(series.astype(bool))
    if kind == "integer" and not series.hasnans and len(series) and series.max() < 2**63:
        return Column(series.astype(np.int64))
    if dtype == np.uint64 and len(series):  # hashes, which floats would round
        return Column(series)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "empty"):
        return Column(pd.Series(series.to_numpy(np.float64, na_value=np.nan)))
    if kind in ("string", "mixed", "mixed-integer"):
        labels = as_column(pd.Categorical(series)).values
        if kind == "string" or any(isinstance(label, str) for label in labels.cat.categories):
            return Column(labels, is_text=True)
        if labels.count() < series.count():  # only blanks made it mixed
            return as_column(series.where(labels.notna()))
    return Column(pd.Series(series.to_numpy(object, na_value=np.nan), dtype=object))


def _as_pandas(values: Any) -> pd.Series:
    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        is_known = isinstance(values, list | pd.Categorical | np.ma.MaskedArray)
        return pd.Series(values if is_known else np.asarray(values))
    if series.implementation.is_pandas():
        return series.to_native().reset_index(drop=True)
    if isinstance(series.dtype, nw.Datetime) and (zone := series.dtype.time_zone):
        return pd.Series(series.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(zone)
    if series.dtype not in (nw.Categorical, nw.Enum):
        return pd.Series(series.to_numpy())  # `to_pandas` would need pyarrow
    ordered = nw.is_ordered_categorical(series)
    levels = series.cat.get_categories().drop_nulls().to_list() if ordered else None
    return pd.Series(pd.Categorical(series.to_list(), levels))


def check_exact_labels(name: str, values: pd.Series) -> None:
    """A gap makes whole numbers into floats, in which long identifiers run together."""
    if values.dtype.kind == "f" and (large := values[values.abs().between(2**53, 2**64)]).size:
        raise ValueError(
            f"{name} has labels such as {large.iloc[0]:.0f}, which are held as floats and have "
            "lost their last digits, so different ones may be equal. Read or cast the column as "
            "text, and pass it as a categorical."
        )


def kind_of(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "labels"
    if pd.api.types.infer_dtype(values, skipna=True) == "boolean":
        return "boolean"
    return "number" if is_number(values) else "other"


def is_number(series: pd.Series) -> bool:
    return series.dtype.kind in "iuf"


def levels_of(series: pd.Series) -> list[Any]:
    """Those that occur, in the order of a categorical's levels, or else sorted."""
    labels = pd.Categorical(series)
    counts = np.bincount(labels.codes.astype(np.intp) + 1, minlength=len(labels.categories) + 1)
    return labels.categories[counts[1:] > 0].tolist()

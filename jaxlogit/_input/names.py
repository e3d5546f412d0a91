"""Match by name whatever has names: a frame's columns, penalties, and parameters."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlogit._input.arrays import as_array
from jaxlogit._input.frames import as_table, column_names, is_pandas, take_columns
from jaxlogit._text import listed

_COLUMN_REMEDY = "Add or rename columns, or match by position with `X.to_numpy()`."

type Names = tuple[str, ...]


def select_columns(X: Any, names: Names | None) -> Any:
    """A frame's columns in the order of a model's `names`, without any others.

    If either has no names, X is returned as it is.
    """
    if names is None or (given := column_names(X)) in (None, names):
        return X
    return take_columns(X, positions("X", given, "the model", names, _COLUMN_REMEDY))


def select_entries(X: Any, names: Names) -> Any:
    """`select_columns` for a series: one row, or the values of a model's only column."""
    table = as_table("X", X)
    if table is None or len(table.shape) != 1:
        return X
    if len(names) == 1 and not (is_pandas(X) and names[0] in X.index):
        if isinstance(table.name, str) and table.name:
            positions("X", (table.name,), "the model", names, _COLUMN_REMEDY)
        return X
    given = entry_names(X, names)
    return X if given is None else X.iloc[positions("X", given, "the model", names, _COLUMN_REMEDY)]


def entry_names(value: Any, columns: Names | None = None) -> Names | None:
    """The keys of a dict, or the index of a pandas Series.

    The default index, 0, 1, 2 and so on, gives names only beside `columns` that are called so.
    """
    if isinstance(value, Mapping):
        return tuple(map(str, value))
    if not (is_pandas(value) and value.ndim == 1):
        return None
    labels = value.index.tolist()
    names = tuple(map(str, labels))
    return None if labels == [*range(len(labels))] and {*names} != {*(columns or ())} else names


def by_column(name: str, value: Any, columns: Names | None) -> Any:
    """A dict, Series or frame with an entry for each of X's `columns`, as an array in their order.

    The entries lie on its last axis. A value without names is returned as it is.
    """
    given = entry_names(value, columns) or column_names(value)
    if isinstance(value, Mapping):
        if columns is None:
            raise ValueError(
                f"{name} is a dict, but X has no column names. Pass X as a data frame, or {name} "
                "as a list in the order of the columns."
            )
        if 0 < len(others := [key for key in value if not isinstance(key, str)]) < len(value):
            raise ValueError(
                f"{name} mixes text keys with others, such as {others[0]!r}. A key is a column's "
                f"name, not its position: write each as text. X has {listed(columns)}."
            )
        value, given = as_array(name, [*value.values()]).T, given or ()
    if given is None or columns is None:
        return value
    remedy = f"Give {name} one entry for each column of X, and no others."
    return as_array(name, value)[..., np.array(permutation(name, given, columns, remedy), int)]


def without_keys(*arguments: Any) -> tuple[Any, ...]:
    """For JAX to look into. It sorts a dict's keys, and would fail before `by_column` explains."""
    return tuple([*value.values()] if isinstance(value, dict) else value for value in arguments)


def permutation(name: str, given: Names, columns: Names, remedy: str) -> list[int]:
    """`positions`, where the argument `name` must have exactly the `columns` of X."""
    positions("X", columns, name, given, remedy)
    return positions(name, given, "X", columns, remedy)


def positions(name: str, given: Any, owner: str, wanted: Names, remedy: str) -> list[int]:
    """Where each of the names `wanted` by `owner` is among those `given` by the argument `name`."""
    if given == wanted:
        return [*range(len(wanted))]
    counts = Counter(given)
    if missing := [label for label in wanted if label not in counts]:
        raise ValueError(
            f"{name} lacks {listed(missing)}, which {owner} has; it has {listed(given)}. {remedy}"
        )
    if repeated := [label for label, n in Counter(wanted).items() if n > 1 or counts[label] > 1]:
        raise ValueError(
            f"{name} and {owner} cannot be matched by name, because several columns are called "
            f"{listed(repeated)}. Give each its own name."
        )
    where = {label: j for j, label in enumerate(given)}
    return [where[label] for label in wanted]

"""Levels, knots and constants as JSON. A value that JSON lacks is `{tag: content}`."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit._saving.archive import newer

_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "array": np.array,
    "date": datetime.date.fromisoformat,
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "period": lambda content: pd.Period(*content),
    "interval": lambda content: pd.Interval(*content),
}


def to_json(value: Any) -> Any:
    """Raises `TypeError` for anything but plain data."""
    match value:
        case np.generic() if value.dtype.kind in "biufU":
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return list(map(to_json, value))
        case tuple() if type(value) is tuple:
            return {"tuple": to_json(list(value))}
        case dict() if type(value) is dict:
            return {"dict": [to_json(list(item)) for item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biufU":
            return {"array": to_json(value.tolist())}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": pd.Timedelta(value).isoformat()}
        case pd.Period():
            return {"period": [str(value.start_time), value.freqstr]}
        case pd.Interval():
            return {"interval": to_json([value.left, value.right, value.closed])}
    raise TypeError(f"a {type(value).__name__}")


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_json, value))
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag not in _READERS:
        raise newer(f"a value of the type {tag!r}")
    return _READERS[tag](from_json(content))


def count(value: Any) -> int:
    """The numbers and strings in a piece of JSON."""
    if isinstance(value, list | dict):
        return sum(map(count, value.values() if isinstance(value, dict) else value))
    return 1

"""Arguments with a number for each column, such as penalties."""

import math
from typing import Any

import numpy as np

from jaxlogit._input.arrays import as_array, first_true, locate
from jaxlogit._input.data import Data
from jaxlogit._input.names import by_column
from jaxlogit._input.policy import is_traced
from jaxlogit._xp import Array, namespace


def as_per_column(name: str, value: Any, data: Data, stacks: bool = False) -> Array:
    """(d,), or with `stacks`, (B, d). It is NumPy's unless it is traced."""
    d, dtype = data.X.shape[-1], np.float64 if data.host else data.dtype
    if type(value) in (float, int):
        return np.full(d, value, dtype)
    # In a stack, a frame's one column serves all of X's.
    if not stacks or d == 1 or getattr(value, "shape", ())[1:] != (1,):
        value = by_column(name, value, data.names)
    array = as_array(name, value)
    if array.shape not in ((), (d,)) and not (stacks and array.shape[1:] in ((1,), (d,))):
        wanted = f"X has {d} columns. Pass one number, or one for each column."
        if stacks:
            wanted = (
                f"must be (), ({d},), (B, 1) or (B, {d}). A 1-D {name} is always per column; for "
                f"one per member, pass `{name}[:, None]`."
            )
        raise ValueError(f"{name} has shape {array.shape}, but {wanted}")
    array = (array if is_traced(array) else np.asarray(array)).astype(dtype)
    return namespace(array).broadcast_to(array, (*array.shape[:-1], d))


def as_penalty(name: str, value: Any, data: Data, stacks: bool = False) -> Array:
    """`as_per_column`, for a strength. A stack's bad value spoils only its member."""
    penalty = as_per_column(name, value, data, stacks)
    if (type(value) in (float, int) and 0 <= value < math.inf) or is_traced(penalty):
        return penalty
    if penalty.ndim == 1 and (bad := ~np.isfinite(penalty) | (penalty < 0)).any():
        index = first_true(bad)
        place = name if np.ndim(value) == 0 and not isinstance(value, dict) else locate(name, index)
        column = f" (column {data.names[index[0]]!r})" if data.names and place != name else ""
        raise ValueError(
            f"{place}{column} is {penalty[index]}. "
            "A penalty must be finite and not negative; 0 switches it off."
        )
    return penalty

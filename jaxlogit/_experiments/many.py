"""Many fits in one call."""

from typing import Any

import numpy as np

from jaxlogit._experiments.batch import stacked_batch
from jaxlogit._experiments.run import fit_batch
from jaxlogit._input import Data, as_array, as_data, cast, is_traced
from jaxlogit._input.model_input import Model
from jaxlogit._input.names import by_column
from jaxlogit._limits import check_results
from jaxlogit._request import Settings, make_request, per_column
from jaxlogit._result import Fit
from jaxlogit._xp import Array, namespace


def fit_many(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    intercept: bool = True,
    n_classes: int | None = None,
    firth: bool = False,
    init: Model | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """`fit`, for B problems at once. The result's arrays have a leading axis of length B.

    Any of these may have a leading batch axis; the others are shared, as is `init`.

    Args:
        X: (B, n, d). Pad data sets of different sizes with rows of weight 0.
        y, weights: (B, n).
        offset: (B, n); (B, n, K) with `n_classes`.
        l2, l1: (B, 1), or (B, d) for a penalty on each column.

    A member that fails gets its own `status` and NaN parameters, and spoils no other. Nothing is
    raised or warned about the values of the data, so check `.converged` and `.aliased`.
    """
    data, sizes = as_stacked_data(X, y, weights, offset, n_classes, also=(l2, l1, init))
    penalties = {"l2": _as_penalties("l2", l2, data), "l1": _as_penalties("l1", l1, data)}
    sizes |= {name: len(penalty) for name, penalty in penalties.items() if penalty.ndim == 2}
    if not sizes:
        raise ValueError(
            "No argument has a batch axis. Pass X as (B, n, d), y, weights or offset as (B, n), "
            "or a penalty as (B, 1); or use `fit`."
        )
    _check_sizes(sizes)
    check_results("Split the batch.", {"fits": max(sizes.values())}, data.X.shape[-1], n_classes)
    settings = Settings(intercept, n_classes, firth, tol, max_steps)
    inputs, options = make_request(data, penalties["l2"], penalties["l1"], init, settings)
    if inputs.l1 is None and list(sizes) == ["l1"]:  # a stack of zeros still sets the batch's size
        inputs = inputs._replace(l2=inputs.l2 + penalties["l1"])
    return fit_batch(stacked_batch(inputs, options), inputs, options, data)


def as_stacked_data(
    X: Any, y: Any, weights: Any, offset: Any, n_classes: int | None, also: Any
) -> tuple[Data, dict[str, int]]:
    """`as_data` for arrays that may have a batch axis; and the lengths of those axes."""
    given = {"X": X, "y": y, "weights": weights, "offset": offset}
    ranks = {"X": 2, "y": 1, "weights": 1, "offset": 1 if n_classes is None else 2}
    arrays = {name: as_array(name, value) for name, value in given.items() if value is not None}
    shape = np.shape(arrays.get("X", ()))
    n = shape[-2] if len(shape) > 1 else shape[0] if shape else 0
    stacks = {}
    for name, array in arrays.items():
        if array.ndim != ranks[name] + 1 or (name != "X" and array.shape == (n, 1) and n > 1):
            continue
        if array.shape[1] != n:
            raise ValueError(
                f"{name} has shape {array.shape}, but X has {n} rows. "
                f"The batch axis comes first: with members in columns, pass `{name}.T`."
            )
        stacks[name] = array.toarray() if hasattr(array, "toarray") else array
    sizes = {name: len(stack) for name, stack in stacks.items()}
    _check_sizes(sizes)

    # Data frames go as they came, to have their names read and their indexes compared.
    first = {name: stacks[name][0] if name in stacks else value for name, value in given.items()}
    data = as_data(*first.values(), n_classes=n_classes, also=also)
    return data._replace(**{k: cast(a, data.dtype, data.host) for k, a in stacks.items()}), sizes


def _as_penalties(name: str, value: Any, data: Data) -> Array:
    """(d,) or (B, d). A stack's values are not checked, for a bad one spoils only its member."""
    d = data.X.shape[-1]
    if d == 1 or getattr(value, "shape", ())[1:] != (1,):  # a frame's one column serves all of X's
        value = by_column(name, value, data.names)
    penalty = as_array(name, value)
    if penalty.shape in ((), (d,)):
        return per_column(name, value, data)
    if penalty.ndim != 2 or penalty.shape[1] not in (1, d):
        raise ValueError(
            f"{name} has shape {penalty.shape}, but must be (), ({d},), (B, 1) or (B, {d}). "
            f"A 1-D penalty is always per column; for one per member, pass `{name}[:, None]`."
        )
    if not is_traced(penalty):
        penalty = np.asarray(penalty)
    penalty = penalty.astype(np.float64 if data.host else data.dtype)
    return namespace(penalty).broadcast_to(penalty, (len(penalty), d))


def _check_sizes(sizes: dict[str, int]) -> None:
    if len(set(sizes.values())) > 1 or 0 in sizes.values():
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ValueError(f"Batch axes must have one length, of at least 1, but {found}.")

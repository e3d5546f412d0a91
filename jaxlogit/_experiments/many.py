"""Many fits in one call."""

from typing import Any

import numpy as np

from jaxlogit._experiments.batch import stacked_batch
from jaxlogit._experiments.run import fit_batch
from jaxlogit._input import Data, as_array, as_data, cast
from jaxlogit._input.model_input import Model
from jaxlogit._limits import check_results
from jaxlogit._request import Settings, as_penalties, make_request
from jaxlogit._result import Fit


def fit_many(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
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
        l2, l1, lower, upper: (B, 1), or (B, d) for a value for each column.

    A member that fails gets its own `status` and NaN parameters, and spoils no other. Nothing is
    raised or warned about the values of the data, so check `.converged` and `.aliased`.
    """
    also = l2, l1, lower, upper, init
    data, sizes = as_stacked_data(X, y, weights, offset, n_classes, also)
    penalty = as_penalties(data, *also[:4], stacks=True)
    sizes |= {name: len(part) for name, part in penalty._asdict().items() if np.ndim(part) == 2}
    if not sizes:
        raise ValueError(
            "No argument has a batch axis. Pass X as (B, n, d), y, weights or offset as (B, n), "
            "or a penalty as (B, 1); or use `fit`."
        )
    _check_sizes(sizes)
    check_results("Split the batch.", {"fits": max(sizes.values())}, data.X.shape[-1], n_classes)
    settings = Settings(intercept, n_classes, firth, tol, max_steps)
    # An l1 of zeros is dropped, but still sets the batch's size.
    if list(sizes) == ["l1"] and penalty.simplified().l1 is None:
        penalty = penalty._replace(l2=penalty.l2 + penalty.l1)
    inputs, options = make_request(data, penalty, settings, init)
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


def _check_sizes(sizes: dict[str, int]) -> None:
    if len(set(sizes.values())) > 1 or 0 in sizes.values():
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise ValueError(f"Batch axes must have one length, of at least 1, but {found}.")

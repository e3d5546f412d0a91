"""Number the labels of clusters and groups."""

from typing import Any

import numpy as np

from jaxlogit._input.frames import as_table, read_columns


def as_codes(name: str, labels: Any, used: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct labels of the `used` rows from 0, and count them. Other rows get 0.

    The labels are concrete, and of any kind. Their order sets the codes, so that these do not
    depend on the container; labels that have no order are numbered as they first appear.
    """
    values = _as_cells(name, labels)
    if values.shape not in (used.shape, (*used.shape, 1)):
        raise ValueError(
            f"{name} has shape {values.shape}, but must be {used.shape} to match X. "
            "Pass one label for each row."
        )
    distinct, found = _distinct(values.reshape(-1)[used])
    if distinct.dtype.kind in "OUST":
        missing = np.fromiter(map(_is_missing, distinct.tolist()), bool, len(distinct))
    else:
        missing = distinct != distinct
    if missing.any():
        row = np.flatnonzero(used)[np.argmax(missing[found])]
        raise ValueError(f"{name}[{row}] is missing or blank. Drop those rows, or label them.")
    codes = np.zeros(len(used), np.int32)
    codes[used] = found
    return codes, len(distinct)


def _as_cells(name: str, labels: Any) -> np.ndarray:
    table = as_table(name, labels)
    if table is not None and table.shape[1:] in ((), (1,)):
        return next(read_columns(table))[0]
    if isinstance(labels, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(labels), np.array(None), labels.data)
    # NumPy would turn a list's NaN or 1 into text, if there were text beside it.
    return np.asarray(labels, object if isinstance(labels, list | tuple) else None)


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse. On objects that is slow, and fails for mixed types."""
    if values.dtype.kind not in "OT":
        return np.unique(values, return_inverse=True)
    labels = values.tolist()
    try:
        distinct = sorted(set(labels))
    except TypeError:
        distinct = [*dict.fromkeys(labels)]
    code = {label: j for j, label in enumerate(distinct)}
    return np.fromiter(distinct, object), np.fromiter(map(code.get, labels), np.int32)


def _is_missing(label: Any) -> bool:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return label.strip() in ("", "nan")  # which is what a NaN becomes in an array of text
    return label is None or str(label == label) != "True"  # pandas' NA is neither true nor false

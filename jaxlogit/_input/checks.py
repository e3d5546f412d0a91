"""Find the first bad value in concrete data, and say what to do about it."""

import json
from collections.abc import Iterator
from math import prod

import jax
import numpy as np
from jax.tree_util import Partial

from jaxlogit._families.protocol import Family
from jaxlogit._input.arrays import first_true, locate
from jaxlogit._input.data import Data
from jaxlogit._input.frames import is_sparse
from jaxlogit._input.processes import share_text
from jaxlogit._route.machine import is_accelerated
from jaxlogit._xp import Array, is_jax, namespace

_BLOCK_ENTRIES = 2**20

type Index = tuple[int, ...]


def check_values(data: Data, family: Family, *, whole: bool = True) -> None:
    """Raise a `ValueError` for NaN, inf, a label out of range, or unusable weights.

    Rows that are not the `whole` data set may all have weight 0.
    """
    check_finite("X", data.X, data.names)
    check_finite("y", data.y)
    _check_labels(data.y, family)
    if data.weights is not None:
        check_finite("weights", data.weights)
        if found := _find(data.weights, Partial(_is_negative)):
            raise ValueError(
                f"{locate('weights', found[0])} is {found[1]:g}. "
                "Weights must not be negative; use 0 to leave a row out."
            )
        if whole and not data.weights.any():
            raise ValueError("weights are all zero. Give at least one row a positive weight.")
    if data.offset is not None:
        check_finite("offset", data.offset)


def check_finite(name: str, array: Array, columns: tuple[str, ...] | None = None) -> None:
    """Raise a `ValueError` at the first NaN or inf."""
    if found := _find(array, Partial(_is_not_finite)):
        index, value = found
        problem = (
            "is NaN or missing. Drop those rows, or fill in the values."
            if np.isnan(value)
            else f"is {value}. Drop those rows, or rescale values too large for {array.dtype}."
        )
        raise ValueError(f"{locate(name, index, columns)} {problem}")


def _check_labels(y: Array, family: Family) -> None:
    n_classes = family.n_classes
    if found := _find(y, Partial(_is_no_label, family)):
        index, value = found
        rule = "be in [0, 1]" if n_classes is None else f"be integers from 0 to {n_classes - 1}"
        remedy = _label_remedy(y, n_classes)
        raise ValueError(f"{locate('y', index)} is {value:.9g}, but labels must {rule}. {remedy}")


def _label_remedy(y: Array, n_classes: int | None) -> str:
    low, high = float(y.min()), float(y.max())
    if (low, high) == (-1, 1) and n_classes in (None, 2) and not (y == 0).any():
        return "For labels coded -1/+1, pass `y > 0`."
    if (low, high) == (1, n_classes or 2):
        return "For labels that count from 1, pass `y - 1`."
    stray = "If it is a slip, or a code for a missing value, correct or drop those rows."
    if n_classes is None:
        return (
            f"{stray} For several classes, use labels 0 to K - 1 with `n_classes=K`; "
            "for counts, pass `y / trials` with `weights=trials`."
        )
    return (
        f"{stray} Otherwise recode the labels with `np.unique(y, return_inverse=True)[1]`, and "
        "check `n_classes`."
    )


def _is_negative(block: Array) -> Array:
    return block < 0


def _is_not_finite(block: Array) -> Array:
    return ~namespace(block).isfinite(block)


def _is_no_label(family: Family, block: Array) -> Array:
    return ~family.is_label(block)


def _find(array: Array, is_bad: Partial) -> tuple[Index, float] | None:
    """The position and value of the first bad entry."""
    if is_sparse(array):
        if (found := _find(array.data[: array.nnz], is_bad)) is None:
            return None
        (entry,), value = found
        row = int(np.searchsorted(array.indptr, entry, side="right")) - 1
        return (row, int(array.indices[entry])), value
    found = _find_locally(array, is_bad)
    if is_jax(array) and not array.is_fully_addressable:  # all processes must raise, or none
        findings = filter(None, map(json.loads, share_text(json.dumps(found))))
        return min(((tuple(index), value) for index, value in findings), default=None)
    return found


def _find_locally(array: Array, is_bad: Partial) -> tuple[Index, float] | None:
    for origin, block in _blocks(array, is_bad):
        bad = is_bad(block)
        if bad.any():
            index = first_true(bad)
            return tuple(map(sum, zip(origin, index, strict=True))), float(block[index])
    return None


def _blocks(array: Array, is_bad: Partial) -> Iterator[tuple[Index, np.ndarray]]:
    """This process's rows in order, a few at a time, each block with its position.

    A GPU searches its own rows, and sends only the first that is bad.
    """
    pieces = {(0,) * array.ndim: array}
    if is_jax(array):
        shards = array.addressable_shards
        pieces = {tuple(axis.start or 0 for axis in shard.index): shard.data for shard in shards}
    rows = max(1, _BLOCK_ENTRIES // max(1, prod(array.shape[1:])))
    for origin, piece in sorted(pieces.items()):
        starts, size = range(0, len(piece), rows), rows
        if is_jax(piece) and piece.size > _BLOCK_ENTRIES and is_accelerated(piece):
            found, first = map(int, _first_bad_row(piece, is_bad))
            starts, size = range(first, first + found), 1
        for start in starts:
            yield (origin[0] + start, *origin[1:]), np.asarray(piece[start : start + size])


@jax.jit
def _first_bad_row(piece: Array, is_bad: Partial) -> tuple[Array, Array]:
    bad = is_bad(piece).any(axis=tuple(range(1, piece.ndim)))
    return bad.any(), bad.argmax()

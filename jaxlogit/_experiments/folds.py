"""Which rows each fold trains on, and which it holds out."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlogit._experiments.draws import as_ids, host_generator
from jaxlogit._limits import MOST_FOLDS, check_count


class Split(NamedTuple):
    test: np.ndarray  # row indices
    train: np.ndarray | None = None  # None for all the other rows

    def counts(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """(n,) each: how often a row is trained on, and how often it is held out."""
        test = np.bincount(self.test, minlength=n)
        return test == 0 if self.train is None else np.bincount(self.train, minlength=n), test


def make_splits(key: Any, folds: Any, groups: Any, y: np.ndarray, used: np.ndarray) -> list[Split]:
    """`used` marks the rows of positive weight. `y` is (n,) or (T, n)."""
    if isinstance(folds, int | np.integer):
        ids = np.full(len(used), -1)
        ids[used] = _assign(host_generator(key), int(folds), groups, np.atleast_2d(y), used)
        return _from_ids(ids)
    if groups is not None:
        raise ValueError("groups only guides the drawing of folds. Pass a number of folds with it.")
    given = folds if hasattr(folds, "shape") or not np.iterable(folds) else list(folds)
    if isinstance(given, Sequence) and given and isinstance(given[0], Sequence | np.ndarray):
        return [_from_pair(pair, len(used)) for pair in given]
    ids = np.asarray(given)
    if ids.shape != used.shape or ids.dtype.kind not in "iu" or not (ids >= 0).any():
        raise ValueError(
            f"folds must be a number of folds, an integer fold for each of the {len(used)} rows "
            "(-1 for never held out), or a list of (train, test) row indices."
        )
    return _from_ids(ids)


def _assign(
    rng: np.random.Generator, n_folds: int, groups: Any, y: np.ndarray, used: np.ndarray
) -> np.ndarray:
    y = np.nan_to_num(y[:, used])
    if groups is None:
        _check_count(n_folds, y.shape[1], "rows")
        # Dealt in the order of their labels. The rarest target has most to lose, so it leads.
        commonness = np.minimum(y.mean(axis=1), 1 - y.mean(axis=1))
        order = np.lexsort((rng.permutation(y.shape[1]), *y[np.argsort(-commonness)]))
        return np.argsort(order) % n_folds

    group, n_groups = as_ids("groups", groups, used)
    _check_count(n_folds, n_groups, "groups")
    sizes = np.bincount(group[used])
    labels = np.bincount(group[used], y[0]) / sizes
    fold_of_group, loads = np.empty(n_groups, int), [(0, fold) for fold in range(n_folds)]
    for index in np.lexsort((rng.permutation(n_groups), labels, -sizes)):
        load, fold = loads[0]  # the largest group that is left joins the smallest fold
        fold_of_group[index] = fold
        heapq.heapreplace(loads, (load + sizes[index], fold))
    return fold_of_group[group[used]]


def _check_count(n_folds: int, most: int, units: str) -> None:
    if not 2 <= n_folds <= most:
        raise ValueError(
            f"folds is {n_folds}, but must be from 2 to the number of {units} that have weight, "
            f"which is {most}."
        )


def _from_ids(ids: np.ndarray) -> list[Split]:
    folds = np.unique(ids[ids >= 0])
    check_count(MOST_FOLDS, "Use fewer: 5 or 10 are usual.", {"folds": len(folds)})
    return [Split(np.flatnonzero(ids == fold)) for fold in folds]


def _from_pair(pair: Any, n: int) -> Split:
    try:
        train, test = (np.arange(n)[np.asarray(rows)] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"Each split in folds must be a (train, test) pair of indices into {n} rows: {error}"
        ) from error
    return Split(test, train)

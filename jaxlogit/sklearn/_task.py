"""Fit encoded data with `fit` and `cross_validate`, and end as scikit-learn does: with a model.

A model is an array of terms, (K, d + 1) with the intercept last. K is 1 for two classes.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import assert_all_finite

from jaxlogit._experiments.cross_validation import cross_validate
from jaxlogit._fit import fit
from jaxlogit._input import working_dtype
from jaxlogit._request import family_for
from jaxlogit._route.plan import is_small
from jaxlogit._status import ConvergenceError, SeparationError, TooManyUnpenalisedError
from jaxlogit._text import listed
from jaxlogit._warn import warn
from jaxlogit._xp import Array

_DEFAULT_TOL = 1e-4
_LEAST_STANDARD_ERRORS = 1e-8
_ALPHA_UNDER_SEPARATION = 1e-6
_ABSENT_LOGIT = -37.0  # its probability is below float64's eps, at which `log_loss` clips

type Fold = tuple[Array, Array]  # the rows to train on, and those to hold out


class Task(NamedTuple):
    X: Array
    labels: Array  # from 0 to n_classes - 1
    weights: Array | None
    n_classes: int
    intercept: bool
    tol: float

    @property
    def shape(self) -> tuple[int, int]:
        """Of the terms."""
        return 1 if self.n_classes == 2 else self.n_classes, self.X.shape[1] + 1

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.X.dtype, host=True)

    def on_rows(self, rows: Array) -> "Task":
        counts = np.bincount(rows, minlength=len(self.labels))
        return self._replace(weights=counts if self.weights is None else counts * self.weights)

    def fitted_classes(self) -> Array:
        """A mask. A class without weight has no finite intercept, so it is left out of the fit."""
        if self.weights is None or not self.intercept:
            return np.ones(self.n_classes, bool)
        return np.bincount(self.labels, self.weights, self.n_classes) > 0


def solve(task: Task, alpha: float, l1_ratio: float, start: Array = None) -> tuple[Array, int]:
    """The terms and the steps taken. As in scikit-learn, the lack of an optimum is a warning."""
    classes = task.fitted_classes()
    if classes.sum() == 1:
        assert_all_finite(task.X, input_name="X")
        return _certain(task, classes), 0
    arguments, init = _arguments(task, classes), None
    if start is not None and classes.all():
        family = family_for(arguments["n_classes"])
        init = family.params.from_theta(np.roll(start, 1, axis=1).reshape(*family.shape, -1))
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
    try:
        result = fit(**arguments, l1=l1, l2=l2, init=init)
    except ConvergenceError as error:
        warn(
            f"The fit for alpha={alpha:g} did not converge, so the coefficients are the last "
            "iterate, not the optimum. Raise alpha, rescale X, or leave tol at its default.",
            ConvergenceWarning,
        )
        return _terms(error.params, classes), 0
    except (SeparationError, TooManyUnpenalisedError) as error:
        if alpha > 0:
            raise
        columns = error.columns if isinstance(error, SeparationError) else ()
    else:
        return _terms(result.params, classes), int(result.n_steps)
    solution = solve(task, _ALPHA_UNDER_SEPARATION, 0, start)
    warn(_separation_warning(columns), ConvergenceWarning)
    return solution


def solve_folds(
    task: Task, folds: list[Fold], alphas: Array, l1_ratio: float
) -> tuple[Array, Array]:
    """What `solve` gives on each fold's training rows: (F, G, K, d + 1) terms and (F, G) steps."""
    terms: Array = np.empty((len(folds), len(alphas), *task.shape), task.dtype)
    steps, solved = np.zeros(terms.shape[:2], np.int32), np.zeros(terms.shape[:2], bool)

    # `cross_validate` shares work between fits, and takes those that are sure of an optimum.
    points = np.flatnonzero(alphas > 0)
    splits = {f: split for f, fold in enumerate(folds) if (split := _scorable_split(task, fold))}
    if splits and len(points):
        classes, block = task.fitted_classes(), np.ix_(list(splits), points)
        with contextlib.suppress(ConvergenceError):
            fits = cross_validate(
                None,
                **_arguments(task, classes),
                folds=list(splits.values()),
                l1_grid=l1_ratio * alphas[points] if l1_ratio else None,
                l2_grid=(1 - l1_ratio) * alphas[points],
            ).fold_fits
            terms[block], steps[block] = _terms(fits.params, classes), fits.n_steps
            solved[block] = fits.converged
    for fold, point in np.argwhere(~solved):
        part = task.on_rows(folds[fold][0])
        terms[fold, point], steps[fold, point] = solve(part, alphas[point], l1_ratio)
    return terms, steps


def _scorable_split(task: Task, fold: Fold) -> Fold | None:
    """None if the fold trains on a single class."""
    train, test = fold
    weighted = train if task.weights is None else train[task.weights[train] > 0]
    if not len(weighted):
        raise ValueError(
            "A fold of cv has no row of positive weight to train on. "
            "Choose other folds, or check sample_weight and class_weight."
        )
    if task.on_rows(train).fitted_classes().sum() == 1:
        return None
    # `cross_validate` needs a held-out row of a class that it trained on. Its scores are not used.
    return train, np.append(test, weighted[0])


def _arguments(task: Task, classes: Array) -> dict[str, Any]:
    """Those that `fit` and `cross_validate` share, for a model of these classes alone."""
    X, labels = task.X, task.labels
    # Only a `tol` under the default counts, and a small problem is solved exactly anyway.
    tighter = task.tol < _DEFAULT_TOL and X.dtype == np.float64
    tighter = tighter and not is_small(X, task.shape[0])
    return {
        "X": X,
        "y": labels if classes.all() else np.maximum(classes.cumsum() - 1, 0)[labels],
        "weights": task.weights,
        "intercept": task.intercept,
        "n_classes": None if task.n_classes == 2 else int(classes.sum()),
        "tol": max(10 * task.tol, _LEAST_STANDARD_ERRORS) if tighter else None,
    }


def _terms(params: Any, classes: Array) -> Array:
    """(..., K, d + 1), from parameters that were fitted to the classes in the mask."""
    fitted = np.concatenate([params.coef, params.intercept[..., None]], axis=-1)
    if len(classes) == 2:
        return fitted[..., None, :]
    if classes.all() and not np.isneginf(params.intercept).any():
        return fitted
    terms = np.full((*fitted.shape[:-2], len(classes), fitted.shape[-1]), -np.inf, fitted.dtype)
    terms[..., classes, :] = fitted
    # Scorers refuse a logit of -inf. One far below the others' mean is as good, at every x.
    present = ~np.isneginf(terms[..., -1:])
    absent = terms.mean(axis=-2, keepdims=True, where=present)
    absent[..., -1] += _ABSENT_LOGIT
    return np.where(present, terms, absent)


def _certain(task: Task, classes: Array) -> Array:
    """The terms that always predict the one class in the mask."""
    terms: Array = np.zeros(task.shape, task.dtype)
    logits = np.where(classes, 0, _ABSENT_LOGIT)
    terms[:, -1] = np.diff(logits) if task.n_classes == 2 else logits
    return terms


def _separation_warning(columns: tuple[int, ...]) -> str:
    """Without columns, `fit` refused to look for them."""
    cause = (
        f"Columns {listed(columns, 10)} separate the classes, so"
        if columns
        else "X has too many columns to check whether they separate the classes. If they do,"
    )
    return (
        f"{cause} no optimum exists without a penalty, and the sizes of the coefficients mean "
        f"nothing. They are those for alpha={_ALPHA_UNDER_SEPARATION:g}. Pass alpha > 0, or a "
        "finite C."
    )

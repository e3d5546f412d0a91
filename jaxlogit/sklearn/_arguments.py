"""Check the estimators' arguments, and read the penalty from them."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer_names

from jaxlogit._experiments.grids import check_grid_length
from jaxlogit._xp import Array

_NEWTON_SOLVERS = ("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky")
_SOLVERS = ("auto", "lbfgs", "liblinear", *_NEWTON_SOLVERS, "sag", "saga")


class _Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], object]


def is_unset(value: Any) -> bool:
    """The words are what scikit-learn's `get_params` holds for an argument that was left out."""
    return value is None or _is_among(value, "deprecated", "warn")


def _is_among(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_count(value: Any, least: float = 0) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _is_size(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and float(value) > 0 and _is_size(1 / float(value))


def _is_share(value: Any) -> bool:
    return _is_size(value) and value <= 1


def _is_list(value: Any, holds: Callable[[Any], bool]) -> bool:
    entries = np.asarray(value, object)
    return entries.ndim == 1 and len(entries) > 0 and all(map(holds, entries))


_FLAG = _Rule("True or False", _is_flag)
_SIZE = _Rule("a finite number, 0 or more", _is_size)
_RULES = {
    "alpha": _SIZE,
    "C": _Rule("a positive number, or np.inf", lambda v: is_unset(v) or _is_positive(v)),
    "l1_ratio": _Rule("a number between 0 and 1", _is_share),
    "alphas": _Rule(
        "a list of finite numbers, 0 or more, or the length of a grid",
        lambda v: _is_count(v, 1) or _is_list(v, _is_size),
    ),
    "Cs": _Rule(
        "a list of positive numbers, or the length of a grid",
        lambda v: is_unset(v) or _is_count(v, 1) or _is_list(v, _is_positive),
    ),
    "l1_ratios": _Rule("a list of numbers between 0 and 1", lambda v: _is_list(v, _is_share)),
    "scoring": _Rule(
        "a scorer, or one of sklearn.metrics.get_scorer_names()",
        lambda v: is_unset(v) or callable(v) or _is_among(v, *get_scorer_names()),
    ),
    "class_weight": _Rule(
        "None, 'balanced', or a dict from labels to finite numbers, 0 or more",
        lambda v: (
            all(map(_is_size, v.values()))
            if isinstance(v, dict)
            else v is None or _is_among(v, "balanced")
        ),
    ),
    "fit_intercept": _FLAG,
    "refit": _FLAG,
    "warm_start": _FLAG,
    "tol": _SIZE,
    "use_legacy_attributes": _Rule(
        "False or left out (scores_ has the shape (folds, l1_ratios, alphas))",
        lambda v: is_unset(v) or (_is_flag(v) and not v),
    ),
    "solver": _Rule(f"one of {', '.join(map(repr, _SOLVERS))}", lambda v: _is_among(v, *_SOLVERS)),
    "dual": _Rule(_FLAG.wanted, lambda v: is_unset(v) or _is_flag(v)),
    "intercept_scaling": _Rule("a positive number", lambda v: is_unset(v) or _is_positive(v)),
    "max_iter": _Rule("an integer, 0 or more", _is_count),
    "verbose": _Rule("an integer, 0 or more", lambda v: _is_flag(v) or _is_count(v)),
    "n_jobs": _Rule("an integer or None", lambda v: v is None or _is_count(v, -math.inf)),
    "random_state": _Rule(
        "a seed, a np.random.RandomState or None",
        lambda v: v is None or _is_count(v) or isinstance(v, np.random.RandomState),
    ),
}


def check_arguments(estimator: Any) -> None:
    for name, value in vars(estimator).items():
        if (rule := _RULES.get(name)) and not rule.holds(value):
            raise ValueError(f"{name} must be {rule.wanted}, not {value!r}.")


def read_alpha(alpha: float, C: Any) -> float:
    if is_unset(C):
        return float(alpha)
    if alpha != 1:
        raise ValueError(f"Set alpha or C, not both: alpha={alpha} and C={C}.")
    return 1 / float(C)


def read_grids(alphas: Any, Cs: Any) -> tuple[Array, Array]:
    """The strengths to try, and their inverses."""
    for grid in (alphas, Cs):
        if not is_unset(grid):
            check_grid_length(int(grid) if _is_count(grid) else len(grid))
    if is_unset(Cs):
        grid = np.logspace(4, -4, alphas) if _is_count(alphas) else np.array(alphas, float)
        return grid, reciprocal(grid)
    if not (_is_count(alphas) and alphas == 10):
        raise ValueError(f"Set alphas or Cs, not both: alphas={alphas} and Cs={Cs}.")
    grid = np.logspace(-4, 4, Cs) if _is_count(Cs) else np.array(Cs, float)
    return reciprocal(grid), grid


def reciprocal(values: Any) -> Array:
    """`alpha` from `C`, and back: 0 and inf both mean no penalty."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, float)

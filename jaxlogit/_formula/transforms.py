"""The functions that every formula has. A saved model can call these, and no others."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform


class Category(NamedTuple):
    """Values that are levels, and how to code them."""

    values: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True
    encoder: Any = None  # in place of `contrasts`, from a transform written for formulaic


def _category(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Category:
    if isinstance(data, Category):
        data, levels = data.values, data.levels if levels is None else levels
    return Category(data, contrasts, levels, spans_intercept)


def _factor(data: Any, levels: Any = None) -> Category:
    return Category(data, levels=levels)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(as_real(x)) if base is None else _log(x) / _log(base)


def as_real(value: Any) -> Any:
    """Arrays of integers overflow in silence, and those of booleans add as 'or'."""
    is_whole = getattr(getattr(value, "dtype", None), "kind", "f") in "biu"
    return value.astype(np.float64) if is_whole and value.ndim else value


def check_not_ticks(value: Any) -> None:
    """As a number, a time counts ticks, whose length may be another in the next frame."""
    if getattr(getattr(value, "dtype", None), "kind", "f") in "mM":
        raise ValueError(
            "times have no fixed unit as numbers. Choose one, as in "
            "`(t - pd.Timestamp('2020-01-01')).dt.days` or `duration.dt.total_seconds()`."
        )


def _skipping_missing(transform: Callable[..., Any]) -> Callable[..., Any]:
    """One NaN makes formulaic's mean NaN, and with it every row. R's `scale` skips it."""

    @stateful_transform
    def skipping(data: Any, *args: Any, _state: Any, **kwargs: Any) -> Any:
        check_not_ticks(data)
        values = np.asarray(data, float)
        if not _state and (gaps := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
            transform(values[~gaps], *args, _state=_state, **kwargs)
        return transform(values, *args, _state=_state, **kwargs)

    return skipping


def _members(prefix: str, owner: Any, names: str) -> dict[str, Any]:
    return {f"{prefix}.{name}": getattr(owner, name) for name in names.split()}


MODULES = {"np": np, "pd": pd, "contr": TRANSFORMS["contr"]}
CATEGORY_MAKERS = ("C", "factor", "as.factor")
_REMEMBERING = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")
_UNCHANGED = ("Diff", "Helmert", "I", "Poly", "Sum", "Treatment", "hashed", "lag")
_MATHS = ("abs", "exp", "exp2", "log10", "log1p", "log2", "round", "sqrt")

BUILT_IN: dict[str, Any] = {
    **{name: _skipping_missing(TRANSFORMS[name]) for name in _REMEMBERING},
    **{name: TRANSFORMS[name] for name in _UNCHANGED},
    **{name: getattr(np, name) for name in _MATHS},
    **{kind.__name__: kind for kind in (bool, float, int, str)},
    **{f"np.{name}": value for name, value in vars(np).items() if isinstance(value, np.ufunc)},
    **_members("np", np, "array clip column_stack digitize e float64 inf int64 interp isin nan"),
    **_members("np", np, "float32 nan_to_num pi round select where"),
    **_members("pd", pd, "Timestamp cut isna notna to_datetime to_numeric"),
    **_members("contr", TRANSFORMS["contr"], "SAS custom diff helmert poly sum treatment"),
    "C": _category,
    "log": _log,
    "exp10": functools.partial(np.float_power, 10),  # formulaic's is x ** 10
    # R's spellings.
    "factor": _factor,
    "as.factor": _factor,
    "c": lambda *values: list(values),
    "ifelse": np.where,
    "TRUE": True,
    "FALSE": False,
}

_SPLINE = "`cr(x, df=4, constraints='center')`, a natural cubic spline with 4 columns"
# What to write for the functions of R that a formula lacks.
INSTEAD = {
    "as.integer": "`x.astype(int)`",
    "as.numeric": "`x.astype(float)`",
    "cbind": "`successes + failures ~ ...` on the left, or `a + b` on the right",
    "cluster": "the argument `clusters='column'`",
    "cut": "`pd.cut(x, [0, 40, 60, 120])`",
    "interaction": "`a:b`",
    "is.na": "`x.isna()`",
    "ns": _SPLINE,
    "offset": "the argument `offset=`, which takes a column's name or a value for each row",
    "ordered": "`C(x, contr.poly)`",
    "pmax": "`np.maximum(a, b)`",
    "pmin": "`np.minimum(a, b)`",
    "rcs": _SPLINE,
    "relevel": "`C(x, contr.treatment('reference'))`",
    "s": _SPLINE,
    "strata": "`C(x)` for an intercept in each stratum. That is not a conditional fit, and is "
    "biased if the strata are small",
}

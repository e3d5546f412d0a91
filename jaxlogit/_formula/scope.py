"""The names in a formula, and what they mean."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

_MISSING_VALUE_FUNCTIONS = re.compile(r"\b(fillna|isna|notna|isnull|notnull|isnan|nan_to_num)\(")


def names_in(factors: Iterable[Factor]) -> list[str]:
    """The variables and functions that these factors mention, in order."""
    return list(dict.fromkeys(name for factor in factors for name in _names(factor)))


def handles_missing(factor: Factor) -> bool:
    return bool(_MISSING_VALUE_FUNCTIONS.search(factor.expr))


def evaluate(factor: Factor, data: Any, context: Mapping[str, Any], state: Any = None) -> Any:
    """A factor's values, before they are encoded as columns."""
    scope = LayeredMapping(LayeredMapping(data, name="data"), with_transforms(context), TRANSFORMS)
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return scope[factor.expr]
    values = stateful_eval(factor.expr, scope, {}, state, None)
    return getattr(values, "__wrapped__", values)


def with_transforms(context: Mapping[str, Any]) -> dict[str, Any]:
    return {**_SCALERS, **context}


def _names(factor: Factor) -> list[str]:
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return [factor.expr] if factor.eval_method is Factor.EvalMethod.LOOKUP else []
    code = re.sub(r"`([^`]*)`", lambda quoted: f"Q({quoted[1]!r})", factor.expr)
    found = []
    for node in ast.walk(ast.parse(code.strip(), mode="eval")):
        match node:
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                found.append((node.col_offset, name))
    return [name for _, name in sorted(found)]


def _skipping_missing(transform: Callable[..., Any]) -> Callable[..., Any]:
    """One NaN makes formulaic's mean NaN, and with it every row. R's `scale` skips it."""

    @stateful_transform
    def skipping(data: Any, *args: Any, _state: Any, **kwargs: Any) -> Any:
        values = np.asarray(data, float)
        if not _state:
            complete = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
            transform(values[complete], *args, _state=_state, **kwargs)
        return transform(values, *args, _state=_state, **kwargs)

    return skipping


_SCALERS = {
    name: _skipping_missing(TRANSFORMS[name]) for name in ("center", "scale", "standardize")
}

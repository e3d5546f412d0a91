"""Evaluate a formula's expressions on the fitted data, refusing columns that were misread."""

import ast
from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxlogit._formula import labels, scope
from jaxlogit._formula.code import Code, Reference, spell
from jaxlogit._formula.columns import Column
from jaxlogit._formula.encoding import Levels, Values, as_values
from jaxlogit._formula.transforms import Category

_MATCHING = ("eq", "fillna", "isin", "map", "ne")  # methods that take labels as they are


def checked_values(
    code: Code,
    variables: Mapping[str, Column],
    context: Mapping[str, Any],
    states: list[dict],
    n: int,
) -> Values:
    references = scope.variables_in(code, variables, context)
    written = _constants(code.tree, str)
    for reference in references:
        name, (values, is_text) = spell(reference.path[0]), variables[reference.path[0]]
        if is_text and _is_quantity(reference) and not (code.name and _has_two_codes(values)):
            labels.check_not_numbers(name, values)
        if isinstance(values.dtype, pd.CategoricalDtype) and _is_label(reference, written):
            escape = None if reference.parent is None else ""
            labels.check_labels(name, values, escape, meant=written)
            check_compared(reference, values)
    try:
        value = scope.evaluate(code, variables, context, states)
    except Exception as error:
        for name in (reference.path[0] for reference in references):
            if variables[name].is_text:
                labels.check_not_numbers(spell(name), variables[name].values)
        raise ValueError(f"Cannot compute {code.text}: {_reason(error)}") from error
    found = as_values(code, value, n)
    if isinstance(found, Levels) and code.name is None and not isinstance(value, Category):
        labels.check_labels(code.text, found.category.values, meant=written)
    return found


def _reason(error: Exception) -> str:
    if "truth value of" in str(error):
        return (
            "it needs one truth value, but has one for each row. For `not`, `and`, `or`, `in`, "
            "`if` and `max`, write `~`, `&`, `|`, `x.isin(...)`, `np.where` and `np.maximum`; for "
            "`1 < x < 2`, write `(1 < x) & (x < 2)`."
        )
    if "ufunc 'invert'" in str(error):
        return "`~` takes booleans. For a column of 0 and 1, write `1 - x`."
    return str(error)


def check_compared(reference: Reference, values: pd.Series) -> None:
    """Text that the formula compares a column with must be spelt as the column has it."""
    match reference.path[1:], reference.parent:
        case (), ast.Compare(ops=[ast.Eq() | ast.NotEq()], left=left, comparators=[right]):
            sides = [side for side in (left, right) if isinstance(side, ast.Constant)]
            written = {text for side in sides for text in _constants(side, str)}
        case ("eq" | "isin" | "ne",), ast.Call() as call:
            written = _constants(call, str)
        case _:
            return
    labels.check_spelling(spell(reference.path[0]), values, written)


def _is_quantity(reference: Reference) -> bool:
    """Whether text would pass for a number here, or else for a category."""
    parent = reference.parent
    return len(reference.path) == 1 and (
        isinstance(parent, ast.BinOp | None)
        or (isinstance(parent, ast.Compare) and bool(_constants(parent, int | float)))
        or scope.function_of(reference) == "I"
    )


def _has_two_codes(values: pd.Series) -> bool:
    """Such as "0" and "1", which give one model whether they are numbers or levels."""
    found = values.cat.categories
    return len(found) == 2 and all(isinstance(x, str) and x.isdecimal() for x in found)


def _is_label(reference: Reference, written: set[str]) -> bool:
    """Whether labels are taken as they are: not in `C()`, and not on their way to be cleaned."""
    if len(reference.path) > 1:
        return reference.path[1] in _MATCHING and bool(written)
    return isinstance(reference.parent, ast.Compare | None) or scope.function_of(reference) == "I"


def _constants(tree: ast.AST, kind: Any) -> set[Any]:
    found = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {value for value in found if isinstance(value, kind)}

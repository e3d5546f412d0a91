"""What a formula in a file may do. Its text may come from anyone."""

import ast
from collections.abc import Collection

from jaxlogit._formula import scope
from jaxlogit._formula.code import Code
from jaxlogit._formula.transforms import BUILT_IN

_SYNTAX = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Call, ast.keyword, ast.Subscript, ast.Slice),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Set, ast.Dict),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
# Each works row by row. None takes a method's name, as `apply` and `agg` do, nor reaches a file.
_METHODS = frozenset(
    """abs astype between clip eq fillna ge gt isin isna isnull le lt map mask ne notna notnull pow
    replace round to_numpy values where cat codes str casefold contains endswith len lower lstrip
    rstrip slice startswith strip title upper dt day day_of_week dayofweek dayofyear days hour
    minute month quarter total_seconds weekday year""".split()  # noqa: SIM905
)


def forbidden(code: Code, variables: Collection[str], context: Collection[str]) -> str | None:
    """The first thing in `code` that is not on the lists, if any.

    A name can only be a column, a built-in transform, or one of `context`.
    """
    columns = scope.variables_in(code, variables, context)
    for reference in columns:
        if reference.path[0] not in variables:
            return f"`{reference.name}`"
    named: set[ast.AST] = set()
    for reference in code.references:
        if reference not in columns:
            if reference.name not in context and reference.name not in BUILT_IN:
                return f"`{reference.name}`"
            named.update(ast.walk(reference.node))
    for node in ast.walk(code.tree):
        if not isinstance(node, _SYNTAX):
            return f"Python's {type(node).__name__}"
        if isinstance(node, ast.Attribute) and node not in named and node.attr not in _METHODS:
            return f"`.{node.attr}`"
        if isinstance(node, ast.keyword) and (node.arg or "_").startswith("_"):
            return f"`{ast.unparse(node)}`"
    return None

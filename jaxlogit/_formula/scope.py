"""What the names in a formula mean, and the values of its expressions."""

import ast
import builtins
import copy
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from jaxlogit._formula import transforms
from jaxlogit._formula.code import Code, Reference
from jaxlogit._formula.columns import Column
from jaxlogit._formula.transforms import BUILT_IN, CATEGORY_MAKERS, as_real

_ABSENT = object()
_GAP_FUNCTIONS = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num"}
_CASTS = ("astype", "float64", "int64", "to_numeric")
_CHOICES = {"ifelse", "mask", "select", "where"}
_BITWISE = ast.BitAnd | ast.BitOr | ast.LShift | ast.RShift


def resolve(
    codes: Iterable[Code], columns: Collection[str], caller: Mapping[str, Any], n: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The caller's vectors of length `n`, which act as columns; and what else is not built in.

    A name that is called is a function, and any other is first of all a column.
    """
    vectors, context = {}, {}
    for code in codes:
        for reference in code.references:
            root, *attributes = reference.path
            if reference.is_function:
                value = _function(root, caller)
            elif (value := _member(reference, caller)) is _ABSENT:
                if root in columns or root not in caller:
                    continue
                value = caller[root]
                listed = code.name is not None and isinstance(value, list)
                if listed or getattr(value, "shape", None) == (n,):
                    vectors[root] = value
                    continue
                value = functools.reduce(getattr, attributes, value)
            if not any(value is own.get(reference.name, _ABSENT) for own in (BUILT_IN, TRANSFORMS)):
                # The caller may change it in place, long before `predict` reads it again.
                is_mutable = isinstance(value, np.ndarray | list | dict | set)
                context[reference.name] = copy.copy(value) if is_mutable else value
    return vectors, context


def variables_in(code: Code, known: Collection[str], context: Collection[str]) -> list[Reference]:
    """The references that are to columns: those among `known`, and those that mean nothing else."""
    return [r for r in code.references if _is_variable(r, known, context)]


def gaps_handled(code: Code) -> set[str]:
    """The names whose gaps it tests or fills, and those that it may put in their place."""
    calls = [
        (getattr(c.func, "attr", getattr(c.func, "id", None)), c) for c in _calls_in(code.tree)
    ]
    handlers: list[ast.expr] = [call for name, call in calls if name in _GAP_FUNCTIONS]
    if not handlers:
        return set()
    handlers += [branch for name, call in calls if name in _CHOICES for branch in _branches(call)]
    inside = {node for handler in handlers for node in ast.walk(handler)}
    return {reference.path[0] for reference in code.references if reference.node in inside}


def _branches(call: ast.Call) -> list[ast.expr]:
    """The values that a choice is between. A gap in the one that is chosen stays a gap."""
    values = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    return [v for v in values if not any(isinstance(n, ast.Compare) for n in ast.walk(v))]


def function_of(reference: Reference) -> str | None:
    """The name of the function that it is the first argument of."""
    match reference.parent:
        case ast.Call(function, [first, *_]) if first is reference.node:
            return ast.unparse(function)
    return None


def is_position_or_bits(reference: Reference) -> bool:
    """As `k` is in `scores[k]` and `k & 4`, which mean nothing between the integers."""
    is_subscript = getattr(reference.parent, "slice", None) is reference.node
    return is_subscript or isinstance(getattr(reference.parent, "op", None), _BITWISE)


def _calls_in(tree: ast.AST) -> Iterator[ast.Call]:
    """Outer ones first, and then from left to right. Saved states are in this order."""
    if isinstance(tree, ast.Call):
        yield tree
    for child in ast.iter_child_nodes(tree):
        yield from _calls_in(child)


def new_states(code: Code) -> list[dict]:
    """One for each call. Transforms fill those that are empty, and use the rest."""
    return [{} for _ in _calls_in(code.tree)]


def evaluate(
    code: Code, variables: Mapping[str, Column], context: Mapping[str, Any], states: list[dict]
) -> Any:
    if code.name in variables:
        return variables[code.label].values

    def call(index: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__is_stateful_transform__", False):
            kwargs["_state"] = states[index]
        elif isinstance(function, np.ufunc) and {"d->d", "dd->d"} & set(function.types):
            args = tuple(map(as_real, args))
        result = function(*args, **kwargs)
        if getattr(function, "__name__", None) in _CASTS and np.asarray(result).dtype.kind in "iuf":
            for source in (getattr(function, "__self__", None), *args[:1]):
                transforms.check_not_ticks(source)
        return result

    names = {"__builtins__": {}, "_call_": call, "_real_": as_real, "_power_": _power}
    own, replacements = Code(code.text, copy.deepcopy(code.tree)), {}
    for i, reference in enumerate(own.references):
        node: ast.expr = ast.Name(key := f"_name_{i}_", ast.Load())
        if _is_variable(reference, variables, context):
            value, is_text = variables[reference.path[0]]
            if is_text and function_of(reference) not in CATEGORY_MAKERS:
                value = value.astype(object)
            names[key] = value if value.dtype == bool or _is_code(reference) else as_real(value)
            for attribute in reference.path[1:]:
                node = ast.Attribute(node, attribute, ast.Load())
        else:
            names[key] = context.get(reference.name, BUILT_IN.get(reference.name))
        replacements[reference.node] = node
    tree = ast.Expression(_Rewriter(replacements, list(_calls_in(own.tree))).visit(own.tree))
    return eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), names)


class _Rewriter(ast.NodeTransformer):
    """Binds the names, gives each call its state, and does arithmetic on real numbers."""

    def __init__(self, replacements: dict[ast.expr, ast.expr], calls: list[ast.Call]) -> None:
        self.replacements, self.calls = replacements, calls

    def visit(self, node: Any) -> Any:
        if node in self.replacements:
            return self.replacements[node]
        match self.generic_visit(node):
            case ast.Call(function, args, keywords):
                index = ast.Constant(self.calls.index(node))
                return _call_of("_call_", index, function, *args, keywords=keywords)
            case ast.BinOp(left, ast.Pow(), right):
                return _call_of("_power_", left, right)
            case ast.BinOp(left, operator, right) if not isinstance(operator, _BITWISE):
                return ast.BinOp(_call_of("_real_", left), operator, _call_of("_real_", right))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return ast.UnaryOp(sign, _call_of("_real_", operand))
        return node


def _call_of(name: str, *args: ast.expr, keywords: Iterable[ast.keyword] = ()) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(args), list(keywords))


def _power(base: Any, exponent: Any) -> Any:
    if all(getattr(operand, "dtype", None) == np.bool_ for operand in (base, exponent)):
        raise ValueError("`^` is a power. For the exclusive-or of booleans, write `a != b`")
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > 62:
        base = float(base)  # NumPy would hold the result as an object
    return as_real(base) ** as_real(exponent)


def _is_code(reference: Reference) -> bool:
    """Whether integers serve here as labels, positions or bits, and so must stay integers."""
    return (
        reference.path[1:] == ("astype",)
        or function_of(reference) in (*CATEGORY_MAKERS, "hashed")
        or is_position_or_bits(reference)
    )


def _is_variable(reference: Reference, known: Collection[str], context: Collection[str]) -> bool:
    name = reference.name
    if len(reference.path) > 1:
        return name not in context and name not in BUILT_IN
    if reference.is_function or name in known:
        return not reference.is_function
    # With no column `scale`, `y ~ log(scale)` lacks a column: it does not mean the function.
    is_value = name in BUILT_IN and (name[0].isupper() or isinstance(BUILT_IN[name], type))
    return name not in context and not (is_value and reference.parent and name not in "CI")


def _function(name: str, caller: Mapping[str, Any]) -> Any:
    theirs = caller.get(name)
    if callable(theirs) and name not in ("C", "I"):
        return theirs
    if name in transforms.INSTEAD:
        raise ValueError(f"A formula has no `{name}()`. Use {transforms.INSTEAD[name]}.")
    if (found := BUILT_IN.get(name, getattr(builtins, name, None))) is None:
        raise ValueError(
            f"The formula calls `{name}()`, but there is no such function. Define it, or pass it "
            "in `context=`. NumPy's functions are written as `np.tanh(x)`."
        )
    return found


def _member(reference: Reference, caller: Mapping[str, Any]) -> Any:
    """Of a module, as `pd.cut` is even beside a column named `pd`."""
    root, *attributes = reference.path
    if not attributes or reference.is_quoted:
        return _ABSENT
    if reference.name in caller:
        return caller[reference.name]
    for owner in (caller.get(root), transforms.MODULES.get(root)):
        if isinstance(owner, ModuleType | type) and hasattr(owner, attributes[0]):
            return functools.reduce(getattr, attributes, owner)
    return _ABSENT

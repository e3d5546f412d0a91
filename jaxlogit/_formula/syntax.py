"""From the text of a formula to its response and terms.

Formulaic does the algebra of terms, on stand-ins: it never sees a column's name or any code.
"""

import ast
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor

from jaxlogit._formula.code import (
    LETTER,
    NUMBER,
    QUOTED,
    Code,
    parse_code,
    quoting_advice,
    syntax_advice,
)

_LITERAL = re.compile(rf"{NUMBER}|\.(?!{LETTER})|%in%")
_WORD = re.compile(rf"(?:{LETTER}|\.)+")
_OPENING = re.compile(r"\s*[(\[]")
_ROW_NUMBERS = ("Unnamed: 0", "")  # what pandas and polars call a saved index


class Product(NamedTuple):
    """A term: `a:b` has two factors, and the intercept has none."""

    factors: tuple[Code, ...]
    scale: float = 1.0


class Formula(NamedTuple):
    response: tuple[Code, ...]  # one, or the successes and the failures
    terms: list[Product]
    nested: list[tuple[Code, Code]]  # each `a / b`


def parse_formula(text: str, columns: Collection[str], reserved: Collection[str]) -> Formula:
    """`.` stands for the `columns` that are neither `reserved` nor in the response."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not a {type(text).__name__}.")
    masked = _mask(text)
    tildes = [i for i, depth in _depths(masked) if masked[i] == "~" and depth == 0]
    if len(tildes) != 1 or not text[: tildes[0]].strip():
        raise ValueError(f"The formula must have the form 'response ~ terms', not {text!r}.")
    response = _parse_response(text[: tildes[0]].strip(), columns)
    taken = {r.path[0] for code in response for r in code.references if not r.is_function}
    others = [name for name in columns if name not in taken and name not in reserved]
    return Formula(response, *_parse_terms(text[tildes[0] + 1 :], columns, others))


def _parse_terms(
    text: str, columns: Collection[str], others: Collection[str]
) -> tuple[list[Product], list[tuple[Code, Code]]]:
    """The terms of a right side in which `.` stands for `others`, and its `a / b`."""
    pieces, keys = list(_pieces(text, columns)), dict[Code, str]()

    def key(code: Code) -> str:
        return keys.setdefault(code, f"v{len(keys)}")

    source = "".join(p if isinstance(p, str) else f" {key(p)} " for p in pieces)
    written, has_dot = set(keys), " . " in pieces
    dot = [key(Code.of(ast.Name(name))) for name in others] if has_dot else []
    codes = {key: code for code, key in keys.items()}
    context = {"__formulaic_variables_available__": dot, "__formulaic_variables_used_lhs__": []}

    def products(terms: Any) -> list[Product]:
        return [_product(term.factors, codes) for term in terms]

    nested: list[tuple[Code, Code]] = []
    try:
        terms = products(formulaic.Formula(source, _context=context))
        for symbol, *operands in _operations(DefaultFormulaParser().get_ast(source)):
            left, right = (products(side.to_terms(context=context)) for side in operands)
            if complaint := _idle_arithmetic(symbol, left, right, columns if has_dot else ()):
                raise ValueError(f"{complaint} {quoting_advice(text, columns)}".strip())
            if symbol == "/" and len(left) == len(right) == 1:
                nested += zip(left[0].factors[-1:], right[0].factors[:1], strict=False)
    except (FormulaicError, StopIteration, TypeError):
        numbers = [name for name in columns if f" {name} " in pieces and name not in "01"]
        advice = syntax_advice(text, numbers or [c for c in columns if not c.isdigit()])
        raise ValueError(f"Cannot read the terms {text.strip()!r}. {advice}") from None
    for code in {code for term in terms for code in term.factors} - written:
        if code.name in _ROW_NUMBERS:
            raise ValueError(
                f"`.` would take in the column {code.name!r}, which had no heading, as saved row "
                f"numbers do. Write `. - {code.text}` to leave it out, or `. + {code.text}`."
            )
    return terms, nested


def _parse_response(text: str, columns: Collection[str]) -> tuple[Code, ...]:
    if text in columns:
        return (Code.of(ast.Name(text)),)
    match (code := parse_code(text, columns)).tree:
        case ast.BinOp(a, ast.Add(), b) | ast.Call(ast.Name("cbind"), [a, b], []):
            if not (isinstance(a, ast.BinOp) and isinstance(a.op, ast.Add)):
                return Code.of(a), Code.of(b)
        case ast.BinOp(_, ast.BitOr(), ast.Call(ast.Name("trials"))):
            pass
        case ast.Set([inner]):
            return (Code.of(ast.Call(ast.Name("I"), [inner], [])),)
        case _:
            return (code,)
    raise ValueError(f"The left side must be one response or `successes + failures`, not {text!r}.")


def _mask(text: str) -> str:
    """With what is quoted made into letters, so that the signs that are left are syntax."""
    return re.sub(QUOTED, lambda quoted: "_" * len(quoted[0]), text)


def _depths(masked: str, start: int = 0) -> Iterator[tuple[int, int]]:
    """Each bracket and tilde, with the number of brackets that are open after it."""
    depth = 0
    for sign in re.compile(r"[][(){}~]").finditer(masked, start):
        depth += (sign[0] in "([{") - (sign[0] in ")]}")
        yield sign.start(), depth


def _pieces(text: str, columns: Collection[str]) -> Iterator[str | Code]:
    """The factors of a right side, and the text between them."""
    masked, start = _mask(text), 0

    def closing(opening: int) -> int:
        return next((i + 1 for i, depth in _depths(masked, opening) if not depth), len(text))

    while start < len(text):
        if literal := _LITERAL.match(masked, start):
            end = literal.end()
            yield f" {literal[0]} "
        elif masked[start] == "{":
            end = closing(start)
            yield parse_code(text[start + 1 : end].removesuffix("}"), columns)
        elif word := _WORD.match(masked, start):
            end = word.end()
            while _OPENING.match(masked, end):
                end = closing(end)
                end = method.end() if (method := _WORD.match(masked, end)) else end
            piece = text[start:end]
            is_column = end == word.end() and piece in columns
            yield Code.of(ast.Name(piece)) if is_column else parse_code(piece, columns)
        elif masked[start] == "|":
            raise ValueError(
                "A formula has no `|`. For a fixed effect of each group, write `+ C(group)`; for "
                "errors that allow for groups, pass `clusters='group'`; for 'or', `I(a | b)`."
            )
        else:
            end = start + 1
            yield text[start]
        start = end


def _product(factors: Any, codes: dict[str, Code]) -> Product:
    scale = 1.0
    for factor in factors:
        scale *= float(factor.expr) if factor.eval_method is Factor.EvalMethod.LITERAL else 1
    return Product(tuple(codes[f.expr] for f in factors if f.expr in codes), scale)


def _operations(root: Any) -> Iterator[tuple[str, Any, Any]]:
    nodes = [root]
    while nodes:
        if isinstance(node := nodes.pop(), ASTNode):
            nodes += node.args
            if len(node.args) == 2 and node.operator.symbol != "+":
                yield node.operator.symbol, *node.args


def _idle_arithmetic(
    symbol: str, left: list[Product], right: list[Product], removable: Collection[str]
) -> str | None:
    """What to say of an operation that reads as arithmetic, and would do nothing to the terms."""

    def text(term: Product) -> str:
        return ":".join(code.text for code in term.factors)

    if len(left) == 1 and left[0].factors:
        base = text(left[0])
        if symbol in ("**", "^") or (symbol in "*:" and left == right):
            power = f"{right[0].scale:g}" if symbol in ("**", "^") else "2"
            return (
                f"Among terms, `{symbol}` crosses variables, and {base} crossed with itself is "
                f"just {base}. For the power, write `I({base}**{power})`."
            )
    if symbol == "-" and (removed := [term for term in right if term.factors]):
        present = {frozenset(term.factors) for term in left}
        present |= {frozenset([Code.of(ast.Name(name))]) for name in removable}
        if not any(frozenset(term.factors) in present for term in removed):
            return (
                f"Among terms, `-` removes a term, but {text(removed[0])} is not one of those "
                f"before it. Check its spelling or, to subtract, write `I(a - {text(removed[0])})`."
            )
    return None

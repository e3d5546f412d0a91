"""How a formula's columns are made, as JSON."""

import ast
from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxlogit._formula import scope
from jaxlogit._formula.code import Code, parse_code
from jaxlogit._formula.recipe import Kind, Learnt, Recipe, Term
from jaxlogit._saving.archive import Header, require
from jaxlogit._saving.plain import count, from_json, to_json
from jaxlogit._saving.trust import forbidden

_LARGEST_CONSTANT = 100  # values: enough for knots or levels. A longer list may well be data


def store_recipe(recipe: Recipe, n_rows: int) -> Header:
    constants = {}
    for name, value in recipe.context.items():
        try:
            plain = to_json(value)
        except TypeError:
            continue
        if count(plain) <= min(_LARGEST_CONSTANT, n_rows - 1):
            constants[name] = plain
    number = {code: j for j, code in enumerate(recipe.factors)}
    return {
        "factors": [_store_factor(code, recipe) for code in recipe.factors],
        "variables": {name: _store_kind(kind) for name, kind in recipe.kinds.items()},
        "terms": [
            {
                "factors": [number[code] for code in term.factors],
                "scale": term.scale,
                "parts": [[[number[code], less] for code, less in part] for part in term.parts],
                "positions": term.positions,
            }
            for term in recipe.terms
        ],
        "constants": constants,
        "needs": [name for name in recipe.context if name not in constants],
    }


def restore_recipe(header: Header, names: tuple[str, ...], given: Mapping[str, Any]) -> Recipe:
    if absent := [name for name in header["needs"] if name not in given]:
        entries = ", ".join(f"{name!r}: ..." for name in absent)
        raise ValueError(
            "Its formula uses functions or objects that a file cannot hold. If you trust the "
            f"file to use them, pass them as `context={{{entries}}}`."
        )
    context = {name: from_json(value) for name, value in header["constants"].items()}
    context |= {name: given[name] for name in header["needs"]}
    kinds = {name: _restore_kind(kind) for name, kind in header["variables"].items()}
    factors = dict(_restore_factor(factor, kinds, context) for factor in header["factors"])
    codes = list(factors)
    terms = [
        Term(
            tuple(codes[j] for j in term["factors"]),
            float(term["scale"]),
            [tuple((codes[j], bool(less)) for j, less in part) for part in term["parts"]],
            term["positions"],
        )
        for term in header["terms"]
    ]
    positions = [j for term in terms for j in term.positions]
    require(positions == list(range(1, len(names) + 1)), "list of terms")
    used = (code in term.factors for term in terms for part in term.parts for code, _ in part)
    require(all(used), "list of terms")
    return Recipe(names, terms, factors, kinds, context)


def _store_factor(code: Code, recipe: Recipe) -> Header:
    if what := forbidden(code, recipe.kinds, recipe.context):
        raise ValueError(
            f"Cannot save the term {code.text}: a saved formula may not use {what}. Add the result "
            "to the frame as a column, or compute it in a function, and give that to `load`."
        )
    source = {"code": code.text} if code.name is None else {"column": code.name}
    learnt = recipe.factors[code]._asdict()
    return source | {name: store_value(code.text, value) for name, value in learnt.items()}


def _restore_factor(
    factor: Header, kinds: dict[str, Kind], context: dict[str, Any]
) -> tuple[Code, Learnt]:
    is_column = "column" in factor
    code = Code.of(ast.Name(factor["column"])) if is_column else parse_code(factor["code"], kinds)
    if what := forbidden(code, kinds, context):
        raise ValueError(
            f"Its term {code.text} uses {what}, which this release does not run from a file. "
            "The file was altered, or needs a newer jaxlogit."
        )
    states, levels = from_json(factor["states"]), from_json(factor["levels"])
    require(list(map(type, states)) == [dict] * len(scope.new_states(code)), "list of states")
    require(levels is None or len(set(levels)) == len(levels), "list of levels")
    return code, Learnt(states, levels)


def _store_kind(kind: Kind) -> Any:
    if isinstance(kind, str):
        return kind
    levels = store_value("a categorical", kind.categories.tolist())
    return {"levels": levels, "ordered": kind.ordered}


def _restore_kind(kind: Any) -> Kind:
    if isinstance(kind, str):
        return kind
    return pd.CategoricalDtype(from_json(kind["levels"]), kind["ordered"])


def store_value(owner: str, value: Any) -> Any:
    try:
        return to_json(value)
    except TypeError as error:
        raise ValueError(
            f"Cannot save {owner}: its levels or state hold {error}. Use numbers or text."
        ) from None

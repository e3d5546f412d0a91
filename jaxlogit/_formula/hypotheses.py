"""Which coefficients a test of some terms sets to 0."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxlogit._inference.result import term_positions

_TOKEN = re.compile(r"""`[^`]*`|(?<!\w)'[^']*'|(?<!\w)"[^"]*"|.""", re.DOTALL)


def tested_positions(
    asked: Iterable[Any], terms: Mapping[str, list[int]], columns: Sequence[str]
) -> list[int]:
    """Those of each column that is named, and of each term and all the terms that contain it.

    Beside `a:b`, the coefficient of `a` is its effect where `b` is 0 or at its reference level. A
    test of that alone would depend on the coding of `b`.
    """
    positions: list[Any] = []
    for name in asked:
        if not isinstance(name, str):
            positions.append(name)
        elif (term := _find(name, terms, columns)) in terms:
            inner = _factors(term)
            positions += [j for t, own in terms.items() if inner <= _factors(t) for j in own]
        else:
            positions.append(term)
    return term_positions(positions, columns)


def _find(name: str, terms: Mapping[str, list[int]], columns: Sequence[str]) -> str:
    """The model's own spelling. The closest reading wins, for `a b` and `ab` may both be there."""
    for reading in (str, _factors, _loose_factors):
        for known in (terms, columns):
            matches = [other for other in known if reading(other) == reading(name)]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise ValueError(f"{name!r} could be any of {matches}. Spell it as one of them.")
    raise ValueError(
        f"There is no term {name!r}. The terms are {', '.join(map(repr, terms))}; the names in "
        "`coef` stand for single columns."
    )


def _factors(term: str) -> frozenset[str]:
    """Split at the colons that are outside brackets and quotes."""
    factors, depth = [""], 0
    for token in _TOKEN.findall(term):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == ":" and not depth:
            factors.append("")
        else:
            factors[-1] += token
    return frozenset(factor.strip().replace("`", "") for factor in factors)


def _loose_factors(term: str) -> frozenset[str]:
    return frozenset(map(_plain, _factors(term)))


def _plain(factor: str) -> str:
    """Without what the formula's parser may have respelt: spaces, quotes, numbers and powers."""
    code = factor.replace("^", "**")
    try:
        code = ast.unparse(ast.parse(code, mode="eval"))
    except (SyntaxError, ValueError):
        code = code.replace('"', "'")
    return "".join(code.split())

"""How a formula's columns are made from a frame. It holds no row of the data."""

import functools
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlogit._formula import labels, scope
from jaxlogit._formula.checks import check_compared
from jaxlogit._formula.code import Code, spell
from jaxlogit._formula.columns import Column, Table, kind_of
from jaxlogit._formula.encoding import Levels, Numbers, Part, Values, as_values, full_rank_parts
from jaxlogit._formula.syntax import Formula
from jaxlogit._formula.transforms import Category

MOST_COLUMNS = 10_000  # of one term. The curvature of so many takes 800 MB
_NUMERIC = ("number", "boolean")
_BLOCK = 2**16  # entries

# "number", "boolean", "labels" or "other"; or the dtype of a categorical whose order code can see.
type Kind = str | pd.CategoricalDtype


class Term(NamedTuple):
    factors: tuple[Code, ...]
    scale: float
    parts: list[Part]
    positions: list[int]  # of its columns, counting the intercept as 0

    @property
    def label(self) -> str:
        return ":".join(code.text if ":" in code.label else code.label for code in self.factors)


class Learnt(NamedTuple):
    """What a factor remembers of the fitted data."""

    states: list[dict]  # of its transforms: means, spreads and knots
    levels: list[Any] | None


@dataclass(frozen=True)
class Recipe:
    names: tuple[str, ...]  # of the columns, without the intercept
    terms: list[Term]  # without the intercept
    factors: dict[Code, Learnt]
    kinds: dict[str, Kind]  # of the variables
    context: dict[str, Any]  # what the formula uses of the caller's variables

    def variables_in(self, codes: Iterable[Code]) -> list[str]:
        return variables_in(codes, self.kinds, self.context)

    def read(self, table: Table) -> tuple[pd.DataFrame, np.ndarray]:
        """A new frame's complete rows, in the dtypes of the fitted ones; and which they are."""
        found = {name: table.take(name) for name in self.kinds}
        found, missing = without_gaps(found, self.factors, self.context, len(table))
        kept = np.flatnonzero(~missing)
        for code in self.factors:
            for reference in scope.variables_in(code, self.kinds, self.context):
                if self.kinds[name := reference.path[0]] == "labels":
                    check_compared(reference, found[name].values)
        rows = {name: self._conform(name, column, kept) for name, column in found.items()}
        return pd.DataFrame(rows, index=pd.RangeIndex(len(kept)), copy=False), kept

    def columns(self, rows: pd.DataFrame, terms: Sequence[Term] | None = None) -> np.ndarray:
        """Of these terms, or of all. Rows that a transform loses are NaN."""
        terms, n = self.terms if terms is None else terms, len(rows)
        if not n:
            return np.empty((0, sum(len(term.positions) for term in terms)))
        variables = {name: Column(x, self.kinds[name] == "labels") for name, x in rows.items()}
        values, lost = {}, np.zeros(n, bool)
        for code in dict.fromkeys(code for term in terms for code in term.factors):
            states, levels = self.factors[code]
            try:
                value = scope.evaluate(code, variables, self.context, states)
            except ValueError as error:  # such as a spline's, beyond its knots
                raise ValueError(f"Cannot compute {code.text} on these rows: {error}") from error
            values[code] = found = as_values(code, value, n, levels)
            if isinstance(found, Levels):
                found.check(code.label, slice(None), "the fit has not seen")
            lost |= found.missing()
        matrix, suffixes, _ = _assemble(terms, values, slice(None), n)
        expected = [self.names[j - 1] for term in terms for j in term.positions]
        if expected not in (_column_names(suffixes, quoted) for quoted in (False, True)):
            raise ValueError(
                f"The formula now gives the columns {_column_names(suffixes, False)}, and not the "
                f"fitted {expected}. Check the types of the variables, and any `context`."
            )
        matrix[lost] = np.nan
        return matrix

    def _conform(self, name: str, column: Column, kept: np.ndarray) -> pd.Series:
        kind, values = self.kinds[name], column.values.iloc[kept].reset_index(drop=True)
        if isinstance(kind, pd.CategoricalDtype):
            found = Levels(Category(values.astype("category")), kind.categories.tolist())
            found.check(name, slice(None), "the fit has not seen")
            return pd.Series(pd.Categorical.from_codes(found.codes(slice(None)), dtype=kind))
        if kind in _NUMERIC and len(kept) and kind_of(values) not in _NUMERIC:
            if column.is_text:
                labels.check_not_numbers(spell(name), column.values, "It held numbers in the fit.")
            raise ValueError(f"Column {name!r} held numbers in the fit, but does not here.")
        if kind == "boolean" and values.dtype.kind in "if" and values.isin([0, 1]).all():
            return values.astype(bool)
        return values


def variables_in(codes: Iterable[Code], known: Any, context: Mapping[str, Any]) -> list[str]:
    """The columns that these expressions use, in order."""
    references = (r for code in codes for r in scope.variables_in(code, known, context))
    return list(dict.fromkeys(reference.path[0] for reference in references))


def without_gaps(
    found: dict[str, Column], codes: Collection[Code], context: Mapping[str, Any], n: int
) -> tuple[dict[str, Column], np.ndarray]:
    """The columns, ready for code; and the rows with a gap that the formula does not deal with.

    By variable, and not only by factor: `I(x > 0)` would turn a gap into False.
    """
    found, missing, guarded, exposed = dict(found), np.zeros(n, bool), set[str](), set[str]()
    for code in codes:
        handled = scope.gaps_handled(code)
        guarded |= handled
        exposed |= set(variables_in([code], found, context)) - handled
    for name in exposed:
        values = found[name].values
        missing |= pd.isna(values.array)
        if values.dtype == object and name not in guarded and kind_of(values) == "boolean":
            found[name] = Column(values.eq(True))  # so that `~flag` still means 'not'
    return found, missing


def plan_columns(
    parsed: Formula, values: dict[Code, Values], rows: Any, n: int
) -> tuple[list[Term], pd.DataFrame]:
    """The terms, and their columns on the `n` fitted `rows`."""
    for outer, inner in parsed.nested:
        _check_nesting(outer, inner, values)
    terms = []
    for product, parts in zip(parsed.terms, full_rank_parts(parsed.terms, values), strict=True):
        if not product.factors:
            continue
        terms.append(term := Term(product.factors, product.scale, parts, []))
        width = sum(math.prod(values[code].width(less) for code, less in part) for part in parts)
        if width > MOST_COLUMNS:
            raise ValueError(
                f"The term {term.label} would make {width:,} columns of {n:,} rows, and the limit "
                f"is {MOST_COLUMNS:,}. If it identifies rows, leave it out; if it identifies "
                "groups, pass it as `clusters=`. `fit` takes a sparse matrix of any width."
            )
    matrix, suffixes, widths = _assemble(terms, values, rows, n)
    start = 1
    for term, width in zip(terms, widths, strict=True):
        term.positions.extend(range(start, start := start + width))
    names = _column_names(suffixes, quoted=False)
    if len({"Intercept", *names}) <= len(names):
        names = _column_names(suffixes, quoted=True)
    return terms, pd.DataFrame(matrix, columns=names, copy=False)


def _check_nesting(outer: Code, inner: Code, values: dict[Code, Values]) -> None:
    first, second = values.get(outer), values.get(inner)
    if not (isinstance(first, Numbers) and isinstance(second, Numbers)):
        return
    if any(((x != 0) & (x != 1) & ~np.isnan(x)).any() for x in first.columns.values()):
        a, b = outer.text, inner.text
        raise ValueError(
            f"Among terms, `{a} / {b}` nests one in the other. For the ratio, write "
            f"`I({a} / {b})`; for the nesting, `{a} + {a}:{b}`."
        )


def _assemble(
    terms: Sequence[Term], values: Mapping[Code, Values], rows: Any, n: int
) -> tuple[np.ndarray, list[list[tuple[Code, str]]], list[int]]:
    """The columns on `n` `rows`; the factors and suffixes of each; and how many each term has."""
    encode = functools.cache(lambda code, reduced: values[code].encode(reduced, rows))
    blocks, names, widths = [np.empty((n, 0))], [], [0] * len(terms)
    parts = [(j, term.scale, part) for j, term in enumerate(terms) for part in term.parts]
    for j, scale, part in parts:
        block, *others = (encode(*factor)[0] for factor in part)
        for other in others:  # the first factor varies fastest, as in R
            size = other.shape[1] * block.shape[1]
            block = (other[:, :, None] * block[:, None, :]).reshape(n, size)
        blocks.append(block if scale == 1 else scale * block)
        widths[j] += block.shape[1]
        choices = [[(code, s) for s in encode(code, reduced)[1]] for code, reduced in part]
        names += [list(choice[::-1]) for choice in itertools.product(*choices[::-1])]
    matrix = np.empty((n, len(names)))
    step = max(1, _BLOCK // max(1, len(names)))
    for start in range(0, n, step):  # by rows, so that what is written stays in the cache
        some = slice(start, start + step)
        np.concatenate([block[some] for block in blocks], axis=1, out=matrix[some])
    return matrix, names, widths


def _column_names(suffixes: list[list[tuple[Code, str]]], quoted: bool) -> list[str]:
    """`quoted` tells a column named `a:b` or `Intercept` from the term of that name."""

    def name(code: Code) -> str:
        if not quoted:
            return code.label
        return "`Intercept`" if code.name == "Intercept" else code.text

    return [":".join(name(code) + suffix for code, suffix in column) for column in suffixes]

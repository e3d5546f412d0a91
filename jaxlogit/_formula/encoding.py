"""From the values of a factor to its columns, and which of them each term needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from jaxlogit._formula import labels
from jaxlogit._formula.code import Code
from jaxlogit._formula.columns import as_column, check_exact_labels, kind_of, levels_of
from jaxlogit._formula.syntax import Product
from jaxlogit._formula.transforms import Category
from jaxlogit._text import listed

# A product of factors, each with whether it leaves out the column that the intercept explains.
type Part = tuple[tuple[Code, bool], ...]
type Values = Numbers | Levels


@dataclass(frozen=True)
class Numbers:
    """A factor's columns, by the suffix of their names."""

    columns: dict[str, np.ndarray]
    spare: str | None = None  # the one that is redundant beside an intercept
    is_boolean: bool = False

    @property
    def spans_intercept(self) -> bool:
        return self.spare is not None

    def missing(self) -> Any:
        return np.logical_or.reduce([np.isnan(column) for column in self.columns.values()])

    def width(self, reduced: bool) -> int:
        return len(self.columns) - reduced

    def encode(self, reduced: bool, rows: Any) -> tuple[np.ndarray, list[str]]:
        kept = [suffix for suffix in self.columns if not (reduced and suffix == self.spare)]
        found = [self.columns[suffix][rows] for suffix in kept]
        return found[0][:, None] if len(found) == 1 else np.column_stack(found), kept


@dataclass(frozen=True)
class Levels:
    """A category, whose `values` are a categorical series. `levels` are those that get columns."""

    category: Category
    levels: list[Any]

    @property
    def spans_intercept(self) -> bool:
        return self.category.spans_intercept

    def missing(self) -> Any:
        return self.category.values.array.codes < 0

    def width(self, reduced: bool) -> int:
        return len(self.levels) - reduced

    def codes(self, rows: Any) -> np.ndarray:
        """Positions among `levels`: -1 for a gap, and -2 for any other label."""
        position, values = {x: j for j, x in enumerate(self.levels)}, self.category.values.array
        table = [position.get(label, -2) for label in values.categories.tolist()]
        return np.array([*table, -1])[values.codes[rows]]

    def check(self, name: str, rows: Any, complaint: str) -> None:
        if (unknown := self.codes(rows) == -2).any():
            label = levels_of(self.category.values.iloc[rows][unknown])[0]
            raise ValueError(
                f"{name} has the level {label!r}, which {complaint}. Its levels are "
                f"{listed(self.levels, 20)}."
            )

    def coding(self, reduced: bool) -> tuple[np.ndarray, list[str]]:
        """A row for each level, and the suffixes of the columns' names."""
        levels = pd.Index(self.levels, tupleize_cols=False)
        positions = pd.Series(pd.Categorical(self.levels, levels))
        encoder = self.category.encoder or _metadata(C(positions, self.category.contrasts)).encoder
        table = encoder(positions, reduced, [], {}, formulaic.ModelSpec([], output="numpy"))
        return np.asarray(table), _suffixes(table, _metadata(table).column_names)

    def encode(self, reduced: bool, rows: Any) -> tuple[np.ndarray, list[str]]:
        table, suffixes = self.coding(reduced)
        return table.take(self.codes(rows), axis=0), suffixes


def as_values(code: Code, value: Any, n: int, levels: list[Any] | None = None) -> Values:
    """What an expression gave. With `levels`, it is a category whatever it holds."""
    metadata, plain = _metadata(value), getattr(value, "__wrapped__", value)
    if metadata is not None and metadata.kind is Factor.Kind.CATEGORICAL:
        value = plain = Category(plain, None, None, metadata.spans_intercept, metadata.encoder)
    if isinstance(plain, dict) or (not isinstance(plain, Category) and np.ndim(plain) == 2):
        found = as_columns(value)
        columns = [_vector(code, column, n).to_numpy(np.float64) for column in found.values()]
        spans = metadata is not None and metadata.spans_intercept
        spare = _suffixes(value, [metadata.drop_field])[0] if spans else None
        return Numbers(dict(zip(_suffixes(value, found), columns, strict=True)), spare)
    category = plain if isinstance(plain, Category) else Category(plain)
    values = _vector(code, category.values, n)
    if levels is None and not isinstance(plain, Category):
        labels.check_not_times(code.text, values)
        if (kind := kind_of(values)) in ("number", "boolean"):
            return Numbers({"": values.to_numpy(np.float64)}, is_boolean=kind == "boolean")
    if not isinstance(values.dtype, pd.CategoricalDtype):
        check_exact_labels(code.text, values)
        values = values.astype("category")
        found = values.cat.categories
        if found.dtype.kind == "f" and ((abs(found) < 2**53) & (found == found.round())).all():
            values = values.cat.rename_categories(found.astype(np.int64))  # a gap made 2 into 2.0
    return Levels(category._replace(values=values), levels or [])


def with_levels(code: Code, values: Levels, rows: Any) -> Levels:
    """Those that the formula lists, or else those that the `rows` have."""
    category = values.category
    if category.levels is None:
        values = Levels(category, levels_of(category.values.iloc[rows]))
    else:
        values = Levels(category, pd.Index(category.levels, tupleize_cols=False).tolist())
        values.check(code.text, rows, "is not among its `levels`")
    if len(set(map(str, values.levels))) < len(values.levels):
        raise ValueError(
            f"{code.text} has levels that read alike, as 1 and '1' do: "
            f"{listed(values.levels, 20)}. Convert the column to one type."
        )
    return values


def full_rank_parts(terms: Sequence[Product], values: Mapping[Code, Values]) -> list[list[Part]]:
    """For each term, what the earlier ones leave unexplained. Formulaic finds it from a mock-up."""
    if not any(found.spans_intercept for found in values.values()):
        return [[tuple((code, False) for code in term.factors)] for term in terms]
    keys, one = {code: f"v{j:06}" for j, code in enumerate(values)}, np.ones(1)
    spanning = FactorValues({0: one, 1: one}, kind="numerical", spans_intercept=True, drop_field=0)
    mock = {
        keys[code]: spanning if found.spans_intercept else one for code, found in values.items()
    }
    intercept = [Factor("1", eval_method="literal")]
    stand_ins = [Term([Factor(keys[code]) for code in term.factors] or intercept) for term in terms]
    formula = formulaic.SimpleFormula(stand_ins)
    spec = formulaic.ModelSpec(formula, na_action="ignore", output="numpy")
    structure = spec.get_model_matrix(pd.DataFrame(index=[0]), mock).model_spec.structure
    codes = {key: code for code, key in keys.items()}
    return [
        [tuple((codes[f.factor.expr], f.reduced) for f in p.factors) for p in row.scoped_terms]
        for row in structure
    ]


def _vector(code: Code, value: Any, n: int) -> pd.Series:
    if np.shape(value) != (n,):
        advice = "is no column of the frame, and " if code.name else ""
        raise ValueError(
            f"{code.text} {advice}does not give one value for each of the {n} rows: it is a "
            f"{type(value).__name__} of shape {np.shape(value)}."
        )
    return as_column(value).values


def _metadata(value: Any) -> Any:
    return getattr(value, "__formulaic_metadata__", None)


def _suffixes(value: Any, fields: Any) -> list[str]:
    form = "{name}[{field}]" if _metadata(value) is None else _metadata(value).get_format()
    return [form.format(name="", field=field) for field in fields]

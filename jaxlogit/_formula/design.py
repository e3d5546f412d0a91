"""From a formula and a frame to the arrays of a fit."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit._formula import labels, scope
from jaxlogit._formula.checks import checked_values
from jaxlogit._formula.code import Code, quoting_advice, spell
from jaxlogit._formula.columns import Column, Table, check_exact_labels, is_number, kind_of
from jaxlogit._formula.encoding import Levels, Values, with_levels
from jaxlogit._formula.recipe import Kind, Learnt, Recipe, plan_columns, variables_in, without_gaps
from jaxlogit._formula.response import Response, as_response, check_ratio
from jaxlogit._formula.syntax import parse_formula
from jaxlogit._formula.transforms import CATEGORY_MAKERS
from jaxlogit._input import as_array

_PROBE_ROWS = 16


@dataclass(frozen=True)
class Design:
    """The rows that are left once those with missing values are dropped."""

    recipe: Recipe
    has_intercept: bool
    variables: pd.DataFrame  # what the right side uses of the frame
    index: pd.Index
    n_dropped: int
    X: pd.DataFrame  # without the intercept
    response: Response
    weights: np.ndarray | None
    offset: np.ndarray | None
    clusters: np.ndarray | None
    offset_name: str | None

    def with_ones(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.X)), self.X])

    def is_row_by_row(self) -> bool:
        """Whether a few rows, on their own, give the columns that they gave among all."""
        n, fitted = len(self.variables), self.X.to_numpy()
        size = min(_PROBE_ROWS, n // 2 + 1)
        probes = [np.linspace(n - 1, 0, size).astype(int)]
        computed = [code for code in self.recipe.factors if code.name not in self.recipe.kinds]
        if not computed:
            return True
        for name in self.recipe.variables_in(computed):
            if is_number(self.variables[name]):
                order = np.argsort(self.variables[name].to_numpy())  # ends have their own medians
                probes += [order[:size], order[-size:]]

        def agrees(some: np.ndarray) -> bool:
            try:
                alone = self.recipe.columns(self.variables.iloc[some].reset_index(drop=True))
            except ValueError:  # such as new levels, from `pd.qcut`
                return False
            rounding = 1e-12 * abs(fitted[probes[0]]).max(axis=0)
            return np.allclose(alone, fitted[some], rtol=1e-12, atol=rounding)

        with warnings.catch_warnings(action="ignore"):
            return all(map(agrees, probes))


def build_design(
    formula: str, frame: Any, caller: Mapping[str, Any], event: Any, **extras: Any
) -> Design:
    """`extras` are the weights, offset and clusters: each a column's name, an array or None."""
    table = Table(frame)
    n, reserved = len(table), [value for value in extras.values() if isinstance(value, str)]
    parsed = parse_formula(formula, table.names, reserved)
    check_ratio(parsed.response, extras["weights"] is not None)
    right = list(dict.fromkeys(code for term in parsed.terms for code in term.factors))
    codes = list(dict.fromkeys([*parsed.response, *right]))
    found, context = _resolve(formula, codes, table, caller)
    given = {name: _read_extra(name, v, table) for name, v in extras.items() if v is not None}

    read = {name: column.values for name, column in found.items()} | given
    found, missing = without_gaps(found, codes, context, n)
    for series in given.values():
        missing |= pd.isna(series.array)
    _check_rows_left(missing, read)
    states, values = {code: scope.new_states(code) for code in codes}, dict[Code, Values]()
    for code in codes:
        values[code] = checked_values(code, found, context, states[code], n)
        missing |= values[code].missing()
    _check_rows_left(missing, read)

    n_kept = n - int(missing.sum())
    kept: Any = np.flatnonzero(~missing) if n_kept < n else slice(None)
    for code, factor in values.items():
        if isinstance(factor, Levels):
            values[code] = with_levels(code, factor, kept)
    response = as_response([(code, values[code]) for code in parsed.response], kept, event)
    terms, X = plan_columns(parsed, {code: values[code] for code in right}, kept, n_kept)
    used = {name: found[name] for name in variables_in(right, found, context)}
    learnt = {code: Learnt(states[code], getattr(values[code], "levels", None)) for code in right}
    shown = {r.name for code in right for r in code.references}
    context = {name: value for name, value in context.items() if name in shown}
    recipe = Recipe(tuple(X.columns), terms, learnt, _kinds(used, right, context), context)

    weights, offset, clusters = (
        given[name].to_numpy(copy=True)[kept] if name in given else None
        for name in ("weights", "offset", "clusters")
    )
    if response.trials is not None:
        weights = response.trials * (1 if weights is None else as_array("weights", weights))
    kept_rows = {name: column.values.array[kept] for name, column in used.items()}
    variables = pd.DataFrame(kept_rows, pd.RangeIndex(n_kept))
    has_intercept, index = any(not term.factors for term in parsed.terms), table.index[kept]
    offset_name = extras["offset"] if isinstance(extras["offset"], str) else None
    by_row = X, response, weights, offset, clusters
    return Design(recipe, has_intercept, variables, index, n - n_kept, *by_row, offset_name)


def _resolve(
    formula: str, codes: list[Code], table: Table, caller: Mapping[str, Any]
) -> tuple[dict[str, Column], dict[str, Any]]:
    """The columns, and the caller's other variables."""
    try:
        vectors, context = scope.resolve(codes, table.names, caller, len(table))
    except ValueError as error:  # `dose (mg)` reads as a call
        raise ValueError(f"{error} {quoting_advice(formula, table.names)}".strip()) from None
    return {
        name: table.read(name, vectors[name]) if name in vectors else table.take(name, formula)
        for name in variables_in(codes, table.names.keys() | vectors, context)
    }, context


def _read_extra(argument: str, value: Any, table: Table) -> pd.Series:
    values, is_text = table.read(argument, value)
    name = spell(value) if isinstance(value, str) else argument
    if is_text and argument == "clusters":
        labels.check_labels(name, values, "To keep each as a cluster, pass a categorical.")
    elif is_text:
        labels.check_not_numbers(name, values, "")
    elif argument == "clusters":
        check_exact_labels(name, values)
    return values


def _kinds(used: dict[str, Column], codes: list[Code], context: Any) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {name: kind_of(column.values) for name, column in used.items()}
    for reference in (r for code in codes for r in scope.variables_in(code, used, context)):
        values, is_text = used[name := reference.path[0]]
        in_code = reference.parent and scope.function_of(reference) not in CATEGORY_MAKERS
        if kinds[name] == "labels" and not is_text and (in_code or len(reference.path) > 1):
            kinds[name] = values.dtype
    return kinds


def _check_rows_left(missing: np.ndarray, found: dict[str, pd.Series]) -> None:
    if not len(missing):
        raise ValueError("The frame has no rows.")
    if missing.all():
        gaps = {name: int(count) for name, s in found.items() if (count := s.isna().sum())}
        raise ValueError(
            f"None of the frame's {len(missing)} rows is complete. "
            f"Missing values by column: {gaps or 'none, so check the transforms'}."
        )

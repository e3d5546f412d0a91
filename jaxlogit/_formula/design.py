"""From a formula and a frame to the arrays of a fit, and from new frames to the same columns."""

import functools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from jaxlogit._boundary import as_array, check_aligned
from jaxlogit._formula import columns, scope
from jaxlogit._formula.response import Response, as_response

_PROBE_ROWS = 16


@dataclass(frozen=True)
class Design:
    """The rows that are left once those with missing values are dropped."""

    spec: formulaic.ModelSpec  # of the right side
    context: dict[str, Any]  # what the formula uses of the caller's variables
    variables: pd.DataFrame  # what the right side uses of the frame
    index: pd.Index
    n_dropped: int
    X: pd.DataFrame  # without the intercept
    response: Response
    weights: np.ndarray | None
    offset: np.ndarray | None
    clusters: np.ndarray | None

    @property
    def has_intercept(self) -> bool:
        return self.X.shape[1] < len(self.spec.column_names)

    @property
    def term_positions(self) -> dict[str, list[int]]:
        """Each term's columns, counting the intercept as 0 whether or not there is one."""
        shift = 0 if self.has_intercept else 1
        indices = self.spec.term_indices.items()
        return {str(term): [j + shift for j in positions] for term, positions in indices}

    @property
    def categories(self) -> dict[Factor, list[Any]]:
        """The levels of each categorical factor."""
        states = {expr: state for expr, (_, state) in self.spec.encoder_state.items()}
        return {
            factor: states[factor.expr]["categories"]
            for factor in _factors(self.spec.formula)
            if "categories" in states.get(factor.expr, {})
        }

    def read(self, table: Any) -> tuple[pd.DataFrame, np.ndarray]:
        """A new frame's complete rows, in the dtypes of the fitted ones; and which they are."""
        factors = _factors(self.spec.formula)
        found = {name: columns.take(table, name) for name in self.variables}
        missing = _missing(found, factors, len(table))
        rows = _predictors(found, factors, missing)[~missing].reset_index(drop=True)
        for name, fitted in self.variables.items():
            if isinstance(fitted.dtype, pd.CategoricalDtype):
                _check_levels(name, rows[name], fitted.dtype.categories)
                rows[name] = pd.Categorical(rows[name].astype(object), dtype=fitted.dtype)
            elif fitted.dtype == object:
                rows[name] = rows[name].astype(object)
            elif len(rows) and fitted.dtype.kind in "bif" and rows[name].dtype.kind not in "bif":
                raise ValueError(f"Column {name!r} held numbers in the fit, but does not here.")
        for factor, levels in self.categories.items() if len(rows) else ():
            values = scope.evaluate(factor, rows, self.context, self.spec.transform_state)
            _check_levels(factor.expr, values, levels)
        return rows, np.flatnonzero(~missing)

    def matrix(self, rows: pd.DataFrame) -> np.ndarray:
        """`[1, X]` for these values of the variables. Rows that a transform loses are NaN."""
        if not self._is_row_by_row:
            raise ValueError(
                "This formula computes a row's columns from other rows, as `I(x - x.mean())` does, "
                "so it cannot be applied to new values. Use `center(x)` or `scale(x)`, which "
                "remember the fitted data, or add the column to the frame."
            )
        return self._matrix(rows)

    def _matrix(self, rows: pd.DataFrame) -> np.ndarray:
        matrix = np.ones((len(rows), self.X.shape[1] + 1))
        if len(rows) and self.X.shape[1]:
            matrix[:, 1:] = self.evaluate(self.spec, rows)[:, -self.X.shape[1] :]
        return matrix

    def evaluate(self, spec: formulaic.ModelSpec, rows: pd.DataFrame) -> np.ndarray:
        """The columns of `spec`, which may hold only some of the terms."""
        lost: set[int] = set()
        values = np.asarray(spec.get_model_matrix(rows, scope.with_transforms(self.context), lost))
        if not lost:
            return values.astype(float, copy=False)
        matrix = np.full((len(rows), values.shape[1]), np.nan)
        matrix[~np.isin(np.arange(len(rows)), list(lost))] = values
        return matrix

    @functools.cached_property
    def _is_row_by_row(self) -> bool:
        """Whether a few rows, on their own, give the columns that they gave among all."""
        n, fitted = len(self.variables), self.X.to_numpy()
        size = min(_PROBE_ROWS, n // 2 + 1)
        probes = [np.linspace(n - 1, 0, size).astype(int)]
        code = [f for f in _factors(self.spec.formula) if f.eval_method is Factor.EvalMethod.PYTHON]
        for name in scope.names_in(code):
            if name in self.variables and columns.is_number(self.variables[name]):
                order = np.argsort(self.variables[name].to_numpy())  # ends have their own medians
                probes += [order[:size], order[-size:]]

        def agrees(some: np.ndarray) -> bool:
            alone = self._matrix(self.variables.iloc[some].reset_index(drop=True))[:, 1:]
            rounding = 1e-12 * abs(fitted[probes[0]]).max(axis=0)
            return np.allclose(alone, fitted[some], rtol=1e-12, atol=rounding)

        with warnings.catch_warnings(action="ignore"):
            return all(map(agrees, probes))


def build_design(
    formula: str, frame: Any, caller: Mapping[str, Any], event: Any, **extras: Any
) -> Design:
    """`extras` are the weights, offset and clusters: each a column's name, an array or None."""
    table = columns.as_table(frame)
    n, reserved = len(table), [value for value in extras.values() if isinstance(value, str)]
    parsed = _parse(formula, [name for name in table.columns if name not in reserved])
    left, right = _factors(parsed.lhs), _factors(parsed.rhs)
    found, context = _resolve([*left, *right], table, caller)
    given = {name: read_extra(name, v, table) for name, v in extras.items() if v is not None}
    sides = {f.expr: columns.as_series(scope.evaluate(f, found, context)) for f in left}

    missing = _missing(found, [*left, *right], n)
    for series in (*sides.values(), *given.values()):
        missing |= series.isna().to_numpy()
    _check_rows_left(missing, found | given)
    used = {name: found[name] for name in scope.names_in(right) if name in found}
    variables, lost = _predictors(used, right, missing), set(np.flatnonzero(missing).tolist())
    matrix = parsed.rhs.get_model_matrix(
        variables, scope.with_transforms(context), drop_rows=lost, output="numpy"
    )
    missing[list(lost)] = True
    _check_rows_left(missing, found)

    kept = np.flatnonzero(~missing)
    spec, start = matrix.model_spec, int("1" in map(str, parsed.rhs))
    values = (
        as_array("X", np.asarray(matrix)[:, start:])
        if len(spec.column_names)
        else np.empty((len(kept), 0))
    )
    X = pd.DataFrame(
        np.ascontiguousarray(values, float), columns=spec.column_names[start:], copy=False
    )
    response = as_response({name: side.iloc[kept] for name, side in sides.items()}, event)
    weights, offset, clusters = (
        given[name].to_numpy()[kept] if name in given else None
        for name in ("weights", "offset", "clusters")
    )
    if response.trials is not None:
        weights = response.trials * (1 if weights is None else as_array("weights", weights))
    variables = variables.iloc[kept].reset_index(drop=True)
    index, n_dropped = columns.index_of(table)[kept], n - len(kept)
    return Design(
        spec, context, variables, index, n_dropped, X, response, weights, offset, clusters
    )


def read_extra(name: str, value: Any, table: Any) -> pd.Series:
    if isinstance(value, str):
        return columns.take(table, value)
    if np.ndim(value) == 0:
        value = np.full(len(table), value)
    if np.shape(value) != (len(table),):
        raise ValueError(
            f"{name} has shape {np.shape(value)}, but the frame has {len(table)} rows. "
            "Pass a column's name, or one value for each row."
        )
    check_aligned(frame=table, **{name: value})
    return columns.as_series(value)


def _parse(formula: str, available: list[str]) -> Any:
    parsed = formulaic.Formula(formula, _context={"__formulaic_variables_available__": available})
    sides = (getattr(parsed, side, None) for side in ("lhs", "rhs"))
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides):
        raise ValueError(f"The formula must have the form 'response ~ terms', not {formula!r}.")
    return parsed


def _factors(terms: Iterable[Any]) -> list[Factor]:
    return list(dict.fromkeys(factor for term in terms for factor in term.factors))


def _resolve(
    factors: list[Factor], table: Any, caller: Mapping[str, Any]
) -> tuple[dict[str, pd.Series], dict[str, Any]]:
    """The columns and the caller's other variables. A vector as long as the frame is a column."""
    found, context = {}, {}
    bare = {factor.expr for factor in factors if factor.eval_method is Factor.EvalMethod.LOOKUP}
    for name in scope.names_in(factors):
        if name in table.columns or (name in bare and name not in caller):
            found[name] = columns.take(table, name)
            if name in bare and found[name].dtype.kind in "mM":
                raise ValueError(f"Column {name!r} holds dates or times. Convert them to numbers.")
        elif name in caller and (value := caller[name]) is not TRANSFORMS.get(name, caller):
            listed = name in bare and isinstance(value, list)
            if listed or getattr(value, "shape", None) == (len(table),):
                found[name] = read_extra(name, value, table)
            else:
                context[name] = value
    return found, context


def _missing(found: dict[str, pd.Series], factors: list[Factor], n: int) -> np.ndarray:
    """By variable, and not only by factor: `I(x > 0)` would turn a gap into False."""
    missing = np.zeros(n, bool)
    for name in scope.names_in(f for f in factors if not scope.handles_missing(f)):
        if name in found:
            missing |= found[name].isna().to_numpy()
    return missing


def _predictors(
    found: dict[str, pd.Series], factors: list[Factor], missing: np.ndarray
) -> pd.DataFrame:
    levels = scope.names_in(factor for factor in factors if factor.expr.startswith("C("))
    guarded = scope.names_in(filter(scope.handles_missing, factors))
    predictors = {}
    for name, series in found.items():
        if isinstance(series.dtype, pd.CategoricalDtype) and name not in guarded:
            series = series.where(~missing).cat.remove_unused_categories()  # as R does
        keep_gaps = name in guarded and series.hasnans
        predictors[name] = (
            series if keep_gaps else columns.as_predictor(series, missing, name in levels)
        )
    return pd.DataFrame(predictors, index=pd.RangeIndex(len(missing)), copy=False)


def _check_rows_left(missing: np.ndarray, found: dict[str, pd.Series]) -> None:
    if missing.all():
        gaps = {name: int(count) for name, s in found.items() if (count := s.isna().sum())}
        raise ValueError(
            f"None of the frame's {len(missing)} rows is complete. "
            f"Missing values by column: {gaps or 'none, so check the transforms'}."
        )


def _check_levels(name: Any, values: Any, levels: Iterable[Any]) -> None:
    known = list(levels)
    if unseen := set(pd.Series(values).dropna().tolist()).difference(known):
        raise ValueError(
            f"{name} has the level {min(unseen, key=str)!r}, which the fit has not seen. Its "
            f"levels are {', '.join(map(repr, known[:20]))}{', ...' * (len(known) > 20)}."
        )

"""Average marginal effects, by variable: every column that a variable feeds moves with it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxlogit._formula import columns, scope
from jaxlogit._formula.code import Code, Reference
from jaxlogit._formula.design import Design
from jaxlogit._formula.transforms import CATEGORY_MAKERS
from jaxlogit.model import row_variance

_MOST_LEVELS = 20  # of a number that a transform, and not plain `C`, makes into a category
_MOST_REFINEMENTS = 9


class Effect(NamedTuple):
    label: str
    estimate: float
    gradient: np.ndarray  # with respect to the terms, for the delta method


def average_effects(
    design: Design, theta: np.ndarray, check: Callable[[np.ndarray], None]
) -> Iterator[Effect]:
    """`check` sees every matrix that is made for a level."""
    n = len(design.variables)
    shares = np.ones(n) if design.weights is None else design.weights.astype(float)
    shares, offset = shares / shares.sum(), 0 if design.offset is None else design.offset
    z = design.with_ones()
    eta = z @ theta + offset
    variance, tilt = shares * row_variance(eta), -np.tanh(eta / 2)

    def mean_at(variable: _Variable, level: Any, moved: np.ndarray) -> tuple[float, np.ndarray]:
        # Alone in its terms, it gives all rows the same columns.
        count = n if len(variable.companions) > 1 else 1
        value = pd.Series([level], dtype=design.variables[variable.name].dtype).repeat(count)
        own = variable.columns_at(value.reset_index(drop=True), slice(count))
        moved[:, variable.positions] = own
        check(moved)
        eta = moved @ theta + offset
        return shares @ expit(eta), shares * row_variance(eta) @ moved

    bend = variance * tilt @ z
    for name, values in design.variables.items():
        variable = _Variable(design, name)
        is_category = _is_category(design, name)
        if is_category or _is_indicator(values):
            moved = z.copy(order="F")
            first, *others = columns.levels_of(values)
            base, base_gradient = mean_at(variable, first, moved)
            for level in others:
                mean, gradient = mean_at(variable, level, moved)
                label = f"{name}: {_shown(level)} - {_shown(first)}" if is_category else name
                yield Effect(label, mean - base, gradient - base_gradient)
        elif columns.is_number(values):
            change = np.ones((n, 1)) if variable.is_plain else _derivative(variable)
            slope = change @ theta[variable.positions]
            gradient = bend * slope[0] if variable.is_plain else (variance * tilt * slope) @ z
            gradient[variable.positions] += variance @ change
            yield Effect(name, variance @ slope, gradient)


class _Variable:
    """A variable of the frame, and the terms that use it."""

    def __init__(self, design: Design, name: str) -> None:
        self.design, self.name, recipe = design, name, design.recipe
        self.terms = [term for term in recipe.terms if name in recipe.variables_in(term.factors)]
        self.positions = [j for term in self.terms for j in term.positions]
        factors = [code for term in self.terms for code in term.factors]
        self.is_plain = [code.name for code in factors] == [name] and self.terms[0].scale == 1
        self.companions = recipe.variables_in(factors)

    def columns_at(self, values: Any, rows: Any = slice(None)) -> np.ndarray:
        frame = self.design.variables[self.companions].iloc[rows].reset_index(drop=True)
        frame[self.name] = values
        return self.design.recipe.columns(frame, self.terms)


def _shown(level: Any) -> Any:
    """A gap may have made the level 2 into 2.0."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _is_indicator(values: pd.Series) -> bool:
    """Numbers that are 0 or 1 have nothing in between, so a derivative would mean nothing."""
    if not columns.is_number(values):
        return False
    zero, one = values == 0, values == 1
    return zero.any() and one.any() and (zero | one | values.isna()).all()


def _is_category(design: Design, name: str) -> bool:
    values = design.variables[name]
    if not columns.is_number(values):
        return values.dtype.kind not in "mM"

    def makes_levels(code: Code, reference: Reference) -> bool:
        is_plain = scope.function_of(reference) in CATEGORY_MAKERS and reference.parent is code.tree
        return is_plain or values.nunique() <= _MOST_LEVELS

    return any(
        scope.is_position_or_bits(reference)
        or (learnt.levels is not None and makes_levels(code, reference))
        for code, learnt in design.recipe.factors.items()
        for reference in code.references
        if reference.path[0] == name
    )


def _derivative(variable: _Variable) -> np.ndarray:
    """Of the columns, by differences, for a transform may be any function."""
    x = variable.design.variables[variable.name].to_numpy(float)
    low, high, spread = np.nanmin(x), np.nanmax(x), np.nanstd(x)
    if low == high:
        return np.zeros((len(x), len(variable.positions)))
    # A square far from 0 has lost digits, and needs a longer step; a logarithm near 0, a shorter.
    rounding = np.finfo(float).eps * (max(-low, high) / spread) ** 2
    step = spread * np.clip(np.cbrt(rounding), 1e-5, 0.1)
    if low >= 0 or high <= 0:
        step = np.where(x != 0, np.clip(1e-4 * abs(x), 1e-6 * step, step), step)

    def difference(rows: np.ndarray, step: np.ndarray) -> np.ndarray:
        # Splines and square roots end where the data do.
        up, down = np.minimum(x[rows] + step, high), np.maximum(x[rows] - step, low)
        rise = variable.columns_at(up, rows) - variable.columns_at(down, rows)
        return rise / (up - down)[:, None]

    typical = np.ptp(variable.columns_at(x), axis=0) / (high - low)
    slopes, step = np.full((len(x), len(typical)), np.nan), np.broadcast_to(step, x.shape)
    slopes[np.isnan(x)] = 0  # a gap that the formula fills does not move
    for _ in range(_MOST_REFINEMENTS):
        rows = np.flatnonzero(np.isnan(slopes).any(axis=1))
        fine, coarse = difference(rows, step[rows]), difference(rows, 2 * step[rows])
        # Extrapolate to a step of 0. At the ends, the difference is one-sided.
        at_end = (x[rows] == low) | (x[rows] == high)
        limit = fine + (fine - coarse) / np.where(at_end, 1, 3)[:, None]
        settled = abs(fine - coarse) <= 1e-3 * (abs(fine) + typical)
        known = slopes[rows]
        slopes[rows] = np.where(np.isnan(known) & settled, limit, known)
        if not np.isnan(slopes[rows]).any():
            return slopes
        step = np.maximum(step / 30, 1e3 * np.finfo(float).eps * abs(x))
    # A jump, such as that of `I(x > 0)`, rises as much over any step, and has no slope.
    # What is left after that is infinitely steep, as a square root is at 0.
    jumps = np.isnan(slopes[rows]) & (abs(fine) > 1.9 * abs(coarse))
    slopes[rows] = np.where(jumps, 0, slopes[rows])
    return slopes

"""Average marginal effects, by variable: every column that a variable feeds moves with it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from scipy.special import expit

from jaxlogit._formula import columns, scope
from jaxlogit._formula.design import Design
from jaxlogit._likelihood import Bernoulli

_MOST_LEVELS = 20  # of a number that a transform, and not plain `C`, makes into a category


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
    z = design.matrix(design.variables)
    eta = z @ theta + offset
    variance, tilt = shares * Bernoulli().variance(eta), -np.tanh(eta / 2)

    def mean_probability(variable: _Variable, level: Any) -> tuple[float, np.ndarray]:
        moved = z.copy()
        value = pd.Series([level], dtype=design.variables[variable.name].dtype)
        moved[:, variable.positions] = variable.columns_at(value.repeat(n).reset_index(drop=True))
        check(moved)
        eta = moved @ theta + offset
        return shares @ expit(eta), shares * Bernoulli().variance(eta) @ moved

    bend = variance * tilt @ z
    for name, values in design.variables.items():
        variable = _Variable(design, name)
        if _is_discrete(design, name):
            first, *others = columns.levels_of(values)
            base, base_gradient = mean_probability(variable, first)
            for level in others:
                mean, gradient = mean_probability(variable, level)
                yield Effect(f"{name}: {level} - {first}", mean - base, gradient - base_gradient)
        elif columns.is_number(values):
            change = np.ones((n, 1)) if variable.is_plain else _derivative(variable)
            slope = change @ theta[variable.positions]
            gradient = bend * slope[0] if variable.is_plain else (variance * tilt * slope) @ z
            gradient[variable.positions] += variance @ change
            yield Effect(name, variance @ slope, gradient)


class _Variable:
    """A variable of the frame, and the terms that use it."""

    def __init__(self, design: Design, name: str) -> None:
        self.design, self.name = design, name
        self.terms = [term for term in design.spec.terms if name in scope.names_in(term.factors)]
        positions = design.term_positions
        self.positions = [j for term in self.terms for j in positions[str(term)]]
        factors = [factor for term in self.terms for factor in term.factors]
        self.is_plain = [factor.eval_method for factor in factors] == [Factor.EvalMethod.LOOKUP]

    def columns_at(self, values: Any) -> np.ndarray:
        rows = self.design.variables.copy(deep=False)
        rows[self.name] = values
        return self.design.evaluate(self.design.spec.subset(self.terms), rows)


def _is_discrete(design: Design, name: str) -> bool:
    values = design.variables[name]
    if not columns.is_number(values):
        return values.dtype.kind not in "mM"
    return any(
        factor.expr.replace("`", "").startswith((f"C({name})", f"C({name},"))
        or values.nunique() <= _MOST_LEVELS
        for factor in design.categories
        if name in scope.names_in([factor])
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
    if low >= 0:
        step = np.where(x > 0, np.clip(1e-4 * x, 1e-6 * step, step), step)

    def difference(step: Any) -> np.ndarray:
        # Splines and square roots end where the data do.
        up, down = np.minimum(x + step, high), np.maximum(x - step, low)
        return (variable.columns_at(up) - variable.columns_at(down)) / (up - down)[:, None]

    fine, coarse = difference(step), difference(2 * step)
    # At a jump, such as that of `I(x > 0)`, the difference depends on the step. It has no slope.
    smooth = abs(fine - coarse) <= 0.25 * abs(fine)
    at_edge = ((x == low) | (x == high))[:, None]  # one-sided there, so extrapolate to a step of 0
    return np.where(smooth, np.where(at_edge, 2 * fine - coarse, fine), 0)

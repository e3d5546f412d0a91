"""Normal and chi-squared tails, for NumPy and JAX values alike."""

import numbers
from typing import Any, NamedTuple

import jax.scipy.special
import scipy.special

from jaxlogit._boundary import is_traced
from jaxlogit._xp import Array, is_jax, namespace


class ChiSquaredTest(NamedTuple):
    """A statistic that is chi-squared with `df` degrees of freedom if the hypothesis holds."""

    statistic: Array
    df: Array

    @property
    def p_value(self) -> Array:
        return special(self.statistic).gammaincc(self.df / 2, self.statistic / 2)

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.statistic, "shape", None) != ():
            return f"ChiSquaredTest(statistic={self.statistic!r}, df={self.df!r})"
        return (
            f"ChiSquaredTest(statistic={float(self.statistic):.6g}, df={int(self.df)}, "
            f"p_value={float(self.p_value):.4g})"
        )


def special(array: Array) -> Any:
    """The module of special functions for this kind of array."""
    return jax.scipy.special if is_jax(array) else scipy.special


def two_sided_p(z: Array) -> Array:
    return 2 * special(z).ndtr(-abs(z))


def critical_value(level: float) -> float:
    """How many standard errors a two-sided interval reaches each way."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return -float(scipy.special.ndtri((1 - float(level)) / 2))


def interval(estimate: Array, se: Array, level: float) -> Array:
    """(..., 2): the lower and upper limits."""
    reach = critical_value(level) * se
    return namespace(se).stack([estimate - reach, estimate + reach], axis=-1)

"""Normal and chi-squared tails, for NumPy and JAX values alike."""

import math
import numbers
from typing import Any, NamedTuple

import jax.scipy.special
import numpy as np
import scipy.special

from jaxlogit._input import is_traced
from jaxlogit._xp import Array, is_jax, namespace, with_solver_settings

_FAR_TAIL = 1e-20  # beyond it, a chi-squared tail's continued fraction converges in a few terms
_FRACTION_TERMS = 12


class ChiSquaredTest(NamedTuple):
    """A statistic that is chi-squared with `df` degrees of freedom if the hypothesis holds."""

    statistic: Array
    df: Array

    @property
    def p_value(self) -> Array:
        return special(self.statistic).gammaincc(*self._halves)

    @property
    @with_solver_settings
    def log10_p(self) -> Array:
        """`log10(p_value)`, which stays finite where `p_value` underflows to 0."""
        xp, p = namespace(self.statistic), self.p_value
        (a, x), far = self._halves, p < _FAR_TAIL
        x = xp.where(far, x, a + 1)
        log_p = xp.where(far, _log_gamma_tail(a, x), xp.log(xp.where(far, 1, p)))
        return log_p / math.log(10)

    @property
    def _halves(self) -> tuple[Array, Array]:
        x = _widened(self.statistic) / 2
        return namespace(x).asarray(self.df, x.dtype) / 2, x

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.statistic, "shape", None) != ():
            return f"ChiSquaredTest(statistic={self.statistic!r}, df={self.df!r})"
        statistic, df, p = float(self.statistic), int(self.df), p_text(self.log10_p, digits=4)
        return f"ChiSquaredTest(statistic={statistic:.6g}, df={df}, p_value={p})"


def special(array: Array) -> Any:
    """The module of special functions for this kind of array."""
    return jax.scipy.special if is_jax(array) else scipy.special


def two_sided_p(z: Array) -> Array:
    return 2 * special(z).ndtr(-abs(_widened(z)))


def two_sided_log10_p(z: Array) -> Array:
    return (special(z).log_ndtr(-abs(_widened(z))) + math.log(2)) / math.log(10)


def p_text(log10_p: Array, digits: int = 3) -> str:
    """A p-value as text, however small it is."""
    log10_p = float(log10_p)
    if not -math.inf < log10_p < -300:
        return f"{10**log10_p:.{digits}g}"
    exponent = math.floor(log10_p)
    mantissa, carry = f"{10 ** (log10_p - exponent):.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{exponent + int(carry)}"


def critical_value(level: float) -> float:
    """How many standard errors a two-sided interval reaches each way."""
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return -float(scipy.special.ndtri((1 - float(level)) / 2))


def interval(estimate: Array, se: Array, level: float) -> Array:
    """(..., 2): the lower and upper limits."""
    reach = critical_value(level) * se
    return namespace(se).stack([estimate - reach, estimate + reach], axis=-1)


def _widened(values: Array) -> Array:
    """Float32 ends at 1e-38, or z = 13, so the host takes tails in float64."""
    return values if is_jax(values) else np.asarray(values, np.float64)


def _log_gamma_tail(a: Array, x: Array) -> Array:
    """`log(gammaincc(a, x))` for x well above a, by Legendre's continued fraction."""
    xp = namespace(x)
    x = xp.minimum(x, np.finfo(x.dtype).max)
    rest = 0
    for k in range(_FRACTION_TERMS, 0, -1):
        rest = k * (a - k) / (x - a + 2 * k + 1 + rest)
    return a * xp.log(x) - x - special(x).gammaln(a) - xp.log(x - a + 1 + rest)

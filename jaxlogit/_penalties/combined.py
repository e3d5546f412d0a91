"""The penalties of one problem, added up."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxlogit._families.protocol import Family
from jaxlogit._penalties.bounds import Bounds
from jaxlogit._penalties.firth import Firth
from jaxlogit._penalties.lasso import Lasso
from jaxlogit._penalties.protocol import Penalty
from jaxlogit._penalties.ridge import Ridge
from jaxlogit._xp import Array, is_jax, namespace


class Penalties(NamedTuple):
    """The arguments of `fit`, as a pytree. It answers as a `Penalty` does, for their sum."""

    l2: Array
    l1: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    firth: Firth | None = None

    @property
    def linear(self) -> list[Penalty]:
        """Those that are linear between kinks."""
        parts: list[Penalty] = [] if self.l1 is None else [Lasso(self.l1)]
        return parts if self.lower is None else [*parts, Bounds(self.lower, self.upper)]

    @property
    def smooth(self) -> bool:
        return not self.linear

    @property
    def convex(self) -> bool:
        """If not, the optimum is finite whatever the labels, but may be one of several."""
        return self.firth is None

    @property
    def steepness(self) -> Array:
        """The size of the slope that pulls a coefficient towards 0."""
        return 0 if self.l1 is None else self.l1

    @property
    def unpenalised(self) -> Array:
        """The coefficients that nothing pulls towards 0. They may have bounds."""
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    def simplified(self) -> "Penalties":
        """Without a lasso that is known to be 0."""
        needed = self.l1 is None or is_jax(self.l1) or np.count_nonzero(self.l1)
        return self if needed else self._replace(l1=None)

    def for_solver(self, spread: Callable[[Array, float], Array], unit: Array) -> "Penalties":
        """`spread(values, intercept's)` lays out a (d,) array. `unit` scales the objective."""
        l1 = None if self.l1 is None else spread(self.l1 * unit, 0)
        scaled = self._replace(l2=spread(self.l2 * unit, 0), l1=l1)
        if self.lower is None:
            return scaled
        return scaled._replace(lower=spread(self.lower, -np.inf), upper=spread(self.upper, np.inf))

    def for_diagnosis(self) -> "Penalties":
        """With the same optima at infinity, and a ridge of 1 in place of any pull towards 0."""
        return self._replace(l2=namespace(self.l2).where(self.unpenalised, 0 * self.l2, 1), l1=None)

    def value(self, theta: Array) -> Array:
        ridge = Ridge(self.l2).value(theta).sum()
        return sum((part.value(theta).sum() for part in self.linear), ridge)

    def from_information(self, *arguments: Any) -> tuple[Array, Array]:
        """The value and gradient of the part that is not convex. See `Firth`."""
        return (0, 0) if self.firth is None else self.firth.from_information(*arguments)

    def of_information(self, information: Callable[[], Array]) -> Array:
        return 0 if self.firth is None else self.firth.of_information(information())

    def is_valid(self, family: Family) -> Array:
        parts = Ridge(self.l2), *self.linear
        valid = functools.reduce(operator.and_, [part.is_valid() for part in parts])
        if family.shift_invariant and self.linear:  # a shift of all classes would slip past a kink
            valid &= ~(self.unpenalised & self.kinks())
        return valid.all()

    def kinks(self) -> Array:
        return functools.reduce(operator.or_, [p.kinks() for p in self.linear], self.l2 < -np.inf)

    def change(self, theta: Array, step: Array) -> Array:
        return sum((part.change(theta, step) for part in self.linear), 0 * step)

    def slopes(self, theta: Array) -> tuple[Array, Array]:
        first, *rest = [part.slopes(theta) for part in self.linear] or [(0 * theta,) * 2]
        return functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), rest, first)

    def at_kink(self, theta: Array) -> Array:
        return operator.lt(*self.slopes(theta))

    def room(self, theta: Array) -> tuple[Array, Array]:
        downs, ups = zip(*(part.room(theta) for part in self.linear or [Penalty()]), strict=True)
        xp = namespace(theta)
        return functools.reduce(xp.maximum, downs), functools.reduce(xp.minimum, ups)

    def confine(self, theta: Array) -> Array:
        return functools.reduce(lambda theta, part: part.confine(theta), self.linear, theta)

    def reach(self, like: Array) -> Array:
        """(2, ...): the least and the greatest values that are allowed."""
        xp = namespace(like)
        return xp.stack([self.confine(xp.full_like(like, end)) for end in (-np.inf, np.inf)])

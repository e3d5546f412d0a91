"""What the solver is given, how near to the optimum it must come, and what it returns."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._families.protocol import Family
from jaxlogit._penalties.combined import Penalties
from jaxlogit._route.route import Route
from jaxlogit._storage.protocol import Block, Storage
from jaxlogit._xp import Array, namespace

NEAR = 0.1  # where the last step's error is known or forecast, a proof need only come this near


@dataclass(frozen=True)
class Options:
    """The settings that shape the compiled program."""

    family: Family
    dtype: np.dtype  # of the caller's data: it sets the accuracy, even if sums run in float64
    unpenalised_columns: range | tuple[int, ...]  # or that may be: they can alias, or separate
    intercept: bool = True
    tol: float | None = None
    max_steps: int | None = None
    route: Route = Route()  # noqa: RUF009  (it is immutable)

    @property
    def n_logits(self) -> int:
        return math.prod(self.family.shape)


class Inputs(NamedTuple):
    """The arrays of a problem, as a pytree."""

    data: Block
    penalty: Penalties  # (d,) each
    init: Array | None = None  # like `Solution.theta`

    def in_float64(self) -> "Inputs":
        """X stays as it is stored."""
        return Inputs(self.data.in_float64(), *cast_floats(self[1:]))


class Problem(NamedTuple):
    """`Inputs`, with the data behind a storage."""

    rows: Storage
    options: Options
    penalty: Penalties
    init: Array | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.rows.data, *self[2:])

    def in_float64(self) -> "Problem":
        return self._replace(rows=self.rows.in_float64())

    def columns(self, indices: np.ndarray) -> "Problem":
        """The problem with the other columns' coefficients held at 0."""
        return self._replace(
            rows=self.rows.columns(indices),
            penalty=jax.tree.map(lambda values: values[indices], self.penalty),
            init=None if self.init is None else self.init[..., np.r_[0, indices + 1]],
        )


def cast_floats[T](arrays: T, dtype: Any = np.float64) -> T:
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, arrays)


def promised_accuracy(dtype: np.dtype) -> float:
    """In standard errors."""
    return 1e-3 if dtype == np.float64 else 1e-2


class Target(NamedTuple):
    """Distances are in standard errors: the root of twice the objective's gap."""

    tol: float  # what the steps aim for
    accuracy: float  # what is promised; small problems aim far below it
    gap: float  # the objective's, relative

    @staticmethod
    def of(dtype: np.dtype, tol: float | None, last_digits: bool = False) -> "Target":
        promise, gap = promised_accuracy(dtype), 1e-6 if dtype == np.float64 else 1e-4
        if tol is None:
            return Target(1e-10 if last_digits else promise, promise, gap)
        return Target(tol, tol, gap * max(tol / promise, 1) ** 2)

    def allowed(self, value: Array, near: Array = False) -> Array:
        """The distance to prove, at a point where the objective is `value`.

        A separable problem with a weak ridge has so small an objective that all of it lies within
        a standard error. There the relative gap decides.
        """
        distance = self.accuracy + near * max(NEAR - self.accuracy, 0)
        return namespace(value).minimum(distance, (2 * self.gap * abs(value)) ** 0.5)


class Solution(NamedTuple):
    theta: Array  # (d + 1,) or (K, d + 1), intercept first; the last iterate if the fit failed
    status: Array
    objective: Array
    n_steps: Array
    aliased: Array  # (d,)
    separating: Array  # (d,): each column's share in the separating direction, if there is one

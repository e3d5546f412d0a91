"""The result of a fit, or of a batch of fits."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxlogit._input import is_traced
from jaxlogit._params import AnyParams, Parameters
from jaxlogit._status import Status
from jaxlogit._text import term_table
from jaxlogit._xp import Array

_SHOWN_CLASSES = 6


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """An optimum, or the reason for its absence. In a batch, every array has a leading axis."""

    params: AnyParams  # NaN unless `status` is `CONVERGED`
    status: Array  # a `Status`; an integer array in a batch or under `jit`
    aliased: Array  # (d,): the columns that depend on earlier ones. Their coefficients are 0
    objective: Array  # the negative log-likelihood plus the penalties, at the optimum
    n_steps: Array  # taken on all rows
    l1: Array  # (d,)
    l2: Array  # (d,)
    has_intercept: bool = jax.tree.static(default=True)
    firth: bool = jax.tree.static(default=False)
    names: tuple[str, ...] | None = jax.tree.static(default=None)  # of a data frame's columns
    lower: Array | None = None  # (d,), or None if there are no bounds
    upper: Array | None = None
    model: Any = field(default=None, metadata={"static": True})  # such as `Softmax(n_classes=3)`

    def __post_init__(self) -> None:
        # JAX also builds a Fit around placeholders, such as the axes for `vmap`.
        if isinstance(self.params, Parameters) and self.params.names != self.names:
            object.__setattr__(self, "params", self.params._replace(names=self.names))
        if self.model is None:
            object.__setattr__(self, "model", self.params.family)

    @property
    def coef(self) -> Array:
        return self.params.coef

    @property
    def intercept(self) -> Array:
        return self.params.intercept

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED

    def __getitem__(self, index: Any) -> "Fit":
        """Some members of a batch."""
        if np.ndim(self.status) == 0:
            raise TypeError("This Fit is not a batch. Read `.coef`, `.intercept` or `.params`.")
        return jax.tree.map(lambda array: array[index], self)

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.coef, "__array__"):
            return f"Fit(params={self.params!r}, status={self.status!r})"
        status = np.asarray(self.status)
        if status.ndim:
            counts = (f"{n} {kind.name}" for kind in Status if (n := np.sum(status == kind)))
            return f"Fit(batch of {' x '.join(map(str, status.shape))}: {', '.join(counts)})"
        steps = int(self.n_steps)
        head = f"Fit({Status(int(status)).name} after {steps} step{'s' * (steps != 1)}"
        if status != Status.CONVERGED:
            return head + ")"
        return "\n".join([f"{head}, objective {float(self.objective):.8g})", *self._table()])

    def _table(self) -> list[str]:
        values, classes = np.atleast_2d(jax.device_get(self.params).theta).T, _SHOWN_CLASSES
        notes = np.where(np.r_[False, self.aliased], "  (aliased)", "")
        more = ["..."] * (values.shape[1] > classes)
        rows = ([*(f"{value:.6g}" for value in row[:classes]), *more] for row in values)
        lines = ["  " + line for line in term_table(self.names, len(values), rows, notes=notes)]
        if absent := np.flatnonzero(np.isneginf(values[0])).tolist():
            lines.append(f"  classes with no rows: {absent}")
        return lines

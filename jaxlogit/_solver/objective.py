"""The objective, in the solver's coordinates: a flat vector, for centred columns.

It is multiplied by a constant that makes the weights sum to their Kish effective sample size. The
Newton decrement is then a distance in standard errors, however large or small the weights are.
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._families.protocol import Family
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Options, Problem
from jaxlogit._solver import reductions
from jaxlogit._solver.linalg import add_diagonal, inverse_factor
from jaxlogit._stacked import Stacked
from jaxlogit._status import Status
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Reduction, Storage, Totals
from jaxlogit._xp import Array

RUNNING = -1  # the solver's own status, besides those of `Status`

_PROBE_ROWS, _PROBE_NUMBERS = 256, 2**20


class Point(NamedTuple):
    theta: Array
    value: Array
    gradient: Array  # of all but the penalties that have kinks


@dataclass(frozen=True)
class Objective:
    """Vectors have an entry for each parameter: `prod(shape)` of them."""

    rows: Storage
    options: Options
    predictor: Predictor
    unit: Array  # this objective over the caller's
    free: Array  # which parameters may move
    present: Array  # which classes have a finite intercept
    null: Array  # a start: the intercept-only fit
    rarest_share: Array
    status: Array  # RUNNING, unless the labels alone settle the matter
    penalty: Penalties
    boost: float = 1.0  # lets a sample's totals stand for all rows

    @property
    def xp(self) -> Any:
        return self.rows.xp

    @property
    def family(self) -> Family:
        return self.options.family

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return (*self.family.shape, len(self.predictor.centre) + 1)

    @property
    def n_logits(self) -> int:
        return self.options.n_logits

    @property
    def l2(self) -> Array:
        """What the penalties add to the diagonal of a Hessian."""
        return self.penalty.l2

    @functools.cached_property
    def eps(self) -> float:
        """The rounding of the sweeps."""
        return float(np.finfo(self.rows.data.y.dtype).eps)

    @property
    def in_float32(self) -> bool:
        return self.rows.data.y.dtype == np.float32

    @property
    def unpenalised(self) -> Array:
        return self.penalty.unpenalised

    @property
    def identified(self) -> Array:
        """`free`, less one class's unpenalised terms if only differences between classes matter."""
        if not self.family.shift_invariant:
            return self.free
        reference = self.xp.arange(self.n_logits) == self.xp.argmax(self.present)
        return self.free & ~(self.unpenalised & self.xp.repeat(reference, self.shape[-1]))

    def replace(self, **changes: Any) -> "Objective":
        return dataclasses.replace(self, **changes)

    def per_parameter(self, per_term: Array) -> Array:
        """Repeat a (d + 1,) vector for each class."""
        return self.xp.tile(per_term, self.n_logits) if self.family.shape else per_term

    def spread(self, per_column: Array, intercept: Any = 0) -> Array:
        """`per_parameter`, for a (d,) vector."""
        first = np.array([intercept], per_column.dtype)
        return self.per_parameter(self.xp.concatenate([first, per_column]))

    def penalised(self, penalty: Penalties) -> "Objective":
        """With the caller's penalties."""
        penalty = penalty.for_solver(self.spread, self.unit)
        return self.replace(penalty=penalty, null=penalty.confine(self.null))

    def without(self, columns: Array) -> "Objective":
        """Hold these columns' coefficients still."""
        return self.replace(free=self.free & ~self.spread(columns))

    def sample(self, stride: int) -> "Objective":
        if stride == 1:
            return self
        rows = self.rows.sample(stride)
        return self.replace(rows=rows, boost=self.boost * len(self.rows.data.y) / len(rows.data.y))

    def sweep(self, reduction: Reduction, theta: Array, *args: Any, width: int = 0) -> Totals:
        """Total a reduction at `theta`. `width` counts temporaries besides the logits."""
        theta, width = theta.reshape(self.shape), width + 2 * self.n_logits - 1
        totals = self._swept.reduce(reduction, self.predictor, theta, *args, width=width)
        return totals if self.boost == 1 else {k: v * self.boost for k, v in totals.items()}

    def column_max(self) -> Array:
        """For each parameter, the most that a unit change of it moves any logit."""
        totals = self._swept.reduce(reductions.column_max, self.predictor)
        return self.spread(totals["max_column"], 1)

    def evaluate(self, theta: Array) -> Point:
        if self.penalty.convex:
            return self.point(theta, self.sweep(reductions.gradient, theta))
        point, hessian = self.evaluate_with_hessian(theta)
        value, pull = self.penalty.from_information(self, theta, inverse_factor(hessian, self.free))
        return Point(theta, point.value + value, point.gradient + pull)

    def evaluate_with_hessian(self, theta: Array) -> tuple[Point, Array]:
        totals = self.sweep(reductions.gradient_and_hessian, theta, width=len(theta))
        return self.point(theta, totals), add_diagonal(totals["hessian"], self.l2)

    def hessian(self, theta: Array, float32: bool = False) -> Array:
        reduction = reductions.float32_hessian if float32 else reductions.hessian
        return add_diagonal(self.sweep(reduction, theta, width=len(theta))["hessian"], self.l2)

    def point(self, theta: Array, totals: Totals) -> Point:
        """Add the penalties to a sweep's loss and gradient."""
        gradient = self.only_free(totals["gradient"].ravel() + self.l2 * theta)
        return Point(theta, totals["loss"] + self.penalty.value(theta), gradient)

    def only_free(self, vector: Array) -> Array:
        return vector if self._all_free else self.xp.where(self.free, vector, 0)

    def to_caller(self, theta: Array) -> Array:
        """Undo the centring, and make each unpenalised term sum to 0 over the classes."""
        xp, theta = self.xp, self._shifted(theta.reshape(self.shape), -1)
        if not self.family.shift_invariant:
            return theta
        absent = ~self.present[:, None] & (xp.arange(self.shape[-1]) == 0)[None, :]
        return xp.where(absent, -np.inf, self.balanced(theta, self.unpenalised))

    def from_caller(self, theta: Array) -> Array:
        xp, theta = self.xp, self._shifted(theta, 1).ravel()
        return self.penalty.confine(xp.where(self.free & xp.isfinite(theta), theta, 0))

    def balanced(self, values: Array, where: Array) -> Array:
        """Subtract the mean over classes from the chosen entries of a (K, d + 1) array."""
        chosen = (where & self.free).reshape(self.shape)
        if self.xp is np and chosen.all():
            return values - values.sum(axis=0) / len(values)
        total = self.xp.where(chosen, values, 0).sum(axis=0, keepdims=True)
        return self.xp.where(chosen, values - total / self.present.sum(dtype=values.dtype), values)

    @functools.cached_property
    def _all_free(self) -> bool:
        return self.xp is np and self.free.all()

    @functools.cached_property
    def _swept(self) -> Storage:
        rows = self.rows
        return rows.about(self.predictor.centre) if isinstance(rows, HostStorage) else rows

    def _shifted(self, theta: Array, sign: int) -> Array:
        intercept = theta[..., 0] + sign * (theta[..., 1:] @ self.predictor.centre)
        return self.xp.concatenate([intercept[..., None], theta[..., 1:]], axis=-1)


def build_objective(problem: Problem, centre: Array = None) -> Objective:
    """Survey the labels and weights, and choose a centre. This reads almost none of X."""
    rows, options, penalty = problem.rows, problem.options, problem.penalty
    xp, family = rows.xp, options.family
    totals, unit = _survey(rows, options)
    classes = totals["classes"]

    present = (classes > 0) | (not options.intercept)
    intercept = family.intercept_for(xp.log(xp.where(classes > 0, classes, 0.5)))
    if "offset" in totals:
        intercept = intercept - totals["offset"] / classes.sum()

    valid = (totals["max_invalid"] == 0) & (classes.sum() > 0) & xp.isfinite(intercept).all()
    valid &= penalty.is_valid(family)
    one_class = (present.sum() < 2) & penalty.convex
    status = xp.where(valid, xp.where(one_class, Status.SEPARATED, RUNNING), Status.INVALID_INPUT)

    shape, class_mask = (*family.shape, len(penalty.l2) + 1), None
    is_intercept = np.zeros(shape, bool) | (np.arange(shape[-1]) == 0)
    free = xp.asarray(~is_intercept | options.intercept)
    if family.shift_invariant:  # then a class with no rows can be switched off
        free &= present[:, None]
        class_mask = xp.where(present, 0, -np.inf).astype(classes.dtype)[:, None]
    centre, centre_rows = _centre(problem) if centre is None else (centre, True)

    return Objective(
        rows,
        options,
        Predictor(family, centre, class_mask, unit, centre_rows).planned_for(rows),
        unit,
        free=free.ravel(),
        present=present,
        null=xp.where(is_intercept & free, intercept[..., None], 0).ravel(),
        rarest_share=classes.min() / classes.sum(),
        status=status.astype(np.int32),
        penalty=penalty,
    ).penalised(penalty)


def _survey(rows: Storage, options: Options) -> tuple[Totals, Array]:
    """The totals of the labels, and the factor that gives the weights their Kish size."""
    labels, family = rows.columns(np.arange(0)), options.family
    unit = rows.xp.ones((), rows.data.y.dtype if rows.xp is jnp else np.float64)
    if rows.data.weights is not None:  # so that their squares neither overflow nor vanish
        unit = 1 / labels.reduce(reductions.largest_weight)["max_weight"]
    totals = labels.reduce(reductions.labels, family, unit, width=options.n_logits)
    return totals, unit * totals["classes"].sum() / totals["squared_weight"]


def _centre(problem: Problem) -> tuple[Array, bool]:
    """The columns' centre, and whether it is large enough that each row must be shifted by it."""
    rows, like = problem.rows, problem.penalty.l2
    xp, n, dtype = rows.xp, len(rows.data.y), rows.data.y.dtype
    if rows.sparse or not problem.options.intercept:
        return xp.zeros_like(like), xp is jnp
    if isinstance(rows, HostStorage) and rows.builds:
        return np.ones(n) @ rows.data.x.astype(dtype, copy=False) / n, True
    probe = rows.sample(n // _PROBE_ROWS if n > 16 * _PROBE_ROWS else 1)
    totals = probe.reduce(reductions.column_sums)
    # Rounded as the sweeps will round it, so that they and `to_caller` agree.
    centre = (totals["sum"] / totals["count"]).astype(dtype).astype(like.dtype)
    if xp is jnp or type(centre) is Stacked:
        return centre, True
    few = probe.data.x[:: 1 + probe.data.x.size // _PROBE_NUMBERS]
    harmless = (1e3 if dtype == np.float64 else 4) * np.abs(few - centre).mean(axis=0)
    return centre, bool((np.abs(centre) > harmless).any())

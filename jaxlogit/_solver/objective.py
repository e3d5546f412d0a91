"""The objective, in the solver's coordinates: a flat vector, for centred columns.

It is multiplied by a constant that makes the weights sum to their Kish effective sample size. The
Newton decrement is then a distance in standard errors, however large or small the weights are.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from jaxlogit._solver import reductions
from jaxlogit._solver.linalg import add_diagonal, diagonal, inverse_factor
from jaxlogit._solver.problem import Options, Problem
from jaxlogit._status import Status
from jaxlogit._storage.contract import Reduction, Storage, Totals
from jaxlogit._storage.features import Model
from jaxlogit._xp import Array

RUNNING = -1  # the solver's own status, besides those of `Status`

_PROBE_ROWS, _PROBE_NUMBERS = 256, 2**20


class Point(NamedTuple):
    theta: Array
    value: Array
    gradient: Array  # of all but the L1 penalty


@dataclass(frozen=True)
class Objective:
    rows: Storage
    options: Options
    model: Model
    unit: Array  # this objective over the caller's
    free: Array  # which parameters may move
    present: Array  # which classes have a finite intercept
    null: Array  # a start: the intercept-only fit
    rarest_share: Array
    status: Array  # RUNNING, unless the labels alone settle the matter
    l2: Array = None
    l1: Array | None = None
    boost: float = 1.0  # lets a sample's totals stand for all rows

    @property
    def xp(self) -> Any:
        return self.rows.xp

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.model.likelihood.shape, len(self.model.centre) + 1)

    @property
    def n_logits(self) -> int:
        return math.prod(self.model.likelihood.shape)

    @property
    def eps(self) -> float:
        """The rounding of the sweeps."""
        return float(np.finfo(self.rows.data.y.dtype).eps)

    @property
    def unpenalised(self) -> Array:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    @property
    def identified(self) -> Array:
        """`free`, less one class's unpenalised terms: only differences between classes matter."""
        if self.n_logits == 1:
            return self.free
        reference = self.xp.arange(self.n_logits) == self.xp.argmax(self.present)
        return self.free & ~(self.unpenalised & self.xp.repeat(reference, self.shape[-1]))

    def replace(self, **changes: Any) -> "Objective":
        return dataclasses.replace(self, **changes)

    def per_parameter(self, per_term: Array) -> Array:
        """Repeat a (d + 1,) vector for each class."""
        return self.xp.broadcast_to(per_term, self.shape).ravel()

    def penalised(self, l2: Array, l1: Array | None) -> "Objective":
        """With the caller's (d,) penalties."""

        def spread(penalty: Array) -> Array:
            zero = self.xp.zeros(1, self.null.dtype)
            return self.per_parameter(self.xp.concatenate([zero, penalty * self.unit]))

        return self.replace(l2=spread(l2), l1=None if l1 is None else spread(l1))

    def without(self, columns: Array) -> "Objective":
        """Hold these columns' coefficients still."""
        terms = self.xp.concatenate([self.xp.zeros(1, bool), columns])
        return self.replace(free=self.free & ~self.per_parameter(terms))

    def sample(self, stride: int) -> "Objective":
        if stride == 1:
            return self
        rows = self.rows.sample(stride)
        return self.replace(rows=rows, boost=self.boost * len(self.rows.data.y) / len(rows.data.y))

    def sweep(self, reduction: Reduction, theta: Array, *args: Any, width: int = 0) -> Totals:
        """Total a reduction at `theta`. `width` counts temporaries besides the logits."""
        theta, width = theta.reshape(self.shape), width + 2 * self.n_logits - 1
        totals = self.rows.reduce(reduction, self.model, theta, *args, width=width)
        return totals if self.boost == 1 else {k: v * self.boost for k, v in totals.items()}

    def column_max(self) -> Array:
        """For each parameter, the most that a unit change of it moves any logit."""
        return self.per_parameter(self.rows.reduce(reductions.column_max, self.model)["max_column"])

    def evaluate(self, theta: Array) -> Point:
        if self.options.firth:
            return self._evaluate_firth(theta)
        return self.point(theta, self.sweep(reductions.gradient, theta))

    def evaluate_with_hessian(self, theta: Array) -> tuple[Point, Array]:
        totals = self.sweep(reductions.gradient_and_hessian, theta, width=len(theta))
        return self.point(theta, totals), add_diagonal(totals["hessian"], self.l2)

    def hessian(self, theta: Array, rough: bool) -> Array:
        reduction = reductions.float32_hessian if rough else reductions.hessian
        return add_diagonal(self.sweep(reduction, theta, width=len(theta))["hessian"], self.l2)

    def point(self, theta: Array, totals: Totals) -> Point:
        """Add the penalties to a sweep's loss and gradient."""
        ridge = self.l2 * theta
        value = totals["loss"] + ridge @ theta / 2 + self.lasso_change(0 * theta, theta)
        return Point(theta, value, self.xp.where(self.free, totals["gradient"].ravel() + ridge, 0))

    def lasso_change(self, theta: Array, step: Array) -> Array:
        if self.l1 is None:
            return 0
        # Spelt so that a tiny step is not lost in the rounding of theta.
        xp, moved = self.xp, theta + step
        change = xp.where(theta * moved > 0, xp.sign(theta) * step, abs(moved) - abs(theta))
        return self.l1 @ change

    def _evaluate_firth(self, theta: Array) -> Point:
        xp, (point, hessian) = self.xp, self.evaluate_with_hessian(theta)
        factor = inverse_factor(hessian, self.free)
        pivots = xp.where(self.free, diagonal(factor) * xp.sqrt(self.unit), 1)
        pull = self.sweep(reductions.firth_gradient, theta, factor, width=len(theta))["gradient"]
        value = point.value + self.unit * xp.log(pivots).sum()
        return Point(theta, value, point.gradient + self.unit * xp.where(self.free, pull, 0))

    def to_caller(self, theta: Array) -> Array:
        """Undo the centring, and make each unpenalised term sum to 0 over the classes."""
        xp, theta = self.xp, theta.reshape(self.shape)
        intercept = theta[..., 0] - theta[..., 1:] @ self.model.centre
        theta = xp.concatenate([intercept[..., None], theta[..., 1:]], axis=-1)
        if self.n_logits == 1:
            return theta
        theta = self.balanced(theta, self.unpenalised)
        absent = ~self.present[:, None] & (xp.arange(self.shape[-1]) == 0)[None, :]
        return xp.where(absent, -np.inf, theta)

    def from_caller(self, theta: Array) -> Array:
        xp = self.xp
        intercept = theta[..., 0] + theta[..., 1:] @ self.model.centre
        theta = xp.concatenate([intercept[..., None], theta[..., 1:]], axis=-1).ravel()
        return xp.where(self.free & xp.isfinite(theta), theta, 0)

    def balanced(self, values: Array, where: Array) -> Array:
        """Subtract the mean over classes from the chosen entries of a (K, d + 1) array."""
        chosen = (where & self.free).reshape(self.shape)
        total = self.xp.where(chosen, values, 0).sum(axis=0, keepdims=True)
        return self.xp.where(chosen, values - total / self.present.sum(dtype=values.dtype), values)


def build_objective(problem: Problem) -> Objective:
    """Survey the labels and weights, and choose a centre. This reads almost none of X."""
    rows, options = problem.rows, problem.options
    xp, likelihood = rows.xp, options.likelihood
    totals, unit = _survey(rows, options)
    classes = totals["classes"]
    shares = classes / classes.sum()

    present = (classes > 0) | (not options.intercept)
    counts = xp.where(classes > 0, classes, 0.5) if options.firth else classes
    intercept = xp.log(xp.where(counts > 0, counts, 1))
    if not likelihood.shape:
        intercept = intercept[1] - intercept[0]
    if "offset" in totals:
        intercept = intercept - totals["offset"] / classes.sum()

    penalties = problem.l2 if problem.l1 is None else xp.concatenate([problem.l2, problem.l1])
    valid = (totals["max_invalid"] == 0) & (classes.sum() > 0) & xp.isfinite(intercept).all()
    valid &= ((penalties >= 0) & (penalties < np.inf)).all()
    one_class = (present.sum() < 2) & (not options.firth)
    status = xp.where(valid, xp.where(one_class, Status.SEPARATED, RUNNING), Status.INVALID_INPUT)

    model = _centred_model(problem)
    model = dataclasses.replace(model, weight_unit=unit)
    shape = (*likelihood.shape, len(problem.l2) + 1)
    is_intercept = xp.broadcast_to(xp.arange(shape[-1]) == 0, shape)
    free = ~is_intercept | options.intercept
    if likelihood.shape:
        free &= present[:, None]
        class_mask = xp.where(present, 0, -np.inf).astype(classes.dtype)[:, None]
        model = dataclasses.replace(model, class_mask=class_mask)

    return Objective(
        rows,
        options,
        model,
        unit,
        free=free.ravel(),
        present=present,
        null=xp.where(is_intercept & free, intercept[..., None], 0).ravel(),
        rarest_share=shares.min(),
        status=status.astype(np.int32),
    ).penalised(problem.l2, problem.l1)


def _survey(rows: Storage, options: Options) -> tuple[Totals, Array]:
    """The totals of the labels, and the factor that gives the weights their Kish size."""
    labels, likelihood = rows.columns(np.arange(0)), options.likelihood
    unit = rows.xp.ones((), np.float64 if rows.xp is np else rows.data.y.dtype)
    if rows.data.weights is not None:  # so that their squares neither overflow nor vanish
        unit = 1 / labels.reduce(reductions.largest_weight)["max_weight"]
    totals = labels.reduce(reductions.labels, likelihood, unit, width=math.prod(likelihood.shape))
    return totals, unit * totals["classes"].sum() / totals["squared_weight"]


def _centred_model(problem: Problem) -> Model:
    rows, likelihood = problem.rows, problem.options.likelihood
    xp, x = rows.xp, rows.data.x
    if issparse(x) or not problem.options.intercept:
        return Model(likelihood, xp.zeros_like(problem.l2), centre_rows=xp is not np)
    probe = rows.sample(len(x) // _PROBE_ROWS if len(x) > 16 * _PROBE_ROWS else 1)
    totals = probe.reduce(reductions.column_sums)
    # Rounded as the sweeps will round it, so that they and `to_caller` agree.
    centre = (totals["sum"] / totals["count"]).astype(rows.data.y.dtype).astype(problem.l2.dtype)
    if xp is not np:
        return Model(likelihood, centre)
    few = probe.data.x[:: 1 + probe.data.x.size // _PROBE_NUMBERS]
    spread = np.abs(few - centre).mean(axis=0)
    harmless = 1e3 if rows.data.y.dtype == np.float64 else 4
    return Model(likelihood, centre, centre_rows=bool((np.abs(centre) > harmless * spread).any()))

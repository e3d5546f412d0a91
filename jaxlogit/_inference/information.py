"""The Fisher information at a fit, as a basis in which it is the identity.

Inverting a Gram matrix loses twice the digits that the columns' conditioning costs. So where one
sweep is not enough, the information is summed again in the basis that whitened the last sum.
"""

import enum
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Problem
from jaxlogit._result import Fit
from jaxlogit._solver import reductions
from jaxlogit._solver.linalg import diagonal, inverse_diagonal
from jaxlogit._solver.objective import RUNNING, Objective, build_objective
from jaxlogit._solver.rank import about_medians, refine
from jaxlogit._solver.root import whitened_sums
from jaxlogit._status import Status
from jaxlogit._storage.protocol import Totals
from jaxlogit._xp import Array, loop, namespace

_MOST_ROUNDS = 8
_MOST_DISTANCE = 0.1  # in standard errors: ten times what `fit` leaves in float32
_NEGLIGIBLE_MOVE = 1e-4  # of a typical logit; a standard error changes by less than half of it
_WORST_ERROR = 5e-3  # relative; beyond it, no result is given


class Verdict(enum.IntEnum):
    """Why there is no inference, if there is none."""

    SOUND = 0
    FAILED_FIT = 1
    PENALISED = 2
    OTHER_DATA = 3
    IMPRECISE = 4
    NO_REFERENCE_CLASS = 5
    ONE_CLUSTER = 6
    NO_RESIDUAL = 7
    NOTHING_TESTED = 8
    NOT_COUNTS = 9
    SATURATED = 10
    NO_REFIT = 11
    AT_BOUND = 12


class Information(NamedTuple):
    """In the coordinates and units of `objective`."""

    objective: Objective
    theta: Array  # the optimum, with the digits that the caller's dtype dropped
    basis: Array  # `basis @ basis.T` inverts the information; 0 for terms that are not estimated
    loss: Array
    verdict: Array

    @property
    def n_terms(self) -> Array:
        return self.objective.identified.sum(dtype=self.theta.dtype)

    def unless(self, condition: Array, verdict: Verdict) -> "Information":
        """Record a reason for giving no result, if it is the first."""
        first = condition & (self.verdict == Verdict.SOUND)
        return self._replace(verdict=self.objective.xp.where(first, verdict, self.verdict))


class _Round(NamedTuple):
    theta: Array
    basis: Array
    loss: Array
    inflation: Array  # of the matrix that `basis` was computed from
    distance: Array  # to the optimum, in standard errors
    farthest: Array
    number: Array


def information_at(problem: Problem, fit: Fit) -> Information:
    """Also checks that `fit` is the optimum of these data, by its gradient and its objective."""
    objective = build_objective(problem)
    if not problem.rows.sparse:
        objective = about_medians(objective)
    objective = objective.without(fit.aliased)
    xp, eps = objective.xp, objective.eps
    raw = fit.params.theta.astype(problem.penalty.l2.dtype)
    theta = objective.from_caller(raw)
    totals = objective.sweep(reductions.gradient_and_hessian, theta, width=len(theta))

    norms = xp.sqrt(diagonal(totals["hessian"])).reshape(objective.shape)
    root_mass = norms[..., 0].max()  # turns a move of every logit into standard errors
    raw_norms = norms[..., 1:] + norms[..., :1] * abs(objective.predictor.centre)
    # How far rounding alone may leave the optimum: in the sweeps, and in the caller's arrays.
    blur = eps * abs(theta) @ norms.ravel()
    raw_eps = float(max(np.finfo(fit.coef.dtype).eps, np.finfo(problem.options.dtype).eps))
    raw_blur = 4 * (raw_eps * (abs(raw[..., 1:]) * raw_norms).sum() + blur * (raw_eps / eps))
    most_inflation = max(eps**-0.5 / (30 + len(theta)), 4)

    def unfinished(last: _Round) -> Array:
        far = last.distance > _NEGLIGIBLE_MOVE * root_mass + blur
        hopeful = (last.number < _MOST_ROUNDS) & (last.farthest <= _MOST_DISTANCE + raw_blur)
        return (far | (last.inflation > most_inflation)) & hopeful

    def measure_again(last: _Round) -> _Round:
        width = 2 * objective.n_logits * len(theta)
        totals = objective.sweep(whitened_sums, last.theta, last.basis, width=width)
        return _advance(objective, last, totals)

    zero, identity = xp.zeros((), theta.dtype), xp.diag(objective.identified.astype(theta.dtype))
    start = _Round(theta, identity, zero, zero, zero, zero, xp.int32(0))
    last = loop(unfinished, measure_again, _advance(objective, start, totals))

    value = last.loss + objective.penalty.from_information(objective, last.theta, last.basis)[0]
    slack = _MOST_DISTANCE**2 + raw_blur + raw_eps**0.6 * abs(value)
    differs = abs(value - objective.unit * fit.objective.astype(value.dtype)) > slack

    conditioning = xp.sqrt((norms.ravel() ** 2 * inverse_diagonal(last.basis)).max())
    precise = (last.inflation <= most_inflation) & (eps * conditioning < _WORST_ERROR)
    precise &= last.distance + blur <= _WORST_ERROR * root_mass
    return (
        Information(objective, last.theta, last.basis, last.loss, fit_verdict(fit))
        .unless(objective.status != RUNNING, Verdict.OTHER_DATA)
        .unless(last.farthest > _MOST_DISTANCE + raw_blur, Verdict.OTHER_DATA)
        .unless(differs & (precise | objective.penalty.convex), Verdict.OTHER_DATA)
        .unless(~precise, Verdict.IMPRECISE)
    )


def fit_verdict(fit: Fit) -> Array:
    """What can be said without the data."""
    xp = namespace(*jax.tree.leaves(fit))
    penalty = Penalties(fit.l2, fit.l1, fit.lower, fit.upper)
    verdict = xp.where(penalty.at_kink(fit.coef).any(), Verdict.AT_BOUND, Verdict.SOUND)
    verdict = xp.where(penalty.unpenalised.all(), verdict, Verdict.PENALISED)
    return xp.where(fit.status == Status.CONVERGED, verdict, Verdict.FAILED_FIT)


def _advance(objective: Objective, last: _Round, totals: Totals) -> _Round:
    """Whiten the basis, and take a Newton step if it is good enough for one."""
    xp, gradient = objective.xp, totals["gradient"].ravel()
    basis, inflation = refine(objective, last.basis, totals["hessian"], objective.identified)
    gradient = gradient + objective.penalty.from_information(objective, last.theta, basis)[1]
    trusted = inflation < max(0.01 / ((30 + len(basis)) * objective.eps), 4)
    step = xp.where(trusted, gradient @ basis, 0)
    distance = xp.sqrt(step @ step)
    return _Round(
        last.theta - basis @ step,
        basis,
        totals["loss"] - objective.penalty.convex * distance**2 / 2,
        inflation,
        distance,
        xp.maximum(last.farthest, distance),
        last.number + 1,
    )

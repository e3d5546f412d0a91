"""Newton steps on a sparse X that is mostly the levels of one factor.

No row has two of those columns, so their block of the Hessian is diagonal. They are eliminated
first, and only the few other terms need a Cholesky factor.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxlogit._designs.choose import Predictor
from jaxlogit._designs.sparse import Sparse
from jaxlogit._problem import Target
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import Full, relative_error
from jaxlogit._solver.descent import IMPRECISE, Outcome, Proposal, decrement, descend
from jaxlogit._solver.linalg import add_diagonal, inverse_factor
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.proof import Measured, Proof, by_hessian
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array


def minimise_absorbed(
    objective: Objective, target: Target, levels: slice, theta: Array, budget: Array
) -> Outcome:
    def prove(rule: AbsorbedNewton, point: Point, step: Array) -> Proof:
        measured = Measured(None, objective, point.theta, objective.eps)
        return by_hessian(
            objective, target, point, measured, proposed=step, curvature=rule.curvature
        )

    return descend(objective, target, AbsorbedNewton(levels), prove, theta, budget)[0]


class AbsorbedNewton(NamedTuple):
    levels: slice  # of the columns
    curvature: Full | None = None

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Totals]:
        totals = objective.sweep(_gradient_and_hessian, theta, self.levels)
        return objective.point(theta, totals), totals

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Totals
    ) -> Proposal:
        factor, diagonal = absorbed_factor(extra, self.levels, objective.l2, objective.free)
        variance = (factor * factor).sum(axis=1)
        error = relative_error(objective, diagonal, variance, objective.eps)
        curvature = Full(factor, variance, diagonal, error)
        step = -curvature.apply(objective, point.gradient)
        aim = min(target.tol, target.allowed(point.value) / 2)
        remaining = decrement(objective, point, step) / aim
        status = RUNNING if curvature.full_rank else IMPRECISE
        return Proposal(AbsorbedNewton(self.levels, curvature), step, remaining, status)


def _gradient_and_hessian(
    block: Block, predictor: Predictor, theta: Array, levels: slice
) -> Totals:
    design, eta = predictor.at(block, theta)
    variance = predictor.weighted(block, predictor.family.variance(eta))
    hessian = absorbed_gram(design, variance, levels)
    return reductions.gradient_at(block, predictor, design, eta) | hessian


def absorbed_gram(design: Sparse, weights: Array, levels: slice) -> Totals:
    """`design.gram`, in blocks: the levels' diagonal, the other terms' own, and that between."""
    own = design.x[:, levels]
    rest = Sparse(design.x[:, np.delete(np.arange(design.x.shape[1]), levels)])
    weighted = own.T @ sparse.diags_array(weights)
    return {
        "levels": Sparse(own).squares(weights)[1:],
        "between": np.column_stack([weights @ own, (weighted @ rest.x).toarray()]),
        "rest": rest.gram(weights),
    }


def absorbed_factor(
    gram: Totals, levels: slice, ridge: Array, keep: Array, jitter: float = 0
) -> tuple[Any, Array]:
    """A sparse `inverse_factor`, triangular if the levels come first; and the matrix's diagonal."""
    size, terms = len(keep), slice(levels.start + 1, levels.stop + 1)
    rest = np.delete(np.arange(size), terms)
    diagonal = ridge.copy()
    diagonal[terms] += gram["levels"]
    diagonal[rest] += gram["rest"].diagonal()
    root = np.where(keep, (diagonal * (1 + jitter)) ** -0.5, 0)[terms]
    between = gram["between"] * root[:, None]
    left = add_diagonal(gram["rest"] - between.T @ between, (ridge + jitter * diagonal)[rest])
    columns = np.empty((size, len(rest)))
    columns[rest] = inverse_factor(left, keep[rest])
    columns[terms] = -root[:, None] * (between @ columns[rest])
    own = sparse.diags_array(root, offsets=-terms.start, shape=(size, len(root)), format="csc")
    before, after = map(sparse.csc_array, np.hsplit(columns, [terms.start]))
    return sparse.hstack([before, own, after]), diagonal

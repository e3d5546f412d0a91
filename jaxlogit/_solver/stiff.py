"""The few columns of a wide problem that get an exact Hessian.

A column is stiff if its curvature dwarfs its ridge, as that of a timestamp among word counts does.
Two stiff columns can leave a flat direction that neither a diagonal nor the ridge can measure.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._designs.dense import Dense
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import FLOOR
from jaxlogit._solver.factored import Factored, balanced, diagonal_curvature
from jaxlogit._solver.linalg import triangular_factors
from jaxlogit._solver.objective import Objective
from jaxlogit._solver.rank import refine
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, is_jax, loop, namespace

_STIFF_COLUMNS, _MOST_STIFF_TERMS = 16, 1024
_MOST_ROUNDS = 4


class Stiff(NamedTuple):
    """The intercept and k columns."""

    terms: Array  # (k + 1,): their positions among the d + 1
    keep: Array  # (k + 1,): false for those that only fill a place
    basis: Array  # (k + 1, k + 1): makes them about orthogonal, and leaves the intercept alone

    @staticmethod
    def intercept(objective: Objective) -> "Stiff":
        xp = objective.xp
        keep = xp.asarray([objective.options.intercept])
        return Stiff(xp.zeros(1, np.int32), keep, xp.ones((1, 1), objective.null.dtype))

    def design(self, design: Any) -> Dense:
        z = design.take(self.terms[1:] - 1).dense()
        return Dense(z @ self.basis[:, 1:].astype(z.dtype))

    def scatter(self, objective: Objective, values: Array) -> Array:
        """From (..., k + 1) to (..., d + 1)."""
        whole = objective.xp.zeros((*values.shape[:-1], objective.shape[-1]), values.dtype)
        if is_jax(whole):
            return whole.at[..., self.terms].set(values)
        whole[..., self.terms] = values
        return whole


def stiff_count(objective: Objective) -> int:
    return max(min(_STIFF_COLUMNS, _MOST_STIFF_TERMS // objective.n_logits - 1), 0)


def stiffest(
    objective: Objective, theta: Array, count: int, eligible: Array = True
) -> tuple[Stiff, Array]:
    """The `count` stiffest of the `eligible` terms; and the Hessian's diagonal, with no ridge."""
    xp, width = objective.xp, objective.shape[-1]
    curvature = objective.sweep(reductions.diagonal_curvature, theta)["diagonal"]
    pooled, ridge = curvature.reshape(-1, width).sum(axis=0), objective.l2[:width]
    penalty = (objective.l2 + objective.penalty.steepness**2)[:width]
    usable = objective.free.reshape(-1, width).any(axis=0) & eligible & (pooled > 0)
    order = xp.argsort(xp.where(usable, penalty / pooled, np.inf)[1:], stable=True)[:count]
    terms = xp.concatenate([xp.zeros(1, np.int32), order.astype(np.int32) + 1])
    keep, eye = usable[terms], xp.eye(len(terms), dtype=theta.dtype)
    root = xp.sqrt(objective.n_logits * ridge + FLOOR * pooled)[terms]

    def orthogonalise(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, _, rounds = state
        totals = objective.sweep(_pooled_gram, theta, Stiff(terms, keep, basis), width=len(terms))
        rows = root[:, None] * basis
        basis, inflation = refine(objective, basis, totals["gram"] + rows.T @ rows, keep)
        return xp.concatenate([eye[:, :1], basis[:, 1:]], axis=1), inflation, rounds + 1

    basis, _, _ = loop(
        lambda state: (state[1] > 1e8) & (state[2] < _MOST_ROUNDS),
        orthogonalise,
        (eye, eye[0, 0] * np.inf, xp.int32(0)),
    )
    return Stiff(terms, keep, basis), curvature.ravel()


def _pooled_gram(block: Block, predictor: Predictor, theta: Array, stiff: Stiff) -> Totals:
    design, variance = reductions.variances(block, predictor, theta)
    return {"gram": stiff.design(design).gram(reductions.over_classes(variance))}


class Deflated(NamedTuple):
    """A `Factored` curvature for the other columns, once the stiff ones are eliminated exactly."""

    rest: Factored
    stiff: Stiff
    # (K, k + 1, d + 1): for each class, the rows that the stiff terms have in a Cholesky factor.
    rows: Array
    inverse: Array  # (K, k + 1, k + 1): of the stiff terms' own columns of `rows`

    @property
    def full_rank(self) -> Array:
        return self.rest.full_rank

    def restricted(self, objective: Objective, active: Array) -> "Deflated":
        keep = active.reshape(len(self.rows), -1)[:, self.stiff.terms] & self.stiff.keep
        rotation, inverse = triangular_factors(self.rows[:, :, self.stiff.terms], keep)
        rest = self.rest.restricted(objective, active)
        return Deflated(rest, self.stiff, rotation.mT @ self.rows, inverse)

    def apply(self, objective: Objective, vector: Array) -> Array:
        whitened, left = self._eliminated(objective, balanced(objective, vector))
        rest = self._others(objective, self.rest.apply(objective, left))
        return balanced(objective, rest + self._answer(objective, whitened, rest))

    def compensate(self, objective: Objective, change: Array) -> Array:
        rest = self._others(objective, self.rest.compensate(objective, change))
        return rest + self._answer(objective, 0, change + rest)

    def ridge_distance(self, objective: Objective, gradient: Array) -> Array:
        whitened, left = self._eliminated(objective, gradient)
        return (self.rest.ridge_distance(objective, left) ** 2 + (whitened**2).sum()) ** 0.5

    def _eliminated(self, objective: Objective, vector: Array) -> tuple[Array, Array]:
        """The stiff terms' part of a gradient, whitened; and what their step leaves the others."""
        vector = vector.reshape(len(self.rows), 1, -1)
        whitened = vector[:, :, self.stiff.terms] @ self.inverse
        return whitened, self._others(objective, vector - whitened @ self.rows)

    def _others(self, objective: Objective, vector: Array) -> Array:
        chosen = self.stiff.scatter(objective, self.stiff.keep) > 0
        return objective.xp.where(chosen, 0, vector.reshape(len(self.rows), -1)).ravel()

    def _answer(self, objective: Objective, whitened: Array, move: Array) -> Array:
        """The stiff terms' step, given the others' `move`."""
        left = whitened - move.reshape(len(self.rows), 1, -1) @ self.rows.mT
        step = self.stiff.scatter(objective, left @ self.inverse.mT).ravel()
        return objective.xp.where(objective.free, step, 0)


def deflated_curvature(objective: Objective, theta: Array) -> Deflated:
    xp, width = objective.xp, objective.shape[-1]
    stiff, curvature = stiffest(objective, theta, stiff_count(objective))
    size = len(stiff.terms)
    totals = objective.sweep(_cross, theta, stiff, width=size * objective.n_logits)

    # The floor keeps equal columns, and a class with no curvature left, from dividing by 0.
    curvature = curvature.reshape(-1, width)[:, stiff.terms]
    ridge = objective.l2[stiff.terms] + 1e-22 * xp.where(curvature > 0, curvature, 1)
    penalty = stiff.basis.T[None] * ridge[:, None, :]
    gram = totals["gram"] + penalty @ stiff.basis
    both, eye = stiff.keep[:, None] & stiff.keep[None, :], xp.eye(size, dtype=theta.dtype)
    scale = xp.where(stiff.keep, (gram * eye).sum(axis=-1), 1) ** -0.5
    values, vectors = xp.linalg.eigh(
        xp.where(both, gram * scale[:, None, :] * scale[:, :, None], eye)
    )
    whiten = (
        vectors.mT
        * (scale * stiff.keep)[:, None, :]
        / xp.sqrt(xp.maximum(values, 1e-12))[:, :, None]
    )
    rows = whiten @ (totals["cross"] + stiff.scatter(objective, penalty))

    others = objective.without(stiff.scatter(objective, stiff.keep)[1:] > 0)
    rest = diagonal_curvature(others, theta, thorough=True)
    deflated = Deflated(rest, stiff, rows, rows[:, :, :size])
    return deflated.restricted(objective, objective.free)._replace(rest=rest)


def _cross(block: Block, predictor: Predictor, theta: Array, stiff: Stiff) -> Totals:
    design, variance = reductions.variances(block, predictor, theta)
    xp, z = namespace(variance), stiff.design(design).dense()
    weighted = variance.reshape(-1, 1, len(z)) * z.T[None]
    cross = design.project(weighted.reshape(-1, len(z)))
    return {"gram": weighted @ z, "cross": xp.reshape(cross, (*weighted.shape[:2], -1))}

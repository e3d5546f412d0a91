"""Approximate inverse Hessians: a full matrix where it fits, and a factored one where not."""

from typing import NamedTuple

import numpy as np

from jaxlogit._solver.linalg import (
    add_diagonal,
    apply_inverse,
    diagonal,
    inverse_diagonal,
    inverse_factor,
)
from jaxlogit._solver.objective import Objective
from jaxlogit._sweeps import reductions
from jaxlogit._xp import Array

ROUGH_EPS = float(np.finfo(np.float32).eps)


def data_resolution(objective: Objective) -> float:
    """The relative size of a difference between columns that may be only their rounding."""
    return max(float(np.finfo(objective.options.dtype).eps), 1e-13)


def is_sound(objective: Objective, hessian: Array, factor: Array, eps: float) -> Array:
    """Whether every column is clearly independent of the others, at this precision.

    If not, a tiny Newton step proves nothing, and the fit needs a closer look.
    """
    xp = objective.xp
    curvature = diagonal(hessian).reshape(-1, objective.shape[-1])
    centre = xp.concatenate([xp.zeros(1, hessian.dtype), objective.model.centre])
    rounding = curvature[:, :1] * (8 * data_resolution(objective) * centre[None, :]) ** 2
    floor = curvature * max(100 * eps, 1e-10) + rounding
    # The sum, not the maximum: a dependence among many columns inflates each of them only a little.
    return floor.ravel() @ inverse_diagonal(factor) < 1


class Full(NamedTuple):
    factor: Array
    sound: Array

    def apply(self, objective: Objective, vector: Array) -> Array:
        return apply_inverse(self.factor, vector)


def full_curvature(objective: Objective, hessian: Array, rough: bool) -> Full:
    factor = inverse_factor(hessian, objective.identified)
    return Full(factor, is_sound(objective, hessian, factor, ROUGH_EPS if rough else objective.eps))


def confirmed(objective: Objective, theta: Array, rough: Full) -> Full:
    """Check a GPU's rough Hessian along its flattest direction, by an exact sum.

    Tensor cores round towards 0, which can give dependent columns a little curvature.
    """
    xp, lengths = objective.xp, inverse_diagonal(rough.factor) ** 0.5
    probe = rough.factor @ np.random.default_rng(0).standard_normal(len(theta)).astype(theta.dtype)
    pull = probe / xp.where(lengths > 0, lengths, 1) ** 2
    flattest = rough.apply(objective, pull)
    along = flattest.reshape(objective.shape)
    exact = objective.sweep(reductions.curvature_along, theta, along)["curvature"]
    exact += objective.l2 @ flattest**2
    return rough._replace(sound=rough.sound & (exact > pull @ flattest / 4))


class Factored(NamedTuple):
    """Classes are taken as independent. Each has its own centre, which frees its intercept from
    its coefficients, whose Hessian is taken as diagonal in a basis that all classes share.
    """

    mass: Array  # (K, 1): the intercepts' curvature
    centre: Array  # (K, d)
    basis: Array | None  # (d, d), or None for the columns themselves
    spectrum: Array  # (K, d)
    sound: Array

    def apply(self, objective: Objective, vector: Array) -> Array:
        xp = objective.xp
        vector = _balanced(objective, vector).reshape(len(self.mass), -1)
        coef = vector[:, 1:] - vector[:, :1] * self.centre
        if self.basis is None:
            coef = coef / self.spectrum
        else:
            coef = (coef @ self.basis / self.spectrum) @ self.basis.T
        intercept = vector[:, :1] / self.mass - (coef * self.centre).sum(axis=1, keepdims=True)
        step = xp.concatenate([intercept, coef], axis=1).ravel()
        return _balanced(objective, xp.where(objective.free, step, 0))


def _balanced(objective: Objective, vector: Array) -> Array:
    """Keep out of the flat direction that shifts all classes alike. L1 optima lie along it."""
    if objective.n_logits == 1:
        return vector
    smooth = objective.free if objective.l1 is None else objective.l1 == 0
    return objective.balanced(vector.reshape(objective.shape), smooth).ravel()


def diagonal_curvature(objective: Objective, theta: Array) -> Factored:
    xp = objective.xp
    totals = objective.sweep(reductions.diagonal_curvature, theta, width=_copy_width(objective))
    mass, centre = _class_centres(objective, totals["edge"])
    squares = totals["diagonal"].reshape(len(mass), -1)[:, 1:]
    spread = xp.maximum(squares - mass * centre**2, 100 * objective.eps * squares)
    spectrum = spread + objective.l2.reshape(len(mass), -1)[:, 1:]
    return Factored(mass, centre, None, xp.where(spectrum > 0, spectrum, 1), xp.asarray(True))


def kronecker_curvature(objective: Objective, theta: Array) -> Factored:
    """Each class's Hessian as a multiple of the mean class's, plus the ridge."""
    xp, width = objective.xp, objective.shape[-1]
    totals = objective.sweep(reductions.pooled_curvature, theta, width=_copy_width(objective))
    mass, centre = _class_centres(objective, totals["edge"])
    free = objective.free.reshape(objective.shape).any(axis=0)
    ridge = objective.l2[:width]
    hessian = add_diagonal(totals["gram"] / len(mass), ridge)
    sound = is_sound(objective, hessian, inverse_factor(hessian, free), objective.eps)

    # A basis in which both the Hessian within classes and the ridge are diagonal.
    within = hessian[1:, 1:] - 0.999 * (mass * centre).T @ centre / len(mass)
    factor = inverse_factor(within, free[1:], jitter=10 * objective.eps)
    factor = xp.where(xp.isfinite(factor), factor, 0)
    ridge_share, rotation = xp.linalg.eigh((factor.T * ridge[None, 1:]) @ factor)
    ridge_share = xp.clip(ridge_share, 0, 1)[None, :]
    spectrum = mass / mass.mean() * (1 - ridge_share) + ridge_share
    sound = (sound | ~(objective.unpenalised[1:width] & free[1:]).any()) & (factor != 0).any()
    return Factored(mass, centre, factor @ rotation, spectrum, sound)


def _class_centres(objective: Objective, edge: Array) -> tuple[Array, Array]:
    edge = edge.reshape(objective.n_logits, -1)
    mass = objective.xp.where(edge[:, :1] > 0, edge[:, :1], 1)
    free = objective.free.reshape(edge.shape)
    return mass, objective.xp.where(free[:, 1:] & free[:, :1], edge[:, 1:] / mass, 0)


def _copy_width(objective: Objective) -> int:
    """A copy of sparse rows is as narrow as they are."""
    return 0 if hasattr(objective.rows.data.x, "nnz") else objective.shape[-1]

"""The inverse of a full Hessian, and whether it can be trusted."""

from typing import NamedTuple

import numpy as np

from jaxlogit._solver.linalg import (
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


def is_sound(objective: Objective, hessian: Array, variance: Array, eps: float) -> Array:
    """Whether every column is clearly independent of the others, at this precision.

    If not, a tiny Newton step proves nothing, and the fit needs a closer look.
    """
    xp = objective.xp
    curvature = diagonal(hessian).reshape(-1, objective.shape[-1])
    centre = xp.concatenate([xp.zeros(1, hessian.dtype), objective.model.centre])
    rounding = curvature[:, :1] * (8 * data_resolution(objective) * centre[None, :]) ** 2
    floor = curvature * max(100 * eps, 1e-10) + rounding
    # The sum, not the maximum: a dependence among many columns inflates each of them only a little.
    return floor.ravel() @ variance < 1


class Full(NamedTuple):
    factor: Array
    variance: Array  # of each parameter
    boost: Array  # all rows over those that were measured
    sound: Array

    def apply(self, objective: Objective, vector: Array) -> Array:
        return apply_inverse(self.factor, vector)


def full_curvature(objective: Objective, hessian: Array, rough: bool) -> Full:
    factor = inverse_factor(hessian, objective.identified)
    variance, eps = inverse_diagonal(factor), ROUGH_EPS if rough else objective.eps
    boost = objective.xp.asarray(objective.boost, factor.dtype)
    return Full(factor, variance, boost, is_sound(objective, hessian, variance, eps))


def confirmed(objective: Objective, theta: Array, rough: Full) -> Full:
    """Check a GPU's rough Hessian along its flattest direction, by an exact sum.

    Tensor cores round towards 0, which can give dependent columns a little curvature.
    """
    xp, lengths = objective.xp, rough.variance**0.5
    probe = rough.factor @ np.random.default_rng(0).standard_normal(len(theta)).astype(theta.dtype)
    pull = probe / xp.where(lengths > 0, lengths, 1) ** 2
    flattest = rough.apply(objective, pull)
    along = flattest.reshape(objective.shape)
    exact = objective.sweep(reductions.curvature_along, theta, along)["curvature"]
    exact += objective.l2 @ flattest**2
    return rough._replace(sound=rough.sound & (exact > pull @ flattest / 4))

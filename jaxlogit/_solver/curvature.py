"""The inverse of a full Hessian, and whether it can be trusted."""

from typing import NamedTuple

import numpy as np

from jaxlogit._solver.linalg import apply_inverse, diagonal, inverse_diagonal, inverse_factor
from jaxlogit._solver.objective import Objective
from jaxlogit._xp import Array

FLOAT32_EPS = float(np.finfo(np.float32).eps)

# Columns that differ by less than this fraction of their size count as equal, even in float64.
FINEST_RESOLUTION = 1e-13
FLOOR = (4 * FINEST_RESOLUTION) ** 2  # a ridge of this much of a column's curvature stands for that


def data_resolution(objective: Objective) -> float:
    """The relative size of a difference between columns that may be only their rounding."""
    return max(float(np.finfo(objective.options.dtype).eps), FINEST_RESOLUTION)


def relative_error(objective: Objective, curvature: Array, variance: Array, eps: float) -> Array:
    """The most of a Hessian that may be rounding, in any direction. `curvature` is its diagonal.

    From 1 up, the columns are not clearly independent, and the matrix proves nothing.
    """
    width = objective.shape[-1]
    curvature, centre = curvature.reshape(-1, width), objective.spread(objective.predictor.centre)
    stored = curvature[:, :1] * (8 * data_resolution(objective) * centre[:width]) ** 2
    floor = (curvature * max(100 * eps, 1e-10) + stored * objective.unpenalised[:width]).ravel()
    # The sum, not the maximum: a dependence among many columns inflates each of them only a little.
    return floor @ variance


class Full(NamedTuple):
    factor: Array  # `factor @ factor.T` is the inverse
    variance: Array  # the inverse's diagonal
    diagonal: Array  # the Hessian's own
    error: Array

    @property
    def full_rank(self) -> Array:
        return self.error < 1

    def apply(self, objective: Objective, vector: Array) -> Array:
        return apply_inverse(self.factor, vector)


def full_curvature(objective: Objective, hessian: Array, eps: float, keep: Array = None) -> Full:
    """`eps` is the rounding of the Hessian's sums. Parameters outside `keep` are held still."""
    factor = inverse_factor(hessian, objective.identified if keep is None else keep)
    variance, curvature = inverse_diagonal(factor), diagonal(hessian)
    return Full(factor, variance, curvature, relative_error(objective, curvature, variance, eps))

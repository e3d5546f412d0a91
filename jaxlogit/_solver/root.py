"""A Hessian that is summed in the basis which whitened the last one, and only held as a root.

That keeps its digits where curvature differs between directions by more than the dtype holds.
"""

from typing import NamedTuple

from jaxlogit._designs.choose import Predictor
from jaxlogit._designs.dense import Dense
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import FLOOR
from jaxlogit._solver.linalg import triangular_factors, triangular_inverse
from jaxlogit._solver.objective import Objective
from jaxlogit._solver.rank import refine
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, namespace


class Root(NamedTuple):
    """A Hessian H, plus a floor that stands for the rounding of columns that are never aliased."""

    basis: Array  # upper triangular; `basis @ basis.T` inverts it
    root: Array | None  # the inverse of `basis`, for active sets
    floor: Array
    inflation: Array  # of the matrix that `basis` came from; the steps are exact if it is small

    @staticmethod
    def of(objective: Objective, totals: Totals, basis: Array, scale: Array) -> "Root":
        """From `whitened_sums` in `basis`. `scale`, (d + 1,), is each term's typical size."""
        xp, keep, curvature = objective.xp, objective.identified, totals["diagonal"].ravel()
        size = xp.where(curvature > 0, curvature, objective.per_parameter(scale) ** 2)
        floor = xp.where(objective.unpenalised & ~objective.penalty.kinks(), 0, FLOOR * size)
        rows = xp.sqrt(objective.l2 + floor)[:, None] * basis
        basis, inflation = refine(objective, basis, totals["hessian"] + rows.T @ rows, keep)
        root = None if objective.penalty.smooth else triangular_inverse(basis, keep, left=True)
        return Root(basis, root, floor, inflation)

    def times(self, vector: Array) -> Array:
        assert self.root is not None
        return vector @ self.root.T @ self.root

    def solve(self, objective: Objective, keep: Array, slope: Array, theta: Array) -> Array:
        factor, whitened, _ = self.whiten(objective, keep, slope, theta)
        return factor @ whitened

    def whiten(
        self, objective: Objective, keep: Array, slope: Array, theta: Array
    ) -> tuple[Array, Array, Array]:
        """The basis for the parameters in `keep`, `slope` in it, and where the data are flat.

        Along a direction in which columns differ only by their rounding, the likelihood's slope is
        rounding too. Following it would never end, so there the ridge alone decides.
        """
        xp = objective.xp
        factor = self.basis if self.root is None else triangular_factors(self.root, keep)[1]
        floor, ridge = xp.stack([self.floor, objective.l2]) @ factor**2
        whitened, pull = xp.stack([slope, objective.l2 * theta]) @ factor
        flat = (floor > 1e-8) & (1 - floor - ridge < floor) & ((whitened - pull) ** 2 < 25 * floor)
        return factor, xp.where(flat, pull, whitened), flat


def whitened_sums(block: Block, predictor: Predictor, theta: Array, basis: Array) -> Totals:
    xp, family = namespace(block.y), predictor.family
    design, eta, whitened, weight = whitened_rows(block, predictor, theta, basis)
    roots = (xp.sqrt(weight)[..., None] * whitened).reshape(-1, len(basis))
    residual = predictor.weighted(block, family.loss_and_residual(eta, block.y)[1])
    return reductions.gradient_at(block, predictor, design, eta) | {
        "hessian": roots.T @ roots,
        "diagonal": design.squares(predictor.weighted(block, family.variance(eta))),
        "magnitude": design.map(abs).project(abs(residual)),
        "max_norm": xp.sqrt(xp.where(weight > 0, (whitened**2).sum(axis=-1), 0).max()),
    }


def whitened_rows(
    block: Block, predictor: Predictor, theta: Array, basis: Array
) -> tuple[Dense, Array, Array, Array]:
    """The design, the logits, and the vectors and weights whose outer products sum to H."""
    z = predictor.design(block).dense()
    design = Dense(z[:, 1:])
    eta = predictor.with_offset(block, design.times(theta))
    whitened = predictor.family.contrasts(eta, z @ basis.astype(z.dtype).reshape(*theta.shape, -1))
    return design, eta, whitened, predictor.weighted(block, predictor.family.room(eta))

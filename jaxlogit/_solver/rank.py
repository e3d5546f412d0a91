"""Which columns depend on earlier ones.

A Gram matrix squares the condition number, and cannot tell a year's cube from a duplicate. So the
columns are orthogonalised with one Gram matrix and measured again, until they are orthonormal
(iterated Cholesky QR). That is as sharp as a QR factorisation, and needs only sums over rows.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor, as_design
from jaxlogit._solver.curvature import data_resolution
from jaxlogit._solver.linalg import add_diagonal, diagonal, inverse_diagonal, inverse_factor
from jaxlogit._solver.objective import Objective
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, loop, namespace

_PROBE_ROWS = 1024
_MOST_ROUNDS = 6


def recentred(objective: Objective) -> tuple[Objective, Array]:
    """The objective about a robust centre; and each term's scale."""
    objective = about_medians(objective)
    return objective, typical_sizes(objective)


def typical_sizes(objective: Objective) -> Array:
    """(d + 1,): the geometric mean of the deviations that are not 0.

    It resists outliers, and suits dummies.
    """
    xp, rows = objective.xp, objective.rows
    width = 1 if rows.sparse else objective.shape[-1]
    totals = rows.reduce(_log_deviations, objective.predictor, width=width)
    logs = totals["log"] / xp.maximum(totals["count"], 1)
    return xp.exp(xp.concatenate([xp.zeros(1, logs.dtype), logs]))


def about_medians(objective: Objective) -> Objective:
    """The objective about a centre that outliers and padding cannot move."""
    xp, rows = objective.xp, objective.rows
    if not objective.options.intercept:
        return objective
    probe = rows.sample(max(len(rows.data.y) // _PROBE_ROWS, 1))
    centre = probe.reduce(_medians, width=1 if rows.sparse else objective.shape[-1])["max_median"]
    centre = xp.where(xp.isfinite(centre), centre, 0)
    centre_rows = not rows.sparse or bool(centre.any())
    predictor = dataclasses.replace(objective.predictor, centre=centre, centre_rows=centre_rows)
    return objective.replace(predictor=predictor)


def _medians(block: Block) -> Totals:
    return {"max_median": as_design(block.x, block.y.dtype).medians(block.counted())}


def _log_deviations(block: Block, predictor: Predictor) -> Totals:
    xp, dtype = namespace(block.y), block.y.dtype
    size, counted = predictor.design(block).map(abs), block.counted().astype(dtype)
    rounding = xp.maximum(4 * np.finfo(dtype).eps * abs(predictor.centre), 4 * np.finfo(dtype).tiny)
    deviates = (size.x * (1 / rounding).astype(dtype)[None, :] > 1).astype(dtype)
    logs = size.map(lambda z: xp.log(xp.where(z > 0, z, 1))).x * deviates
    return {"log": counted @ logs, "count": counted @ deviates}


def refine(objective: Objective, basis: Array, gram: Array, keep: Array) -> tuple[Array, Array]:
    """Orthonormalise `basis`, whose Gram matrix is `gram`.

    Also returns the largest variance inflation factor of `gram`. When that is large, the new basis
    is better than the old one, but not yet orthonormal.
    """
    xp, size = objective.xp, diagonal(gram)
    vanished = keep & (size <= 0)
    gram = add_diagonal(gram, vanished.astype(gram.dtype))
    factor = inverse_factor(gram, keep, jitter=(30 + len(keep)) * objective.eps)
    inflation = xp.where(vanished, np.inf, size * inverse_diagonal(factor)).max()
    return basis @ factor, inflation


class _Round(NamedTuple):
    basis: Array
    rounding: Array
    inflation: Array
    number: Array


def aliased_columns(objective: Objective, scale: Array) -> Array:
    """(d,): the unpenalised columns that earlier ones explain, to within the data's rounding."""
    xp, predictor = objective.xp, objective.predictor
    # A column with a bound has values that no others can stand in for.
    loose = objective.free & objective.unpenalised & ~objective.penalty.kinks()
    keep = loose.reshape(-1, len(scale)).any(axis=0)
    centre = xp.concatenate([xp.zeros(1, scale.dtype), abs(predictor.centre)])

    def orthogonalise(last: _Round) -> _Round:
        totals = objective.rows.reduce(_gram, predictor, last.basis, scale, width=len(scale))
        norms = xp.sqrt(diagonal(totals["gram"])) * scale
        rounding = 4 * xp.where(norms > 0, norms, scale) + xp.sqrt(totals["mass"]) * centre
        rounding = xp.where(last.number == 0, data_resolution(objective) * rounding, last.rounding)
        # Each column gets a row of its own, the size of its rounding. What is left of a dependent
        # column lies mostly in those rows, and the matrix always has full rank.
        noise = rounding[:, None] * last.basis
        basis, inflation = refine(objective, last.basis, totals["gram"] + noise.T @ noise, keep)
        return _Round(basis, rounding, inflation, last.number + 1)

    start = xp.diag(xp.where(keep, 1 / scale, 0))
    last = loop(
        lambda last: (last.inflation > 1e-4 / objective.eps) & (last.number < _MOST_ROUNDS),
        orthogonalise,
        _Round(start, scale, scale[0] * np.inf, xp.int32(0)),
    )
    return (((last.rounding[:, None] * last.basis) ** 2).sum(axis=0) > 0.5)[1:]


def _gram(block: Block, predictor: Predictor, basis: Array, scale: Array) -> Totals:
    xp, z = namespace(block.y), predictor.design(block).dense()
    # Rank does not depend on the rows' lengths, so let no row outweigh the others.
    root = xp.where(block.counted(), 1 / (abs(z) / scale[None, :]).max(axis=1), 0).astype(z.dtype)
    rotated = (z * root[:, None]) @ basis.astype(z.dtype)
    return {"gram": rotated.T @ rotated, "mass": root @ root}

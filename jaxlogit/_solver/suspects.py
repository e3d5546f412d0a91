"""The usual reasons for a failed fit, found at the cost of a few sweeps, on the host.

Each function guesses, and then checks its guess on every row. So what it finds is proved, and
what it misses is left to the exact methods of `rank.py` and `separation.py`.
"""

import dataclasses

import numpy as np
from scipy.sparse import issparse

from jaxlogit._designs.choose import Predictor, as_design
from jaxlogit._problem import Target
from jaxlogit._solver.absorbed import AbsorbedNewton, absorbed_factor, absorbed_gram
from jaxlogit._solver.curvature import data_resolution
from jaxlogit._solver.descent import Proposal
from jaxlogit._solver.linalg import add_diagonal, inverse_factor
from jaxlogit._solver.objective import RUNNING, Objective
from jaxlogit._solver.rank import about_medians, aliased_columns, recentred, typical_sizes
from jaxlogit._solver.separation import certify, examine
from jaxlogit._status import Status
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block, Totals, sample_indices
from jaxlogit._xp import Array

_PROBE_ROWS = 1024
_SUSPECT_INFLATION = 1e7
_MOST_ROUNDS = 12
_ROUND_STEPS = 50


def lone_separators(objective: Objective) -> Array:
    """(d,): the columns that separate one class with no help from other columns.

    On one side of its median such a column has only that class, and on the other side never.
    Only signs are counted, so nothing is rounded.
    """
    objective, rows = about_medians(objective), objective.rows
    present, width = np.reshape(objective.present, (-1, 1)), objective.shape[-1]
    down, up = np.isinf(objective.penalty.reach(objective.null))[:, 1:width]
    for stride in max(len(rows.data.y) // _PROBE_ROWS, 1), 1:  # a probe clears most columns
        totals = rows.sample(stride).reduce(_sides, objective.predictor)
        above, below = totals["above"][:, 1:] != 0, totals["below"][:, 1:] != 0
        rises = up & ~below & (above.sum(axis=0) == above)
        falls = down & ~above & (below.sum(axis=0) == below)
        # Of two classes, the first mirrors the second, whose coefficients have the bounds.
        found = ((rises | falls) & present)[int(len(above) == 2) :].any(axis=0)
        if not found.any():
            return found
    # A column that is constant but for its rounding is aliased instead.
    rounding = 100 * data_resolution(objective) * abs(objective.predictor.centre)
    return found & (above | below).any(axis=0) & (objective.column_max()[1:width] > rounding)


def _sides(block: Block, predictor: Predictor) -> Totals:
    """For each class and term, the sum of the deviations on each side of the centre."""
    design = predictor.design(block)
    member = ((predictor.family.class_shares(block.y) > 0) & block.counted()).astype(float)
    return {
        "above": design.map(lambda z: np.maximum(z, 0)).project(member),
        "below": design.map(lambda z: np.minimum(z, 0)).project(member),
    }


def plainly_aliased(objective: Objective, stride: int, levels: slice | None) -> Array:
    """(d,): columns that earlier ones explain in every row, to within that row's rounding.

    A Gram matrix of one row in `stride` suggests the combinations.
    """
    suspects, combinations, empty = _null_vectors(objective.sample(stride), levels)
    aliased = np.zeros(objective.shape[-1], bool)
    if len(suspects):
        totals = objective.rows.reduce(_leftovers, combinations, width=2 * len(suspects))
        aliased[suspects] = totals["max_left"] <= data_resolution(objective)
    if stride > 1 and (~aliased & ~empty)[suspects].any():  # a rare column may be missing
        return plainly_aliased(objective, 1, levels)
    return aliased[1:]


def _null_vectors(objective: Objective, levels: slice | None) -> tuple[Array, Array, Array]:
    """The terms that look dependent; the combination of raw terms that each ends; empty terms."""
    width, centre, rows = objective.shape[-1], objective.predictor.centre, objective.rows
    keep = (objective.free & ~objective.penalty.kinks()).reshape(-1, width).any(axis=0)
    totals = rows.reduce(_gram, objective.predictor, levels, width=1 if rows.sparse else width)
    empty, jitter = totals["squares"] <= 0, (30 + width) * objective.eps
    if levels is None:
        factor = inverse_factor(add_diagonal(totals["gram"], 1.0 * empty), keep, jitter)
    else:
        factor = absorbed_factor(totals, levels, 1.0 * empty, keep, jitter)[0]
    pivots = factor.diagonal()
    suspect = keep & (empty | (totals["squares"] * pivots**2 > _SUSPECT_INFLATION))
    suspects = np.flatnonzero(suspect)
    vectors = factor[:, suspects].T
    vectors = (vectors.toarray() if issparse(vectors) else vectors) / pivots[suspects, None]
    if len(suspects):  # a Gram matrix leaves them only half of their digits
        image = rows.reduce(_gram_times, objective.predictor, vectors, width=len(vectors))["image"]
        vectors = vectors - (image @ factor * ~suspect) @ factor.T
    vectors[:, 0] -= vectors[:, 1:] @ centre
    shares = abs(vectors) * np.sqrt(totals["squares"] / totals["squares"][0] + np.r_[0, centre**2])
    noise = shares < 100 * data_resolution(objective) * shares.max(axis=1, keepdims=True)
    vectors[noise | (np.arange(width) > suspects[:, None])] = 0
    vectors[np.arange(len(suspects)), suspects] = 1
    return suspects, vectors, empty


def _gram(block: Block, predictor: Predictor, levels: slice | None) -> Totals:
    design, counted = predictor.design(block), block.counted().astype(float)
    if levels is not None:
        return absorbed_gram(design, counted, levels) | {"squares": design.squares(counted)}
    gram = design.gram(counted)
    return {"gram": gram, "squares": gram.diagonal()}


def _gram_times(block: Block, predictor: Predictor, vectors: Array) -> Totals:
    design = predictor.design(block)
    return {"image": design.project(design.times(vectors) * block.counted())}


def _leftovers(block: Block, combinations: Array) -> Totals:
    """What is left of each combination, over the size of its terms."""
    design = as_design(block.x, block.y.dtype)
    left = abs(design.times(combinations)) * block.counted()
    size = np.sqrt(design.map(np.square).times(combinations**2))
    return {"max_left": np.where(left == 0, 0, np.where(size < np.inf, left / size, 1)).max(axis=1)}


def separation_on_hard_rows(
    objective: Objective, target: Target, theta: Array, size: int
) -> Array | None:
    """A separating direction, from exact steps on a sample and on the rows that `theta` fits worst.

    A direction that separates those is tried on all rows, and the `size` hardest join the others.
    """
    rows, n = _on_host(objective), len(objective.rows.data.y)
    chosen = np.zeros(n, bool)
    chosen[sample_indices(np, n, n // size)] = True
    robust, scale, direction = about_medians(objective), None, None
    theta = robust.from_caller(objective.to_caller(theta))
    for _ in range(_MOST_ROUNDS):
        guess = (theta if direction is None else direction).reshape(objective.shape)
        margins = np.concatenate(rows.map(_margins, robust.predictor, guess))
        if direction is not None and margins.min() > -1e-6:
            tested = examine(robust, 0 * direction, direction, scale)
            if tested.proven:
                return tested.direction
        chosen[np.argpartition(np.where(chosen, np.inf, margins), size)[:size]] = True
        few = robust.replace(
            rows=dataclasses.replace(rows, data=rows.data.map(lambda a: a[chosen]))
        )
        scale = typical_sizes(few)
        few = few.without(aliased_columns(few, scale))
        outcome, direction = certify(few, target, scale, few.null, _ROUND_STEPS)
        if outcome.status != Status.SEPARATED or 2 * (chosen.sum() + size) > n:
            break
        direction = direction / objective.per_parameter(scale)
    return None


def _on_host(objective: Objective) -> HostStorage:
    assert isinstance(objective.rows, HostStorage)
    return objective.rows


def _margins(block: Block, predictor: Predictor, direction: Array) -> Array:
    """How far `direction` puts each row's label ahead of its nearest rival."""
    family = predictor.family
    shares, change = family.class_shares(block.y), predictor.design(block).times(direction)
    change = family.class_logits(change)
    own = np.where(shares > 0, change, np.inf).min(axis=0)
    if predictor.class_mask is not None:
        change = change + predictor.class_mask
    return np.where(
        block.counted(), own - np.where(shares < 1, change, -np.inf).max(axis=0), np.inf
    )


def separation_of_levels(
    objective: Objective, target: Target, theta: Array, levels: slice
) -> Array | None:
    """The Newton step at `theta`, if it separates. For a plan that absorbs `levels`."""
    rule = AbsorbedNewton(levels)

    def propose(theta: Array) -> Proposal:
        point, totals = rule.evaluate(objective, theta)
        return rule.propose(objective, target, point, point, totals)

    if propose(objective.null).status != RUNNING:  # dependent columns could separate by rounding
        return None
    return _tested(objective, theta, propose(theta).step)


def separation_by_iterate(objective: Objective, theta: Array) -> Array | None:
    """`theta` itself, if it puts every row clearly on its label's side."""
    margins = _on_host(objective).map(_margins, objective.predictor, theta.reshape(objective.shape))
    return _tested(objective, theta, 0 * theta) if np.concatenate(margins).min() > 1 else None


def _tested(objective: Objective, theta: Array, step: Array) -> Array | None:
    robust, scale = recentred(objective)
    theta, step = (robust.from_caller(objective.to_caller(vector)) for vector in (theta, step))
    tested = examine(robust, theta, step, scale)
    return tested.direction if tested.proven else None

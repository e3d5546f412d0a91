"""The proof of convergence for a model with too many terms for a Hessian.

The intercepts, and any stiff columns, are solved exactly. What is left of the gradient is put on
the penalties: a ridge takes up any amount, and for a lasso the residuals are scaled down until it
covers them.
"""

import numpy as np

from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import Full
from jaxlogit._solver.linalg import diagonal, inverse_diagonal, inverse_factor
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.proof import divergence_totals, gradient_rounding, l1_slack, logit_rounding
from jaxlogit._solver.stiff import Stiff, stiff_count, stiffest
from jaxlogit._solver.target import MOST_CHANGE, Proof, Target
from jaxlogit._storage.contract import Block, Totals
from jaxlogit._storage.features import Model
from jaxlogit._xp import Array


def by_penalty(
    objective: Objective, target: Target, point: Point, mean_squares: Array | None = None
) -> Proof:
    """With the terms' `mean_squares`, (d + 1,), it takes two sweeps and seeks no stiff columns."""
    xp, theta = objective.xp, point.theta
    l1 = 0 * theta if objective.l1 is None else objective.l1
    stiff, curvature = Stiff.intercept(objective), None
    if mean_squares is None:
        stiff, curvature = _stiff_terms(objective, theta, l1)
    block, solved, mass = _block_curvature(objective, theta, stiff)
    if curvature is None:
        curvature = (mass[:, None] * mean_squares).ravel()

    def in_block(vector: Array) -> Array:
        return (vector.reshape(len(mass), -1)[:, stiff.terms] @ stiff.basis).ravel()

    step = block.apply(objective, in_block(point.gradient + l1 * xp.sign(theta)))
    step = -stiff.scatter(objective, step.reshape(len(mass), -1) @ stiff.basis.T).ravel()
    totals = objective.sweep(_shifted_gradient, theta, step.reshape(objective.shape))
    gradient = xp.where(objective.free, point.gradient + totals["gradient"].ravel(), 0)
    gradient = xp.where(solved, -l1 * xp.sign(theta) - objective.l2 * step, gradient)
    gradient, solved = _with_reference_class(objective, theta, gradient, solved)

    noise = gradient_rounding(objective, point, curvature)
    inner = (noise.reshape(len(mass), -1)[:, stiff.terms] ** 2 @ stiff.basis**2).ravel()
    rounding = xp.sqrt(inner @ block.variance) + logit_rounding(objective, point, curvature)
    noise = xp.where(solved, 0, noise)
    gap, floor = _penalty_gap(objective, point, l1, gradient, noise)
    rounding += xp.sqrt(2 * floor)

    rows = totals["divergence"] / (1 - xp.minimum(totals["max_change"], MOST_CHANGE))
    distance = xp.sqrt(rows * (1 + block.error) ** 2 + 2 * gap) + rounding
    # A lasso's gap falls only as fast as the gradient, so a fit is far nearer than it shows.
    allowed = target.allowed(point.value, near=((l1 > 0) & (objective.l2 == 0)).any())
    precise = block.full_rank & (rounding < allowed / 2)
    return Proof(distance, totals["max_change"], allowed, precise, safe=xp.asarray(False))


def _stiff_terms(objective: Objective, theta: Array, l1: Array) -> tuple[Stiff, Array]:
    """Every unpenalised column, and the stiffest of those that no L1 penalty holds at 0."""
    width, suspects = objective.shape[-1], len(objective.options.unpenalised_columns)
    count = stiff_count(objective) + (suspects if suspects < width - 1 else 0)
    eligible = (l1[:width] == 0) | ((theta[:width] != 0) & (objective.n_logits == 1))
    return stiffest(objective, theta, count, eligible)


def _block_curvature(objective: Objective, theta: Array, stiff: Stiff) -> tuple[Full, Array, Array]:
    """The stiff terms' Hessian in their basis, the parameters in it, and each class's mass."""
    xp, n_logits, size = objective.xp, objective.n_logits, len(stiff.terms)
    hessian = objective.sweep(_block_hessian, theta, stiff, width=n_logits * size)["hessian"]
    mass = diagonal(hessian)[::size]
    if size > 1:
        ridge = stiff.basis.T * objective.l2[stiff.terms] @ stiff.basis
        hessian = hessian + xp.kron(xp.eye(n_logits, dtype=ridge.dtype), ridge)
    keep = objective.free.reshape(n_logits, -1)[:, stiff.terms] & stiff.keep
    if n_logits > 1:  # only differences between classes matter, so the heaviest keeps still
        keep &= (xp.arange(n_logits) != xp.argmax(mass))[:, None]
    factor = inverse_factor(hessian, keep.ravel())
    variance, curvature = inverse_diagonal(factor), diagonal(hessian)
    block = Full(factor, variance, curvature, 100 * objective.eps * curvature @ variance)
    return block, stiff.scatter(objective, keep).ravel() > 0, mass


def _with_reference_class(
    objective: Objective, theta: Array, gradient: Array, solved: Array
) -> tuple[Array, Array]:
    """The likelihood's gradient sums to 0 over classes, which settles the one that kept still."""
    if objective.n_logits == 1:
        return gradient, solved
    xp, shape = objective.xp, objective.shape
    ridge, gradient, solved = (a.reshape(shape) for a in (objective.l2 * theta, gradient, solved))
    reference = solved.any(axis=0) & ~solved & objective.free.reshape(shape)
    rest = ridge.sum(axis=0) - xp.where(solved, gradient, 0).sum(axis=0)
    return xp.where(reference, rest, gradient).ravel(), (solved | reference).ravel()


def _penalty_gap(
    objective: Objective, point: Point, l1: Array, gradient: Array, noise: Array
) -> tuple[Array, Array]:
    """The penalties' part of the gap, and how much rounding may add. `gradient` has the ridge's."""
    xp, theta, l2 = objective.xp, point.theta, objective.l2
    pull = gradient - l2 * theta  # the likelihood's alone
    lasso, binding = (l1 > 0) & (l2 == 0), abs(pull) + noise > l1
    shrink = xp.where(lasso & binding, xp.maximum(1 - l1 / abs(pull), 0), 0).max()
    gradient = gradient - shrink * pull

    subgradient = xp.clip(l2 * theta - gradient, -l1, l1)
    left = xp.where(lasso, 0, gradient + subgradient)
    gap = l1_slack(l1, theta, subgradient) + xp.where(left == 0, 0, left**2 / (2 * l2))
    floor = xp.where(binding & (l2 > 0), noise**2 / (2 * l2), 0).sum()
    floor += 2 * point.value * xp.where(lasso & binding, noise / l1, 0).max()
    return gap.sum() + shrink * point.value, xp.where(floor >= 0, floor, np.inf)


def _block_hessian(block: Block, model: Model, theta: Array, stiff: Stiff) -> Totals:
    features = model.features(block)
    eta = model.logits(block, features, theta)
    return {"hessian": reductions.hessian_at(block, model, stiff.features(features), eta)}


def _shifted_gradient(block: Block, model: Model, theta: Array, step: Array) -> Totals:
    features = model.features(block)
    eta = model.logits(block, features, theta)
    shift = model.likelihood.response(eta, features.times(step))
    gradient = features.project(model.weighted(block, shift))
    return divergence_totals(block, model, eta, shift) | {"gradient": gradient}

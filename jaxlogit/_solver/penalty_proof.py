"""The proof of convergence for a model with too many terms for a Hessian.

The intercepts, and any stiff columns, are solved exactly. What is left of the gradient is put on
the penalties: a ridge takes up any amount, and for a lasso the residuals are scaled down until it
covers them.
"""

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import Target
from jaxlogit._solver.curvature import Full
from jaxlogit._solver.linalg import diagonal, inverse_diagonal, inverse_factor
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.proof import (
    MOST_CHANGE,
    Proof,
    divergence_totals,
    gradient_rounding,
    logit_rounding,
)
from jaxlogit._solver.stiff import Stiff, stiff_count, stiffest
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array


def by_penalty(
    objective: Objective, target: Target, point: Point, mean_squares: Array | None = None
) -> Proof:
    """With the terms' `mean_squares`, (d + 1,), it takes two sweeps and seeks no stiff columns."""
    xp, theta = objective.xp, point.theta
    left, right = objective.penalty.slopes(theta)
    resting, slope = left < right, xp.where(left < right, 0, right)
    stiff, curvature = Stiff.intercept(objective), None
    if mean_squares is None:
        stiff, curvature = _stiff_terms(objective, theta, resting)
    block, solved, mass = _block_curvature(objective, theta, stiff)
    if curvature is None:
        curvature = (mass[:, None] * mean_squares).ravel()

    def in_block(vector: Array) -> Array:
        return (vector.reshape(len(mass), -1)[:, stiff.terms] @ stiff.basis).ravel()

    step = block.apply(objective, in_block(point.gradient + slope))
    step = -stiff.scatter(objective, step.reshape(len(mass), -1) @ stiff.basis.T).ravel()
    totals = objective.sweep(_shifted_gradient, theta, step.reshape(objective.shape))
    gradient = xp.where(objective.free, point.gradient + totals["gradient"].ravel(), 0)
    gradient = xp.where(solved, -slope - objective.l2 * step, gradient)
    gradient, solved = _with_reference_class(objective, theta, gradient, solved)

    noise = gradient_rounding(objective, point, curvature)
    inner = (noise.reshape(len(mass), -1)[:, stiff.terms] ** 2 @ stiff.basis**2).ravel()
    rounding = xp.sqrt(inner @ block.variance) + logit_rounding(objective, point, curvature)
    noise = xp.where(solved, 0, noise)
    gap, floor = _penalty_gap(objective, point, gradient, noise)
    rounding += xp.sqrt(2 * floor)

    rows = totals["divergence"] / (1 - xp.minimum(totals["max_change"], MOST_CHANGE))
    distance = xp.sqrt(rows * (1 + block.error) ** 2 + 2 * gap) + rounding
    # A lasso's gap falls only as fast as the gradient, so a fit is far nearer than it shows.
    allowed = target.allowed(point.value, near=(~objective.unpenalised & (objective.l2 == 0)).any())
    precise = block.full_rank & (rounding < allowed / 2)
    return Proof(distance, totals["max_change"], allowed, precise, safe=xp.asarray(False))


def _stiff_terms(objective: Objective, theta: Array, resting: Array) -> tuple[Stiff, Array]:
    """Every unpenalised column, and the stiffest of those that rest on no kink."""
    width, suspects = objective.shape[-1], len(objective.options.unpenalised_columns)
    count = stiff_count(objective) + (suspects if suspects < width - 1 else 0)
    held = objective.penalty.kinks() if objective.family.shift_invariant else resting
    return stiffest(objective, theta, count, ~held[:width])


def _block_curvature(objective: Objective, theta: Array, stiff: Stiff) -> tuple[Full, Array, Array]:
    """The stiff terms' Hessian in their basis, the parameters in it, and each class's mass."""
    xp, n_logits, size = objective.xp, objective.n_logits, len(stiff.terms)
    hessian = objective.sweep(_block_hessian, theta, stiff, width=n_logits * size)["hessian"]
    mass = diagonal(hessian)[::size]
    if size > 1:
        ridge = stiff.basis.T * objective.l2[stiff.terms] @ stiff.basis
        hessian = hessian + xp.kron(xp.eye(n_logits, dtype=ridge.dtype), ridge)
    keep = objective.free.reshape(n_logits, -1)[:, stiff.terms] & stiff.keep
    if objective.family.shift_invariant:  # so the heaviest class keeps still
        keep &= (xp.arange(n_logits) != xp.argmax(mass))[:, None]
    factor = inverse_factor(hessian, keep.ravel())
    variance, curvature = inverse_diagonal(factor), diagonal(hessian)
    block = Full(factor, variance, curvature, 100 * objective.eps * curvature @ variance)
    return block, stiff.scatter(objective, keep).ravel() > 0, mass


def _with_reference_class(
    objective: Objective, theta: Array, gradient: Array, solved: Array
) -> tuple[Array, Array]:
    """The likelihood's gradient sums to 0 over classes, which settles the one that kept still."""
    if not objective.family.shift_invariant:
        return gradient, solved
    xp, shape = objective.xp, objective.shape
    ridge, gradient, solved = (a.reshape(shape) for a in (objective.l2 * theta, gradient, solved))
    reference = solved.any(axis=0) & ~solved & objective.free.reshape(shape)
    rest = ridge.sum(axis=0) - xp.where(solved, gradient, 0).sum(axis=0)
    return xp.where(reference, rest, gradient).ravel(), (solved | reference).ravel()


def _penalty_gap(
    objective: Objective, point: Point, gradient: Array, noise: Array
) -> tuple[Array, Array]:
    """The penalties' part of the gap, and how much rounding may add. `gradient` has the ridge's."""
    xp, penalty, theta, l2 = objective.xp, objective.penalty, point.theta, objective.l2
    pull = gradient - l2 * theta  # the likelihood's alone
    # The slopes of the tangents at the penalty's lowest point, and at any wall that holds theta.
    lowest = penalty.confine(0 * theta)
    (left, right), (here_left, here_right) = penalty.slopes(lowest), penalty.slopes(theta)
    low, high = xp.minimum(left, here_left), xp.maximum(right, here_right)
    cover, bare = xp.where(pull > 0, -low, high), penalty.kinks() & (l2 == 0)
    binding = (pull + noise > -low) | (noise - pull > high)
    shrink = xp.where(bare & (abs(pull) > cover), 1 - cover / abs(pull), 0).max()
    gradient = gradient - shrink * pull

    # A wall holds the ridge's pull too.
    held = (here_left < here_right) & (l2 > 0)
    subgradient = xp.clip(l2 * theta - gradient, low, high)
    subgradient = xp.where(held, xp.clip(-gradient, here_left, here_right), subgradient)
    rest, above = xp.where(bare, 0, gradient + subgradient), penalty.confine(theta) - lowest
    slack = above * (xp.where(above > 0, right, xp.where(above < 0, left, 0)) - subgradient)
    gap = xp.maximum(slack, 0) + xp.where(rest == 0, 0, rest**2 / (2 * l2))
    floor = xp.where(binding & (l2 > 0), noise**2 / (2 * l2), 0).sum()
    floor += 2 * point.value * xp.where(bare & binding & (noise > 0), noise / cover, 0).max()
    return gap.sum() + shrink * point.value, xp.where(floor >= 0, floor, np.inf)


def _block_hessian(block: Block, predictor: Predictor, theta: Array, stiff: Stiff) -> Totals:
    design, eta = predictor.at(block, theta)
    return {
        "hessian": predictor.family.hessian(stiff.design(design), eta, predictor.weights(block))
    }


def _shifted_gradient(block: Block, predictor: Predictor, theta: Array, step: Array) -> Totals:
    design, eta = predictor.at(block, theta)
    shift = predictor.family.response(eta, design.times(step))
    gradient = design.project(predictor.weighted(block, shift))
    return divergence_totals(block, predictor, eta, shift) | {"gradient": gradient}

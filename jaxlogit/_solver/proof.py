"""Proofs of convergence from a measured Hessian. `docs/solver.md` derives them.

Any probabilities q that solve the score equations bound the objective's gap: it is at most their
divergence from the fitted probabilities p, plus terms for the penalties. A Newton step supplies
such a q, whichever rows and whichever earlier point its Hessian came from. A poor Hessian makes
the bound loose, but never false.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import Target
from jaxlogit._solver.curvature import Full, full_curvature
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, is_jax, namespace

MOST_CHANGE = 0.5  # that a proof may make to a fitted probability, as a fraction of it
_STALE = 100  # a shortfall beyond which a new Hessian is cheaper than more steps


class Proof(NamedTuple):
    """A point is within `distance` of the optimum, if `change` is at most `MOST_CHANGE`."""

    distance: Array  # with the rounding; not finite if this curvature proves nothing
    change: Array
    allowed: Array
    precise: Array  # false if rounding alone would stand in the way of any better point
    safe: Array  # whether the last step is known to leave saturated rows saturated

    @staticmethod
    def none(like: Array) -> "Proof":
        xp = namespace(like)
        one = xp.ones((), like.dtype)
        return Proof(one * np.inf, one, one, xp.asarray(True), xp.asarray(False))

    @property
    def shortfall(self) -> Array:
        """About how many times too far the point is. At most 1 if the proof holds."""
        xp = namespace(self.distance, self.allowed)
        ratio = xp.maximum(self.distance / self.allowed, self.change / MOST_CHANGE)
        return xp.where(self.precise & (ratio < np.inf), ratio, np.inf)


class Measured(NamedTuple):
    """A Hessian, with the ridge, and where it came from."""

    hessian: Array
    rows: Objective  # all of them, or a sample
    anchor: Array  # the parameters
    eps: float  # the rounding of its sums


def by_hessian(
    objective: Objective,
    target: Target,
    point: Point,
    measured: Measured,
    *,
    proposed: Array,
    curvature: Full | None = None,
    near: Array = False,
) -> Proof:
    """`proposed` is the rule's step, which shows the parameters that rest on kinks."""
    xp, hessian, boost = objective.xp, measured.hessian, measured.rows.boost
    step, pull, keep = 0 * proposed, point.gradient, objective.identified
    if not objective.penalty.smooth:
        keep, step, pull = on_support(objective, point, proposed)
        pull = pull + hessian @ step
    if curvature is None:
        curvature = full_curvature(objective, hessian, measured.eps, keep)
    step = step - curvature.apply(objective, pull)

    noise = gradient_rounding(objective, point, curvature.diagonal)
    slack = 0
    if not objective.penalty.smooth:
        size = xp.sqrt(curvature.diagonal)
        blur = 4 * measured.eps * size * (abs(step) @ size)  # of the product that follows
        slack = kink_gap(objective, point, proposed, point.gradient + hessian @ step, noise, blur)
    divergence, change, move, fall = shifted(measured.rows, point.theta, measured.anchor, step)
    distance = (1 + curvature.error) * gap_as_distance(objective, step, divergence, change, slack)

    allowed = target.allowed(point.value, near)
    logits = logit_rounding(objective, point, curvature.diagonal)
    rounding = xp.sqrt(boost * noise**2 @ curvature.variance) + logits
    precise = curvature.full_rank & (rounding < allowed / 2)
    if near is not False:
        precise &= _flattest(curvature.factor, noise) + logits < target.accuracy / 2
    proof = Proof(distance + rounding, change, allowed, precise, move < 1)
    # Under separation the curvature falls until the slope along it is rounding, and `change` too.
    inflation = (curvature.diagonal * curvature.variance * objective.unpenalised).max()
    fresh = (fall * inflation * max(10 * objective.eps, 1e-12) < 1) & (proof.shortfall < _STALE)
    if objective.in_float32 and objective.options.unpenalised_columns:  # there, far sooner
        moves = measured.rows.column_max() * xp.sqrt(curvature.variance) * objective.unpenalised
        fresh &= fall * rounding * moves.max() < MOST_CHANGE
    return proof._replace(distance=xp.where(fresh, proof.distance, np.inf))


def by_comparison(
    objective: Objective,
    target: Target,
    point: Point,
    curvature: Full,
    change: Array,
    share: Array = 1,
    near: Array = True,
) -> Proof:
    """With no sweep, where the Hessian at `point` is at least `share` times that of `curvature`.

    `change` bounds how far the Newton step at `point` moves any logit.
    """
    xp, whitened = objective.xp, point.gradient @ curvature.factor
    squared = whitened @ whitened / (share * (1 - xp.minimum(change, MOST_CHANGE)))
    distance = (1 + curvature.error) * xp.sqrt(squared)
    noise = gradient_rounding(objective, point, curvature.diagonal)
    rounding = xp.sqrt(noise**2 @ curvature.variance / share)
    rounding += logit_rounding(objective, point, curvature.diagonal)
    precise = curvature.full_rank & (rounding < target.accuracy / 2)
    return Proof(
        distance + rounding, change, target.allowed(point.value, near), precise, change < 1
    )


def gap_as_distance(
    objective: Objective, step: Array, divergence: Array, change: Array, slack: Array
) -> Array:
    xp = objective.xp
    rows = divergence / (1 - xp.minimum(change, MOST_CHANGE))
    return xp.sqrt(rows + objective.l2 @ step**2 + 2 * slack)


def shifted(rows: Objective, theta: Array, anchor: Array, step: Array) -> tuple[Array, ...]:
    """From p to q: the chi-squared divergence, and the largest relative change and logit move.

    Last, the largest factor by which a row's curvature has fallen since `anchor`.
    """
    totals = rows.sweep(_shifted, theta, anchor.reshape(rows.shape), step.reshape(rows.shape))
    largest = (totals[name] for name in ("max_change", "max_move", "max_fall"))
    return totals["divergence"] * rows.boost, *largest


def _shifted(
    block: Block, predictor: Predictor, theta: Array, anchor: Array, step: Array
) -> Totals:
    design, vectors = predictor.design(block), (theta, anchor, step)
    if not all(type(v) is np.ndarray for v in vectors) or is_jax(block.y):
        # In a batch, the anchor's product is shared.
        eta, then, move = map(design.times, vectors)
    else:
        products = design.times(np.reshape(vectors, (-1, theta.shape[-1])))
        eta, then, move = products.reshape(3, *theta.shape[:-1], -1)
    xp, family, counted = namespace(eta), predictor.family, block.counted()
    eta, then = predictor.with_offset(block, eta), predictor.with_offset(block, then)
    before = family.room(then)
    return divergence_totals(block, predictor, eta, family.response(then, move)) | {
        "max_move": (abs(move) * counted).max(),
        "max_fall": xp.where((before > 0) & counted, before / family.room(eta), 0).max(),
    }


def divergence_totals(block: Block, predictor: Predictor, eta: Array, shift: Array) -> Totals:
    """Of `q = p + shift`. A shift of 0 costs nothing, even where p has underflowed."""
    xp, moved = namespace(eta), (shift != 0) & block.counted()
    relative = xp.where(moved, shift / predictor.family.room(eta), 0)
    return {
        "divergence": predictor.weighted(block, relative * shift).sum(),
        "max_change": abs(relative).max(),
    }


def on_support(objective: Objective, point: Point, proposed: Array) -> tuple[Array, Array, Array]:
    """What a step leaves off the kinks; the part of it that lands on them; and the slope."""
    xp, (left, right) = objective.xp, objective.penalty.slopes(point.theta + proposed)
    slope = point.gradient + xp.where(left < right, 0, right)
    return objective.identified & (left == right), xp.where(left < right, proposed, 0), slope


def kink_gap(
    objective: Objective,
    point: Point,
    proposed: Array,
    gradient: Array,
    noise: Array,
    blur: Array = 0,
) -> Array:
    """The part of the gap from penalties with kinks. `gradient` is that at q, with the ridge's.

    It is infinite if q pulls a parameter off its kink, and no ridge takes up the excess.
    """
    xp, (left, right) = objective.xp, objective.penalty.slopes(point.theta + proposed)
    # Duplicate columns tie exactly. Only float64 has the digits to let such a tie pass.
    margin = blur + (noise if objective.in_float32 else -tie_tolerance(objective, noise))
    excess = xp.maximum(xp.maximum(left + gradient, -gradient - right) + margin, 0)
    excess = xp.where((left < right) & objective.free, excess, 0)
    absorbed = xp.where(excess > 0, excess**2 / (2 * objective.l2) + excess * abs(proposed), 0)
    tangent = xp.clip(-gradient, left, right) * proposed
    return (abs(tangent - objective.penalty.change(point.theta, proposed)) + absorbed).sum()


def tie_tolerance(objective: Objective, noise: Array) -> Array:
    """By how much the gradient on a kink may pass the penalty's slope through rounding alone.

    In a tie, it is a sum of other gradients: those of the other classes, or the other levels.
    """
    over_classes = noise.reshape(objective.n_logits, -1).sum(axis=0)
    return (
        30 * objective.per_parameter(over_classes)
        + 1e3 * objective.eps * objective.penalty.steepness
    )


def gradient_rounding(objective: Objective, point: Point, curvature: Array) -> Array:
    """For each entry: one rounding of the sum of its terms' sizes.

    That sum is estimated from the Hessian's diagonal, `curvature`. No residual exceeds the loss.
    """
    xp, predictor = objective.xp, objective.predictor
    if not predictor.centre_rows:
        mass = xp.repeat(curvature[:: objective.shape[-1]], objective.shape[-1])
        curvature = curvature + mass * objective.spread(predictor.uncentred) ** 2
    scale = len(objective.rows.data.y) * xp.minimum(abs(point.value), 1)
    return objective.eps * xp.sqrt(scale) * xp.sqrt(curvature) * objective.free


def logit_rounding(objective: Objective, point: Point, curvature: Array) -> Array:
    """How far the rounding of the logits moves the optimum. Large terms may cancel in them."""
    return objective.eps * objective.xp.sqrt(point.theta**2 @ curvature)


def _flattest(factor: Array, noise: Array) -> Array:
    """About the most that the gradient's `noise` moves any one parameter, in standard errors."""
    vector = np.random.default_rng(0).standard_normal(len(noise)).astype(noise.dtype)
    for _ in range(3):
        vector = (noise**2 * (factor @ vector)) @ factor
        size = abs(vector).max()
        vector = vector / (size + np.finfo(noise.dtype).tiny)
    return size**0.5

"""The last resort: exact Newton steps, for problems too ill-conditioned for a Gram matrix."""

from typing import NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import NEAR, Target, promised_accuracy
from jaxlogit._solver import reductions
from jaxlogit._solver.active_set import proximal_step
from jaxlogit._solver.descent import Proposal, decrement, slope_along
from jaxlogit._solver.kinks import steepest
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.proof import (
    MOST_CHANGE,
    Proof,
    gap_as_distance,
    gradient_rounding,
    kink_gap,
    logit_rounding,
    on_support,
    shifted,
    tie_tolerance,
)
from jaxlogit._solver.root import Root, whitened_rows, whitened_sums
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, if_needed, loop, namespace

_REFINEMENTS = 4
_MOST_TRIALS, _LONGEST = 30, 8
_FLAT = 0.1  # a slope along a step, over that at its start


class Exact(NamedTuple):
    scale: Array  # (d + 1,): each term's typical size
    basis: Array
    proof: Proof

    @staticmethod
    def start(objective: Objective, scale: Array) -> "Exact":
        xp = objective.xp
        lengths = xp.where(objective.identified, 1 / objective.per_parameter(scale), 0)
        return Exact(scale, xp.diag(lengths), Proof.none(scale))

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Totals]:
        width = 2 * objective.n_logits * len(theta)
        totals = objective.sweep(whitened_sums, theta, self.basis, width=width)
        if objective.family.shift_invariant:
            # The classes' gradients sum to 0. Their rounding must not favour a shift of all.
            gradient, size = totals["gradient"], totals["magnitude"]
            largest = objective.xp.arange(len(size))[:, None] == size.argmax(axis=0)
            totals = totals | {"gradient": gradient - largest * gradient.sum(axis=0)}
        return objective.point(theta, totals), totals

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Totals
    ) -> Proposal:
        hessian = Root.of(objective, extra, self.basis, self.scale)
        proposal = self.propose_from(objective, target, point, extra, hessian)
        return searched(objective, point, proposal, _LONGEST)

    def propose_from(
        self, objective: Objective, target: Target, point: Point, totals: Totals, hessian: Root
    ) -> Proposal:
        xp, keep = objective.xp, objective.identified
        if objective.penalty.smooth:
            step = -hessian.solve(objective, keep, point.gradient, point.theta)
        else:
            # A root of dependent columns has few digits, so let no zero enter on a part of the
            # slope that small. It would leave again, and enter again.
            size = xp.sqrt(totals["diagonal"].ravel())
            slope = steepest(objective, point.theta, point.gradient)
            tie = 1e-2 * size * xp.where(keep & (size > 0), abs(slope) / size, 0).max()
            tie += tie_tolerance(objective, _tie_noise(objective, point, totals)) / 2
            step, _ = proximal_step(objective, point, hessian, keep, tie)

        # Rounding shows in the decrement itself, so a small one also vouches for the digits.
        distance = decrement(objective, point, step)
        enough = max(target.accuracy, promised_accuracy(objective.options.dtype)) / 2
        close = (hessian.inflation < objective.eps**-0.4) & (distance <= enough)
        proof = if_needed(
            close,
            lambda: _prove(objective, target, point, totals, hessian, step),
            Proof.none(distance),
        )
        # The Hessian changes along a step by at most the fraction that the probabilities do.
        # Chasing the last digits would let rounding choose among the kinks.
        tol = target.tol if objective.penalty.smooth else max(target.tol, target.accuracy / 100)
        remaining = xp.maximum(proof.shortfall, distance * proof.change / tol)
        # The last digits are an aim and no promise, so a proof that has stopped improving will do.
        stuck = (proof.distance > self.proof.distance / 2) | (
            slope_along(objective, point, step) >= 0
        )
        remaining = xp.where(stuck & (proof.distance < target.accuracy), proof.shortfall, remaining)

        # A weak ridge can ask to move rows that are far beyond saturation, for a gain too small for
        # any line search to see. Prove the point without those rows, and stay there.
        stalled = (
            close & (proof.change > MOST_CHANGE) & (distance**2 < 1e3 * objective.eps * point.value)
        )
        change = if_needed(
            stalled, lambda: _felt_change(objective, point, step, hessian), proof.change
        )
        stay = stalled & (proof._replace(change=change).shortfall <= 1)
        proof = proof._replace(change=xp.where(stay, change, proof.change))
        rule = Exact(self.scale, hessian.basis, proof)
        return Proposal(rule, xp.where(stay, 0, step), xp.where(stay, 0, remaining))


class _Bracket(NamedTuple):
    low: Array
    high: Array
    trial: Array
    found: Array
    rounds: Array


def searched(objective: Objective, point: Point, proposal: Proposal, most: Array) -> Proposal:
    """Scale a step, by at most `most`, to where the objective is about least along it.

    The Hessian does not see saturated rows, so a step may run into them as into a wall. One that
    stops at the wall feels them from then on. One that is only cut short meets them again.
    """
    xp, step = objective.xp, proposal.step
    if not objective.penalty.smooth:
        return proposal
    descent = -point.gradient @ step
    longest = xp.minimum(4 * point.value / descent, most)  # a loss cannot fall below 0

    def narrow(last: _Bracket) -> _Bracket:
        slope = objective.evaluate(point.theta + last.trial * step).gradient @ step / descent
        found = (slope < _FLAT) & ((slope > -_FLAT) | (last.trial == longest))
        low = xp.where(found | (slope < 0), last.trial, last.low)
        high = xp.where(slope < 0, last.high, last.trial)
        trial = xp.where(low > 0, (low * high) ** 0.5, high / 16)
        trial = xp.where(high < np.inf, trial, xp.minimum(2 * low, longest))
        return _Bracket(low, high, trial, found, last.rounds + 1)

    needless = (proposal.remaining <= 1) | (proposal.status != RUNNING)
    needless |= ~(descent > 1e3 * objective.eps * point.value)
    first, zero = xp.minimum(longest, 1), xp.zeros_like(descent)
    length = loop(
        lambda last: ~last.found & (last.rounds < _MOST_TRIALS),
        narrow,
        _Bracket(zero, zero + np.inf, first, needless, xp.int32(0)),
    ).low
    return proposal._replace(step=step * xp.where(length > 0, length, 1))


def _prove(
    objective: Objective,
    target: Target,
    point: Point,
    totals: Totals,
    hessian: Root,
    proposed: Array,
) -> Proof:
    xp, theta, noise = objective.xp, point.theta, objective.eps * totals["magnitude"].ravel()
    if objective.penalty.smooth:
        factor, whitened, flat = hessian.whiten(
            objective, objective.identified, point.gradient, theta
        )
        step, slack = -factor @ whitened, 0
    else:
        keep, step, pull = on_support(objective, point, proposed)

        def refined(last: tuple[Array, ...]) -> tuple[Array, ...]:
            """Ties among the zeros need more digits than the root has, so take true products."""
            step, image, _, _, rounds = last
            factor, whitened, flat = hessian.whiten(objective, keep, pull + image, theta + step)
            step = step - factor @ whitened
            image = objective.sweep(reductions.hessian_times, theta, step.reshape(objective.shape))
            return step, image["product"].ravel() + objective.l2 * step, factor, flat, rounds + 1

        start = step, hessian.times(step), hessian.basis, keep, xp.int32(0)
        step, image, factor, flat, _ = loop(lambda last: last[-1] < _REFINEMENTS, refined, start)
        slack = kink_gap(
            objective, point, proposed, point.gradient + image, _tie_noise(objective, point, totals)
        )
    divergence, change, move, _ = shifted(objective, theta, theta, step)
    rounding = xp.sqrt(xp.where(flat, 0, noise**2 @ factor**2).sum())
    rounding += logit_rounding(objective, point, totals["diagonal"].ravel())
    distance = gap_as_distance(objective, step, divergence, change, slack) + rounding
    # Only rounding may keep it merely near. The step is short, so it would not close a real gap.
    near = objective.penalty.smooth | (distance < 2 * target.accuracy + 10 * rounding)
    return Proof(distance, change, target.allowed(point.value, near), rounding < NEAR, move < 1)


def _tie_noise(objective: Objective, point: Point, totals: Totals) -> Array:
    usual = gradient_rounding(objective, point, totals["diagonal"].ravel())
    return objective.xp.maximum(usual, objective.eps * totals["magnitude"].ravel())


def _felt_change(objective: Objective, point: Point, step: Array, hessian: Root) -> Array:
    """`Proof.change`, but for the rows that together hold under a millionth of any curvature."""
    least = 1e-6 / (len(objective.rows.data.y) * objective.n_logits)
    arguments = (
        step.reshape(objective.shape),
        hessian.basis,
        objective.xp.asarray(least, step.dtype),
    )
    width = 2 * objective.n_logits * len(step)
    return objective.sweep(_largest_change, point.theta, *arguments, width=width)["max_change"]


def _largest_change(
    block: Block, predictor: Predictor, theta: Array, step: Array, basis: Array, least: Array
) -> Totals:
    xp, family = namespace(block.y), predictor.family
    design, eta, whitened, weight = whitened_rows(block, predictor, theta, basis)
    change = abs(family.response(eta, design.times(step))) / family.room(eta)
    return {"max_change": xp.where(weight * (whitened**2).sum(axis=-1) > least, change, 0).max()}

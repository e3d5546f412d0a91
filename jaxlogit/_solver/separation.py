"""Exact Newton steps that prove either an optimum or separation.

If an exact Newton step shifts no row's logits by 1 or more against a label that the row lacks, the
linearised probabilities stay positive and solve the score equations, so an optimum exists
(Stiemke's lemma). If a direction turns no row away from its label and some rows towards theirs,
none does.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._designs.dense import Dense
from jaxlogit._families.softmax import softmax
from jaxlogit._problem import Target
from jaxlogit._solver.descent import Outcome, Proposal, decrement, descend, own_proof
from jaxlogit._solver.exact import Exact, searched
from jaxlogit._solver.linalg import inverse_diagonal
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.proof import Proof
from jaxlogit._solver.root import Root
from jaxlogit._status import Status
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, if_needed, namespace

_MOST_BLIND_STEPS = 50


def certify(
    objective: Objective, target: Target, scale: Array, theta: Array, budget: Array
) -> tuple[Outcome, Array]:
    """The end of a descent from `theta`, and `CertifiedNewton.suspect`."""
    xp = objective.xp
    rule = CertifiedNewton(Exact.start(objective, scale), xp.zeros_like(theta), xp.int32(0))
    outcome, rule = descend(objective, target, rule, own_proof, theta, budget)
    return outcome, rule.suspect


class CertifiedNewton(NamedTuple):
    exact: Exact
    # The last direction that separated to within a generous rounding, or 0. It becomes the verdict
    # only if no optimum can be found either.
    suspect: Array
    blind: Array  # steps that gained nothing, and that rounding may have steered

    @property
    def proof(self) -> Proof:
        return self.exact.proof

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Totals]:
        return self.exact.evaluate(objective, theta)

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Totals
    ) -> Proposal:
        xp, eps, before = objective.xp, objective.eps, self.exact.basis
        hessian = Root.of(objective, extra, before, self.exact.scale)
        exact, step, remaining, _ = self.exact.propose_from(
            objective, target, point, extra, hessian
        )

        margins = examine(objective, point.theta, step, self.exact.scale)
        idle = decrement(objective, point, step) ** 2 < 1e3 * eps * point.value
        matters = (margins.shift < 0.5) | (idle & ~self.suspect.any())
        blur = _blur(objective, point.theta, extra, before, hessian.basis, matters)
        exists = (hessian.inflation < 1e-4 / eps) & (margins.shift + blur < 0.5)
        exists |= ~objective.unpenalised[1 : objective.shape[-1]].any()
        blind = self.blind + (idle & ~exists & (blur > 0.5)).astype(np.int32)
        hopeful = exists | xp.where(self.suspect.any(), blur < 30, blind < _MOST_BLIND_STEPS)
        status = xp.where(hopeful, RUNNING, Status.NOT_CONVERGED)
        status = xp.where(margins.proven & ~exists, Status.SEPARATED, status)
        suspect = xp.where(margins.likely, margins.direction, self.suspect)
        rule = CertifiedNewton(exact, xp.where(exists, 0, suspect), blind)  # type: ignore[arg-type]
        proposal = Proposal(rule, step, xp.where(exists, remaining, np.inf), status)
        # A longer step could leap over the curvatures at which separation shows.
        return searched(objective, point, proposal, most=1)


def _blur(
    objective: Objective, theta: Array, totals: Totals, before: Array, basis: Array, matters: Array
) -> Array:
    """How far the gradient's rounding alone could move a logit."""
    xp, noise = objective.xp, objective.eps * totals["magnitude"].ravel()
    growth = xp.sqrt((basis * basis).sum(axis=0) / (before * before).sum(axis=0))
    longest = totals["max_norm"] * xp.where(objective.identified, growth, 0).max()
    bound = xp.sqrt(noise**2 @ inverse_diagonal(basis)) * longest

    def row_by_row() -> Array:
        """Dearer, but it sees that a nearly separated level is spared the other rows' rounding."""
        responses = basis @ (basis.T * noise)
        width = 2 * objective.n_logits * len(theta)
        return objective.sweep(_longest_move, theta, responses, width=width)["max_move"]

    return if_needed(matters & (bound > 0.1), row_by_row, bound)


def _longest_move(block: Block, predictor: Predictor, theta: Array, responses: Array) -> Totals:
    xp, z = namespace(block.y), predictor.design(block).dense()
    eta = predictor.with_offset(block, Dense(z[:, 1:]).times(theta))
    moves = z @ responses.astype(z.dtype).reshape(*theta.shape, -1)
    felt = predictor.weighted(block, predictor.family.variance(eta)) > 0
    return {"max_move": 2 * xp.sqrt(xp.where(felt, (moves**2).sum(axis=-1), 0).max())}


class Margins(NamedTuple):
    shift: Array  # the most that the step moves a row's logits against a label that it lacks
    direction: Array  # the nearer to separating of the step and theta itself, in units of scale
    likely: Array
    proven: Array


def examine(objective: Objective, theta: Array, step: Array, scale: Array) -> Margins:
    xp, scales = objective.xp, objective.per_parameter(scale)
    # A coefficient cannot run away against a penalty, or through a wall.
    directions, (down, up) = xp.stack([step, theta]), xp.isinf(objective.penalty.reach(theta))
    directions = xp.where(objective.unpenalised & xp.where(directions < 0, down, up), directions, 0)
    lengths = abs(directions * scales[None, :]).max(axis=1, keepdims=True)
    directions = directions / xp.where(lengths > 0, lengths, 1)
    stacked = xp.concatenate([step[None], directions]).reshape(3, *objective.shape)
    width = 6 * objective.n_logits + (0 if objective.rows.sparse else len(scale))
    totals = objective.sweep(_margins, theta, stacked, scale, width=width)

    gain, violation = totals["max_gain"], totals["max_violation"]
    likely = (violation < objective.eps**0.55) & (gain > 100 * violation)
    proven = (violation < objective.eps**0.8) & (gain > 1e4 * violation)
    best = xp.argmin(xp.where(likely, violation, np.inf))
    return Margins(totals["max_shift"], directions[best] * scales, likely.any(), proven.any())


def _margins(
    block: Block, predictor: Predictor, theta: Array, moves: Array, scale: Array
) -> Totals:
    """`moves` stacks the Newton step and the directions to test."""
    xp, family = namespace(block.y), predictor.family
    design, eta = predictor.at(block, theta)
    eta = family.class_logits(eta)
    shares, counted = family.class_shares(block.y), block.counted()
    step, *directions = (family.class_logits(design.times(move)) for move in moves)

    def largest(values: Array) -> Array:
        return xp.where(eta > -np.inf, values, -np.inf).max(axis=0)

    # A probability that has underflowed adds nothing to the sums, so the proof stands without it.
    lacking = (shares < 1) & (softmax(eta) > 0) & counted[None, :]
    shift = xp.where(lacking, largest(step)[None, :] - step, 0).max()

    # Judged on each row's own size: against the largest gain, one outlier would look separated.
    weight = xp.where(counted, 1 / design.map(abs).times(1 / scale), 0)
    gains, violations = [], []
    for change in directions:
        own = xp.where(shares > 0, change, np.inf).min(axis=0)
        own = xp.where(own < np.inf, own, 0)
        gains.append((weight * (own + largest(-change))).max())
        violations.append((weight * (largest(change) - own)).max())
    return {"max_shift": shift, "max_gain": xp.stack(gains), "max_violation": xp.stack(violations)}

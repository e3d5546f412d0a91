"""The quick step rules: Newton, quasi-Newton and proximal steps.

None of them can diagnose a problem. Each gives up where its curvature is in doubt.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit._problem import Target
from jaxlogit._solver.active_set import Gram, proximal_step
from jaxlogit._solver.curvature import Full, full_curvature
from jaxlogit._solver.descent import IMPRECISE, Proposal, decrement
from jaxlogit._solver.factored import Factored
from jaxlogit._solver.forecast import Forecast
from jaxlogit._solver.kinks import (
    into_orthant,
    movable_parameters,
    steepest,
    stop_at_kinks,
    to_medians,
)
from jaxlogit._solver.linalg import diagonal
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.proof import MOST_CHANGE, Proof, by_comparison
from jaxlogit._solver.stiff import Deflated
from jaxlogit._xp import Array, choose

_MEMORY = 12
_RESCALE = 3  # steps: a factored curvature can cost as much to apply as a sweep
_MARGIN = 1.2  # a proof finds a little more distance than the steps do


class Newton(NamedTuple):
    """The exact Hessian at every step."""

    column_max: Array  # see `Objective.column_max`
    proof: Proof

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Array]:
        return objective.evaluate_with_hessian(theta)

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Array
    ) -> Proposal:
        xp = objective.xp
        if not objective.penalty.smooth:
            step, remaining = _proximal(objective, target, point, Gram(extra, objective.eps))
            return Proposal(self, step, remaining)

        curvature = full_curvature(objective, extra, objective.eps)
        step = -curvature.apply(objective, point.gradient)
        distance = decrement(objective, point, step)
        # The Hessian changes along a step by at most the fraction that the logits move.
        change = abs(step) @ self.column_max
        remaining = xp.maximum(distance * change / target.tol, change / MOST_CHANGE)
        remaining = xp.maximum(remaining, 2 * distance / target.allowed(point.value, near=True))
        proof = choose(
            remaining <= 1,
            lambda: by_comparison(objective, target, point, curvature, change),
            lambda: self.proof,
        )
        step = step * _stretch(objective, point, distance)
        return Proposal(
            Newton(self.column_max, proof), step, remaining, _status(objective, curvature)
        )


def _stretch(objective: Objective, point: Point, distance: Array) -> Array:
    """The first step from the null model falls short. For two Gaussian classes, it is 1 - R^2 of
    the way to the optimum, and the squared decrement is R^2 times the number of rows.
    """
    if objective.family.shift_invariant:
        return 1
    xp, r_squared = objective.xp, distance**2 / len(objective.rows.data.y)
    # With a rare label, that step already overshoots.
    first = (point.theta == objective.null).all() & (objective.rarest_share > 0.2)
    return xp.where(first, 1 / (1 - xp.minimum(r_squared, 0.6)), 1)


class Memory(NamedTuple):
    """The last few moves and gradient changes of L-BFGS, in compact form and in a ring."""

    moves: Array
    changes: Array
    inverse: Array  # of `moves @ changes.T`, without the products of a move and an earlier change
    products: Array  # the diagonal of that matrix
    oldest: Array  # which row

    def remember(self, objective: Objective, move: Array, change: Array) -> "Memory":
        xp, product = objective.xp, move @ change
        new = xp.arange(_MEMORY) == self.oldest
        kept = xp.where(new[:, None] | new[None, :], 0, self.inverse)
        column = xp.where(new, 1, -kept @ (self.moves @ change)) / product

        def with_row(rows: Array, row: Array) -> Array:
            if type(row) is not np.ndarray:
                return xp.where(new[:, None], row[None, :], rows)
            rows[self.oldest] = row  # on the host, a copy would cost more than a sparse sweep
            return rows

        return Memory(
            with_row(self.moves, move),
            with_row(self.changes, change),
            xp.where(new[None, :], column[:, None], kept),
            xp.where(new, product, self.products),
            (self.oldest + 1) % _MEMORY,
        )


class QuasiNewton(NamedTuple):
    """L-BFGS on top of a measured curvature. Where the penalty has kinks, it is OWL-QN."""

    curvature: Full | Factored | Deflated
    memory: Memory
    scale: Array
    forecast: Forecast | None

    @staticmethod
    def start(
        objective: Objective,
        curvature: Full | Factored | Deflated,
        forecast: Forecast | None = None,
    ) -> "QuasiNewton":
        xp, size, dtype = objective.xp, len(objective.null), objective.null.dtype
        shapes = (_MEMORY, size), (_MEMORY, size), (_MEMORY, _MEMORY), _MEMORY
        memory = Memory._make([*(xp.zeros(shape, dtype) for shape in shapes), xp.int32(0)])
        return QuasiNewton(curvature, memory, xp.ones((), dtype), forecast)

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, None]:
        return objective.evaluate(theta), None

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: None
    ) -> Proposal:
        xp, slope = objective.xp, steepest(objective, point.theta, point.gradient)

        curvature, movable = self.curvature, None
        if not objective.penalty.smooth and not isinstance(curvature, Full):
            movable = movable_parameters(objective, point.theta, slope)
            curvature = curvature.restricted(objective, movable)

        def active(vector: Array) -> Array:
            return vector if movable is None else xp.where(movable, vector, 0)

        move, change = point.theta - last.theta, active(point.gradient - last.gradient)

        def learn() -> tuple[Memory, Array]:
            scale = choose(
                isinstance(curvature, Full) | (self.memory.oldest % _RESCALE == 0),
                lambda: move @ change / (change @ curvature.apply(objective, change)),
                lambda: self.scale,
            )
            return self.memory.remember(objective, move, change), scale

        memory, scale = choose(move @ change > 0, learn, lambda: (self.memory, self.scale))
        first = memory.inverse @ (memory.moves @ slope)
        step = scale * curvature.apply(objective, active(slope - first @ memory.changes))
        second = (memory.products * first - memory.changes @ active(step)) @ memory.inverse
        step = -active(step + second @ memory.moves)
        if not isinstance(curvature, Full) and movable is not None:
            step = into_orthant(objective, curvature, point.theta, slope, step, movable)

        forecast, remaining = self._remaining(
            objective, target, point, step, abs(step @ slope) ** 0.5
        )
        rule = QuasiNewton(self.curvature, memory, scale, forecast)
        return Proposal(rule, step, remaining, _status(objective, self.curvature))

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        return to_medians(objective, theta, stop_at_kinks(objective, theta, step))

    def _remaining(
        self, objective: Objective, target: Target, point: Point, step: Array, distance: Array
    ) -> tuple[Forecast | None, Array]:
        xp, curvature, forecast = objective.xp, self.curvature, self.forecast
        allowed = target.allowed(point.value)
        if not isinstance(curvature, Full):
            # These hide flat directions, so a short step says little. But wait for none that is
            # shorter than the gradient's rounding: the proof will say whether digits are lacking.
            floor = objective.eps * (20 * len(step) ** 0.5 + 4 * len(objective.rows.data.y) ** 0.5)
            floor = floor * xp.minimum(abs(point.value), 1) ** 0.5
            remaining = distance / xp.maximum(allowed / _looseness(objective), floor)
            if objective.penalty.smooth:
                guess = choose(
                    distance < 3 * allowed,  # it is the longer of the two
                    lambda: curvature.ridge_distance(objective, point.gradient),
                    lambda: np.inf,
                )
                remaining = xp.minimum(remaining, _MARGIN * guess / allowed)
            return None, remaining
        if forecast is None:
            return None, xp.maximum(_MARGIN * distance / allowed, distance / target.tol)
        forecast, error = forecast.after(objective, curvature, step, distance)
        remaining = forecast.looseness * distance / target.allowed(point.value, forecast.usable)
        return forecast, xp.maximum(remaining, error / target.tol)


def _looseness(objective: Objective) -> float:
    """A first guess at a proof's distance over a factored curvature's. The proof corrects it."""
    return 1e3 if objective.penalty.smooth else 300


class Proximal(NamedTuple):
    """Active-set steps on a measured Hessian, which BFGS updates keep current."""

    hessian: Array
    eps: Array  # the rounding of its sums

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, None]:
        return objective.evaluate(theta), None

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: None
    ) -> Proposal:
        xp = objective.xp
        move, change = point.theta - last.theta, point.gradient - last.gradient
        expected = self.hessian @ move

        def learn() -> Array:
            pair = xp.stack([change, expected])
            signs = xp.stack([1 / (move @ change), -1 / (move @ expected)])
            updated = pair.T @ (signs[:, None] * pair)
            updated += self.hessian  # in place on the host
            return updated

        informative = (move @ change > 1e-3 * (move @ expected)) & (move @ expected > 0)
        hessian = choose(informative, learn, lambda: self.hessian)
        step, remaining = _proximal(objective, target, point, Gram(hessian, self.eps))
        return Proposal(Proximal(hessian, self.eps), step, remaining)


def _proximal(
    objective: Objective, target: Target, point: Point, hessian: Gram
) -> tuple[Array, Array]:
    """A proximal step, and what remains."""
    xp, movable = objective.xp, objective.identified & (diagonal(hessian.matrix) > 0)
    step, found = proximal_step(objective, point, hessian, movable)
    distance = decrement(objective, point, step)
    remaining = xp.maximum(
        _MARGIN * distance / target.allowed(point.value), 1e-3 * distance / target.tol
    )
    return step, xp.where(found, remaining, np.inf)


def _status(objective: Objective, curvature: Full | Factored | Deflated) -> Array:
    return objective.xp.where(curvature.full_rank, RUNNING, IMPRECISE)

"""The optimistic guides: Newton, quasi-Newton and proximal steps.

None of them can diagnose a problem. Each converges only on clear evidence, and otherwise gives up.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit._solver.curvature import ROUGH_EPS, Full, full_curvature
from jaxlogit._solver.descent import Advice, decrement, verdict
from jaxlogit._solver.factored import Factored
from jaxlogit._solver.lasso import proximal_step, steepest, stop_at_zero
from jaxlogit._solver.objective import RUNNING, Objective, Point
from jaxlogit._solver.orthant import into_orthant, movable_parameters, to_medians
from jaxlogit._solver.stopping import SMALL_MOVE, Progress, Target, Trust, largest_share
from jaxlogit._status import Status
from jaxlogit._xp import Array, choose

_MEMORY = 12


class Newton(NamedTuple):
    """The exact Hessian at every step."""

    target: Target

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, Array]:
        return objective.evaluate_with_hessian(theta)

    def advise(self, objective: Objective, last: Point, point: Point, extra: Array) -> Advice:
        if objective.l1 is None:
            curvature = full_curvature(objective, extra, rough=False)
            step, sound, exact = -curvature.apply(objective, point.gradient), curvature.sound, True
        else:
            (step, exact), sound = proximal_step(objective, point, extra, objective.eps), np.True_
        # The Hessian changes along a step by at most the fraction that the logits move.
        move = self.target.move(step)
        distance = decrement(objective, point, step)
        error = move if objective.l1 is None else objective.xp.maximum(move, 1e-3)
        converged = exact & (move < SMALL_MOVE) & (distance * error <= self.target.tol)
        if objective.l1 is None and objective.n_logits == 1:
            step = step * _stretch(objective, point, distance)
        return Advice(self, step, verdict(objective, converged, sound))

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        return step


def _stretch(objective: Objective, point: Point, distance: Array) -> Array:
    """The first step from the null model falls short. For two Gaussian classes, it is 1 - R^2 of
    the way to the optimum, and the squared decrement is R^2 times the number of rows.
    """
    xp, r_squared = objective.xp, distance**2 / len(objective.rows.data.y)
    # With a rare label, that step already overshoots.
    first = (point.theta == objective.null).all() & (objective.rarest_share > 0.2)
    return xp.where(first, 1 / (1 - xp.minimum(r_squared, 0.6)), 1)


class Memory(NamedTuple):
    """The last few moves and gradient changes of L-BFGS, oldest first, in compact form."""

    moves: Array
    changes: Array
    inverse: Array  # of the upper triangle of `moves @ changes.T`
    products: Array  # the diagonal of that matrix

    def remember(self, objective: Objective, move: Array, change: Array) -> "Memory":
        xp, product = objective.xp, move @ change
        kept = self.inverse[1:, 1:]
        column = xp.concatenate([-kept @ (self.moves[1:] @ change), xp.ones(1, kept.dtype)])
        kept = xp.concatenate([kept, xp.zeros_like(kept[:1])])
        return Memory(
            xp.concatenate([self.moves[1:], move[None]]),
            xp.concatenate([self.changes[1:], change[None]]),
            xp.concatenate([kept, column[:, None] / product], axis=1),
            xp.concatenate([self.products[1:], product[None]]),
        )


class QuasiNewton(NamedTuple):
    """L-BFGS on top of a measured curvature. With an L1 penalty, it keeps to one orthant."""

    progress: Progress
    curvature: Full | Factored
    memory: Memory
    scale: Array

    @staticmethod
    def start(
        objective: Objective, progress: Progress, curvature: Full | Factored
    ) -> "QuasiNewton":
        xp, theta = objective.xp, progress.anchor
        shapes = (_MEMORY, len(theta)), (_MEMORY, len(theta)), (_MEMORY, _MEMORY), _MEMORY
        memory = Memory._make(xp.zeros(shape, theta.dtype) for shape in shapes)
        return QuasiNewton(progress, curvature, memory, xp.ones((), theta.dtype))

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, None]:
        return objective.evaluate(theta), None

    def advise(self, objective: Objective, last: Point, point: Point, extra: None) -> Advice:
        xp, slope = objective.xp, steepest(objective, point.theta, point.gradient)

        curvature, movable = self.curvature, None
        if objective.l1 is not None and isinstance(curvature, Factored):
            movable = movable_parameters(objective, point.theta, slope)
            curvature = curvature.restricted(objective, movable)

        def active(vector: Array) -> Array:
            return vector if movable is None else xp.where(movable, vector, 0)

        move, change = point.theta - last.theta, active(point.gradient - last.gradient)

        def learn() -> tuple[Memory, Array]:
            scale = move @ change / (change @ curvature.apply(objective, change))
            return self.memory.remember(objective, move, change), scale

        memory, scale = choose(move @ change > 0, learn, lambda: (self.memory, self.scale))
        first = memory.inverse @ (memory.moves @ slope)
        step = scale * curvature.apply(objective, active(slope - first @ memory.changes))
        second = (memory.products * first - memory.changes @ active(step)) @ memory.inverse
        step = -active(step + second @ memory.moves)
        if isinstance(curvature, Factored) and movable is not None:
            step = into_orthant(objective, curvature, point.theta, slope, step, movable)

        trust = self._trust(objective, step, slope, scale)
        tangent = point._replace(gradient=slope)
        progress, status = self.progress.judge(
            objective.replace(l1=None), tangent, step, trust, self.curvature.sound
        )
        if isinstance(self.curvature, Full) and objective.options.suspects:
            # Pairs made of rounding can shorten any step. Without them, a separating column still
            # moves by 1, less the fall of its curvature.
            plain = progress.target.move(self.curvature.apply(objective, slope))
            running_away = plain * xp.exp(progress.drift(point)) > 0.5
            status = xp.where((status == Status.CONVERGED) & running_away, RUNNING, status)
        return Advice(QuasiNewton(progress, self.curvature, memory, scale), step, status)

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        return to_medians(objective, theta, stop_at_zero(objective, theta, step))

    def _trust(self, objective: Objective, step: Array, slope: Array, scale: Array) -> Trust:
        xp, curvature, target = objective.xp, self.curvature, self.progress.target
        squared = abs(step @ slope)
        if not isinstance(curvature, Full):
            return Trust(curvature.doubt(objective, slope, xp.sqrt(squared), target.tol), 1)
        scores = step * step / xp.where(curvature.variance > 0, curvature.variance, 1)
        # A column whose curvature rests on few rows, as a rare level's does, lags behind the rest.
        leverage = (curvature.variance * target.reach**2).max() * curvature.boost
        # A small scale, learnt along a steep direction, hides the flat ones.
        doubt = 1 / xp.sqrt(xp.minimum(scale, 1))
        return Trust(doubt, xp.sqrt(leverage), largest_share(objective, scores, squared))


class Proximal(NamedTuple):
    """L1 steps on a measured Hessian, which BFGS updates keep current."""

    progress: Progress
    hessian: Array

    def evaluate(self, objective: Objective, theta: Array) -> tuple[Point, None]:
        return objective.evaluate(theta), None

    def advise(self, objective: Objective, last: Point, point: Point, extra: None) -> Advice:
        xp = objective.xp
        move, change = point.theta - last.theta, point.gradient - last.gradient
        expected = self.hessian @ move

        def learn() -> Array:
            pair = xp.stack([change, expected])
            signs = xp.stack([1 / (move @ change), -1 / (move @ expected)])
            return self.hessian + pair.T @ (signs[:, None] * pair)

        informative = (move @ change > 1e-3 * (move @ expected)) & (move @ expected > 0)
        hessian = choose(informative, learn, lambda: self.hessian)
        step, exact = proximal_step(objective, point, hessian, ROUGH_EPS)
        trust = Trust(xp.where(exact, 1, np.inf), least_shrinkage=0.5)
        progress, status = self.progress.judge(objective, point, step, trust, np.True_)
        return Advice(Proximal(progress, hessian), step, status)

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        return step

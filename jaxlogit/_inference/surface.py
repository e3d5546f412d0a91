"""The binary model's objective around its optimum, and its least values when terms are held still.

Coordinates are whitened: the estimate is at 0, where the information is the identity, so no problem
is ill-conditioned. Firth's penalty is always that of all the terms, held or not, as in Heinze and
Schemper's profile. Many points move at once, on the host.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._families.bernoulli import BERNOULLI
from jaxlogit._inference.driver import Task, run
from jaxlogit._inference.infer import raw_basis
from jaxlogit._inference.information import Information
from jaxlogit._inference.rows import map_rows
from jaxlogit._input import Data, is_tracing
from jaxlogit._penalties.firth import pull
from jaxlogit._request import deliver
from jaxlogit._result import Fit
from jaxlogit._solver.linalg import inverse_factor

_BATCH_NUMBERS = 2**22  # in the members' Hessians, together
_BLOCK_NUMBERS = 2**17  # in a temporary, so that it stays in cache
_MOST_STEPS = 200
_LAST_GAIN = 1e-11
_MOST_NOISE = 1e-4  # in a log-likelihood; beyond it, a search fails rather than guesses
_SHORT_STEP = 0.3  # over which the curvature stays much the same
_JITTER = 1e-13
_HARMLESS_LEVERAGE = 0.1  # the penalty's share of the curvature is about the leverage


class Points(NamedTuple):
    position: np.ndarray  # (B, k)
    value: np.ndarray  # (B,)
    gradient: np.ndarray  # (B, k)
    hessian: np.ndarray  # (B, k, k); for Firth's objective, a positive definite stand-in

    def take(self, members: np.ndarray | slice) -> "Points":
        return Points._make(part[members] for part in self)

    def put(self, members: np.ndarray, points: "Points") -> None:
        for part, new in zip(self, points, strict=True):
            part[members] = new


class Surface:
    """The rows of positive weight, and the k estimated terms.

    Attributes:
        estimate, se: (d + 1,), in the caller's units.
        axes: (d + 1, k), unit vectors. At a position u, the terms are `estimate + se * (axes @ u)`.
        null: the position at which all terms are 0.
        has_valleys: whether Firth's penalty may be strong enough to make several local minima.
    """

    def __init__(self, information: Information) -> None:
        objective = information.objective
        data, scale = objective.rows.data, np.sqrt(objective.unit)
        self.estimated, self.firth = objective.identified, not objective.penalty.convex
        z, eta, leverage = map_rows(
            lambda rows: (rows.z[:, self.estimated] * scale, rows.eta, rows.leverage), information
        )
        self.has_valleys = self.firth and leverage.max() > _HARMLESS_LEVERAGE
        self._counted = counted = data.counted()
        self._z, self._eta = np.ascontiguousarray(z[counted].T), eta[counted]
        self._y, self._weights = data.y[counted], data.row_weights()[counted]
        self._losses = BERNOULLI.loss_and_residual(self._eta, self._y)[0]
        self.noise = min(objective.eps * (self._weights @ self._losses), _MOST_NOISE)

        root = raw_basis(information)[:, self.estimated] * scale
        self.estimate = objective.to_caller(information.theta)
        self.se = np.linalg.norm(root, axis=1)
        self.axes = root / np.where(self.estimated, self.se, 1)[:, None]
        self.null = self.coordinates((0 if data.offset is None else data.offset) - eta)
        # The estimate is the optimum only to within the fit's tolerance.
        k, self._floor = len(self._z), 0.0
        self._floor = self.least(np.zeros((1, k)), np.zeros((1, k, 0))).value[0]

    def coordinates(self, logits: np.ndarray) -> np.ndarray:
        """(..., k): the moves that add `logits`, (..., n), which the columns must span."""
        weighted = self._z * (self._weights * BERNOULLI.variance(self._eta))
        return np.linalg.solve(weighted @ self._z.T, weighted @ logits[..., self._counted].T).T

    def batches(self, count: int) -> list[slice]:
        size = max(_BATCH_NUMBERS // max(len(self._z), 1) ** 2, 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    @np.errstate(all="ignore")  # a trial may be too far out to evaluate, and is then refused
    def least(self, start: np.ndarray, held: np.ndarray, goal: float | None = None) -> Points:
        """Descend from each start, (B, k), at right angles to its orthonormal `held`, (B, k, m).

        Values are rises above the optimum, or NaN after a failure. With a `goal`, each is only as
        precise as its distance from the goal calls for.
        """
        points = self._at(start.copy())
        settled, trust = np.zeros(len(start), bool), np.ones(len(start))
        active = np.flatnonzero(np.isfinite(points.value))
        for _ in range(_MOST_STEPS):
            here = points.take(active)
            step = newton_step(here.hessian, held[active], here.gradient)
            gain = -np.vecdot(step, here.gradient) / 2
            slack = 0 if goal is None else 1e-3 * abs(here.value - goal)
            done = abs(gain) < _LAST_GAIN + self.noise + slack
            radius = 1 + np.linalg.norm(here.position, axis=1)
            step *= (trust[active] * np.minimum(radius / np.linalg.norm(step, axis=1), 1))[:, None]
            points.put(active[done], _predicted(here.take(done), step[done]))
            settled[active[done]] = True
            if done.all():
                break
            active, here, step = active[~done], here.take(~done), step[~done]
            trial = self._at(here.position + step)
            better = trial.value <= here.value + 1e-4 * np.vecdot(step, here.gradient) + self.noise
            if self.firth:
                trial = trial._replace(hessian=_corrected_hessian(here, trial))
            points.put(active[better], trial.take(better))
            trust[active] = np.minimum(trust[active] * np.where(better, 4, 0.25), 1)
        points.value[~settled] = np.nan
        return points

    def least_from_null(
        self, positions: np.ndarray, held: np.ndarray, goal: float | None = None
    ) -> Points:
        """`least`, starting with the free terms near 0 and the held ones as in `positions`."""
        moves = np.matvec(held, np.vecmat(positions - self.null, held))
        return self.least(self.null + moves, held, goal)

    def _at(self, positions: np.ndarray) -> Points:
        (count, k), n = positions.shape, len(self._y)
        value = np.full(count, -self._floor)
        points = Points(positions, value, np.zeros((count, k)), np.zeros((count, k, k)))
        rows = max(_BLOCK_NUMBERS // max(k, 1), 1024)
        blocks = [slice(start, start + rows) for start in range(0, n, rows)]
        size = max(_BLOCK_NUMBERS // max(k * n, 1), 1)
        for start in range(0, count, size):
            some = points.take(slice(start, start + size))  # views
            self._add_likelihood(some, blocks)
            if self.firth:
                self._add_penalty(some, blocks)
        return points

    def _add_likelihood(self, points: Points, blocks: list[slice]) -> None:
        positions, value, gradient, hessian = points
        for rows in blocks:
            z, weights = self._z[:, rows], self._weights[rows]
            eta = self._eta[rows] + positions @ z
            losses, residual = BERNOULLI.loss_and_residual(eta, self._y[rows])
            value += (losses - self._losses[rows]) @ weights
            gradient += (residual * weights) @ z.T
            hessian += _grams(z, BERNOULLI.variance(eta) * weights)

    def _add_penalty(self, points: Points, blocks: list[slice]) -> None:
        """`-log det(H) / 2`. Its curvature is taken as if the leverages stood still."""
        positions, value, gradient, hessian = points
        keep = np.ones(positions.shape[1], bool)
        factors = np.array([inverse_factor(matrix, keep) for matrix in hessian])
        value += np.log(np.linalg.diagonal(factors)).sum(axis=1)
        for rows in blocks:
            z = self._z[:, rows]
            eta = self._eta[rows] + positions @ z
            whitened, variance = factors.mT @ z, BERNOULLI.variance(eta)
            leverage = self._weights[rows] * variance * np.einsum("bkn,bkn->bn", whitened, whitened)
            gradient += pull(leverage, eta) @ z.T
            hessian += _grams(z, leverage * variance)


def run_on_host(what: str, task: Task, fit: Fit, data: Data, *settings: Any) -> Any:
    """For a task that needs a `Surface`."""
    if is_tracing():
        raise ValueError(f"{what} cannot run under jit or vmap. Call it outside.")
    on_host = jax.device_get(data)._replace(host=True)
    return deliver(run(task, fit, on_host, settings=settings), data)


def newton_step(hessian: np.ndarray, held: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """(B, k): to the minimum of each quadratic, at right angles to `held`."""
    identity, fixed = np.eye(hessian.shape[-1]), held @ held.mT
    free, size = identity - fixed, 1 + np.linalg.trace(hessian)[:, None, None]
    matrix = free @ hessian @ free + size * (fixed + _JITTER * identity)
    return -(free @ np.linalg.solve(matrix, free @ gradient[:, :, None]))[:, :, 0]


def _grams(z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (z * weights[:, None, :]) @ z.T


def _predicted(points: Points, step: np.ndarray) -> Points:
    change = np.matvec(points.hessian, step)
    value = points.value + np.vecdot(step, points.gradient + change / 2)
    return Points(points.position + step, value, points.gradient + change, points.hessian)


def _corrected_hessian(old: Points, new: Points) -> np.ndarray:
    """A damped BFGS update. The exact Hessian would cost k times more, and may be indefinite."""
    step, change = new.position - old.position, new.gradient - old.gradient
    short = np.linalg.norm(step, axis=1) < _SHORT_STEP
    hessian = np.where(short[:, None, None], old.hessian, new.hessian)
    expected = np.matvec(hessian, step)
    assumed, found = np.vecdot(step, expected), np.vecdot(step, change)
    share = np.where(found < 0.2 * assumed, 0.8 * assumed / (assumed - found), 1)[:, None]
    change = share * change + (1 - share) * expected

    def outer(vector: np.ndarray) -> np.ndarray:
        return vector[:, :, None] * (vector / np.vecdot(step, vector)[:, None])[:, None, :]

    return hessian + outer(change) - outer(expected)

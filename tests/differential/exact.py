"""An exact solver that shares nothing with jaxlogit: damped Newton on an exact active set.

Logits and gradients are summed in long double, on columns centred at their medians. The float64
factor of the Hessian only steers and measures. Parameters are (K, d + 1) with the intercept first,
and K = 1 for the binary model.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, qr

from .problems import Problem

LONG = np.longdouble
_DAMPING = 1e-11  # of the lasso's columns, which may be dependent, relative to their norms
_STRONG_COLUMNS = 16


class NoVerdict(Exception):
    """The tester cannot verify its own answer."""


class Point(NamedTuple):
    value: float
    logits: np.ndarray  # (classes, n), less each row's largest; the binary model has two classes
    p: np.ndarray
    rest: np.ndarray  # 1 - p, without cancellation


@dataclass(frozen=True)
class Objective:
    """Weights and penalties are rescaled to the Kish size, so the Hessian gives standard errors."""

    Z: np.ndarray  # (n, terms), long double
    targets: np.ndarray  # (classes, n)
    weights: np.ndarray
    offset: np.ndarray  # (K, n)
    l2: np.ndarray  # (terms,)
    l1: np.ndarray

    @cached_property
    def z(self) -> np.ndarray:
        return self.Z.astype(float)

    @property
    def n_logits(self) -> int:
        return len(self.offset)

    def by_class(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.n_logits > 1 else np.vstack([np.zeros_like(eta), eta])

    def at(self, theta: np.ndarray) -> Point:
        eta = self.by_class(self.offset + np.dot(theta, self.Z.T))
        logits = (eta - eta.max(axis=0)).astype(float)
        odds = np.exp(logits)
        others, total = (1 - np.eye(len(odds))) @ odds, odds.sum(axis=0)
        losses = np.log1p(others.min(axis=0)) - (self.targets * logits).sum(axis=0)
        penalty = (self.l1 * abs(theta) + self.l2 * theta**2 / 2).sum()
        return Point(float(self.weights @ losses + penalty), logits, odds / total, others / total)

    def residuals(self, point: Point) -> np.ndarray:
        terms = self.weights * (point.p * (1 - self.targets) - point.rest * self.targets)
        if self.n_logits == 1:
            return terms[1:].astype(LONG)
        # A row's residuals must cancel, or the flat shift of the classes would have a slope.
        terms = terms.astype(LONG)
        return terms - self.targets * terms.sum(axis=0)

    def largest_move(self, point: Point, step: np.ndarray) -> float:
        """Of a logit against its row's top class. Far into saturation, a relative move."""
        move = self.by_class(np.dot(step, self.Z.T).astype(float))
        move -= np.take_along_axis(move, point.logits.argmax(axis=0)[None], axis=0)
        return (abs(move) / np.maximum(-point.logits / 40, 1)).max()

    def factor(self, point: Point, active: np.ndarray) -> tuple[np.ndarray, float]:
        """F, where F F' inverts the Hessian of the active terms; and its scaled condition."""
        classes, terms = np.nonzero(active)
        if self.n_logits == 1:
            root = self.z[:, terms] * np.sqrt(self.weights * point.p[0] * point.p[1])[:, None]
        else:
            # diag(p) - p p' is the sum over c of p_c (e_c - p) (e_c - p)'.
            own = np.eye(self.n_logits, dtype=bool)[:, None, :]
            roots = np.where(own, point.rest.T, -point.p.T)
            roots *= np.sqrt(self.weights * point.p)[:, :, None]
            root = (roots[:, :, classes] * self.z[:, terms]).reshape(point.p.size, len(terms))
        squares = np.einsum("ij,ij->j", root, root)
        is_lasso = self.l1[terms] > 0
        ridge = self.l2[terms] + is_lasso * (_DAMPING**2 * squares + 1e-200)
        if self.n_logits > 1:
            # Without l1, a term sums to 0 over the classes. Hold it there.
            shifts = terms == np.unique(terms[~is_lasso])[:, None]
            root = np.vstack([root, shifts * np.sqrt(shifts @ squares / self.n_logits)[:, None]])
        return _inverse_root(root, ridge)


def _inverse_root(root: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, float]:
    if not len(ridge):
        return np.zeros((0, 0)), 1.0
    gram = root.T @ root + np.diag(ridge)
    norms = np.sqrt(gram.diagonal())
    if not norms.min() > 1e-120:
        raise NoVerdict("a term has no curvature")
    # Cholesky is several times faster, and as good as QR while the condition is mild.
    R, failed = lapack.dpotrf(gram / norms / norms[:, None])
    if not failed:
        inverse = lapack.dtrtri(R)[0]
        if (condition := np.linalg.norm(inverse)) < 1e4:
            return inverse / norms[:, None], condition
    R = triangle(np.vstack([root, np.diag(np.sqrt(ridge))[ridge > 0]]) / norms)
    inverse, failed = lapack.dtrtri(R)
    if failed or not abs(inverse).max() < 1e13:
        raise NoVerdict("the Hessian is singular to rounding")
    return inverse / norms[:, None], np.linalg.norm(inverse)


def triangle(matrix: np.ndarray) -> np.ndarray:
    """The square R of a QR factorisation."""
    n, d = matrix.shape
    packed = lapack.dgeqrt(min(n, d, 32), matrix)[0]
    return np.vstack([np.triu(packed[:d]), np.zeros((max(d - n, 0), d))])


class Minimum(NamedTuple):
    theta: np.ndarray
    active: np.ndarray
    factor: np.ndarray
    condition: float


def minimise(objective: Objective, theta: np.ndarray, most_steps: int) -> Minimum:
    """Returns only where the Newton step is negligible, and no zero is pulled away from 0."""
    l1 = np.broadcast_to(objective.l1, theta.shape)
    theta = theta.astype(LONG)
    if objective.n_logits > 1:
        theta -= (l1 == 0) * theta.mean(axis=0)
    point, factored, drift, last = objective.at(theta), None, 0.0, np.inf

    def newton_step(signs: np.ndarray) -> tuple[np.ndarray, float]:
        nonlocal factored, drift
        active = (l1 == 0) | (signs != 0)
        # A Hessian holds to within exp(2 * drift).
        if factored is None or drift > 3e-3 or (active != factored.active).any():
            factored, drift = Minimum(theta, active, *objective.factor(point, active)), 0.0
        whitened = (gradient + l1 * signs)[active].astype(float) @ factored.factor
        step = np.zeros_like(theta)
        step[active] = -factored.factor @ whitened
        return step, np.hypot.reduce(whitened, initial=0)

    for _ in range(most_steps):
        residuals = objective.residuals(point)
        gradient = np.dot(residuals, objective.Z) + objective.l2 * theta
        signs = np.sign(theta) * (l1 > 0)
        step, decrement = newton_step(signs)
        move = objective.largest_move(point, step)
        settled = move < 1e-5 and decrement < min(1e-6, 1e-5 * np.sqrt(point.value))
        # The zeros' gradients are only as good as the rest of the fit, so polish it first.
        if settled and (not l1.any() or decrement < 1e-14 or decrement > last / 2):
            found = factored._replace(theta=theta if l1.any() else theta + step)
            noise = np.finfo(LONG).eps * (abs(residuals).astype(float) @ abs(objective.z))
            if np.linalg.norm(noise[found.active] @ abs(found.factor)) > 2e-5:
                raise NoVerdict("rounding hides the gradient")
            if found.active.all():
                return found
            variance = (objective.weights * point.p * point.rest)[-objective.n_logits :]
            norms = np.sqrt(variance @ objective.z**2) + 1e-150
            excess = abs(gradient) - l1 * (1 + 1e-12) - 30 * noise - 2 * decrement * norms
            pull = np.where(found.active, 0, excess / norms)
            entering = (pull > 0) & (pull >= np.sort(pull, axis=None)[-10:][0])
            while entering.any():
                trial = np.where(entering, -np.sign(gradient), signs)
                step, decrement = newton_step(trial)
                if not (backwards := entering & (step * trial <= 0)).any():
                    break
                entering &= ~backwards
            else:
                return found
            signs, move, decrement = trial, objective.largest_move(point, step), np.inf
        theta, point, length = _line_search(objective, theta, point, step, signs, move)
        drift, last = drift + length * move, decrement if length == 1 else np.inf
    raise NoVerdict("Newton's method did not settle")


def _line_search(
    objective: Objective,
    theta: np.ndarray,
    point: Point,
    step: np.ndarray,
    signs: np.ndarray,
    move: float,
) -> tuple[np.ndarray, Point, float]:
    """Go no further than the first lasso term that reaches 0."""
    reach = np.full_like(theta, np.inf)
    np.divide(-theta, step, out=reach, where=step * signs < 0)
    length = min(reach.min(), 1)
    while length > 0:
        trial = np.where(reach <= length, 0, theta + length * step)
        there = objective.at(trial)
        # A short Newton step is sure to descend, even if rounding hides that.
        if length * move < 0.1 or there.value < point.value:
            return trial, there, float(length)
        length = min(length / 2, 1e3 / move)
    raise NoVerdict("the line search failed")


class Design(NamedTuple):
    """The rows that count and the terms that are estimated, about their medians."""

    objective: Objective
    terms: np.ndarray  # (d + 1,) flags
    centre: np.ndarray  # of those terms; the first is the intercept unless all are 0

    def centred(self, params: np.ndarray) -> np.ndarray:
        theta = params[:, self.terms].astype(LONG)
        theta[:, :1] += np.dot(theta, self.centre)[:, None]
        return theta

    def uncentred(self, theta: np.ndarray) -> np.ndarray:
        params = np.zeros((*theta.shape[:-1], len(self.terms)), theta.dtype)
        params[..., self.terms] = theta
        params[..., 0] -= np.dot(theta, self.centre.astype(theta.dtype))
        return params

    def without(self, aliased: np.ndarray) -> "Design":
        if not aliased.any():
            return self
        terms, old = self.terms & ~np.r_[False, aliased], self.objective
        kept = terms[self.terms]
        objective = replace(old, Z=old.Z[:, kept], l2=old.l2[kept], l1=old.l1[kept])
        return Design(objective, terms, self.centre[kept])


def make_design(problem: Problem) -> Design:
    n, d = problem.X.shape
    weights = np.ones(n) if problem.weights is None else problem.weights.astype(float)
    rows, n_logits = weights > 0, problem.n_classes or 1
    X, y, weights = problem.X[rows], problem.y[rows].astype(float), weights[rows]
    offset = np.zeros((n, n_logits)) if problem.offset is None else problem.offset.reshape(n, -1)
    targets = np.eye(n_logits)[:, y.astype(int)] if problem.n_classes else np.stack([1 - y, y])
    if problem.n_classes and not targets.any(axis=1).all():
        raise NoVerdict("a class has no rows")

    probe = np.sort(X[:: max(len(X) // 300, 1)], axis=0)
    centre = np.r_[0, probe[len(probe) // 2]].astype(LONG) * problem.intercept
    terms = np.r_[problem.intercept, np.ones(d, bool)]
    Z = np.column_stack([np.ones(len(X)), X])[:, terms] - centre[terms]
    kish = weights.sum() / (weights @ weights)
    l2, l1 = (kish * np.r_[0, penalty][terms] for penalty in (problem.l2, problem.l1))
    objective = Objective(Z, targets, kish * weights, offset[rows].T.astype(float), l2, l1)
    return Design(objective, terms, centre[terms])


@dataclass(frozen=True)
class Optimum:
    design: Design
    minimum: Minimum  # in the design's terms, except that its factor may be in those of `basis`
    basis: np.ndarray | None = None

    @cached_property
    def params(self) -> np.ndarray:
        params = self.design.uncentred(self.minimum.theta)
        if len(params) > 1:
            params[:, 0] -= params[:, 0].mean()
        return params

    @cached_property
    def point(self) -> Point:
        return self.design.objective.at(self.minimum.theta)

    def standard_errors(self, support: np.ndarray | None = None) -> np.ndarray:
        """For a softmax, of each term less its mean over the classes.

        A lasso's are from its active set, joined by `support`. Terms which that leaves
        undetermined, as when the optimum is not unique, get enormous ones.
        """
        design, objective = self.design, self.design.objective
        active, factor = self.minimum.active, self.minimum.factor
        if self.basis is None and support is not None:
            joined = active | support[:, design.terms]
            if (joined != active).any():
                active, factor = joined, objective.factor(self.point, joined)[0]
        root = np.zeros((len(factor), *active.shape))
        root[:, active] = factor.T
        share, unseen = 1.0, 0.0
        if objective.n_logits > 1:
            root -= root.mean(axis=1, keepdims=True)
            share -= 1 / objective.n_logits
        if self.basis is not None:
            root, unseen = root @ self.basis.T, self._variance_outside_the_span()
        return np.sqrt(np.square(design.uncentred(root)).sum(axis=0) + share * unseen)

    def _variance_outside_the_span(self) -> np.ndarray:
        """No row sees those directions, so the ridge alone sets their variance."""
        design, l2 = self.design, self.design.objective.l2
        kept, rotated = np.hsplit(self.basis, [_STRONG_COLUMNS + np.sum(l2 == 0)])
        prior = np.divide(1, l2, out=np.zeros_like(l2), where=~kept.any(axis=1))
        variance, centre = np.zeros(len(design.terms)), design.centre.astype(float)
        variance[design.terms] = prior - np.square(rotated).sum(axis=1)
        variance[0] = prior @ centre**2 - np.square(centre @ rotated).sum()
        return np.maximum(variance, 0)


def solve(design: Design, start: np.ndarray | None = None, most_steps: int = 2000) -> Optimum:
    """The verified optimum. `start` only saves time."""
    objective = design.objective
    n, size = objective.Z.shape
    theta = np.zeros((objective.n_logits, size), LONG)
    if start is not None:
        theta = min(design.centred(start), theta, key=lambda theta: objective.at(theta).value)
    if objective.l1.any() or np.count_nonzero(objective.l2) < 1.5 * n + _STRONG_COLUMNS:
        return Optimum(design, minimise(objective, theta, most_steps))

    # A wide ridge problem's optimum lies in the span of its rows, once every penalty is scaled
    # to 1. The strongest columns stay as they are, since a rotation would blur their digits.
    l2 = objective.l2
    strength = np.full(size, np.inf)
    np.divide(np.square(objective.z).sum(axis=0), l2, out=strength, where=l2 > 0)
    kept, rotated = np.split(np.argsort(-strength), [_STRONG_COLUMNS + np.sum(l2 == 0)])
    scale = np.sqrt(l2[rotated])
    Q, R, order = qr((objective.z[:, rotated] / scale).T, mode="economic", pivoting=True)
    basis = np.zeros((size, len(kept) + n))
    basis[kept, np.arange(len(kept))], basis[rotated, len(kept) :] = 1, Q / scale[:, None]
    reduced = replace(
        objective,
        Z=np.hstack([objective.Z[:, kept], R.T[np.argsort(order)]]),
        l2=np.r_[l2[kept], np.ones(n)],
        l1=np.zeros(len(kept) + n),
    )
    theta = np.hstack([theta[:, kept], (theta[:, rotated] * scale).astype(float) @ Q])
    minimum = minimise(reduced, theta, most_steps)
    return Optimum(design, minimum._replace(theta=np.dot(minimum.theta, basis.T)), basis)

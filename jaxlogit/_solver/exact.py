"""The last resort: exact Newton steps, for problems too ill-conditioned for a Gram matrix.

Each Hessian is summed in the basis that whitened the last one, and is only ever held as a root.
That keeps the steps exact where curvature differs between directions by more than the dtype holds.
"""

from typing import NamedTuple

from jaxlogit._likelihood import softmax
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import FINEST_RESOLUTION
from jaxlogit._solver.descent import Proposal, decrement, slope_along
from jaxlogit._solver.lasso import proximal_step, steepest
from jaxlogit._solver.linalg import triangular_factors, triangular_inverse
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.proof import (
    gap_as_distance,
    gradient_rounding,
    lasso_gap,
    logit_rounding,
    on_support,
    shifted,
    tie_tolerance,
)
from jaxlogit._solver.rank import refine
from jaxlogit._solver.target import MOST_CHANGE, NEAR, Proof, Target, promised_accuracy
from jaxlogit._storage.contract import Block, Totals
from jaxlogit._storage.features import Features, Model
from jaxlogit._xp import Array, if_needed, loop, namespace

_REFINEMENTS = 4


class Root(NamedTuple):
    """A Hessian H, plus a floor that stands for the rounding of the penalised columns."""

    basis: Array  # upper triangular; `basis @ basis.T` inverts it
    root: Array | None  # the inverse of `basis`, for an L1 penalty's active sets
    floor: Array
    inflation: Array  # of the matrix that `basis` came from; the steps are exact if it is small

    def times(self, vector: Array) -> Array:
        assert self.root is not None
        return vector @ self.root.T @ self.root

    def solve(self, objective: Objective, keep: Array, slope: Array, theta: Array) -> Array:
        factor, whitened, _ = self.whiten(objective, keep, slope, theta)
        return factor @ whitened

    def whiten(
        self, objective: Objective, keep: Array, slope: Array, theta: Array
    ) -> tuple[Array, Array, Array]:
        """The basis for the parameters in `keep`, `slope` in it, and where the data are flat.

        Along a direction in which columns differ only by their rounding, the likelihood's slope is
        rounding too. Following it would never end, so there the ridge alone decides.
        """
        xp = objective.xp
        factor = self.basis if self.root is None else triangular_factors(self.root, keep)[1]
        floor, ridge = xp.stack([self.floor, objective.l2]) @ factor**2
        whitened, pull = xp.stack([slope, objective.l2 * theta]) @ factor
        flat = (floor > 1e-8) & (1 - floor - ridge < floor) & ((whitened - pull) ** 2 < 25 * floor)
        return factor, xp.where(flat, pull, whitened), flat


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
        if objective.n_logits > 1:
            # The classes' gradients sum to 0. Their rounding must not favour a shift of all.
            gradient, size = totals["gradient"], totals["magnitude"]
            largest = objective.xp.arange(len(size))[:, None] == size.argmax(axis=0)
            totals = totals | {"gradient": gradient - largest * gradient.sum(axis=0)}
        return objective.point(theta, totals), totals

    def propose(
        self, objective: Objective, target: Target, last: Point, point: Point, extra: Totals
    ) -> Proposal:
        return self.propose_from(
            objective, target, point, extra, self.measure_hessian(objective, extra)
        )

    def measure_hessian(self, objective: Objective, totals: Totals) -> Root:
        xp, keep, curvature = objective.xp, objective.identified, totals["diagonal"].ravel()
        size = xp.where(curvature > 0, curvature, objective.per_parameter(self.scale) ** 2)
        floor = xp.where(objective.unpenalised, 0, (4 * FINEST_RESOLUTION) ** 2 * size)
        rows = xp.sqrt(objective.l2 + floor)[:, None] * self.basis
        basis, inflation = refine(objective, self.basis, totals["hessian"] + rows.T @ rows, keep)
        root = None if objective.l1 is None else triangular_inverse(basis, keep, left=True)
        return Root(basis, root, floor, inflation)

    def propose_from(
        self, objective: Objective, target: Target, point: Point, totals: Totals, hessian: Root
    ) -> Proposal:
        xp, keep = objective.xp, objective.identified
        if objective.l1 is None:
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
        # Chasing a lasso's last digits would let rounding choose among its zeros.
        tol = target.tol if objective.l1 is None else max(target.tol, target.accuracy / 100)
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

    def constrain(self, objective: Objective, theta: Array, step: Array) -> Array:
        return step


def _prove(
    objective: Objective,
    target: Target,
    point: Point,
    totals: Totals,
    hessian: Root,
    proposed: Array,
) -> Proof:
    xp, theta, noise = objective.xp, point.theta, objective.eps * totals["magnitude"].ravel()
    if objective.l1 is None:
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
        slack = lasso_gap(
            objective, point, proposed, point.gradient + image, _tie_noise(objective, point, totals)
        )
    divergence, change, move, _ = shifted(objective, theta, theta, step)
    rounding = xp.sqrt(xp.where(flat, 0, noise**2 @ factor**2).sum())
    rounding += logit_rounding(objective, point, totals["diagonal"].ravel())
    distance = gap_as_distance(objective, step, divergence, change, slack) + rounding
    return Proof(
        distance, change, target.allowed(point.value, near=True), rounding < NEAR, move < 1
    )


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
    block: Block, model: Model, theta: Array, step: Array, basis: Array, least: Array
) -> Totals:
    xp, likelihood = namespace(block.y), model.likelihood
    features, eta, whitened, weight = _whitened_rows(block, model, theta, basis)
    change = abs(likelihood.response(eta, features.times(step))) / likelihood.room(eta)
    return {"max_change": xp.where(weight * (whitened**2).sum(axis=-1) > least, change, 0).max()}


def whitened_sums(block: Block, model: Model, theta: Array, basis: Array) -> Totals:
    xp, likelihood = namespace(block.y), model.likelihood
    features, eta, whitened, weight = _whitened_rows(block, model, theta, basis)
    roots = (xp.sqrt(weight)[..., None] * whitened).reshape(-1, len(basis))
    residual = model.weighted(block, likelihood.loss_and_residual(eta, block.y)[1])
    return reductions.gradient_at(block, model, features, eta) | {
        "hessian": roots.T @ roots,
        "diagonal": features.squares(model.weighted(block, likelihood.variance(eta))),
        "magnitude": Features(abs(features.x), None).project(abs(residual)),
        "max_norm": xp.sqrt(xp.where(weight > 0, (whitened**2).sum(axis=-1), 0).max()),
    }


def _whitened_rows(
    block: Block, model: Model, theta: Array, basis: Array
) -> tuple[Features, Array, Array, Array]:
    """The features, the logits, and the vectors and weights whose outer products sum to H."""
    xp, z = namespace(block.y), model.features(block).dense()
    features = Features(z[:, 1:], None)
    eta = model.logits(block, features, theta)
    whitened = z @ basis.astype(z.dtype).reshape(*theta.shape, -1)
    if eta.ndim > 1:
        # Relative to the likeliest class, so that its own row is exactly 0 and nothing cancels.
        whitened = whitened - xp.take_along_axis(whitened, eta.argmax(axis=0)[None, :, None], 0)
        whitened = whitened - (softmax(eta)[..., None] * whitened).sum(axis=0, keepdims=True)
    return features, eta, whitened, model.weighted(block, model.likelihood.room(eta))

"""Approximate inverse Hessians for models too large for a full one: wide, or with many classes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from jaxlogit._route.plan import gains_from_eigenvectors
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import relative_error
from jaxlogit._solver.linalg import add_diagonal, diagonal, inverse_diagonal, inverse_factor
from jaxlogit._solver.objective import Objective
from jaxlogit._xp import Array, is_jax, loop

_FEW_FACTORS, _MANY_FACTORS, _MOST_FACTOR_NUMBERS = 48, 512, 2**25
# Each class curves along its own few doubtful rows, and the mean class along all. A larger ridge
# keeps the mean from scattering the directions that are the ridge's alone.
_DAMPING = 5


class Factored(NamedTuple):
    """Classes are taken as independent. Each has its own centre, which frees its intercept from
    its coefficients, whose Hessian is taken as diagonal in a basis that all classes share.
    """

    mass: Array  # (K, 1): the intercepts' curvature
    centre: Array  # (K, d)
    basis: Array | None  # (d, d), or None for the columns themselves
    spectrum: Array  # (K, d), or (K, 1) for a triangular basis
    mean_squares: Array  # (d + 1,): the Hessian's diagonal, over the intercepts'
    full_rank: Array
    factors: Array | None = None  # (d, r): shared by the columns, once `spectrum` whitens them
    core: Array | None = None  # (r, r), or one for each class: the inverse in Woodbury's identity
    active: Array = True  # (K, d): the coefficients that may move

    def restricted(self, objective: Objective, active: Array) -> "Factored":
        """The curvature of these parameters alone, as the others rest on kinks."""
        xp, active = objective.xp, active.reshape(len(self.mass), -1)[:, 1:]
        if self.factors is None:
            return self._replace(active=active)
        inner = (self.factors.T[None] * active[:, None, :]) @ self.factors
        return self._replace(active=active, core=xp.linalg.inv(_with_identity(objective, inner)))

    def apply(self, objective: Objective, vector: Array) -> Array:
        xp = objective.xp
        vector = balanced(objective, vector).reshape(len(self.mass), -1)
        coef = vector[:, 1:] - vector[:, :1] * self.centre
        coef = coef if self.active is True else coef * self.active
        if self.factors is not None:
            root = xp.sqrt(self.spectrum)
            whitened = coef / root
            coef = (whitened - self._through_factors(whitened)) * self.active / root
        elif self.basis is None:
            coef = coef / self.spectrum
        else:
            coef = _through_basis(self.basis, self.spectrum, coef.astype(self.basis.dtype))
        intercept = vector[:, :1] / self.mass - xp.vecdot(coef, self.centre)[:, None]
        step = xp.concatenate([intercept, coef], axis=1).ravel()
        return balanced(objective, objective.only_free(step))

    def compensate(self, objective: Objective, change: Array) -> Array:
        """The move of the active parameters that best undoes the effect of `change` in the rest."""
        xp, coef = objective.xp, change.reshape(len(self.mass), -1)[:, 1:]
        if self.factors is None:
            answer = xp.zeros_like(coef)
        else:
            root = xp.sqrt(self.spectrum)
            answer = -self._through_factors(coef * root) * self.active / root
        intercept = -((coef + answer) * self.centre).sum(axis=1, keepdims=True)
        return xp.where(objective.free, xp.concatenate([intercept, answer], axis=1).ravel(), 0)

    def _through_factors(self, whitened: Array) -> Array:
        assert self.factors is not None
        return ((whitened @ self.factors)[:, None, :] @ self.core)[:, 0] @ self.factors.T

    def ridge_distance(self, objective: Objective, gradient: Array) -> Array:
        """A guess, with no sweep, at the distance that the ridge would prove."""
        gradient, ridge = (part.reshape(len(self.mass), -1) for part in (gradient, objective.l2))
        squares = (gradient[:, 1:] - gradient[:, :1] * self.centre) ** 2
        coef = objective.xp.where(squares > 0, squares / ridge[:, 1:], 0).sum()
        return (coef + (gradient[:, :1] ** 2 / self.mass).sum()) ** 0.5


def _through_basis(basis: Array, spectrum: Array, coef: Array) -> Array:
    if is_jax(coef) or spectrum.shape[1] > 1:
        return (coef @ basis / spectrum).astype(basis.dtype) @ basis.T
    trmm = blas.get_blas_funcs("trmm", [basis])  # no rotation, so the basis is triangular
    return trmm(1, basis.T, trmm(1, basis.T, coef.T, lower=1), lower=1, trans_a=1).T / spectrum


def balanced(objective: Objective, vector: Array) -> Array:
    """Keep out of the flat direction that shifts all classes alike. Kinks have optima along it."""
    if not objective.family.shift_invariant:
        return vector
    smooth = objective.free if objective.penalty.smooth else ~objective.penalty.kinks()
    return objective.balanced(vector.reshape(objective.shape), smooth).ravel()


def diagonal_curvature(objective: Objective, theta: Array, thorough: bool = False) -> Factored:
    """For dense columns, the few strong factors that they share are set apart."""
    xp = objective.xp
    totals = objective.sweep(reductions.diagonal_curvature, theta)
    mass, centre = _class_centres(objective, totals["edge"])
    squares = totals["diagonal"].reshape(len(mass), -1)[:, 1:]
    spread = xp.maximum(squares - mass * centre**2, 100 * objective.eps * squares)
    ridge = objective.l2.reshape(len(mass), -1)[:, 1:]
    factors = None
    if not objective.rows.sparse:
        middle = (mass * centre).sum(axis=0) / mass.sum()
        pooled = (spread + mass * (centre - middle) ** 2).mean(axis=0)
        n, d = objective.rows.data.x.shape
        many = thorough and objective.penalty.smooth  # kinks invert their core again at every step
        rank = min(_MANY_FACTORS, n) if many else min(_FEW_FACTORS, n // 2)
        rank = max(min(rank, _MOST_FACTOR_NUMBERS // d), 1)
        factors = _shared_factors(objective, theta, middle, pooled + ridge[0], rank)
        unexplained = 1 - (factors * factors).sum(axis=1) / xp.where(pooled > 0, pooled, 1)
        spread = spread * xp.maximum(unexplained, objective.eps**0.5)[None, :]
    spectrum = spread + ridge * (
        _crowding(objective, spread, ridge) if objective.penalty.smooth else 1
    )
    spectrum = xp.where(spectrum > 0, spectrum, 1)
    mean_squares = totals["diagonal"].reshape(len(mass), -1).sum(axis=0) / mass.sum()
    curvature = Factored(mass, centre, None, spectrum, mean_squares, xp.asarray(True))
    if factors is None:
        return curvature
    factors = factors / xp.sqrt(spectrum.mean(axis=0))[:, None]
    core = xp.linalg.inv(_with_identity(objective, factors.T @ factors))
    return curvature._replace(factors=factors, core=core)


def _with_identity(objective: Objective, inner: Array) -> Array:
    """The margin keeps the curvature positive definite, whatever the rounding."""
    eye = objective.xp.eye(inner.shape[-1], dtype=inner.dtype)
    return inner * (1 + 100 * objective.eps * eye) + eye


def _shared_factors(
    objective: Objective, theta: Array, middle: Array, scale: Array, rank: int
) -> Array:
    """(d, r): U, for which `U @ U.T` is Nystrom's approximation of the mean class's Hessian."""
    xp, d = objective.xp, len(scale)
    signs = np.random.default_rng(0).integers(0, 2, (rank, d), np.int8) * 2 - 1
    free = objective.free.reshape(objective.n_logits, -1)[:, 1:].any(axis=0)
    probes = signs * xp.where(free & (scale > 0), scale**-0.5, 0)[None, :]
    terms = xp.concatenate([-(probes @ middle)[:, None], probes], axis=1)
    product = objective.sweep(reductions.pooled_product, theta, terms, width=rank)["product"]
    product = xp.where(free, product[:, 1:] - product[:, :1] * middle, 0) / objective.n_logits
    factors = product.T @ inverse_factor(
        probes @ product.T, np.ones(rank, bool), objective.eps**0.5
    )
    return xp.where(xp.isfinite(factors), factors, 0)


def _crowding(objective: Objective, spread: Array, ridge: Array) -> Array:
    """The multiple of the ridge at which the columns have half a degree of freedom a row.

    With more columns than rows, the ridge alone decides among most of them. Scaling those by their
    own curvature would scatter the one eigenvalue that they share.
    """
    xp, most = objective.xp, len(objective.rows.data.y) * objective.n_logits / 2

    def crowded(multiple: Array) -> Array:
        return xp.where(ridge > 0, spread / (spread + multiple * ridge), 0).sum() > most

    return loop(crowded, lambda multiple: 4 * multiple, xp.ones((), spread.dtype))


def kronecker_curvature(objective: Objective, theta: Array, quick: bool = False) -> Factored:
    """Each class's Hessian as a multiple of the mean class's, plus the ridge."""
    xp, width = objective.xp, objective.shape[-1]
    copied = 0 if objective.rows.sparse else width
    totals = objective.sweep(reductions.pooled_curvature, theta, width=copied)
    mass, centre = _class_centres(objective, totals["edge"])
    free = objective.free.reshape(objective.shape).any(axis=0)
    ridge = _DAMPING * objective.l2[:width]
    hessian, full_rank = add_diagonal(totals["gram"] / len(mass), ridge), xp.asarray(True)
    if objective.options.unpenalised_columns:
        variance = inverse_diagonal(inverse_factor(hessian, free))
        full_rank = relative_error(objective, diagonal(hessian), variance, objective.eps) < 1

    # A basis in which both the Hessian within classes and the ridge are diagonal.
    within = hessian[1:, 1:] - 0.999 * (mass * centre).T @ centre / len(mass)
    factor = inverse_factor(within, free[1:], jitter=10 * objective.eps)
    factor = xp.where(xp.isfinite(factor), factor, 0)
    if gains_from_eigenvectors(objective):
        ridge_share, rotation = xp.linalg.eigh((factor.T * ridge[None, 1:]) @ factor)
        factor, ridge_share = factor @ rotation, xp.clip(ridge_share, 0, 1)[None, :]
    else:
        ridge_share = xp.clip(ridge[1:] @ inverse_diagonal(factor) / len(factor), 0, 1)
    spectrum = mass / mass.mean() * (1 - ridge_share) + ridge_share
    full_rank = (full_rank | ~(objective.unpenalised[1:width] & free[1:]).any()) & (
        factor != 0
    ).any()
    mean_squares = diagonal(totals["gram"]) / mass.sum()
    dtype = objective.options.dtype if quick else objective.rows.data.y.dtype  # it only steers
    return Factored(mass, centre, factor.astype(dtype), spectrum, mean_squares, full_rank)


def _class_centres(objective: Objective, edge: Array) -> tuple[Array, Array]:
    edge = edge.reshape(objective.n_logits, -1)
    mass = objective.xp.where(edge[:, :1] > 0, edge[:, :1], 1)
    free = objective.free.reshape(edge.shape)
    return mass, objective.xp.where(free[:, 1:] & free[:, :1], edge[:, 1:] / mass, 0)

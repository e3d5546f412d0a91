"""Profile-likelihood intervals.

Each limit is a root of one term's profile, and each value of a profile is a fit with that term held
still. Those fits run as a batch, on columns that are whitened and then turned so that one axis is
the term. The held term becomes an offset, and no member is ill-conditioned.
"""

from typing import Any

import jax
import numpy as np

from jaxlogit._boundary import is_tracing
from jaxlogit._experiments.many import fit_many
from jaxlogit._inference.distributions import critical_value
from jaxlogit._inference.driver import data_of, run
from jaxlogit._inference.infer import raw_basis
from jaxlogit._inference.information import Information
from jaxlogit._inference.ratio import refuse_firth
from jaxlogit._inference.result import term_names, term_positions
from jaxlogit._inference.rows import map_rows
from jaxlogit._likelihood import Bernoulli
from jaxlogit._params import SoftmaxParams
from jaxlogit._request import deliver
from jaxlogit._result import Fit
from jaxlogit._solver.problem import Problem
from jaxlogit._sweeps.contract import Block
from jaxlogit._warn import warn
from jaxlogit._xp import Array

_BATCH_NUMBERS = 2**25  # in the members' matrices, together
_MOST_ROUNDS = 40
_LAST_STEP = 1e-5  # in standard errors; Newton's method leaves about its square


def profile_intervals(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    level: float = 0.95,
    terms: Any = None,
) -> Array:
    """The values of each term that a likelihood-ratio test would not reject, as R's `confint`.

    The result is (d + 1, 2), intercept first, with NaN for terms that were not estimated. `terms`
    chooses its rows, by name or position. The other arguments are those of `infer`. This is for
    the binary model, runs on the host, and costs about eight fits for each term.
    """
    if is_tracing():
        raise ValueError("profile_intervals cannot run under jit or vmap. Call it outside.")
    data = data_of(fit, X, y, weights, offset)
    refuse_firth(fit, "`infer(...).conf_int()`")
    if isinstance(fit.params, SoftmaxParams):
        raise ValueError("Profile intervals are for the binary model. Use `infer(...).conf_int()`.")
    names = term_names(fit.names or data.names, data.X.shape[1])
    chosen = range(len(names)) if terms is None else term_positions(terms, names)
    on_host = jax.device_get(data)._replace(host=True)
    return deliver(
        run(_limits, fit, on_host, settings=(tuple(chosen), critical_value(level))), data
    )


def _limits(
    problem: Problem, information: Information, chosen: tuple[int, ...], critical: float
) -> tuple[Array, Information]:
    objective, limits = information.objective, np.full((len(chosen), 2), np.nan)
    if information.verdict:
        return limits, information
    estimated, scale = objective.identified, np.sqrt(objective.unit)
    z, eta = map_rows(lambda rows: (rows.z[:, estimated] * scale, rows.eta), information)
    whitened = problem.rows.data._replace(x=z, offset=eta)
    root = raw_basis(information)[:, estimated] * scale
    estimate, se = objective.to_caller(information.theta), np.linalg.norm(root, axis=1)

    rows = np.repeat(np.flatnonzero(estimated[list(chosen)]), 2)
    terms, upper = np.array(chosen)[rows], np.arange(len(rows)) % 2
    reach = (2 * upper - 1) * se[terms]
    size = max(_BATCH_NUMBERS // max(z.size, 1), 1)
    for batch in (slice(start, start + size) for start in range(0, len(rows), size)):
        distance = _distances(whitened, root[terms[batch]] / reach[batch, None], critical)
        limits[rows[batch], upper[batch]] = estimate[terms[batch]] + distance * reach[batch]
    if np.isnan(limits[rows]).any():
        warn("Some limits are NaN, because a fit along their profile failed.")
    return limits, information


def _distances(data: Block, directions: np.ndarray, critical: float) -> np.ndarray:
    """How far along each unit vector, (B, k), the profile deviance rises by `critical**2`.

    The profile is convex, so Newton's method finds the root from any start.
    """
    likelihood = Bernoulli()
    others = np.linalg.qr(directions[:, :, None], mode="complete").Q[:, :, 1:]
    held, X = directions @ data.x.T, data.x @ others
    least = likelihood.loss_and_residual(data.offset, data.y)[0]
    distance = np.full(len(directions), critical)
    for _ in range(_MOST_ROUNDS):
        eta = data.offset + distance[:, None] * held
        if X.shape[-1]:
            fits = fit_many(X, data.y, weights=data.weights, offset=eta, intercept=False, tol=1e-6)
            eta = eta + (X @ fits.coef[:, :, None])[:, :, 0]
        loss, residual = likelihood.loss_and_residual(eta, data.y)
        excess = data.weighted(loss - least).sum(axis=1) - critical**2 / 2
        step = excess / data.weighted(residual * held).sum(axis=1)
        # A member that failed comes nearer, where its fit is easier, and tries again.
        distance = np.where(np.isfinite(step), distance - step, distance / 2)
        if (abs(step) < _LAST_STEP).all():
            break
    return np.where(abs(step) < _LAST_STEP, distance, np.nan)

"""Likelihood-ratio tests."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlogit._designs.choose import as_design
from jaxlogit._inference.distributions import ChiSquaredTest
from jaxlogit._inference.driver import data_of, run
from jaxlogit._inference.information import Information, Verdict
from jaxlogit._inference.result import term_positions
from jaxlogit._inference.surface import Surface, run_on_host
from jaxlogit._inference.weights import check_likelihood_cov, require_counts
from jaxlogit._problem import Problem
from jaxlogit._result import Fit
from jaxlogit._solver.strategy import solve
from jaxlogit._status import Status
from jaxlogit._text import term_names
from jaxlogit._warn import warn
from jaxlogit._xp import Array


def likelihood_ratio_test(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    terms: Any,
    weights: Any = None,
    offset: Any = None,
    cov: str | None = None,
) -> ChiSquaredTest:
    """Fit again without some terms, and test the rise in deviance.

    `terms` holds names, or positions with the intercept at 0. `df` is the fall in the number of
    estimated parameters. A Firth fit gets the penalised test of R's `logistf`, on the host: the
    terms are held at 0, and the penalty stays that of the full model. Weights that are not whole
    numbers are refused, unless `cov="model"`. The other arguments and errors are those of `infer`.
    """
    data = data_of(fit, X, y, weights, offset)
    check_likelihood_cov(cov)
    dropped = tuple(term_positions(terms, term_names(data.names, data.X.shape[1])))
    if fit.firth:
        what = "likelihood_ratio_test of a Firth fit"
        return run_on_host(what, _penalised_test, fit, data, dropped, cov)
    return run(_test, fit, data, settings=(dropped, cov))


def ratio_statistics(fit: Fit, X: Any, y: Any, *, weights: Any, offset: Any) -> Array:
    """(d + 1,): the statistic for each estimated term of a binary model, on its own."""
    data = data_of(fit, X, y, weights, offset)
    return run_on_host("ratio_statistics", _each_term, fit, data)


def _test(
    problem: Problem, information: Information, dropped: tuple[int, ...], cov: str | None
) -> tuple[ChiSquaredTest, Information]:
    value, df, information = _refit(problem, require_counts(information, cov), dropped)
    rise = value - information.loss / information.objective.unit
    return ChiSquaredTest(2 * problem.rows.xp.maximum(rise, 0), df), information


def _refit(
    problem: Problem, information: Information, dropped: tuple[int, ...]
) -> tuple[Array, Array, Information]:
    """The objective of the model without these terms, and how many parameters it has lost."""
    objective = information.objective
    kept = np.setdiff1d(np.arange(len(problem.penalty.l2)), np.array(dropped) - 1)
    intercept = problem.options.intercept and 0 not in dropped
    options = replace(problem.options, unpenalised_columns=range(len(kept)), intercept=intercept)
    reduced = solve(problem.columns(kept)._replace(options=options))

    contrasts = objective.present.sum() - 1 if objective.family.shift_invariant else 1
    df = information.n_terms - contrasts * (intercept + (~reduced.aliased).sum())
    information = information.unless(reduced.status != Status.CONVERGED, Verdict.NO_REFIT)
    return reduced.objective, df, information.unless(df < 1, Verdict.NOTHING_TESTED)


def _penalised_test(
    problem: Problem, information: Information, dropped: tuple[int, ...], cov: str | None
) -> tuple[ChiSquaredTest, Information]:
    information, estimated = require_counts(information, cov), information.objective.identified
    terms = [j for j in dropped if estimated[j]]
    spare, df = np.setdiff1d(np.flatnonzero(~estimated), [0, *dropped]), len(terms)
    if len(spare) and not information.verdict:
        _, df, information = _refit(problem, information, dropped)
    information = information.unless(df < 1, Verdict.NOTHING_TESTED)
    if information.verdict:
        return ChiSquaredTest(np.nan, df), information
    surface = Surface(information)
    held = np.linalg.qr(surface.axes[terms].T).Q
    if df < len(terms):  # aliased columns stand in for some of the terms, which stay free
        moves = surface.coordinates(as_design(problem.rows.data.x).take(spare - 1).x.T)
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), np.finfo(float).tiny)
        held = held @ np.linalg.svd(moves @ held).Vh[-int(df) :].T
    (statistic,) = _statistics(surface, held[None])
    return ChiSquaredTest(statistic, df), information.unless(np.isnan(statistic), Verdict.NO_REFIT)


def _each_term(_: Problem, information: Information) -> tuple[Array, Information]:
    statistics = np.full(len(information.theta), np.nan)
    if information.verdict:
        return statistics, information
    surface = Surface(information)
    terms = np.flatnonzero(surface.estimated)
    for batch in surface.batches(len(terms)):
        statistics[terms[batch]] = _statistics(surface, surface.axes[terms[batch], :, None])
    if np.isnan(statistics[terms]).any():
        warn("Some p-values are NaN, because the fit without their term failed.")
    return statistics, information


def _statistics(surface: Surface, held: np.ndarray) -> np.ndarray:
    """Twice the least rise at which the combinations of terms in `held`, (B, k, m), are 0."""
    nearest = np.matvec(held, surface.null @ held)
    rises = surface.least(nearest, held).value
    again = np.isnan(rises) | surface.has_valleys  # the first start may be too far out to evaluate
    rises[again] = np.fmin(rises[again], surface.least_from_null(nearest[again], held[again]).value)
    return 2 * rises.clip(0)

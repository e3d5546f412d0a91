"""The likelihood-ratio test."""

import dataclasses
from typing import Any

import numpy as np

from jaxlogit._inference.distributions import ChiSquaredTest
from jaxlogit._inference.driver import data_of, run
from jaxlogit._inference.information import Information, Verdict
from jaxlogit._inference.result import term_names, term_positions
from jaxlogit._result import Fit
from jaxlogit._solver.problem import Problem
from jaxlogit._solver.strategy import attempt, investigate
from jaxlogit._status import Status
from jaxlogit._xp import branch


def likelihood_ratio_test(
    fit: Fit, X: Any, y: Any, *, terms: Any, weights: Any = None, offset: Any = None
) -> ChiSquaredTest:
    """Fit again without some terms, and test the rise in deviance.

    `terms` holds names, or positions with the intercept at 0. `df` is the fall in the number of
    estimated parameters. The other arguments, and the errors, are those of `infer`.
    """
    data = data_of(fit, X, y, weights, offset)
    refuse_firth(fit, "`infer(...).wald_test`")
    dropped = term_positions(terms, term_names(fit.names or data.names, data.X.shape[1]))
    return run(_test, fit, data, settings=(tuple(dropped),))


def refuse_firth(fit: Fit, instead: str) -> None:
    if fit.firth:
        raise ValueError(
            "A Firth fit does not maximise the likelihood, so likelihood ratios do not apply to "
            f"it. Use {instead}."
        )


def _test(
    problem: Problem, information: Information, dropped: tuple[int, ...]
) -> tuple[ChiSquaredTest, Information]:
    objective, xp = information.objective, problem.rows.xp
    kept = np.setdiff1d(np.arange(len(problem.l2)), np.array(dropped) - 1)
    intercept = problem.options.intercept and 0 not in dropped
    options = dataclasses.replace(problem.options, suspects=range(len(kept)), intercept=intercept)
    smaller = problem.columns(kept)._replace(options=options)
    first = attempt(smaller)
    unsettled = first.status == Status.NOT_CONVERGED
    reduced = branch(unsettled, lambda: investigate(smaller, first), lambda: first)

    contrasts = objective.present.sum() - 1 if objective.n_logits > 1 else 1
    df = information.n_terms - contrasts * (intercept + (~reduced.aliased).sum())
    statistic = 2 * xp.maximum(reduced.objective - information.loss / objective.unit, 0)
    information = information.unless(reduced.status != Status.CONVERGED, Verdict.IMPRECISE)
    return ChiSquaredTest(statistic, df), information.unless(df < 1, Verdict.NOTHING_TESTED)

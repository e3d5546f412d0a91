"""How well a model fits, and which rows it leans on."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._families.protocol import Family
from jaxlogit._inference.distributions import special
from jaxlogit._inference.driver import data_of, run
from jaxlogit._inference.information import Information
from jaxlogit._inference.rows import Whitened, map_rows
from jaxlogit._input import is_traced
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Problem
from jaxlogit._result import Fit
from jaxlogit._solver.strategy import solve_well_posed
from jaxlogit._status import Status
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._text import aligned
from jaxlogit._xp import Array, namespace


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class FitStatistics:
    """Measures of fit, for the log-likelihood l, its null value l0, and k estimated terms."""

    log_likelihood: Array  # l, without Firth's penalty and without binomial coefficients
    deviance: Array  # twice its shortfall from that of a perfect fit
    null_deviance: Array  # of the model with only the intercept, if any, and the offset
    aic: Array  # 2 k - 2 l
    binomial_aic: Array  # with the binomial coefficients of grouped rows in l, as R has it
    bic: Array  # k log(n) - 2 l, where n is the sum of the weights
    mcfadden_r2: Array  # 1 - l / l0
    n_rows: Array  # of positive weight
    n_terms: Array  # k

    def __repr__(self) -> str:
        plain = not is_traced(self) and getattr(self.aic, "shape", None) == ()
        cells = [[name, f"{v:.8g}" if plain else repr(v)] for name, v in vars(self).items()]
        return "\n  ".join(["FitStatistics", *aligned(cells)])


class Influence(NamedTuple):
    """For each row, (n,). Both are 0 for a row of zero weight."""

    leverage: Array
    cooks_distance: Array  # NaN where the leverage is 1


def fit_statistics(
    fit: Fit, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> FitStatistics:
    """Deviance, AIC, BIC and McFadden's R^2. The arguments and errors are those of `infer`."""
    return run(_statistics, fit, data_of(fit, X, y, weights, offset))


def influence(fit: Fit, X: Any, y: Any, *, weights: Any = None, offset: Any = None) -> Influence:
    """Leverage and Cook's distance for a binary fit. The arguments are those of `infer`.

    With `v = w p (1 - p)`, the leverage is `h = v x' inv(H) x`. For k terms and the Pearson
    residual r, Cook's distance is `r^2 h / (k (1 - h)^2)`.
    """
    data = data_of(fit, X, y, weights, offset)
    if fit.model.shape:
        raise ValueError("Leverage and Cook's distance are defined for the binary model only.")
    return run(_influence, fit, data)


def _statistics(problem: Problem, information: Information) -> tuple[FitStatistics, Information]:
    xp, family = problem.rows.xp, problem.options.family
    options = dataclasses.replace(problem.options, unpenalised_columns=())
    bare = problem.columns(np.arange(0))
    bare = bare._replace(options=options, penalty=Penalties(bare.penalty.l2))
    null = solve_well_posed(bare)
    null_loss = xp.where(null.status == Status.CONVERGED, null.objective, np.nan)
    totals = bare.rows.reduce(_saturated, family, width=2 * information.objective.n_logits)
    loss, k = information.loss / information.objective.unit, information.n_terms
    return FitStatistics(
        log_likelihood=-loss,
        deviance=2 * (loss - totals["loss"]),
        null_deviance=2 * (null_loss - totals["loss"]),
        aic=2 * (loss + k),
        binomial_aic=2 * (loss + k - totals["log_binomial"]),
        bic=2 * loss + k * xp.log(totals["weight"]),
        mcfadden_r2=1 - loss / null_loss,
        n_rows=totals["count"],
        n_terms=k,
    ), information


def _saturated(block: Block, family: Family) -> Totals:
    shares, functions = family.class_shares(block.y), special(block.y)
    trials = block.row_weights()
    ways = functions.gammaln(trials + 1) - functions.gammaln(trials * shares + 1).sum(axis=0)
    return {
        "loss": trials @ functions.entr(shares).sum(axis=0),
        "log_binomial": namespace(ways).where(shares.max(axis=0) < 1, ways, 0).sum(),
        "weight": trials.sum(),
        "count": block.counted().sum(dtype=trials.dtype),
    }


def _influence(_: Problem, information: Information) -> tuple[Influence, Information]:
    def of_rows(rows: Whitened) -> tuple[Array, Array]:
        return rows.leverage, (rows.scores**2).sum(axis=1) / rows.slack**2

    leverage, squared_step = map_rows(of_rows, information)
    scale = information.n_terms * information.objective.unit
    return Influence(leverage, squared_step / scale), information

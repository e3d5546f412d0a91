"""An exact test of whether the labels depend on the columns at all."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit._experiments.batch import Batch, on_host, replaced, wants_x64
from jaxlogit._experiments.draws import as_key, check_draws, permutations, used_rows
from jaxlogit._experiments.run import fit_batch
from jaxlogit._fit import fit_one
from jaxlogit._input import Data, as_data, is_traced
from jaxlogit._problem import Inputs, Options, promised_accuracy
from jaxlogit._request import Settings, as_penalties, make_request
from jaxlogit._result import Fit
from jaxlogit._xp import Array, namespace, with_solver_settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class PermutationTest:
    """The result of `permutation_test`."""

    statistic: Array  # twice the fall in the objective from the intercept-only model to `fit`
    p_value: Array  # `(1 + count) / (1 + draws)`, counting draws that reach the statistic or fail
    null_statistics: Array  # (draws,): NaN for a draw that failed
    n_failed: Array
    fit: Fit  # of the data themselves

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.statistic):
            return f"PermutationTest(statistic={self.statistic!r}, p_value={self.p_value!r})"
        failures = f", of which {self.n_failed} failed and count as extreme" * bool(self.n_failed)
        return (
            f"PermutationTest(statistic={self.statistic:.6g}, p_value={self.p_value:.4g}, "
            f"{len(self.null_statistics)} draws{failures})"
        )


def permutation_test(
    key: Any,
    X: Any,
    y: Any,
    *,
    draws: int = 1000,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    n_classes: int | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> PermutationTest:
    """Test the likelihood ratio against the intercept-only model, by shuffling the labels.

    Weights move with their labels, and rows of weight 0 stay out. With a penalty, the statistic
    includes it, and the test is as exact. Draw i depends only on `key` and i.

    The arguments, and the errors if the data themselves have no optimum, are those of `fit`. An
    `offset` is refused.
    """
    key = as_key(key)
    if offset is not None:
        raise ValueError(
            "A permutation test cannot take an offset: each row then has its own probability "
            "under the null, so labels are not exchangeable. Use `infer` or `bootstrap`."
        )
    data = as_data(X, y, weights, n_classes=n_classes, also=(l2, l1))
    check_draws(draws, 1, data, n_classes)
    settings = Settings(True, n_classes, False, tol, max_steps)
    inputs, options = make_request(data, as_penalties(data, l2, l1), settings)

    fit = fit_one(inputs, options, data)
    labels = on_host(data.y)
    weights = np.ones(len(labels), data.dtype) if weights is None else on_host(data.weights)
    batch = _shuffles(key, draws, inputs, data, labels, weights)
    fits = fit_batch(batch, inputs, options, data, fit)
    return _compare(fit, fits, labels, weights, options)


def _shuffles(
    key: Array, draws: int, inputs: Inputs, data: Data, labels: Array, weights: Array
) -> Batch:
    used = used_rows(data)
    rows, rank = np.flatnonzero(used), np.cumsum(used) - 1
    moving = {"y": labels} if data.weights is None else {"y": labels, "weights": weights}

    def own(start: Any, count: int, host: bool) -> dict[str, Array]:
        with jax.enable_x64(wants_x64(data.host)):
            order = permutations(key, start, count, len(rows), host)
            xp = namespace(order)
            if not used.all():
                order = xp.where(used[None], xp.asarray(rows)[order][:, rank], np.argmin(used))
            return {name: xp.asarray(values)[order] for name, values in moving.items()}

    xp = namespace(labels, weights)
    means = {"y": xp.average(labels, weights=weights), "weights": weights.sum() / len(rows)}
    typical = {name: (means[name] * used).astype(data.dtype) for name in moving}
    return Batch(draws, replaced(inputs, **typical), own, tuple(moving))


@with_solver_settings
def _compare(fit: Fit, fits: Fit, labels: Array, weights: Array, options: Options) -> Any:
    xp, dtype = namespace(fit.objective), options.dtype
    if not is_traced(labels, weights):
        labels, weights = labels.astype(np.float64), weights.astype(np.float64)
    host = namespace(labels, weights)
    classes = options.family.class_shares(labels) @ weights
    null = -(classes * host.log(host.where(classes > 0, classes, 1) / classes.sum())).sum()
    null = null.astype(dtype)

    # Discrete data give exact ties, which must count whatever the solver's error and rounding.
    accuracy = options.tol or promised_accuracy(dtype)
    slack = accuracy / 2 * (weights @ weights) / weights.sum() + 4 * np.finfo(dtype).eps * null
    count = (~(fits.objective > fit.objective + slack.astype(dtype))).sum(dtype=dtype)
    p_value = xp.where(fit.converged, (1 + count) / (1 + len(fits.status)), np.nan).astype(dtype)
    statistic, null_statistics = (xp.maximum(2 * (null - f.objective), 0) for f in (fit, fits))
    return PermutationTest(statistic, p_value[()], null_statistics, (~fits.converged).sum(), fit)

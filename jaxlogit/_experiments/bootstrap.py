"""Standard errors and intervals from refits of resampled data."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxlogit._experiments.batch import Batch, on_host, replaced, wants_x64
from jaxlogit._experiments.draws import (
    as_ids,
    as_key,
    check_draws,
    resample_trials,
    resampled_weights,
    used_rows,
)
from jaxlogit._experiments.run import fit_batch
from jaxlogit._fit import fit_one
from jaxlogit._input import Data, as_data, check_aligned, is_traced, is_tracing
from jaxlogit._problem import Inputs
from jaxlogit._request import Settings, as_penalties, make_request
from jaxlogit._result import Fit
from jaxlogit._status import Status
from jaxlogit._text import term_table
from jaxlogit._warn import warn
from jaxlogit._xp import Array, namespace, with_solver_settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """The result of `bootstrap`.

    Vectors are (d + 1,), or (K, d + 1) for K classes, with the intercept first. They are NaN for
    terms that `fit` did not estimate: aliased columns, absent classes, an intercept that is off.

    Attributes:
        fit: of the data themselves.
        fits: a batch, with a member for each draw.
        drops_failures: whether `failed="drop"` was passed.
    """

    fit: Fit
    fits: Fit
    drops_failures: bool = field(metadata={"static": True})

    @property
    def failed(self) -> Array:
        """(draws,): those with no optimum, or with no information on a column or a class."""
        return ~self.fits.converged | self._lost_terms

    @property
    def n_failed(self) -> Array:
        return self.failed.sum()

    @property
    def estimate(self) -> Array:
        return _terms(self.fit)

    @property
    @with_solver_settings
    def se(self) -> Array:
        """The standard deviation over the draws."""
        samples, spoil = self._samples()
        return namespace(samples).nanstd(samples, axis=0, ddof=1) * spoil

    @with_solver_settings
    def conf_int(self, level: float = 0.95, method: str = "percentile") -> Array:
        """The shape of `estimate`, and then the lower and upper limits.

        "percentile" takes quantiles of the draws, and "basic" reflects them about the estimate.
        """
        if method not in ("percentile", "basic"):
            raise ValueError(f'method must be "percentile" or "basic", not {method!r}.')
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        samples, spoil = self._samples()
        xp, shares = namespace(samples), np.array([1 - level, 1 + level], samples.dtype) / 2
        # At these plotting positions, B draws cut the line into B + 1 equally likely parts.
        count = (~self.failed).sum(dtype=samples.dtype)
        shares = xp.clip((shares * (count + 1) - 1) / xp.maximum(count - 1, 1), 0, 1)
        low, high = xp.nanquantile(samples, shares, axis=0) * spoil
        if method == "basic":
            low, high = 2 * self.estimate - high, 2 * self.estimate - low
        return xp.stack([low, high], axis=-1)

    @property
    def reason(self) -> str:
        """Why draws failed; empty if none did."""
        if not self.n_failed:
            return ""
        status = np.asarray(self.fits.status)
        counts = {kind.name: np.sum(status == kind) for kind in Status if kind != Status.CONVERGED}
        counts["with an aliased column or an absent class"] = np.sum(self._lost_terms)
        kinds = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        outcome = (
            "They are left out, which can understate the uncertainty."
            if self.drops_failures
            else "Standard errors and intervals are NaN. Pass l2 > 0 or firth=True, merge rare "
            'levels, or pass failed="drop" to use only the other draws.'
        )
        return f"{self.n_failed} of {len(status)} draws failed ({kinds}). {outcome}"

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.fit.status):
            return f"Bootstrap(fit={self.fit!r}, fits={self.fits!r})"
        lines = [f"Bootstrap({len(self.fits.status)} draws)"]
        if self.estimate.ndim == 1:
            table = np.column_stack([self.estimate, self.se, self.conf_int()])
            rows = ([f"{value:.5g}" for value in row] for row in table)
            lines += term_table(
                self.fit.names, len(table), rows, ("estimate", "se", "2.5%", "97.5%")
            )
        return "\n  ".join(filter(None, [*lines, self.reason]))

    @property
    @with_solver_settings
    def _lost_terms(self) -> Array:
        xp, draws = namespace(self.fits.status), len(self.fits.status)
        lost = xp.isnan(_terms(self.fits)) & ~xp.isnan(self.estimate)
        return self.fits.converged & lost.reshape(draws, -1).any(axis=1)

    def _samples(self) -> tuple[Array, Array]:
        """The draws, NaN where dropped; and a factor that is NaN for terms with no answer."""
        xp, failed, terms = namespace(self.fits.status), self.failed, _terms(self.fits)
        usable = (~failed).sum() >= (2 if self.drops_failures else len(failed))
        known = usable & ~xp.isnan(self.estimate)
        samples = xp.where(failed.reshape(-1, *[1] * known.ndim), np.nan, terms)
        return xp.where(known, samples, 0), xp.where(known, 1, np.nan).astype(terms.dtype)


def bootstrap(
    key: Any,
    X: Any,
    y: Any,
    *,
    draws: int = 1000,
    clusters: Any = None,
    unit: str = "rows",
    failed: str = "nan",
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    firth: bool = False,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Bootstrap:
    """Refit on resamples drawn with replacement. Draw i depends only on `key` and i.

    Args:
        clusters: (n,) labels. Whole clusters are drawn instead of rows.
        unit: "rows" draws each row with its weight; rows of weight 0 are never drawn. "trials" is
            for grouped data, with `weights` trials and `y * weights` successes in each row: it
            draws single trials, as if each had a row of its own.
        failed: with "nan", one failed draw makes the standard errors and intervals NaN, with a
            warning. With "drop", they come from the other draws.

    The other arguments, and the errors if the data themselves have no optimum, are those of `fit`.
    """
    key = as_key(key)
    if failed not in ("nan", "drop"):
        raise ValueError(f'failed must be "nan" or "drop", not {failed!r}.')
    if unit not in ("rows", "trials"):
        raise ValueError(f'unit must be "rows" or "trials", not {unit!r}. See also `clusters`.')
    if unit == "trials" and (clusters is not None or weights is None):
        raise ValueError('unit="trials" needs the numbers of trials as weights, and no clusters.')
    data = as_data(X, y, weights, offset, n_classes=n_classes, also=(l2, l1, lower, upper))
    check_draws(draws, 2, data, n_classes)
    check_aligned(X=X, y=y, clusters=clusters)
    settings = Settings(intercept, n_classes, firth, tol, max_steps)
    inputs, options = make_request(data, as_penalties(data, l2, l1, lower, upper), settings)

    fit = fit_one(inputs, options, data)
    if unit == "trials":
        batch = _by_trials(key, draws, inputs, data, binary=n_classes is None)
    else:
        batch = _by_rows(key, draws, inputs, data, clusters)
    result = Bootstrap(fit, fit_batch(batch, inputs, options, data, fit), failed == "drop")
    if failed == "nan" and not is_tracing() and result.n_failed:
        warn(result.reason)
    return result


def _by_rows(key: Array, draws: int, inputs: Inputs, data: Data, clusters: Any) -> Batch:
    used = used_rows(data)
    ids, n_units = None, int(used.sum())
    if clusters is not None:
        ids, n_units = as_ids("clusters", clusters, used)
    elif not used.all():
        ids = np.maximum(np.cumsum(used, dtype=np.int32) - 1, 0)
    if n_units < 2:
        units = "row" if clusters is None else "cluster"
        raise ValueError(f"Only one {units} has weight, so every resample would be the same.")
    weights = np.ones(len(used), data.dtype) if data.weights is None else on_host(data.weights)

    def own(start: Any, count: int, host: bool) -> dict[str, Array]:
        with jax.enable_x64(wants_x64(data.host)):
            return {"weights": resampled_weights(key, start, count, n_units, ids, weights, host)}

    return Batch(draws, replaced(inputs, weights=weights), own, ("weights",), clusters is None)


def _by_trials(key: Array, draws: int, inputs: Inputs, data: Data, binary: bool) -> Batch:
    if is_tracing():
        raise ValueError('unit="trials" needs concrete data. Call it outside jit, vmap and grad.')
    y, trials = (on_host(part).astype(np.float64) for part in (data.y, data.weights))
    successes = y * trials if binary else trials
    counts = np.stack([successes, trials])
    if (fractional := (abs(counts - counts.round()) > 1e-3 + 1e-6 * counts).any(axis=0)).any():
        row = fractional.argmax()
        raise ValueError(
            f'unit="trials" needs whole numbers of trials and successes, but row {row} has '
            f"{trials[row]:g} and {successes[row]:g}. Pass `successes / trials` as y."
        )

    def own(start: int, count: int, host: bool) -> dict[str, Array]:
        hits, weights = resample_trials(key, start, count, *counts.round())
        labels = {"y": (hits / np.maximum(weights, 1)).astype(data.dtype)} if binary else {}
        return {"weights": weights.astype(data.dtype), **labels}

    return Batch(draws, inputs, own, ("weights", "y") if binary else ("weights",), resampled=True)


def _terms(fit: Fit) -> Array:
    """The intercept and coefficients side by side, with NaN for those that were not estimated."""
    xp, intercept = namespace(fit.coef), fit.intercept[..., None]
    aliased = fit.aliased if fit.coef.ndim == fit.aliased.ndim else fit.aliased[..., None, :]
    coef = xp.where(aliased | ~xp.isfinite(intercept), np.nan, fit.coef)
    intercept = xp.where(xp.isfinite(intercept) & fit.has_intercept, intercept, np.nan)
    return xp.concatenate([intercept, coef], axis=-1)

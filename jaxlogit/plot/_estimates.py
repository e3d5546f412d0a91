"""Coefficients: with their intervals, and along a path of penalties."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from jaxlogit._experiments.bootstrap import Bootstrap
from jaxlogit._experiments.cross_validation import CrossValidation
from jaxlogit._experiments.path import Path
from jaxlogit._inference.result import Inference, term_positions
from jaxlogit._text import by_class, term_names
from jaxlogit.plot import _canvas as canvas
from jaxlogit.plot._canvas import GUIDE, LEGEND_ENTRIES, axes, expect


def coefficients(
    result: Any,
    *,
    terms: Any = None,
    level: float = 0.95,
    odds_ratios: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each estimate with its interval, one to a row.

    Args:
        result: from `infer`, `bootstrap` or `fit_formula`. The intervals are its `conf_int`.
        terms: names, or positions with the intercept at 0. The default is all but the intercept.
        odds_ratios: draw `exp` of everything, on a log scale.
    """
    model, result = result, getattr(result, "inference", result)
    expect("result", result, Inference | Bootstrap, "`infer`, `bootstrap` or `fit_formula`")
    estimate, limits = np.asarray(result.estimate), np.asarray(model.conf_int(level))
    if len(limits) < len(estimate):  # a formula model's table may have no row for the intercept
        limits = np.vstack([[np.nan, np.nan], limits])
    if isinstance(result, Inference):
        names, is_batch, classes = result.names, bool(result._batch_shape), "{1} vs 0: "
    else:
        names = term_names(result.fit.names, estimate.shape[-1] - 1)
        is_batch, classes = np.ndim(result.fit.status) > 0, "class {0}: "
    is_softmax = estimate.ndim > 1
    if is_batch:
        raise ValueError("This result is a batch. Draw one member at a time.")
    chosen = term_positions((range(1, len(names)) or 0) if terms is None else terms, names)
    prefixes = [classes.format(k, k + 1) for k in range(len(estimate))] if is_softmax else [""]
    labels = [prefix + names[j] for prefix in prefixes for j in chosen]
    estimate, limits = estimate[..., chosen].ravel(), limits[..., chosen, :].reshape(-1, 2)
    missing = [np.isnan(estimate), np.isnan(limits).any(axis=1)]
    notes = np.select(missing, [" (not estimated)", " (no interval)"], "")

    ax, rows = axes(ax, rows=len(labels)), np.arange(len(labels))
    if odds_ratios:
        # Beyond this, the axis's own arithmetic overflows.
        estimate, limits = (np.exp(a.astype(float).clip(-200, 200)) for a in (estimate, limits))
    (points,) = ax.plot(estimate, rows, "o")
    ax.hlines(rows, *limits.T, color=points.get_color())
    ax.axvline(int(odds_ratios), **GUIDE)
    if odds_ratios:
        _use_ratio_scale(ax)
    canvas.label_rows(ax, [label + note for label, note in zip(labels, notes, strict=True)])
    what = "odds ratio" if odds_ratios else "coefficient"
    ax.set_xlabel(f"{what}, with {100 * level:g}% interval")
    return ax


def _use_ratio_scale(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < 1e3:  # on a short axis, powers of ten are too few
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("")


def path(result: Path, *, cv: CrossValidation | None = None, ax: Axes | None = None) -> Axes:
    """Each coefficient against the penalty. The legend names those that grow largest.

    Args:
        result: from `fit_path`. A point that failed leaves a gap.
        cv: from `cross_validate`, to add its curve, on a second y axis, and its choice.
    """
    expect("result", result, Path, "`fit_path`")
    result = jax.device_get(result)
    name, grid, order = _penalty_axis(result)
    coef = result.fits.coef[order]
    columns = term_names(result.fits.names, coef.shape[-1])[1:]
    names = by_class(columns, result.fits.model.n_classes)
    coef = coef.reshape(len(grid), -1)
    sizes = np.nan_to_num(np.abs(coef)).max(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if cv is not None and _penalty_axis(_one_target(cv))[0] != name:
        raise ValueError(f"The path varies {name}, but cv does not. Give both the same grid.")

    ax = axes(ax)
    ax.plot(grid, coef[:, ranked[LEGEND_ENTRIES:]], color="0.8", linewidth=0.8)
    entries = [(ax.plot(grid, coef[:, j])[0], names[j]) for j in ranked[:LEGEND_ENTRIES]]
    ax.axhline(0, **GUIDE)
    ax.set_ylabel("coefficient")
    _use_penalty_scale(ax, name, grid)
    if cv is not None:
        entries += _draw_held_out_losses(cv, ax.twinx(), color="black")
    canvas.add_legend_above(ax, entries)
    return ax


def cross_validation(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out log loss against the penalty, with each fold's own curve and the choice."""
    cv = _one_target(cv)
    name, grid, order = _penalty_axis(cv)
    ax = axes(ax)
    folds = ax.plot(grid, cv.fold_losses.T[order], color="0.75", linewidth=0.8)
    canvas.add_to_legend(ax, [(folds[0], "each fold"), *_draw_held_out_losses(cv, ax)])
    _use_penalty_scale(ax, name, grid)
    return ax


def _draw_held_out_losses(cv: CrossValidation, ax: Axes, **style: Any) -> list:
    name, grid, order = _penalty_axis(cv)
    (line,) = ax.plot(grid, np.asarray(cv.losses)[order], marker=".", linewidth=2, **style)
    chosen = float(getattr(cv, name))
    choice = ax.axvline(chosen, color=line.get_color(), linestyle=":")
    ax.set_ylabel("held-out log loss")
    edge = ", at the grid's edge" * bool(cv.at_edge)
    return [(line, "held-out loss"), (choice, f"{name} = {chosen:.3g}{edge}")]


def _one_target(cv: CrossValidation) -> CrossValidation:
    expect("cv", cv, CrossValidation, "`cross_validate`")
    if np.ndim(cv.losses) > 1:
        raise ValueError("cv has many targets. Cross-validate the one that you want to draw.")
    return jax.device_get(cv)


def _penalty_axis(result: Path | CrossValidation) -> tuple[str, np.ndarray, np.ndarray]:
    """The penalty that varies, which is l1 if both do; its sorted values; and their order."""
    grids = {"l1": result.l1_grid, "l2": result.l2_grid}
    given = {name: np.asarray(grid) for name, grid in grids.items() if grid is not None}
    name = max(given, key=lambda name: len(np.unique(given[name])))
    order = np.argsort(given[name], kind="stable")
    return name, given[name][order], order


def _use_penalty_scale(ax: Axes, name: str, grid: np.ndarray) -> None:
    if grid[0] > 0:
        ax.set_xscale("log")
    elif grid[-1] > 0:
        ax.set_xscale("symlog", linthresh=grid[grid > 0][0])
        ax.set_xlim(0, grid[-1])
    ax.set_xlabel(name)

"""Training runs and gradient checks."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxlogit._compare import GradientComparison
from jaxlogit._result import Fit
from jaxlogit._training.loop import Training
from jaxlogit.plot import _canvas as canvas
from jaxlogit.plot._canvas import GUIDE, LEGEND_ENTRIES, axes, expect

_MOST_ENTRIES = 25
_MARKERS: dict[str, dict[str, Any]] = {
    "jax.grad": {"marker": "o", "markersize": 12, "markerfacecolor": "none"},
    "forward mode": {"marker": "+", "markersize": 9},
    "finite diff.": {"marker": "x", "markersize": 7},
    "yours": {"marker": "D", "markersize": 6},
}


def losses(
    run: Training, *, labels: Any = None, optimum: Fit | float | None = None, ax: Axes | None = None
) -> Axes:
    """The objective at each step of one run, or of a batch of runs from `vmap`.

    Args:
        labels: a name for the run, or one for each run of a batch.
        optimum: a `Fit` of the same problem, or its objective. The excess over it is then drawn on
            a log scale, down to the dtype's rounding.
    """
    expect("run", run, Training, "`train`")
    run = jax.device_get(run)
    ends = np.asarray(run.objective)[..., None]
    curves = np.concatenate([run.losses, ends], axis=-1).reshape(ends.size, -1)
    names = _run_names(labels, len(curves))
    verdicts = np.select([run.converged, run.diverged], ["", "diverged"], "not converged").ravel()
    lowest = optimum.objective if isinstance(optimum, Fit) else optimum
    best = None if lowest is None else float(lowest)

    ax, entries = axes(ax), []
    for curve, name, verdict in zip(curves, names, verdicts, strict=True):
        # A run that blows up leaves the picture, and does not flatten the others.
        curve = np.where(np.isfinite(curve), curve, np.inf)
        escaped = np.flatnonzero(curve > 2 * curve[0])
        if verdict == "diverged" and len(escaped):
            curve = np.minimum(curve[: escaped[0] + 1], 2 * curve[0])
        if best is not None:
            curve = np.maximum(curve - best, np.finfo(curve.dtype).eps * abs(best))
        (line,) = ax.plot(curve, linestyle="--" if verdict else "-")
        if name or verdict:
            entries.append((line, f"{name} ({verdict})" if name and verdict else name or verdict))
    if best is not None:
        ax.set_yscale("log")
    ax.set(xlabel="step", ylabel="objective" if best is None else "objective above the optimum")
    canvas.add_to_legend(ax, entries if labels is not None or len(curves) <= LEGEND_ENTRIES else [])
    return ax


def _run_names(labels: Any, count: int) -> list[str]:
    if labels is None:
        return [f"run {i}" for i in range(count)] if count > 1 else [""]
    given = jax.device_get(labels)
    given = [given] if np.ndim(given) == 0 else list(np.asarray(given, object).flat)
    if len(given) != count:
        raise ValueError(f"There are {len(given)} labels for {count} runs. Pass one for each.")
    return [f"{name:.4g}" if isinstance(name, float) else str(name) for name in given]


def gradients(comparison: GradientComparison, *, ax: Axes | None = None) -> Axes:
    """The hand-derived gradient as bars, with each other method's value as a mark.

    The legend gives each verdict. Of a long gradient, the entries that agree least are drawn.
    """
    expect("comparison", comparison, GradientComparison, "`compare_gradients`")
    if np.ndim(comparison.ok):
        raise ValueError("This comparison is a batch. Draw one member at a time.")
    values, errors = jax.device_get((comparison.gradients, comparison.errors))
    worst = np.nan_to_num(np.max(list(errors.values()), axis=0), nan=np.inf)
    shown = np.sort(np.argsort(-worst, kind="stable")[:_MOST_ENTRIES])

    ax, rows = axes(ax, rows=len(shown) + 2), np.arange(len(shown))
    ax.use_sticky_edges = False  # or marks at 0 would be cut in half
    bars = ax.barh(rows, values["hand-derived"][shown], height=0.6, color="0.85")
    entries: list[tuple[Any, str]] = [(bars[0], "hand-derived")]
    for method, style in _MARKERS.items():
        if method in values:
            (marks,) = ax.plot(values[method][shown], rows, linestyle="", **style)
            verdict = "agrees" if errors[method].max() <= 1 else "DISAGREES"
            entries.append((marks, f"{method}: {verdict}"))
    ax.axvline(0, **GUIDE)
    canvas.label_rows(ax, [comparison.names[j] for j in shown])
    part = f" ({len(shown)} of {len(worst)} entries)" * (len(shown) < len(worst))
    ax.set_xlabel(f"gradient of the negative log-likelihood{part}")
    canvas.add_legend_above(ax, entries)
    return ax

"""A fitted model against its data."""

from typing import Any

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxlogit._inference.distributions import critical_value, interval
from jaxlogit._inference.result import Inference
from jaxlogit._input import Data, as_array, as_data, check_aligned, check_values, is_sparse
from jaxlogit._input.model_input import as_params
from jaxlogit._input.names import select_columns
from jaxlogit._limits import MOST_BINS, check_count, check_integer
from jaxlogit._params import AnyParams
from jaxlogit._predict import predict_proba
from jaxlogit._request import family_for
from jaxlogit._result import Fit
from jaxlogit._text import listed, term_names
from jaxlogit._xp import is_jax
from jaxlogit.model import logits, sigmoid
from jaxlogit.plot._canvas import GUIDE, LEGEND_ENTRIES, PLAIN, add_to_legend, axes, expect

_MOST_POINTS = 5000  # more would only hide each other, slowly
_GRID = 300


def curve(
    model: Fit | AnyParams,
    X: Any,
    y: Any,
    *,
    feature: int | str = 0,
    inference: Inference | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A binary model's probability along one column, over the data.

    Args:
        model: a `Fit` or `Params`.
        feature: a column's position or name. The other columns are held at their means.
        inference: from `infer`, to add a band of pointwise Wald intervals at `level`.
    """
    params, data = _model_and_data(model, X, y)
    if params.family.n_classes is not None:
        raise ValueError("curve draws binary models. For several classes, use `boundary`.")
    j, name = _column(feature, data)
    values = _values(data, j)
    line = _span(values)
    held, reduced = _at_means(params, data, [j])
    eta = logits(reduced, line[:, None])

    band = None
    if inference is not None:
        expect("inference", inference, Inference, "`infer`")
        if inference.estimate.shape != (len(held) + 1,):
            raise ValueError("inference is for another model. Pass `infer(model, X, y)`.")
        root = np.nan_to_num(np.asarray(inference.root))  # terms that were not estimated are fixed
        se = np.linalg.norm(root[0] + held @ root[1:] + np.outer(line, root[1 + j]), axis=1)
        band = sigmoid(interval(eta, se, level)).T

    ax, shown = axes(ax), _some_rows(data)
    points = ax.scatter(values[shown], data.y[shown], s=14, color="0.3", alpha=0.3, linewidths=0)
    (fitted,) = ax.plot(line, sigmoid(eta), linewidth=2)
    others = ", other columns at their means" * (len(held) > 1)
    sample = f" ({len(shown):,} of {len(values):,} rows)" * (len(shown) < len(values))
    entries: list[tuple[Artist, str]] = [(points, f"data{sample}"), (fitted, f"model{others}")]
    if band is not None:
        shade = ax.fill_between(line, *band, color=fitted.get_color(), alpha=0.2, linewidth=0)
        entries.append((shade, f"{100 * level:g}% interval"))
    ax.axhline(0.5, **GUIDE)
    ax.set_xlabel(name, **PLAIN)
    ax.set_ylabel("P(y = 1)")
    corner = "upper left" if eta[-1] >= eta[0] else "upper right"
    add_to_legend(ax, entries, loc=corner, bbox_to_anchor=(0, 0, 1, 0.93))  # under the ones
    return ax


def boundary(
    model: Fit | AnyParams,
    X: Any,
    y: Any,
    *,
    features: tuple[int | str, int | str] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Where the predicted class changes, in the plane of two columns, over the data.

    Colours fade where the model is unsure. The other columns are held at their means.
    """
    params, data = _model_and_data(model, X, y)
    columns = [_column(feature, data) for feature in features]
    if len({j for j, _ in columns}) != 2 or len(columns) != 2:
        raise ValueError(f"features must be two different columns, not {features!r}.")
    (i, x_name), (j, y_name) = columns
    values = _values(data, i), _values(data, j)
    across, up = map(_span, values)
    _, reduced = _at_means(params, data, [i, j])
    p = predict_proba(reduced, np.stack(np.meshgrid(across, up), axis=-1))

    n_classes, shown = params.family.n_classes, _some_rows(data)
    colours = _class_colours(n_classes or 2)
    if n_classes is None:
        p = np.stack([1 - p, p], axis=-1)
    point_colours = params.family.class_shares(data.y[shown]).T @ colours

    ax, ranked, winner = axes(ax), np.sort(p, axis=-1), p.argmax(axis=-1)
    image = np.dstack([colours[winner], 0.3 * (ranked[..., -1] - ranked[..., -2])])
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(image, origin="lower", extent=extent, aspect="auto")
    for k in np.unique(winner)[1:]:  # the edges of the other regions include the first one's
        rival = np.where(winner == k, ranked[..., -2], ranked[..., -1])
        ax.contour(across, up, p[..., k] - rival, levels=[0], colors="black", linewidths=1.2)
    ax.scatter(values[0][shown], values[1][shown], 14, point_colours.clip(0, 1), alpha=0.8, lw=0)
    ax.set_xlabel(x_name, **PLAIN)
    ax.set_ylabel(y_name, **PLAIN)
    if len(colours) <= LEGEND_ENTRIES:
        keys = (Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours)
        add_to_legend(ax, ((key, f"y = {k}") for k, key in enumerate(keys)), loc="upper right")
    return ax


def calibration(
    probabilities: Any,
    y: Any,
    *,
    weights: Any = None,
    bins: int = 10,
    level: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The observed share of events against the mean prediction, with Wilson intervals.

    Bins hold about equal weight, and equal predictions share a bin. A weight counts as copies of
    its row. Use held-out rows: a model is close to calibrated on its own data by construction.

    Args:
        probabilities: (n,), of `y = 1`. For class k of several, pass `p[:, k]` and `y == k`.
        label: names this model in the legend.
    """
    check_integer("bins", bins)
    check_count(MOST_BINS, "Use fewer: 10 to 20 are usual.", {"bins": bins})
    check_aligned(probabilities=probabilities, y=y)
    p = np.asarray(as_array("probabilities", probabilities), float)
    if p.ndim != 1 or not ((p >= 0) & (p <= 1)).all():
        raise ValueError(
            "probabilities must have shape (n,) and lie in [0, 1]. Pass the result of "
            "`predict_proba`; with several classes, one column of it."
        )
    data = _on_host(p, y, weights)
    w = np.ones(len(p)) if data.weights is None else data.weights
    edges = np.quantile(p, np.arange(1, bins) / bins, weights=w, method="inverted_cdf")
    totals = np.array([np.bincount(np.searchsorted(edges, p), w * v) for v in (1, p, data.y)])
    count, predicted, events = totals[:, totals[0] > 0]

    z2, observed = critical_value(level) ** 2, events / count
    centre = (events + z2 / 2) / (count + z2)
    reach = np.sqrt(z2 * (events * (1 - observed) + z2 / 4)) / (count + z2)

    ax = axes(ax)
    ax.axline((0, 0), (1, 1), **GUIDE)
    (line,) = ax.plot(predicted / count, observed, marker="o")
    ax.vlines(predicted / count, centre - reach, centre + reach, color=line.get_color())
    ax.set(xlabel="predicted probability", ylabel="observed share of y = 1")
    add_to_legend(ax, [] if label is None else [(line, label)], loc="upper left")
    return ax


def _model_and_data(model: Any, X: Any, y: Any) -> tuple[AnyParams, Data]:
    params = jax.device_get(as_params("model", model))
    if np.isnan(params.coef).any() or np.isnan(params.intercept).any():
        raise ValueError("The parameters are NaN, which marks a failed fit: look at its `status`.")
    data = _on_host(select_columns(X, params.names), y, n_classes=params.family.n_classes)
    if (d := params.coef.shape[-1]) != data.X.shape[1]:
        raise ValueError(f"X has {data.X.shape[1]} columns, but the model has {d}.")
    return params, data._replace(names=params.names or data.names)


def _on_host(X: Any, y: Any, weights: Any = None, n_classes: int | None = None) -> Data:
    X, y, weights = (np.asarray(a) if is_jax(a) else a for a in (X, y, weights))
    data = as_data(X, y, weights, n_classes=n_classes)
    check_values(data, family_for(n_classes))
    return data


def _column(feature: Any, data: Data) -> tuple[int, str]:
    names = term_names(data.names, data.X.shape[1])[1:]
    if isinstance(feature, str) and feature in names:
        return names.index(feature), feature
    if isinstance(feature, int | np.integer) and 0 <= feature < len(names):
        return int(feature), names[feature]
    raise ValueError(
        f"X has no column {feature!r}. Pass a position from 0 to {len(names) - 1}, or a name: "
        f"{listed(names, 10)}."
    )


def _values(data: Data, j: int) -> np.ndarray:
    column = data.X[:, [j]]
    return np.asarray(column.toarray() if is_sparse(column) else column, float).ravel()


def _span(values: np.ndarray) -> np.ndarray:
    margin = 0.04 * np.ptp(values) or 0.5
    return np.linspace(values.min() - margin, values.max() + margin, _GRID)


def _at_means(params: AnyParams, data: Data, free: list[int]) -> tuple[np.ndarray, AnyParams]:
    """The columns' means, with 0 for the free ones; and the model in the free columns alone."""
    held = np.ravel(data.X.mean(axis=0, dtype=float))
    held[free] = 0
    return held, type(params)(params.coef[..., free], params.intercept + params.coef @ held)


def _some_rows(data: Data) -> np.ndarray:
    """In random order, so that no class of a sorted file is painted over another."""
    n = len(data.y)
    return np.random.default_rng(0).choice(n, min(n, _MOST_POINTS), replace=False)


def _class_colours(count: int) -> np.ndarray:
    if count <= LEGEND_ENTRIES:
        return colormaps["tab10"](np.arange(count))[:, :3]
    return colormaps["turbo"](np.linspace(0, 1, count))[:, :3]

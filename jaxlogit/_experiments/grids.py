"""Grids of penalties: given, or chosen from the data."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._experiments.batch import on_host, replaced
from jaxlogit._input import Data, as_array, check_values, is_traced
from jaxlogit._input.names import without_keys
from jaxlogit._limits import MOST_FITS, MOST_GRID_POINTS, check_count, check_integer, check_results
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Problem
from jaxlogit._request import Settings, as_penalties, family_for, make_request
from jaxlogit._run.concrete import solve_concrete, where_data_lie
from jaxlogit._solver import reductions
from jaxlogit._solver.kinks import steepest
from jaxlogit._solver.objective import build_objective
from jaxlogit._xp import Array

_L1_POINTS, _L2_POINTS = 50, 20


class Grid(NamedTuple):
    l1_grid: np.ndarray | None  # (G,)
    l2_grid: np.ndarray | None
    penalty: Penalties  # `l1` and `l2` are (G, d)

    @property
    def size(self) -> int:
        return len(self.penalty.l2)

    @property
    def strongest_first(self) -> np.ndarray:
        l2 = self.penalty.l2
        return np.lexsort((-l2.sum(axis=1), -(self.penalty.steepness + 0 * l2).sum(axis=1)))

    def at(self, index: Array) -> Penalties:
        return jax.tree.map(lambda part: part[index] if part.ndim == 2 else part, self.penalty)

    @property
    def edges(self) -> np.ndarray:
        """(G,): the points beyond which a better penalty might lie. None lies beyond 0."""
        grids = [grid for grid in self[:2] if grid is not None and np.ptp(grid) > 0]
        ends = [(grid == grid.max()) | ((grid == grid.min()) & (grid > 0)) for grid in grids]
        return np.any([np.zeros(self.size, bool), *ends], axis=0)


def make_grid(
    data: Data,
    settings: Settings,
    l1_grid: Any,
    l2_grid: Any,
    grid_size: int | None,
    l2: Any,
    l1: Any,
    *bounds: Any,
) -> Grid:
    """`data.y` may be a stack of targets, all of which an automatic grid then suits."""
    if is_traced(data, without_keys(l1_grid, l2_grid, l1, l2, *bounds)):
        raise ValueError(
            "Paths and cross-validation need concrete arrays. Under jit, vmap or grad, pass the "
            "grid to `fit_many` as `l2=grid[:, None]`."
        )
    if grid_size is not None:
        check_integer("grid_size", grid_size)
    if l1_grid is None and l2_grid is None:
        l2_grid = "auto"
    l1 = float(l1_grid is not None) if l1 is None else l1
    penalty = as_penalties(data, float(l2_grid is not None) if l2 is None else l2, l1, *bounds)
    l2, l1 = penalty.l2, penalty.steepness
    for name, grid, scale in (("l1", l1_grid, l1), ("l2", l2_grid, l2)):
        if grid is not None and not scale.any():
            raise ValueError(f"{name}_grid scales {name}, which is 0. Leave one of them out.")

    grids = _as_grid("l1_grid", l1_grid), _as_grid("l2_grid", l2_grid)
    sizes = [len(grid) for grid in grids if isinstance(grid, np.ndarray)]
    if len(set(sizes)) > 1:
        raise ValueError(
            f"l1_grid has {sizes[0]} values and l2_grid has {sizes[1]}, but they are taken in "
            "pairs. For every combination, flatten the two arrays of `np.meshgrid`."
        )
    (l1_grid, l2_grid), size = grids, sizes[0] if sizes else grid_size
    size = size or (_L1_POINTS if isinstance(l1_grid, str) else _L2_POINTS)
    check_grid_length(size)
    check_grid_fits(data, settings, size)
    if isinstance(l1_grid, str):
        fixed_l2 = l2 if l2_grid is None else 0 * l2
        l1_grid = _automatic_l1(data, settings, penalty._replace(l2=fixed_l2), size)
        l2_grid = l1_grid if isinstance(l2_grid, str) else l2_grid
    elif isinstance(l2_grid, str):
        l2_grid = _automatic_l2(data, settings, l2, size)

    ones = np.ones_like(l2_grid if l1_grid is None else l1_grid)
    l1s = np.outer(ones if l1_grid is None else l1_grid, l1).astype(l1.dtype)
    l2s = np.outer(ones if l2_grid is None else l2_grid, l2).astype(l2.dtype)
    return Grid(l1_grid, l2_grid, penalty._replace(l1=l1s, l2=l2s))


def check_grid_fits(data: Data, settings: Settings, size: int, n_folds: int = 1) -> None:
    fits = {"targets": math.prod(data.y.shape[:-1]), "folds": n_folds, "penalties": size}
    remedy = "Use fewer of them in each call."
    check_count(MOST_FITS, remedy, fits)
    check_results(remedy, fits, data.X.shape[1], settings.n_classes)


def check_targets(data: Data, settings: Settings) -> None:
    """Raise for bad data that every fit shares. One bad target among many is only a status."""
    shared = data if data.y.ndim == 1 else data._replace(y=np.zeros(1))
    check_values(shared, family_for(settings.n_classes))


def check_grid_length(size: int) -> None:
    remedy = "Use a coarser grid, and refine it around the best point."
    check_count(MOST_GRID_POINTS, remedy, {"penalties in a grid": size})


def _as_grid(name: str, value: Any) -> np.ndarray | str | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    if isinstance(value, Sequence) or len(getattr(value, "shape", ())) == 1:
        check_grid_length(len(value))  # before it is copied
    grid = np.zeros(0) if isinstance(value, str) else np.array(as_array(name, value), np.float64)
    if grid.ndim != 1 or not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
        raise ValueError(
            f'{name} must be "auto" or a list of finite numbers that are not negative, '
            f"not {value!r}."
        )
    return grid


def _automatic_l1(data: Data, settings: Settings, penalty: Penalties, size: int) -> np.ndarray:
    """Down from the weakest penalty that keeps every penalised coefficient at 0."""
    (n, d), l1 = data.X.shape, penalty.steepness
    free = np.flatnonzero(l1 == 0)
    inputs, options = make_request(data, penalty, settings)
    if len(free):
        part = data._replace(X=data.X[:, free])
    else:
        y, weights, offset = jax.tree.map(on_host, data[1:4])
        part = data._replace(X=np.empty((n, 0), data.dtype), y=y, weights=weights, offset=offset)
    null, null_options = make_request(part, jax.tree.map(lambda a: a[free], penalty), settings)

    def entry(y: Array, null_y: Array) -> float:
        theta = np.zeros((*options.family.shape, d + 1), data.dtype)
        solution = solve_concrete(replaced(null, y=null_y), null_options)
        theta[..., np.r_[0, free + 1]] = solution.theta
        slopes = np.asarray(where_data_lie(_slopes, replaced(inputs, y=y, l1=None), options, theta))
        return (slopes[l1 > 0] / l1[l1 > 0]).max()

    top = _largest(list(map(entry, _targets(inputs), _targets(null))), data, settings)
    return 1.0001 * top * np.geomspace(1, 1e-3 if _counted_rows(data) > d else 1e-2, size)


def _automatic_l2(data: Data, settings: Settings, l2: np.ndarray, size: int) -> np.ndarray:
    """From far above each column's curvature to far below that of one of its rows."""
    inputs, options = make_request(data, Penalties(l2), settings._replace(n_classes=None))
    inputs = replaced(inputs, y=0 * _targets(inputs)[0], offset=None)
    curvatures = np.asarray(where_data_lie(_curvatures, inputs, options))[l2 > 0] / l2[l2 > 0]
    top = _largest(curvatures, data, settings)
    bottom = np.min(curvatures[curvatures > 0], initial=top) / _counted_rows(data)
    return np.geomspace(100 * top, bottom / 100, size)


def _counted_rows(data: Data) -> float:
    """Whole weights are copies of their rows. Others say nothing of how many there are."""
    if data.weights is None:
        return data.X.shape[0]
    weights = on_host(data.weights)
    whole = (np.isfinite(weights) & (weights == weights.round())).all()
    return max(1, float(weights.sum(dtype=np.float64) if whole else np.count_nonzero(weights)))


def _targets(inputs: Inputs) -> Array:
    y = inputs.data.y
    return [y] if y.ndim == 1 else y


def _largest(values: Any, data: Data, settings: Settings) -> float:
    """1 if the penalty makes no difference, as with constant columns."""
    values = np.asarray(values, np.float64)
    if not np.isfinite(values).all():
        check_targets(data, settings)
    return float(values[np.isfinite(values)].max(initial=0)) or 1.0


def _slopes(problem: Problem, theta: Array) -> Array:
    objective = build_objective(problem)
    point = objective.evaluate(objective.from_caller(theta))
    gradient = steepest(objective, point.theta, point.gradient) / objective.unit
    return abs(gradient.reshape(objective.n_logits, -1)[:, 1:]).max(axis=0)


def _curvatures(problem: Problem) -> Array:
    """The Hessian's diagonal for centred columns, at probabilities of 1/2. 0 for a constant one."""
    objective = build_objective(problem)
    xp, predictor = objective.xp, dataclasses.replace(objective.predictor, centre_rows=True)
    totals = objective.replace(predictor=predictor).sweep(
        reductions.diagonal_curvature, 0 * objective.null
    )
    mass, sums, squares = totals["edge"][0], totals["edge"][1:], totals["diagonal"][1:]
    spread = squares - problem.options.intercept * sums**2 / mass
    return xp.where(spread <= 1e3 * objective.eps * squares, 0, spread) / objective.unit

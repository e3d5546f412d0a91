"""Fits along a grid of penalties."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit._experiments.batch import Batch, replaced, stacked_batch
from jaxlogit._experiments.grids import Grid, check_targets, make_grid
from jaxlogit._experiments.job import Job, start_job
from jaxlogit._experiments.run import finish, settled, solve_batch, stack_solutions
from jaxlogit._experiments.wide import solve_in_span
from jaxlogit._input import as_data
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._request import Settings, deliver, make_request
from jaxlogit._result import Fit
from jaxlogit._route.chunks import choose_batching, is_short
from jaxlogit._route.route import Batching
from jaxlogit._run.path import solve_path
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._status import Status
from jaxlogit._xp import Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Path:
    """The result of `fit_path`.

    Attributes:
        fits: a batch, with a member for each point of the grid, in the grid's order.
        l1_grid, l2_grid: (G,), or None for a penalty that has no grid.
    """

    fits: Fit
    l1_grid: Array | None
    l2_grid: Array | None

    def __repr__(self) -> str:
        return f"Path({describe_grids(self.l1_grid, self.l2_grid)}, fits={self.fits!r})"


def fit_path(
    X: Any,
    y: Any,
    *,
    l1_grid: Any = None,
    l2_grid: Any = None,
    l1: Any = None,
    l2: Any = None,
    lower: Any = None,
    upper: Any = None,
    grid_size: int | None = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Path:
    """`fit` at each point of a grid of penalties, with warm starts or shared products.

    Args:
        l1_grid, l2_grid: (G,) in any order, or "auto". Two grids are taken in pairs, and with
            neither, `l2_grid` is "auto". An automatic `l1_grid` falls from the penalty at which
            the first column enters. If both are "auto", both are that grid.
        l1, l2: a number, or one for each column. A grid scales it; with no grid it is fixed.
        grid_size: the length of an automatic grid: 50 for `l1_grid` and 20 for `l2_grid`.

    The other arguments are those of `fit`. A point that fails has its own `status`.
    """
    given = l2, l1, lower, upper
    data = as_data(X, y, weights, offset, n_classes=n_classes, also=(l1_grid, l2_grid, *given))
    settings = Settings(intercept, n_classes, False, tol, max_steps)
    grid = make_grid(data, settings, l1_grid, l2_grid, grid_size, *given)
    inputs, options = make_request(data, grid.penalty, settings)
    with start_job(inputs, options, data, grid.size) as job:
        solution = solve_grid(inputs, options, grid, job)
    if (solution.status == Status.INVALID_INPUT).any():
        check_targets(data, settings)
    return Path(finish(solution, inputs, options, data), *deliver(grid[:2], data))


def solve_grid(inputs: Inputs, options: Options, grid: Grid, job: Job) -> Solution:
    """NumPy arrays with a leading axis (G,), or (T, G) if y is a stack of T targets."""
    y, size = inputs.data.y, grid.size
    targets = y if y.ndim == 2 else [y]
    if span := job.span_for(inputs):
        paths = [_solve_wide(span, replaced(inputs, y=t), options, grid, job) for t in targets]
        return paths[0] if y.ndim == 1 else stack_solutions(paths)
    smooth = inputs.penalty.smooth and not options.family.shape
    if smooth and _beats_warm_starts(batch := _grid_batch(inputs, options), options, job):
        solution = jax.device_get(solve_batch(batch, options, job))
        return jax.tree.map(lambda a: a.reshape(*y.shape[:-1], size, *a.shape[1:]), solution)

    order, paths = grid.strongest_first, []
    penalties = [grid.at(point).simplified() for point in order]
    for target in targets:
        path = solve_path(replaced(inputs, y=target), options, penalties)
        paths.append(jax.tree.map(lambda leaf: leaf[np.argsort(order)], path))
        job.advance(size)
    return paths[0] if y.ndim == 1 else stack_solutions(paths)


def _solve_wide(span: RowSpan, inputs: Inputs, options: Options, grid: Grid, job: Job) -> Solution:
    def solve(reduced: Inputs, options: Options) -> Solution:
        return solve_grid(reduced, options, grid._replace(penalty=reduced.penalty), job)

    solution = solve_in_span(span, solve, inputs, options)
    return settled(solution, stacked_batch(inputs, options), options, job)


def _beats_warm_starts(batch: Batch, options: Options, job: Job) -> bool:
    batching = choose_batching(batch, options, job.n_batches)
    if batching is Batching.STACKED:
        return not is_short(batch, options, job.n_batches)
    return batching is Batching.COMPILED


def _grid_batch(inputs: Inputs, options: Options) -> Batch:
    """Every pair of a target and an `l2`, target by target."""
    y, size = inputs.data.y, len(inputs.penalty.l2)
    batch = stacked_batch(inputs, options)
    if y.ndim == 1:
        return batch

    def own(start: int, count: int, host: bool) -> dict[str, Array]:
        target, point = np.divmod(np.arange(start, start + count), size)
        return {"y": y[target], "l2": inputs.penalty.l2[point]}

    return batch._replace(size=len(y) * size, own=own)


def describe_grids(l1_grid: Array | None, l2_grid: Array | None) -> str:
    return ", ".join(
        f"{name} from {np.max(grid):.3g} to {np.min(grid):.3g}"
        for name, grid in (("l1", l1_grid), ("l2", l2_grid))
        if grid is not None
    )

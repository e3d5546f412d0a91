"""Choose a penalty by the log loss on held-out rows."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit._designs.choose import as_design
from jaxlogit._experiments.batch import on_host, replaced, stacked_batch
from jaxlogit._experiments.draws import used_rows
from jaxlogit._experiments.folds import Split, make_splits
from jaxlogit._experiments.grids import Grid, check_grid_fits, check_targets, make_grid
from jaxlogit._experiments.job import start_job
from jaxlogit._experiments.many import as_stacked_data
from jaxlogit._experiments.path import describe_grids, solve_grid
from jaxlogit._experiments.run import finish, solve_batch, stack_solutions
from jaxlogit._families.protocol import Family
from jaxlogit._fit import fit_concrete
from jaxlogit._input import Data, check_aligned
from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Problem, Solution
from jaxlogit._request import Settings, deliver, make_request
from jaxlogit._result import Fit
from jaxlogit._route.machine import COPIED_BYTES
from jaxlogit._route.place import stays_on_device
from jaxlogit._run.concrete import where_data_lie
from jaxlogit._status import ConvergenceError, SeparationError, Status
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, namespace


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """The result of `cross_validate`, for F folds and G penalties.

    With T targets, everything but the grids has a leading axis of length T.
    """

    fit: Fit  # on all rows, at the winning penalty
    l1: Array  # the winning value of the grid; 0 if this penalty has none
    l2: Array
    best: Array  # the winner's position in the grids, or -1 for a target that has none
    at_edge: Array  # whether the winner is at an end of its grid, so a better one may lie beyond
    losses: Array  # (G,): the weighted mean log loss over all held-out rows; NaN if a fold failed
    fold_losses: Array  # (F, G): the same within each fold
    fold_fits: Fit  # a batch of shape (F, G)
    n_left_out: Array  # held-out rows not scored, as their fold trained on none of their class
    l1_grid: Array | None  # (G,)
    l2_grid: Array | None

    def __repr__(self) -> str:
        *targets, n_folds, size = np.shape(self.fold_losses)
        grids = describe_grids(self.l1_grid, self.l2_grid)
        lines = [f"CrossValidation({n_folds} folds, {size} penalties, {grids})"]
        if targets:
            lines.append(f"  a penalty for each of {targets[0]} targets: {self.fit!r}")
        else:
            winner = f"l1={self.l1:.4g}, l2={self.l2:.4g}"
            lines.append(f"  best: {winner}, held-out log loss {self.losses[self.best]:.6g}")
        notes = {
            "winners at the edge of the grid, which should be extended": self.at_edge,
            "penalties that cannot win, as a fold failed": np.isnan(self.losses),
            "held-out rows left out, as their class was absent from training": self.n_left_out,
        }
        lines += [f"  {note}: {n}" for note, counts in notes.items() if (n := np.sum(counts))]
        return "\n".join(lines)


def cross_validate(
    key: Any,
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
    folds: Any = 5,
    groups: Any = None,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> CrossValidation:
    """Find the penalty with the least weighted log loss on held-out rows, and refit at it.

    A penalty with a failed fold cannot win, and a tie goes to the stronger penalty.

    Args:
        key: draws the folds. It is not used if they are given.
        y: (n,), or (T, n) for T targets, each of which gets its own penalty.
        folds: a number of folds, stratified by label; or each row's fold (n,), with -1 for a row
            that is never held out; or a list of (train, test) pairs of row indices.
        groups: (n,) labels. Rows that share one stay in the same fold.

    The other arguments are those of `fit_path`.

    Raises:
        SeparationError, ConvergenceError: every penalty failed in some fold. With many targets,
            such a target gets that status instead.
    """
    given = l2, l1, lower, upper
    data, sizes = as_stacked_data(X, y, weights, offset, n_classes, (l1_grid, l2_grid, *given))
    if stacked := sizes.keys() - {"y"}:
        raise ValueError(f"{stacked.pop()} has a batch axis, but here only y may have one.")
    check_aligned(X=X, y=None if sizes else y, groups=groups, folds=folds)
    settings = Settings(intercept, n_classes, False, tol, max_steps)
    grid = make_grid(data, settings, l1_grid, l2_grid, grid_size, *given)
    check_targets(data, settings)
    inputs, options = make_request(data, grid.penalty, settings)
    splits = make_splits(key, folds, groups, on_host(data.y), used_rows(data))
    check_grid_fits(data, settings, grid.size, len(splits))
    solutions, sums, masses, n_left_out = _run_folds(inputs, options, grid, data, splits)

    with np.errstate(invalid="ignore"):
        fold_losses = sums / masses[..., None]
        losses = sums.sum(axis=-2) / masses.sum(axis=-1)[..., None]
    order = grid.strongest_first
    best = order[np.nan_to_num(losses, nan=np.inf, posinf=np.inf)[..., order].argmin(axis=-1)]
    won = np.isfinite(losses).any(axis=-1)
    failure = np.array(solutions.status.max(axis=(-2, -1)))
    failure[failure == Status.CONVERGED] = Status.INVALID_INPUT  # nothing could be scored
    if data.y.ndim == 1 and not won:
        raise _no_winner(Status(int(failure)))

    def winning(values: Array | None) -> Array:
        return np.where(won, 0 if values is None else values[best], np.nan).astype(data.dtype)[()]

    summary = {
        "l1": winning(grid.l1_grid),
        "l2": winning(grid.l2_grid),
        "best": np.where(won, best, -1)[()],
        "at_edge": grid.edges[best] & won,
        "losses": losses.astype(data.dtype),
        "fold_losses": fold_losses.astype(data.dtype),
        "n_left_out": n_left_out.sum(axis=-1),
        "l1_grid": grid.l1_grid,
        "l2_grid": grid.l2_grid,
    }
    fit = _refit(data, settings, grid.at(best), won, failure)
    fold_fits = finish(solutions, inputs, options, data)
    return CrossValidation(fit=fit, fold_fits=fold_fits, **deliver(summary, data))


def _run_folds(
    inputs: Inputs, options: Options, grid: Grid, data: Data, splits: list[Split]
) -> tuple[Solution, Array, Array, Array]:
    """The fits, summed losses, scored weights and left-out rows, with folds after any targets."""
    y, n = on_host(data.y), data.X.shape[0]
    weights = np.ones(n, data.dtype) if data.weights is None else on_host(data.weights)
    solutions, scores = [], []
    with start_job(inputs, options, data, grid.size * math.prod(y.shape[:-1]), len(splits)) as job:
        for split in splits:
            train, test = ((weights * counts).astype(data.dtype) for counts in split.counts(n))
            fold = replaced(inputs, weights=train)
            solutions.append(solve_grid(fold, options, grid, job))
            scores.append(_score(inputs, options, solutions[-1], y, train, test))
    results = stack_solutions(solutions), *map(np.stack, zip(*scores, strict=True))
    return jax.tree.map(lambda array: np.moveaxis(array, 0, y.ndim - 1), results)


def _score(
    inputs: Inputs, options: Options, solution: Solution, y: Array, train: Array, test: Array
) -> tuple[Array, Array, Array]:
    unlabelled = inputs.data._replace(y=np.zeros_like(test), weights=None)
    inputs = Inputs(unlabelled, Penalties(inputs.penalty.l2[0]))
    rows: Any = slice(None)
    if not stays_on_device(inputs, options) and inputs.data.x.size < COPIED_BYTES // 8:
        rows = np.flatnonzero(test) if test.any() else rows
        inputs = inputs._replace(data=jax.device_get(inputs.data).map(lambda part: part[rows]))

    targets = y.shape[:-1]
    sums, masses = np.empty(solution.status.shape), np.empty(targets)
    n_left_out = np.zeros(targets, int)
    for target in np.ndindex(targets):
        labels, scored = y[target], test
        if options.family.shift_invariant and options.intercept:
            scored = test * np.isin(labels, labels[train > 0])
        held_out = replaced(inputs, y=labels[rows], weights=scored[rows])
        thetas = solution.theta[target].astype(options.dtype)
        sums[target] = where_data_lie(_held_out_losses, held_out, options, thetas)
        masses[target] = scored.sum(dtype=np.float64)
        n_left_out[target] = np.sum(scored != test)
    return np.where(solution.status == Status.CONVERGED, sums, np.nan), masses, n_left_out


def _held_out_losses(problem: Problem, thetas: Array) -> Array:
    family, width = problem.options.family, 2 * math.prod(thetas.shape[:-1])
    return problem.rows.reduce(_losses, family, thetas, width=width)["loss"]


def _losses(block: Block, family: Family, thetas: Array) -> Totals:
    """The summed loss of each of G models."""
    xp, size = namespace(block.y), len(thetas)
    design = as_design(block.x, block.y.dtype)
    eta = design.times(thetas.reshape(-1, thetas.shape[-1])).reshape(*thetas.shape[:-1], -1)
    if block.offset is not None:
        eta = eta + block.offset.T
    side_by_side = xp.moveaxis(eta, 0, -2).reshape(*family.shape, -1)
    loss, _ = family.loss_and_residual(side_by_side, xp.tile(block.y, size))
    counted = xp.where(block.counted(), loss.reshape(size, -1), 0)
    return {"loss": block.weighted(counted).sum(axis=1)}


def _refit(data: Data, settings: Settings, penalty: Penalties, won: Array, failure: Array) -> Fit:
    inputs, options = make_request(data, penalty, settings)
    if data.y.ndim == 1:
        return fit_concrete(inputs, options, data)
    with start_job(inputs, options, data, len(won)) as job:
        batch = stacked_batch(inputs, options)
        solution = jax.device_get(solve_batch(batch, options, job))
    status = np.where(won, solution.status, failure)
    return finish(solution._replace(status=status), inputs, options, data)


def _no_winner(failure: Status) -> Exception:
    if failure == Status.SEPARATED:
        return SeparationError(
            "No penalty gave a finite fit in every fold: some fold trains on one class only, or "
            "its unpenalised columns separate the classes. Use other folds, or penalise them."
        )
    if failure == Status.NOT_CONVERGED:
        return ConvergenceError(
            "No penalty converged in every fold. Leave out max_steps and tol, or add stronger "
            "penalties to the grid."
        )
    return ValueError(
        "Some fold has no rows of positive weight to train on, or no held-out row could be "
        "scored. Check folds and weights."
    )

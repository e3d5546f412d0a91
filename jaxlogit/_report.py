"""Turn the status of a concrete fit into an error or a warning that says what to do."""

import numpy as np

from jaxlogit._input import Data, check_values
from jaxlogit._problem import Options, Solution
from jaxlogit._status import ConvergenceError, SeparationError, Status
from jaxlogit._text import listed
from jaxlogit._warn import warn


def report(solution: Solution, options: Options, data: Data) -> None:
    """`solution` holds NumPy arrays."""
    status = int(solution.status)
    if status == Status.CONVERGED:
        _warn_of_lost_terms(solution, data)
        return
    if status == Status.SEPARATED:
        raise _separation_error(solution, options, data)
    check_values(data, options.family)
    if status == Status.INVALID_INPUT:
        raise ValueError(f"Sums over the data overflow {data.dtype}. Rescale X or the weights.")
    if options.max_steps is not None and solution.n_steps >= options.max_steps:
        cause = f"max_steps={options.max_steps} was too few. Raise it, or leave it out."
    elif options.tol is not None:
        cause = f"tol={options.tol:g} may be beyond the rounding of these data. Leave it out."
    else:
        cause = (
            "the data are too near to separation or to dependence, or too extreme in size, for "
            "float64. Raise l2, or rescale X."
        )
    last = options.family.params.from_theta(solution.theta.astype(data.dtype))
    raise ConvergenceError(
        f"No optimum by step {int(solution.n_steps)}: {cause} "
        "This error's `.params` holds the last iterate.",
        last._replace(names=data.names),
    )


def _warn_of_lost_terms(solution: Solution, data: Data) -> None:
    if np.count_nonzero(solution.aliased):
        warn(
            f"Aliased: {_named(np.flatnonzero(solution.aliased), data)}. Each is constant or a "
            "linear combination of earlier columns, so its coefficient is set to 0."
        )
    if (absent := np.isneginf(solution.theta[..., 0])).any():
        warn(
            f"No rows have class {np.flatnonzero(absent).tolist()}. The intercept of such a class "
            "is -inf, and its probability 0."
        )


def _separation_error(solution: Solution, options: Options, data: Data) -> SeparationError:
    shares, binary = solution.separating, not options.family.shape
    if not shares.any():
        remedy = ", or pass firth=True for a finite estimate" if binary else ""
        return SeparationError(
            "y has only one class among the rows of positive weight, so the intercept has no "
            f"finite optimum, whatever the penalty. Check the labels{remedy}."
        )
    order = np.argsort(-shares, kind="stable")
    columns = order[shares[order] > 0.01 * shares.max()]
    remedy = "firth=True or l2 > 0" if binary else "l2 > 0"
    return SeparationError(
        f"The classes are separated by {_named(columns, data)}: some rows are predicted perfectly "
        f"as coefficients grow without bound, so no finite optimum exists. Pass {remedy} for a "
        "finite estimate, or drop or merge those columns.",
        tuple(columns.tolist()),
    )


def _named(columns: np.ndarray, data: Data) -> str:
    names = [j if data.names is None else data.names[j] for j in columns.tolist()]
    return f"column{'s' * (len(names) > 1)} {listed(names, most=10)}"

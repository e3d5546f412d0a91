"""The optimum of one problem."""

import dataclasses
import functools
from typing import Any

import jax

from jaxlogit._input import Data, as_data, is_sparse, is_tracing
from jaxlogit._input.model_input import Model
from jaxlogit._per_device import per_device
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._report import report
from jaxlogit._request import Settings, as_penalties, deliver, make_fit, make_request
from jaxlogit._result import Fit
from jaxlogit._route.place import stays_on_device
from jaxlogit._run.concrete import settle_on_device, solve_concrete
from jaxlogit._run.implicit import solve_differentiable
from jaxlogit._run.traced import attempt_one
from jaxlogit._status import Status


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    l1: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    intercept: bool = True,
    n_classes: int | None = None,
    firth: bool = False,
    init: Model | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
) -> Fit:
    """Minimise `-log_likelihood + sum(l1 * |coef|) + sum(l2 * coef**2) / 2`, on raw columns.

    It works under `jit` and `vmap`, and can be differentiated with respect to the data and the
    penalties. There, a failure is a `status` with NaN parameters instead of an error.

    Args:
        X: (n, d), with no column of ones. Dense, sparse, or a data frame. It sets the dtype.
        y: (n,), labels or proportions in [0, 1]; with `n_classes`, integers from 0.
        weights: (n,). A weight of k counts as k copies of the row.
        offset: (n,), added to the logits; (n, K) with `n_classes`.
        l2, l1: a number, or one for each column; a dict or a Series is matched by name. `l2` is
            scikit-learn's `1 / C`.
        lower, upper: bounds on `coef`, in the same forms. A dict may leave columns out.
        intercept: whether to fit one. It is never penalised.
        n_classes: fit the multinomial model, and return `SoftmaxParams`.
        firth: Firth's bias-reduced estimate, which is finite under separation.
        init: a fit or parameters to start from.
        tol: stop once each coefficient is within this many standard errors of the optimum. By
            default 1e-3 in float64 and 1e-2 in float32; small problems get the last digits.
        max_steps: give up after this many steps.

    Raises:
        SeparationError: no finite optimum exists.
        ConvergenceError: the optimum was not reached.
        ValueError: the input is invalid.

    Warns:
        UserWarning: a column depends on earlier ones, or a class has no rows.
    """
    also = l2, l1, lower, upper, init
    data = as_data(X, y, weights, offset, n_classes=n_classes, also=also, numpy_rows=True)
    settings = Settings(intercept, n_classes, firth, tol, max_steps)
    return fit_one(*make_request(data, as_penalties(data, *also[:4]), settings, init), data)


def fit_one(inputs: Inputs, options: Options, data: Data) -> Fit:
    if not data.host and is_tracing() and not is_sparse(data.X):
        return dataclasses.replace(fit_traced(inputs, options), names=data.names)
    return fit_concrete(inputs, options, data)


@functools.partial(jax.jit, static_argnums=1)
@per_device
def fit_traced(inputs: Inputs, options: Options) -> Fit:
    return make_fit(solve_differentiable(inputs, options), inputs.penalty, options)


@functools.partial(jax.jit, static_argnums=1)
def _attempt_on_device(inputs: Inputs, options: Options) -> tuple[Solution, Fit]:
    attempted = attempt_one(inputs, options)
    return attempted, make_fit(attempted, inputs.penalty, options)


def fit_concrete(inputs: Inputs, options: Options, data: Data) -> Fit:
    if stays_on_device(inputs, options) and not options.family.shift_invariant:
        # A fit takes milliseconds there, so only its status may make the trip to the host.
        attempted, result = _attempt_on_device(inputs, options)
        if int(attempted.status) == Status.CONVERGED:
            return dataclasses.replace(result, status=Status.CONVERGED, names=data.names)
        solution = settle_on_device(inputs, options, attempted)
    else:
        solution = solve_concrete(inputs, options)
    report(solution, options, data)
    result = make_fit(
        solution._replace(status=Status.CONVERGED), inputs.penalty, options, data.names
    )
    if data.host:
        return result
    arrays = deliver(dataclasses.replace(result, status=None), data)
    return dataclasses.replace(arrays, status=Status.CONVERGED)

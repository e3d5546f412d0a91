"""Run a computation on a fit and its data: in NumPy for host data, and otherwise compiled."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.custom_batching import custom_vmap

from jaxlogit._inference.information import Information, Verdict, fit_verdict, information_at
from jaxlogit._input import Data, as_data, check_values, is_sparse, is_traced, is_tracing
from jaxlogit._input.names import select_columns
from jaxlogit._limits import MOST_COLUMNS
from jaxlogit._per_device import per_device
from jaxlogit._problem import Inputs, Options, Problem
from jaxlogit._request import Settings, as_penalties, deliver, make_request
from jaxlogit._result import Fit
from jaxlogit._route.place import stays_on_device
from jaxlogit._run.concrete import host_problem, to_host
from jaxlogit._run.traced import on_device
from jaxlogit._xp import Array, with_solver_settings

# `task(problem, information, *arguments)` gives a pytree of floats, and the information with any
# verdict of its own.
type Task = Callable[..., tuple[Any, Information]]

REASONS = {
    Verdict.FAILED_FIT: "This fit found no optimum, so nothing can be inferred. See its `status`.",
    Verdict.PENALISED: (
        "This fit is penalised, so it has no valid standard errors, p-values or degrees of "
        "freedom: shrinkage biases the estimates towards 0, and a lasso chooses its columns from "
        "the same data. Fit again without `l1` and `l2`; against separation, use `firth=True`."
    ),
    Verdict.AT_BOUND: (
        "A coefficient of this fit is on its bound, where the estimate is not normal and the usual "
        "standard errors and tests do not hold. Use `bootstrap`, or fit again without the bound."
    ),
    Verdict.OTHER_DATA: (
        "This fit is not the optimum of these data. Pass the X, y, weights and offset that it was "
        "made on. If these are they, fit again without a loose `tol`."
    ),
    Verdict.IMPRECISE: (
        "The columns are too near to dependence for reliable standard errors. Centre columns "
        "before taking powers or products of them, or drop one."
    ),
    Verdict.NO_REFERENCE_CLASS: (
        "No rows have class 0, so there are no contrasts with it. Recode the labels."
    ),
    Verdict.ONE_CLUSTER: "clusters has only one label among the rows of positive weight.",
    Verdict.NOTHING_TESTED: "The model is the same without these terms: they are aliased.",
    Verdict.NO_RESIDUAL: (
        "A row is fitted exactly by a term of its own (its leverage is 1), so this correction "
        "would divide 0 by 0. Drop or merge that term, or use cov='HC0'."
    ),
    Verdict.NOT_COUNTS: (
        "Some weights are not whole numbers, so they are not counts of rows, and a likelihood "
        "ratio would depend on their scale. For sampling weights, use `conf_int` or `wald_test` of "
        "`infer(...)`. To take them as counts all the same, pass cov='model'."
    ),
    Verdict.SATURATED: (
        "There are no more rows than terms, so a sandwich covariance has no residuals to go on. "
        "Pass one row for each sampled unit, or cov='model' to take the weights as counts."
    ),
    Verdict.NO_REFIT: (
        "The fit without these terms found no optimum. Centre columns before taking powers or "
        "products of them, or use `wald_test`."
    ),
}


def data_of(fit: Fit, X: Any, y: Any, weights: Any, offset: Any, also: Any = ()) -> Data:
    """Convert the data, and refuse whatever is plainly unfit for inference."""
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be the result of `jl.fit`, not a {type(fit).__name__}.")
    if np.ndim(fit.status):
        raise ValueError("fit is a batch. Pass one member, such as `fit[0]`, or use `jax.vmap`.")
    if not is_traced(fit) and (verdict := int(fit_verdict(jax.device_get(fit)))) != Verdict.SOUND:
        raise ValueError(REASONS[Verdict(verdict)])
    n_classes = fit.model.n_classes
    X = select_columns(X, fit.names)
    data = as_data(X, y, weights, offset, n_classes=n_classes, also=(fit, also), numpy_rows=True)
    d = fit.coef.shape[-1]
    if data.X.shape[1] != d:
        raise ValueError(f"X has {data.X.shape[1]} columns, but the fit was made on {d}.")
    if (size := math.prod(fit.coef.shape)) > MOST_COLUMNS:
        raise ValueError(
            f"The covariance of {size:,} coefficients needs matrices of {8 * size**2 / 1e9:,.1f} "
            f"GB each; the limit is {MOST_COLUMNS:,} coefficients."
        )
    if is_sparse(data.X) and is_tracing():
        raise ValueError("A sparse X cannot be used under jit or vmap. Pass `X.toarray()`.")
    return data._replace(names=fit.names or data.names)


def run(task: Task, fit: Fit, data: Data, *arrays: Any, settings: tuple[Hashable, ...] = ()) -> Any:
    """Concrete data is summed in float64, and raises errors. A trace gives NaN instead."""
    model = Settings(fit.has_intercept, fit.model.n_classes, fit.firth)
    inputs, options = make_request(data, as_penalties(data), model)
    if is_tracing():
        return _run_traced(task, settings, options, inputs, fit, arrays)[0]
    if stays_on_device(inputs, options):
        with jax.enable_x64(True):
            result, verdict = _run_traced(task, settings, options, inputs.in_float64(), fit, arrays)
    else:
        with host_problem(to_host(inputs), options) as problem:
            fit, arrays = jax.tree.map(np.asarray, (fit, arrays))
            result, verdict = _evaluate(task, problem.in_float64(), fit, *arrays, *settings)
        result = deliver(result, data)
    if int(verdict) != Verdict.SOUND:
        check_values(data, fit.model)
        raise ValueError(REASONS[Verdict(int(verdict))])
    return result


def _evaluate(task: Task, problem: Problem, fit: Fit, *arguments: Any) -> tuple[Any, Array]:
    result, information = task(problem, information_at(problem, fit), *arguments)
    xp, sound = problem.rows.xp, information.verdict == Verdict.SOUND
    dtype = problem.options.dtype
    result = jax.tree.map(lambda array: xp.where(sound, array, np.nan).astype(dtype)[()], result)
    return result, information.verdict


@jax.jit(static_argnums=(0, 1, 2))
@per_device
def _run_traced(task: Task, settings: tuple, options: Options, *arguments: Any) -> Any:
    @with_solver_settings
    def evaluate(inputs: Inputs, fit: Fit, arrays: tuple[Any, ...], members: int = 1) -> Any:
        return _evaluate(task, on_device(inputs, options, members), fit, *arrays, *settings)

    one = custom_vmap(lambda *arguments: evaluate(*arguments))

    @one.def_vmap
    def many(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        """Every member has its own copy of a block, so the sweep must know how many there are."""
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        results = jax.vmap(functools.partial(evaluate, members=size), axes)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return one(*arguments)

"""Translate between a caller's arguments and the solver's inputs and solution."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._input import Data, as_penalty, cast, check_finite, is_sparse, is_traced
from jaxlogit._input.model_input import as_params, in_column_order
from jaxlogit._likelihood import Bernoulli, Softmax
from jaxlogit._limits import MOST_PARAMETERS, check_classes
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._result import Fit
from jaxlogit._route.plan import MOST_COLUMNS, MOST_SOFTMAX_TERMS, holds_hessian
from jaxlogit._solver.problem import Inputs, Options, Solution
from jaxlogit._status import Status, TooManyUnpenalisedError
from jaxlogit._storage.contract import Block
from jaxlogit._xp import Array, is_jax, namespace


class Settings(NamedTuple):
    """The options of `fit` that are not arrays."""

    intercept: bool = True
    n_classes: int | None = None
    firth: bool = False
    tol: float | None = None
    max_steps: int | None = None


def make_request(
    data: Data, l2: Array, l1: Array, init: Any, settings: Settings
) -> tuple[Inputs, Options]:
    """Check that the arguments go together. Penalties come from `per_column`; batches may pass."""
    d = data.X.shape[-1]
    _check_settings(settings, *data.X.shape[-2:])
    n_logits = settings.n_classes or 1
    if is_sparse(data.X) and is_traced(data[1:4], l2, l1, init):
        raise ValueError(
            "A sparse X cannot be fitted under jit, vmap or grad. Call `fit` or `fit_many` "
            "outside the transform, or pass `X.toarray()`."
        )
    suspects: range | tuple[int, ...]
    if namespace(l2, l1) is not np and is_traced(l2, l1):
        has_l1 = is_traced(l1) or bool(np.any(l1))
        penalised, suspects = True, range(d if holds_hessian(n_logits, d) else 0)
    else:
        has_l1 = bool(np.count_nonzero(l1))
        penalised = has_l1 or bool(np.count_nonzero(l2))
        suspects = _suspects(np.asarray(l2) + np.asarray(l1)) if penalised else range(d)
    if settings.firth and (penalised or settings.n_classes):
        raise ValueError(
            "firth=True is for the binary model with no other penalty. "
            "Drop `l1`, `l2` and `n_classes`, or use `l2` in place of `firth`."
        )
    if suspects and not holds_hessian(n_logits, len(suspects)):
        raise _too_many_unpenalised(len(suspects), n_logits)
    likelihood = Bernoulli() if settings.n_classes is None else Softmax(int(settings.n_classes))
    options = Options(
        likelihood,
        data.dtype,
        suspects,
        bool(settings.intercept),
        bool(settings.firth),
        settings.tol,
        settings.max_steps,
    )
    start = None if init is None else _start(init, (*likelihood.shape, d), data)
    return Inputs(Block(*data[:4]), l2, l1 if has_l1 else None, start), options


def per_column(name: str, value: Any, data: Data) -> Array:
    """A penalty as (d,): NumPy's unless it is traced, so that its zeros can be seen."""
    d = data.X.shape[-1]
    penalty = as_penalty(name, value, d, data.names)
    if type(penalty) is not float and is_traced(penalty):
        return jax.numpy.broadcast_to(penalty.astype(data.dtype), d)
    return np.full(d, penalty, np.float64 if data.host else data.dtype)


def make_fit(
    solution: Solution, inputs: Inputs, options: Options, names: tuple[str, ...] | None = None
) -> Fit:
    """In the caller's dtype, with NaN for whatever did not converge. Batches may pass."""
    xp, dtype = namespace(solution.status), options.dtype
    theta, objective = solution.theta, solution.objective
    if solution.status is not Status.CONVERGED:
        # A product, not a choice, so that derivatives are NaN too.
        spoil = xp.where(solution.status == Status.CONVERGED, 1, np.nan).astype(theta.dtype)
        theta = theta * spoil.reshape(spoil.shape + (1,) * (theta.ndim - spoil.ndim))
        objective = objective * spoil
    zeros = xp.zeros(solution.aliased.shape, dtype)
    return Fit(
        to_params(theta.astype(dtype), options),
        solution.status,
        solution.aliased,
        objective.astype(dtype)[()],
        solution.n_steps,
        zeros if inputs.l1 is None else zeros + inputs.l1.astype(dtype),
        zeros + inputs.l2.astype(dtype),
        options.intercept,
        options.firth,
        names,
    )


def deliver[T](result: T, data: Data) -> T:
    """A result of NumPy arrays, as the kind of array that the caller gave, on the same device."""
    if data.host:
        return result
    devices = data.X.devices() if is_jax(data.X) and data.X.committed else set()
    return jax.device_put(result, next(iter(devices)) if len(devices) == 1 else None)


def to_params(theta: Array, options: Options) -> Params | SoftmaxParams:
    kind = SoftmaxParams if options.likelihood.shape else Params
    return kind(theta[..., 1:], theta[..., 0][()])


def _suspects(penalty: np.ndarray) -> range | tuple[int, ...]:
    unpenalised = (penalty == 0).any(axis=0) if penalty.ndim == 2 else penalty == 0
    (columns,) = unpenalised.nonzero()
    return range(len(columns)) if len(columns) == len(unpenalised) else tuple(columns.tolist())


def _too_many_unpenalised(n_columns: int, n_logits: int) -> TooManyUnpenalisedError:
    n_terms = n_logits * (n_columns + 1)
    limit = f"{MOST_COLUMNS:,} columns" if n_logits == 1 else f"{MOST_SOFTMAX_TERMS:,} terms"
    return TooManyUnpenalisedError(
        f"X has {n_columns:,} unpenalised columns, which make {n_terms:,} terms. Checking them for "
        f"dependence and separation needs matrices of {8 * n_terms**2 / 1e9:,.1f} GB; the limit "
        f"is {limit}. Pass l2 > 0 or l1 > 0, which needs no such check."
    )


def _check_settings(settings: Settings, n: int, d: int) -> None:
    for name in ("intercept", "firth"):
        if not isinstance(value := getattr(settings, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {value!r}.")
    tol, max_steps = settings.tol, settings.max_steps
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 < float(tol) < math.inf):
        raise ValueError(f"tol must be a positive number of standard errors, not {tol!r}.")
    if max_steps is not None and not (isinstance(max_steps, int | np.integer) and max_steps > 0):
        raise ValueError(f"max_steps must be a positive integer, not {max_steps!r}.")
    check_classes(settings.n_classes or 1, n)
    if (size := (settings.n_classes or 1) * (d + 1)) > MOST_PARAMETERS:
        raise ValueError(
            f"The model has {size:,} parameters, and the solver would need {400 * size / 1e9:,.0f} "
            f"GB for them; the limit is {MOST_PARAMETERS:,}. Use fewer columns or classes."
        )


def _start(init: Any, shape: tuple[int, ...], data: Data) -> Array:
    params = in_column_order("init", as_params("init", init), data.names)
    if params.coef.shape != shape:
        raise ValueError(f"init.coef has shape {params.coef.shape}, but this model's is {shape}.")
    if not is_traced(params):
        check_finite("init.coef", params.coef)
    coef, intercept = (cast(part, data.dtype, data.host) for part in params)
    return namespace(coef).concatenate([intercept[..., None], coef], axis=-1)

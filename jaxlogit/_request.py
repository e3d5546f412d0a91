"""Translate between a caller's arguments and the solver's inputs and solution."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._families.bernoulli import BERNOULLI
from jaxlogit._families.protocol import Family
from jaxlogit._families.softmax import Softmax
from jaxlogit._input import Data, as_penalty, check_finite, is_sparse, is_traced
from jaxlogit._input.model_input import as_params, cast_params, in_column_order
from jaxlogit._limits import (
    MOST_COLUMNS,
    MOST_PARAMETERS,
    MOST_SOFTMAX_TERMS,
    check_classes,
    holds_hessian,
)
from jaxlogit._penalties.bounds import as_bounds
from jaxlogit._penalties.combined import Penalties
from jaxlogit._penalties.firth import Firth
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._result import Fit
from jaxlogit._route.machine import is_accelerated
from jaxlogit._route.route import FORCED
from jaxlogit._status import Status, TooManyUnpenalisedError
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, is_jax, namespace


class Settings(NamedTuple):
    """The options of `fit` that are not arrays."""

    intercept: bool = True
    n_classes: int | None = None
    firth: bool = False
    tol: float | None = None
    max_steps: int | None = None


def family_for(n_classes: int | None) -> Family:
    return BERNOULLI if n_classes is None else Softmax(int(n_classes))


def as_penalties(
    data: Data,
    l2: Any = 0.0,
    l1: Any = 0.0,
    lower: Any = None,
    upper: Any = None,
    stacks: bool = False,
) -> Penalties:
    """(d,) each, or with `stacks`, (B, d). They are NumPy's unless traced, so that zeros show."""
    strengths = as_penalty("l2", l2, data, stacks), as_penalty("l1", l1, data, stacks)
    return Penalties(*strengths, **as_bounds(data, lower, upper, stacks))


def make_request(
    data: Data, penalty: Penalties, settings: Settings, init: Any = None
) -> tuple[Inputs, Options]:
    """Check that the arguments go together. Batches may pass."""
    d = data.X.shape[-1]
    _check_settings(settings, *data.X.shape[-2:])
    family, n_logits = family_for(settings.n_classes), settings.n_classes or 1
    if is_sparse(data.X) and is_traced(data[1:4], penalty, init):
        raise ValueError(
            "A sparse X cannot be fitted under jit, vmap or grad. Call `fit` or `fit_many` "
            "outside the transform, or pass `X.toarray()`."
        )
    penalty = penalty.simplified()
    unpenalised: range | tuple[int, ...] = range(d if holds_hessian(n_logits, d) else 0)
    if known := not (is_jax(penalty.l2) or is_jax(penalty.l1)):
        columns = np.flatnonzero(np.atleast_2d(penalty.unpenalised).any(axis=0))
        unpenalised = range(d) if len(columns) == d else tuple(columns.tolist())
    if settings.firth:
        if settings.n_classes or not known or not penalty.smooth or np.any(penalty.l2):
            raise ValueError(
                "firth=True is for the binary model with no other penalty or bound. "
                "Drop `l1`, `l2`, `lower`, `upper` and `n_classes`, or use `l2` instead."
            )
        penalty = penalty._replace(firth=Firth())
    if unpenalised and not holds_hessian(n_logits, len(unpenalised)):
        raise _too_many_unpenalised(len(unpenalised), n_logits)
    if (
        settings.n_classes
        and not is_traced(penalty)
        and (penalty.unpenalised & penalty.kinks()).any()
    ):
        raise ValueError(
            "With n_classes, only differences between the classes' coefficients affect the "
            "likelihood, so a column with a bound needs a penalty too. Pass l2 > 0 or l1 > 0."
        )
    route = FORCED.get()
    if not data.host and route.accelerated is None and not is_sparse(data.X):
        route = route._replace(accelerated=is_accelerated(data.X))
    limits = settings.tol, settings.max_steps
    options = Options(family, data.dtype, unpenalised, bool(settings.intercept), *limits, route)
    start = None if init is None else _start(init, (*family.shape, d), data)
    return Inputs(Block(*data[:4]), penalty, start), options


def make_fit(
    solution: Solution, penalty: Penalties, options: Options, names: tuple[str, ...] | None = None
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
    given = {
        k: zeros + v.astype(dtype) for k, v in penalty._asdict().items() if hasattr(v, "dtype")
    }
    return Fit(
        options.family.params.from_theta(theta.astype(dtype)),
        solution.status,
        solution.aliased,
        objective.astype(dtype)[()],
        solution.n_steps,
        **{"l1": zeros} | given,
        has_intercept=options.intercept,
        firth=penalty.firth is not None,
        names=names,
        model=options.family,
    )


def deliver[T](result: T, data: Data) -> T:
    """A result of NumPy arrays, as the kind of array that the caller gave, on the same device."""
    if data.host:
        return result
    devices = data.X.devices() if is_jax(data.X) and data.X.committed else set()
    return jax.device_put(result, next(iter(devices)) if len(devices) == 1 else None)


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
    return cast_params(params, data.dtype, data.host).theta

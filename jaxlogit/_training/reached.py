"""Whether given parameters are the optimum: solve from them in float64, and compare objectives."""

import dataclasses
import functools

import jax
import numpy as np

from jaxlogit._float64 import with_float64
from jaxlogit._input import Data, is_sparse, is_traced
from jaxlogit._limits import MOST_PARAMETERS, holds_hessian
from jaxlogit._params import AnyParams
from jaxlogit._penalties.combined import Penalties
from jaxlogit._per_device import per_device
from jaxlogit._problem import Inputs, Options, Problem, Solution, Target, promised_accuracy
from jaxlogit._request import Settings, make_request
from jaxlogit._route.place import stays_on_device
from jaxlogit._run.concrete import host_problem, solve_on_host, to_host
from jaxlogit._run.traced import on_device
from jaxlogit._solver.objective import build_objective
from jaxlogit._solver.strategy import diagnose, unsolved
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed, is_jax, with_solver_settings


def has_reached(params: AnyParams, data: Data, l2: Array, settings: Settings, near: Array) -> Array:
    """False, at no cost, unless `near`."""
    if is_traced(near) and is_sparse(data.X):  # the solver reads sparse rows on the host only

        def on_host(params: AnyParams, rows: tuple[Array, ...], l2: Array, near: Array) -> Array:
            params, (y, weights, offset) = jax.device_get((params, rows))
            concrete = data._replace(y=y, weights=weights, offset=offset, host=True)
            return has_reached(params, concrete, np.asarray(l2), settings, np.asarray(near))

        arrays = jax.lax.stop_gradient((params, data[1:4], l2, near))
        return jax.pure_callback(on_host, near, *arrays, vmap_method="sequential")

    unpenalised = 0 if is_traced(l2) else int((l2 == 0).sum())
    n_logits = settings.n_classes or 1
    unchecked = unpenalised and not holds_hessian(n_logits, unpenalised)
    if unchecked or n_logits * (len(l2) + 1) > MOST_PARAMETERS:
        return near & False  # beyond the limits of `fit`, nothing is proved
    if not is_traced(near) and not near:
        return near
    inputs, options = make_request(data, Penalties(l2), settings, params)
    options = dataclasses.replace(options, tol=promised_accuracy(data.dtype) / 10)
    if is_traced(near) or stays_on_device(inputs, options):
        return _on_device(jax.lax.stop_gradient(inputs), near, options=options)
    with host_problem(to_host(inputs), options) as problem:
        problem = problem.in_float64()
        reached = _is_at(problem, solve_on_host(problem))
    return near & reached if is_jax(near) else reached


@jax.jit(static_argnames="options")
@per_device
def _on_device(inputs: Inputs, near: Array, *, options: Options) -> Array:
    return with_float64(functools.partial(_traced, options=options), inputs, near)


@with_solver_settings
def _traced(inputs: Inputs, near: Array, options: Options) -> Array:
    problem = on_device(inputs.in_float64(), options)
    return if_needed(near, lambda: _is_at(problem, diagnose(problem, unsolved(problem))), near)


def _is_at(problem: Problem, optimum: Solution) -> Array:
    objective = build_objective(problem)
    value = objective.evaluate(objective.from_caller(problem.init)).value
    allowed = Target.of(problem.options.dtype, None).allowed(value)
    gap = value - objective.unit * optimum.objective
    return (optimum.status == Status.CONVERGED) & (gap <= allowed**2 / 2)

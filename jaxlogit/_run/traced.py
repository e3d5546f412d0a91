"""The traced driver: each stage of the solver as one JAX program, for a fit or a batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlogit._float64 import with_float64
from jaxlogit._problem import Inputs, Options, Problem, Solution, cast_floats
from jaxlogit._route.machine import is_accelerated
from jaxlogit._route.plan import spans_rows
from jaxlogit._solver.pooled import Pool, make_pool, pooled_inputs, solve_from_pool
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._solver.strategy import diagnose, solve_well_posed
from jaxlogit._storage.device import device_storage
from jaxlogit._xp import with_solver_settings


def on_device(inputs: Inputs, options: Options, members: int = 1) -> Problem:
    accelerated = options.route.accelerated
    accelerated = is_accelerated(inputs.data.x) if accelerated is None else accelerated
    return Problem(device_storage(inputs.data, accelerated, members), options, *inputs[1:])


@jax.jit(static_argnums=(0, 2))
@with_solver_settings
def compiled_task[T](function: Callable[..., T], inputs: Inputs, options: Options, *args: Any) -> T:
    return function(on_device(inputs, options), *args)


@functools.partial(jax.jit, static_argnums=1)
def attempt_one(inputs: Inputs, options: Options) -> Solution:
    attempt = functools.partial(compiled_task, solve_well_posed)
    if spans_rows(on_device(inputs, options)):
        return _in_row_span(attempt, inputs, options)
    return attempt(inputs, options)


@functools.partial(jax.jit, static_argnums=2)
def diagnose_one(inputs: Inputs, attempted: Solution, options: Options) -> Solution:
    return with_float64(functools.partial(diagnose_in_float64, options=options), inputs, attempted)


@with_solver_settings
def diagnose_in_float64(
    inputs: Inputs, attempted: Solution, options: Options, members: int = 1
) -> Solution:
    """x64 must be on. The result has the dtypes of `attempted`."""
    found = diagnose(on_device(inputs.in_float64(), options, members), cast_floats(attempted))
    return cast_floats(found, attempted.theta.dtype)


@functools.partial(jax.jit, static_argnums=(1, 2))
@with_solver_settings
def attempt_batch(inputs: Inputs, batched: Inputs, options: Options, pool: Pool | None) -> Solution:
    """`batched` has a flag in place of each array, for those with a leading batch axis."""
    size = batch_size(inputs, batched)

    def one(member: Inputs) -> Solution:
        problem = on_device(member, options, size)
        if pool is None:
            return solve_well_posed(problem)
        return solve_from_pool(problem, pool, bool(batched.data.weights or batched.data.offset))

    return jax.vmap(one, (batch_axes(batched),))(inputs)


def attempt_together(inputs: Inputs, batched: Inputs, options: Options) -> Solution:
    """Members with one X share its Gram matrix, or its pooled fit."""

    def attempt(inputs: Inputs, options: Options) -> Solution:
        pool = None
        if not batched.data.x:
            pool = make_pool(on_device(pooled_inputs(inputs, batched), options))
        return attempt_batch(inputs, batched, options, pool)

    if not spans_rows(on_device(members_of(inputs, batched, 0), options)):
        return attempt(inputs, options)
    if batched.data.x:
        return jax.vmap(lambda member: attempt_one(member, options), (batch_axes(batched),))(inputs)
    return _in_row_span(attempt, inputs, options)


def _in_row_span(attempt: Callable[..., Solution], inputs: Inputs, options: Options) -> Solution:
    @with_solver_settings
    def solve(given: Inputs) -> Solution:
        inputs = given.in_float64()
        span = RowSpan.of(inputs, options)
        solution = span.expanded(attempt(*span.reduced(inputs, options)), inputs, options)
        return cast_floats(solution, given.data.y.dtype)

    return with_float64(solve, inputs)


def members_of(inputs: Inputs, batched: Inputs, index: Any) -> Inputs:
    return jax.tree.map(lambda array, flag: array[index] if flag else array, inputs, batched)


def batch_size(inputs: Inputs, batched: Inputs) -> int:
    pairs = zip(jax.tree.leaves(inputs), jax.tree.leaves(batched), strict=True)
    return next(len(array) for array, flag in pairs if flag)


def batch_axes(batched: Inputs) -> Inputs:
    return jax.tree.map(lambda flag: 0 if flag else None, batched)

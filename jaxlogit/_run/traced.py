"""The traced driver: the whole solver as one JAX program, with its own rule for `vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlogit._float64 import with_float64
from jaxlogit._mesh import sums_over_rows
from jaxlogit._problem import Inputs, Options, Problem, Solution, in_float64
from jaxlogit._route.machine import FAILED_GROUP, is_accelerated
from jaxlogit._solver.pooled import Pool, make_pool, pooled_inputs, solve_from_pool
from jaxlogit._solver.strategy import diagnose, solve_well_posed
from jaxlogit._status import Status
from jaxlogit._storage.device import device_storage
from jaxlogit._xp import Array, with_solver_settings


def on_device(inputs: Inputs, options: Options, members: int = 1) -> Problem:
    accelerated = options.route.accelerated
    accelerated = is_accelerated(inputs.data.x) if accelerated is None else accelerated
    return Problem(device_storage(inputs.data, accelerated, members), options, *inputs[1:])


@jax.jit(static_argnums=(0, 2))
@with_solver_settings
def compiled_task[T](function: Callable[..., T], inputs: Inputs, options: Options, *args: Any) -> T:
    return function(on_device(inputs, options), *args)


def attempt_one(inputs: Inputs, options: Options) -> Solution:
    return compiled_task(solve_well_posed, inputs, options)


@functools.partial(jax.jit, static_argnums=2)
def diagnose_one(inputs: Inputs, attempted: Solution, options: Options) -> Solution:
    return with_float64(functools.partial(_diagnose, options=options), inputs, attempted)


@with_solver_settings
def _diagnose(inputs: Inputs, attempted: Solution, options: Options, members: int = 1) -> Solution:
    """In float64, which must be on. The result has the dtypes of `attempted`."""
    found = diagnose(on_device(inputs.in_float64(), options, members), in_float64(attempted))
    return jax.tree.map(lambda new, old: new.astype(old.dtype), found, attempted)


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


def solve_traced(inputs: Inputs, options: Options) -> Solution:
    @custom_vmap
    def solve(inputs: Inputs) -> Solution:
        first = attempt_one(inputs, options)
        unsettled = first.status == Status.NOT_CONVERGED
        return lax.cond(unsettled, lambda: diagnose_one(inputs, first, options), lambda: first)

    @solve.def_vmap
    @with_solver_settings
    def solve_batch(_: int, flags: list[Inputs], inputs: Inputs) -> tuple[Solution, Solution]:
        (batched,), pool = flags, None
        if not batched.data.x:
            pool = make_pool(on_device(pooled_inputs(inputs, batched), options))
        first = attempt_batch(inputs, batched, options, pool)
        settle = functools.partial(_diagnose_failures, batched=batched, options=options)
        solution = with_float64(settle, inputs, first)
        return solution, jax.tree.map(lambda _: True, solution)

    return solve(inputs)


@sums_over_rows
def _diagnose_failures(
    inputs: Inputs, first: Solution, *, batched: Inputs, options: Options
) -> Solution:
    """Under plain `vmap`, every member would pay for this, in time and in copies of X."""
    size = len(first.status)
    n, d = inputs.data.x.shape[-2:]
    group = max(1, min(size, FAILED_GROUP // (n * (d + 1))))

    def pending(state: tuple[Solution, Array]) -> Array:
        return state[1].any()

    def settle(state: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, unsettled = state
        # Repeating the first fills the group without adding work.
        (chosen,) = jnp.nonzero(unsettled, size=group, fill_value=jnp.argmax(unsettled))
        one, mapped = functools.partial(_diagnose, options=options, members=group), group > 1
        chosen = chosen if mapped else chosen[0]  # one member needs no masks
        found = (jax.vmap(one, (batch_axes(batched), 0)) if mapped else one)(
            members_of(inputs, batched, chosen), jax.tree.map(lambda all_: all_[chosen], solution)
        )
        solution = jax.tree.map(lambda all_, part: all_.at[chosen].set(part), solution, found)
        return solution, unsettled.at[chosen].set(False)

    return lax.while_loop(pending, settle, (first, first.status == Status.NOT_CONVERGED))[0]


def members_of(inputs: Inputs, batched: Inputs, index: Any) -> Inputs:
    return jax.tree.map(lambda array, flag: array[index] if flag else array, inputs, batched)


def batch_size(inputs: Inputs, batched: Inputs) -> int:
    pairs = zip(jax.tree.leaves(inputs), jax.tree.leaves(batched), strict=True)
    return next(len(array) for array, flag in pairs if flag)


def batch_axes(batched: Inputs) -> Inputs:
    return jax.tree.map(lambda flag: 0 if flag else None, batched)

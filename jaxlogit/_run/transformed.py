"""A fit under the caller's transform: an attempt, and a diagnosis of whatever it leaves."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.experimental.buffer_callback import buffer_callback

from jaxlogit._float64 import with_float64
from jaxlogit._mesh import sums_over_rows
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._route.machine import FAILED_GROUP
from jaxlogit._route.plan import diagnoses_on_host
from jaxlogit._run.concrete import host_problem, solve_on_host, to_host
from jaxlogit._run.traced import (
    attempt_one,
    attempt_together,
    batch_axes,
    diagnose_in_float64,
    diagnose_one,
    members_of,
    on_device,
)
from jaxlogit._status import Status
from jaxlogit._xp import Array, if_needed, with_solver_settings


def solve_traced(inputs: Inputs, options: Options) -> Solution:
    on_host = diagnoses_on_host(on_device(inputs, options))

    @custom_vmap
    def solve(inputs: Inputs) -> Solution:
        first = attempt_one(inputs, options)
        if on_host:
            return _call_host(inputs, first, jax.tree.map(lambda _: False, inputs), options)
        unsettled = first.status == Status.NOT_CONVERGED
        return lax.cond(unsettled, lambda: diagnose_one(inputs, first, options), lambda: first)

    @solve.def_vmap
    @with_solver_settings
    def solve_batch(_: int, flags: list[Inputs], inputs: Inputs) -> tuple[Solution, Solution]:
        (batched,) = flags
        first = attempt_together(inputs, batched, options)
        if on_host:
            solution = _call_host(inputs, first, batched, options)
        else:
            settle = functools.partial(_diagnose_failures, batched=batched, options=options)
            solution = with_float64(settle, inputs, first)
        return solution, jax.tree.map(lambda _: True, solution)

    return solve(inputs)


def _call_host(inputs: Inputs, first: Solution, batched: Inputs, options: Options) -> Solution:
    """For one fit or a batch. The host reads a CPU's arrays in place, and compiles nothing."""

    def settle(_: object, *buffers: Solution | Inputs) -> None:
        solution, given, first = jax.tree.map(np.asarray, buffers)
        inputs = to_host(given)
        jax.tree.map(np.copyto, solution, first)
        for index in map(tuple, np.argwhere(first.status == Status.NOT_CONVERGED)):
            with host_problem(members_of(inputs, batched, index), options) as problem:
                for whole, part in zip(solution, solve_on_host(problem), strict=True):
                    whole[index] = part

    def call() -> Solution:
        # `pure_callback` would round to float32, for XLA's threads do not see `jax.enable_x64`.
        return buffer_callback(settle, first, vmap_method="sequential")(inputs, first)

    return if_needed((first.status == Status.NOT_CONVERGED).any(), call, first)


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
        one, mapped = (
            functools.partial(diagnose_in_float64, options=options, members=group),
            group > 1,
        )
        chosen = chosen if mapped else chosen[0]  # one member needs no masks
        found = (jax.vmap(one, (batch_axes(batched), 0)) if mapped else one)(
            members_of(inputs, batched, chosen), jax.tree.map(lambda all_: all_[chosen], solution)
        )
        solution = jax.tree.map(lambda all_, part: all_.at[chosen].set(part), solution, found)
        return solution, unsettled.at[chosen].set(False)

    return lax.while_loop(pending, settle, (first, first.status == Status.NOT_CONVERGED))[0]

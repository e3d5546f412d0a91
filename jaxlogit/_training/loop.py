"""The training loop: one compiled scan over the steps of an optax optimiser."""

__lazy_modules__ = ["optax"]  # slow to import, and needed only by `train`

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxlogit import model
from jaxlogit._calls import on_block
from jaxlogit._input import is_traced
from jaxlogit._mesh import sums_over_rows
from jaxlogit._params import AnyParams
from jaxlogit._penalties.ridge import Ridge
from jaxlogit._per_device import per_device
from jaxlogit._storage.protocol import Block
from jaxlogit._training.curvature import newton_decrement, safe_rate
from jaxlogit._xp import Array, is_jax


class Training(NamedTuple):
    """The result of `train`. Under `vmap`, every field gains the batch axis."""

    params: AnyParams  # after the last step, whether or not that is the optimum
    losses: Array  # (steps,): the objective before each step, or the minibatch's estimate of it
    objective: Array  # at `params`, on all rows
    converged: Array  # whether `params` is the optimum
    diverged: Array  # whether the objective ended above its start, or not finite
    decrement: Array  # the distance left, in standard errors; a lower bound when it is large

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.losses, "__array__"):
            return f"Training{tuple(self)}"
        steps = f"{self.losses.shape[-1]} steps"
        if self.converged.ndim:
            return (
                f"Training({self.converged.size} runs of {steps}: "
                f"{self.converged.sum()} converged, {self.diverged.sum()} diverged)"
            )
        if self.converged:
            verdict = "converged"
        elif self.diverged:
            verdict = "DIVERGED; lower the learning rate"
        else:
            verdict = (
                f"NOT CONVERGED, Newton decrement {self.decrement:.2g}; standardise the columns, "
                "take more steps, or see what `fit` says"
            )
        return f"Training({steps}, objective {self.objective:.8g}, {verdict})"


@jax.jit(static_argnames=("optimizer", "schedule", "steps", "analytic", "intercept", "batch_size"))
@jax.numpy_rank_promotion("allow")
@per_device
@sums_over_rows
def run_optimizer(
    start: AnyParams,
    rows: Block,
    l2: Array,
    rate: Array | None,
    key: Array | None,
    *,
    optimizer: Any,
    schedule: Callable[[Array], Array] | None,
    steps: int,
    analytic: bool,
    intercept: bool,
    batch_size: int | None,
) -> Training:
    """Run `optimizer`: an optax transformation, a function that makes one, or None for descent.

    `converged` only says that the end is near enough to the optimum to be worth a proof.
    """
    rate = rate if schedule is None else schedule
    if optimizer is None:
        optimizer = optax.sgd
        if rate is None:
            rate = safe_rate(start, rows, l2, intercept=intercept, batch_size=batch_size)
    if callable(optimizer):
        optimizer = optimizer() if rate is None else optimizer(rate)
    optimizer = optax.with_extra_args_support(optimizer)

    n = len(rows.y)

    def pin(params: AnyParams) -> AnyParams:
        return params if intercept else params._replace(intercept=jnp.zeros_like(params.intercept))

    def objective(batch: Block, params: AnyParams) -> Array:
        loss = on_block(model.negative_log_likelihood, pin(params), batch)
        return n / len(batch.y) * loss + Ridge(l2).value(params.coef).sum()

    def hand_derived_slope(batch: Block, params: AnyParams) -> AnyParams:
        total = on_block(model.analytic_gradient, params, batch)
        slope = jax.tree.map(lambda g: n / len(batch.y) * g, total)
        return pin(slope._replace(coef=slope.coef + l2 * params.coef))

    def take_step(carry: tuple[Any, ...], step: Array) -> tuple[tuple[Any, ...], Array]:
        params, state, order = carry
        batch, order = _next_batch(rows, order, step, key, batch_size)
        value_fn: Callable[[AnyParams], Array] = functools.partial(objective, batch)
        if analytic:
            value, slope = value_fn(params), hand_derived_slope(batch, params)
            value_fn = _with_gradient(value_fn, functools.partial(hand_derived_slope, batch))
        else:
            value, slope = jax.value_and_grad(value_fn)(params)
        updates, state = optimizer.update(
            slope, state, params, value=value, grad=slope, value_fn=value_fn
        )
        return (pin(optax.apply_updates(params, updates)), state, order), value

    start = pin(start)
    carry = (start, optimizer.init(start), None if batch_size is None else jnp.arange(n))
    (params, state, _), losses = lax.scan(take_step, carry, jnp.arange(steps))
    params = pin(_evaluation_point(params, state))

    first, last = objective(rows, start), objective(rows, params)
    decrement = newton_decrement(*lax.stop_gradient((params, rows, l2)), intercept=intercept)
    near = jnp.isfinite(last) & ~(decrement > 1)
    rounding = jnp.sqrt(jnp.finfo(last.dtype).eps)
    diverged = ~(decrement < 1e-2) & ~(last <= first * (1 + rounding))
    return Training(params, losses, last, near, diverged, decrement)


def _evaluation_point(params: AnyParams, state: Any) -> AnyParams:
    """A schedule-free optimiser takes its gradients at one point, and answers with another."""

    def is_schedule_free(part: Any) -> bool:
        return isinstance(part, optax.contrib.ScheduleFreeState)

    def evaluated(part: Any, value: Array, z: Any) -> Array:
        if isinstance(z, optax.MaskedNode):  # another optimiser moves this parameter
            return value
        point = optax.contrib.schedule_free_eval_params(part._replace(z=z), value)
        return point.astype(value.dtype)

    for part in filter(is_schedule_free, jax.tree.leaves(state, is_leaf=is_schedule_free)):
        z = ravel_pytree(params)[1](part.z) if is_jax(part.z) else part.z  # `optax.flatten`
        params = jax.tree.map(functools.partial(evaluated, part), params, z)
    return params


def _next_batch(
    rows: Block, order: Array, step: Array, key: Any, batch_size: int | None
) -> tuple[Block, Array]:
    """Walk through the rows in `order`, which is shuffled when no full batch is left."""
    if batch_size is None:
        return rows, order
    epoch, position = jnp.divmod(step, len(order) // batch_size)
    order = lax.cond(
        position == 0,
        lambda: jax.random.permutation(jax.random.fold_in(key, epoch), order),
        lambda: order,
    )
    chosen = lax.dynamic_slice_in_dim(order, position * batch_size, batch_size)
    return rows.map(lambda field: field[chosen]), order


def _with_gradient(
    function: Callable[[AnyParams], Array], gradient: Callable[[AnyParams], AnyParams]
) -> Callable[[AnyParams], Array]:
    """`function`, for which an optimiser's own line search gets `gradient` instead of autodiff."""

    def directional(tangent: AnyParams, _: Array, params: AnyParams) -> Array:
        return sum((g * t).sum() for g, t in zip(gradient(params), tangent, strict=True))

    wrapped = jax.custom_jvp(function)
    wrapped.defjvps(directional)
    return wrapped

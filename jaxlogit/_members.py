"""Apply a function of one model to each member of a batch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxlogit._params import AnyParams
from jaxlogit._xp import Array, is_jax

type Checked = Callable[..., tuple[Any, Array]]


@functools.cache
def for_each_member(function: Checked, *, in_turn: bool) -> Checked:
    """From `function(params, *shared)`, which gives a result and a flag, make the function of a
    batch that gives the stacked results, and whether every flag is true.
    """

    def of_batch(params: AnyParams, *shared: Any) -> tuple[Any, Array]:
        batch = params.batch_shape
        size = math.prod(batch)
        members = jax.tree.map(lambda a: a.reshape(size, *a.shape[len(batch) :]), params)

        def of_member(member: AnyParams) -> tuple[Any, Array]:
            return function(member, *shared)

        if not is_jax(params.coef):
            each = (of_member(type(params)(*pair)) for pair in zip(*members, strict=True))
            results, flags = jax.tree.map(lambda *parts: np.stack(parts), *each)
        elif in_turn:
            results, flags = lax.map(of_member, members)
        else:
            results, flags = jax.vmap(of_member)(members)
        return jax.tree.map(lambda a: a.reshape(batch + a.shape[1:]), results), flags.all()

    return of_batch

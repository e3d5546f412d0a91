"""The stacked driver: the solver on many members at once, in NumPy. See `_stacked`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlogit._problem import Inputs, Options, Problem, Solution
from jaxlogit._route.plan import is_small
from jaxlogit._run.concrete import to_host
from jaxlogit._run.traced import batch_size
from jaxlogit._stacked import Stacked, unstacked
from jaxlogit._storage.stacked import StackedStorage
from jaxlogit._storage.threads import Threads


def solve_stacked(
    solver: Callable[..., Solution],
    inputs: Inputs,
    batched: Inputs,
    options: Options,
    threads: Threads,
    *own: Any,
) -> Solution:
    """`solver(problem, *own)` for each member. All of `own` has a leading batch axis.

    So have the arrays of `inputs` that `batched` flags.
    """
    size, inputs = batch_size(inputs, batched), to_host(inputs)
    inputs = jax.tree.map(lambda array, flag: Stacked(array) if flag else array, inputs, batched)
    small = is_small(inputs.data.x, options.n_logits)
    data = inputs.data.in_float64() if small else inputs.data
    problem = Problem(StackedStorage(data, threads, size), options, *inputs[1:])
    with np.errstate(all="ignore"):
        solution = solver(problem, *jax.tree.map(Stacked, own))
    return jax.tree.map(lambda array: unstacked(array, size), solution)

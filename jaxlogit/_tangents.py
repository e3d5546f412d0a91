"""For rules of `jax.custom_jvp`: a tangent of zeros for X would cost as much as X."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jaxlogit._xp import Array


def moving(tangents: Any) -> dict[int, Array]:
    """The leaves that are not known to be 0, by their position."""
    return {i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero}


def jvp_of_moving(function: Callable[[Any], Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` of a function of one pytree, some of whose tangents are symbolic zeros."""
    (leaves, structure), moves = jax.tree.flatten(primals), moving(tangents)

    def at_moved(moved: dict[int, Array]) -> Any:
        now = [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, now))

    return jax.jvp(at_moved, ({i: leaves[i] for i in moves},), (moves,))

"""float64 inside a trace whose caller has x64 off.

`jax.enable_x64` alone is unsafe there: the caller's transforms, and the lowering, run after it has
ended. So the function becomes one opaque operation, which is lowered with x64 on.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import sequential_vmap
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import mlir


def with_float64[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function` with x64 on. It has no derivative, and `vmap` makes a loop of it.

    It must close over no tracer, and return arrays of dtypes that the caller has.
    """

    @sequential_vmap
    def call(*args: Any) -> T:
        with jax.enable_x64(True):
            jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = _float64_p.bind(*jax.tree.leaves(args), jaxpr=jaxpr)
        return jax.tree.unflatten(jax.tree.structure(result), leaves)

    return call(*args)


def _run(*args: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        return jaxpr_as_fun(jaxpr)(*args)


def _lower(context: Any, *args: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(jaxpr_as_fun(jaxpr))(context, *args)


_float64_p = Primitive("with_float64")
_float64_p.multiple_results = True
_float64_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]  # lowering expands it
_float64_p.def_impl(_run)
_float64_p.def_effectful_abstract_eval(lambda *_, jaxpr: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_float64_p, _lower)

"""The programs that are compiled for a GPU, and their limits. A new model is a new row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxlogit as jl


@dataclass(frozen=True)
class Program:
    name: str
    function: Callable[..., Any]  # of X and then `others`
    shape: tuple[int, ...]  # of X, in float32
    others: tuple[Any, ...]  # a function here makes its argument when it is needed
    loops: bool = True  # without a main loop, the whole program is the step
    reads: int = 2  # passes over X in a step
    writes: int = 0  # arrays of X's size written in a step
    far_copies: int = 0  # more of each, if some column lies far from 0
    temporaries: float = 0.3  # over X's bytes

    @property
    def args(self) -> tuple[Any, ...]:
        return array(*self.shape), *(arg() if callable(arg) else arg for arg in self.others)


def array(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def l2_gradient(X, y, l2):
    return jax.grad(lambda l2: jnp.sum(jl.fit(X, y, l2=l2).params.coef ** 2))(l2)


def resampled(X, y, weights):
    return jl.fit_many(X, y, weights=weights)


def loss_gradient(X, params, y):
    return jax.grad(jl.negative_log_likelihood)(params, X, y)


def standard_errors(X, y, fit):
    return jl.infer(fit, X, y, cov="HC3").se


def a_fit():
    return jax.eval_shape(jl.fit, array(*TALL), Y)


def at_params(function):
    return lambda X, params, *rest: function(params, X, *rest)


N, D = 4_000_000, 512
K = 7  # the most classes that D unpenalised columns are allowed
TALL, Y, LABELS = (N, D), array(N), array(N, dtype=np.int32)
SETS, SETS_Y = (100_000, 500, 10), array(100_000, 500)
BINARY = jl.Params(array(D), array())
SOFTMAX = jl.SoftmaxParams(array(K, D), array(K))

PROGRAMS = [
    Program("binary", jl.fit, TALL, (Y,)),
    Program("softmax", partial(jl.fit, n_classes=K), TALL, (LABELS,), far_copies=2),
    Program("lasso", partial(jl.fit, l1=1.0), TALL, (Y,)),
    Program("wide", partial(jl.fit, l2=1.0), (20_000, 100_000), (array(20_000),)),
    Program("bootstrap", resampled, TALL, (Y, array(8, N)), far_copies=2),
    Program("grad", l2_gradient, TALL, (Y, array()), far_copies=2),
    Program("train", jl.train, TALL, (Y,)),
    Program("predict", at_params(jl.predict_proba), TALL, (SOFTMAX,), loops=False, reads=1),
    Program("loss", at_params(jl.negative_log_likelihood), TALL, (BINARY, Y), loops=False, reads=1),
    Program("gradient", at_params(jl.analytic_gradient), TALL, (BINARY, Y), loops=False),
    Program("autodiff", loss_gradient, TALL, (SOFTMAX, LABELS), loops=False),
    # These form a Hessian, for which each block is weighted, and in `infer` whitened, in a copy.
    Program("hessian", at_params(jl.analytic_hessian), TALL, (BINARY, Y), False, reads=5, writes=1),
    Program("infer", standard_errors, TALL, (Y, a_fit), reads=7, writes=4),
    Program("small-sets", jax.vmap(jl.fit), SETS, (SETS_Y,), reads=5, writes=2, temporaries=2.5),
]

"""`train`: run an optimiser on the model, for research on the optimiser itself."""

import inspect
from typing import Any, Literal

import numpy as np

from jaxlogit import _limits as limits
from jaxlogit._experiments.draws import as_key
from jaxlogit._input import Data, as_data, as_penalty, call_jax, cast, is_tracing
from jaxlogit._input.data import as_learning_rate
from jaxlogit._input.model_input import (
    Model,
    as_params,
    cast_params,
    check_model_values,
    in_column_order,
    traceable_rows,
)
from jaxlogit._params import AnyParams
from jaxlogit._request import Settings, family_for
from jaxlogit._training.loop import Training, run_optimizer
from jaxlogit._training.reached import has_reached
from jaxlogit._xp import Array


def train(
    X: Any,
    y: Any,
    *,
    optimizer: Any = None,
    learning_rate: Any = None,
    steps: int = 500,
    gradient: Literal["autodiff", "analytic"] = "autodiff",
    init: Model | None = None,
    weights: Any = None,
    offset: Any = None,
    l2: Any = 0.0,
    intercept: bool = True,
    n_classes: int | None = None,
    batch_size: int | None = None,
    key: Array | None = None,
) -> Training:
    """Take `steps` steps on `negative_log_likelihood + sum_j l2_j / 2 * coef_j^2`.

    The columns are used as given, so standardise them first. To get the optimum, call `fit`.

    Args:
        X, y: (n, d), dense or SciPy sparse; and (n,).
        weights, offset, l2, intercept, n_classes: as in `fit`.
        optimizer: None for gradient descent; an optax optimiser, such as `optax.lbfgs()`; or a
            function that makes one from `learning_rate`, such as `optax.adam`. The last form is
            compiled once for all rates. A schedule-free optimiser gives its evaluation point.
        learning_rate: a scalar, or a schedule: a function of the step's number, as optax makes.
            For gradient descent the default is `1 / L`, where L bounds the curvature on this data.
        steps: how many to take. The loop never stops early.
        gradient: "autodiff" for `jax.grad`, or "analytic" for the hand-derived sum.
        init: the start, by default 0. `SoftmaxParams` here implies `n_classes`.
        batch_size: rows in each step, reshuffled every epoch. Their sum is scaled up to n rows.
        key: a `jax.random` key for the shuffles.
    """
    if gradient not in ("autodiff", "analytic"):
        raise ValueError(f'gradient must be "autodiff" or "analytic", not {gradient!r}.')
    limits.check_integer("steps", steps, least=0)
    remedy = "Take fewer, and carry on with `init=run.params`."
    limits.check_count(limits.MOST_STEPS, remedy, {"steps": steps})
    _check_optimizer(optimizer, learning_rate)
    rate, schedule = None, None
    if callable(learning_rate):
        schedule = learning_rate
        as_learning_rate(schedule(0))
    elif learning_rate is not None:
        rate = as_learning_rate(learning_rate)
    if init is not None:
        init = as_params("init", init)
        n_classes = init.family.n_classes if n_classes is None else n_classes
    if isinstance(n_classes, int | np.integer):  # before an offset is spread over them
        limits.check_count(limits.MOST_CLASSES, limits.RECODE, {"classes": int(n_classes)})

    data = as_data(X, y, weights, offset, n_classes=n_classes, also=(rate, init, l2))
    n, d = data.X.shape
    if n_classes is not None:
        limits.check_trained_softmax(n, d, n_classes)
    if batch_size is not None:
        limits.check_integer("batch_size", batch_size)
        if key is None:
            raise ValueError("Minibatches are random: pass a key, such as `key=jax.random.key(0)`.")
        batch_size, key = min(batch_size, n), as_key(key)
    ridge = as_penalty("l2", l2, data)
    start = _start(init, data, n_classes)
    if not is_tracing():
        check_model_values(data, family_for(n_classes))

    run = call_jax(
        data.host,
        run_optimizer,
        start,
        traceable_rows(data),
        cast(ridge, data.dtype, data.host),
        None if rate is None else cast(rate, data.dtype, data.host),
        key,
        optimizer=optimizer,
        schedule=schedule,
        steps=steps,
        analytic=gradient == "analytic",
        intercept=bool(intercept),
        batch_size=batch_size,
    )
    settings = Settings(bool(intercept), n_classes)
    converged = has_reached(run.params, data, ridge, settings, run.converged)
    names = data.names or (None if init is None else init.names)
    return run._replace(params=run.params._replace(names=names), converged=converged)


def _start(init: AnyParams | None, data: Data, n_classes: int | None) -> AnyParams:
    family = family_for(n_classes)
    classes, kind = family.shape, family.params
    shape = (*classes, data.X.shape[1])
    if init is None:
        init = kind(np.zeros(shape), np.zeros(classes))
    init = in_column_order("init", init, data.names)
    if init.coef.shape != shape:
        raise ValueError(
            f"init.coef has shape {init.coef.shape}, but this data needs a {kind.__name__} "
            f"with coef of shape {shape}."
        )
    return cast_params(init, data.dtype, data.host)


def _check_optimizer(optimizer: Any, learning_rate: Any) -> None:
    if callable(optimizer):
        first = next(iter(inspect.signature(optimizer).parameters.values()), None)
        if learning_rate is None and first is not None and first.default is first.empty:
            raise ValueError(
                "This optimizer needs a learning_rate. A safe rate can be derived only for plain "
                "gradient descent, `optimizer=None`."
            )
    elif optimizer is not None:
        if not hasattr(optimizer, "update"):
            raise TypeError(
                f"optimizer must come from optax, as `optax.adam(0.1)` does, not be {optimizer!r}."
            )
        if learning_rate is not None:
            raise ValueError(
                "This optimizer already has its learning rate. Drop learning_rate, or pass the "
                "function that makes it: `optimizer=optax.adam, learning_rate=0.1`."
            )

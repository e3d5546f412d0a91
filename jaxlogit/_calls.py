"""The decorators of `model.py`: they convert the arguments, compile, and check the result.

Values are searched for a cause only once a result is seen not to be finite. `params` may be a
`Fit`. A batch of fits shares the rows, and its axes lead in the result.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

from jaxlogit import _input
from jaxlogit._designs.choose import as_design
from jaxlogit._designs.in_place import InPlace
from jaxlogit._designs.protocol import Design
from jaxlogit._input import Data, as_array, is_host, is_tracing, working_dtype
from jaxlogit._input.arrays import first_true, locate
from jaxlogit._input.data import as_learning_rate
from jaxlogit._input.model_input import (
    as_likelihood_input,
    as_prediction_input,
    check_model_values,
    traceable_rows,
)
from jaxlogit._limits import check_hessian
from jaxlogit._members import for_each_member
from jaxlogit._mesh import replicate, seedable, sums_over_rows
from jaxlogit._params import Parameters
from jaxlogit._route.machine import THREADED_NUMBERS, is_accelerated
from jaxlogit._storage.device import device_storage
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import Array, is_jax, namespace, with_solver_settings

type Function = Callable[..., Any]


def elementwise(within: tuple[int, int] | None = None) -> Callable[[Function], Function]:
    """`jitted`, for a function of one array whose values must lie `within` some range."""

    def decorate(function: Function) -> Function:
        (name,) = (signature := inspect.signature(function)).parameters

        def outside(values: Array) -> Array:
            return (values < within[0]) | (values > within[1]) if within else np.False_

        def checked(values: Array) -> tuple[Array, Array]:
            return function(values), outside(values).any()

        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Array:
            (given,) = args if len(args) == 1 and not named else signature.bind(*args, **named).args
            host = is_host(given := as_array(name, given))
            values = _input.cast(given, working_dtype(given.dtype, host), host)
            result, bad = _call(checked, host, values)
            if within and not is_tracing() and bad:
                index = first_true(outside(given := np.asarray(given)))
                raise ValueError(f"{locate(name, index)} is {given[index]}, outside {[*within]}.")
            return _scalar(result)

        return call

    return decorate


def jitted[F: Function](function: F) -> F:
    """Make a public function of one whose X is a `Design`. Given a `Design`, it is unchanged."""
    signature = inspect.signature(function)
    keywords = {*signature.parameters} - {"params", "X", "y"}
    n_arrays, required = len(signature.parameters) - len(keywords), keywords - {"weights", "offset"}

    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        if len(args) != n_arrays or not required <= named.keys() <= keywords:
            bound = signature.bind(*args, **named)
            args, named = bound.args, bound.kwargs
        if isinstance(X := args[1], Design):
            return function(replicate(args[0], beside=X.x), *args[1:], **named)
        if n_arrays == 2:
            return from_logits(call, None, args[0], X, named.get("offset"))[0]
        rates = {name: as_learning_rate(named[name]) for name in required}
        rows = named.get("weights"), named.get("offset")
        params, data = as_likelihood_input(args[0], X, args[2], *rows, also=rates)
        rates = {name: _input.cast(rate, data.dtype, data.host) for name, rate in rates.items()}
        return seedable(_evaluate(_of_block(function), params, data, rates)[0])

    return cast(F, call)


def summed[F: Function](function: F, matrix: bool = False) -> F:
    """For a sum over rows. A large NumPy X is summed as in `fit`: in one read, on all cores."""

    def total(block: Block, params: Parameters) -> Totals:
        result = on_block(function, params, block)
        return {"theta": result.theta} if isinstance(result, Parameters) else {"sum": result}

    @functools.wraps(function)
    def call(params: Any, X: Any, y: Array, *, weights: Array = None, offset: Array = None) -> Any:
        block, n_logits = Block(X.x, y, weights, offset), params.intercept.size
        width = n_logits * (X.x.shape[1] + 1 if matrix and n_logits > 1 else 1)
        if matrix:
            check_hessian(n_logits * (X.x.shape[1] + 1), y.dtype.itemsize)
        if isinstance(X, InPlace):  # its rows are not `X.x`, and it takes blocks by itself
            return function(params, X, y, weights=weights, offset=offset)
        if is_jax(y) and width > n_logits:  # whole, the rows would be copied for each class
            totals = device_storage(block, is_accelerated(y)).reduce(total, params, width=width)
        elif is_jax(y) and matrix and is_accelerated(y):  # or once, which may crowd a GPU
            totals = device_storage(block, True).reduce(total, params, width=X.x.shape[1])
        elif is_jax(y):
            return sums_over_rows(functools.partial(on_block, function))(params, block)
        elif _is_large(block, width):
            with host_threads() as threads:
                totals = HostStorage(block, threads).reduce(total, params, width=width)
        else:
            return on_block(function, params, block)
        ((name, value),) = totals.items()
        return value.astype(y.dtype) if name == "sum" else params.from_theta(value.astype(y.dtype))

    call.matrix = matrix  # type: ignore[attr-defined]
    return cast(F, call)


def summed_matrix[F: Function](function: F) -> F:
    """`summed`, for a result with a row and a column for each parameter."""
    return summed(function, matrix=True)


def screened(params: Any, eta: Array, y: Array, weights: Array | None) -> tuple[Array, ...]:
    """Logits, labels and weights, ready for a weighted sum.

    A bad label or weight makes the row's weight NaN, which spoils derivatives as well as values.
    A row of weight 0 is blanked only if its terms would not be finite, so that the derivative with
    respect to an ordinary row's weight stays right at 0.
    """
    xp, is_label = namespace(eta), params.family.is_label(y)
    if weights is None:
        return eta, y, xp.where(is_label, xp.ones_like(y), xp.nan)
    is_finite = xp.isfinite(eta).all(axis=tuple(range(eta.ndim - 1)))
    blank = (weights == 0) & ~(is_label & is_finite)
    weights = xp.where(is_label & (weights >= 0), weights, xp.nan)
    return xp.where(blank, 0, eta), xp.where(blank, 0, y), xp.where(blank, 0, weights)


def from_logits(logits: Function, link: Any, model: Any, X: Any, offset: Any) -> tuple[Array, bool]:
    """`link(family, logits)`, and whether a single model's logits were seen not to be finite."""
    params, data, leading = as_prediction_input(model, X, offset)
    result, doubtful = _evaluate(_linked(logits, link), params, data)
    batch = params.batch_shape
    if len(leading) != 1:
        result = _scalar(result.reshape(batch + leading + result.shape[len(batch) + 1 :]))
    return result, doubtful and not batch


def _evaluate(function: Function, params: Any, data: Data, *more: Any) -> tuple[Any, bool]:
    """`function` gives a result and whether it is finite. If data are to blame, name the value."""
    block, names = Block(*data[:4]) if data.host else traceable_rows(data), params.names
    if params.batch_shape:
        function = for_each_member(function, in_turn=getattr(function, "matrix", False))
    bare = params if names is None else params._replace(names=None)
    result, finite = _call(function, data.host, bare, block, *more)
    if names is not None and isinstance(result, Parameters):
        result = result._replace(names=names)
    doubtful = (data.host or not is_tracing()) and not finite
    if doubtful:
        check_model_values(data, params.family)
    return result, doubtful


def on_block(function: Function, params: Any, block: Block) -> Any:
    """A sum from `model.py`, on rows that are already checked."""
    X = as_design(block.x, block.y.dtype)
    return function(params, X, block.y, weights=block.weights, offset=block.offset)


@functools.cache
def _of_block(function: Function) -> Function:
    @functools.wraps(function)
    def checked(params: Any, block: Block, named: dict[str, Array]) -> tuple[Any, Array]:
        rows = {"weights": block.weights, "offset": block.offset}
        result = function(params, as_design(block.x), block.y, **rows, **named)
        parts = result if isinstance(result, tuple) else (result,)
        xp = namespace(*parts)
        return result, functools.reduce(operator.and_, [xp.isfinite(part).all() for part in parts])

    return checked


@functools.cache
def _linked(logits: Function, link: Function | None) -> Function:
    def of_block(block: Block, params: Any) -> tuple[Array, Array]:
        X = as_design(block.x, params.coef.dtype)
        eta = logits(params, X, offset=block.offset)
        finite = namespace(eta).isfinite(eta).all()
        return eta.T if link is None else link(params.family, eta), finite

    def predictions(params: Any, block: Block) -> tuple[Array, Array]:
        if is_jax(params.coef) or block.x.dtype == params.coef.dtype or not _is_large(block, 1):
            return of_block(block, params)
        with host_threads() as threads:  # so that the cast never copies all of X
            parts, flags = zip(*HostStorage(block, threads).map(of_block, params), strict=True)
        return np.concatenate(parts), np.all(flags)

    return predictions


def _is_large(block: Block, width: int) -> bool:
    entries = block.x.size if isinstance(block.x, np.ndarray) else 0  # sparse blocks are copies
    return max(entries, block.x.shape[0] * (width - 1)) >= THREADED_NUMBERS


def _scalar(array: Array) -> Array:
    """NumPy's convention: a result of shape () is a scalar."""
    return array[()] if isinstance(array, np.ndarray) else array


@functools.cache
def _compiled(function: Function) -> Function:
    return jax.jit(with_solver_settings(function))


def _call(function: Function, host: bool, *arguments: Any) -> Any:
    if not host:
        return _compiled(function)(*arguments)
    with np.errstate(all="ignore"):  # as in JAX, inf and NaN pass without a warning
        return function(*arguments)

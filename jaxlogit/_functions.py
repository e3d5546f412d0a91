"""The public model functions: pure, and safe under `jit`, `grad` and `vmap`.

Host data is computed by NumPy, so nothing is compiled and X is not copied. JAX data goes through
the same code, jitted. Values are searched for a cause only once a result is seen not to be finite.

`params` may be a `Fit`. A batch of fits shares the rows, and its axes lead in the result.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlogit._input import Data, as_array, cast, is_host, is_tracing, working_dtype
from jaxlogit._input.arrays import first_true, locate
from jaxlogit._input.data import as_learning_rate
from jaxlogit._input.model_input import (
    Model,
    as_likelihood_input,
    as_prediction_input,
    check_model_values,
    class_count,
    traceable_rows,
)
from jaxlogit._likelihood import softmax
from jaxlogit._mesh import seedable
from jaxlogit._model import rows as row_terms
from jaxlogit._model import sums
from jaxlogit._model.members import for_each_member
from jaxlogit._model.sums import AnyParams, Rows, batch_shape
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._result import Fit
from jaxlogit._storage.contract import Block, Totals
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.threads import host_threads
from jaxlogit._xp import Array, namespace

_MOST_HESSIAN_TERMS = 2**16
_SWEPT_ENTRIES = 2**21


def sigmoid(eta: Any) -> Array:
    """`1 / (1 + exp(-eta))`, elementwise. Its derivatives are accurate in both tails.

    >>> sigmoid([0.0, np.inf]).tolist()
    [0.5, 1.0]
    """
    return _elementwise(row_terms.sigmoid, as_array("eta", eta))


def log_odds(p: Any) -> Array:
    """`log(p / (1 - p))`, elementwise: the inverse of `sigmoid`.

    >>> log_odds([0.0, 0.5, 1.0]).tolist()
    [-inf, 0.0, inf]
    """
    p = as_array("p", p)
    if not is_tracing() and _call(_any_outside, is_host(p), p):
        index = first_true(np.asarray((p < 0) | (p > 1)))
        raise ValueError(f"{locate('p', index)} is {np.asarray(p)[index]}, outside [0, 1].")
    return _elementwise(row_terms.log_odds, p)


def logits(params: Model, X: Any, *, offset: Any = None) -> Array:
    """`intercept + x @ coef + offset` for each row `x` of X (..., d).

    The result and `offset` are (...,) for `Params`, and (..., K) for `SoftmaxParams`.
    """
    return _predict_rows(_logits, params, X, offset)[0]


def predict_proba(params: Model, X: Any, *, offset: Any = None) -> Array:
    """`P(y = 1 | x)`, shape (...,); for `SoftmaxParams`, each class's probability, (..., K).

    >>> predict_proba(Params(coef=[2.0], intercept=-2.0), [[1.0]]).tolist()
    [0.5]
    """
    return _predict_rows(_probabilities, params, X, offset)[0]


def predict(params: Model, X: Any, *, offset: Any = None) -> Array:
    """The most probable label, as integers of shape (...,). Ties go to the lower label.

    NaN parameters, the mark of a failed fit, raise a `ValueError`. Under a trace or in a batch,
    rows whose logits are NaN get the label -1.
    """
    labels, doubtful = _predict_rows(_labels, params, X, offset)
    if doubtful and (labels < 0).any():
        raise ValueError(
            "params give NaN logits, so there is no prediction. NaN parameters mark a fit that "
            "failed: look at its `status`."
        )
    return labels


def negative_log_likelihood(
    params: Model, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """`-sum_i w_i log P(y_i | x_i)`: a sum, not a mean, over the rows of X (..., d).

    `y` and `weights` are (...,). For `Params`, `y` is in [0, 1] and a row's term is
    `-y log p - (1 - y) log(1 - p)`. For `SoftmaxParams`, `y` holds the labels 0 to K - 1.
    Bad values raise a `ValueError`; under a trace, the result and its derivatives are NaN.
    """
    return seedable(_evaluate(_loss, *as_likelihood_input(params, X, y, weights, offset))[0])


def log_likelihood(
    params: Model, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """`sum_i w_i log P(y_i | x_i)`. See `negative_log_likelihood`."""
    params, data = as_likelihood_input(params, X, y, weights, offset)
    return seedable(_evaluate(_loss, params, data, link=operator.neg)[0])


def analytic_gradient[P: (Params, SoftmaxParams)](
    params: P | Fit, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> P:
    """The hand-derived gradient of `negative_log_likelihood`, in the form of `params`.

    It is `sum_i w_i (p_i - y_i) x_i`, with `x_i0 = 1` for the intercept, and uses no autodiff.
    For class k of a softmax, `y_i` is 1 where the label is k.
    """
    return _evaluate(_gradient, *as_likelihood_input(params, X, y, weights, offset))[0]


def analytic_hessian(
    params: Model, X: Any, y: Any, *, weights: Any = None, offset: Any = None
) -> Array:
    """The hand-derived Hessian of `negative_log_likelihood`: (d + 1, d + 1), intercept first.

    It is `sum_i w_i p_i (1 - p_i) x_i x_i'`, and uses no autodiff. For `SoftmaxParams` it is a
    square matrix of K x K such blocks, and block (j, k) has `p_ij ([j = k] - p_ik)` in the sum.
    """
    params, data = as_likelihood_input(params, X, y, weights, offset)
    if (size := (class_count(params) or 1) * (params.coef.shape[-1] + 1)) > _MOST_HESSIAN_TERMS:
        raise ValueError(
            f"The Hessian of {size:,} terms would take {size**2 * data.dtype.itemsize / 1e9:,.0f} "
            f"GB; the limit is {_MOST_HESSIAN_TERMS:,} terms. For its product with a vector, apply "
            "`jax.jvp` to `analytic_gradient`."
        )
    return _evaluate(_hessian, params, data)[0]


def gradient_step[P: (Params, SoftmaxParams)](
    params: P | Fit, X: Any, y: Any, *, learning_rate: Any, weights: Any = None, offset: Any = None
) -> P:
    """One step of the hand-derived update, `theta += learning_rate * sum_i w_i (y_i - p_i) x_i`.

    This is ascent on the log-likelihood, and equally descent on its negative. The gradient is a sum
    over rows, so a rate that works shrinks as rows are added.
    """
    rate = as_learning_rate(learning_rate)
    start, data = as_likelihood_input(params, X, y, weights, offset, also=rate)
    return _evaluate(_descend, start, data, cast(rate, data.dtype, data.host))[0]


def _swept(total: Callable[[AnyParams, Rows], Any]) -> Callable[[AnyParams, Rows], Any]:
    """Sum a large NumPy X as `fit` does: in one read, on all cores."""

    def sweep(params: AnyParams, rows: Rows) -> Any:
        if not isinstance(rows.X, np.ndarray) or rows.X.size < _SWEPT_ENTRIES:
            return total(params, rows)

        def of_block(block: Block) -> Totals:
            part = total(params, Rows(*block))
            return part._asdict() if isinstance(part, Params | SoftmaxParams) else {"sum": part}

        with host_threads() as threads:
            width = len(params.coef) if params.coef.ndim == 2 else 1
            totals = HostStorage(Block(*rows), threads).reduce(of_block, width=width)
        totals = {name: value.astype(rows.y.dtype) for name, value in totals.items()}
        return totals["sum"] if "sum" in totals else type(params)(**totals)

    return sweep


_loss, _gradient, _hessian = map(_swept, (sums.loss, sums.gradient, sums.hessian))


def _descend(params: AnyParams, rows: Rows, rate: Array) -> AnyParams:
    slope = _gradient(params, rows)  # `jax.tree.map` would add a tenth to a small step
    return type(params)(params.coef - rate * slope.coef, params.intercept - rate * slope.intercept)


def _any_outside(p: Array) -> Array:
    return ((p < 0) | (p > 1)).any()


def _logits(eta: Array) -> Array:
    return eta.T


def _probabilities(eta: Array) -> Array:
    return row_terms.sigmoid(eta) if eta.ndim == 1 else softmax(eta).T


def _labels(eta: Array) -> Array:
    xp = namespace(eta)
    if eta.ndim == 1:
        return xp.where(xp.isnan(eta), -1, (eta > 0).astype(int))
    return xp.where(xp.isnan(eta).any(axis=0), -1, eta.argmax(axis=0))


def _predictor(params: AnyParams, rows: Rows) -> Array:
    return sums.linear_predictor(params, rows.X, rows.offset)


def _predict_rows(
    link: Callable[[Array], Array], model: Model, X: Any, offset: Any
) -> tuple[Array, bool]:
    """The predictions, and whether a single model's logits were seen not to be finite."""
    params, data, leading = as_prediction_input(model, X, offset)
    result, doubtful = _evaluate(_predictor, params, data, link=link)
    batch = batch_shape(params)
    if len(leading) != 1:
        result = _scalar(result.reshape(batch + leading + result.shape[len(batch) + 1 :]))
    return result, doubtful and not batch


def _evaluate(
    function: Callable[..., Any], params: AnyParams, data: Data, *extra: Array, link: Any = None
) -> tuple[Any, bool]:
    """`link(function(params, rows, *extra))`, and whether `function` was seen not to be finite.

    If the data are the cause of that, the bad value is named in an error.
    """
    rows = Rows(*data[:4]) if data.host else traceable_rows(data)
    checked, names = _checked(function, link), params.names
    if batch_shape(params):
        # At once, the Hessians would need a copy of X for each member.
        checked = for_each_member(checked, in_turn=function is _hessian)
    bare = params if names is None else params._replace(names=None)
    result, finite = _call(checked, data.host, bare, rows, *extra)
    if names is not None and isinstance(result, Params | SoftmaxParams):
        result = result._replace(names=names)
    doubtful = (data.host or not is_tracing()) and not finite
    if doubtful:
        check_model_values(data, class_count(params))
    return result, doubtful


@functools.cache
def _checked(function: Callable[..., Any], link: Any) -> Callable[..., tuple[Any, Array]]:
    """One function for both, since each call of compiled code costs microseconds."""

    @functools.wraps(function)
    def checked(*arguments: Any) -> tuple[Any, Array]:
        result = function(*arguments)
        parts = result if isinstance(result, tuple) else (result,)
        xp = namespace(*parts)
        finite = functools.reduce(operator.and_, [xp.isfinite(part).all() for part in parts])
        return result if link is None else link(result), finite

    return checked


def _elementwise(function: Callable[[Array], Array], values: Array) -> Array:
    host = is_host(values)
    return _scalar(_call(function, host, cast(values, working_dtype(values.dtype, host), host)))


def _scalar(array: Array) -> Array:
    """NumPy's convention: a result of shape () is a scalar."""
    return array[()] if isinstance(array, np.ndarray) else array


@functools.cache
def _jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    # Shapes are checked by now, so broadcasting is safe even if the caller has forbidden it.
    return jax.jit(jax.numpy_rank_promotion("allow")(function))


def _call(function: Callable[..., Any], host: bool, *arguments: Any) -> Any:
    if not host:
        return _jitted(function)(*arguments)
    with np.errstate(all="ignore"):  # as in JAX, inf and NaN pass without a warning
        return function(*arguments)

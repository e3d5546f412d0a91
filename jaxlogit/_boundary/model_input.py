"""The arguments of the model functions: parameters, and rows of shape (..., d)."""

from math import prod
from typing import Any

import numpy as np

from jaxlogit._boundary.arrays import as_array, column_names, is_sparse
from jaxlogit._boundary.checks import check_finite, check_values
from jaxlogit._boundary.data import Data, as_data, as_rows, check_aligned, settle
from jaxlogit._boundary.policy import cast
from jaxlogit._model.products import SparseRows
from jaxlogit._model.sums import AnyParams, Rows
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._xp import Array, namespace


def as_params(name: str, params: Any) -> AnyParams:
    """One model's parameters, as arrays."""
    if not isinstance(params, Params | SoftmaxParams):
        raise TypeError(
            f"{name} must be a Params or a SoftmaxParams, such as `fit.params`, "
            f"not a {type(params).__name__}."
        )
    coef = as_array(f"{name}.coef", params.coef)
    intercept = as_array(f"{name}.intercept", params.intercept)
    binary = isinstance(params, Params)
    if coef.ndim != (1 if binary else 2) or intercept.shape != coef.shape[:-1]:
        expected = "(d,) and ()" if binary else "(K, d) and (K,)"
        other = "SoftmaxParams for several classes" if binary else "Params for two classes"
        raise ValueError(
            f"{name}.coef and {name}.intercept have shapes {coef.shape} and {intercept.shape}, "
            f"but must be {expected}. Use `jax.vmap` for a batch of models, or {other}."
        )
    return type(params)(coef, intercept)


def cast_params(params: AnyParams, dtype: np.dtype, host: bool) -> AnyParams:
    return type(params)(cast(params.coef, dtype, host), cast(params.intercept, dtype, host))


def class_count(params: AnyParams) -> int | None:
    return len(params.intercept) if isinstance(params, SoftmaxParams) else None


def as_prediction_input(
    params: Any, X: Any, offset: Any
) -> tuple[AnyParams, Data, tuple[int, ...]]:
    """Parameters, unlabelled data with X as a matrix, and the leading shape of the caller's X."""
    params = as_params("params", params)
    matrix, leading = _as_flat_rows(X, params)
    shift = _flatten("offset", offset, leading, params.intercept.shape)
    check_aligned(X=X, offset=offset)
    data = settle(matrix, None, None, shift, column_names(X), also=params)
    return cast_params(params, data.dtype, data.host), data, leading


def as_likelihood_input(
    params: Any, X: Any, y: Any, weights: Any, offset: Any, also: Any = ()
) -> tuple[AnyParams, Data]:
    """Parameters and data in one dtype, with the leading axes of X flattened into rows."""
    params = as_params("params", params)
    matrix, leading = _as_flat_rows(X, params)
    data = as_data(
        matrix,
        _flatten("y", y, leading),
        _flatten("weights", weights, leading),
        _flatten("offset", offset, leading, params.intercept.shape),
        n_classes=class_count(params),
        also=(params, also),
    )
    check_aligned(X=X, y=y, weights=weights, offset=offset)
    return cast_params(params, data.dtype, data.host), data._replace(names=column_names(X))


def traceable_rows(data: Data) -> Rows:
    """The data in a form that a jitted function accepts."""
    X = cast(data.X, data.dtype, data.host)
    return Rows(SparseRows.from_csr(X) if is_sparse(X) else X, data.y, data.weights, data.offset)


def check_model_values(data: Data, n_classes: int | None) -> None:
    """`check_values`, except that an infinite offset is allowed: it switches a class off."""
    if data.y is None:
        check_finite("X", data.X, data.names)
    else:
        check_values(data._replace(offset=None), n_classes=n_classes)
    if data.offset is not None:
        xp = namespace(data.offset)
        check_finite("offset", xp.where(xp.isinf(data.offset), 0, data.offset))


def _as_flat_rows(X: Any, params: AnyParams) -> tuple[Array, tuple[int, ...]]:
    array, d = as_array("X", X), params.coef.shape[-1]
    if d == 1 and array.ndim <= 1 and array.shape != (1,):
        array = array[..., None]  # values of the only feature, which cannot be read as one row
    if array.shape[-1:] != (d,):
        raise ValueError(
            f"X has shape {array.shape}, but the model has {d} features. Pass the columns that it "
            "was fitted on, on the last axis and with no column for the intercept."
        )
    leading = array.shape[:-1]
    return array if array.ndim == 2 else array.reshape(prod(leading), d), leading


def _flatten(
    name: str, value: Any, leading: tuple[int, ...], trailing: tuple[int, ...] = ()
) -> Array | None:
    array = as_rows(name, value, leading, trailing)
    return array if array is None or len(leading) == 1 else array.reshape(prod(leading), *trailing)

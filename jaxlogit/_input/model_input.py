"""The arguments of the model functions: parameters, and rows of shape (..., d)."""

from math import prod
from typing import Any

import numpy as np

from jaxlogit._designs.coordinates import Coordinates
from jaxlogit._families.protocol import Family
from jaxlogit._input.arrays import as_array
from jaxlogit._input.checks import check_finite, check_values
from jaxlogit._input.data import Data, as_data, as_rows, check_aligned, settle
from jaxlogit._input.frames import column_names, is_sparse
from jaxlogit._input.names import Names, entry_names, permutation, select_columns, select_entries
from jaxlogit._input.policy import cast
from jaxlogit._params import AnyParams, Params, SoftmaxParams
from jaxlogit._result import Fit
from jaxlogit._storage.protocol import Block
from jaxlogit._xp import Array, namespace

type Model = Params | SoftmaxParams | Fit


def as_params(name: str, model: Any, *, batches: bool = False) -> AnyParams:
    """One model's parameters, as arrays. With `batches`, a batch of fits keeps its leading axes."""
    params, batch = model, ()
    if isinstance(model, Fit):
        params, batch = model.params, np.shape(model.status)
    if not isinstance(params, Params | SoftmaxParams):
        raise TypeError(
            f"{name} must be a Fit, a Params or a SoftmaxParams, not a {type(params).__name__}."
        )
    if batch and not batches:
        raise ValueError(f"{name} is a batch of fits. Pass one member, such as `{name}[0]`.")
    if 0 in batch:
        raise ValueError(f"{name} is an empty batch of fits. Pass at least one.")
    coef = as_array(f"{name}.coef", params.coef)
    intercept = as_array(f"{name}.intercept", params.intercept)
    binary = isinstance(params, Params)
    if coef.ndim != len(batch) + (1 if binary else 2) or intercept.shape != coef.shape[:-1]:
        expected = "(d,) and ()" if binary else "(K, d) and (K,)"
        other = "SoftmaxParams for several classes" if binary else "Params for two classes"
        raise ValueError(
            f"{name}.coef and {name}.intercept have shapes {coef.shape} and {intercept.shape}, "
            f"but must be {expected}. For a batch of models, pass the Fit itself or use "
            f"`jax.vmap`; or use {other}."
        )
    names = params.names
    if names is None and coef is not params.coef:
        names = entry_names(params.coef) or column_names(params.coef)
    if names is not None and len(names) != coef.shape[-1]:
        raise ValueError(
            f"{name} has {len(names)} names for {coef.shape[-1]} columns. Give it new ones, or "
            "none, with `._replace(names=...)`."
        )
    if coef is params.coef and intercept is params.intercept:
        return params
    return type(params)(coef, intercept, names=names)


def in_column_order(name: str, params: AnyParams, columns: Names | None) -> AnyParams:
    """A start for a fit to X, whose `columns` set the order. It has no names."""
    coef, intercept = params
    if params.names is not None and columns is not None:
        remedy = f"To match by position, pass `{name}._replace(names=None)`."
        coef = coef[..., np.array(permutation(name, params.names, columns, remedy), int)]
    return type(params)(coef, intercept)


def cast_params(params: AnyParams, dtype: np.dtype, host: bool) -> AnyParams:
    coef, intercept = cast(params.coef, dtype, host), cast(params.intercept, dtype, host)
    if coef is params.coef and intercept is params.intercept:
        return params
    return type(params)(coef, intercept, names=params.names)


def as_prediction_input(model: Any, X: Any, offset: Any) -> tuple[AnyParams, Data, tuple[int, ...]]:
    """Parameters, unlabelled data with X as a matrix, and the leading shape of the caller's X."""
    params = as_params("params", model, batches=True)
    matrix, leading, names = _as_flat_rows(X, params)
    shift = _flatten("offset", offset, leading, params.family.shape)
    check_aligned(X=X, offset=offset)
    data = settle(Block(matrix, None, None, shift), names, also=tuple(params))
    return cast_params(params, data.dtype, data.host), data, leading


def as_likelihood_input(
    model: Any, X: Any, y: Any, weights: Any, offset: Any, also: Any = ()
) -> tuple[AnyParams, Data]:
    """Parameters and data in one dtype, with the leading axes of X flattened into rows."""
    params = as_params("params", model, batches=True)
    matrix, leading, names = _as_flat_rows(X, params)
    labels, row_weights = _flatten("y", y, leading), _flatten("weights", weights, leading)
    rows = matrix, labels, row_weights, _flatten("offset", offset, leading, params.family.shape)
    data = as_data(*rows, n_classes=params.family.n_classes, also=(*params, also))
    check_aligned(X=X, y=y, weights=weights, offset=offset)
    return cast_params(params, data.dtype, data.host), data._replace(names=names) if names else data


def traceable_rows(data: Data) -> Block:
    """The data in a form that a jitted function accepts."""
    X = cast(data.X, data.dtype, data.host)
    return Block(Coordinates.from_csr(X) if is_sparse(X) else X, data.y, data.weights, data.offset)


def check_model_values(data: Data, family: Family) -> None:
    """`check_values`, except that an infinite offset is allowed: it switches a class off."""
    if data.y is None:
        check_finite("X", data.X, data.names)
    else:
        check_values(data._replace(offset=None), family)
    if data.offset is not None:
        xp = namespace(data.offset)
        check_finite("offset", xp.where(xp.isinf(data.offset), 0, data.offset))


def _as_flat_rows(X: Any, params: AnyParams) -> tuple[Array, tuple[int, ...], Names | None]:
    """X as a matrix in the order of the model's columns; its leading shape; and their names."""
    if params.names is not None:
        X = select_entries(select_columns(X, params.names), params.names)
    array, d = as_array("X", X), params.coef.shape[-1]
    if d == 1 and array.ndim <= 1 and array.shape != (1,):
        array = array[..., None]  # values of the only feature, which cannot be read as one row
    if array.shape[-1:] != (d,):
        raise ValueError(
            f"X has shape {array.shape}, but the model has {d} features. Pass the columns that it "
            "was fitted on, on the last axis and with no column for the intercept."
        )
    leading = array.shape[:-1]
    if len(leading) > 1 and params.batch_shape:
        raise ValueError(
            f"X has shape {array.shape}, but a batch of fits shares one matrix of rows. To give "
            "each member its own data, use `jax.vmap`."
        )
    matrix = array if array.ndim == 2 else array.reshape(prod(leading), d)
    return matrix, leading, params.names or (None if array is X else column_names(X))


def _flatten(
    name: str, value: Any, leading: tuple[int, ...], trailing: tuple[int, ...] = ()
) -> Array | None:
    array = as_rows(name, value, leading, trailing)
    return array if array is None or len(leading) == 1 else array.reshape(prod(leading), *trailing)

"""A `Fit`, or a batch of them, as a header and arrays."""

from typing import Any

import numpy as np

from jaxlogit._families.bernoulli import Bernoulli
from jaxlogit._families.softmax import Softmax
from jaxlogit._input import is_traced
from jaxlogit._result import Fit
from jaxlogit._saving.archive import Arrays, Header, newer, require
from jaxlogit._status import Status

_MODELS: dict[str, Any] = {family.name: family.params for family in (Bernoulli, Softmax)}
_FLAGS = ("has_intercept", "firth")
_BY_FIT = ("status", "objective", "n_steps")
_BY_COLUMN = ("aliased", "l1", "l2")


def store_fit(fit: Fit) -> tuple[Header, Arrays]:
    if is_traced(fit):
        raise ValueError(
            "`save` cannot run under jit or vmap. Return the Fit, and save it outside."
        )
    header = {"model": fit.model.name} | {name: bool(getattr(fit, name)) for name in _FLAGS}
    arrays = fit.params._asdict() | {name: getattr(fit, name) for name in _BY_FIT + _BY_COLUMN}
    arrays |= {} if fit.lower is None else {"lower": fit.lower, "upper": fit.upper}
    return {"fit": header | {"names": fit.names}}, {k: np.asarray(v) for k, v in arrays.items()}


def restore_fit(header: Header, arrays: Arrays) -> Fit:
    found = header["fit"]
    if (kind := _MODELS.get(found["model"])) is None:
        raise newer(f"the model {found['model']!r}")
    coef, batch, names = arrays["coef"], arrays["status"].shape, found["names"]
    require(coef.ndim == len(batch) + 1 + (kind is Softmax.params), "coef")
    require(coef.shape[: len(batch)] == batch and coef.dtype.kind == "f", "coef")
    by_column = _BY_COLUMN + ("lower", "upper") * ("lower" in arrays)
    shapes = dict.fromkeys(_BY_FIT, batch) | dict.fromkeys(by_column, (*batch, coef.shape[-1]))
    for name, shape in (shapes | {"intercept": coef.shape[:-1]}).items():
        require(arrays[name].shape == shape, name)
    require(np.isin(arrays["status"], list(Status)).all(), "status")
    require(arrays["aliased"].dtype == bool, "aliased")
    require(names is None or list(map(type, names)) == [str] * coef.shape[-1], "list of names")
    require(all(type(found[name]) is bool for name in _FLAGS), "header")
    fields: dict[str, Any] = {name: arrays[name][()] for name in shapes}
    if not batch:
        fields["status"] = Status(int(fields["status"]))
    fields |= {name: found[name] for name in _FLAGS}
    params = kind(coef, arrays["intercept"][()])
    return Fit(params, **fields, names=None if names is None else tuple(names))

"""Probabilities and labels, from the logits."""

from typing import Any

from jaxlogit._calls import from_logits
from jaxlogit._families.protocol import Family
from jaxlogit._input.model_input import Model
from jaxlogit._xp import Array, namespace
from jaxlogit.model import logits


def predict_proba(params: Model, X: Any, *, offset: Any = None) -> Array:
    """`P(y = 1 | x)`, shape (...,); for `SoftmaxParams`, each class's probability, (..., K).

    >>> from jaxlogit import Params
    >>> predict_proba(Params(coef=[2.0], intercept=-2.0), [[1.0]]).tolist()
    [0.5]
    """
    return from_logits(logits, _probabilities, params, X, offset)[0]


def predict(params: Model, X: Any, *, offset: Any = None) -> Array:
    """The most probable label, as integers of shape (...,). Ties go to the lower label.

    NaN parameters, the mark of a failed fit, raise a `ValueError`. Under a trace or in a batch,
    rows whose logits are NaN get the label -1.
    """
    labels, doubtful = from_logits(logits, _labels, params, X, offset)
    if doubtful and (labels < 0).any():
        raise ValueError(
            "params give NaN logits, so there is no prediction. NaN parameters mark a fit that "
            "failed: look at its `status`."
        )
    return labels


def _probabilities(family: Family, eta: Array) -> Array:
    return family.mean(eta).T


def _labels(family: Family, eta: Array) -> Array:
    xp = namespace(eta)
    return xp.where(xp.isnan(eta).any(axis=tuple(range(eta.ndim - 1))), -1, family.likeliest(eta))

"""Logistic regression for researchers, on JAX."""

from jaxlogit import datasets
from jaxlogit._compare import GradientComparison, compare_gradients
from jaxlogit._fit import fit
from jaxlogit._functions import (
    analytic_gradient,
    analytic_hessian,
    gradient_step,
    log_likelihood,
    log_odds,
    logits,
    negative_log_likelihood,
    predict,
    predict_proba,
    sigmoid,
)
from jaxlogit._model.descent import Training
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._result import Fit
from jaxlogit._shard import shard_rows
from jaxlogit._status import ConvergenceError, SeparationError, Status
from jaxlogit._train import train

__all__ = [
    "ConvergenceError",
    "Fit",
    "GradientComparison",
    "Params",
    "SeparationError",
    "SoftmaxParams",
    "Status",
    "Training",
    "analytic_gradient",
    "analytic_hessian",
    "compare_gradients",
    "datasets",
    "fit",
    "gradient_step",
    "log_likelihood",
    "log_odds",
    "logits",
    "negative_log_likelihood",
    "predict",
    "predict_proba",
    "shard_rows",
    "sigmoid",
    "train",
]

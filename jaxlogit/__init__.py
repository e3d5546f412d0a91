"""Logistic regression for researchers, on JAX."""

from jaxlogit import datasets
from jaxlogit._compare import GradientComparison, compare_gradients
from jaxlogit._experiments.bootstrap import Bootstrap, bootstrap
from jaxlogit._experiments.cross_validation import CrossValidation, cross_validate
from jaxlogit._experiments.many import fit_many
from jaxlogit._experiments.path import Path, fit_path
from jaxlogit._experiments.permutation import PermutationTest, permutation_test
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
    "Bootstrap",
    "ConvergenceError",
    "CrossValidation",
    "Fit",
    "GradientComparison",
    "Params",
    "Path",
    "PermutationTest",
    "SeparationError",
    "SoftmaxParams",
    "Status",
    "Training",
    "analytic_gradient",
    "analytic_hessian",
    "bootstrap",
    "compare_gradients",
    "cross_validate",
    "datasets",
    "fit",
    "fit_many",
    "fit_path",
    "gradient_step",
    "log_likelihood",
    "log_odds",
    "logits",
    "negative_log_likelihood",
    "permutation_test",
    "predict",
    "predict_proba",
    "shard_rows",
    "sigmoid",
    "train",
]

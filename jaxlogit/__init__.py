"""Logistic regression for researchers, on JAX."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from jaxlogit import datasets
from jaxlogit._compare import GradientComparison, compare_gradients
from jaxlogit._experiments.bootstrap import Bootstrap, bootstrap
from jaxlogit._experiments.cross_validation import CrossValidation, cross_validate
from jaxlogit._experiments.many import fit_many
from jaxlogit._experiments.path import Path, fit_path
from jaxlogit._experiments.permutation import PermutationTest, permutation_test
from jaxlogit._fit import fit
from jaxlogit._formula.entry import fit_formula
from jaxlogit._inference.checks import FitStatistics, Influence, fit_statistics, influence
from jaxlogit._inference.distributions import ChiSquaredTest
from jaxlogit._inference.infer import infer
from jaxlogit._inference.profile import profile_intervals
from jaxlogit._inference.ratio import likelihood_ratio_test
from jaxlogit._inference.result import Inference
from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._predict import predict, predict_proba
from jaxlogit._result import Fit
from jaxlogit._saving.entry import load, save
from jaxlogit._shard import shard_rows
from jaxlogit._status import ConvergenceError, SeparationError, Status
from jaxlogit._training.loop import Training
from jaxlogit._training.train import train
from jaxlogit.model import (
    analytic_gradient,
    analytic_hessian,
    gradient_step,
    log_likelihood,
    log_odds,
    logits,
    negative_log_likelihood,
    sigmoid,
)

__version__ = "0.1.0"

__all__ = [
    "Bootstrap",
    "ChiSquaredTest",
    "ConvergenceError",
    "CrossValidation",
    "Fit",
    "FitStatistics",
    "GradientComparison",
    "Inference",
    "Influence",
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
    "fit_formula",
    "fit_many",
    "fit_path",
    "fit_statistics",
    "gradient_step",
    "infer",
    "influence",
    "likelihood_ratio_test",
    "load",
    "log_likelihood",
    "log_odds",
    "logits",
    "negative_log_likelihood",
    "permutation_test",
    "predict",
    "predict_proba",
    "profile_intervals",
    "save",
    "shard_rows",
    "sigmoid",
    "train",
]


def __getattr__(name: str) -> _ModuleType:
    """`plot` and `sklearn` need optional packages, so they load on first use."""
    if name in ("plot", "sklearn"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Whether weights can be counts of rows. If not, the likelihood says nothing of uncertainty."""

from typing import Any

import numpy as np

from jaxlogit._inference.information import Information, Verdict
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, namespace

SANDWICH = "HC0"  # the default for weights that are not counts
SANDWICH_NOTE = (
    "Some weights are not whole numbers, so the errors are a sandwich. "
    "cov='model' takes the weights as counts."
)


def has_fractions(weights: Array, dtype: Any = np.float64) -> Array:
    """Whether some weight is further from a whole number than rounding in `dtype` explains."""
    gap = abs(weights - namespace(weights).round(weights))
    return (gap > 2 * float(np.finfo(dtype).eps) * weights).any()


def are_not_counts(information: Information) -> Array:
    objective = information.objective
    if objective.rows.data.weights is None:
        return np.False_
    dtype = objective.options.dtype

    def fractions(block: Block) -> Totals:
        return {"max_fraction": has_fractions(block.weights, dtype).astype(block.y.dtype)}

    return objective.rows.reduce(fractions)["max_fraction"] > 0


def check_likelihood_cov(cov: Any) -> None:
    if cov is not None and not (isinstance(cov, str) and cov == "model"):
        raise ValueError(
            f"cov must be None or 'model' here, not {cov!r}: a likelihood assumes that the model "
            "is right and the rows independent. Use `conf_int` or `wald_test` of `infer(...)`."
        )


def require_counts(information: Information, cov: str | None) -> Information:
    """For ratios of likelihoods, which grow with the scale of the weights."""
    if cov == "model":
        return information
    return information.unless(are_not_counts(information), Verdict.NOT_COUNTS)

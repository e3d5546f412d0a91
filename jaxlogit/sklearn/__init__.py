"""Estimators with scikit-learn's interface. They need the `sklearn` extra."""

from jaxlogit._optional import require

require("sklearn", extra="sklearn")

from jaxlogit.sklearn._cv import LogisticRegressionCV  # noqa: E402
from jaxlogit.sklearn._single import LogisticRegression  # noqa: E402

__all__ = ["LogisticRegression", "LogisticRegressionCV"]

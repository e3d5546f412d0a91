"""The estimator for a given penalty."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxlogit._xp import Array
from jaxlogit.sklearn._arguments import read_alpha
from jaxlogit.sklearn._base import LogisticClassifier
from jaxlogit.sklearn._task import solve


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticRegression(LogisticClassifier):
    """scikit-learn's `LogisticRegression`, solved to the optimum by `jaxlogit.fit`.

    It minimises the weighted sum of log losses plus
    `alpha * (l1_ratio * sum(|coef|) + (1 - l1_ratio) * sum(coef**2) / 2)`.

    Args:
        alpha, C: the penalty's strength, or its inverse. Set one of them.
        l1_ratio: 0 for ridge, 1 for lasso, and between them the elastic net.
        fit_intercept: whether to fit one. It is never penalised.
        class_weight: "balanced", or a weight for each label.
        warm_start: start from the last fit's coefficients.
        tol: below its default, it tightens the accuracy of large float64 fits in proportion.
        solver, dual, intercept_scaling, max_iter, random_state, verbose: checked, with no effect.

    Attributes:
        coef_, intercept_: (K, d) and (K,); with two classes, (1, d) and (1,).
        classes_, n_iter_, n_features_in_, feature_names_in_: as in scikit-learn.
    """

    alpha: float = 1.0
    C: float | None = None
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    class_weight: Any = None
    warm_start: bool = False
    tol: float = 1e-4
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1
    max_iter: int = 100
    random_state: Any = None
    verbose: int = 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (n, d), dense or sparse, to labels y (n,) of any kind."""
        task = self._encode(X, y, sample_weight)
        alpha = read_alpha(self.alpha, self.C)
        terms, steps = solve(task, alpha, float(self.l1_ratio), self._start(task.shape))
        self._set_terms(terms)
        self.n_iter_ = np.array([steps], np.int32)
        return self

    def _start(self, shape: tuple[int, int]) -> Array | None:
        """The last terms, if they are wanted and suit this problem."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = np.atleast_2d(self.densify().coef_)
        terms = np.column_stack([coef, np.broadcast_to(self.intercept_, len(coef))])
        return terms if terms.shape == shape else None

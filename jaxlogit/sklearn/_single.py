"""The estimator for a given penalty."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils._param_validation import Interval

from jaxlogit._params import Params, SoftmaxParams
from jaxlogit._xp import Array
from jaxlogit.sklearn._base import UNSET, LogisticClassifier, is_changed, solve


class LogisticRegression(LogisticClassifier):
    """scikit-learn's `LogisticRegression`, solved to the optimum by `jaxlogit.fit`.

    It minimises the weighted sum of log losses plus
    `alpha * (l1_ratio * sum(|coef|) + (1 - l1_ratio) * sum(coef**2) / 2)`.

    Args:
        alpha, C: the penalty's strength, or its inverse. Set one of them.
        l1_ratio: 0 for ridge, 1 for lasso, and between them the elastic net.
        penalty: "l1", "l2", "elasticnet" or None. "auto" goes by `l1_ratio`.
        fit_intercept: whether to fit one. It is never penalised.
        class_weight: "balanced", or a weight for each label.
        warm_start: start from the last fit's coefficients.
        tol: below its default, it tightens the accuracy of large float64 fits in proportion.
        multi_class: "ovr" fits each class against the rest; "multinomial" uses the softmax even
            for two classes.
        solver, dual, intercept_scaling, max_iter, random_state, verbose, n_jobs: no effect.

    Attributes:
        coef_, intercept_: (K, d) and (K,); with two classes, (1, d) and (1,).
        classes_, n_iter_, n_features_in_, feature_names_in_: as in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LogisticClassifier._parameter_constraints,
        "alpha": [Interval(Real, 0, None, closed="left")],
        "C": [Interval(Real, 0, None, closed="right"), UNSET],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        warm_start: bool = False,
        tol: float = 1e-4,
        multi_class: str = "auto",
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1,
        max_iter: int = 100,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.tol = tol
        self.multi_class = multi_class
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit X (n, d), dense or sparse, to labels y (n,) of any kind."""
        X, labels, sample_weight = self._encode(X, y, sample_weight)
        alpha, l1_ratio = self._alpha(), float(self._l1_ratios("l1_ratio", self.l1_ratio)[0])
        n_classes = len(self.classes_)
        n_rows = 1 if n_classes == 2 else n_classes  # of `coef_`
        softmax = self.multi_class == "multinomial" or (n_rows > 1 and self.multi_class != "ovr")
        targets = [labels] if softmax else (labels == k for k in range(n_classes)[-n_rows:])
        starts = self._starts((n_rows, X.shape[1]), softmax)
        options = self._options(X, n_classes if softmax else None)

        results = []
        for target, init in zip(targets, starts, strict=True):
            weighed = target.astype(int) if self.class_weight == "balanced" else labels
            weights = self._weights(weighed, sample_weight)
            results.append(solve(X, target, alpha, l1_ratio, weights=weights, init=init, **options))
        models, steps = zip(*results, strict=True)
        self.coef_ = np.vstack([model.coef for model in models])[-n_rows:]
        self.intercept_ = np.hstack([model.intercept for model in models])[-n_rows:]
        self.n_iter_ = np.array(steps, np.int32)
        return self

    def _alpha(self) -> float:
        if is_changed(self.C, 1) and is_changed(self.alpha, 1):
            raise ValueError(f"Set alpha or C, not both: alpha={self.alpha} and C={self.C}.")
        if self.penalty is None:
            return 0.0
        return float(1 / self.C if is_changed(self.C, 1) else self.alpha)

    def _starts(self, shape: tuple[int, int], softmax: bool) -> list[Array]:
        """The last coefficients, if they are wanted and suit this problem."""
        if not (self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape):
            return [None] * (1 if softmax else shape[0])
        coef: Array = self.coef_
        coef, intercept = coef.toarray() if issparse(coef) else coef, self.intercept_
        if not softmax:
            return list(map(Params, coef, intercept))
        if len(coef) == 1:
            coef, intercept = np.r_[-coef, coef], np.r_[-intercept, intercept]
        return [SoftmaxParams(coef, intercept)]

"""What the two estimators share: scikit-learn's conventions, on either side of `fit`."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse
from scipy.special import log_expit, log_softmax
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, check_array, compute_class_weight
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlogit._families.softmax import softmax
from jaxlogit._xp import Array
from jaxlogit.model import sigmoid
from jaxlogit.sklearn._arguments import check_arguments
from jaxlogit.sklearn._task import Task


class LogisticClassifier(AutoRequestMixin, ClassifierMixin, BaseEstimator):
    coef_: Array

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: (n,) for two classes, and otherwise (n, K)."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False, ensure_all_finite=False)
        with np.errstate(invalid="ignore"):
            scores = safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_
        # A bad value shows in the scores, which saves a read of X, unless its column was skipped.
        if issparse(self.coef_) or not np.isfinite(scores).all():
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
        return scores.ravel() if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> np.ndarray:
        """(n,): the likeliest of `classes_`."""
        eta = self.decision_function(X)
        return self.classes_.take(eta > 0 if eta.ndim == 1 else eta.argmax(axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, K): the probability of each of `classes_`."""
        eta = self.decision_function(X)
        if eta.ndim == 1:
            return np.stack([sigmoid(-eta), sigmoid(eta)], axis=1)
        return softmax(eta.T).T

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """(n, K): log-probabilities, which stay finite where the probabilities underflow."""
        eta = self.decision_function(X)
        if eta.ndim == 1:
            return log_expit(np.column_stack([-eta, eta]))
        return log_softmax(eta, axis=1)

    def sparsify(self) -> Self:
        """Store `coef_` in CSR format, of the kind that scikit-learn's `sparse_interface` names."""
        check_is_fitted(self)
        kind = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        self.coef_ = kind(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array."""
        check_is_fitted(self)
        if issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _set_terms(self, terms: Array) -> None:
        self.coef_, self.intercept_ = terms[:, :-1], terms[:, -1]

    def _encode(self, X: Any, y: Any, sample_weight: Any) -> Task:
        """Check everything but the values of X, where `fit` finds NaN without an extra read."""
        check_arguments(self)
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}. At least 2 are needed.")
        weights = None if sample_weight is None else _as_weights(sample_weight, len(y))
        if self.class_weight is not None:
            factors = self._class_factors(labels, weights)[labels]
            weights = factors if weights is None else factors * weights
        if weights is not None and not weights.any():
            raise ValueError(
                "Every row has a weight of zero. Check sample_weight and class_weight."
            )
        return Task(X, labels, weights, len(self.classes_), self.fit_intercept, self.tol)

    def _class_factors(self, labels: Array, weights: Array | None) -> Array:
        if isinstance(self.class_weight, dict):
            return compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        masses = np.bincount(labels, weights)
        return masses.sum() / len(masses) / np.where(masses > 0, masses, np.inf)


def _as_weights(given: Any, n: int) -> Array:
    given = np.full(n, given) if isinstance(given, Real) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must be {(n,)} to match X.")
    if weights[row := weights.argmin()] < 0:
        raise ValueError(
            f"sample_weight[{row}] is {weights[row]:g}. "
            "Weights must not be negative; use 0 to leave a row out."
        )
    return weights

"""What the two estimators share: scikit-learn's conventions, on either side of `fit`."""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model._base import LinearClassifierMixin, SparseCoefMixin
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import Hidden, Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxlogit._fit import fit
from jaxlogit._likelihood import softmax
from jaxlogit._model.rows import sigmoid
from jaxlogit._solver.plan import is_small
from jaxlogit._status import ConvergenceError, SeparationError
from jaxlogit._warn import warn
from jaxlogit._xp import Array

# What scikit-learn's `get_params` holds for an argument that was left out.
UNSET = Hidden(StrOptions({"deprecated", "warn"}))

_DEFAULT_TOL = 1e-4
_LEAST_STANDARD_ERRORS = 1e-8
_ALPHA_UNDER_SEPARATION = 1e-6


class LogisticClassifier(LinearClassifierMixin, SparseCoefMixin, BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet"}), None, UNSET],
        "fit_intercept": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "tol": [Interval(Real, 0, None, closed="left")],
        "multi_class": [StrOptions({"auto", "multinomial", "ovr"}), UNSET],
        "solver": [str],
        "dual": ["boolean", UNSET],
        "intercept_scaling": [Interval(Real, 0, None, closed="neither"), UNSET],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_jobs": [Integral, None],
    }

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

    def predict_proba(self, X: Any) -> np.ndarray:
        """(n, K): the probability of each of `classes_`."""
        eta = self._logits(X)
        if eta.ndim == 1:
            with np.errstate(over="ignore"):
                return np.stack([sigmoid(-eta), sigmoid(eta)], axis=1)
        return softmax(eta.T).T

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """(n, K): log-probabilities, which stay finite where the probabilities underflow."""
        eta = self._logits(X)
        if eta.ndim == 1:
            return log_expit(np.column_stack([-eta, eta]))
        return log_softmax(eta, axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _logits(self, X: Any) -> np.ndarray:
        """What the sigmoid, (n,), or the softmax, (n, K), turns into probabilities."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return 2 * scores if self.multi_class == "multinomial" else scores
        return log_expit(scores) if self.multi_class == "ovr" else scores

    def _encode(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Array | None]:
        """X, labels that index `classes_`, and weights. `fit` finds NaN without an extra read."""
        self._validate_params()
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}. At least 2 are needed.")
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=np.float64)
        return X, labels, sample_weight

    def _weights(self, labels: Array, sample_weight: Array | None) -> Array | None:
        """The product of the rows' weights and their classes'."""
        if self.class_weight is None:
            return sample_weight
        if isinstance(self.class_weight, dict):
            classes = self.classes_
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        else:
            masses = np.bincount(labels, sample_weight)
            factors = masses.sum() / len(masses) / np.where(masses > 0, masses, np.inf)
        return factors[labels] * (1 if sample_weight is None else sample_weight)

    def _l1_ratios(self, name: str, given: Any) -> np.ndarray:
        """The shares of L1 in the penalty, from the newer argument or the older `penalty`."""
        unset = given is None or isinstance(given, str)
        if unset and self.penalty == "elasticnet":
            raise ValueError(f"penalty='elasticnet' needs {name}, between 0 and 1.")
        ratios = np.atleast_1d(np.asarray(0 if unset else given, float))
        if ratios.ndim > 1 or not (ratios.size and ((ratios >= 0) & (ratios <= 1)).all()):
            raise ValueError(f"{name} must hold numbers between 0 and 1, not {given!r}.")
        if self.penalty not in ("l1", "l2"):
            return ratios
        ratio = float(self.penalty == "l1")
        if ratios.any() and (ratios != ratio).any():
            warn(f"penalty={self.penalty!r} overrides {name}={given!r}.")
        return np.array([ratio])

    def _options(self, X: Array, n_classes: int | None) -> dict[str, Any]:
        """Only a `tol` under the default counts. It tightens the accuracy in proportion."""
        small = is_small(X.shape[0], (n_classes or 1) * (X.shape[1] + 1))  # solved exactly anyway
        tighter = self.tol < _DEFAULT_TOL and X.dtype == np.float64 and not small
        tol = max(10 * self.tol, _LEAST_STANDARD_ERRORS) if tighter else None
        return {"intercept": self.fit_intercept, "n_classes": n_classes, "tol": tol}


def solve(X: Array, y: Array, alpha: float, l1_ratio: float, **options: Any) -> tuple[Any, int]:
    """The parameters and the steps taken. As in scikit-learn, failure to converge is a warning."""
    try:
        result = fit(X, y, l1=alpha * l1_ratio, l2=alpha * (1 - l1_ratio), **options)
    except ConvergenceError as error:
        message = f"The coefficients are the last iterate, not the optimum. {error}"
        warn(message, ConvergenceWarning)
        return error.params, 0
    except SeparationError as error:
        if alpha > 0 or not error.columns:
            raise
        warn(
            f"Columns {list(error.columns)} separate the classes, so no optimum exists without a "
            f"penalty. The coefficients are those for alpha={_ALPHA_UNDER_SEPARATION:g}, and their "
            "sizes mean nothing. Pass alpha > 0, or a finite C.",
            ConvergenceWarning,
        )
        return solve(X, y, _ALPHA_UNDER_SEPARATION, 0, **options)
    return result.params, int(result.n_steps)


def is_changed(value: Any, default: float) -> bool:
    return not isinstance(value, str) and (np.ndim(value) > 0 or value != default)


def reciprocal(values: Any) -> Array:
    """`alpha` from `C`, and back: 0 and inf both mean no penalty."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, float)

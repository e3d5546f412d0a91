"""The estimator that chooses its penalty by cross-validation."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import sklearn
from scipy.special import log_softmax
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils._param_validation import Interval, StrOptions

from jaxlogit._experiments.cross_validation import CrossValidation, cross_validate
from jaxlogit._experiments.grids import check_grid_length
from jaxlogit._xp import Array
from jaxlogit.sklearn._base import UNSET, LogisticClassifier, is_changed, reciprocal, solve
from jaxlogit.sklearn._single import LogisticRegression

_GRID = [Interval(Integral, 1, None, closed="left"), "array-like"]
_BEFORE_1_10 = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 10)


class LogisticRegressionCV(LogisticClassifier):
    """scikit-learn's `LogisticRegressionCV`, on `jaxlogit.cross_validate`.

    Args:
        alphas, Cs: the G strengths to try, or their inverses; set one of them. An integer asks
            for that many between 1e-4 and 1e4. One that fails in some fold cannot win.
        l1_ratios: the R shares of L1 to try. None is ridge.
        cv: a number of stratified folds (for None, up to 5), a splitter, or (train, test) pairs.
        scoring: a scorer or its name; None is accuracy. It sees labels as indices of `classes_`.
        refit: refit on all rows at the best mean score. If False, average each fold's best fit.
        use_legacy_attributes: shape the attributes as before scikit-learn 1.10. None follows the
            installed version.

    The other arguments are those of `LogisticRegression`.

    Attributes:
        alpha_, C_, l1_ratio_: the chosen penalty.
        alphas_, Cs_, l1_ratios_: the grids.
        scores_, n_iter_: (F, R, G), for F folds.
        coefs_paths_: (F, R, G, K, d + 1), with the intercept last; K is 1 for two classes.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **LogisticClassifier._parameter_constraints,
        "penalty": [StrOptions({"auto", "l1", "l2", "elasticnet"}), UNSET],
        "alphas": _GRID,
        "Cs": [*_GRID, UNSET],
        "l1_ratios": ["array-like", None, UNSET],
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None, UNSET],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", None, UNSET],
    }
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        *,
        alphas: Any = 10,
        Cs: Any = 10,
        l1_ratios: Any = None,
        penalty: str = "auto",
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        fit_intercept: bool = True,
        class_weight: Any = None,
        use_legacy_attributes: bool | None = None,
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
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.penalty = penalty
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.use_legacy_attributes = use_legacy_attributes
        self.tol = tol
        self.multi_class = multi_class
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit X (n, d) to labels y (n,). Weights count in the scores; `groups` goes to `cv`."""
        X, labels, sample_weight = self._encode(X, y, sample_weight)
        binary = len(self.classes_) == 2
        if self.multi_class == ("multinomial" if binary else "ovr"):
            raise ValueError(
                f"multi_class={self.multi_class!r} is not supported for {len(self.classes_)} "
                "classes. Leave it out; for one-vs-rest, wrap this in OneVsRestClassifier."
            )
        self.alphas_, self.Cs_ = self._grids()
        self.l1_ratios_ = self._l1_ratios("l1_ratios", self.l1_ratios)
        weights = self._weights(labels, sample_weight)
        options = self._options(X, None if binary else len(self.classes_))
        options["weights"] = weights
        scored = sample_weight if _BEFORE_1_10 else weights  # as the installed version does
        cv = int(np.clip(np.bincount(labels).max(), 2, 5)) if self.cv is None else self.cv
        folds = list(check_cv(cv, labels, classifier=True).split(X, labels, groups))

        searches = []
        for ratio in self.l1_ratios_:
            l1_grid, l2_grid = ratio * self.alphas_, (1 - ratio) * self.alphas_
            grids: Any = {"l1_grid": l1_grid if ratio else None, "l2_grid": l2_grid}
            search = cross_validate(None, X, labels, folds=folds, **grids, **options)
            scores = self._fold_scores(search, X, labels, scored, folds)
            searches.append(
                (_terms(search.fold_fits.params, binary), scores, search.fold_fits.n_steps)
            )
        stacked: list[Array] = [np.stack(part, axis=1) for part in zip(*searches, strict=True)]
        paths, self.scores_, self.n_iter_ = stacked

        ratios, points = self._winners()
        self.l1_ratio_ = float(self.l1_ratios_[ratios].mean())
        self.alpha_, self.C_ = float(self.alphas_[points].mean()), float(self.Cs_[points].mean())
        if self.refit:
            terms = _terms(solve(X, labels, self.alpha_, self.l1_ratio_, **options)[0], binary)
        else:
            terms = paths[np.arange(len(folds)), ratios, points].mean(axis=0)
        self.coef_, self.intercept_ = terms[:, :-1], terms[:, -1]
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        legacy = self.use_legacy_attributes
        if legacy if isinstance(legacy, bool | np.bool_) else _BEFORE_1_10:
            self._use_legacy_shapes()
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The score that `scoring` names."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return get_scorer(self._scoring)(self, X, y, **weights)

    @property
    def _scoring(self) -> Any:
        return "accuracy" if self.scoring in (None, "warn") else self.scoring

    def _grids(self) -> tuple[Array, Array]:
        inverse = is_changed(self.Cs, 10)
        if inverse and is_changed(self.alphas, 10):
            raise ValueError("Set alphas or Cs, not both.")
        name, given = ("Cs", self.Cs) if inverse else ("alphas", self.alphas)
        if isinstance(given, Integral):
            check_grid_length(int(given))
            return np.logspace(4, -4, int(given)), np.logspace(-4, 4, int(given))
        grid = np.array(given, float)
        alphas, Cs = (reciprocal(grid), grid) if inverse else (grid, reciprocal(grid))
        if grid.ndim != 1 or not (grid.size and ((alphas >= 0) & (Cs > 0)).all()):
            raise ValueError(f"{name} must be a list of positive numbers, not {given!r}.")
        return alphas, Cs

    def _fold_scores(
        self, search: CrossValidation, X: Array, labels: Array, weights: Array, folds: list[Any]
    ) -> Array:
        """(F, G), with NaN where the fit failed."""
        fits = search.fold_fits
        terms = _terms(fits.params, len(self.classes_) == 2)
        scores = np.full(fits.status.shape, np.nan)
        quick = isinstance(self._scoring, str) and _QUICK_SCORERS.get(self._scoring)
        scorer = quick or get_scorer(self._scoring)
        model = LogisticRegression()
        model.classes_ = np.arange(len(self.classes_))
        for fold, (_, test) in enumerate(folds):
            x, y = X[test], labels[test]
            held = {} if weights is None else {"sample_weight": weights[test]}
            for point in np.flatnonzero(fits.converged[fold]):
                model.coef_, model.intercept_ = (
                    terms[fold, point, :, :-1],
                    terms[fold, point, :, -1],
                )
                scores[fold, point] = scorer(model, x, y, **held)
        return scores

    def _winners(self) -> tuple[Array, Array]:
        """Positions in the grids: the best on average, or without `refit` the best of each fold."""
        scores = self.scores_.sum(axis=0, keepdims=True) if self.refit else self.scores_
        if np.isnan(scores).all(axis=(1, 2)).any():
            raise ValueError(
                "Every penalty has a score of NaN in some fold. Check that each fold holds out "
                "rows of positive weight, and of the classes that `scoring` needs."
            )
        best = np.nanargmax(scores.swapaxes(1, 2).reshape(len(scores), -1), axis=1)
        return best % len(self.l1_ratios_), best // len(self.l1_ratios_)

    def _use_legacy_shapes(self) -> None:
        def by_point(values: Array) -> Array:
            has_ratios = not (self.l1_ratios is None or isinstance(self.l1_ratios, str))
            return values.swapaxes(1, 2) if has_ratios else values[:, 0]

        classes = self.classes_[-len(self.coef_) :]
        paths = np.moveaxis(self.coefs_paths_, -2, 0)
        self.coefs_paths_ = dict(zip(classes, map(by_point, paths), strict=True))
        self.scores_ = dict.fromkeys(classes, by_point(self.scores_))
        self.n_iter_ = by_point(self.n_iter_)[None]
        for name in ("alpha_", "C_", "l1_ratio_"):
            setattr(self, name, np.full(len(classes), getattr(self, name)))


def _terms(params: Any, binary: bool) -> Array:
    """(..., K, d + 1), with the intercept last."""
    terms = np.concatenate([params.coef, params.intercept[..., None]], axis=-1)
    return terms[..., None, :] if binary else terms


def _mean(values: Array, weights: Array | None) -> float:
    return np.average(values, weights=weights) if weights is None or weights.any() else np.nan


def _logits(model: LogisticRegression, X: Array) -> Array:
    eta = X @ model.coef_.T + model.intercept_
    return eta if eta.shape[1] > 1 else np.hstack([np.zeros_like(eta), eta])


def _accuracy(model: LogisticRegression, X: Array, y: Array, sample_weight: Array = None) -> float:
    return _mean(_logits(model, X).argmax(axis=1) == y, sample_weight)


def _log_score(model: LogisticRegression, X: Array, y: Array, sample_weight: Array = None) -> float:
    """Rows of a class that the fold did not train on are left out."""
    scores = log_softmax(_logits(model, X), axis=1)[np.arange(len(y)), y]
    known = np.isfinite(scores)
    weights = known if sample_weight is None else known * sample_weight
    return _mean(np.where(known, scores, 0), weights)


# In scikit-learn's own scorers, the checks of the input would cost more than small fits do.
_QUICK_SCORERS = {"accuracy": _accuracy, "neg_log_loss": _log_score}

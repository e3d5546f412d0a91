"""The estimator that chooses its penalty by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from jaxlogit._xp import Array
from jaxlogit.sklearn._arguments import is_unset, read_grids, reciprocal
from jaxlogit.sklearn._base import LogisticClassifier
from jaxlogit.sklearn._scoring import score_fold
from jaxlogit.sklearn._single import LogisticRegression
from jaxlogit.sklearn._task import Fold, Task, solve, solve_folds

type Metadata = dict[str, Any]


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticRegressionCV(LogisticClassifier):
    """scikit-learn's `LogisticRegressionCV`, on `jaxlogit.cross_validate`.

    Args:
        alphas, Cs: the G strengths to try, or their inverses; set one of them. An integer asks
            for that many between 1e-4 and 1e4.
        l1_ratios: the R shares of L1 to try.
        cv: a number of stratified folds (for None, up to 5), a splitter, or (train, test) pairs.
        scoring: a scorer or its name; None is accuracy. A score of NaN cannot win.
        refit: refit on all rows at the best mean score. If False, average each fold's best fit.
        use_legacy_attributes: must be False.
        n_jobs: checked, with no effect.

    The other arguments are those of `LogisticRegression`.

    Attributes:
        alpha_, C_, l1_ratio_: the chosen penalty.
        alphas_, Cs_, l1_ratios_: the grids.
        scores_, n_iter_: (F, R, G), for F folds.
        coefs_paths_: (F, R, G, K, d + 1), with the intercept last; K is 1 for two classes.
    """

    # The scorer's request decides whether `score` gets weights.
    __metadata_request__score: ClassVar[Metadata] = {"sample_weight": UNUSED}

    alphas: Any = 10
    Cs: Any = None
    l1_ratios: Any = (0.0,)
    cv: Any = None
    scoring: Any = None
    refit: bool = True
    fit_intercept: bool = True
    class_weight: Any = None
    use_legacy_attributes: bool = False
    tol: float = 1e-4
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1
    max_iter: int = 100
    random_state: Any = None
    verbose: int = 0
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit X (n, d) to labels y (n,). Weights, times the class weights, count in the scores.

        `params` go to `cv` and `scoring` by metadata routing. `groups` needs no routing.
        """
        task = self._encode(X, y, sample_weight)
        self.alphas_, self.Cs_ = read_grids(self.alphas, self.Cs)
        self.l1_ratios_ = np.array(self.l1_ratios, float)
        for_splitter, for_scorer = self._route("fit", task.weights, params)
        folds = self._folds(task, for_splitter)

        searches = [solve_folds(task, folds, self.alphas_, ratio) for ratio in self.l1_ratios_]
        paths, self.n_iter_ = (np.stack(part, axis=1) for part in zip(*searches, strict=True))
        self.coefs_paths_ = paths if self.fit_intercept else paths[..., :-1]
        scores = [
            score_fold(self._scoring, list(self._models(path)), task, test, for_scorer)
            for path, (_, test) in zip(paths, folds, strict=True)
        ]
        self.scores_ = np.array(scores, float).reshape(self.n_iter_.shape)

        self._choose(task, folds, paths)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score that `scoring` names. `params` go to it by metadata routing."""
        _, for_scorer = self._route("score", sample_weight, params)
        return get_scorer(self._scoring)(self, X, y, **for_scorer)

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` feeds the splitter and the scorer, and `score` feeds the scorer."""
        splits = MethodMapping().add(caller="fit", callee="split")
        scores = MethodMapping().add(caller="fit", callee="score")
        scores.add(caller="score", callee="score")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splits)
        return router.add(scorer=get_scorer(self._scoring), method_mapping=scores)

    @property
    def _scoring(self) -> Any:
        return "accuracy" if is_unset(self.scoring) else self.scoring

    def _route(self, method: str, weights: Any, params: Metadata) -> tuple[Metadata, Metadata]:
        """The splitter's keywords, and the scorer's."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weighted, **params)
            return routed.splitter.get("split", {}), routed.scorer.score
        if extra := sorted(params.keys() - ({"groups"} if method == "fit" else set())):
            raise ValueError(
                f"Passing {extra} to {method} is only supported if enable_metadata_routing=True. "
                "Call sklearn.set_config(enable_metadata_routing=True), or leave them out."
            )
        return params, weighted

    def _folds(self, task: Task, metadata: Metadata) -> list[Fold]:
        cv = int(np.clip(np.bincount(task.labels).max(), 2, 5)) if self.cv is None else self.cv
        splits = check_cv(cv, task.labels, classifier=True).split(task.X, task.labels, **metadata)
        rows = np.arange(len(task.labels))  # a splitter may give masks or lists
        folds = [(rows[train], rows[test]) for train, test in splits]
        if not folds:
            raise ValueError("cv gave no folds. A generator is used up by one fit: pass a list.")
        return folds

    def _models(self, path: Array) -> Iterator[LogisticRegression]:
        """An estimator for each point of a fold's (R, G) grid, as its scorer would expect it."""
        for ratio, point in np.ndindex(path.shape[:2]):
            model = LogisticRegression(
                alpha=self.alphas_[point],
                C=None if is_unset(self.Cs) else self.Cs_[point],
                l1_ratio=float(self.l1_ratios_[ratio]),
                fit_intercept=self.fit_intercept,
                class_weight=self.class_weight,
                tol=self.tol,
            )
            model.classes_, model.n_features_in_ = self.classes_, self.n_features_in_
            model._set_terms(path[ratio, point])
            yield model

    def _choose(self, task: Task, folds: list[Fold], paths: Array) -> None:
        """Set the penalty and the model: the best on average, or the average of the folds' best."""
        # A fold that no model can score, as by AUC on a single class, has no say.
        voters = np.flatnonzero(~np.isnan(self.scores_).all(axis=(1, 2)))
        # One that lacks a class gives it an intercept so low that it would swamp the average.
        averaged = [] if self.refit else [f for f in voters if _has_every_class(task, folds[f])]
        scores = self.scores_[averaged] if averaged else self.scores_[voters].sum(axis=0)[None]
        if not len(voters) or np.isnan(scores).all():
            raise ValueError(
                "Every penalty has a score of NaN in some fold. Check that the folds of cv hold "
                "out rows of positive weight, and of the classes that `scoring` needs."
            )
        best = np.nanargmax(scores.swapaxes(1, 2).reshape(len(scores), -1), axis=1)
        points, ratios = np.divmod(best, len(self.l1_ratios_))

        self.l1_ratio_ = float(self.l1_ratios_[ratios].mean())
        if is_unset(self.Cs):
            self.alpha_ = float(self.alphas_[points].mean())
            self.C_ = float(reciprocal(self.alpha_))
        else:
            self.C_ = float(self.Cs_[points].mean())
            self.alpha_ = 1 / self.C_
        if averaged:
            self._set_terms(paths[averaged, ratios, points].mean(axis=0))
        else:
            self._set_terms(solve(task, self.alpha_, self.l1_ratio_)[0])


def _has_every_class(task: Task, fold: Fold) -> bool:
    return np.array_equal(task.on_rows(fold[0]).fitted_classes(), task.fitted_classes())

"""Score a fold's models on its held-out rows."""

import contextlib
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from jaxlogit._xp import Array
from jaxlogit.sklearn._single import LogisticRegression
from jaxlogit.sklearn._task import Task


def score_fold(
    scoring: Any, models: list[LogisticRegression], task: Task, test: Array, metadata: dict
) -> list[float]:
    """A score for each model, or NaN if no held-out row has weight. `metadata` is for all rows."""
    n = len(task.labels)
    held = _on_rows(metadata, test, n)
    weights = held.get("sample_weight")
    if not len(test) or (weights is not None and not np.any(weights)):
        return [np.nan] * len(models)
    if isinstance(scoring, str) and (quick := _QUICK_SCORERS.get(scoring)):
        X, y = task.X[test], task.labels[test]
        return [np.average(quick(_logits(model, X), y), weights=weights) for model in models]

    scorer = get_scorer(scoring)
    missing = np.setdiff1d(np.arange(task.n_classes), task.labels[test])
    # Metrics learn the classes from y, so those that are missing must be shown to them.
    keywords = _keywords(scorer) if len(missing) else []
    if "labels" in keywords and isinstance(scoring, str) and task.n_classes > 2:
        scorer = config_context(enable_metadata_routing=True)(scorer)  # to accept the keyword
        held["labels"] = models[0].classes_
    elif "sample_weight" in keywords:
        # A caller's scorer may have set `labels`. Rows of weight 0 override nothing.
        weights = np.r_[np.ones(len(test)) if weights is None else weights, np.zeros(len(missing))]
        test = np.r_[test, [np.argmax(task.labels == label) for label in missing]]
        held = _on_rows(metadata, test, n) | {"sample_weight": weights}
    X, y = task.X[test], task.labels[test]
    return [_score(scorer, model, X, y, held) for model in models]


def _score(scorer: Any, model: Any, X: Array, y: Array, metadata: dict[str, Any]) -> float:
    """With the caller's labels, so that `pos_label` means what it does everywhere else."""
    try:
        return scorer(model, X, model.classes_[y], **metadata)
    except ValueError as error:
        if "pos_label" not in str(error) or len(model.classes_) > 2 or 1 in model.classes_.tolist():
            raise
        # Scorers such as "f1" look for the label 1. As in scikit-learn, the second class stands in.
        model.classes_ = np.arange(2)
        with contextlib.suppress(ValueError):
            return scorer(model, X, y, **metadata)
        raise


def _on_rows(metadata: dict[str, Any], rows: Array, n: int) -> dict[str, Any]:
    """Whatever has an entry for each of the n rows is cut to these."""

    def cut(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [value[row] for row in rows] if len(value) == n else value
        is_by_row = getattr(value, "shape", ())[:1] == (n,)
        return getattr(value, "iloc", value)[rows] if is_by_row else value

    return {name: cut(value) for name, value in metadata.items()}


def _keywords(scorer: Any) -> list[str]:
    """Those that the scorer declares. A plain function declares none."""
    routing = get_routing_for_object(scorer)
    return list(routing.score.requests) if isinstance(routing, MetadataRequest) else []


def _logits(model: LogisticRegression, X: Array) -> Array:
    eta = X @ model.coef_.T + model.intercept_
    return eta if eta.shape[1] > 1 else np.hstack([np.zeros_like(eta), eta])


def _hits(logits: Array, y: Array) -> Array:
    return logits.argmax(axis=1) == y


def _log_probabilities(logits: Array, y: Array) -> Array:
    """Clipped, as by `log_loss`."""
    eps = np.finfo(logits.dtype).eps
    return log_softmax(logits, axis=1)[np.arange(len(y)), y].clip(np.log(eps), np.log1p(-eps))


# In scikit-learn's own scorers, the checks of the input would cost more than small fits do.
_QUICK_SCORERS = {"accuracy": _hits, "neg_log_loss": _log_probabilities}

"""The covariance of a fit's estimates."""

from typing import Any

import numpy as np

from jaxlogit._inference import sandwich
from jaxlogit._inference.driver import data_of, run
from jaxlogit._inference.information import Information, Verdict
from jaxlogit._inference.result import Inference
from jaxlogit._inference.weights import SANDWICH, are_not_counts, has_fractions
from jaxlogit._input import check_aligned
from jaxlogit._problem import Problem
from jaxlogit._result import Fit
from jaxlogit._text import term_names
from jaxlogit._xp import Array, branch, namespace

_KINDS = ("model", *sandwich.LEVERAGE_POWERS, "cluster")


def infer(
    fit: Fit,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    cov: str | None = None,
    clusters: Any = None,
) -> Inference:
    """Standard errors, z, p-values and intervals, for a fit and the data that it was made on.

    Under `jit` and `vmap`, whatever would be an error about values gives NaN.

    Args:
        fit: one unpenalised fit: binary, Firth or multinomial.
        X, y, weights, offset: as they were passed to `fit`. A frame's columns are found by name.
        cov: "model" for the inverse of the Fisher information, or a sandwich: "HC0", "HC1", "HC2",
            "HC3" or "cluster", as docs/inference.md defines them. The default is "cluster" if there
            are clusters; "HC0" if some weight is not a whole number; and otherwise "model".
        clusters: (n,), labels of any kind and in any order.

    Raises:
        ValueError: the fit is penalised, failed, or is not the optimum of these data.
    """
    data = data_of(fit, X, y, weights, offset, also=clusters if hasattr(clusters, "ndim") else ())
    multinomial = fit.model.shift_invariant
    check_covariance(cov, clusters is not None)
    if cov is None and (clusters is not None or weights is None):
        cov = default_covariance(clusters is not None, None)
    if multinomial and cov and sandwich.LEVERAGE_POWERS.get(cov):
        raise ValueError(
            f"cov={cov!r} needs one leverage for each row, which a multinomial model lacks. "
            "Use 'HC0', 'HC1' or 'cluster'."
        )
    codes, size = (None, 0) if clusters is None else sandwich.cluster_codes(clusters, len(data.y))
    check_aligned(X=X, y=y, clusters=clusters)
    estimate, root, robust = run(_covariance, fit, data, fit, codes, settings=(size, cov))
    names = term_names(data.names, data.X.shape[1])
    return Inference(estimate, root, names, cov, multinomial, robust)


def default_covariance(has_clusters: bool, weights: np.ndarray | None) -> str:
    if has_clusters:
        return "cluster"
    return SANDWICH if weights is not None and has_fractions(weights) else "model"


def check_covariance(cov: Any, has_clusters: bool) -> None:
    if cov is None:
        return
    if not isinstance(cov, str) or cov not in _KINDS:
        raise ValueError(f"cov must be one of {', '.join(map(repr, _KINDS))}, not {cov!r}.")
    if cov == "cluster" and not has_clusters:
        raise ValueError("cov='cluster' needs `clusters`: one label for each row.")
    if cov != "cluster" and has_clusters:
        raise ValueError(f"cov={cov!r} would ignore `clusters`. Pass cov='cluster'.")


def raw_basis(information: Information) -> Array:
    """The whitening basis for the caller's columns: the shape of theta, and then the terms."""
    objective = information.objective
    basis = information.basis.reshape(*objective.shape, -1)
    intercept = basis[..., 0, :] - objective.predictor.centre @ basis[..., 1:, :]
    return objective.xp.concatenate([intercept[..., None, :], basis[..., 1:, :]], axis=-2)


def _covariance(
    _: Problem, information: Information, fit: Fit, codes: Array, size: int, kind: str | None
) -> tuple[tuple[Array, Array, Array | None], Information]:
    """Without a `kind` the weights decide, and a third result says whether for the sandwich."""
    objective, basis = information.objective, raw_basis(information)
    xp = objective.xp

    def root_for(kind: str) -> tuple[Array, Array]:
        if kind == "model":
            return basis * xp.sqrt(objective.unit), information.verdict
        if kind == "cluster":
            middle, judged = sandwich.clustered_middle(information, codes, size)
        else:
            middle, judged = sandwich.robust_middle(information, kind)
        middle = xp.where(judged.verdict == Verdict.SOUND, middle, 0)
        return basis @ _square_root(middle), judged.verdict

    if kind is None:
        robust = are_not_counts(information)
        root, verdict = branch(robust, lambda: root_for(SANDWICH), lambda: root_for("model"))
    else:
        robust, (root, verdict) = None, root_for(kind)
    information = information._replace(verdict=verdict)
    estimate, estimated = fit.params.theta, objective.identified.reshape(objective.shape)
    if fit.model.shift_invariant:
        information = information.unless(~objective.present[0], Verdict.NO_REFERENCE_CLASS)
        estimate, estimated, root = estimate[1:] - estimate[0], estimated[1:], root[1:]
    root = xp.where(estimated[..., None], root, np.nan)
    return (xp.where(estimated, estimate, np.nan), root, robust), information


def _square_root(matrix: Array) -> Array:
    """Cholesky would fail, for fewer clusters than terms leave the matrix singular."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    rounding = 10 * np.finfo(values.dtype).eps * values.max()
    return vectors * xp.sqrt(xp.where(values > rounding, values, 0))

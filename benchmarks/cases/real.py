"""Data that nobody simulated: a language model's activations, sparse text, and tables."""

import functools

import numpy as np
import scipy.sparse

import jaxlogit as jl
from benchmarks import corpus, peers
from benchmarks.cases.batches import five_folds
from benchmarks.cases.fits import race_fit, race_inference, size
from benchmarks.peers import CG, CHOLESKY, LBFGS
from benchmarks.race import race
from benchmarks.registry import case
from benchmarks.yardstick import Problem, Yardstick


def activations(scale, n: int, classes: int, layer: int) -> tuple[np.ndarray, np.ndarray, int]:
    each, classes = max(scale.width(n // classes), 5), scale.width(classes)
    X, y = corpus.activations(each * classes, classes, layer)
    return np.ascontiguousarray(X[:, : scale.width(X.shape[1])]), y, classes


@case("real", "probe-1500", n=1_500, classes=30, layer=3, goals=(8, 2))
@case("real", "probe-400", n=400, classes=10, layer=4, goals=(10, 2))
@case("real", "probe-25", n=25, classes=5, layer=2, goals=(10, 5))
def probe(scale, n, classes, layer, goals):
    raw, y, classes = activations(scale, n, classes, layer)
    forms = {"raw": raw, "standardised": (raw - raw.mean(axis=0)) / raw.std(axis=0)}
    for (form, X), goal in zip(forms.items(), goals, strict=True):
        problem = Problem(X, y, n_classes=classes)
        title = f"{form} activations, {size(X, classes)}"
        yield race_fit(title, problem, peers.solvers(problem, CG, LBFGS)).require(goal)


@case("real", "probe-cv")
def probe_cv(scale):
    X, y, classes = activations(scale, 400, 5, layer=5)
    X = X.astype(float)  # in float32, fits under the weakest penalties may stop short of the gap
    grid = np.geomspace(1e4, 1e-2, scale.width(13))
    folds, problems = five_folds(X, y, grid, classes)
    yield race(
        f"`LogisticRegressionCV`, {len(grid)} penalties, activations, {size(X, classes)}",
        lambda: peers.cross_validated(jl.sklearn.LogisticRegressionCV, X, y, grid, folds),
        [peers.scikit_learn_cv(X, y, grid, folds, solver) for solver in (CG, LBFGS)],
        functools.partial(Yardstick, problems),
        module="jaxlogit.sklearn",
    ).require(5)


@case("real", "probe-lasso")
def probe_lasso(scale):
    X, package, _ = activations(scale, 600, 12, layer=4)
    problem = Problem(X, package % 2, l2=0.0, l1=0.1)
    title = f"lasso, `l1=0.1`, activations, {size(X)}"
    yield race_fit(title, problem, peers.lassos(problem)).require(1, peers.LIBLINEAR)


@case("real", "text")
def text(scale):
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    texts, package = corpus.docstrings()
    classes = scale.width(corpus.PACKAGES)
    texts, package = texts[package < classes], package[package < classes]
    words = scipy.sparse.csr_array(TfidfVectorizer(min_df=2).fit_transform(texts))
    pairs = CountVectorizer(ngram_range=(1, 2), dtype=float).fit_transform(texts)
    problems = {
        "TF-IDF of words": Problem(words, package, n_classes=classes),
        "counts of words and pairs": Problem(scipy.sparse.csr_array(pairs), package % 2),
    }
    for name, problem in problems.items():
        title = f"{name}, {size(problem.X, problem.n_classes)}"
        yield race_fit(title, problem, peers.solvers(problem, CG, LBFGS)).require(2)


@case("real", "tables")
def tables(scale):
    """Raw columns, at their own size whatever the scale."""
    from sklearn import datasets
    from statsmodels.datasets import randhie

    survey = randhie.load_pandas()
    X, visited = np.ascontiguousarray(survey.exog), (survey.endog > 0).to_numpy(int)
    yield race_inference(f"fit and infer, RAND health insurance, {size(X)}", X, visited).require(1)
    for name, load, classes, order in [
        ("breast cancer", datasets.load_breast_cancer, None, [CHOLESKY, CG, LBFGS]),
        ("digits", datasets.load_digits, 10, [CG, CHOLESKY, LBFGS]),
    ]:
        X, y = load(return_X_y=True)
        problem = Problem(np.ascontiguousarray(X), y, n_classes=classes)
        title = f"{name}, {size(X, classes)}"
        yield race_fit(title, problem, peers.solvers(problem, *order)).require(1)

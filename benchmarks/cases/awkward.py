"""Input that needs a diagnosis, beside jaxlogit's own time on the plain form."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxlogit as jl
from benchmarks import timing
from benchmarks.cases.fits import correlated, draw_labels, one_hot, size
from benchmarks.registry import case
from benchmarks.results import OURS, Result, Row

A_FEW_FITS = 5


def beside_plain(title: str, awkward: Callable, plain: Callable, right: Callable) -> Result:
    """`right` says whether the two answers, the awkward one first, are what they should be."""
    with warnings.catch_warnings(action="ignore"):  # an aliased column is warned of
        accurate = bool(right(awkward(), plain()))
        rows = [Row(OURS, timing.median(awkward)), Row("the plain input", timing.median(plain))]
    return Result(title, rows, accurate=accurate).limit_slowdown(A_FEW_FITS)


def refused(title: str, awkward: tuple, plain: tuple, kind: type = jl.SeparationError) -> Result:
    def diagnose() -> Any:
        try:
            return jl.fit(*awkward)
        except kind as error:
            return error

    def right(answer, _):
        return isinstance(answer, kind)

    return beside_plain(title, diagnose, lambda: jl.fit(*plain), right)


@case("awkward", "separated-level")
def separated_level(scale):
    for levels in scale.width(300), scale.width(1_000):
        X, y = one_hot(levels)
        lopsided = np.where(np.arange(len(y)) % levels == 1, 1, y)
        yield refused(f"one separated level among {levels:,}", (X, lopsided), (X, y))


@case("awkward", "degenerate")
def degenerate(scale):
    X, y = correlated(*scale.shape(300_000, 50))
    doubled = np.column_stack([X[:, :-1], X[:, 0]])
    yield beside_plain(
        f"{size(X)}, a duplicate column",
        lambda: jl.fit(doubled, y),
        lambda: jl.fit(X, y),
        lambda fit, _: np.flatnonzero(fit.aliased).tolist() == [X.shape[1] - 1],
    )
    dummy = np.column_stack([X[:, :-1], y * (np.arange(len(y)) % 50 == 0)])
    yield refused(f"{size(X)}, a separated dummy", (dummy, y), (X, y))
    yield refused(f"{size(X)}, complete separation", (X, X.sum(axis=1) > 0), (X, y))


@case("awkward", "ratings")
def ratings(scale):
    """Bradley-Terry ratings are defined only up to a constant, so one column is aliased."""
    (games, players), draws = scale.shape(5_000, 50), scale.count(100)
    rng = np.random.default_rng(0)
    home = rng.integers(players, size=games)
    away = (home + rng.integers(1, players, size=games)) % players
    X = np.eye(players)[home] - np.eye(players)[away]
    y, reduced = draw_labels(X @ rng.standard_normal(players)), X[:, :-1].copy()

    def resample(X):
        return jl.bootstrap(jax.random.key(0), X, y, draws=draws).fits.coef[:, : players - 1]

    yield beside_plain(
        f"{draws} bootstrap draws of {players} players' ratings, one aliased",
        lambda: resample(X),
        lambda: resample(reduced),
        lambda ours, plain: np.allclose(ours, plain, atol=1e-2),
    )


@case("awkward", "separated-members")
def separated_members(scale):
    count, n, d = scale.count(200), 200, 8
    X, y = correlated(count * n, d)
    X, y = X.reshape(count, n, d), y.reshape(count, n)
    split = (X.sum(axis=2) > 0).astype(int)
    yield beside_plain(
        f"{count} data sets of {n} x {d}, all separated",
        lambda: jl.fit_many(X, split),
        lambda: jl.fit_many(X, y),
        lambda fits, plain: np.all(fits.status == jl.Status.SEPARATED) and plain.converged.all(),
    )


@case("awkward", "categorical")
def categorical(scale):
    import pandas as pd

    X, y = correlated(*scale.shape(300_000, 50))
    floats = pd.DataFrame(X).add_prefix("x").assign(x0=X[:, 0].round())
    mixed = floats.astype({"x0": "category"})
    title = f"a frame of {size(X)}, one Categorical of numbers"
    yield refused(title, (mixed, y), (floats, y), ValueError)

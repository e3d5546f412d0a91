"""Points at and near the optimum, to test a verdict on convergence apart from any solver."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .exact import Design, Optimum, make_design, solve
from .existence import aliased_columns
from .judge import RELATIVE_GAP, STANDARD_ERRORS, allowed_errors, distance, find_optimum
from .problems import Problem


class Start(NamedTuple):
    name: str
    params: np.ndarray
    aliased: np.ndarray
    is_optimum: bool = False


def starts(problem: Problem, seed: int) -> list[Start]:
    rng, dtype = np.random.default_rng([seed, 2]), problem.X.dtype
    design = make_design(problem)
    aliased, grey = aliased_columns(design, dtype)
    design = design.without(aliased)
    optimum = find_optimum(design)
    if optimum is None:
        return [Start("far along the separation", _far_out(design).astype(dtype), aliased)]

    # Rounding can carry the optimum so far that it is no longer one.
    rounded, least = optimum.params.astype(dtype), optimum.point.value
    gap = design.objective.at(design.centred(rounded)).value - least
    intact = gap < min(STANDARD_ERRORS[dtype.name] ** 2 / 2, RELATIVE_GAP[dtype.name] * least) / 100
    points = [Start("at the optimum", rounded, aliased, intact and not grey)]

    allowed = allowed_errors(optimum, dtype, rounded != 0)
    for name, direction in _directions(optimum, rng).items():
        unit = direction / distance(direction, 0, allowed)
        for size in (0.3, 3, 300):
            params = (optimum.params + size * unit).astype(dtype)
            points.append(Start(f"{size} x the promise away, {name}", params, aliased))
    return points


def _directions(optimum: Optimum, rng: np.random.Generator) -> dict[str, np.ndarray]:
    design, factor = optimum.design, optimum.minimum.factor
    whitened = rng.standard_normal(len(factor))
    scaled = factor / np.linalg.norm(factor, axis=1, keepdims=True)
    # The power method finds the one that moves the most coefficients for the least loss.
    flat = whitened
    for _ in range(5):
        flat = scaled.T @ (scaled @ flat)

    def params(vector: np.ndarray) -> np.ndarray:
        theta = (factor @ vector).reshape(optimum.minimum.active.shape)
        theta = theta if optimum.basis is None else theta @ optimum.basis.T
        return design.uncentred(theta - theta.mean(axis=0) * (len(theta) > 1))

    return {"at random": params(whitened), "along a flat direction": params(flat)}


def _far_out(design: Design) -> np.ndarray:
    """The optimum under a faint ridge, where the gradient without it is nearly 0."""
    objective = design.objective
    faint = 1e-12 * objective.weights @ objective.z**2
    ridged = replace(objective, l2=np.where(objective.l2 > 0, objective.l2, faint))
    return solve(design._replace(objective=ridged)).params

"""How much of the pool's curvature a member of a batch is sure to have, without its own Hessian.

Both bounds are probabilistic. Each fails less than once in 1e9.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxlogit._designs.choose import Predictor
from jaxlogit._problem import Target
from jaxlogit._solver import reductions
from jaxlogit._solver.curvature import Full
from jaxlogit._solver.objective import Objective, Point
from jaxlogit._solver.proof import Proof, by_comparison
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, loop

_RISK = 1e-9
_KEPT = 0.1  # of the curvature, by a resample
_PROBE_ROUNDS = 80


def by_radius(
    objective: Objective,
    target: Target,
    point: Point,
    curvature: Full,
    radius: Array,
    share: Array,
    near: Array,
) -> Proof:
    """`by_comparison`, where a step of length 1 in `curvature` moves no logit beyond `radius`."""
    change = radius * _norm(point.gradient @ curvature.factor) / share
    return by_comparison(objective, target, point, curvature, change, share, near)


def _norm(vector: Array) -> Array:
    return (vector @ vector) ** 0.5


def is_safe_to_resample(leverage: Array, n_terms: int) -> Array:
    """Whether a resample keeps `_KEPT` in every direction, by the matrix Chernoff bound."""
    return leverage * math.log(n_terms / _RISK) < 1 - _KEPT + _KEPT * math.log(_KEPT)


def kept_by_resample(objective: Objective, theta: Array, anchor: Array) -> Array:
    """A row's variance falls by at most a factor e for each unit that its logit moves outwards."""
    return _KEPT * objective.xp.exp(-objective.sweep(_outward_move, theta, anchor)["max_move"])


def _outward_move(block: Block, predictor: Predictor, theta: Array, anchor: Array) -> Totals:
    design = predictor.design(block)
    now, then = (abs(predictor.with_offset(block, design.times(at))) for at in (theta, anchor))
    return {"max_move": ((now - then) * block.counted()).max(initial=0)}


class _Probe(NamedTuple):
    whitened: Array
    length: Array
    total: Array  # of the lengths that were taken
    number: Array


def probed_share(objective: Objective, theta: Array, curvature: Full, needed: Array) -> Array:
    """A lower bound on the Hessian at `theta`, as a multiple of `curvature`; or 0.

    Take from a normal random vector, again and again, `length` times its image under the Hessian.
    A direction with a share under `1 / (2 * total)` would keep half of its part in that vector, so
    if next to nothing is left, there is no such direction.
    """
    xp = objective.xp

    def shrink(probe: _Probe) -> _Probe:
        vector = curvature.factor @ probe.whitened
        product = objective.sweep(reductions.hessian_times, theta, vector)["product"]
        seen = (product + objective.l2 * vector) @ curvature.factor
        length = abs(probe.whitened @ seen) / (seen @ seen)  # Barzilai and Borwein's
        taken = xp.where(probe.number == 0, length, probe.length)
        return _Probe(probe.whitened - taken * seen, length, probe.total + taken, probe.number + 1)

    def size(probe: _Probe) -> Array:
        return _norm(probe.whitened) / (_RISK / 2)

    random = np.random.default_rng(0).standard_normal(len(theta)).astype(theta.dtype)
    zero = xp.zeros((), theta.dtype)
    last = loop(
        lambda probe: (size(probe) > 1) & (probe.number < _PROBE_ROUNDS),
        shrink,
        _Probe(xp.where(needed & objective.free, random, 0), zero, zero, xp.int32(0)),
    )
    return xp.where(size(last) <= 1, 1 / (2 * last.total), 0)

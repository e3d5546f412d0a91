"""Which curvature a problem's shape calls for, and how closely to solve it."""

import enum
import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from jaxlogit._solver.problem import Problem
from jaxlogit._solver.target import Target

MOST_COLUMNS = 8192  # whose rank can be checked: a Gram matrix of 512 MB in float64
MOST_SOFTMAX_TERMS = 4096
_SAMPLE_BYTES = 2**28


class Method(enum.Enum):
    NEWTON = enum.auto()  # the exact Hessian at every step
    FULL = enum.auto()  # a full Hessian, now and then
    KRONECKER = enum.auto()
    DIAGONAL = enum.auto()


class Plan(NamedTuple):
    method: Method
    target: Target
    stride: int  # of the sample that gives a start and the curvature; 1 for no sample
    scout_stride: int  # within that sample: far from the optimum, fewer rows steer as well
    refresh_interval: int  # steps before a fresh curvature is worth its cost


def is_small(n: int, n_terms: int) -> bool:
    """Whether exact Newton steps, run to the last digits, cost next to nothing."""
    return n * n_terms <= 2**18 and (n + n_terms) * n_terms**2 <= 2**25


def holds_hessian(n_logits: int, d: int) -> bool:
    return d <= MOST_COLUMNS if n_logits == 1 else n_logits * (d + 1) <= MOST_SOFTMAX_TERMS


def make_plan(problem: Problem, rarest_share: float = 0.5) -> Plan:
    rows, options = problem.rows, problem.options
    (n, d), n_logits = rows.data.x.shape, math.prod(options.likelihood.shape)
    small = is_small(n, n_logits * (d + 1))
    target = Target.of(options.dtype, options.tol, small and rows.data.y.dtype == np.float64)

    method = _method(problem, small, n_logits)
    # In sweeps. Measured: a Gram matrix costs one for every 40 columns on a CPU, 200 on a GPU.
    gram_cost = 1 + d / (200 if rows.accelerated else 40)
    refresh_cost = gram_cost * n_logits * (1 + d * n_logits / n)
    refresh_interval = 10 + round(2 * refresh_cost) if method is Method.FULL else 100
    stride, information = 1, min(1, 5 * rarest_share)
    if method is Method.FULL and n_logits == 1 and d > 0 and not options.firth:
        stride = _best_stride(problem, gram_cost, target.tol, information)
    scout_stride = min(max(int(n // stride * information / (d + 1) / 60), 1), 8)
    return Plan(method, target, stride, scout_stride, refresh_interval)


def _method(problem: Problem, small: bool, n_logits: int) -> Method:
    x, options = problem.rows.data.x, problem.options
    n, d = x.shape
    if options.firth or d == 0:
        return Method.FULL
    if small:
        return Method.NEWTON
    # Then a Gram matrix costs hundreds of sweeps, and is worth it only to check the rank.
    wide = d > 256 if issparse(x) else d > 4096 or d > max(2 * n, 1024)
    if wide and problem.l1 is None and len(options.unpenalised_columns) < d:
        return Method.DIAGONAL
    if problem.l1 is not None:
        # A softmax's flat directions make its active set slow to find by factorising.
        return Method.FULL if n_logits * d <= (2048 if n_logits == 1 else 512) else Method.DIAGONAL
    if d > MOST_COLUMNS:
        return Method.DIAGONAL
    return Method.FULL if n_logits == 1 else Method.KRONECKER


def _best_stride(problem: Problem, gram_cost: float, tol: float, information: float) -> int:
    """A larger sample costs more, but starts nearer and steers better. Count both in sweeps."""
    x = problem.rows.data.x
    n, d = x.shape
    size = x.data.nbytes if issparse(x) else x.size * x.dtype.itemsize
    least = 3 if size < _SAMPLE_BYTES or problem.rows.accelerated else 6
    if not problem.rows.accelerated or problem.rows.xp is np:
        least = max(least, size // _SAMPLE_BYTES)

    def cost(stride: int) -> float:
        start, contraction = math.sqrt(d * stride), math.sqrt(d * stride / (n * information))
        sweeps = math.log(max(start / tol, 1)) / -math.log(min(1.5 * contraction, 0.9))
        return sweeps + (10 + 2 * gram_cost) / stride

    # A sample must hold enough of the rarer label. Its proof is loose by the root of the stride.
    most = min(n * information // max(8 * d, 1000), max(48, least))
    return min(range(least, int(most) + 1), key=cost, default=1)

"""Which curvature a problem's shape calls for, on how many of its rows and columns."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogit._input import is_sparse
from jaxlogit._limits import MOST_COLUMNS, MOST_SOFTMAX_TERMS, holds_hessian
from jaxlogit._penalties.ridge import are_multiples
from jaxlogit._problem import Inputs, Options, Problem, Target
from jaxlogit._route import machine
from jaxlogit._route.route import Method, Place
from jaxlogit._storage.device import DeviceStorage
from jaxlogit._storage.host import HostStorage
from jaxlogit._xp import Array, is_jax


class Plan(NamedTuple):
    method: Method
    target: Target
    stride: int  # of the sample that gives a start and the curvature; 1 for no sample
    scout_stride: int  # within that sample: far from the optimum, fewer rows steer as well
    refresh_interval: int  # steps before a fresh curvature is worth its cost
    # Whether a Kronecker curvature steers a fit that may have no penalty to prove it.
    needs_hessian: bool
    levels: slice | None = None  # columns that share no row, if Newton steps should absorb them


def is_small(x: Array, n_logits: int) -> bool:
    """Whether exact Newton steps, run to the last digits, cost next to nothing."""
    n, terms = x.shape[0], n_logits * (x.shape[1] + 1)
    return n * terms <= machine.SMALL_NUMBERS and (n + terms) * terms**2 <= machine.SMALL_FLOPS


def make_plan(problem: Problem, rarest_share: float = 0.5) -> Plan:
    rows, options = problem.rows, problem.options
    (n, d), n_logits = rows.data.x.shape, options.n_logits
    small = is_small(rows.data.x, options.n_logits)
    target = Target.of(options.dtype, options.tol, small and rows.data.y.dtype == np.float64)

    method = options.route.method or _method(problem, small, n_logits)
    gram_cost = 1 + d / machine.GRAM_COLUMNS[rows.accelerated]  # in sweeps
    refresh_cost = gram_cost * n_logits * (1 + d * n_logits / n)
    interval = 10 + round(2 * refresh_cost) if method is Method.FULL else 100
    stride, information = 1, min(1, 5 * rarest_share)
    if method is Method.FULL and n_logits == 1 and d > 0 and problem.penalty.convex:
        stride = _best_stride(problem, gram_cost, target.tol, information)
    scout_stride = min(max(int(n // stride * information / (d + 1) / 60), 1), 8)
    needs_hessian = method is Method.KRONECKER and len(options.unpenalised_columns) == d
    levels = None if small or options.route.method else _absorbable_levels(problem)
    return Plan(
        method, target, 1 if levels else stride, scout_stride, interval, needs_hessian, levels
    )


def patient_plan(problem: Problem, plan: Plan) -> Plan:
    """For a problem that `plan` did not finish."""
    n_terms = problem.options.n_logits * (len(problem.penalty.l2) + 1)
    if problem.penalty.smooth or n_terms > MOST_SOFTMAX_TERMS:
        return plan
    return plan._replace(method=Method.FULL, refresh_interval=min(plan.refresh_interval, 30))


def full_plan(problem: Problem, plan: Plan) -> Plan | None:
    """A second attempt with full Hessians, where they are cheap beside exact steps."""
    if not plan.levels and factored_patience(problem, plan) == math.inf:
        return None
    interval = 10 if plan.levels else max(round(_hessian_in_steps(problem)), 20)
    return plan._replace(method=Method.FULL, refresh_interval=interval)


def factored_patience(problem: Problem, plan: Plan) -> float:
    """The steps after which a factored curvature has cost as much as a fit by full Hessians."""
    rows, factored = problem.rows, plan.method in (Method.KRONECKER, Method.DIAGONAL)
    if not factored or plan.levels or not problem.penalty.smooth or not is_host(problem):
        return math.inf
    steps = 30 + 3 * _hessian_in_steps(problem)
    affordable = holds_hessian(problem.options.n_logits, rows.data.x.shape[1])
    return round(steps) if affordable and steps < 8 * plan.refresh_interval else math.inf


def is_host(problem: Problem) -> bool:
    """Whether NumPy sweeps the rows, so that shapes may depend on values and nothing compiles."""
    return problem.rows.xp is np and not problem.rows.accelerated


def affords_exact_steps(problem: Problem, plan: Plan) -> tuple[bool, bool]:
    """Whether they are possible, and whether they are cheap enough to turn to soon."""
    d, n_logits = problem.rows.data.x.shape[1], problem.options.n_logits
    needed, terms = plan.method is Method.FULL or plan.needs_hessian, n_logits * (d + 1)
    possible = problem.penalty.convex and holds_hessian(n_logits, d)
    possible &= needed or problem.rows.xp is np or terms <= machine.TRACED_EXACT_TERMS
    return possible, possible and (needed or terms <= machine.CHEAP_TERMS)


def hard_rows(problem: Problem) -> int:
    """How many rows at a time to search for separation, or 0 if that would save little."""
    n, d = problem.rows.data.x.shape
    size = max(machine.HARD_ROWS_A_TERM * (d + 1), machine.HARD_ROWS)
    return size if n >= 10 * size and holds_hessian(problem.options.n_logits, d) else 0


def gains_from_screening(problem: Problem) -> bool:
    """Whether to fit a working set of columns, and only check the others."""
    n, d = problem.rows.data.x.shape
    wide = problem.rows.sparse or 10 * d > n or bool(problem.options.family.shape)
    return problem.penalty.l1 is not None and d > 2 * machine.WORKING_SET and wide


def gains_from_smoothing(problem: Problem, plan: Plan) -> bool:
    """Whether a lasso's support is better found with its kinks rounded off."""
    (n, d), n_logits = problem.rows.data.x.shape, problem.options.n_logits
    lasso = problem.penalty.l1 is not None and problem.rows.xp is np
    suits = n_logits * d > machine.SMOOTHED_TERMS and d <= machine.SMOOTHED_COLUMNS * n
    return lasso and plan.method is Method.NEWTON and suits


def gains_from_row_span(inputs: Inputs, options: Options) -> bool:
    """For one fit, or for a batch whose ridges are multiples of one another."""
    x, penalty = inputs.data.x, inputs.penalty
    if is_sparse(x) or x.ndim > 2 or not 0 < len(x) < x.shape[1]:
        return False
    if not (penalty.smooth and penalty.convex):
        return False
    if not is_jax(penalty.l2):  # a trace finds out as it runs
        ridges = penalty.l2.reshape(-1, x.shape[1])
        if not (ridges > 0).all() or not are_multiples(ridges, ridges[0]).all():
            return False
    (n, d), most = x.shape, machine.SPAN_ROWS * min(max(options.n_logits / 8, 1), 3)
    gains = 1.2 * n < d and n <= most and not is_small(x, options.n_logits)
    return gains if options.route.row_span is None else options.route.row_span


def spans_rows(problem: Problem) -> bool:
    """`gains_from_row_span`, for rows that are at hand: neither streamed nor sharded."""
    at_hand = isinstance(problem.rows, HostStorage | DeviceStorage)
    return at_hand and gains_from_row_span(problem.inputs, problem.options)


def mergeable_columns(problem: Problem) -> np.ndarray | None:
    """(d,): a sparse ridge's columns with one entry or none, if merging spares a third of all."""
    x, penalty = problem.rows.data.x, problem.penalty
    (n, d), ridge = x.shape, penalty.smooth and penalty.convex
    if not (problem.rows.sparse and ridge and d > machine.CHEAP_TERMS):
        return None
    lone = (np.bincount(x.indices[: x.nnz], minlength=d) < 2) & (penalty.l2 > 0)
    return lone if 3 * (lone.sum() - n) > d and x.nnz else None


def diagnoses_on_host(problem: Problem) -> bool:
    """Whether a trace hands its failures to the host, which spares it two thirds of compiling."""
    one_cpu = isinstance(problem.rows, DeviceStorage) and not problem.rows.accelerated
    one_cpu &= jax.sharding.get_abstract_mesh().empty
    return one_cpu and problem.options.route.place is not Place.DEVICE


def gains_from_eigenvectors(objective: Any) -> bool:
    """Whether a Kronecker curvature should tell each direction's ridge from its likelihood."""
    n, d = objective.rows.data.x.shape
    return d * d < machine.EIGEN_SWEEPS * n * objective.n_logits * objective.boost


def shares_curvature(problem: Problem) -> bool:
    """Whether a batch on this X should start from the fit and the Hessian of its pooled data."""
    n, d = problem.rows.data.x.shape
    if problem.options.family.shape or not problem.penalty.convex or n * d < machine.POOLED_NUMBERS:
        return False
    return make_plan(problem).method in (Method.NEWTON, Method.FULL)


def _method(problem: Problem, small: bool, n_logits: int) -> Method:
    (n, d), penalty = problem.rows.data.x.shape, problem.penalty
    if not penalty.convex or d == 0:
        return Method.FULL
    if small:
        return Method.NEWTON
    some_penalised = len(problem.options.unpenalised_columns) < d
    if not penalty.smooth:
        most = machine.ACTIVE_SET_TERMS if n_logits == 1 else machine.SOFTMAX_ACTIVE_SET_TERMS
        if n_logits * d <= most and n <= machine.ACTIVE_SET_ROWS * d:
            return Method.NEWTON
        provable = some_penalised or penalty.l1 is not None
        return Method.DIAGONAL if n_logits * d > most and provable else Method.FULL
    # A wide Gram matrix is worth its cost only to check the rank.
    wide = d > min(machine.DENSE_GRAM_COLUMNS, max(2 * n, machine.CHEAP_TERMS))
    wide = d > machine.SPARSE_GRAM_COLUMNS if problem.rows.sparse else wide
    if (wide and some_penalised) or d > MOST_COLUMNS:
        return Method.DIAGONAL
    return Method.FULL if n_logits == 1 else Method.KRONECKER


def _hessian_in_steps(problem: Problem) -> float:
    """The cost of measuring and factorising it."""
    x, n_logits = problem.rows.data.x, problem.options.n_logits
    n, terms = x.shape[0], n_logits * (x.shape[1] + 1)
    step = n_logits * (machine.LOGIT_FLOPS * n + machine.ENTRY_FLOPS * x.size / n_logits**0.5)
    return (n + 2 * terms) * terms**2 / (machine.STEP_FLOPS + step)


def _absorbable_levels(problem: Problem) -> slice | None:
    """The longest run of columns that share no row, if it is most of X and some have no penalty."""
    x, options, penalty = problem.rows.data.x, problem.options, problem.penalty
    suits = problem.rows.sparse and penalty.smooth and penalty.convex and not options.family.shape
    if not (suits and options.unpenalised_columns and x.has_canonical_format):
        return None
    d, columns = x.shape[1], x.indices[: x.nnz]
    follows = np.ones(x.nnz + 1, bool)
    follows[x.indptr] = False
    later = np.flatnonzero(follows)
    starts = np.zeros(d, columns.dtype)  # of the longest run that ends at each column
    np.maximum.at(starts, columns[later], columns[later - 1] + 1)
    starts = np.maximum.accumulate(starts)
    # The last level stays out. If the levels sum to the intercept, it is the one that is aliased.
    last = int(np.argmax(np.arange(d) - starts))
    first = int(starts[last])
    rest = d - (last - first)
    gains = rest <= 0.6 * d and rest * d <= machine.ABSORBED_NUMBERS
    return slice(first, last) if gains else None


def _best_stride(problem: Problem, gram_cost: float, tol: float, information: float) -> int:
    """A larger sample costs more, but starts nearer and steers better. Count both in sweeps."""
    rows, x = problem.rows, problem.rows.data.x
    (n, d), size = x.shape, x.size * x.dtype.itemsize
    least = 3 if size < machine.SAMPLE_BYTES or rows.accelerated else 6
    if not rows.accelerated or rows.xp is np:
        least = max(least, size // machine.SAMPLE_BYTES)

    def cost(stride: int) -> float:
        start, contraction = math.sqrt(d * stride), math.sqrt(d * stride / (n * information))
        sweeps = math.log(max(start / tol, 1)) / -math.log(min(1.5 * contraction, 0.9))
        return sweeps + (10 + 2 * gram_cost) / stride

    # A sample must hold enough of the rarer label. Its proof is loose by the root of the stride.
    most = min(n * information // max(8 * d, 1000), max(48, least))
    return min(range(least, int(most) + 1), key=cost, default=1)

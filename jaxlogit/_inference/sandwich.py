"""The middle of a sandwich covariance: the scores' sum of squares, in the whitening basis."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csc_array

from jaxlogit._inference.information import Information, Verdict
from jaxlogit._inference.rows import Frame, host_blocks, whiten
from jaxlogit._input import is_traced
from jaxlogit._input.data import as_rows
from jaxlogit._input.labels import as_codes
from jaxlogit._mesh import sums_over_rows
from jaxlogit._storage.protocol import Block, Totals
from jaxlogit._xp import Array, is_jax

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


def robust_middle(information: Information, kind: str) -> tuple[Array, Information]:
    objective = information.objective
    reduction = functools.partial(_squared_scores, power=LEVERAGE_POWERS[kind])
    width = 2 * objective.n_logits * len(information.theta)
    totals = objective.rows.reduce(reduction, Frame.of(information), width=width)
    middle, n = totals["squares"], totals["count"]
    information = information.unless(n <= information.n_terms, Verdict.SATURATED)
    if kind == "HC1":
        middle = middle * (n / (n - information.n_terms))
    return middle, information.unless(~objective.xp.isfinite(middle).all(), Verdict.NO_RESIDUAL)


def _squared_scores(block: Block, frame: Frame, power: int) -> Totals:
    rows = whiten(block, frame)
    scores = rows.scores * rows.slack[:, None] ** (-power / 2) if power else rows.scores
    return {"squares": scores.T @ scores, "count": block.counted().sum(dtype=scores.dtype)}


def clustered_middle(
    information: Information, codes: Array, size: int
) -> tuple[Array, Information]:
    """`codes` numbers the clusters from 0 to at most `size - 1`.

    This is no sweep: every block would return a table with a line for each cluster.
    """
    data, frame = information.objective.rows.data, Frame.of(information)
    total = _sums_on_device if is_jax(data.x) else _sums_on_host
    scores, occupied = total(data, frame, codes, size=size)
    count = occupied.sum(dtype=scores.dtype)
    middle = scores.T @ scores * (count / (count - 1))
    return middle, information.unless(count < 2, Verdict.ONE_CLUSTER)


@sums_over_rows
def _sums_on_device(data: Block, frame: Frame, codes: Array, *, size: int) -> tuple[Array, Array]:
    counts = jax.ops.segment_sum(data.counted().astype(np.int32), codes, size)
    return jax.ops.segment_sum(whiten(data, frame).scores, codes, size), counts > 0


def _sums_on_host(data: Block, frame: Frame, codes: Array, *, size: int) -> tuple[Array, Array]:
    scores = np.zeros((size, frame.basis.shape[-1]))
    for cut, rows in host_blocks(data, frame):
        present, local = np.unique(codes[cut], return_inverse=True)
        membership = csc_array((np.ones(len(local)), local, np.arange(len(local) + 1)))
        scores[present] += membership @ rows.scores
    return scores, np.bincount(codes[data.counted()], minlength=size) > 0


def cluster_codes(clusters: Any, n: int) -> tuple[Array, int]:
    """Number labels of any kind from 0. Also returns a bound on how many there are."""
    if is_jax(clusters) and (is_traced(clusters) or not clusters.is_fully_addressable):
        return _device_codes(as_rows("clusters", clusters, (n,))), n
    return as_codes("clusters", clusters, np.ones(n, bool))


@jax.jit
@sums_over_rows
def _device_codes(labels: Array) -> Array:
    labels = labels.ravel()
    codes = jnp.unique(labels, size=len(labels), return_inverse=True)[1]
    # A missing label makes one cluster of everything, which gives NaN.
    return jnp.where((labels != labels).any(), 0, codes)

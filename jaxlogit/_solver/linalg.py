"""Cholesky factors of positive definite matrices, restricted to some of their coordinates."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular
from scipy.linalg import blas, lapack

from jaxlogit._route.machine import ELIMINATION_SIZE
from jaxlogit._stacked import Stacked, each, stacked_numpy, without_idle
from jaxlogit._xp import Array, is_jax, namespace


def inverse_factor(matrix: Array, keep: Array, jitter: Array | None = None) -> Array:
    """The upper-triangular T for which `T @ T.T` inverts `matrix[keep][:, keep]`.

    T is 0 outside `keep`, and is not finite if the matrix is not positive definite. `jitter`
    enlarges the diagonal by that fraction.
    """
    if not is_jax(matrix):
        arrays = matrix, keep, 0 if jitter is None else jitter
        if not _any_stacked(*arrays):
            return _inverse_factor_on_host(*arrays)
        if len(keep) > ELIMINATION_SIZE:
            return each(_inverse_factor_on_host, *arrays)
        return without_idle(_stacked_elimination, *arrays)
    matrix = _masked(matrix, keep, jitter)
    if len(keep) <= ELIMINATION_SIZE:
        factor = _by_elimination(matrix)
    else:
        factor = lax.platform_dependent(matrix, cpu=_one_at_a_time, default=_by_library)
    return jnp.where(keep[:, None] & keep[None, :], factor, 0)


def _masked(matrix: Array, keep: Array, jitter: Array | None) -> Array:
    """The identity outside `keep`, since a trace cannot leave coordinates out."""
    both, eye = keep[:, None] & keep[None, :], jnp.eye(len(keep), dtype=matrix.dtype)
    return jnp.where(both, matrix if jitter is None else matrix * (1 + jitter * eye), eye)


def _by_library(matrix: Array) -> Array:
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return solve_triangular(lower, jnp.eye(len(matrix), dtype=matrix.dtype), lower=True).T


# On a CPU, batched LAPACK calls wait for threads of the pool that they run in, so several at once
# can deadlock. The derivative rule is only there because `sequential_vmap` has no reverse mode.
_one_at_a_time = jax.custom_jvp(sequential_vmap(_by_library))
_one_at_a_time.defjvp(functools.partial(jax.jvp, _by_library))


def _inverse_factor_on_host(matrix: Array, keep: Array, jitter: float) -> Array:
    if np.count_nonzero(keep) < len(keep):
        factor, kept = np.zeros(matrix.shape), np.flatnonzero(keep)
        if len(kept):
            part = matrix.take(kept, axis=0).take(kept, axis=1)
            factor[np.ix_(kept, kept)] = _inverse_factor_on_host(part, keep[kept], jitter)
        return factor
    work = matrix.copy()
    if not len(work):
        return work
    if jitter:
        work.ravel()[:: len(work) + 1] *= 1 + jitter
    lower, failed = lapack.dpotrf(work.T, lower=True, overwrite_a=True)
    return work * np.nan if failed else lapack.dtrtri(lower, True, overwrite_c=True)[0].T


def _by_elimination(matrix: Array) -> Array:
    """Gram-Schmidt in the matrix's inner product, on the columns of the identity."""
    size = len(matrix)
    position = jnp.arange(size)

    def eliminate(j: Array, work: Array) -> Array:
        multiple = jnp.where(position > j, work[j] / work[j, j], 0)
        return work - work[:, j][:, None] * multiple[None, :]

    work = jnp.concatenate([matrix, jnp.eye(size, dtype=matrix.dtype)])
    work = lax.fori_loop(0, size - 1, eliminate, work)
    return work[size:] * lax.rsqrt(diagonal(work[:size]))[None, :]


def _stacked_elimination(matrix: Array, keep: Array, jitter: Array) -> Array:
    """The same, in place. The members lie on the last axis, along which NumPy's loops run."""
    size, both, eye = len(keep), keep[:, None] & keep[None, :], np.eye(len(keep))
    start = stacked_numpy.where(both, matrix * (1 + jitter * eye), eye).values
    work = np.empty((2 * size, size, len(start)))
    work[:size], work[size:] = start.transpose(1, 2, 0), eye[..., None]
    for j in range(size - 1):
        rows = work[j + 1 : size + j + 1]  # the others are done, or 0 in this column
        rows[:, j + 1 :] -= rows[:, j, None] * (work[j, j + 1 :] / work[j, j])
    factor = work[size:] / np.sqrt(work[:size].diagonal().T)
    return np.where(both, Stacked(factor.transpose(2, 0, 1).copy()), 0)


def _any_stacked(*arrays: Array) -> bool:
    return Stacked in map(type, arrays)


def solve_positive(matrix: Array, keep: Array, vector: Array, jitter: float) -> Array:
    """Solve the equations in `keep` for the unknowns in `keep`. The others are 0."""
    stacked = _any_stacked(matrix, keep, vector, jitter)
    if stacked and len(keep) > ELIMINATION_SIZE:
        return each(solve_positive, matrix, keep, vector, jitter)
    if is_jax(matrix) and len(keep) > ELIMINATION_SIZE:
        arrays = _masked(matrix, keep, jitter), jnp.where(keep, vector, 0)
        return lax.platform_dependent(*arrays, cpu=sequential_vmap(_solved), default=_solved)
    if stacked or is_jax(matrix):
        return apply_inverse(inverse_factor(matrix, keep, jitter), vector)
    solution, kept = np.zeros_like(vector), np.flatnonzero(keep)
    if len(kept):
        part = matrix.take(kept, axis=0).take(kept, axis=1)
        part.flat[:: len(kept) + 1] *= 1 + jitter
        _, values, failed = lapack.dposv(part.T, vector[kept], lower=True, overwrite_a=True)
        solution[kept] = np.nan if failed else values
    return solution


def _solved(matrix: Array, vector: Array) -> Array:
    return cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), vector)


def triangular_inverse(upper: Array, keep: Array, left: bool = False) -> Array:
    """The inverse of an upper-triangular matrix that is 0 outside `keep`. Batches may pass.

    An ill-conditioned matrix's inverse is accurate on one side only: the right, or the `left`.
    """
    if _any_stacked(upper, keep):
        return each(triangular_inverse, upper, keep, left)
    xp, both = namespace(upper), keep[..., :, None] & keep[..., None, :]
    eye = xp.broadcast_to(xp.eye(keep.shape[-1], dtype=upper.dtype), upper.shape)
    upper = xp.where(both, upper, eye)
    if is_jax(upper):
        inverse = _each(functools.partial(solve_triangular, trans=int(left)), upper, eye)
    else:
        pairs = zip(*(a.reshape(-1, *a.shape[-2:]) for a in (upper, eye)), strict=True)
        inverse = np.reshape([blas.dtrsm(1, *pair, trans_a=left) for pair in pairs], upper.shape)
    return xp.where(both, inverse.mT if left else inverse, 0)


def triangular_factors(root: Array, keep: Array) -> tuple[Array, Array]:
    """Q and the inverse of R, from the QR factorisation of the columns of `root` in `keep`.

    Both are 0 in the other columns. Unlike a Cholesky factor, this squares no condition number.
    """
    if _any_stacked(root, keep):
        return each(triangular_factors, root, keep)
    xp, size = namespace(root), keep.shape[-1]
    if xp is np and root.ndim == 2:  # a trace cannot leave the other columns out
        rotation, upper = np.zeros((2, size, size))
        rotation[:, keep], upper[np.ix_(keep, keep)] = np.linalg.qr(root[:, keep])
        return rotation, triangular_inverse(upper, keep)
    chosen = keep[..., None, :]
    filled = xp.concatenate([root * chosen, xp.eye(size, dtype=root.dtype) * ~chosen], axis=-2)
    rotation, upper = np.linalg.qr(filled) if xp is np else _each(jnp.linalg.qr, filled)
    return rotation[..., :size, :] * chosen, triangular_inverse(upper, keep)


def _each(function: Callable[..., Any], *matrices: Array) -> Any:
    """One LAPACK call at a time, for the reason given at `_one_at_a_time`."""
    one = sequential_vmap(lambda *arrays: function(*arrays))  # hides its optional arguments
    return (one if matrices[0].ndim == 2 else jax.vmap(one))(*matrices)


def apply_inverse(factor: Array, vector: Array) -> Array:
    return factor @ (vector @ factor)


def inverse_diagonal(factor: Array) -> Array:
    return (factor * factor).sum(axis=1) if is_jax(factor) else np.vecdot(factor, factor)


def diagonal(matrix: Array) -> Array:
    if is_jax(matrix):  # fuses with its neighbours, unlike the gather of `jnp.diagonal`
        return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0).sum(axis=0)
    return matrix.diagonal()


def add_diagonal(matrix: Array, values: Array) -> Array:
    if is_jax(matrix) or _any_stacked(matrix, values):
        return matrix + namespace(matrix).eye(len(values), dtype=matrix.dtype) * values[None, :]
    if not np.count_nonzero(values):
        return matrix
    total = matrix.copy()
    total.ravel()[:: len(values) + 1] += values
    return total

"""Cholesky factors of positive definite matrices, restricted to some of their coordinates."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from scipy.linalg import lapack

from jaxlogit._xp import Array, is_jax, namespace

_ELIMINATION_SIZE = 20  # up to here, library calls cost more than the arithmetic


def inverse_factor(matrix: Array, keep: Array, jitter: float = 0.0) -> Array:
    """The upper-triangular T for which `T @ T.T` inverts `matrix[keep][:, keep]`.

    T is 0 outside `keep`, and is not finite if the matrix is not positive definite. `jitter`
    enlarges the diagonal by that fraction.
    """
    xp = namespace(matrix)
    both = keep[:, None] & keep[None, :]
    eye = xp.eye(len(keep), dtype=bool)
    matrix = xp.where(both, xp.where(eye, matrix * (1 + jitter), matrix) if jitter else matrix, eye)
    if not is_jax(matrix):
        lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        factor = matrix * np.nan if failed else lapack.dtrtri(lower, True, overwrite_c=True)[0].T
    elif len(keep) <= _ELIMINATION_SIZE:
        factor = _by_elimination(matrix)
    else:
        lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
        factor = solve_triangular(lower, eye.astype(matrix.dtype), lower=True).T
    return xp.where(both, factor, 0)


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


def solve_positive(matrix: Array, keep: Array, vector: Array, jitter: float) -> Array:
    """Solve the equations in `keep` for the unknowns in `keep`. The others are 0."""
    if is_jax(matrix):
        return apply_inverse(inverse_factor(matrix, keep, jitter), vector)
    solution, kept = np.zeros_like(vector), np.flatnonzero(keep)
    if len(kept):
        part = matrix.take(kept, axis=0).take(kept, axis=1)
        part.flat[:: len(kept) + 1] *= 1 + jitter
        _, values, failed = lapack.dposv(part.T, vector[kept], lower=True, overwrite_a=True)
        solution[kept] = np.nan if failed else values
    return solution


def apply_inverse(factor: Array, vector: Array) -> Array:
    return factor @ (vector @ factor)


def inverse_diagonal(factor: Array) -> Array:
    return (factor * factor).sum(axis=1)


def diagonal(matrix: Array) -> Array:
    if is_jax(matrix):  # fuses with its neighbours, unlike the gather of `jnp.diagonal`
        return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0).sum(axis=0)
    return matrix.diagonal()


def add_diagonal(matrix: Array, values: Array) -> Array:
    return matrix + namespace(matrix).eye(len(values), dtype=matrix.dtype) * values[None, :]

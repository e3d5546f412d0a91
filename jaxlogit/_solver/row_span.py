"""A ridge problem with fewer rows than columns, solved in the rows' span.

The optimum is a combination of the centred rows. So the problem depends on X only through their
Gram matrix, and any n x n root of that can stand in for X. `docs/solver.md` bounds the rounding.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg

from jaxlogit._penalties.combined import Penalties
from jaxlogit._penalties.ridge import are_multiples
from jaxlogit._problem import Inputs, Options, Solution, Target, promised_accuracy
from jaxlogit._route.machine import HOST_BLOCK
from jaxlogit._solver.linalg import add_diagonal, diagonal
from jaxlogit._status import Status
from jaxlogit._xp import Array, is_jax, namespace

_MOST_BLOCKS = 64  # of columns: few enough to trace, and each a small part of a large X


class RowSpan(NamedTuple):
    """In float64. It serves any labels and weights, and any multiple of the ridge."""

    x: Array  # (n, d), as it is stored
    centre: Array  # (d,)
    ridge: Array  # (d,): each column's, over their mean
    root: Array  # (n, n): `root @ root.T` is the Gram matrix, with `padding` on its diagonal
    padding: Array  # (n,): more than the Gram matrix's rounding, and the only cause of error

    @staticmethod
    def of(inputs: Inputs, options: Options, centre: Array = None) -> "RowSpan":
        x, l2 = inputs.data.x, inputs.penalty.l2.reshape(-1, inputs.data.x.shape[1])[0]
        xp, n, ridge = namespace(x), len(x), l2 / l2.mean()
        if centre is None:
            centre = x.mean(axis=0, dtype=np.float64) * options.intercept
        blocks = ((x[:, cut] - centre[cut]) * ridge[cut] ** -0.5 for cut in _cuts(x))
        gram = sum(block @ block.T for block in blocks)
        size = diagonal(gram)
        padding = 2 * n**0.5 * np.finfo(np.float64).eps * xp.where(size > 0, size, 1)
        return RowSpan(x, centre, ridge, _cholesky(add_diagonal(gram, padding)), padding)

    def reduced(self, inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
        """The same problem, or batch, on n columns."""
        xp, l2, init = namespace(self.root), inputs.penalty.l2, inputs.init
        strength = l2.mean(axis=-1, keepdims=True) * xp.ones(len(self.root))
        if init is not None:  # the point with the same logits
            coef = xp.where(xp.isfinite(init[..., 1:]), init[..., 1:], 0)
            eta = sum(coef[..., c] @ (self.x[:, c] - self.centre[c]).T for c in _cuts(self.x))
            init = _joined(init[..., 0] + coef @ self.centre, self._divided(eta, 0))
        data = inputs.data._replace(x=self.root).in_float64()
        tol = options.tol or promised_accuracy(options.dtype)  # and not the last digits
        options = dataclasses.replace(options, unpenalised_columns=(), tol=tol)
        return Inputs(data, Penalties(strength), init), options

    def expanded(self, solution: Solution, inputs: Inputs, options: Options) -> Solution:
        """On all columns. It is NOT_CONVERGED where the padding may have moved it too far."""
        xp, theta, weights = namespace(self.root), solution.theta, inputs.data.row_weights()
        shares = self._divided(theta[..., 1:], 1)  # of each row in the coefficients
        parts = [shares @ (self.x[:, cut] - self.centre[cut]) for cut in _cuts(self.x)]
        coef = xp.concatenate(parts, axis=-1) / self.ridge

        heaviest, batch = weights.max(axis=-1).astype(np.float64), np.shape(solution.status)
        relative = weights / heaviest[..., None]
        unit = relative.sum(axis=-1) / (relative**2).sum(axis=-1) / heaviest
        squares = (shares**2).reshape(*batch, -1, len(self.root)).sum(axis=-2)
        error = 3 * inputs.penalty.l2.mean(axis=-1) * (squares @ self.padding)
        error += heaviest * (squares @ self.padding**2)
        allowed = Target.of(options.dtype, options.tol).allowed(unit * solution.objective)
        proved = (solution.status == Status.CONVERGED) & (unit * error <= (allowed / 4) ** 2)
        proved &= are_multiples(inputs.penalty.l2, self.ridge)
        # The labels alone can settle the matter.
        refused = (solution.status == Status.SEPARATED) | (solution.status == Status.INVALID_INPUT)
        settled = proved | (refused & xp.isfinite(self.root[-1, -1]))
        none = xp.zeros((*batch, len(self.centre)))
        return solution._replace(
            theta=_joined(theta[..., 0] - coef @ self.centre, coef),
            status=xp.where(settled, solution.status, Status.NOT_CONVERGED).astype(np.int32),
            aliased=none > 0,
            separating=none,
        )

    def basis(self, dtype: Any) -> Array:
        """(n, d): orthonormal rows, for which `root @ basis` is the scaled and centred X."""
        blocks = ((self.x[:, c] - self.centre[c]) * self.ridge[c] ** -0.5 for c in _cuts(self.x))
        parts = [self._divided(block.T, 0).T.astype(dtype) for block in blocks]
        return namespace(self.root).concatenate(parts, axis=1)

    def _divided(self, vectors: Array, transposed: int) -> Array:
        """`inv(root) @ v` for each vector, or the same with `root.T`."""
        solve = (jax.scipy if is_jax(self.root) else scipy).linalg.solve_triangular
        columns = vectors.reshape(-1, len(self.root)).T
        return solve(self.root, columns, transposed, True, check_finite=False).T.reshape(
            vectors.shape
        )


def _cholesky(matrix: Array) -> Array:
    """NaN if there is none."""
    if is_jax(matrix):
        return jax.lax.linalg.cholesky(matrix)
    upper, failed = scipy.linalg.lapack.dpotrf(matrix.T)
    return upper.T * np.nan if failed else upper.T


def _cuts(x: Array) -> list[slice]:
    size = max(HOST_BLOCK // len(x), -(-x.shape[1] // _MOST_BLOCKS))
    return [slice(start, start + size) for start in range(0, x.shape[1], size)]


def _joined(intercept: Array, coef: Array) -> Array:
    return namespace(coef).concatenate([intercept[..., None], coef], axis=-1)

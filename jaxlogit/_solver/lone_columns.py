"""A sparse ridge problem, without the columns that have one entry or none.

Most of a text's words occur in one row. Those of a row act only through their sum, so one column
with the same least penalty stands for them all, and each step has far fewer terms to move.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxlogit._penalties.combined import Penalties
from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._status import Status


class LoneColumns(NamedTuple):
    """The coefficients are `basis` times fewer: the kept columns', and then the merged ones'."""

    basis: csr_array  # (d, fewer)
    kept: np.ndarray  # their positions in X

    @staticmethod
    def of(inputs: Inputs, lone: np.ndarray) -> "LoneColumns":
        """Each merged column is scaled to a ridge of 1."""
        x, l2, kept = inputs.data.x, inputs.penalty.l2, np.flatnonzero(~lone)
        entries = np.flatnonzero(lone[x.indices[: x.nnz]] & (x.data[: x.nnz] != 0))
        rows, row = np.unique(np.searchsorted(x.indptr, entries, "right"), return_inverse=True)
        columns, values = x.indices[entries], x.data[entries]
        shares = values / l2[columns]
        shares /= np.sqrt(np.bincount(row, shares * values))[row]
        places = np.r_[kept, columns], np.r_[np.arange(len(kept)), len(kept) + row]
        shape = len(l2), len(kept) + len(rows)
        return LoneColumns(csr_array((np.r_[np.ones(len(kept)), shares], places), shape), kept)

    def reduced(self, inputs: Inputs, options: Options) -> tuple[Inputs, Options]:
        l2, init, n_kept = inputs.penalty.l2, inputs.init, len(self.kept)
        ridge = np.r_[l2[self.kept], np.ones(self.basis.shape[1] - n_kept)]
        if init is not None:  # the point with the same logits
            merged = (init[..., 1:] * l2) @ self.basis[:, n_kept:]
            init = np.concatenate([init[..., np.r_[0, self.kept + 1]], merged], axis=-1)
        unpenalised = tuple(np.flatnonzero(ridge == 0).tolist())
        options = dataclasses.replace(options, unpenalised_columns=unpenalised)
        data = inputs.data._replace(x=inputs.data.x @ self.basis)
        return Inputs(data, Penalties(ridge), init), options

    def expanded(self, solution: Solution, inputs: Inputs, options: Options) -> Solution:
        """On all columns. It is NOT_CONVERGED if a square left float64's range."""
        theta, own = solution.theta, self.basis[:, : len(self.kept)]
        in_range = (np.isfinite(self.basis.data) & (self.basis.data != 0)).all()
        return solution._replace(
            theta=np.concatenate([theta[..., :1], theta[..., 1:] @ self.basis.T], axis=-1),
            status=solution.status if in_range else np.int32(Status.NOT_CONVERGED),
            aliased=own @ solution.aliased[: len(self.kept)] > 0,
            separating=own @ solution.separating[: len(self.kept)],
        )

"""A SciPy CSR matrix."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxlogit._designs.dense import Dense
from jaxlogit._designs.protocol import Design, bordered
from jaxlogit._route.machine import DENSE_GRAM_SHARE
from jaxlogit._xp import Array


class Sparse(Design):
    def __init__(self, x: csr_array, centre: Array | None = None) -> None:
        """Only columns that are mostly filled have a centre, so subtracting it fills few more."""
        if centre is not None and centre.any():
            x = x - csr_array(centre[None, :])[np.zeros(x.shape[0], np.int32)]
        self.x = x

    def map(self, function: Any) -> "Sparse":
        return Sparse(
            csr_array((function(self.x.data), self.x.indices, self.x.indptr), self.x.shape)
        )

    def gram(self, weights: Array, float32: bool = False) -> Array:
        if self.x.nnz > DENSE_GRAM_SHARE * self.x.shape[0] * self.x.shape[1]:
            return Dense(self.x.toarray()).gram(weights)
        root = np.sqrt(weights)
        scaled = self.x.multiply(root[:, None]).tocsr()
        return bordered(root @ root, root @ scaled, (scaled.T @ scaled).toarray())

    def dense(self) -> Array:
        return Dense(self.x.toarray()).dense()

    def take(self, columns: Array) -> Dense:
        return Dense(self.x[:, columns].toarray())

    def column_max(self) -> Array:
        largest = np.zeros(self.x.shape[1], self.x.dtype)
        np.maximum.at(largest, self.x.indices, np.abs(self.x.data))
        return largest

    def medians(self, counted: Array) -> Array:
        """A column that is mostly empty has a median of 0."""
        n, d = self.x.shape
        filled, medians = np.bincount(self.x.indices, minlength=d) > n / 2, np.zeros(d)
        medians[filled] = self.take(filled).medians(counted)
        return medians

    def _by_columns(self, coef: Array) -> Array:
        return np.ascontiguousarray((self.x @ coef.T).T)  # sums over classes run along rows

    def _by_rows(self, values: Array) -> Array:
        return values @ self.x

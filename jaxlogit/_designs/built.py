"""A matrix on the host, with Z built and transposed once for all sweeps.

Each product is then a single call of NumPy. That repays a small copy, or a shared one.
"""

from typing import Any

import jax
import numpy as np

from jaxlogit._designs.dense import Dense
from jaxlogit._route.machine import UNPACKED_NUMBERS
from jaxlogit._stacked import Stacked
from jaxlogit._xp import Array


@jax.tree_util.register_pytree_node_class
class Built(Dense):
    def __init__(self, terms: Array) -> None:
        self.terms = terms  # (d + 1, n)

    @staticmethod
    def of(x: Array, centre: Array, dtype: Any = np.float64) -> "Built":
        if type(x) is Stacked or type(centre) is Stacked:
            return Built(np.concatenate([np.ones((1, len(x))), x.T.copy() - centre[:, None]]))
        terms = np.empty((x.shape[1] + 1, len(x)), dtype)
        terms[0], size = 1, max(UNPACKED_NUMBERS // 4 // len(terms), 64)
        for start in range(0, len(x), size):  # a transpose is quick only within the cache
            cut = slice(start, start + size)
            np.subtract(x[cut].T, centre[:, None], out=terms[1:, cut], casting="unsafe")
        return Built(terms)

    x = property(lambda self: self.terms[1:].T)
    shape = property(lambda self: (self.terms.shape[1], len(self.terms) - 1))
    size = property(lambda self: self.terms.size)

    def __getitem__(self, rows: slice) -> "Built":
        return Built(self.terms[:, rows])

    def tree_flatten(self) -> tuple[tuple[Array], None]:
        return (self.terms,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Array]) -> "Built":
        return cls(*leaves)

    def times(self, theta: Array) -> Array:
        return theta.astype(self.terms.dtype, copy=False) @ self.terms

    def project(self, values: Array) -> Array:
        return values @ self.terms.T

    def gram(self, weights: Array, float32: bool = False) -> Array:
        scaled = self.terms * np.sqrt(weights)
        return scaled @ scaled.T

    def dense(self) -> Array:
        return self.terms.T

    def column_max(self) -> Array:
        return abs(self.terms[1:]).max(axis=1)

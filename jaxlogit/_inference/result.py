"""The result of `infer`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxlogit._inference import distributions
from jaxlogit._inference.distributions import ChiSquaredTest, interval
from jaxlogit._inference.table import coefficient_cells
from jaxlogit._inference.weights import SANDWICH, SANDWICH_NOTE
from jaxlogit._input import as_array, is_traced
from jaxlogit._input.names import by_column
from jaxlogit._text import aligned, listed
from jaxlogit._xp import Array, namespace, with_solver_settings

_SHOWN_TERMS = 40


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Inference:
    """Estimates with their uncertainty.

    Vectors are (d + 1,), intercept first. For K classes they are (K - 1, d + 1), and hold contrasts
    with class 0. Terms that were not estimated are NaN: aliased columns, classes with no rows, and
    the intercept under `intercept=False`.
    """

    estimate: Array
    # The shape of `estimate`, and then one axis over which its products give `cov`. Unlike `cov`,
    # it keeps its accuracy when terms are nearly dependent.
    root: Array
    names: tuple[str, ...] = jax.tree.static()  # of the d + 1 terms
    _kind: str | None = jax.tree.static()  # None if the weights decided
    _multinomial: bool = jax.tree.static()
    _sandwich: Array | None = None  # 1 where they decided for the sandwich

    @property
    def kind(self) -> str | None:
        """The `cov` that was used. None if traced weights decide it, or a batch has both kinds."""
        if self._kind or is_traced(self._sandwich) or not hasattr(self._sandwich, "__array__"):
            return self._kind
        choices = np.asarray(self._sandwich)
        sandwich, model = (choices == 1).any(), (choices == 0).any()
        return None if sandwich == model else SANDWICH if sandwich else "model"

    @property
    def is_sandwich(self) -> Array:
        """Whether `cov` is a sandwich: also under `jit`, and for each member of a batch."""
        if self._kind is None:
            return self._sandwich == 1
        return namespace(self.root).full(self._batch_shape, self._kind != "model")[()]

    @property
    def se(self) -> Array:
        return _length(self.root)

    @property
    @with_solver_settings
    def cov(self) -> Array:
        """The covariance of `estimate.ravel()`."""
        root = self.root.reshape(*self._batch_shape, -1, self.root.shape[-1])
        return root @ root.mT

    @property
    def z(self) -> Array:
        return self.estimate / self.se

    @property
    def p_value(self) -> Array:
        """Two-sided, for the hypothesis that the term is 0. On the host it is always float64."""
        return distributions.two_sided_p(self.z)

    @property
    def log10_p(self) -> Array:
        """`log10(p_value)`, which stays finite where `p_value` underflows to 0."""
        return distributions.two_sided_log10_p(self.z)

    def conf_int(self, level: float = 0.95) -> Array:
        """Wald intervals: the shape of `estimate`, and then the lower and upper limits."""
        return interval(self.estimate, self.se, level)

    @with_solver_settings
    def wald_test(self, terms: Any = None, *, matrix: Any = None, value: Any = 0) -> ChiSquaredTest:
        """Test that some terms all equal `value`, or that `matrix @ estimate.ravel() == value`.

        Args:
            terms: names, or positions with the intercept at 0. They are tested in every class.
            matrix: (m, estimate.size), with independent rows. A frame's columns are terms, by name.
            value: a number, or (m,).
        """
        if self._batch_shape:
            raise ValueError("This Inference is a batch. Call `wald_test` under `jax.vmap`.")
        matrix, value = self._hypothesis(terms, matrix), as_array("value", value)
        if value.shape not in ((), matrix.shape[:1]):
            raise ValueError(f"value has shape {value.shape}, for {len(matrix)} constraints.")
        xp, dtype = namespace(self.root, matrix, value), self.root.dtype
        matrix, absent = matrix.astype(dtype), xp.isnan(self.estimate.ravel())
        gap = matrix @ xp.where(absent, 0, self.estimate.ravel()) - value.astype(dtype)
        root = matrix @ xp.where(absent[:, None], 0, self.root.reshape(len(absent), -1))
        se = _length(root)
        se = xp.where(se > 0, se, 1)
        left, singular, _ = xp.linalg.svd(root / se[:, None], full_matrices=False)
        testable = ~((matrix != 0) & absent).any() & (len(matrix) <= len(absent))
        testable &= singular.min() > 100 * np.finfo(dtype).eps
        if not is_traced(testable) and not testable:
            raise ValueError(
                "This hypothesis cannot be tested: it uses a term that was not estimated, repeats "
                "a constraint, or has more constraints than the clusters can support."
            )
        statistic = ((gap / se @ left / singular) ** 2).sum()
        return ChiSquaredTest(xp.where(testable, statistic, np.nan)[()], len(matrix))

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.root, "__array__"):
            return f"Inference(estimate={self.estimate!r}, cov={self.kind!r})"
        if self._batch_shape:
            size = " x ".join(map(str, self._batch_shape))
            return f"Inference(batch of {size}, cov={self.kind!r})"
        names = list(self.names)
        if self._multinomial:
            names = [f"{k} vs 0: {n}" for k in range(1, len(self.estimate) + 1) for n in names]
        estimate, se = (np.ravel(values)[:_SHOWN_TERMS] for values in (self.estimate, self.se))
        lines = aligned(coefficient_cells(names[:_SHOWN_TERMS], estimate, se))
        if len(names) > _SHOWN_TERMS:
            lines.append(f"... and {len(names) - _SHOWN_TERMS} more terms")
        if self._kind is None and self.kind == SANDWICH:
            lines.append(SANDWICH_NOTE)
        return "\n  ".join([f"Inference(cov={self.kind!r})", *lines])

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self.estimate.shape[: -1 - self._multinomial]

    def _hypothesis(self, terms: Any, matrix: Any) -> Array:
        size = self.estimate.size
        if (terms is None) == (matrix is None):
            raise ValueError("Pass either `terms` or `matrix`.")
        if matrix is None:
            positions = np.arange(size).reshape(-1, len(self.names))
            return np.eye(size)[positions[:, term_positions(terms, self.names)].ravel()]
        if not self._multinomial:
            matrix = by_column("matrix", matrix, self.names)
        matrix = as_array("matrix", matrix)
        if matrix.shape[-1:] != (size,) or matrix.ndim > 2 or not matrix.size:
            raise ValueError(
                f"matrix has shape {matrix.shape}, but must be (m, {size}), intercept first."
            )
        return matrix.reshape(-1, size)


def _length(vectors: Array) -> Array:
    """Along the last axis, scaled so that squares cannot overflow float32."""
    xp, size = namespace(vectors), abs(vectors).max(axis=-1, keepdims=True)
    return size.squeeze(-1) * xp.linalg.norm(vectors / xp.where(size > 0, size, 1), axis=-1)


def term_positions(terms: Any, names: Sequence[str]) -> list[int]:
    """Where these terms, given by name or position, lie among `names`."""
    positions = []
    for term in [terms] if isinstance(terms, str | int | np.integer) else terms:
        if isinstance(term, int | np.integer) and type(term) is not bool and 0 <= term < len(names):
            positions.append(int(term))
        elif isinstance(term, str) and term in names:
            positions.append(names.index(term))
        else:
            raise ValueError(
                f"There is no term {term!r}. Pass positions from 0, the intercept, to "
                f"{len(names) - 1}, or names: {listed(names, 10)}."
            )
    if not positions:
        raise ValueError("terms is empty. Name at least one.")
    return list(dict.fromkeys(positions))

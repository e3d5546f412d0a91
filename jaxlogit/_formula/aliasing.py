"""Which new rows a model with aliased terms cannot speak for."""

from typing import NamedTuple

import numpy as np

from jaxlogit._formula.design import Design
from jaxlogit._warn import warn


class Aliasing(NamedTuple):
    """In the fitted rows, `(z / scale) @ null` is 0, where z is `[1, X]`."""

    scale: np.ndarray  # (d + 1,)
    null: np.ndarray  # (d + 1, aliased terms)

    @staticmethod
    def of(design: Design, aliased: np.ndarray) -> "Aliasing":
        fitted = design.with_ones()
        fitted = fitted if design.weights is None else fitted[design.weights > 0]
        used = np.r_[design.has_intercept, ~aliased[1:]]
        scale = abs(fitted).max(axis=0)
        scale[scale == 0] = 1
        fitted, null = fitted / scale, -np.eye(len(scale))[:, aliased]
        null[used] = np.linalg.lstsq(fitted[:, used], fitted[:, aliased])[0]
        return Aliasing(scale, null)

    def warn_if_broken(self, z: np.ndarray) -> None:
        """Rows can break the relation between aliased and other columns, as an empty cell does."""
        if (abs(z / self.scale @ self.null) > 1e-6).any():
            warn(
                "Some of these values depend on aliased terms, which the data do not determine "
                "and which are taken as 0. Look for a combination of levels with no rows."
            )

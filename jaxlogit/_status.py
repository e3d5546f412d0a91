"""How a fit can end."""

import enum
from typing import Any


class Status(enum.IntEnum):
    """The outcome of a fit. In batches and under `jit`, `fit.status` holds these as integers."""

    CONVERGED = 0
    SEPARATED = 1
    NOT_CONVERGED = 2
    INVALID_INPUT = 3


class SeparationError(ValueError):
    """No finite optimum exists. `columns` holds the indices of the columns that separate."""

    def __init__(self, message: str, columns: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.columns = columns


class TooManyUnpenalisedError(ValueError):
    """There are too many unpenalised columns to check for dependence and separation."""


class ConvergenceError(RuntimeError):
    """The optimum was not reached. `params` holds the last iterate."""

    def __init__(self, message: str, params: Any = None) -> None:
        super().__init__(message)
        self.params = params

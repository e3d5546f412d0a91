"""Where the caller's data comes in: conversion, the dtype policy, and errors for bad input."""

from jaxlogit._input.arrays import as_array
from jaxlogit._input.checks import check_finite, check_values
from jaxlogit._input.data import Data, as_data, check_aligned
from jaxlogit._input.frames import is_sparse
from jaxlogit._input.per_column import as_penalty, as_per_column
from jaxlogit._input.policy import call_jax, cast, is_host, is_traced, is_tracing, working_dtype

__all__ = [
    "Data",
    "as_array",
    "as_data",
    "as_penalty",
    "as_per_column",
    "call_jax",
    "cast",
    "check_aligned",
    "check_finite",
    "check_values",
    "is_host",
    "is_sparse",
    "is_traced",
    "is_tracing",
    "working_dtype",
]

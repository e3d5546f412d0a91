"""Importing this package registers every case, in the order in which they run."""

# isort: off
from benchmarks.cases import fits, batches, costs, functions, gpu

__all__ = ["batches", "costs", "fits", "functions", "gpu"]

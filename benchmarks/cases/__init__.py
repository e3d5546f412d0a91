"""Importing this package registers every case, in the order in which they run."""

# isort: off
from benchmarks.cases import fits, batches, costs, functions, analyses, helpers, gpu

__all__ = ["analyses", "batches", "costs", "fits", "functions", "gpu", "helpers"]

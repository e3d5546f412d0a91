"""Importing this package registers every case, in the order in which they run."""

from benchmarks.cases import awkward, batches, costs, fits, gpu, real, transforms

__all__ = ["awkward", "batches", "costs", "fits", "gpu", "real", "transforms"]

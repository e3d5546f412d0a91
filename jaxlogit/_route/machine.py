"""Every constant that depends on the machine, with its source. None changes a result.

"CPU" means timed on two AMD EPYC cores with OpenBLAS, and "GPU" on an NVIDIA H200. Bounds on
rounding are no timings, and stay beside their mathematics.
"""

import math
from typing import Any

import jax

from jaxlogit._xp import Array, is_jax

# Blocks of rows, in numbers.
HOST_BLOCK = 2**20  # CPU: stays in cache, yet is long enough that Python's overhead vanishes
THREAD_SHARE = 2**18  # CPU: less work than this does not repay waking a thread
THREADED_NUMBERS = 2**21  # CPU: nor does less repay taking over BLAS's threads, for one sum
UNPACKED_NUMBERS = 2**17  # CPU: BLAS repacks a larger matrix, which a few vectors do not repay
BUILT_NUMBERS, BUILT_COLUMNS = 2**18, 128  # CPU: up to here, a centred, transposed copy of X pays
STACKED_BLOCK = 2**17  # CPU: of all members' logits; in less, Python's overhead shows
RANDOM_BLOCK = 2**17  # CPU: likewise, for the words of random draws
STACKED_ROWS = 256  # CPU: fewer make matrix products slow
TRACED_CPU_BLOCK = 2**15  # CPU: XLA's temporaries stay in a core's cache
GPU_BLOCK = 2**27  # chosen, for float32: blocks only add launches there, and bound the memory
STREAMED_BYTES = 2**28  # GPU: 30 ms of transfer, which hides the cost of a launch
NARROW_COLUMNS, NARROW_ROWS = 32, 4096  # CPU: up to here, XLA gains by a transposed copy
ELIMINATION_SIZE = 20  # CPU: up to here, XLA's calls of LAPACK cost more than the arithmetic

# Curvatures.
SMALL_NUMBERS, SMALL_FLOPS = 2**18, 2**25  # CPU: exact Newton steps still take milliseconds
GRAM_COLUMNS = {False: 40, True: 200}  # CPU, GPU: a Gram matrix costs a sweep for so many columns
SPARSE_GRAM_COLUMNS, DENSE_GRAM_COLUMNS = 256, 4096  # CPU: beyond, it costs hundreds of sweeps
ACTIVE_SET_TERMS, SOFTMAX_ACTIVE_SET_TERMS = 2048, 512  # CPU: beyond, OWL-QN beats factorising
ACTIVE_SET_ROWS = 4  # CPU: up to so many rows a column, a Hessian costs less than its active set
SMOOTHED_TERMS = 50  # CPU: up to here, an active set settles sooner than a smoothed lasso
SMOOTHED_COLUMNS = 5  # CPU: so it does with more columns a row, as the support is then a small part
CHEAP_TERMS = 1024  # CPU: up to here, exact steps cost less than waiting for a factored curvature
TRACED_EXACT_TERMS = 2048  # chosen: a program reserves their memory, even if it takes none
SAMPLE_BYTES = 2**28  # chosen: the most that a sample copies on the host
SPAN_ROWS = 1500  # CPU: beyond, the rows' Gram matrix costs more sweeps than a binary fit saves
EIGEN_SWEEPS = 3  # CPU: eigenvectors pay while d * d is under this many times rows x classes
DENSE_GRAM_SHARE = 0.1  # CPU: if more of a sparse X is filled, BLAS finds its Gram matrix sooner
STEP_FLOPS, LOGIT_FLOPS, ENTRY_FLOPS = 1e7, 400, 15  # CPU: BLAS's work in a step's time, by cause
ABSORBED_NUMBERS = 2**24  # chosen: the most in the dense part of a Hessian with absorbed levels
HARD_ROWS, HARD_ROWS_A_TERM = 512, 16  # CPU: fewer need more rounds to find a separating direction
WORKING_SET = 100  # CPU: the columns that a screened lasso starts with

# Host data and an accelerator.
COPY_BYTES_A_SECOND = 8e9  # GPU: `device_put` of a NumPy array
CORE_FLOPS = 1e10  # CPU: what a fit achieves, not the peak
COMPILE_SECONDS = 3.0  # an estimate

# Batches.
MEMBER_SECONDS, NUMBER_SECONDS = 5e-4, 6e-9  # CPU: a fit on the host, and each entry of its X
LOOP_SECONDS = 0.3  # chosen: a batch that a loop would finish sooner is short
STACKED_GAIN = 10  # CPU: stacked binary ridge members cost this much less than the above
CHUNK_CACHE, CHUNK_MEMORY = 2**18, 2**23  # CPU: numbers, of small data sets and of pooled members
STACKED_CHUNK = 2**20  # CPU: numbers, of small data sets on NumPy, where each call costs more
GPU_CHUNK = 2**28  # chosen: numbers
POOLED_NUMBERS = 8192  # CPU: in a smaller X, members are quicker with their own Hessians
PRODUCT_MEMBERS = 64  # CPU: more do not make matrix products any faster
COPIED_BYTES = 2**30  # chosen: a larger host X is read in place, one member at a time
FAILED_GROUP = 2**15  # CPU: numbers, of the failed members that are diagnosed side by side


def default_device() -> Any:
    device = jax.default_device.value
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def is_accelerated(x: Array) -> bool:
    """Whether JAX's work on `x` goes to a GPU: where it lies, or else the default device."""
    placed = is_jax(x) and not isinstance(x, jax.core.Tracer)
    return (next(iter(x.sharding.device_set)) if placed else default_device()).platform != "cpu"


def free_bytes(device: Any) -> float:
    """What an accelerator can still hold. A CPU reports no limit."""
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else math.inf

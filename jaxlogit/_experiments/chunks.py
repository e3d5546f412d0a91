"""How to cut a batch into chunks that fit in a cache or in memory, and whether to compile them."""

import math
from collections.abc import Iterator

from jaxlogit._experiments.batch import Batch
from jaxlogit._input import is_sparse, is_traced
from jaxlogit._route.plan import holds_hessian, is_small
from jaxlogit._solver.problem import Options
from jaxlogit._storage.contract import even_block_size
from jaxlogit._storage.device import default_device
from jaxlogit._xp import Array, is_jax

_CACHE_NUMBERS = 2**18
_MEMORY_NUMBERS = 2**23  # of a CPU thread's weights or labels
_ACCELERATOR_NUMBERS = 2**27
_PRODUCT_MEMBERS = 64  # more do not make a CPU's matrix products any faster
_LEAST_MEMBERS = 8
MOST_COPIED_BYTES = 2**30  # of a host X. A larger one is read in place, one member at a time.

# Compiling takes seconds, but only once. A batch that a loop would finish sooner than this loops.
_LOOP_SECONDS = 0.3


def worth_compiling(batch: Batch, options: Options, repeats: int = 1) -> bool:
    """Otherwise, members are fitted one by one. The program would be used `repeats` times."""
    x = batch.typical.data.x
    if is_sparse(x):
        return False
    (n, d), n_logits = x.shape, math.prod(options.likelihood.shape)
    if is_jax(x) and (is_accelerated(x) or len(x.sharding.device_set) > 1):
        return True
    if batch.size < _LEAST_MEMBERS or x.nbytes > MOST_COPIED_BYTES:
        return False
    seconds = repeats * batch.size * (5e-4 + 6e-9 * n * d * n_logits)
    small = is_small(n, n_logits * (d + 1))
    if n_logits > 1 or options.firth or batch.typical.l1 is not None:
        return small and seconds > 5 * _LOOP_SECONDS
    shares_products = "x" not in batch.varying and d <= min(n, 1024)
    return (small or shares_products) and seconds > _LOOP_SECONDS


def chunk_size(batch: Batch, options: Options, pooled: bool, threads: int = 1) -> int:
    x, n_logits = batch.typical.data.x, math.prod(options.likelihood.shape)
    n, d = x.shape
    terms = n_logits * (d + 1)
    own_hessian = not pooled or "l2" in batch.varying or batch.typical.l1 is not None
    numbers = 30 * terms + (terms**2 if own_hessian and holds_hessian(n_logits, d) else 0)
    numbers += n if pooled else n * terms
    if is_accelerated(x):
        most = _ACCELERATOR_NUMBERS * (1 if pooled else 2) // numbers
    elif pooled:
        most = min(_PRODUCT_MEMBERS, _MEMORY_NUMBERS // numbers)
    else:
        most = _CACHE_NUMBERS // numbers
    return even_block_size(-(-batch.size // threads), most)


def chunk_starts(size: int, count: int) -> Iterator[int]:
    """The last chunk reaches back over members that are already done, to keep its shape."""
    return (min(start, size - count) for start in range(0, size, count))


def is_accelerated(x: Array) -> bool:
    if is_jax(x) and not is_traced(x):
        return next(iter(x.sharding.device_set)).platform != "cpu"
    return default_device().platform != "cpu"

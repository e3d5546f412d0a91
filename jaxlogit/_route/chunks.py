"""Whether to compile a batch, and how to cut it into chunks that fit in a cache or in memory."""

from collections.abc import Iterator
from typing import Any

from jaxlogit._input import is_sparse
from jaxlogit._limits import holds_hessian
from jaxlogit._problem import Options
from jaxlogit._route import machine
from jaxlogit._route.plan import is_small
from jaxlogit._storage.protocol import even_block_size
from jaxlogit._xp import is_jax

_LEAST_MEMBERS = 8


def worth_compiling(batch: Any, options: Options, repeats: int = 1) -> bool:
    """Otherwise, members are fitted one by one. The program would be used `repeats` times."""
    x = batch.typical.data.x
    if is_sparse(x) or options.route.chunk is not None:
        return not is_sparse(x) and bool(options.route.chunk)
    (n, d), n_logits = x.shape, options.n_logits
    if is_jax(x) and (machine.is_accelerated(x) or len(x.sharding.device_set) > 1):
        return True
    if batch.size < _LEAST_MEMBERS or x.nbytes > machine.COPIED_BYTES:
        return False
    seconds = machine.MEMBER_SECONDS + machine.NUMBER_SECONDS * n * d * n_logits
    loops = repeats * batch.size * seconds / machine.LOOP_SECONDS
    if not (is_plain(batch, options) and batch.typical.penalty.smooth):
        return is_small(x, options.n_logits) and loops > 5
    shares_products = "x" not in batch.varying and d <= min(n, machine.CHEAP_TERMS)
    return (is_small(x, options.n_logits) or shares_products) and loops > 1


def is_plain(batch: Any, options: Options) -> bool:
    """Whether members that share X can share their curvature too."""
    return not options.family.shape and batch.typical.penalty.convex


def chunk_size(batch: Any, options: Options, pooled: bool, threads: int = 1) -> int:
    x, n_logits = batch.typical.data.x, options.n_logits
    n, d = x.shape
    terms = n_logits * (d + 1)
    own_hessian = not pooled or "l2" in batch.varying or not batch.typical.penalty.smooth
    numbers = 30 * terms + (terms**2 if own_hessian and holds_hessian(n_logits, d) else 0)
    numbers += n if pooled else n * terms
    if machine.is_accelerated(x):
        most = machine.GPU_CHUNK // (2 if pooled else 1) // numbers
    elif pooled:
        most = min(machine.PRODUCT_MEMBERS, machine.CHUNK_MEMORY // numbers)
    else:
        most = machine.CHUNK_CACHE // numbers
    return even_block_size(-(-batch.size // threads), options.route.chunk or most)


def chunk_starts(size: int, count: int) -> Iterator[int]:
    """The last chunk reaches back over members that are already done, to keep its shape."""
    return (min(start, size - count) for start in range(0, size, count))

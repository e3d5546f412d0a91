"""How to run a batch, and how to cut it into chunks that fit in a cache or in memory."""

import math
from collections.abc import Iterator
from typing import Any

from jaxlogit._input import is_sparse
from jaxlogit._limits import holds_hessian
from jaxlogit._problem import Options
from jaxlogit._route import machine
from jaxlogit._route.plan import is_small
from jaxlogit._route.route import Batching, Place
from jaxlogit._storage.protocol import even_block_size
from jaxlogit._xp import is_jax

_LEAST_SMALL, _LEAST_POOLED = 4, 8  # members


def choose_batching(batch: Any, options: Options, repeats: int = 1) -> Batching:
    """For concrete data. A program would be used `repeats` times."""
    x, route = batch.typical.data.x, options.route
    if is_sparse(x) or route.chunk == 0:
        return Batching.LOOP
    if is_jax(x) and (machine.is_accelerated(x) or len(x.sharding.device_set) > 1):
        return Batching.COMPILED
    if route.chunk:
        on_device = route.place in (Place.DEVICE, Place.COPY)
        return Batching.COMPILED if on_device else Batching.STACKED
    (n, d), small = x.shape, is_small(x, options.n_logits)
    smooth = batch.typical.penalty.smooth
    # Stacked, all members would wait for the longest search for an active set.
    small &= smooth or options.n_logits * d <= machine.SMOOTHED_TERMS
    plain = is_plain(batch, options) and smooth
    pooled = plain and "x" not in batch.varying and n * d >= machine.POOLED_NUMBERS
    pooled &= d <= min(n - 1, machine.CHEAP_TERMS) and x.nbytes <= machine.COPIED_BYTES
    if not (small or pooled) or batch.size < (_LEAST_SMALL if small else _LEAST_POOLED):
        return Batching.LOOP
    gain = machine.STACKED_GAIN if plain else 1
    compilations = repeats * _loop_seconds(batch, options) / gain / machine.COMPILE_SECONDS
    # On a CPU, a program beats NumPy only on small members, and by 1.5 to 3 times.
    pays = compilations > 1 and (machine.is_accelerated(x) or (compilations > 3 and not pooled))
    return Batching.COMPILED if pays else Batching.STACKED


def is_short(batch: Any, options: Options, repeats: int = 1) -> bool:
    """Whether even a loop would do, so that small members may as well get their last digits."""
    if options.route.chunk is not None:
        return not options.route.chunk
    return repeats * _loop_seconds(batch, options) < machine.LOOP_SECONDS


def diagnoses_together(batch: Any, options: Options, failures: int) -> bool:
    """In a larger member, the arithmetic outweighs the calls that stacking saves."""
    return failures >= _LEAST_SMALL and is_small(batch.typical.data.x, options.n_logits)


def _loop_seconds(batch: Any, options: Options) -> float:
    numbers = math.prod(batch.typical.data.x.shape) * options.n_logits
    return batch.size * (machine.MEMBER_SECONDS + machine.NUMBER_SECONDS * numbers)


def is_plain(batch: Any, options: Options) -> bool:
    """Whether members that share X can share their curvature too."""
    return not options.family.shape and batch.typical.penalty.convex


def chunk_size(
    batch: Any, options: Options, pooled: bool, threads: int = 1, stacked: bool = False
) -> int:
    x, n_logits = batch.typical.data.x, options.n_logits
    n, d = x.shape
    terms = n_logits * (d + 1)
    own_hessian = not pooled or "l2" in batch.varying or not batch.typical.penalty.smooth
    numbers = 30 * terms + (terms**2 if own_hessian and holds_hessian(n_logits, d) else 0)
    numbers += n if pooled else n * terms
    if not stacked and machine.is_accelerated(x):
        most = machine.GPU_CHUNK // (2 if pooled else 1) // numbers
    elif pooled:
        most = min(machine.PRODUCT_MEMBERS, machine.CHUNK_MEMORY // numbers)
    else:
        most = (machine.STACKED_CHUNK if stacked else machine.CHUNK_CACHE) // numbers
    most = max(options.route.chunk or most, 1)
    whole = stacked and batch.size <= most  # a single chunk has all the threads for its rows
    share = batch.size if whole else -(-batch.size // threads)
    return even_block_size(share, most)


def chunk_starts(size: int, count: int) -> Iterator[int]:
    """The last chunk reaches back over members that are already done, to keep its shape."""
    return (min(start, size - count) for start in range(0, size, count))

"""The bits of `jax.random` for a threefry key, from NumPy, which has nothing to compile.

A key is two words. Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

import numpy as np

from jaxlogit._route.machine import RANDOM_BLOCK

_ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
_PARITY = np.uint32(0x1BD11BDA)


def fold_in(keys: np.ndarray, numbers: np.ndarray | int) -> np.ndarray:
    """(count, 2), from one key and many numbers, or the reverse. It is also `split(key)[i]`."""
    return np.stack(_hash(np.atleast_2d(keys).T, np.asarray(numbers, np.uint32)), axis=1)


def bits(keys: np.ndarray, n: int) -> np.ndarray:
    """(count, n): `jax.random.bits` for each key."""
    out, counters = np.empty((len(keys), n), np.uint32), np.arange(n, dtype=np.uint32)
    height = max(RANDOM_BLOCK // n, 1)
    for row in range(0, len(keys), height):
        rows = slice(row, row + height)
        for column in range(0, n, RANDOM_BLOCK):
            cut = slice(column, column + RANDOM_BLOCK)
            high, low = _hash(keys[rows].T[..., None], counters[cut])
            np.bitwise_xor(high, low, out=out[rows, cut])
    return out


def randint(keys: np.ndarray, n: int) -> np.ndarray:
    """(count, n): `jax.random.randint` from 0 to n, in 32 bits. Its products wrap, as these do."""

    def reduced(values: np.ndarray) -> np.ndarray:
        values -= values // n * n  # NumPy vectorises this division, but not `%`
        return values

    low, multiplier = reduced(bits(fold_in(keys, 1), n)), (2**16 % n) ** 2 % 2**32 % n
    return reduced(reduced(bits(fold_in(keys, 0), n)) * multiplier + low) if multiplier else low


def _hash(words: np.ndarray, counter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = words
    schedule, b = (first, second, first ^ second ^ _PARITY), counter + second
    a, carried = np.broadcast_to(first, b.shape).copy(), np.empty_like(b)
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            a += b
            np.right_shift(b, 32 - rotation, out=carried)
            b <<= rotation
            b |= carried
            b ^= a
        a += schedule[group % 3]
        b += schedule[(group + 1) % 3] + group
    return a, b

"""Random resamples. Draw i depends only on `fold_in(key, i)`, so on no chunk size or device."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit._experiments import threefry
from jaxlogit._experiments.batch import on_host
from jaxlogit._input import Data, is_traced, is_tracing
from jaxlogit._input.labels import as_codes
from jaxlogit._limits import MOST_FITS, check_count, check_results
from jaxlogit._route.machine import RANDOM_BLOCK, is_accelerated
from jaxlogit._xp import Array, is_jax

_THREEFRY = "threefry2x32"


def as_key(key: Any) -> Array:
    """A key whose draws are the same alone and under `vmap`, which those of `rbg` keys are not."""
    if is_jax(key) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and key.shape == ():
        if str(jax.random.key_impl(key)).startswith(("threefry", "philox")):
            return key
        return _hashed(jax.random.key_data(key))
    if getattr(key, "dtype", None) == np.uint32 and key.shape in ((1,), (2,), (4,)):  # a raw key
        return jax.random.wrap_key_data(key, impl=_THREEFRY) if len(key) == 2 else _hashed(key)
    raise TypeError(
        "key must be one random key, such as `jax.random.key(0)`, "
        f"not a {type(key).__name__} of shape {getattr(key, 'shape', ())}."
    )


@jax.jit
def _hashed(words: Array) -> Array:
    return functools.reduce(jax.random.fold_in, words.ravel(), jax.random.key(0, impl=_THREEFRY))


def check_draws(draws: Any, least: int, data: Data, n_classes: int | None) -> None:
    if not (isinstance(draws, int | np.integer) and draws >= least):
        raise ValueError(f"draws must be an integer of at least {least}, not {draws!r}.")
    remedy = "Take fewer draws, or pool several calls with different keys."
    fits = {"draws": int(draws)}
    check_count(MOST_FITS, remedy, fits)
    check_results(remedy, fits, data.X.shape[1], n_classes)


def host_generator(key: Any) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))


def used_rows(data: Data) -> np.ndarray:
    """Rows of weight 0 are padding, and no unit of a resample. A trace cannot count them."""
    if data.weights is None or is_traced(data.weights):
        return np.ones(data.X.shape[0], bool)
    return on_host(data.weights) > 0


def as_ids(name: str, labels: Any, used: np.ndarray) -> tuple[np.ndarray, int]:
    """`as_codes`, for labels that may lie on devices."""
    if is_traced(labels):
        raise ValueError(f"{name} must be concrete. Close over them instead of tracing them.")
    return as_codes(name, on_host(labels) if is_jax(labels) else labels, used)


def resampled_weights(
    key: Array, start: Array, count: int, n: int, ids: Array | None, weights: Array, host: bool
) -> Array:
    """(count, rows): each weight, times how often its row's unit turns up in n draws from n."""
    if not (host and _suits_numpy(key)):
        return _resampled_weights(key, start, count, n, ids, weights)
    drawn, size = np.empty((count, len(weights)), weights.dtype), max(RANDOM_BLOCK // n, 1)
    keys = _seeds(key, start, count)
    for first in range(0, count, size):
        picks = threefry.randint(keys[first : first + size], n)
        cells = picks + n * np.arange(len(picks))[:, None]
        counts = np.bincount(cells.ravel(), minlength=cells.size).reshape(-1, n)
        drawn[first : first + size] = counts if ids is None else counts[:, ids]
    drawn *= weights
    return drawn


@functools.partial(jax.jit, static_argnums=(2, 3))
def _resampled_weights(
    key: Array, start: Array, count: int, n: int, ids: Array | None, weights: Array
) -> Array:
    def draw(key: Array) -> Array:
        picks = jax.random.randint(key, (n,), 0, n, jnp.int32)
        counts = jnp.zeros(n, jnp.int32).at[picks].add(1, mode="promise_in_bounds")
        return weights * (counts if ids is None else counts[ids]).astype(weights.dtype)

    return jax.vmap(draw)(_keys(key, start, count))


def resample_trials(
    key: Array, start: int, count: int, successes: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(count, n) each: the successes and trials in a resample of the single trials."""
    cells = np.stack([successes, trials - successes])
    occupied = cells > 0
    drawn = np.zeros((count, *cells.shape))
    for draw, seed in zip(drawn, _seeds(key, start, count), strict=True):
        rng = np.random.default_rng(seed)
        draw[occupied] = rng.multinomial(round(trials.sum()), cells[occupied] / cells.sum())
    return drawn[:, 0], drawn.sum(axis=1)


def permutations(key: Array, start: Array, count: int, n: int, host: bool) -> Array:
    """(count, n): the orders that sort rows of random bits."""
    if host and _suits_numpy(key):
        bits = threefry.bits(_seeds(key, start, count), n)
    else:
        bits = _bits(key, start, count, n)
    if not host and (is_tracing() or is_accelerated(bits)):
        return jnp.argsort(bits, axis=1, stable=True)
    # The same order, but on a CPU NumPy sorts many times faster than XLA, and than the fits run.
    packed = np.asarray(bits).astype(np.uint64) << np.uint64(32) | np.arange(n, dtype=np.uint64)
    packed.sort(axis=1)
    return packed.astype(np.uint32)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _bits(key: Array, start: Array, count: int, n: int) -> Array:
    return jax.vmap(lambda key: jax.random.bits(key, (n,), jnp.uint32))(_keys(key, start, count))


def _suits_numpy(key: Array) -> bool:
    return jax.threefry_partitionable.value and str(jax.random.key_impl(key)) == _THREEFRY


def _seeds(key: Array, start: int, count: int) -> np.ndarray:
    """The words of the draws' keys."""
    if not _suits_numpy(key):
        return np.asarray(jax.random.key_data(_keys(key, start, count)))
    return threefry.fold_in(on_host(jax.random.key_data(key)), np.arange(start, start + count))


def _keys(key: Array, start: Array, count: int) -> Array:
    indices = jnp.asarray(start, jnp.uint32) + jnp.arange(count, dtype=jnp.uint32)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)

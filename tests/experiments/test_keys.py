"""With any kind of key, draw i depends on the key and i alone."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogit as jl
from jaxlogit._experiments import threefry
from jaxlogit._experiments.draws import as_key, permutations, resampled_weights

X, Y, _ = jl.datasets.correlated(60, 2, 0.3)
KINDS = ["threefry2x32", "threefry4x32", "philox2x32", "philox4x32", "rbg", "unsafe_rbg"]


def weights(key, start, count, host=True):
    return resampled_weights(as_key(key), start, count, 60, None, np.ones(60, np.float32), host)


def orders(key, start, count, host=True):
    return permutations(as_key(key), start, count, 60, host)


@pytest.mark.slow
@pytest.mark.parametrize("draw", [weights, orders])
@pytest.mark.parametrize("kind", KINDS)
def test_a_draw_does_not_depend_on_its_chunk(kind, draw):
    key, other = (jax.random.key(seed, impl=kind) for seed in (0, 1))
    first, later = draw(key, 0, 3), draw(key, 2, 3)
    assert_array_equal(first[2], later[0])
    assert len(np.unique(np.vstack([first, later, draw(other, 0, 3)]), axis=0)) == 8


def test_threefry_draws_are_those_of_fold_in():
    picks = jax.random.randint(jax.random.fold_in(jax.random.key(7), 2), (60,), 0, 60, np.int32)
    for key in jax.random.key(7), jax.random.PRNGKey(7):
        assert_array_equal(weights(key, 0, 3)[2], np.bincount(picks, minlength=60))


@pytest.mark.parametrize("n", [1, 2, 60, 50_001, 2**16, 2**17 + 3])
def test_numpy_draws_the_bits_of_jax(n):
    key = jax.random.key(2**31 - 5)
    keys = [jax.random.fold_in(key, index) for index in (0, 1, 2**32 - 1)]
    words = threefry.fold_in(np.asarray(jax.random.key_data(key)), np.array([0, 1, 2**32 - 1]))
    assert_array_equal(words, [jax.random.key_data(key) for key in keys])
    assert_array_equal(threefry.bits(words, n), [jax.random.bits(k, (n,), np.uint32) for k in keys])
    picks = [jax.random.randint(key, (n,), 0, n, np.int32) for key in keys]
    assert_array_equal(threefry.randint(words, n), picks)


@pytest.mark.parametrize("draw", [weights, orders])
@pytest.mark.parametrize("partitionable", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_host_draws_as_a_device_does(draw, partitionable):
    key = jax.random.key(3)
    with jax.threefry_partitionable(partitionable):
        assert_array_equal(draw(key, 5, 4), draw(key, 5, 4, host=False))


def test_a_raw_key_is_read_whatever_the_default_kind():
    threefry = jax.random.PRNGKey(7)
    expected = weights(jax.random.key(7, impl="rbg"), 0, 3), weights(threefry, 0, 3)
    with jax.default_prng_impl("rbg"):
        assert_array_equal(
            [weights(key, 0, 3) for key in (jax.random.PRNGKey(7), threefry)], expected
        )


@pytest.mark.slow
def test_minibatches_do_not_depend_on_the_other_keys_of_a_vmap():
    def losses(key):
        return jl.train(X, Y, batch_size=10, steps=4, key=key).losses

    keys = jax.random.split(jax.random.key(0, impl="rbg"))
    assert_allclose(jax.vmap(losses)(keys)[1], losses(keys[1]), rtol=1e-5)

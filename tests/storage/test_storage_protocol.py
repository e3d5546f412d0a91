"""Every storage totals the same rows."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from jaxlogit._designs.choose import as_design
from jaxlogit._storage.device import device_storage
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block
from jaxlogit._storage.resident import ResidentStorage
from jaxlogit._storage.streamed import StreamedStorage
from jaxlogit._storage.threads import host_threads

N = 4 * 10_007  # so that the last block is ragged
RNG = np.random.default_rng(0)
DATA = Block(*(RNG.random(shape, np.float32) for shape in ((N, 30), N, N)))


def sharded(data):
    mesh = jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu"))
    return jax.device_put(data, jax.NamedSharding(mesh, jax.P("rows")))


STORAGES = {
    "host": lambda threads: HostStorage(DATA, threads),
    "sparse": lambda threads: HostStorage(DATA._replace(x=csr_array(DATA.x)), threads),
    "device": lambda _: device_storage(jax.device_put(DATA), accelerated=False),
    "accelerated": lambda _: device_storage(jax.device_put(DATA), accelerated=True),
    "sharded": lambda _: device_storage(sharded(DATA), accelerated=False),
    "resident": lambda _: ResidentStorage(jax.device_put(DATA)),
    "streamed": lambda threads: StreamedStorage(HostStorage(DATA, threads), 0, 2**20),
}


def sums(block, scale):
    values = block.weighted(block.y) * scale
    found = as_design(block.x, block.y.dtype).project(values)
    return {
        "sum": found,
        "max_value": values.max(),
        "count": block.counted().sum(dtype=found.dtype),
    }


@pytest.mark.device
@pytest.mark.parametrize("kind", STORAGES)
def test_totals(kind):
    def total(change):
        def run():
            return change(rows).reduce(sums, np.float32(2))

        return run() if rows.xp is np else jax.jit(run)()

    values = 2 * (DATA.weights * DATA.y).astype(float)
    expected = np.r_[values.sum(), values @ DATA.x]
    with host_threads() as threads, jax.enable_x64(True):
        rows = STORAGES[kind](threads)
        whole, sample = total(lambda rows: rows), total(lambda rows: rows.sample(4))
        part = total(lambda rows: rows.columns(np.array([7, 2])).in_float64())
    assert rows.sparse == (kind == "sparse")
    assert whole["count"] == N and whole["max_value"] == values.max()
    assert_allclose(whole["sum"], expected, rtol=1e-4)
    assert_allclose(part["sum"], expected[[0, 8, 3]], rtol=1e-8)
    assert abs(sample["count"] - N / 4) < 4
    assert_allclose(4 * sample["sum"], expected, rtol=0.05)

"""Every design gives the products of the matrix that it stands for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from jaxlogit._designs.coordinates import Coordinates
from jaxlogit._designs.dense import Dense
from jaxlogit._designs.in_place import InPlace
from jaxlogit._designs.narrow import Narrow
from jaxlogit._designs.sparse import Sparse
from jaxlogit._route import machine

pytestmark = pytest.mark.device

RNG = np.random.default_rng(0)
X = RNG.standard_normal((301, 4)) * (RNG.random((301, 4)) < [0.2, 0.9, 0.5, 1])
CENTRE = np.array([0, 1.0, 0, -2])
Z = np.c_[np.ones(len(X)), X - CENTRE]
DESIGNS = {
    "dense": lambda: Dense(X - CENTRE),
    "shifted": lambda: Dense(np.asfortranarray(X), CENTRE),
    "jax": lambda: Dense(jnp.array(X), jnp.array(CENTRE)),
    "narrow": lambda: Narrow(jnp.array(X), jnp.array(CENTRE)),
    "one vector": lambda: InPlace(jnp.array(X), jnp.array(CENTRE), alone=True),
    "near zero": lambda: InPlace(jnp.array(X), jnp.array(CENTRE), jnp.array(True)),
    "far from zero": lambda: InPlace(jnp.array(X), jnp.array(CENTRE), jnp.array(False)),
    "sparse": lambda: Sparse(csr_array(X), CENTRE),
    "coordinates": lambda: jax.device_put(Coordinates.from_csr(csr_array(X - CENTRE))),
}


@pytest.fixture(params=DESIGNS)
def design(request, monkeypatch):
    monkeypatch.setattr(machine, "GPU_BLOCK", 1000)  # two blocks, which overlap
    with jax.enable_x64(True):
        xp = np if request.param in ("dense", "shifted", "sparse") else jnp
        yield DESIGNS[request.param](), xp.asarray


@pytest.mark.parametrize("classes", [(), (3,)])
def test_products(design, classes):
    (design, array), rng = design, np.random.default_rng(1)
    theta, values = rng.random((*classes, 5)), rng.random((*classes, len(X)))
    assert_allclose(design.times(array(theta)), theta @ Z.T)
    assert_allclose(design.times_each(array(theta), array(-theta))[1], -theta @ Z.T)
    assert_allclose(design.project(array(values)), values @ Z)
    assert_allclose(design.squares(array(values)), values @ Z**2)
    assert_allclose(design.map(abs).project(array(values)), values @ abs(Z))


def test_matrices(design):
    (design, array), weights = design, np.arange(len(X)) % 3 * 1.0
    assert_allclose(design.dense(), Z)
    assert_allclose(design.gram(array(weights)), Z.T * weights @ Z)
    assert_allclose(design.gram(array(weights), float32=True), Z.T * weights @ Z, atol=1e-2)
    if not isinstance(design, Coordinates):  # which the solver never gets
        assert_allclose(design.column_max(), abs(Z[:, 1:]).max(axis=0))
        assert_allclose(design.take(np.array([3, 1])).dense(), Z[:, [0, 4, 2]])
        assert_allclose(design.medians(array(weights >= 0)), np.median(Z[:, 1:], axis=0))

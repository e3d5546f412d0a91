"""Each shape gets the route that suits it, and every route reaches the same optimum."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from oracles import assert_optimal
from scipy import sparse

import jaxlogit as jl
from jaxlogit._input import as_data
from jaxlogit._request import Settings, as_penalties, make_request
from jaxlogit._route import machine, place
from jaxlogit._route.plan import make_plan
from jaxlogit._route.route import Method, Place
from jaxlogit._run.concrete import where_data_lie


def request_for(X, n_classes=None, **penalties):
    data = as_data(X, np.broadcast_to(np.float32(0), X.shape[0]), n_classes=n_classes)
    return make_request(data, as_penalties(data, **penalties), Settings(n_classes=n_classes))


def zeros(n, d):
    return np.broadcast_to(np.float32(0), (n, d))


@pytest.mark.parametrize(
    ("X", "options", "method", "sampled"),
    [
        (zeros(1000, 10), {}, Method.NEWTON, False),
        (zeros(500_000, 100), {}, Method.FULL, True),
        (zeros(2000, 500), {"l1": 1.0}, Method.NEWTON, False),
        (zeros(2500, 500), {"l1": 1.0}, Method.FULL, False),
        (zeros(30_000, 128), {"l2": 1.0, "n_classes": 10}, Method.KRONECKER, False),
        (zeros(20_000, 10_000), {"l2": 1.0}, Method.DIAGONAL, False),
        (sparse.eye_array(5000, format="csr"), {"l2": 1.0}, Method.DIAGONAL, False),
        (zeros(9000, 3000), {"lower": 0.0}, Method.FULL, False),
    ],
)
def test_the_curvature_follows_the_shape(X, options, method, sampled):
    plan = where_data_lie(make_plan, *request_for(X, **options))
    assert (plan.method, plan.stride > 1) == (method, sampled)


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("method", [Method.NEWTON, Method.FULL, Method.DIAGONAL])
def test_a_forced_method_is_taken_and_reaches_the_optimum(force, method, n_classes):
    X, y, _ = jl.datasets.correlated(3000, 12, n_classes=n_classes)
    expected = jl.fit(X, y, l2=1.0, n_classes=n_classes)
    force(method=method)
    assert where_data_lie(make_plan, *request_for(X, n_classes, l2=1.0)).method is method
    fit = jl.fit(X, y, l2=1.0, n_classes=n_classes)
    assert fit.objective == pytest.approx(expected.objective, abs=1e-6)
    if n_classes is None:
        assert_optimal(fit, X, y, l2=1.0)


@pytest.mark.parametrize(
    ("n", "d", "n_classes", "expected"),
    [
        (10**4, 768, 10, Place.HOST),  # over before the program is compiled
        (10**7, 100, None, Place.HOST),  # over before the copy is made
        (10**6, 768, 1000, Place.COPY),
        (500_000, 4096, None, Place.COPY),
        (10**8, 768, 1000, Place.STREAM),
        (10**8, 768, 3, Place.HOST),  # each sweep is quicker than its transfer
    ],
)
def test_the_place_follows_the_work_and_the_room(monkeypatch, n, d, n_classes, expected):
    def choice(platform):
        memory = {"bytes_limit": 70e9, "bytes_in_use": 10e9}
        device = SimpleNamespace(platform=platform, memory_stats=lambda: memory)
        monkeypatch.setattr(machine, "default_device", lambda: device)
        return place.choose_place(*request_for(zeros(n, d), n_classes, l2=1.0))

    monkeypatch.setattr(place, "_cores", lambda: 16)
    assert choice("gpu") == (expected, 30e9) or choice("gpu") == (expected, 0) == (Place.HOST, 0)
    assert choice("cpu")[0] is Place.HOST


@pytest.mark.device
@pytest.mark.skipif(jax.default_backend() == "cpu", reason="a CPU reports no limit")
def test_an_array_takes_room_on_the_device():
    before = machine.free_bytes(machine.default_device())
    array = jax.numpy.ones(2**26).block_until_ready()
    assert before - machine.free_bytes(machine.default_device()) >= array.nbytes

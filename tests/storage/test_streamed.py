"""Host data that is large: memory maps, the routes to an accelerator, progress and Ctrl-C.

The routes run on the default device, so on a GPU if there is one.
"""

import signal
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import jaxlogit as jl
from jaxlogit._route import machine
from jaxlogit._route.route import Place, forced
from jaxlogit._storage import progress, streamed
from jaxlogit._storage.host import HostStorage
from jaxlogit._storage.protocol import Block
from jaxlogit._storage.streamed import StreamedStorage
from jaxlogit._storage.threads import host_threads

ROWS = 30_001
X, Y, _ = jl.datasets.correlated(ROWS, 40, 0.5)
X = X + 5


@pytest.fixture(params=[Place.COPY, Place.STREAM], ids=["copy", "stream"])
def routed_fit(request):
    return forced(place=request.param, room=2**21)(jl.fit)


def memory_map(folder, array):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


def count(block):
    return {"count": block.counted().sum(), "sum": block.weighted(block.x[:, 0]).sum()}


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float32, 1e-2), (np.float64, 1e-3)])
def test_routes_reach_the_optimum(routed_fit, tmp_path, dtype, accuracy):
    rows = {"weights": np.arange(ROWS) % 3, "offset": np.sin(np.arange(ROWS))}
    fit = routed_fit(memory_map(tmp_path, X.astype(dtype)), Y, **rows)
    exact = X.astype(dtype).astype(float)
    expected = jl.fit(exact, Y, **rows, tol=1e-8)
    se = np.sqrt(np.diag(np.linalg.inv(jl.analytic_hessian(expected.params, exact, Y, **rows))))
    assert type(fit.coef) is np.ndarray and fit.coef.dtype == dtype
    error = np.r_[fit.intercept - expected.intercept, fit.coef - expected.coef]
    assert np.abs(error / se).max() < accuracy


@pytest.mark.slow
def test_routes_fit_many_classes_on_integer_columns(routed_fit):
    x, y, _ = jl.datasets.correlated(ROWS, 40, 0.5, n_classes=4)
    x = np.asfortranarray(3 * x, np.int8)
    fit, expected = (run(x, y, n_classes=4, l2=1.0) for run in (routed_fit, jl.fit))
    np.testing.assert_allclose(fit.coef, expected.coef, atol=2e-5)


@pytest.mark.slow
def test_routes_report_failures(routed_fit):
    last_rows = np.arange(ROWS) >= ROWS - 3
    x, rows = X.astype(np.float32), {"weights": np.ones(ROWS), "offset": np.zeros(ROWS)}
    x[:, 7] = last_rows
    with pytest.raises(jl.SeparationError, match="column 7:"):
        routed_fit(x, Y | last_rows, **rows)
    x[:, 7] = x[:, 2]
    with pytest.warns(UserWarning, match="Aliased: column 7"):
        routed_fit(x, Y, **rows)
    x[-1, 7] = np.nan
    with pytest.raises(ValueError, match=r"X\[30000, 7\] is NaN"):
        routed_fit(x, Y, **rows)


def test_each_row_is_counted_once_and_only_the_room_is_kept():
    rows = StreamedStorage(HostStorage(Block(X, Y.astype(float))), 3 * 2**20, 2**20)
    for _ in range(2):
        totals = rows.reduce(count)
        assert totals["count"] == ROWS
        np.testing.assert_allclose(totals["sum"], X[:, 0].sum(), rtol=1e-12)
    assert 2 * 2**20 < sum(block.x.nbytes for block in rows._kept.values()) <= 3 * 2**20


def test_the_next_block_travels_while_this_one_is_reduced(monkeypatch):
    fetch, add_block = StreamedStorage._fetch, streamed.add_block
    fetched, overlapped = threading.Semaphore(0), []

    def noting_fetch(*args):
        fetched.release()
        return fetch(*args)

    def waiting_add(totals, *args):
        if totals is None:
            overlapped.extend(fetched.acquire(timeout=10) for _ in range(2))
        return add_block(totals, *args)

    monkeypatch.setattr(StreamedStorage, "_fetch", noting_fetch)
    monkeypatch.setattr(streamed, "add_block", waiting_add)
    StreamedStorage(HostStorage(Block(X, Y.astype(float))), 0, 2**20).reduce(count)
    assert overlapped == [True, True]


def test_a_memory_map_is_fitted_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "SAMPLE_BYTES", 2**22)
    x, y = memory_map(tmp_path, np.tile(X, (12, 1))), np.tile(Y, 12).astype(float)
    with threadpool_limits(2):
        tracemalloc.start()
        fit = jl.fit(x, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < x.nbytes / 5
    np.testing.assert_allclose(fit.coef, jl.fit(X, Y).coef, atol=5e-5)


@pytest.mark.parametrize("wrap", [lambda rows: rows, StreamedStorage], ids=["host", "streamed"])
@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(monkeypatch, capsys, wrap, terminal):
    monkeypatch.setattr(progress, "_LEAST_NUMBERS", 0)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    wrap(HostStorage(Block(X, Y.astype(float)))).reduce(count)
    shown = capsys.readouterr().err
    assert "Reading X" in shown and "/30.0k" in shown if terminal else shown == ""


def test_ctrl_c_stops_every_thread(request):
    # A process started in the background ignores SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def slow(block):
        begun.append(block)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.2)
        return {"count": np.ones(())}

    begun, n = [], 10**7  # a thousand blocks
    data = Block(np.broadcast_to(0.0, (n, 40)), np.broadcast_to(0.0, n))
    with pytest.raises(KeyboardInterrupt), threadpool_limits(2), host_threads() as threads:
        HostStorage(data, threads).reduce(slow)
    assert len(begun) <= 4


@pytest.mark.parametrize(
    ("d", "options", "message"),
    [
        (200_000, {}, r"320\.0 GB.*Pass l2 > 0"),
        (200_000, {"l2": 1.0, "n_classes": 10_000}, r"800 GB.*fewer columns or classes"),
    ],
)
def test_a_problem_too_large_is_refused_before_it_is_read(d, options, message):
    n = 10**6
    with pytest.raises(ValueError, match=message):
        jl.fit(np.broadcast_to(0.0, (n, d)), np.arange(n) % 2, **options)


def test_a_hessian_too_large_is_refused():
    params = jl.Params(np.zeros(200_000), 0.0)
    with pytest.raises(ValueError, match=r"320 GB.*jax\.jvp"):
        jl.analytic_hessian(params, np.zeros((2, 200_000)), [0, 1])

"""A fit uses the threads that BLAS may, and leaves BLAS as it found it."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from threadpoolctl import LibController, ThreadpoolController, threadpool_limits

import jaxlogit as jl
from jaxlogit._storage import blas
from jaxlogit._storage.protocol import Block
from jaxlogit._storage.threads import host_threads

BLAS = ThreadpoolController().select(user_api="blas")
needs_blas = pytest.mark.skipif(not len(BLAS), reason="threadpoolctl sees no BLAS")


def limits():
    return {library.num_threads for library in BLAS.lib_controllers}


class OpenFit:
    """A fit on a thread of its own, which runs until `end`."""

    def __init__(self, thread):
        self.thread, self.stack = thread, ExitStack()
        self.threads = self.run(self.stack.enter_context, host_threads())

    def run(self, function, *args):
        return self.thread.submit(function, *args).result()

    def end(self):
        self.run(self.stack.close)


@pytest.fixture
def two_threads():
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield first, second


@needs_blas
@pytest.mark.parametrize("limit", [1, 2])
def test_a_fit_respects_the_limit_and_restores_it(limit, monkeypatch):
    X, y, _ = jl.datasets.correlated(100_000, 4)
    seen, weighted = {}, Block.row_weights

    def spy(block):
        seen.setdefault(threading.get_ident(), set()).update(limits())
        return weighted(block)

    monkeypatch.setattr(Block, "row_weights", spy)
    with threadpool_limits(limit):
        jl.fit(X, y)
        assert limits() == {limit}
    assert list(seen.values()) == [{1}] * limit


@needs_blas
@pytest.mark.parametrize("step", [1, -1], ids=["overlapping", "nested"])
def test_the_last_fit_to_end_restores_the_limit(two_threads, step):
    with threadpool_limits(2):
        early, late = [OpenFit(thread) for thread in two_threads][::step]
        sizes = early.threads.size, late.threads.size
        early.end()
        meanwhile = late.run(limits)
        late.end()
        assert (sizes, meanwhile, limits()) == ((2, 2), {1}, {2})


@needs_blas
def test_a_fit_on_another_thread_does_not_keep_control_of_the_limit(two_threads):
    with threadpool_limits(2):
        OpenFit(two_threads[0]).end()
        with threadpool_limits(1):
            assert limits() == {1}


@needs_blas
def test_a_limit_that_is_set_during_a_fit_stands(two_threads):
    with threadpool_limits(3):
        with threadpool_limits(2):
            fit = OpenFit(two_threads[0])
        outer = limits()
        fit.end()
        assert limits() == outer


@needs_blas
def test_an_error_restores_the_limit():
    with threadpool_limits(2):
        with pytest.raises(KeyboardInterrupt), host_threads():
            raise KeyboardInterrupt
        assert limits() == {2}


class PerThreadBlas(LibController):
    """As MKL: each thread has its own limit, which starts at 4."""

    user_api = internal_api = "blas"
    _local = threading.local()

    def __init__(self):
        pass

    def get_num_threads(self):
        return getattr(self._local, "limit", 4)

    def set_num_threads(self, num_threads):
        self._local.limit = num_threads

    def get_version(self):
        return None


def test_a_limit_for_each_thread_is_set_and_restored_on_each(two_threads, monkeypatch):
    mkl, on_the_same_runtime = PerThreadBlas(), PerThreadBlas()
    monkeypatch.setattr(blas, "_libraries", lambda: [mkl, on_the_same_runtime])
    two_threads[1].submit(mkl.set_num_threads, 3).result()
    first, second = map(OpenFit, two_threads)
    assert (first.threads.size, second.threads.size) == (4, 3)
    assert first.run(first.threads.map, lambda _: mkl.num_threads, range(4)) == [1] * 4
    first.end()
    assert [fit.run(mkl.get_num_threads) for fit in (first, second)] == [4, 1]
    second.end()
    assert second.run(mkl.get_num_threads) == 3


@pytest.mark.parametrize(("asked", "size"), [("", 5), ("3", 3), ("2,1", 2), ("99", 5), ("0", 5)])
def test_with_no_blas_in_sight_the_affinity_and_environment_decide(monkeypatch, asked, size):
    monkeypatch.setattr(blas, "_libraries", list)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4, 6, 8}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    with host_threads() as threads:
        assert threads.size == size


FORK_DURING_A_FIT = """
import os, signal
from test_threads import *

threadpool_limits(2)
fit = OpenFit(ThreadPoolExecutor(1))
if not os.fork():
    signal.alarm(20)
    found = limits()
    own = OpenFit(ThreadPoolExecutor(1))
    own.end()
    print(found, own.threads.size, limits(), flush=True)
    os._exit(0)
os.wait()
fit.end()
print(limits())
"""


@needs_blas
@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_forked_during_a_fit_has_its_threads(monkeypatch):
    tests = Path(__file__).resolve().parent
    monkeypatch.setenv("PYTHONPATH", str(tests.parents[1]), prepend=os.pathsep)
    command = [sys.executable, "-c", FORK_DURING_A_FIT]
    done = subprocess.run(command, cwd=tests, capture_output=True, text=True, timeout=60)
    assert done.stdout.splitlines() == ["{2} 2 {2}", "{2}"], done.stderr

"""Two processes on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
import threading

import numpy as np
import process_worker
import pytest
from process_worker import HEARTBEAT_SECONDS, OWN_ROWS, X, Y

import jaxlogit as jl

PATIENCE_SECONDS = 150


@contextlib.contextmanager
def two_processes(task):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as stack:
        workers = []
        for rank in range(2):
            command = [sys.executable, process_worker.__file__, task, str(rank), str(port)]
            worker = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)  # JAX takes SIGTERM for a notice, and carries on
            watchdog = threading.Timer(PATIENCE_SECONDS, worker.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
        yield workers


@pytest.fixture(scope="module")
def results():
    with two_processes("compare") as workers:
        outputs = [worker.communicate()[0] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


@pytest.mark.slow
def test_fits_match_one_process(results):
    expected, rest = jl.fit(X, Y), OWN_ROWS[1]
    assert not Y[OWN_ROWS[0]].any()
    assert results[0]["coef"] == results[1]["coef"]
    for result in results:
        np.testing.assert_allclose(result["coef"], expected.coef, rtol=1e-8)
        np.testing.assert_allclose(result["loss"], expected.objective, rtol=1e-10)
        np.testing.assert_allclose(result["se"], jl.infer(expected, X, Y, cov="HC1").se, rtol=1e-8)
        np.testing.assert_allclose(
            result["batch"], [expected.coef, jl.fit(X, Y, l2=50.0).coef], atol=5e-5
        )
        np.testing.assert_allclose(result["trained"], expected.coef, atol=1e-4)
        np.testing.assert_allclose(
            result["one process weightless"], jl.fit(X[rest], Y[rest]).coef, rtol=1e-8
        )


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("separated", "SeparationError: The classes are separated by column"),
        ("NaN", "X[5, 0] is NaN"),
        ("short y", "y has shape (2300,)"),
        ("columns", "but process 1 has 2 columns"),
        ("label after sharding", "y[4603] is 2"),
    ],
)
def test_a_failure_on_one_process_is_raised_on_both(results, case, message):
    assert all(message in result[case] for result in results)


@pytest.mark.slow
def test_the_survivor_of_a_killed_process_ends_with_an_error():
    with two_processes("fit_forever") as (survivor, victim):
        assert "fitting\n" in victim.stdout
        victim.kill()
        assert survivor.wait(timeout=HEARTBEAT_SECONDS + 15) != 0

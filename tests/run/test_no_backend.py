"""A small fit on host data is NumPy's alone, so nothing that ails JAX's backend can touch it."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlogit as jl

SCRIPT = """
import os
import jax
import jaxlogit as jl

X, y, _ = jl.datasets.correlated(200, 3)
assert jl.fit(X, y).converged
"""
FORK = """
import signal
jax.numpy.ones(3).sum().block_until_ready()  # starts the threads that a child lacks
if os.fork() == 0:
    signal.alarm(30)
    os._exit(int(not jl.fit(X[:150], y[:150]).converged))
assert os.wait()[1] == 0
"""


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "more"), [("cuda", ""), ("cpu", FORK)], ids=["cuda", "fork"])
def test_a_small_fit_needs_no_backend(platform, more):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT + more],
        cwd=Path(jl.__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": platform},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_a_small_fit_moves_nothing_to_a_device():
    X, y, _ = jl.datasets.correlated(200, 3)
    with jax.transfer_guard("disallow"):
        assert jl.fit(X, y).converged


@pytest.mark.parametrize(("n", "n_classes"), [(500, 10**6), (500, 5000), (10**5, 10**5)])
def test_too_many_classes_are_refused(n, n_classes):
    with pytest.raises(ValueError, match=rf"{n_classes:,} classes; the limit is .*{n:,} rows"):
        jl.fit(np.ones((n, 2)), np.arange(n) % 3, n_classes=n_classes, l2=1.0)

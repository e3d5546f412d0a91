import contextlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxlogit._route.route import forced

# Test workers share one GPU, so none may reserve most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# For the sharding tests, which use jax.devices("cpu") whatever the default device is.
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("../shared is absent")
    return path


@pytest.fixture
def force():
    """`force(place=..., method=..., chunk=...)` sets the route for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **choices: stack.enter_context(forced(**choices))


@pytest.fixture(params=["float32", "float64"])
def jax_dtype(request):
    """Run a test in each of JAX's two precision modes."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)

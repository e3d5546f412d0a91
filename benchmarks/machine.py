"""The hardware and the versions behind a run."""

import importlib.metadata
import platform
import re
from pathlib import Path

import jax
import threadpoolctl

_PACKAGES = ("jax", "numpy", "scipy", "optax", "scikit-learn", "statsmodels", "torch")


def describe() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    blas = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    pools = {f"{pool['internal_api']}, {pool['num_threads']} threads" for pool in blas}
    found = {package.name: package.version for package in importlib.metadata.distributions()}
    versions = [f"{name} {found[name]}" for name in _PACKAGES if name in found]
    return {
        "CPU": f"{model[1] if model else platform.machine()} ({'; '.join(sorted(pools))})",
        "JAX device": jax.devices()[0].device_kind,
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }

"""Measurements that need a process of their own: first calls, compilations and peak memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxlogit as jl
from benchmarks.timing import once

CHECKOUT = Path(__file__).parents[1]


def measure(work: str, X: np.ndarray, y: np.ndarray, *arguments: int) -> dict[str, Any]:
    """Run one of this module's functions on X and y in a new process, on the CPU.

    Returns `answer`, `seconds`, `compilations`, and, in bytes, `peak` and `extra` memory.
    """
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "X.npy", X)
        np.save(Path(folder) / "y.npy", y)
        done = subprocess.run(
            [sys.executable, "-m", __name__, work, folder, *map(str, arguments)],
            cwd=CHECKOUT,
            env={**os.environ, "JAX_PLATFORMS": "cpu"},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout)


def fit(X, y):
    return jl.fit(X, y, l2=1.0).params


def fit_row_counts(X, y, counts):
    return [fit(X[:n], y[:n]) for n in np.linspace(len(y) // 10, len(y), counts, dtype=int)][-1]


def bootstrap(X, y, draws):
    fits = jl.bootstrap(jax.random.key(0), X, y, draws=draws, l2=1.0).fits
    return fits.coef[:4], fits.intercept[:4]


def _memory(field: str) -> int:
    # Linux only. getrusage would not do: a child inherits its parent's peak.
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _main(work: str, folder: str, *arguments: str) -> None:
    X, y = np.load(Path(folder) / "X.npy"), np.load(Path(folder) / "y.npy")
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    before = _memory("VmRSS")
    answer, seconds = once(lambda: globals()[work](X, y, *map(int, arguments)))
    peak = _memory("VmHWM")
    report = {
        "answer": [np.asarray(part).tolist() for part in answer],
        "seconds": seconds,
        "compilations": sum(name.endswith("backend_compile_duration") for name in events),
        "peak": peak,
        "extra": peak - before,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    _main(*sys.argv[1:])

"""Fit a matrix on disk, and report the memory and the reads that it took. Linux only.

python -m benchmarks.memory_map [--gigabytes 8] [--folder DIR]
"""

import argparse
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import jaxlogit as jl
from benchmarks import machine
from jaxlogit._storage.host import HostStorage

COLUMNS = 100
MOST_GIGABYTES, MOST_READS = 1.5, 8
_CHUNK_ROWS = 100_000


def write_data(path: Path, n: int) -> np.ndarray:
    """Write X, with correlated columns, and return y. The file is left out of the page cache."""
    params = jl.datasets.correlated(1, COLUMNS).params
    rng, y = np.random.default_rng(0), np.empty(n, bool)
    with path.open("wb") as file:
        for start in range(0, n, _CHUNK_ROWS):
            x = jl.datasets.correlated(min(_CHUNK_ROWS, n - start), COLUMNS, seed=1 + start).X
            y[start : start + len(x)] = (
                rng.logistic(size=len(x)) < x @ params.coef + params.intercept
            )
            x.tofile(file)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return y


@contextmanager
def watching_memory() -> Iterator[list[int]]:
    """The bytes of this process that no file backs, every 5 ms."""
    sizes, done = [], threading.Event()

    def watch() -> None:
        while not sizes or not done.wait(0.005):
            status = Path("/proc/self/status").read_text()
            sizes.append(1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1]))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


@contextmanager
def counting_reads(X: np.ndarray) -> Iterator[list[float]]:
    """The share of X in each pass. A sample counts 64 kB a row, for the disk's read-ahead."""
    reads, reduce, sample = [], HostStorage.reduce, HostStorage.sample

    def counted_reduce(rows, *args, **options):
        if rows.data.x is X:
            reads.append(1.0)
        return reduce(rows, *args, **options)

    def counted_sample(rows, stride):
        if rows.data.x is X and stride > 1:
            reads.append(min(1.0, 2**16 / (stride * X[0].nbytes)))
        return sample(rows, stride)

    with mock.patch.multiple(HostStorage, reduce=counted_reduce, sample=counted_sample):
        yield reads


def distance_to_optimum(fit: jl.Fit, X: np.ndarray, y: np.ndarray) -> float:
    """The largest entry of a plain NumPy Newton step, in standard errors."""
    gradient, hessian = 0, 0
    for start in range(0, len(y), _CHUNK_ROWS):
        x, labels = X[start : start + _CHUNK_ROWS], y[start : start + _CHUNK_ROWS]
        z = np.column_stack([np.ones(len(x)), x])
        p = 1 / (1 + np.exp(-z @ np.r_[fit.intercept, fit.coef]))
        gradient = gradient + (p - labels) @ z
        hessian = hessian + (z.T * (p * (1 - p))) @ z
    covariance = np.linalg.inv(hessian)
    return float(np.max(np.abs(covariance @ gradient) / np.sqrt(np.diag(covariance))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8.0)
    parser.add_argument("--folder", default=tempfile.gettempdir(), help="on a disk, not in memory")
    options = parser.parse_args()
    if (free := shutil.disk_usage(options.folder).free / 1e9) < 1.1 * options.gigabytes:
        parser.error(f"{options.folder} has only {free:.1f} GB free; pass another --folder")

    n = int(options.gigabytes * 1e9) // (8 * COLUMNS)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "X.f64")
        y = write_data(path, n)
        X = np.memmap(path, np.float64, "r", shape=(n, COLUMNS))
        with watching_memory() as sizes, counting_reads(X) as reads:
            start = time.perf_counter()
            fit = jl.fit(X, y)
            seconds = time.perf_counter() - start
        distance = distance_to_optimum(fit, X, y)

    peak = max(sizes) / 1e9
    print(*(f"{name}: {value}" for name, value in machine.describe().items()), sep="\n")
    print(f"X: {n:,} x {COLUMNS} float64, {X.nbytes / 1e9:.2f} GB")
    print(f"fit: {seconds:.1f} s from a cold cache, {distance:.1e} standard errors off the optimum")
    print(f"memory besides the page cache: {peak:.2f} GB (target {MOST_GIGABYTES})")
    print(f"reads of X: {sum(reads):.1f} (target {MOST_READS})")
    return int(not (peak < MOST_GIGABYTES and 0 < sum(reads) <= MOST_READS and distance < 1e-3))


if __name__ == "__main__":
    raise SystemExit(main())

"""What a fit costs besides its time: reads of X, and memory. Linux only."""

import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxlogit as jl
from benchmarks import timing
from benchmarks.cases.batches import bootstrap_counts
from benchmarks.cases.fits import correlated, size
from benchmarks.race import GAP
from benchmarks.registry import case
from benchmarks.results import OURS, Result, Row
from benchmarks.yardstick import Problem, Yardstick


def _anonymous_bytes() -> int:
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _watched(call: Callable[[], Any]) -> tuple[Any, int]:
    """The answer, and the most that memory grew by, besides the page cache, seen every 2 ms."""
    sizes, done = [_anonymous_bytes()], threading.Event()

    def watch():
        while not done.wait(0.002):
            sizes.append(_anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    try:
        return call(), max(*sizes, _anonymous_bytes()) - sizes[0]
    finally:
        done.set()


def _judged(title: str, problems: Problem | list[Problem], answer: Any) -> Result:
    gap = Yardstick(problems, answer).gap(answer)
    return Result(title, [Row(OURS, error=gap)], accurate=gap <= GAP)


@case("costs", "reads")
def reads(scale):
    X, y = correlated(*scale.shape(1_000_000, 100))
    answer, extra = _watched(lambda: jl.fit(X, y, l2=1.0).params)
    ratio = timing.median(lambda: jl.fit(X, y, l2=1.0)) / timing.median(lambda: X @ answer.coef)
    result = _judged(size(X), Problem(X, y), answer).limit("time over one `X @ v`", ratio, 10)
    yield result.limit("extra memory", extra / X.nbytes, 0.25, " of X")


@case("costs", "bootstrap-memory")
def bootstrap_memory(scale):
    (X, y), draws = correlated(*scale.shape(100_000, 20)), scale.count(10_000)
    answer, extra = _watched(
        lambda: jl.bootstrap(jax.random.key(0), X, y, draws=draws, l2=1.0).fits.params
    )
    problems = [Problem(X, y, weights=weights) for weights in bootstrap_counts(4, len(y))]
    result = _judged(f"{draws:,} bootstrap draws of {size(X)}", problems, answer)
    yield result.limit("extra memory", extra / 1e9, 2, " GB")


@case("costs", "memory-map")
def memory_map(scale):
    """It writes 8 GB to the temporary folder."""
    (rows, d), blocks, rng = scale.shape(100_000, 100), 100, np.random.default_rng(0)
    coef, intercept = jl.datasets.correlated(1, d).params
    with tempfile.NamedTemporaryFile() as file:
        labels = []
        for seed in range(blocks):
            block = jl.datasets.correlated(rows, d, seed=1 + seed).X
            labels.append(rng.logistic(size=rows) < block @ coef + intercept)
            file.write(block.data)
        file.flush()
        y = np.concatenate(labels).astype(float)
        X = np.memmap(file.name, float, "r", shape=(len(y), d))
        answer, extra = _watched(lambda: jl.fit(X, y, l2=1.0).params)
        result = _judged(f"a memory map of {X.nbytes / 1e9:.2g} GB", Problem(X, y), answer)
    yield result.limit("extra memory, besides the page cache", extra / 1e9, 1.5, " GB")

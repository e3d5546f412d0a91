"""Fit random hard problems on every route, and check each against an exact solver."""

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from .judge import Outcome
from .routes import ROUTES, Result, prepare, run


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--fits", type=int, default=1000, help="seeds of the most frequent route")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    options = parser.parse_args(argv)
    if options.fits < 1 or options.jobs < 1 or options.start < 0:
        parser.error("--fits and --jobs must be at least 1, and --start at least 0")

    least = min(ROUTES[route].every for route in options.routes)
    tasks = [
        (route, options.start + index)
        for route in options.routes
        for index in range(-(-options.fits * least // ROUTES[route].every))
    ]
    results, start = [], time.perf_counter()
    with contextlib.suppress(KeyboardInterrupt):  # then report on what is done
        for batch in _run_all(tasks, options.jobs):
            results += batch
            for result in batch:
                if result.verdict.failed or result.verdict.outcome is Outcome.NO_VERDICT:
                    print(result, flush=True)
        tasks = []
    print(summary(results))
    print(f"\n{len(results)} fits in {time.perf_counter() - start:.0f} s")
    return int(bool(tasks) or any(result.verdict.failed for result in results))


def _run_all(tasks: list[tuple[str, int]], jobs: int) -> Iterator[list[Result]]:
    threads = max((os.cpu_count() or 1) // jobs, 1)
    if jobs == 1:
        yield from (run(*task) for task in tasks)
        return
    context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
    with ProcessPoolExecutor(jobs, context, prepare, (threads,)) as pool:
        yield from pool.map(run, *zip(*tasks, strict=True))


def summary(results: list[Result]) -> str:
    lines = [
        f"\n{'route':<10}" + "".join(f"{outcome:>17}" for outcome in Outcome) + "  worst right"
    ]
    for route in dict.fromkeys(result.route for result in results):
        verdicts = [result.verdict for result in results if result.route == route]
        counts = Counter(verdict.outcome for verdict in verdicts)
        errors = (v.error for v in verdicts if v.outcome is Outcome.RIGHT)
        cells = "".join(f"{counts[outcome]:>17}" for outcome in Outcome)
        lines.append(f"{route:<10}{cells}{max(errors, default=0):>13.2g}")
    calls = {(result.route, result.seed): result for result in results}
    slowest = sorted(calls.values(), key=lambda result: -result.seconds)[:10]
    return "\n".join([*lines, "\nSlowest calls, with any compiling:", *map(repr, slowest)])


if __name__ == "__main__":
    prepare(None)
    sys.exit(main())

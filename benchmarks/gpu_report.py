"""Run everything that needs a GPU within a budget, and write one file.

`python -m benchmarks --render FILE` makes the table from it.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from benchmarks import processes, report, runner
from benchmarks.registry import CASES
from benchmarks.results import Result

CHECKS = ("tests", "differential")
CHECKS_SHARE = 0.35  # of the budget, when there are benchmarks too
TRACED_ROUTES = ("jit", "jit-x64", "vmap", "train")
_LOG_CHARACTERS = 30_000
_PYTEST = ("-v", "--tb=short", "--continue-on-collection-errors")


def main(argv: Sequence[str] | None = None) -> int:
    started, parser = time.perf_counter(), _parser()
    options = parser.parse_args(argv)
    parts = options.parts or [*CHECKS, "gpu"]
    checks = [name for name in CHECKS if name in parts]
    cases = runner.select(parser, [part for part in parts if part not in CHECKS])
    run = runner.start(options.scale)
    if jax.default_backend() == "cpu" and options.scale == 1:
        parser.error("JAX finds no GPU. To rehearse on the CPU, pass --scale 0.001")
    run.save(options.json)

    def left():
        return max(started + 60 * options.minutes - time.perf_counter(), 0)

    # The checks mostly compile, so they share the machine. Nothing runs beside a benchmark.
    limit = max(left() * (CHECKS_SHARE if cases else 1) - processes.GRACE_SECONDS, 0)
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda name: _check(name, options, limit), checks):
            runner.record(run, result, options.json)
    for done, name in enumerate(cases):
        fair_share = left() / (len(cases) - done)
        runner.run_case(run, name, min(2 * fair_share, left(), options.limit), options.json)
    print(f"\n{report.verdicts(run)}\n\nWrote {options.json}")
    return int(run.failed)


def _check(name: str, options: argparse.Namespace, limit: float) -> Result:
    workers, fits = str(options.jobs), str(max(round(options.fits * options.scale), 1))
    arguments = {
        "tests": ["pytest", "-m", "device", "-n", workers, *_PYTEST, *options.tests],
        "differential": [
            *("tests.differential", "--fits", fits, "--jobs", workers),
            *("--routes", *options.routes),
        ],
    }[name]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        status = processes.run(["-m", *arguments], limit, log)
        log.seek(0)
        text = log.read()[-_LOG_CHARACTERS:]
    failure = {0: "", None: f"stopped after {limit:.0f} s"}.get(status, f"exit status {status}")
    return Result(name, failure=failure, log=text, case=name, group="checks")


def _parser() -> argparse.ArgumentParser:
    cases = ", ".join(name for name, case in CASES.items() if case.group == "gpu")
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    add, jobs = parser.add_argument, min(max((os.cpu_count() or 1) // 2, 1), 8)
    add("parts", nargs="*", help=f"tests, differential, gpu (by default all three), or: {cases}")
    add("--json", type=Path, default=Path("gpu-report.json"), metavar="FILE")
    add("--minutes", type=runner.positive, default=7.0, help="the budget for everything (7)")
    add("--limit", type=runner.positive, default=150.0, help="the most seconds for a case (150)")
    add("--scale", type=runner.positive, default=1.0, help="0.001 for a rehearsal on the CPU")
    add("--jobs", type=int, default=jobs, help="processes for each of the two checks")
    add("--tests", nargs="+", default=[], metavar="PATH", help="where to look for `device` tests")
    add("--fits", type=int, default=20, help="seeds of the differential tester's first route (20)")
    add("--routes", nargs="+", default=TRACED_ROUTES, help="the differential tester's routes")
    return parser


if __name__ == "__main__":
    sys.exit(main())

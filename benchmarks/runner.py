"""What the two commands share: choosing cases, and running each in a process of its own."""

import argparse
import functools
import os
import time
from collections.abc import Sequence
from pathlib import Path

import benchmarks.cases  # noqa: F401 (registers the cases)
from benchmarks import machine, processes, report
from benchmarks.registry import CASES, Scale
from benchmarks.results import Result, Run


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def select(parser: argparse.ArgumentParser, words: Sequence[str]) -> list[str]:
    known = {*CASES, *(case.group for case in CASES.values())}
    if unknown := [word for word in words if word not in known]:
        parser.error(f"no case or group is called {', '.join(unknown)}; --help lists them")
    chosen = (name for word in words for name, case in CASES.items() if word in (name, case.group))
    return list(dict.fromkeys(chosen))


def start(scale: float) -> Run:
    # Every process, and PyTorch, needs a share of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    run = Run(machine.describe(), scale)
    print(report.heading(run), flush=True)
    return run


def run_case(run: Run, name: str, limit: float, path: Path | None) -> None:
    """Add a case's results to the run, or else its failure."""
    case, started = CASES[name], time.perf_counter()
    try:
        results = processes.within(limit, functools.partial(case.run, Scale(run.scale)))
    except (RuntimeError, TimeoutError) as error:  # the other cases are still worth their time
        results = [Result(name, failure=str(error))]
    for result in results:
        result.case, result.group = name, case.group
        record(run, result, path)
    print(f"[{name} took {time.perf_counter() - started:.0f} s]", flush=True)


def record(run: Run, result: Result, path: Path | None) -> None:
    run.results.append(result)
    print(f"\n{report.details(result)}", flush=True)
    if path:
        run.save(path)

"""Time jaxlogit beside its peers, with the accuracy that each time bought."""

import argparse
import dataclasses
import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

import benchmarks.cases  # noqa: F401 (registers the cases)
from benchmarks import machine, report
from benchmarks.registry import CASES, Scale
from benchmarks.report import Run
from benchmarks.results import Result


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a case raised an error. A missed target is a result, not an error."""
    parser = _parser()
    options = parser.parse_args(argv)
    known = {*CASES, *(case.group for case in CASES.values())}
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no case or group is called {', '.join(unknown)}; --help lists them")
    if not options.scale > 0:
        parser.error("--scale must be above 0")

    if options.render:
        runs = load(options.render)
        print("\n\n".join(report.markdown(run, full=options.details) for run in runs))
    else:
        runs = [run_cases(select(options.names), options.scale, options.json)]
    if options.chart:
        report.chart(runs, options.chart)
    return int(any(result.failure for run in runs for result in run.results))


def _parser() -> argparse.ArgumentParser:
    groups: dict[str, list[str]] = {}
    for name, case in CASES.items():
        groups.setdefault(case.group, []).append(name)
    listing = " ".join(f"Group {group}: {', '.join(names)}." for group, names in groups.items())
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=listing)
    add = parser.add_argument
    add("names", nargs="*", help="cases or groups; by default all, with `gpu` only on a GPU")
    add("--json", type=Path, metavar="FILE", help="save the results here, after each one")
    add("--scale", type=float, default=1.0, help="shrink the problems: 0.01 for a quick look")
    add("--chart", type=Path, metavar="FILE", help="draw the speed ratios (.png or .svg)")
    add("--render", type=Path, nargs="+", metavar="FILE", help="print saved results as Markdown")
    add("--details", action="store_true", help="with --render, show every contender")
    return parser


def select(names: Sequence[str]) -> list[str]:
    if not names:
        on_cpu = jax.default_backend() == "cpu"
        return [name for name, case in CASES.items() if not (on_cpu and case.group == "gpu")]
    chosen = (name for word in names for name, case in CASES.items() if word in (name, case.group))
    return list(dict.fromkeys(chosen))


def run_cases(names: Sequence[str], scale: float, path: Path | None) -> Run:
    run = Run(machine.describe(), scale, [])
    print(report.heading(run), flush=True)
    for name in names:
        start = time.perf_counter()
        for result in _results(name, Scale(scale)):
            run.results.append(dataclasses.replace(result, case=name, group=CASES[name].group))
            print(f"\n{report.details(run.results[-1])}", flush=True)
            if path:
                saved = run._replace(results=[dataclasses.asdict(each) for each in run.results])
                path.write_text(json.dumps(saved._asdict(), indent=1))
        print(f"[{name} took {time.perf_counter() - start:.0f} s]", file=sys.stderr, flush=True)
        gc.collect()
    print(f"\n{report.summary(run.results)}")
    return run


def _results(name: str, scale: Scale) -> Iterator[Result]:
    try:
        yield from CASES[name].run(scale)
    except Exception as error:  # the other cases are still worth their time
        traceback.print_exc()
        yield Result(name, failure=repr(error)[:300])


def load(paths: Sequence[Path]) -> list[Run]:
    """Files from one machine and scale merge, and a later file's cases replace an earlier one's."""
    merged: dict[str, tuple[dict, dict]] = {}
    for path in paths:
        saved = json.loads(path.read_text())
        _, cases = merged.setdefault(json.dumps([saved["machine"], saved["scale"]]), (saved, {}))
        results = [Result.from_json(result) for result in saved["results"]]
        cases.update({r.case: [same for same in results if same.case == r.case] for r in results})
    return [
        Run(saved["machine"], saved["scale"], [r for results in cases.values() for r in results])
        for saved, cases in merged.values()
    ]


if __name__ == "__main__":
    # PyTorch and the fresh processes need a share of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sys.exit(main())

"""Time jaxlogit beside its peers, with the accuracy that each time bought."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report, results, runner
from benchmarks.registry import CASES

BY_NAME_ONLY = ("costs", "gpu")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.render:
        runs = results.load(options.render)
        print("\n\n".join(report.markdown(run, full=options.details) for run in runs))
    else:
        usual = [name for name, case in CASES.items() if case.group not in BY_NAME_ONLY]
        names = runner.select(parser, options.names or usual)
        runs = [run := runner.start(options.scale)]
        for name in names:
            runner.run_case(run, name, options.limit, options.json)
        print(f"\n{report.verdicts(run)}")
    if options.chart:
        report.chart(runs, options.chart)
    return int(any(run.failed for run in runs))


def _parser() -> argparse.ArgumentParser:
    groups: dict[str, list[str]] = {}
    for name, case in CASES.items():
        groups.setdefault(case.group, []).append(name)
    listing = " ".join(f"Group {group}: {', '.join(names)}." for group, names in groups.items())
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=listing)
    add = parser.add_argument
    add("names", nargs="*", help=f"cases or groups (all but {' and '.join(BY_NAME_ONLY)})")
    add("--json", type=Path, metavar="FILE", help="save the results here, after each one")
    add("--scale", type=runner.positive, default=1.0, help="0.01 shrinks the problems for a look")
    add("--limit", type=runner.positive, default=600.0, help="seconds for each case (600)")
    add("--chart", type=Path, metavar="FILE", help="draw the speed ratios (.png or .svg)")
    add("--render", type=Path, nargs="+", metavar="FILE", help="print saved results as Markdown")
    add("--details", action="store_true", help="with --render, add every contender and target")
    return parser


if __name__ == "__main__":
    sys.exit(main())

"""Compile each program for an H100, and hold it to its limits. Nothing runs on a GPU.

The table for docs/benchmarks.md goes to stdout; progress and broken limits go to stderr.
"""

import argparse
import json
import math
import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from h100 import Compiled, compile_for_h100
from hlo import Module, Op
from precision import rounded_products
from programs import PROGRAMS, Program
from traffic import Traffic

ROOT = Path(__file__).resolve().parents[2]
MOST_BLOCKS = 64  # of one pass; the CPU's plan has thousands


class Report(NamedTuple):
    program: Program
    reads: int
    writes: int
    far_reads: int  # the same, if some column lies far from 0
    far_writes: int
    temporaries: float
    rounded: int
    faults: dict[str, str]  # by the limit that is broken


def examine(program: Program, compiled: Compiled) -> Report:
    module, size = Module(compiled.hlo), math.prod(program.shape)
    faults, counts = {}, {}

    def fault(limit: str, message: str, culprits: Iterable[Op] = ()) -> None:
        lines = dict.fromkeys(f"\n    {_describe(module, op)}" for op in culprits)
        faults[limit] = message + "".join(lines)

    for far, prefix in (False, ""), (True, "far_"):
        traffic = Traffic(module, size, far)
        steps = traffic.steps() if program.loops else [traffic.whole()]
        if not any(steps):
            fault("step", "no step that reads X was found, so nothing was counted")
        for kind in "reads", "writes":
            limit = getattr(program, kind) + far * program.far_copies
            totals = [sum(getattr(kernel, kind) for kernel in step) for step in steps]
            counts[prefix + kind] = most = max(totals, default=0)
            if most > limit and kind not in faults:
                over = (step for step, total in zip(steps, totals, strict=True) if total > limit)
                culprits = [kernel.op for step in over for kernel in step if getattr(kernel, kind)]
                fault(kind, f"{prefix}{kind} in a step: {most}; the limit is {limit}", culprits)

    if crowded := [kernel for step in steps for kernel in step if kernel.launches > MOST_BLOCKS]:
        message = f"a pass takes {crowded[0].launches:,} blocks: is this the CPU's plan?"
        fault("blocks", message, [kernel.op for kernel in crowded])

    temporaries = compiled.temporary_bytes / (4 * size)
    if temporaries > program.temporaries:
        message = f"temporaries of {temporaries:.2f} X; the limit is {program.temporaries} X"
        alone = list(traffic.large_writes(program.temporaries))
        fault("memory", message, alone or traffic.large_writes(program.temporaries / 3))

    if rounded := rounded_products(module):
        fault("precision", "products are rounded to TF32, or below", rounded)
    return Report(program, **counts, temporaries=temporaries, rounded=len(rounded), faults=faults)


def table(reports: Iterable[Report]) -> str:
    lines = [
        "| program | X | counted over | reads of X | writes of X's size | temporaries / X "
        "| TF32 products |",
        "|---|---|---|--:|--:|--:|--:|",
    ]
    for program, reads, writes, far_reads, far_writes, temporaries, rounded, _ in reports:
        shape = " x ".join(f"{length:,}" for length in program.shape)
        span = "a step" if program.loops else "the call"
        pairs = (reads, far_reads), (writes, far_writes)
        passes = [near if near == far else f"{near} ({far})" for near, far in pairs]
        cells = (program.name, shape, span, *passes, f"{temporaries:.2f}", rounded)
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def _describe(module: Module, op: Op) -> str:
    """Under `custom_vmap` JAX keeps only the outer lines, so the operation's path is given too."""
    stack = next(filter(None, map(module.stack, op.inside())), [])
    ours = [(Path(file), line) for file, line in stack if Path(file).is_relative_to(ROOT)]
    source = " < ".join(f"{file.relative_to(ROOT)}:{line}" for file, line in ours[:3])
    arrays = op.shape if len(op.shape) < 80 else f"{op.shape[:77]}..."
    path = "/".join((op.find(r'op_name="([^"]*)"') or "added by XLA").split("/")[-5:])
    return f"{op.name.rstrip('.0123456789')} {arrays} ({path}) {source}"


def _compiled(program: Program, dump: Path | None, load: Path | None) -> Compiled:
    if load:
        memory = json.loads((load / f"{program.name}.json").read_text())
        return Compiled((load / f"{program.name}.hlo").read_text(), memory["temporary_bytes"])
    compiled = compile_for_h100(program.function, *program.args)
    if dump:
        dump.mkdir(parents=True, exist_ok=True)
        (dump / f"{program.name}.hlo").write_text(compiled.hlo)
        memory = {"temporary_bytes": compiled.temporary_bytes}
        (dump / f"{program.name}.json").write_text(json.dumps(memory))
    return compiled


def main(arguments: list[str] | None = None) -> int:
    programs = {program.name: program for program in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(programs), help="by default, all")
    saved = parser.add_mutually_exclusive_group()
    saved.add_argument("--dump", type=Path, metavar="FOLDER", help="keep the HLO here")
    saved.add_argument("--load", type=Path, metavar="FOLDER", help="read a dump; compile nothing")
    options = parser.parse_args(arguments)

    reports, failed = [], []
    for name in options.names or programs:
        start, program = time.process_time(), programs[name]
        try:
            reports.append(examine(program, _compiled(program, options.dump, options.load)))
            faults = list(reports[-1].faults.values())
        except Exception:  # the other programs are still worth their figures
            faults = [traceback.format_exc()]
        verdict = f"{name}: {'FAILED' if faults else 'ok'} ({time.process_time() - start:.0f} s)"
        print(verdict, *faults, sep="\n  ", file=sys.stderr)
        if faults:
            failed.append(name)
    print(table(reports), flush=True)
    if failed:
        print(f"FAILED: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Which kernels of a program pass over X, and which of them make one step.

A pass reads or writes at least half as many numbers as X has, at once or in a loop over blocks.
So a copy of X counts as X does, whatever its layout or dtype, and a sample does not.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hlo import Computation, Module, Op

_VIEWS = {"bitcast", "get-tuple-element", "tuple", "parameter", "constant", "opt-barrier"}
_CONTROL = {"while", "conditional", "call"}
_SLICES = {"slice", "dynamic-slice", "gather"}


class Kernel(NamedTuple):
    op: Op
    reads: int
    writes: int
    launches: int  # one for each block


class Traffic:
    """Of a conditional it counts the dearest branch. One for columns far from 0 needs `far`."""

    def __init__(self, module: Module, x_size: int, far: bool):
        self.entry, self.x_size, self.far = module.entry, x_size, far

    def whole(self) -> list[Kernel]:
        """The passes of the program, with each loop but those over blocks taken once."""
        return self._kernels(self.entry)

    def steps(self) -> list[list[Kernel]]:
        """The passes in one turn of each main loop: an innermost one that reads X twice or more.

        So a round that renews the curvature is no step, and a line search is part of its step.
        """
        return list(self._steps(self.entry, 2)) or list(self._steps(self.entry, 1))

    def large_writes(self, share: float) -> Iterator[Op]:
        """The kernels, anywhere, that write an array of over `share` of X's bytes."""
        for op in _launched(self.entry):
            if any(size * _width(dtype) > share * 4 * self.x_size for dtype, size in _written(op)):
                yield op

    def _steps(self, computation: Computation, least: int) -> Iterator[list[Kernel]]:
        for op in computation.ops:
            if op.code not in _CONTROL:
                continue
            inner = [step for callee in op.callees for step in self._steps(callee, least)]
            yield from inner
            if op.code == "while" and not inner and self._blocks(op) == 1:
                step = [kernel for callee in op.callees for kernel in self._kernels(callee)]
                if sum(kernel.reads for kernel in step) >= least and not _is_diagnosis(step):
                    yield step

    def _kernels(self, computation: Computation, repeats: int = 1) -> list[Kernel]:
        found = []
        for op in computation.ops:
            if op.code in _CONTROL:
                taken = (c for c in op.callees if self.far or not _is_far_branch(op, c))
                parts = [self._kernels(callee, repeats * self._blocks(op)) for callee in taken]
                for part in [max(parts, key=passes)] if op.code == "conditional" else parts:
                    found += part
            elif op.code not in _VIEWS:
                reads = sum(self._passes(size * repeats) for size in _read(op))
                writes = sum(self._passes(size * repeats) for _, size in _written(op))
                if reads or writes:
                    found.append(Kernel(op, reads, writes, repeats))
        return found

    def _passes(self, numbers: int) -> int:
        return int(numbers / self.x_size + 0.5)

    def _blocks(self, op: Op) -> int:
        """The turns of a loop that takes X a block at a time; 1 for anything else."""
        turns = int(op.find(r'"known_trip_count":\{"n":"(\d+)"') or 1)
        slices = (part for part in op.inside() if part.code == "dynamic-slice")
        covers = turns > 1 and any(
            self._passes(part.operands[0].size) and self._passes(turns * part.size) == 1
            for part in slices
        )
        return turns if covers else 1


def passes(kernels: list[Kernel]) -> int:
    return sum(kernel.reads + kernel.writes for kernel in kernels)


def _launched(computation: Computation) -> Iterator[Op]:
    for op in computation.ops:
        if op.code in _CONTROL:
            for callee in op.callees:
                yield from _launched(callee)
        elif op.code not in _VIEWS:
            yield op


def _is_far_branch(op: Op, callee: Computation) -> bool:
    """Where `InPlace` finds that several vectors need X centred, and copies it block by block."""
    loops = (inner for inner in callee.ops if inner.code == "while")
    return op.code == "conditional" and any("far_from_zero" in loop.attributes for loop in loops)


def _is_diagnosis(step: list[Kernel]) -> bool:
    """A failed fit is examined by exact Newton steps in float64, whose passes have no limit."""
    ops = (op for kernel in step for op in kernel.op.inside())
    return any(dtype == "f64" and size > 1 for op in ops for dtype, size in op.arrays)


def _width(dtype: str) -> int:
    return int("".join(filter(str.isdigit, dtype)) or 8) // 8


@functools.cache
def _read(kernel: Op) -> list[int]:
    """The numbers that a kernel reads of each buffer."""
    if kernel.code == "fusion":
        (fused,) = kernel.callees
        needed = _needed(fused.ops)
        sizes = [needed[fused.parameter(index)] for index in range(len(kernel.operands))]
    else:
        needed = _needed([*kernel.operands, kernel])
        sizes = [needed[operand] for operand in kernel.operands]
    buffers: Counter[Op] = Counter()
    for operand, size in zip(kernel.operands, sizes, strict=True):
        while operand.code == "bitcast":
            (operand,) = operand.operands
        buffers[operand] = max(buffers[operand], size)
    return list(buffers.values())


def _needed(ops: list[Op]) -> Counter[Op]:
    """How many of each operation's numbers are used: a fused slice spares the rest."""
    needed: Counter[Op] = Counter({ops[-1]: ops[-1].size})
    for op in reversed(ops):
        needed[op] = min(needed[op], op.size)
        for index, operand in enumerate(op.operands):
            if op.code == "dynamic-update-slice" and index == 0:
                continue  # in place
            in_step = operand.size == op.size and op.code not in ("dot", "tuple")
            sliced = op.code in _SLICES and index == 0
            needed[operand] += needed[op] if in_step or sliced else operand.size
    return needed


def _written(kernel: Op) -> list[tuple[str, int]]:
    root = kernel.callees[0].root if kernel.code == "fusion" else kernel
    arrays = []
    for result in root.operands if root.code == "tuple" else [root]:
        while result.code == "bitcast":
            (result,) = result.operands
        arrays += (result.operands[1] if result.code == "dynamic-update-slice" else result).arrays
    return arrays

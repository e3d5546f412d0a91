"""Read the text of an optimised HLO module."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

_ARRAY = re.compile(r"\b([a-z]+\d*\w*)\[([\d,]*)\]")
_COMPUTATION = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_OPERATION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")
_CALLEES = re.compile(r"\b(?:calls|body|condition|to_apply|\w+_computations?)=(%[^,]+|\{.*?\})")
_NAME = re.compile(r"%([\w.-]+)")
_TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    shape: str
    code: str
    arguments: str
    attributes: str
    operands: tuple["Op", ...]
    callees: tuple["Computation", ...]

    @functools.cached_property
    def arrays(self) -> list[tuple[str, int]]:
        """The dtype and the count of numbers of each array in the result."""
        found = _ARRAY.findall(self.shape)
        return [(dtype, math.prod(map(int, re.findall(r"\d+", dims)))) for dtype, dims in found]

    @property
    def size(self) -> int:
        return max((size for _, size in self.arrays), default=0)

    def find(self, pattern: str) -> str | None:
        match = re.search(pattern, self.attributes)
        return match and match[1]

    def inside(self) -> Iterator["Op"]:
        """This operation, and all that it calls."""
        yield self
        for callee in self.callees:
            for op in callee.ops:
                yield from op.inside()


@dataclass(frozen=True, eq=False)
class Computation:
    ops: list[Op]  # operands come before their users
    root: Op

    def parameter(self, index: int) -> Op:
        return next(op for op in self.ops if (op.code, op.arguments) == ("parameter", str(index)))


class Module:
    entry: Computation

    def __init__(self, text: str):
        self._tables: dict[str, dict[int, str]] = {name: {} for name in _TABLES}
        computations: dict[str, Computation] = {}
        table, header, ops, root = None, None, {}, None
        for line in text.splitlines():
            if header is None:
                if line in _TABLES:
                    table = self._tables[line]
                elif table is not None and line[:1].isdigit():
                    key, value = line.split(" ", 1)
                    table[int(key)] = value
                else:
                    header, ops = _COMPUTATION.match(line), {}
            elif line == "}":
                computations[header[2]] = Computation(list(ops.values()), root)
                if header[1]:
                    self.entry = computations[header[2]]
                header = None
            elif match := _OPERATION.match(line):
                is_root, name, shape, code, arguments, attributes = match.groups("")
                operands = tuple(ops[name] for name in _NAME.findall(arguments))
                called = _NAME.findall(" ".join(_CALLEES.findall(attributes)))
                callees = tuple(computations[name] for name in called)
                ops[name] = Op(name, shape, code, arguments, attributes, operands, callees)
                root = ops[name] if is_root else root
            elif line.strip():
                raise ValueError(f"Cannot read this line of HLO: {line[:200]}")

    def stack(self, op: Op) -> list[tuple[str, int]]:
        """The files and lines that made `op`, innermost first."""
        frames, frame = [], int(op.find(r"stack_frame_id=(\d+)") or 0)
        while frame:
            location, parent = _numbers(self._tables["StackFrames"][frame])
            file, _, line, *_ = _numbers(self._tables["FileLocations"][location])
            frames.append((self._tables["FileNames"][file].strip('"'), line))
            frame = parent - 1  # XLA prints the parent's number plus one
        return frames


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"=(\d+)", text)]

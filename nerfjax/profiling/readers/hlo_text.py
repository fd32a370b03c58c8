"""Parses a compiled XLA program, as `compiled.as_text()` prints it."""

import dataclasses
import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nerfjax.profiling.readers.source import Source, own_frame, short_path
from nerfjax.runtime.errors import InputError

TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")

_COMPUTATION = re.compile(r"(ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%([\w.-]+) = (.*?) ([\w-]+)\((.*?)\)(.*)")
_CALLEES = re.compile(r"(?:calls|condition|body|to_apply|\w+_computations?)=(%[\w.-]+|\{[^}]*\})")


class Array(NamedTuple):
    dtype: str
    sides: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.sides)}"

    @property
    def elements(self) -> int:
        return math.prod(self.sides)

    @property
    def size(self) -> int:
        """In bytes."""
        bits = re.search(r"\d+", self.dtype)
        return self.elements * (int(bits[0]) if bits else 8 * (self.dtype == "pred")) // 8


class Instruction(NamedTuple):
    """`arrays` is its result, with any tuple flattened. `attributes` is the text after its operands."""

    name: str
    opcode: str
    arrays: tuple[Array, ...]
    operands: list[str]
    callees: list[str]
    op_name: str
    source: Source | None
    attributes: str
    is_root: bool

    @property
    def elements(self) -> int:
        return max((array.elements for array in self.arrays), default=0)

    def find(self, pattern: str) -> str | None:
        """The first group of the first match among its attributes."""
        match = re.search(pattern, self.attributes)
        return match[1] if match else None


@dataclasses.dataclass(frozen=True)
class Module:
    """Each computation's instructions are in the order that they run."""

    name: str
    header: str
    entry: str
    computations: dict[str, list[Instruction]]
    files: list[str]

    @functools.cached_property
    def instructions(self) -> dict[str, Instruction]:
        return {instruction.name: instruction for body in self.computations.values() for instruction in body}

    def inside(self, instruction: Instruction) -> Iterator[Instruction]:
        """What a fusion computes, through any fusions within it. Anything else is its own inside."""
        if instruction.opcode != "fusion":
            yield instruction
            return
        for inner in self.computations[instruction.callees[0]]:
            yield from self.inside(inner)


def parse_module(text: str) -> Module:
    lines = text.splitlines()
    frames = _Frames(lines)
    computations: dict[str, list[Instruction]] = defaultdict(list)
    current, entry = "", None
    for line in lines:
        if match := _INSTRUCTION.match(line):
            computations[current].append(_instruction(match, frames))
        elif match := _COMPUTATION.match(line):
            current = match[2]
            entry = current if match[1] else entry
    name = re.match(r"HloModule ([\w.-]+)", text)
    if name is None or entry is None or not any(instruction.is_root for instruction in computations[entry]):
        raise InputError("not a whole HLO module. Save `compiled.as_text()` there, or remove the file.")
    return Module(name[1], lines[0], entry, computations, frames.files)


class _Frames:
    """The tables at a module's top, which hold the Python stack of each instruction."""

    def __init__(self, lines: list[str]) -> None:
        tables: dict[str, list[str]] = defaultdict(list)
        for line in lines:
            if line in TABLES:
                rows = tables[line]
            elif tables and line[:1].isdigit():
                rows.append(line.partition(" ")[2])
        self.files = [short_path(_unescaped(name[1:-1])) for name in tables["FileNames"]]
        functions = [_unescaped(name[1:-1]).replace(".<locals>", "") for name in tables["FunctionNames"]]
        places, self._frames = ([list(map(int, re.findall(r"=(\d+)", row))) for row in tables[x]] for x in TABLES[2:])
        self._places = [Source(self.files[file - 1], line, functions[name - 1]) for file, name, line, *_ in places]
        self.source = functools.cache(self._source)

    def _source(self, frame: int) -> Source | None:
        stack = []
        while 0 < frame <= len(self._frames):
            place, parent = self._frames[frame - 1]
            stack.append(self._places[place - 1])
            frame = min(parent - self._frames[0][1], frame - 1)  # The first has no parent, however that is printed.
        return own_frame(stack)


def _instruction(match: re.Match[str], frames: _Frames) -> Instruction:
    root, name, shape, opcode, operands, attributes = match.groups()
    op_name = re.search(r'op_name="((?:[^"\\]|\\.)*)"', attributes)
    frame = re.search(r"stack_frame_id=(\d+)", attributes)
    return Instruction(
        name,
        "fusion" if opcode == "fusion-start" else opcode,  # One that may overlap its neighbours.
        tuple(Array(x, tuple(map(int, re.findall(r"\d+", sides)))) for x, sides in re.findall(r"(\w+)\[(.*?)]", shape)),
        operands=re.findall(r"%([\w.-]+)", operands),
        callees=re.findall(r"%([\w.-]+)", " ".join(_CALLEES.findall(attributes))),
        op_name=_unescaped(op_name[1]) if op_name else "",
        source=frames.source(int(frame[1])) if frame else None,
        attributes=f"number={operands}{attributes}" if opcode == "parameter" else attributes,
        is_root=bool(root),
    )


def _unescaped(text: str) -> str:
    """XLA escapes strings as C does, with each byte beyond ASCII in octal."""
    return text.encode().decode("unicode_escape").encode("latin-1", "replace").decode(errors="replace")

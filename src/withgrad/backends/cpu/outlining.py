"""Cuts a long LLVM function into pieces, each a function of its own.

LLVM's scheduler and register allocator take quadratic time in the length of a function, so pieces
of bounded length make compile time linear. A value or a stack cell that several pieces use lives in
one frame, whose address each piece is given. A piece returns the number of its way out.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from typing import NamedTuple

# In instructions. A loop's body is left whole for longer, as calls would slow every iteration.
LONGEST_WHOLE, LONGEST_WHOLE_IN_LOOP, PIECE_LENGTH = 2000, 3000, 500
_KERNEL_LENGTH = 40
_LOOP_SHARE = 0.3  # how much an inner loop counts, as its separate blocks trouble LLVM less
_COPIED_BYTES = 128  # a piece works on its own copy of a cell this small, to keep it in registers
KERNEL_CALL = " alwaysinline"  # ends each call of a kernel

_NAME = re.compile(r"(?<!label )%[\w.]+")
_DEFINITION = re.compile(r"^(%[\w.]+) = (.*)$", re.M)
_LABEL, _JUMP = re.compile(r"^([\w.]+):$", re.M), re.compile(r"label %([\w.]+)")
_TYPE = re.compile(r"(?<![%@\w.])(?:<(\d+) x )?(double|float|ptr|i\d+)\b>?")


class Sequence(list["Lines"]):
    """Code that may be cut between any two of its items. `depth` counts the loops around it."""

    def __init__(self, depth: int) -> None:
        self.depth = depth

    def next_item(self) -> Lines:
        self.append([])
        return self[-1]

    @functools.cached_property
    def texts(self) -> list[str]:
        """Of each item that has code, once all are written."""
        return list(filter(None, map(_text, self)))


Lines = list["str | Lines | Sequence"]


class Cell(NamedTuple):
    """Stack memory, made inside `depth` loops. No address within it outlasts a statement."""

    kind: str
    length: int
    align: int | None
    depth: int

    @property
    def size(self) -> int:
        return self.length * _size_of(self.kind)

    @property
    def instruction(self) -> str:
        return f"alloca [{self.length} x {self.kind}]" + f", align {self.align}" * bool(self.align)


class _Piece(NamedTuple):
    text: str
    depth: int


def _size_of(kind: str) -> int:
    ((lanes, scalar),) = _TYPE.findall(kind)
    size = {"double": 8, "float": 4, "ptr": 8}.get(scalar) or -(-int(scalar[1:]) // 8)
    return size << (int(lanes or 1) - 1).bit_length()


def _type_of(instruction: str) -> str:
    """The type of an instruction's result."""
    opcode = instruction.partition(" ")[0]
    if opcode in ("getelementptr", "alloca"):
        return "ptr"
    types = list(_TYPE.finditer(instruction))
    if opcode in ("icmp", "fcmp"):
        return types[0][0].replace(types[0][2], "i1")
    if opcode == "extractelement":
        return types[0][2]
    if opcode == "shufflevector":
        return f"<{[found[1] for found in types if found[1]][-1]} x {types[0][2]}>"
    if opcode == "extractvalue":
        return types[int(instruction.rpartition(" ")[2])][0]
    if opcode == "select":
        return next((found for found in types if found[2] != "i1"), types[0])[0]
    return types[-1 if opcode == "atomicrmw" or " to " in instruction else 0][0]


def _text(lines: Lines | Sequence) -> str:
    if isinstance(lines, Sequence):
        return "\n".join(lines.texts)
    return "\n".join(filter(None, [x if isinstance(x, str) else _text(x) for x in lines]))


def _length(text: str) -> int:
    return text.count("\n") + 1 + _KERNEL_LENGTH * text.count(KERNEL_CALL)


def _has_loop(text: str) -> bool:
    return " = phi " in text


def _cut(lines: Lines) -> list[str | _Piece]:
    """The code in order, with a piece for each stretch that is to move out."""
    parts: list[str | _Piece] = []
    for line in lines:
        if isinstance(line, str):
            parts.append(line)
        else:
            parts += _cut_sequence(line) if isinstance(line, Sequence) else _cut(line)
    return parts


def _cut_sequence(statements: Sequence) -> list[str | _Piece]:
    texts = statements.texts
    longest = LONGEST_WHOLE_IN_LOOP if statements.depth else LONGEST_WHOLE
    if sum([_length(text) * (_LOOP_SHARE if _has_loop(text) else 1) for text in texts]) <= longest:
        return list(texts)
    parts: list[str | _Piece] = []
    stretch: list[str] = []
    length = 0

    def end_piece() -> None:
        nonlocal length
        if stretch:
            parts.append(_Piece("\n".join(stretch), statements.depth))
        stretch.clear()
        length = 0

    for statement in filter(None, statements):
        inner = _cut(statement)
        if any(isinstance(part, _Piece) for part in inner):
            end_piece()
            parts += inner
            continue
        text = "\n".join(map(str, inner))
        if not _has_loop(text):  # outside short loops, more copies would only crowd the cache
            text = text.replace(KERNEL_CALL, " noinline")
        if length + _length(text) > PIECE_LENGTH:
            end_piece()
        stretch.append(text)
        length += _length(text)
    end_piece()
    return parts


def outline(symbol: str, header: str, lines: Lines, cells: dict[str, Cell]) -> dict[str, str]:
    """The body of a function, and of each piece cut from it, by header."""
    parts = _cut(lines)
    if not any(isinstance(part, _Piece) for part in parts):
        stack = [f"{name} = {cell.instruction}" for name, cell in cells.items()]
        return {header: "\n".join([*stack, *map(str, parts)])}
    return _Outliner(header, parts, cells).functions("@" + symbol.lstrip("@"))


class _Outliner:
    """Calls what is left of the function, around its pieces, the trunk."""

    def __init__(self, header: str, parts: list[str | _Piece], cells: dict[str, Cell]) -> None:
        self.header, self.parts, self.cells = header, parts, cells
        self.pieces = [part for part in parts if isinstance(part, _Piece)]
        trunk = "\n".join([part for part in parts if isinstance(part, str)])
        self.parameters = {
            name: kind for kind, name in re.findall(r"[(,] ?(\w+)[\w ]* (%[\w.]+)", header)
        }
        self.instructions: dict[str, str] = {}
        self.users: dict[str, list[int]] = defaultdict(list)  # pieces by number, the trunk as -1
        for number, text in enumerate([trunk, *[piece.text for piece in self.pieces]], -1):
            self.instructions.update(_DEFINITION.findall(text))
            for name in dict.fromkeys(_NAME.findall(text)):
                self.users[name].append(number)
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, users in self.users.items():
            if name in cells:
                # A cell made outside a loop has to last from one call of a piece to the next.
                lasts = users[-1] >= 0 and self.pieces[users[-1]].depth > cells[name].depth
                if len(users) > 1 or lasts:
                    self.place(name, cells[name].size)
            elif len(users) + (name in self.parameters and users[0] >= 0) > 1:
                self.place(name, _size_of(self.type_of(name)))

    def place(self, name: str, size: int) -> None:
        alignment = min(1 << (max(size, 8) - 1).bit_length(), 64)
        self.offsets[name] = self.size + -self.size % alignment
        self.size = self.offsets[name] + size

    def type_of(self, name: str) -> str:
        return self.parameters.get(name) or _type_of(self.instructions[name])

    def address(self, name: str, suffix: str = ".at") -> str:
        return f"{name}{suffix} = getelementptr i8, ptr %wg.frame, i64 {self.offsets[name]}"

    def save(self, name: str) -> str:
        return f"{self.address(name)}\nstore {self.type_of(name)} {name}, ptr {name}.at, align 8"

    def fetch(self, name: str) -> str:
        return f"{self.address(name)}\n{name} = load {self.type_of(name)}, ptr {name}.at, align 8"

    def saving(self, text: str) -> str:
        """The text, with each value that is used elsewhere saved as soon as it is made."""
        return _DEFINITION.sub(
            lambda line: line[0] + ("\n" + self.save(line[1]) if line[1] in self.offsets else ""),
            text,
        )

    def functions(self, symbol: str) -> dict[str, str]:
        found: dict[str, str] = {}
        trunk = [f"%wg.frame = alloca [{self.size} x i8], align 64"]
        for name, cell in self.cells.items():
            if self.users[name][:1] == [-1]:
                shared = name in self.offsets
                trunk.append(self.address(name, "") if shared else f"{name} = {cell.instruction}")
        trunk += [self.save(name) for name in self.parameters if name in self.offsets]
        for part in self.parts:
            if isinstance(part, str):
                trunk.append(self.saving(part))
                continue
            number = len(found)
            exits = sorted(set(_JUMP.findall(part.text)).difference(_LABEL.findall(part.text)))
            callee, after = f"{symbol}.piece{number}(ptr %wg.frame)", f"wg.after{number}"
            found[f"internal i32 {callee} noinline"] = self.body(part.text, exits)
            ways = " ".join(f"i32 {k}, label %{label}" for k, label in enumerate(exits, 1))
            trunk.append(f"%{after}.way = call i32 {callee}")
            trunk.append(f"switch i32 %{after}.way, label %{after} [{ways}]\n{after}:")
            made = [name for name, _ in _DEFINITION.findall(part.text)]
            trunk += [self.fetch(name) for name in made if self.users[name][0] == -1]
        return found | {self.header: "\n".join(trunk)}

    def body(self, text: str, exits: list[str]) -> str:
        start, end, made = [], [], dict(_DEFINITION.findall(text))
        for name in dict.fromkeys(_NAME.findall(text)):
            cell = self.cells.get(name)
            if cell is None:
                if name in self.offsets and name not in made:
                    start.append(self.fetch(name))
            elif name not in self.offsets:
                start.append(f"{name} = {cell.instruction}")
            elif cell.size > _COPIED_BYTES:
                start.append(self.address(name, ""))
            else:
                copy = (
                    f"call void @llvm.memcpy.p0.p0.i64(ptr {{}}, ptr {{}}, i64 {cell.size}, i1 0)"
                )
                start += [f"{name} = {cell.instruction}", self.address(name)]
                start.append(copy.format(name, name + ".at"))
                end.append(copy.format(name + ".at", name))
        labels = ["wg.onward", *exits]
        ways = ", ".join(f"[{k}, %{label}]" for k, label in enumerate(labels))
        leaving = [f"{label}:\nbr label %wg.return" for label in labels]
        ending = ["wg.return:", f"%wg.way = phi i32 {ways}", *end, "ret i32 %wg.way"]
        return "\n".join([*start, self.saving(text), "br label %wg.onward", *leaving, *ending])

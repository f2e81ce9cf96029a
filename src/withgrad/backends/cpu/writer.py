"""Writes LLVM functions as text, which is many times faster than building them as objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from withgrad.backends.cpu.outlining import Cell, Lines, Sequence, outline
from withgrad.ir.nodes import BOOL, FLOAT, FLOAT32, INT, type_of

SCALARS = {FLOAT: "double", FLOAT32: "float", INT: "i64", BOOL: "i1"}
REALS = {"double": 8, "float": 4}  # with their sizes in bytes
_SUFFIXES = {"double": "f64", "float": "f32", "ptr": "p0"}
T = TypeVar("T")
RARELY = ", !prof !0"
METADATA = '!0 = !{!"branch_weights", i32 1, i32 100000}'


class Val(NamedTuple):
    """An LLVM value across the lanes of a SIMD loop.

    It is a vector, or one scalar for all lanes, or, with a `step`, the first of evenly spaced
    integers.
    """

    text: str
    scalar: str
    vector: bool = False
    step: Any = None  # a uniform Val
    number: Any = None  # its value, if constant

    @property
    def varies(self) -> bool:
        return self.vector or self.step is not None


def constant(value: Any) -> Val:
    kind = type_of(value)
    text = (
        f"0x{struct.unpack('Q', struct.pack('d', value))[0]:016X}" if kind is FLOAT else str(value)
    )
    return Val(text.lower() if kind is BOOL else text, SCALARS[kind], number=value)


def single(value: Val) -> Val:
    """A constant float as a float32, and any other value as it is."""
    if value.scalar != "double" or value.number is None:
        return value
    with np.errstate(over="ignore"):
        return constant(float(np.float32(value.number)))._replace(scalar="float")


class Module:
    def __init__(self) -> None:
        self.parts: dict[str, str] = {}  # by symbol, so that each is declared or defined once

    def text(self) -> str:
        return "\n".join([*self.parts.values(), METADATA])

    def string(self, symbol: str, text: str) -> str:
        self.declare(f'@{symbol} = private constant [{len(text) + 1} x i8] c"{text}\\00"')
        return f"@{symbol}"

    def declare(self, line: str) -> None:
        self.parts.setdefault(line[line.index("@") :].partition("(")[0].partition(" ")[0], line)


class Writer:
    """One function. `lanes` and `mask` describe the SIMD loop being written, if any."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: Lines = []
        self.cells: dict[str, Cell] = {}
        self.depth = 0  # of loops
        self.names = itertools.count()
        self.comparisons: dict[str, tuple[str, Val, Val]] = {}
        self.lanes = 1
        self.mask: Val | None = None
        self.is_terse = False  # a gather or scatter is one instruction, and not some for each lane

    def define(self, symbol: str, header: str) -> None:
        self.module.parts[symbol] = "\n".join(
            f'define {start} nounwind "min-legal-vector-width"="2048" {{\nentry:\n{body}\n}}'
            for start, body in outline(symbol, header, self.lines, self.cells).items()
        )

    def do(self, text: str) -> None:
        self.lines.append(text)

    def let(self, text: str) -> str:
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name} = {text}")
        return name

    def stack(self, kind: str, count: int = 1, align: int | None = None) -> str:
        name = f"%s{next(self.names)}"
        self.cells[name] = Cell(kind, count, align, self.depth)
        return name

    def placeholder(self) -> Lines:
        """A spot to come back to with `at`."""
        spot: Lines = []
        self.lines.append(spot)
        return spot

    def apart(self, items: Iterable[T]) -> Iterator[T]:
        """Gives each item in turn. A long function may be cut between the code for any two."""
        sequence = self.sequence()
        for item in items:
            with self.at(sequence.next_item()):
                yield item

    def sequence(self) -> Sequence:
        """A spot to come back to for several items, between which the function may be cut."""
        sequence = Sequence(self.depth)
        self.lines.append(sequence)
        return sequence

    @contextmanager
    def at(self, spot: Lines) -> Iterator[None]:
        lines, self.lines = self.lines, spot
        yield
        self.lines = lines

    # Control flow

    def label(self) -> str:
        return f"b{next(self.names)}"

    def start(self, label: str, falls_in: bool = True) -> None:
        self.do(f"br label %{label}\n{label}:" if falls_in else f"{label}:")

    def branch(self, condition: str, yes: str, no: str, hint: str = "") -> None:
        self.do(f"br i1 {condition}, label %{yes}, label %{no}{hint}")

    @contextmanager
    def when(self, condition: str, hint: str = "") -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.branch(condition, inside, after, hint)
        self.start(inside, False)
        yield
        self.start(after)

    def leave_if(self, condition: str, target: str, hint: str = "") -> None:
        rest = self.label()
        self.branch(condition, target, rest, hint)
        self.start(rest, False)

    @contextmanager
    def counting(self, count: Val | None, step: int = 1) -> Iterator[tuple[Val, str]]:
        """A loop from 0 up to `count`; gives its index and the label after it."""
        entry, head, latch, after = self.label(), self.label(), self.label(), self.label()
        self.start(entry)
        if count is None:
            self.start(head)
        else:
            self.branch(self.let(f"icmp sgt i64 {count.text}, 0"), head, after)
            self.start(head, False)
        index = self.let(f"phi i64 [0, %{entry}], [%{latch}.next, %{latch}]")
        self.depth += 1
        yield Val(index, "i64"), after
        self.depth -= 1
        self.start(latch)
        self.do(f"%{latch}.next = add nuw nsw i64 {index}, {step}")
        more = "true" if count is None else self.let(f"icmp slt i64 %{latch}.next, {count.text}")
        self.branch(more, head, after)
        self.start(after, False)

    # Values

    def wide(self, scalar: str, lanes: int | None = None) -> str:
        lanes = lanes or self.lanes
        return scalar if lanes == 1 else f"<{lanes} x {scalar}>"

    def type(self, value: Val) -> str:
        return self.wide(value.scalar) if value.vector else value.scalar

    def typed(self, value: Val) -> str:
        return f"{self.type(value)} {value.text}"

    def spread(self, value: Val) -> Val:
        """The value as a vector."""
        if value.vector or self.lanes == 1:
            return value
        scalar, wide = value.scalar, self.wide(value.scalar)
        if value.number is not None:
            text = f"splat ({scalar} {value.text})"
        else:
            first = self.let(f"insertelement {wide} poison, {scalar} {value.text}, i32 0")
            text = self.let(
                f"shufflevector {wide} {first}, {wide} poison, {self.wide('i32')} zeroinitializer"
            )
        if value.step is not None:
            ramp = ", ".join(f"i64 {lane}" for lane in range(self.lanes))
            steps = self.let(f"mul {wide} {self.spread(value.step).text}, <{ramp}>")
            text = self.let(f"add {wide} {text}, {steps}")
        return Val(text, scalar, True)

    def alike(self, *values: Val) -> list[Val]:
        """The values, all as vectors if any of them varies. Constants follow a float32."""
        if any([value.scalar == "float" for value in values]):
            values = tuple(map(single, values))
        return [self.spread(v) for v in values] if any(v.varies for v in values) else list(values)

    def binary(self, instruction: str, a: Val, b: Val) -> Val:
        a, b = self.alike(a, b)
        scalar = "i1" if "cmp" in instruction else a.scalar
        text = self.let(f"{instruction} {self.typed(a)}, {b.text}")
        if instruction.startswith("fcmp"):
            self.comparisons[text] = (instruction, a, b)
        return Val(text, scalar, a.vector)

    def select(self, condition: Val, a: Val, b: Val) -> Val:
        condition, a, b = self.alike(condition, a, b)
        if a.scalar in REALS and not a.vector:
            return self._select_without_branch(condition, a, b)
        text = self.let(f"select {self.typed(condition)}, {self.typed(a)}, {self.typed(b)}")
        return Val(text, a.scalar, a.vector)

    def _select_without_branch(self, condition: Val, a: Val, b: Val) -> Val:
        """x86 branches on a scalar choice of floats, and data defeats its predictor."""
        lanes, self.lanes = self.lanes, 2
        if condition.text in self.comparisons:  # repeated, so that it stays in a vector register
            instruction, *operands = self.comparisons[condition.text]
            condition = self.binary(instruction, *map(self.spread, operands))
        both = self.select(*map(self.spread, (condition, a, b)))
        chosen = self.lane(self.intrinsic("arithmetic.fence", both), 0)
        self.lanes = lanes
        return chosen

    def cast(self, instruction: str, value: Val, scalar: str) -> Val:
        (value,) = self.alike(value)
        result = Val("", scalar, value.vector)
        return result._replace(
            text=self.let(f"{instruction} {self.typed(value)} to {self.type(result)}")
        )

    def suffix(self, scalar: str, vector: bool) -> str:
        return (f"v{self.lanes}" if vector else "") + _SUFFIXES.get(scalar, scalar)

    def call(self, result: str, symbol: str, *args: str) -> str:
        """Calls an external function, declaring it from its typed arguments."""
        kinds = [a[: a.index(">") + 1] if a[0] == "<" else a.partition(" ")[0] for a in args]
        self.module.declare(f"declare {result} @{symbol}({', '.join(kinds)})")
        text = f"call {result} @{symbol}({', '.join(args)})"
        return self.let(text) if result != "void" else self.do(text) or ""  # type: ignore[func-returns-value]

    def clear(self, pointer: str, size: str) -> None:
        arguments = (f"ptr {pointer}", "i8 0", f"i64 {size}", "i1 false")
        self.call("void", "llvm.memset.p0.i64", *arguments)

    def intrinsic(self, name: str, *values: Val) -> Val:
        args = self.alike(*values)
        symbol = f"llvm.{name}.{self.suffix(args[0].scalar, args[0].vector)}"
        text = self.call(self.type(args[0]), symbol, *map(self.typed, args))
        return Val(text, args[0].scalar, args[0].vector)

    def lane(self, value: Val, position: Any) -> Val:
        if not value.varies:
            return value
        value = self.spread(value)
        return Val(self.let(f"extractelement {self.typed(value)}, i64 {position}"), value.scalar)

    def bits(self, mask: Val) -> str:
        return self.let(f"bitcast {self.typed(mask)} to i{self.lanes}")

    def any(self, mask: Val) -> str:
        return self.let(f"icmp ne i{self.lanes} {self.bits(mask)}, 0") if mask.vector else mask.text

    def masked(self, condition: Val) -> Val:
        """The lanes that are running and meet a condition."""
        return condition if self.mask is None else self.binary("and", self.mask, condition)

    # Integer arithmetic that keeps evenly spaced lanes recognisable

    def add(self, a: Val, b: Val, sign: int = 1) -> Val:
        if b.number == 0:
            return a
        if a.number is not None and b.number is not None and abs(a.number) + abs(b.number) < 2**63:
            return constant(a.number + sign * b.number)
        if a.number == 0 and sign == 1:
            return b
        instruction = "add" if sign == 1 else "sub"
        if a.vector or b.vector or not (a.varies or b.varies):
            return self.binary(instruction, a, b)
        step = self.add(a.step or constant(0), b.step or constant(0), sign)
        first = self.let(f"{instruction} i64 {a.text}, {b.text}")
        return Val(first, "i64", step=None if step.number == 0 else step)

    def multiply(self, a: Val, b: Val) -> Val:
        if a.number == 1 or b.number == 1:
            return b if a.number == 1 else a
        if a.number is not None and b.number is not None and abs(a.number * b.number) < 2**63:
            return constant(a.number * b.number)
        if b.varies:
            a, b = b, a
        if a.step is None or b.varies:
            return self.binary("mul", a, b)
        return Val(self.let(f"mul i64 {a.text}, {b.text}"), "i64", step=self.multiply(a.step, b))

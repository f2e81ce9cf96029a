"""Arithmetic on any number of lanes that writes itself down as LLVM IR text."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A type of float, and the integer of its size."""

    real: str
    integer: str
    mantissa_bits: int
    bias: int
    letter: str  # for `struct`

    @property
    def bits(self) -> int:
        return 8 * struct.calcsize(self.letter)

    def bits_of(self, number: float) -> int:
        return int.from_bytes(struct.pack("<" + self.letter, number), "little", signed=True)

    def spelled(self, number: float) -> str:
        """LLVM spells a constant of either size as the double that equals it."""
        (rounded,) = struct.unpack(self.letter, struct.pack(self.letter, number))
        return f"0x{DOUBLE.bits_of(rounded) % 2**64:016X}"


DOUBLE, SINGLE = Format("double", "i64", 52, 1023, "d"), Format("float", "i32", 23, 127, "f")


class Body:
    """The instructions of one kernel, and the declarations that they need."""

    def __init__(self, lanes: int, format: Format) -> None:
        self.lanes, self.format = lanes, format
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def emit(self, element: str, instruction: str) -> Lanes:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return Lanes(self, element, name)

    def operand(self, value: Operand, element: str | None = None) -> Lanes:
        if isinstance(value, Lanes):
            return value
        element = element or self.format.real
        text = self.format.spelled(value) if element == self.format.real else str(value)
        return Lanes(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def call(self, intrinsic: str, *arguments: Operand) -> Lanes:
        real = self.type_of(self.format.real)
        suffix = f"v{self.lanes}" * (self.lanes > 1) + f"f{self.format.bits}"
        callee = f"{real} @llvm.{intrinsic}.{suffix}"
        self.declarations.add(f"declare {callee}({', '.join([real] * len(arguments))})")
        listed = ", ".join(self.operand(argument).typed for argument in arguments)
        return self.emit(self.format.real, f"call {callee}({listed})")


@dataclass(frozen=True)
class Lanes:
    """Lanes of floats, integers or `i1`. Each operator appends an instruction to the body."""

    body: Body
    element: str
    text: str

    @property
    def typed(self) -> str:
        return f"{self.body.type_of(self.element)} {self.text}"

    @property
    def is_real(self) -> bool:
        return self.element == self.body.format.real

    def _binary(self, opcode: str, other: Operand, result: str | None = None) -> Lanes:
        right = self.body.operand(other, self.element)
        return self.body.emit(result or self.element, f"{opcode} {self.typed}, {right.text}")

    def __add__(self, other: Operand) -> Lanes:
        return self._binary("fadd" if self.is_real else "add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self._binary("fsub" if self.is_real else "sub", other)

    def __mul__(self, other: Operand) -> Lanes:
        return self._binary("fmul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self._binary("fdiv", other)

    def __and__(self, other: Operand) -> Lanes:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Lanes:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Lanes:
        return self._binary("xor", other)

    def __lshift__(self, count: int) -> Lanes:
        return self._binary("shl", count)

    def __rshift__(self, count: int) -> Lanes:
        return self._binary("lshr", count)

    def __neg__(self) -> Lanes:
        return self.body.emit(self.element, f"fneg {self.typed}")

    def __abs__(self) -> Lanes:
        return self.body.call("fabs", self)

    def compare(self, predicate: str, other: Operand) -> Lanes:
        opcode = "fcmp" if self.is_real else "icmp"
        return self._binary(f"{opcode} {predicate}", other, "i1")

    def reinterpreted(self) -> Lanes:
        """The bits of floats as integers, or the reverse."""
        element = self.body.format.integer if self.is_real else self.body.format.real
        return self.body.emit(element, f"bitcast {self.typed} to {self.body.type_of(element)}")


Operand = Lanes | float


def fma(a: Lanes, b: Operand, c: Operand) -> Lanes:
    return a.body.call("fmuladd", a, b, c)


def where(condition: Lanes, yes: Operand, no: Operand) -> Lanes:
    body = condition.body
    choices = f"{body.operand(yes).typed}, {body.operand(no).typed}"
    return body.emit(body.format.real, f"select {condition.typed}, {choices}")


def at_most(x: Lanes, limit: float) -> Lanes:
    """Keeps NaN, unlike `llvm.minnum`, and is one instruction on x86, unlike `llvm.minimum`."""
    return where(x.compare("ogt", limit), limit, x)


def at_least(x: Lanes, limit: float) -> Lanes:
    return where(x.compare("olt", limit), limit, x)


def polynomial(x: Lanes, terms: Sequence[Operand]) -> Lanes:
    """Estrin's scheme, whose depth is logarithmic in the degree: recurrences wait on latency."""
    paired: list[Operand] = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
    if len(terms) % 2:
        paired.append(terms[-1])
    return x.body.operand(paired[0]) if len(paired) == 1 else polynomial(x * x, paired)


def signed_as(x: Lanes, magnitude: Lanes) -> Lanes:
    """A magnitude, negated where x has its sign bit set."""
    sign = x.reinterpreted() & x.body.format.bits_of(-0.0)
    return (magnitude.reinterpreted() ^ sign).reinterpreted()

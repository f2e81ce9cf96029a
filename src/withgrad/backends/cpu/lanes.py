"""Arithmetic on any number of lanes that writes itself down as LLVM IR text."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

SIGN = -(2**63)


def bits_of(number: float) -> int:
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


class Body:
    """The instructions of one kernel, and the declarations that they need."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.declarations: set[str] = set()

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def emit(self, element: str, instruction: str) -> Lanes:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {instruction}")
        return Lanes(self, element, name)

    def operand(self, value: Operand, element: str = "double") -> Lanes:
        if isinstance(value, Lanes):
            return value
        text = f"0x{bits_of(value) % 2**64:016X}" if element == "double" else str(value)
        return Lanes(self, element, text if self.lanes == 1 else f"splat ({element} {text})")

    def call(self, intrinsic: str, *arguments: Operand) -> Lanes:
        double = self.type_of("double")
        suffix = "f64" if self.lanes == 1 else f"v{self.lanes}f64"
        callee = f"{double} @llvm.{intrinsic}.{suffix}"
        self.declarations.add(f"declare {callee}({', '.join([double] * len(arguments))})")
        listed = ", ".join(self.operand(argument).typed for argument in arguments)
        return self.emit("double", f"call {callee}({listed})")


@dataclass(frozen=True)
class Lanes:
    """Lanes of `double`, `i64` or `i1`. Each operator appends an instruction to the body."""

    body: Body
    element: str
    text: str

    @property
    def typed(self) -> str:
        return f"{self.body.type_of(self.element)} {self.text}"

    def _binary(self, opcode: str, other: Operand, result: str | None = None) -> Lanes:
        right = self.body.operand(other, self.element)
        return self.body.emit(result or self.element, f"{opcode} {self.typed}, {right.text}")

    def __add__(self, other: Operand) -> Lanes:
        return self._binary("fadd" if self.element == "double" else "add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self._binary("fsub" if self.element == "double" else "sub", other)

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
        return self.body.emit("double", f"fneg {self.typed}")

    def __abs__(self) -> Lanes:
        return self.body.call("fabs", self)

    def compare(self, predicate: str, other: Operand) -> Lanes:
        opcode = "fcmp" if self.element == "double" else "icmp"
        return self._binary(f"{opcode} {predicate}", other, "i1")

    def view(self, element: str) -> Lanes:
        return self.body.emit(element, f"bitcast {self.typed} to {self.body.type_of(element)}")


Operand = Lanes | float


def fma(a: Lanes, b: Operand, c: Operand) -> Lanes:
    return a.body.call("fmuladd", a, b, c)


def where(condition: Lanes, yes: Operand, no: Operand) -> Lanes:
    body = condition.body
    choices = f"{body.operand(yes).typed}, {body.operand(no).typed}"
    return body.emit("double", f"select {condition.typed}, {choices}")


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
    return (magnitude.view("i64") ^ (x.view("i64") & SIGN)).view("double")

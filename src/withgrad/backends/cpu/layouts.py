"""Checks many arrays in one native call, at a tenth of Python's cost and without dropping the GIL.

The offsets are those of `PyArrayObject_fields` and `PyArray_Descr` in NumPy's `ndarraytypes.h`.
"""

from __future__ import annotations

import sys

import numpy as np

from withgrad.backends.cpu.writer import Module, Val, Writer

MATCHES, MAY_OVERLAP = "wg.matches", "wg.may_overlap"
RELEVANT_FLAGS = 0x501  # C-contiguous, aligned, writeable
DATA, RANK, EXTENTS, STRIDES, _, DTYPE, FLAGS = (object.__basicsize__ + 8 * k for k in range(7))
KIND = object.__basicsize__ + 8  # followed by the type's letter and the byte order
ITEM_SIZE = KIND + 16


def describe(array: np.ndarray) -> bytes:
    """What `matches(descriptions, *arrays)` expects of one array."""
    letters = (array.dtype.kind + array.dtype.char + array.dtype.byteorder).encode()
    dtype = int.from_bytes(letters, sys.byteorder)
    words = [dtype, array.flags.num & RELEVANT_FLAGS, array.ndim, *array.shape]
    return np.array(words, np.int64).tobytes()


class _Question(Writer):
    """A function of one object and then arrays, which CPython calls and which answers yes or no."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.first = self.field("ptr", "%args", 0)
        self.arrays = self.let("getelementptr ptr, ptr %args, i64 1")
        self.array_count = Val(self.let("sub i64 %count, 1"), "i64")

    def field(self, kind: str, base: str, offset: object, unit: str = "i8") -> str:
        address = self.let(f"getelementptr {unit}, ptr {base}, i64 {offset}")
        value = self.let(f"load {kind}, ptr {address}, align 1")
        return value if kind in ("ptr", "i64") else self.let(f"zext {kind} {value} to i64")

    def array(self, position: Val) -> str:
        return self.field("ptr", self.arrays, position.text, "ptr")

    def along(self, axis: Val, array: str, part: int) -> str:
        return self.field("i64", self.field("ptr", array, part), axis.text, "i64")

    def answer(self, symbol: str, usually: bool) -> None:
        """A jump to `found` gives the other answer."""
        for label, answer in (("finished", usually), ("found", not usually)):
            self.start(label, falls_in=answer is usually)
            self.do(f"ret ptr {self.call('ptr', 'PyBool_FromLong', f'i32 {int(answer)}')}")
        self.define(symbol, f"ptr @{symbol}(ptr %self, ptr %args, i64 %count)")


def write_matches(module: Module) -> None:
    w = _Question(module)

    def expect(found: str) -> None:
        position = w.let(f"load ptr, ptr {cursor}")
        w.do(f"store ptr {w.let(f'getelementptr i64, ptr {position}, i64 1')}, ptr {cursor}")
        w.leave_if(w.let(f"icmp ne i64 {found}, {w.field('i64', position, 0)}"), "found")

    cursor = w.stack("ptr")
    w.do(f"store ptr {w.call('ptr', 'PyBytes_AsString', f'ptr {w.first}')}, ptr {cursor}")
    with w.counting(w.array_count) as (k, _):
        array = w.array(k)
        expect(w.field("i24", w.field("ptr", array, DTYPE), KIND))
        expect(w.let(f"and i64 {w.field('i32', array, FLAGS)}, {RELEVANT_FLAGS}"))
        rank = w.field("i32", array, RANK)
        expect(rank)
        with w.counting(Val(rank, "i64")) as (axis, _):
            expect(w.along(axis, array, EXTENTS))
    w.answer(MATCHES, True)


def write_may_overlap(module: Module) -> None:
    """`may_overlap(count, *arrays)`: whether the span of one of the first few meets another's."""
    w = _Question(module)

    def span(position: Val) -> list[str]:
        array, cells = w.array(position), (w.stack("i64"), w.stack("i64"))
        start = w.field("i64", array, DATA)
        end = w.let(f"add i64 {start}, {w.field('i64', w.field('ptr', array, DTYPE), ITEM_SIZE)}")
        w.do(f"store i64 {start}, ptr {cells[0]}\nstore i64 {end}, ptr {cells[1]}")
        with w.counting(Val(w.field("i32", array, RANK), "i64")) as (axis, _):
            steps = w.let(f"sub i64 {w.along(axis, array, EXTENTS)}, 1")
            reach = w.let(f"mul i64 {steps}, {w.along(axis, array, STRIDES)}")
            for cell, side in zip(cells, ("smin", "smax")):
                part = w.call("i64", f"llvm.{side}.i64", f"i64 {reach}", "i64 0")
                moved = w.let(f"add i64 {w.field('i64', cell, 0)}, {part}")
                w.do(f"store i64 {moved}, ptr {cell}")
        return [w.field("i64", cell, 0) for cell in cells]

    with w.counting(Val(w.call("i64", "PyLong_AsLongLong", f"ptr {w.first}"), "i64")) as (k, _):
        start, end = span(k)
        with w.counting(w.array_count) as (other, _):
            its_start, its_end = span(other)
            with w.when(w.let(f"icmp ne i64 {k.text}, {other.text}")):
                with w.when(w.let(f"icmp ult i64 {start}, {its_end}")):
                    w.leave_if(w.let(f"icmp ult i64 {its_start}, {end}"), "found")
    w.answer(MAY_OVERLAP, False)

"""Checks many arrays' dtypes, flags and shapes in one native call, at a tenth of Python's cost.

The offsets are those of `PyArrayObject_fields` and `PyArray_Descr` in NumPy's `ndarraytypes.h`.
"""

from __future__ import annotations

import sys

import numpy as np

from withgrad.native.writer import Module, Val, Writer

MATCHES = "wg.matches"
DATA, _RANK, _EXTENTS, _DTYPE, _FLAGS = (object.__basicsize__ + 8 * k for k in (0, 1, 2, 5, 6))
_KIND = object.__basicsize__ + 8  # followed by the type's letter and the byte order
_RELEVANT_FLAGS = 0x501  # C-contiguous, aligned, writeable


def describe(array: np.ndarray) -> bytes:
    """What `matches(descriptions, *arrays)` expects of one array."""
    letters = (array.dtype.kind + array.dtype.char + array.dtype.byteorder).encode()
    dtype = int.from_bytes(letters, sys.byteorder)
    words = [dtype, array.flags.num & _RELEVANT_FLAGS, array.ndim, *array.shape]
    return np.array(words, np.int64).tobytes()


def write_matches(module: Module) -> None:
    w = Writer(module)

    def field(kind: str, base: str, offset: object, unit: str = "i8") -> str:
        address = w.let(f"getelementptr {unit}, ptr {base}, i64 {offset}")
        value = w.let(f"load {kind}, ptr {address}, align 1")
        return value if kind in ("ptr", "i64") else w.let(f"zext {kind} {value} to i64")

    def expect(found: str) -> None:
        position = w.let(f"load ptr, ptr {cursor}")
        w.do(f"store ptr {w.let(f'getelementptr i64, ptr {position}, i64 1')}, ptr {cursor}")
        w.leave_if(w.let(f"icmp ne i64 {found}, {field('i64', position, 0)}"), "differs")

    cursor = w.stack("ptr")
    words = w.call("ptr", "PyBytes_AsString", f"ptr {field('ptr', '%args', 0)}")
    w.do(f"store ptr {words}, ptr {cursor}")
    arrays = w.let("getelementptr ptr, ptr %args, i64 1")
    with w.counting(Val(w.let("sub i64 %count, 1"), "i64")) as (k, _):
        array = field("ptr", arrays, k.text, "ptr")
        expect(field("i24", field("ptr", array, _DTYPE), _KIND))
        expect(w.let(f"and i64 {field('i32', array, _FLAGS)}, {_RELEVANT_FLAGS}"))
        rank = field("i32", array, _RANK)
        expect(rank)
        with w.counting(Val(rank, "i64")) as (axis, _):
            expect(field("i64", field("ptr", array, _EXTENTS), axis.text, "i64"))
    for label, answer in (("agrees", 1), ("differs", 0)):
        w.start(label, falls_in=bool(answer))
        w.do(f"ret ptr {w.call('ptr', 'PyBool_FromLong', f'i32 {answer}')}")
    w.define(MATCHES, f"ptr @{MATCHES}(ptr %self, ptr %args, i64 %count)")

"""Checks what native code takes for granted of the interpreter and of NumPy, before any runs."""

from __future__ import annotations

import ctypes
import sys

import numpy as np

from withgrad.backends.cpu import layouts
from withgrad.errors import CompileError

UNCOMPILED = "call the function without wg.jit, which needs none of this"


def check_platform() -> None:
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32 or sys.byteorder != "little":
        raise CompileError("compiled code needs 64-bit, little-endian CPython", UNCOMPILED)
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        raise CompileError(
            "compiled code needs the GIL, and this free-threaded Python is running without it",
            "start Python with `-X gil=1`, or use the standard build",
        )
    if not _arrays_are_as_expected():
        raise CompileError(
            f"NumPy {np.__version__} lays out its arrays in a way that compiled code does not know",
            "upgrade withgrad, or " + UNCOMPILED,
        )


def _arrays_are_as_expected() -> bool:
    """Each pointer is followed only once the fields around it have proved to be in place."""
    array = np.zeros((3, 5), np.int16)

    def word(address: int) -> int:
        return ctypes.c_int64.from_address(address).value

    def pair(field: int) -> tuple[int, int]:
        return word(word(id(array) + field)), word(word(id(array) + field) + 8)

    return (
        word(id(array) + layouts.DATA) == array.ctypes.data
        and word(id(array) + layouts.DTYPE) == id(array.dtype)
        and ctypes.c_int.from_address(id(array) + layouts.RANK).value == array.ndim
        and ctypes.c_int.from_address(id(array) + layouts.FLAGS).value == array.flags.num
        and (pair(layouts.EXTENTS), pair(layouts.STRIDES)) == (array.shape, array.strides)
        and ctypes.string_at(id(array.dtype) + layouts.KIND, 3) == b"ih="
        and word(id(array.dtype) + layouts.ITEM_SIZE) == array.itemsize
    )

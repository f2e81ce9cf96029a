"""Calls the `gemm` that SciPy exports for Cython.

SciPy has builds whose BLAS takes 64-bit integers. Sizes are below 2**31, only read, and passed by
address, so on a little-endian processor a 64-bit cell is right for either width.
"""

from __future__ import annotations

import ctypes
import re

from withgrad.backends.cpu.assumptions import UNCOMPILED
from withgrad.backends.cpu.writer import Val, Writer, constant
from withgrad.errors import CompileError
from withgrad.ir.products import Matrix, Product

_INTEGER = r"(int|long|long long|\w*int(32|64)(_t)?|\w*blas_int) \*"
_REAL = r"(float|double|\w*cython_blas_[sd]) \*"
_PARAMETERS = {"c": r"char \*", "i": _INTEGER, "r": _REAL}
_SIGNATURE = re.compile(rf"void \({', '.join(_PARAMETERS[code] for code in 'cciiirririrri')}\)")


def address_of(routine: str) -> int:
    from scipy.linalg import cython_blas  # slow to import, and only large products need it

    capsule, api = cython_blas.__pyx_capi__[routine], ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    signature = get_name(capsule)
    if not _SIGNATURE.fullmatch(signature.decode()):
        raise CompileError(
            f"this SciPy's BLAS declares {routine} in an unknown way: {signature.decode()}",
            "upgrade withgrad, or " + UNCOMPILED,
        )
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(get_pointer(("PyCapsule_GetPointer", api))(capsule, signature))


def multiply(w: Writer, p: Product, overwrites: bool) -> None:
    """A product whose result has contiguous columns."""
    letter, real = {4: ("s", "float"), 8: ("d", "double")}[p.c.buffer.dtype.itemsize]

    def cell(value: Val) -> str:
        pointer = w.stack(value.scalar)
        w.do(f"store {w.typed(value)}, ptr {pointer}")
        return pointer

    def described(x: Matrix, rows: Val, columns: Val) -> tuple[str, str, str]:
        """Whether BLAS must transpose it, where it starts, and its leading dimension."""
        by_columns = w.binary("icmp eq", x.down, constant(1))
        step, least = w.select(by_columns, x.across, x.down), w.select(by_columns, rows, columns)
        form = w.select(by_columns, *[Val(str(ord(code)), "i8") for code in "NT"])
        leading = w.intrinsic("smax", w.intrinsic("smax", step, least), constant(1))
        return cell(form), x.buffer.at(w, x.offset.text), cell(leading)

    (a_form, *a), (b_form, *b) = described(p.a, p.m, p.k), described(p.b, p.k, p.n)
    _, *c = described(p.c._replace(down=constant(1)), p.m, p.n)
    alpha, beta = (cell(Val(str(factor), real)) for factor in (1.0, float(not overwrites)))
    arguments = (a_form, b_form, *map(cell, p.sides), alpha, *a, *b, beta, *c)
    w.call("void", f"wg.blas.{letter}gemm", *[f"ptr {argument}" for argument in arguments])

"""The addresses of the functions that native code calls: CPython's, NumPy's and SciPy's."""

from __future__ import annotations

import ctypes
import functools
import re

from withgrad.backends.cpu import blas
from withgrad.backends.cpu.assumptions import UNCOMPILED
from withgrad.errors import CompileError
from withgrad.ops.elementwise import BY_NAME

_REFERENCE = re.compile(r"@(Py\w+|wg\.(?:loop|data|random)\.[\w.]+|wg\.blas\.\w+)")


class _UFunc(ctypes.Structure):
    """The start of `PyUFuncObject`, from NumPy's public `ufuncobject.h`."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def _ufunc_loop(part: str, name: str, codes: str) -> int:
    ufunc = BY_NAME[name].function
    wanted = f"{codes[:-1]}->{codes[-1]}".replace("B", "?")
    same_size = "l" if ctypes.sizeof(ctypes.c_long) == 8 else "q"
    signatures = [s.replace(same_size, "q").replace("p", "q") for s in getattr(ufunc, "types", ())]
    if wanted not in signatures:
        raise CompileError(f"{name} has no native form for these types ({wanted})")
    fields, position = _UFunc.from_address(id(ufunc)), signatures.index(wanted)
    if tuple(fields.counts[:3]) != (ufunc.nin, ufunc.nout, ufunc.nargs):
        raise CompileError(
            "this NumPy's ufuncs are not laid out as compiled code expects", UNCOMPILED
        )
    if part == "loop":
        return int(fields.functions[position])
    return ((fields.data[position] if fields.data else None) or 0) + 1


@functools.cache
def address_of(symbol: str) -> int:
    if symbol.startswith("wg.blas."):
        return blas.address_of(symbol.removeprefix("wg.blas."))
    library: ctypes.CDLL = ctypes.pythonapi
    if symbol.startswith("wg.random."):
        from numpy.random import _generator

        library, symbol = ctypes.CDLL(_generator.__file__), symbol.removeprefix("wg.random.")
    elif symbol.startswith("wg."):
        return _ufunc_loop(*symbol.split(".")[1:])
    if not hasattr(library, symbol):
        raise CompileError(f"this build of Python or NumPy does not export {symbol}", UNCOMPILED)
    return int(ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0)


def symbols_in(text: str) -> list[str]:
    return sorted(set(_REFERENCE.findall(text)))

"""LLVM text loaded as machine code, whose functions CPython calls directly."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from withgrad.backends.cpu import cache, symbols, target
from withgrad.backends.cpu.assumptions import check_platform

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Library:
    """It stays loaded for as long as any of its functions is alive; then `cleanup` is called."""

    def __init__(
        self, text: str, machine: target.Target, exports: list[str], cleanup: str | None = None
    ) -> None:
        check_platform()
        key = cache.key_of(text, machine, llvmlite.__version__)
        code = cache.read(key)
        self.from_cache = code is not None
        if code is None:
            code = target.machine_code(text, machine)
            cache.write(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols.symbols_in(text):
            builder.import_symbol(symbol, symbols.address_of(symbol))
        for symbol in [*exports, cleanup] if cleanup else exports:
            builder.export_symbol(symbol)
        with target.LOCK:
            # A linker of its own, since a linker never lets go of what it has seen.
            linker = llvm.create_lljit_compiler(use_jit_link=True)
            self.addresses = builder.link(linker, "withgrad")
        self.definitions: list[_MethodDef] = []
        weakref.finalize(self, _release, self.addresses, linker, cleanup).atexit = False

    def function(self, symbol: str) -> Callable[..., Any]:
        definition = _MethodDef(b"compiled", self.addresses[symbol], _METH_FASTCALL, None)
        self.definitions.append(definition)
        return _new_function(ctypes.addressof(definition), self, None)  # type: ignore[no-any-return]


def _release(addresses: Any, linker: llvm.LLJIT, cleanup: str | None) -> None:
    if cleanup:
        ctypes.PYFUNCTYPE(None)(addresses[cleanup])()
    addresses.close()
    linker.close()

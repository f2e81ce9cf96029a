"""A program loaded as machine code, and the Python side of its calls back."""

from __future__ import annotations

import ctypes
import functools
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from withgrad.ir.nodes import BOOL, BUFFER, Block, Node, type_of
from withgrad.native import cache, functions, layouts, symbols, target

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


class _Library:
    """Machine code in memory. It stays loaded for as long as any of its functions is alive."""

    def __init__(self, code: bytes, imports: list[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in imports:
            builder.import_symbol(symbol, symbols.address_of(symbol))
        for symbol in (functions.ENTRY, functions.RUN_CHUNKS, functions.RELEASE, layouts.MATCHES):
            builder.export_symbol(symbol)
        with target.LOCK:
            # A linker of its own, since a linker never lets go of what it has seen.
            linker = llvm.create_lljit_compiler(use_jit_link=True)
            self.addresses = builder.link(linker, "withgrad")
        self.definitions: list[_MethodDef] = []
        weakref.finalize(self, _release, self.addresses, linker).atexit = False

    def function(self, symbol: str) -> Callable[..., Any]:
        definition = _MethodDef(b"compiled", self.addresses[symbol], _METH_FASTCALL, None)
        self.definitions.append(definition)
        return _new_function(ctypes.addressof(definition), self, None)  # type: ignore[no-any-return]


def _release(addresses: Any, linker: llvm.LLJIT) -> None:
    ctypes.PYFUNCTYPE(None)(addresses[functions.RELEASE])()
    addresses.close()
    linker.close()


class _Site:
    """One place where native code calls back."""

    def __init__(self, node: Node) -> None:
        self.op, self.action, self.location = node.op, node.attr, node.location
        args = node.args[1:] if node.op == "check" else node.args
        self.kinds = [
            (a.attr.dtype, len(a.args)) if type_of(a) is BUFFER else type_of(a) for a in args
        ]

    def decode(self, words: tuple[Any, ...]) -> list[Any]:
        values, position = [], 0
        for kind in self.kinds:
            word, position = words[position], position + 1
            if type(kind) is tuple:
                word = np.ndarray(words[position : position + kind[1]], kind[0], word)
                position += kind[1]
            values.append(bool(word) if kind is BOOL else word)
        return values


class Program:
    """Call it as `entry(run, *arguments)`, where `run(site, *words)` leads to `serve`."""

    def __init__(self, program: Block, machine: target.Target) -> None:
        text = functions.write_module(program, machine.lanes)
        key = cache.key_of(text, machine, llvmlite.__version__)
        code = cache.read(key)
        self.from_cache = code is not None
        if code is None:
            code = target.machine_code(text, machine)
            cache.write(key, code)
        library = _Library(code, symbols.symbols_in(text))
        self.entry = library.function(functions.ENTRY)
        self.run_chunks = library.function(functions.RUN_CHUNKS)
        self.matches = library.function(layouts.MATCHES)
        self.sites = [_Site(node) for node in functions.call_sites(program)]

    def serve(self, run: Any, number: int, words: tuple[Any, ...]) -> None:
        site = self.sites[number]
        if site.op == "loop":
            from withgrad.native.threads import run_chunks

            worker, environment, chunks = words
            run_chunks(
                functools.partial(self.run_chunks, run, worker, environment), environment, chunks
            )
            return
        try:
            if site.op == "check":
                raise site.action(*site.decode(words))
            site.action.function(run, *site.decode(words))
        except Exception as error:
            # The frames hold arrays over native memory that is about to go away.
            traceback.clear_frames(error.__traceback__)
            del words
            if site.location is not None:
                error.add_note(f"  in compiled code, {site.location.quoted()}")
            raise

"""Lets a function run again unseen: saves all that it can reach, and silences what it says.

Whatever is not known to be harmless or restorable, such as a file or an iterator, rules that out.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import enum
import functools
import gc
import io
import logging
import numbers
import operator
import pathlib
import random
import re
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import numpy as np

from withgrad.bytecode import names_in
from withgrad.eager.complex import TrackedComplexArray
from withgrad.eager.rewrite import HOOK_TABLE
from withgrad.eager.tracked import Tracked, TrackedArray
from withgrad.errors import is_internal, is_library
from withgrad.wrapping import Wrapper

_HARMLESS_PACKAGES = frozenset(
    "abc bisect builtins cmath collections contextlib copy dataclasses datetime decimal enum "
    "fractions functools heapq inspect itertools logging math numbers numpy operator optree pandas "
    "random re reprlib scipy statistics string sys time types typing warnings withgrad".split()
)
# In those packages, these are the functions and methods that act on the world outside.
_ACTS_OUTSIDE = re.compile(
    r"save(z|z_compressed|txt|mat|_npz)?|tofile|dump|memmap|plot|spawn|__std(out|err)__"
    r"|to_(csv|excel|hdf|json|parquet|pickle|sql)"
)
_BUILTINS_THAT_ACT = (input, exec, eval, breakpoint, globals, __import__)
_IMMUTABLE = (
    *(type(None), type(...), str, bytes, range, slice, numbers.Number, enum.Enum, re.Pattern),
    *(np.generic, np.dtype, np.ufunc, Tracked, logging.Logger, operator.itemgetter),
    *(operator.attrgetter, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GenericAlias, types.UnionType),
)
_HOLDERS = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
    Wrapper: ("__wrapped__",),
}
_MISSING = object()


class Unrepeatable(Exception):
    """The function can reach something whose changes could not be undone."""


def _package(name: object) -> str:
    return str(name).partition(".")[0].lstrip("_")


def _is_users_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None) or ""
    is_builtin = not cls.__flags__ & (1 << 9) or cls.__module__ in sys.builtin_module_names
    return not (is_builtin or is_internal(file) or is_library({"__name__": cls.__module__}, file))


class Snapshot:
    def __init__(self, roots: Iterable[object]) -> None:
        self.undoing: list[Callable[[], object]] = []
        self.pending, self.names = list(roots), set[str]()
        self.modules: list[types.ModuleType] = []
        seen: dict[int, object] = {id(HOOK_TABLE): HOOK_TABLE}
        self.entries: set[tuple[int, str]] = set()
        while self.pending:
            while self.pending:
                thing = self.pending.pop()
                if id(thing) not in seen:
                    seen[id(thing)] = thing
                    self.visit(thing)
            for module in self.modules:
                self.save_entries(vars(module), self.names & vars(module).keys())
        if any(map(_ACTS_OUTSIDE.fullmatch, self.names)):
            raise Unrepeatable
        # Libraries draw from these too, as `rvs` and `DataFrame.sample` do.
        self.visit(random.random.__self__)  # type: ignore[attr-defined]
        self.visit(np.random.rand.__self__)  # type: ignore[attr-defined]

    def restore(self) -> None:
        for undo in self.undoing:
            undo()

    def undo_by(self, action: Callable[..., object], *args: object) -> None:
        self.undoing.append(functools.partial(action, *args))

    def visit(self, thing: Any) -> None:
        kind = type(thing)
        if kind is TrackedArray:
            memory = None if thing.memory is None else thing.memory.copy("K")
            self.undo_by(_restore_tracked, thing, thing.node, memory)
            self.pending.append(thing.root)
        elif kind is TrackedComplexArray:
            self.pending += [thing.real, thing.imag]
        elif isinstance(thing, _IMMUTABLE):
            pass
        elif kind is types.FunctionType:
            self.visit_function(thing)
        elif isinstance(thing, types.ModuleType):
            self.visit_module(thing)
        elif isinstance(thing, type):
            self.visit_class(thing)
        elif kind is types.BuiltinFunctionType:
            if thing in _BUILTINS_THAT_ACT:
                raise Unrepeatable
            self.names.add(thing.__name__)
            self.pending.append(thing.__self__)
        elif holder := next((h for h in _HOLDERS if isinstance(thing, h)), None):
            self.pending += [getattr(thing, name) for name in _HOLDERS[holder]]
        elif not self.visit_generator(thing):
            self.visit_object(thing)

    def visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if is_library(function.__globals__, code.co_filename):
            self.names.add(function.__name__)
            self.require_harmless(function.__globals__.get("__name__"))
        elif not is_internal(code.co_filename):
            names, variables, imports, _ = names_in(code)
            for name in imports:
                self.require_harmless(name)
            self.names |= names
            self.save_entries(function.__globals__, variables)
            self.pending += [
                vars(builtins).get(name) for name in variables - function.__globals__.keys()
            ]
            self.pending.append(vars(function))
        self.pending += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                self.undo_by(setattr, cell, "cell_contents", cell.cell_contents)
                self.pending.append(cell.cell_contents)

    def require_harmless(self, module: object) -> None:
        if _package(module) not in _HARMLESS_PACKAGES:
            raise Unrepeatable

    def visit_module(self, module: types.ModuleType) -> None:
        if _package(module.__name__) not in _HARMLESS_PACKAGES:
            file = getattr(module, "__file__", None) or ""
            if not file.endswith(".py") or is_library(vars(module), file):
                raise Unrepeatable
            self.modules.append(module)

    def visit_class(self, cls: type) -> None:
        if not _is_users_class(cls):
            return self.require_harmless(cls.__module__)
        if types.MethodDescriptorType in map(type, vars(cls).values()):  # it is written in C
            raise Unrepeatable
        own = {name: value for name, value in vars(cls).items() if not name.startswith("_abc")}
        own = {k: v for k, v in own.items() if callable(v) or not k.startswith("__")}
        self.undo_by(_restore_class, cls, own)
        self.pending += [*own.values(), *cls.__bases__]

    def save_entries(self, namespace: dict[str, object], names: Iterable[str]) -> None:
        for name in names:
            if (id(namespace), name) not in self.entries:
                self.entries.add((id(namespace), name))
                value = namespace.get(name, _MISSING)
                self.undo_by(_restore_entry, namespace, name, value)
                if value is not _MISSING:
                    self.pending.append(value)

    def visit_generator(self, thing: Any) -> bool:
        if isinstance(thing, np.random.Generator):
            self.pending.append(thing.bit_generator)
        elif isinstance(thing, np.random.BitGenerator):
            self.undo_by(setattr, thing, "state", thing.state)
        elif isinstance(thing, np.random.RandomState):
            self.undo_by(thing.set_state, thing.get_state(legacy=False))
        elif type(thing) is random.Random:
            self.undo_by(thing.setstate, thing.getstate())
        else:
            return False
        return True

    def visit_object(self, thing: Any) -> None:
        kind = type(thing)
        if isinstance(thing, Iterator | io.IOBase | np.memmap | pathlib.Path | memoryview):
            raise Unrepeatable
        if _package(kind.__module__) == "pandas":
            if hasattr(kind, "iloc"):
                self.undo_by(_restore_table, thing, thing.copy())
            return
        if isinstance(thing, np.ndarray):
            if thing.flags.writeable:
                self.undo_by(np.copyto, thing, thing.copy("K"))
            self.pending += list(thing.flat) if thing.dtype == object else []
        elif isinstance(thing, dict | types.MappingProxyType):
            self.pending += [*thing, *thing.values()]
            if isinstance(thing, dict):
                self.undo_by(_refill, thing, "update", dict(thing))
        elif isinstance(thing, list | set | collections.deque | bytearray):
            self.pending += thing
            self.undo_by(_refill, thing, "update" if isinstance(thing, set) else "extend", [*thing])
        elif isinstance(thing, tuple | frozenset):
            self.pending += thing
        else:  # what a bound operator or a dict's view leads to is in no attribute
            self.pending += gc.get_referents(thing)
        self.pending += [kind, getattr(thing, "__dict__", None)]
        for slot in [s for cls in kind.__mro__ for s in vars(cls).values()]:
            if type(slot) is types.MemberDescriptorType and hasattr(slot.__objclass__, "__slots__"):
                with contextlib.suppress(AttributeError):  # it is not set
                    self.undo_by(slot.__set__, thing, slot.__get__(thing))
                    self.pending.append(slot.__get__(thing))


def _restore_tracked(array: TrackedArray, node: Any, memory: np.ndarray | None) -> None:
    if array.root is None and array.node is not node:
        array.node, array.memory = node, None if memory is None else memory.copy("K")


def _restore_entry(namespace: dict[str, object], name: str, value: object) -> None:
    if value is _MISSING:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _restore_class(cls: type, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        if vars(cls).get(name) is not value:
            setattr(cls, name, value)


def _restore_table(table: Any, saved: Any) -> None:
    if not table.equals(saved):
        table.__init__(saved.copy())


def _refill(container: Any, method: str, contents: Any) -> None:
    parts = (
        ([*container, *container.values()], [*contents, *contents.values()])
        if isinstance(contents, dict)
        else (container, contents)
    )
    if len(parts[0]) != len(parts[1]) or any(map(operator.is_not, *parts)):
        container.clear()
        getattr(container, method)(contents)


class _Muted:
    """A stream that drops what one thread writes."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.thread else self.stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> object:
        found = getattr(self.stream, name)
        return _Muted(found) if name == "buffer" else found


_muting = threading.RLock()  # the settings are the whole process's, so are put back in order


@contextlib.contextmanager
def silence() -> Iterator[None]:
    with _muting, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        level, out, err = logging.root.manager.disable, _Muted(sys.stdout), _Muted(sys.stderr)
        logging.disable()
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):  # type: ignore[type-var]
                yield
        finally:
            logging.disable(level)

"""Notices a function that is kept for later, and meanwhile loses the value it was made with.

After `for t in times: steps.append(lambda x: x + t)`, every step reads the last `t`. The sign is
that the same code is handed over twice while a variable that it reads holds different values.
"""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from withgrad.errors import is_internal
from withgrad.staging.interpreter.frames import Closure
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.values import UNBOUND, identical


class Binding:
    """A variable that a function reads, as it was when the function was handed over."""

    def __init__(self) -> None:
        self.outdated = ""  # the variable's name, once it is known to have moved on


class _Read(NamedTuple):
    code: Hashable
    name: str
    holder: object  # a cell, a module's dictionary or a staged variable
    value: object


_latest: WeakValueDictionary[Hashable, Binding] = WeakValueDictionary()
_reads_of: WeakKeyDictionary[Binding, _Read] = WeakKeyDictionary()


@functools.lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> frozenset[str]:
    own = [i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"]
    return frozenset(own).union(*[_global_names(c) for c in code.co_consts if type(c) is CodeType])


def _reads(function: object) -> Iterator[_Read]:
    if type(function) is FunctionType and not is_internal(function.__code__.co_filename):
        code, namespace = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it is not set yet
                yield _Read(code, name, cell, cell.cell_contents)
        for name in sorted(_global_names(code) & namespace.keys()):
            yield _Read(code, name, namespace, namespace[name])
    elif type(function) is Closure and function.parent and not function.parent.internal:
        for name in function.outline.reads:
            frame = None if name in function.outline.locals else function.parent
            while frame is not None and name not in frame.variables:
                frame = frame.closure.parent
            if frame is not None and (variable := frame.variables[name]).value is not UNBOUND:
                yield _Read(function.outline, name, variable, variable.value)


def _all_reads(function: object, seen: set[int]) -> Iterator[_Read]:
    """Also those of the functions that it reads."""
    seen.add(id(function))
    for read in _reads(function):
        if type(read.value) in (FunctionType, Closure) and id(read.value) not in seen:
            yield from _all_reads(read.value, seen)
        if not isinstance(read.value, ModuleType | type):
            yield read


def bindings_of(function: Callable[..., object], purpose: str) -> tuple[Binding, ...]:
    """Call as a function is kept. Those kept earlier for the same purpose may become outdated."""
    found = []
    code = function.outline if type(function) is Closure else getattr(function, "__code__", None)
    for read in _all_reads(function, set()):
        key = purpose, code, read.code, read.name, id(read.holder)
        binding = _latest.get(key)
        if binding is None or not identical(_reads_of[binding].value, read.value):
            if binding is not None:
                binding.outdated = read.name
            binding = _latest[key] = Binding()
            _reads_of[binding] = read
        found.append(binding)
    return tuple(found)


def outdated_name(bindings: tuple[Binding, ...]) -> str:
    """The name of a variable that no longer holds what it did, or the empty string."""
    return next((binding.outdated for binding in bindings if binding.outdated), "")


def attribute_names(x: object) -> tuple[str, ...]:
    """Those that an ordinary object of the user's holds itself."""
    module = type(x).__module__.partition(".")[0]
    is_plain = not (module == "withgrad" or callable(x) or isinstance(x, Enum))
    return tuple(getattr(x, "__dict__", ())) if is_plain else ()


def is_same(a: object, b: object) -> bool:
    """Whether two values are sure to be the same."""
    return identical(a, b)


def same_bindings(a: tuple[Binding, ...], b: tuple[Binding, ...]) -> bool:
    return a == b


INTRINSICS.update(
    {f: f for f in (bindings_of, outdated_name, attribute_names, is_same, same_bindings)}
)

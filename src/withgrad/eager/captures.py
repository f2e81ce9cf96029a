"""Lets a user's rule read outer variables as they were when its function returned.

The rule runs in the backward pass, after loops have moved on and saved values have been replaced.
Whatever the program has changed since is put back for as long as the rule runs. What the rules
themselves change, such as a log or a count, is left alone.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import weakref
from collections.abc import Hashable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from withgrad.bytecode import names_in
from withgrad.eager.constants import snapshot
from withgrad.eager.graph import owner_of
from withgrad.eager.tracked import lift, twins
from withgrad.errors import is_internal, is_library
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import Primitive
from withgrad.source import HOOKS, is_opaque

_UNSET = object()
_MOST_SEARCHED = 1000  # items; a longer container is taken for data, whose items stay as they are


class _Place:
    """Something that the program can change. This kind is an entry of a dict."""

    def __init__(self, owner: Any, name: Any) -> None:
        self.owner, self.name = owner, name
        self.last, self.version = self.read(), 0  # which counts the program's changes

    def read(self) -> Any:
        return self.owner.get(self.name, _UNSET)

    def write(self, value: Any) -> None:
        self.owner[self.name] = value
        if value is _UNSET:
            del self.owner[self.name]

    def is_same(self, a: Any, b: Any) -> bool:
        return a is b

    def look(self) -> Any:
        if not self.is_same(current := self.read(), self.last):
            self.last, self.version = current, self.version + 1
        return self.last

    def merged(self, current: Any, then: Any, left: Any) -> Any:
        """What it is to hold, after a rule that was shown `then` has left `left`."""
        return current if self.is_same(left, then) else left

    @contextlib.contextmanager
    def holding(self, then: object, version: int) -> Iterator[None]:
        current = self.look()
        is_stale = version != self.version and not self.is_same(current, then)
        if is_stale:
            self.write(then)
        try:
            yield
        finally:
            if is_stale:
                self.write(self.merged(current, then, self.read()))
            self.last = self.read()


class _Attribute(_Place):
    """A slot, a cell's contents or an attribute of a class."""

    def read(self) -> object:
        with contextlib.suppress(AttributeError, ValueError):
            return getattr(self.owner, self.name)
        return _UNSET

    def write(self, value: object) -> None:
        setattr(self.owner, self.name, value)
        if value is _UNSET:
            delattr(self.owner, self.name)


class _Items(_Place):
    def read(self) -> list[object]:
        return list(self.owner)

    def write(self, value: list[object]) -> None:
        self.owner[:] = value

    def is_same(self, a: list[object], b: list[object]) -> bool:
        return len(a) == len(b) and all(map(operator.is_, a, b))

    def merged(self, current: list[object], then: list[object], left: list[object]) -> list[object]:
        return current + left[len(then) :]


class _Elements(_Place):
    def read(self) -> np.ndarray:
        return snapshot(self.owner)

    def write(self, value: np.ndarray) -> None:
        self.owner[...] = value

    def is_same(self, a: np.ndarray, b: np.ndarray) -> bool:
        return a is b or a.tobytes() == b.tobytes()

    @contextlib.contextmanager
    def holding(self, then: object, version: int) -> Iterator[None]:
        key = id(owner_of(self.owner))
        twin = twins.pop(key, None)  # tracked values have been written to it since
        try:
            with super().holding(then, version):
                yield
        finally:
            if twin is not None:
                twins[key] = twin


_places = weakref.WeakValueDictionary[tuple[int, Hashable], _Place]()


class _Reach:
    """The places that some code can read, with what each holds and its version."""

    def __init__(self, *roots: object) -> None:
        self.found: dict[_Place, tuple[object, int]] = {}
        self.pending, self.names = list(roots), {"__call__", "__wrapped__"}
        self.objects: list[object] = []
        seen: dict[int, object] = {}
        while self.pending:
            while self.pending:
                thing = self.pending.pop()
                if id(thing) not in seen:
                    seen[id(thing)] = thing
                    self.visit(thing)
            for thing in self.objects:
                self.visit_attributes(thing)
            self.pending = [thing for thing in self.pending if id(thing) not in seen]

    def keep(self, kind: type[_Place], owner: object, name: Hashable = None) -> None:
        place = _places.get((id(owner), name))
        if place is None:
            place = _places[id(owner), name] = kind(owner, name)
        if place not in self.found:
            self.found[place] = place.look(), place.version
            if kind in (_Place, _Attribute):
                self.pending.append(place.last)

    def visit(self, thing: Any) -> None:
        if type(thing) is FunctionType:
            self.visit_function(thing)
        elif type(thing) is np.ndarray:
            if thing.dtype.kind in "fiub" and thing.flags.writeable and lift(thing) is thing:
                self.keep(_Elements, thing)
        elif isinstance(thing, dict):
            for key in thing if len(thing) <= _MOST_SEARCHED else ():
                self.keep(_Place, thing, key)
        elif isinstance(thing, list | tuple):
            self.pending += thing if len(thing) <= _MOST_SEARCHED else ()
            if isinstance(thing, list):
                self.keep(_Items, thing)
        elif type(thing) is MethodType:
            self.pending += [thing.__func__, thing.__self__]
        elif type(thing) is functools.partial:
            self.pending += [thing.func, thing.args, thing.keywords]
        elif type(thing) is property:
            self.pending.append(thing.fget)
        elif type(thing) in (staticmethod, classmethod):
            self.pending.append(thing.__func__)
        elif _has_attributes(thing):
            self.objects.append(thing)

    def visit_attributes(self, thing: object) -> None:
        """Only those that some code names."""
        is_class, own = isinstance(thing, type), getattr(thing, "__dict__", {})
        for name in () if is_class else self.names & own.keys():
            self.keep(_Place, own, name)
        for cls in (thing if isinstance(thing, type) else type(thing)).__mro__:
            for name in self.names & vars(cls).keys():
                member = vars(cls)[name]
                if type(member) is MemberDescriptorType and "__slots__" in vars(cls):
                    self.keep(_Attribute, thing, name)
                elif hasattr(type(member), "__get__"):
                    self.pending.append(member)
                else:
                    self.keep(_Attribute, cls, name)

    def visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        if is_opaque(function):
            return
        if not is_internal(code.co_filename):
            self.names |= names_in(code).all | names_in(code).strings
            for name in names_in(code).globals & function.__globals__.keys():
                self.keep(_Place, function.__globals__, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != HOOKS:
                self.keep(_Attribute, cell, "cell_contents")
        self.pending += [function.__defaults__, function.__kwdefaults__]


def _has_attributes(thing: object) -> bool:
    if isinstance(thing, ModuleType):
        file = getattr(thing, "__file__", None) or ""
        return file.endswith(".py") and not (is_internal(file) or is_library(vars(thing), file))
    has_state = hasattr(thing, "__dict__") or hasattr(type(thing), "__slots__")
    return has_state and not isinstance(thing, Overloaded)


class CustomCall(Primitive):
    """A custom operation, and what its rule could read at the end of one call."""

    def __init__(self, op: Primitive, options: dict[str, object]) -> None:
        vars(self).update(vars(op))
        self.captured = _Reach(op.vjp, options).found

    @contextlib.contextmanager
    def as_it_was(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for place, (value, version) in self.captured.items():
                stack.enter_context(place.holding(value, version))
            yield

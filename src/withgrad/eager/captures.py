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
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from withgrad.bytecode import names_in
from withgrad.eager.constants import snapshot
from withgrad.errors import is_internal, is_library
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import Primitive
from withgrad.source import HOOKS, is_opaque

_UNSET = object()
_MOST_SEARCHED = 1000  # items; a longer container is taken for data, whose items stay as they are


class _Place:
    """A variable, which is a cell or an entry of a dict; or what a list or an array holds."""

    def __init__(self, owner: Any, name: Hashable) -> None:
        self.owner, self.name = owner, name
        self.is_variable = isinstance(owner, CellType | dict)
        self.last, self.version = self.read(), 0  # which counts the program's changes

    def read(self) -> Any:
        if type(self.owner) is CellType:
            with contextlib.suppress(ValueError):
                return self.owner.cell_contents
            return _UNSET
        if self.is_variable:
            return self.owner.get(self.name, _UNSET)
        return snapshot(self.owner) if type(self.owner) is np.ndarray else self.owner.copy()

    def write(self, value: Any) -> None:
        owner = self.owner
        if type(owner) is CellType:
            owner.cell_contents = value
            if value is _UNSET:
                del owner.cell_contents
        elif self.is_variable:
            owner[self.name] = value
            if value is _UNSET:
                del owner[self.name]
        else:
            owner[... if type(owner) is np.ndarray else slice(None)] = value

    def is_same(self, a: Any, b: Any) -> bool:
        if a is b or self.is_variable:
            return a is b
        if type(a) is np.ndarray:
            return bool(a.tobytes() == b.tobytes())
        return len(a) == len(b) and all(map(operator.is_, a, b))

    def look(self) -> Any:
        if not self.is_same(current := self.read(), self.last):
            self.last, self.version = current, self.version + 1
        return self.last

    def merged(self, current: Any, then: Any, left: Any) -> Any:
        """What it is to hold, after a rule that was shown `then` has left `left`."""
        if self.is_same(left, then):
            return current
        return current + left[len(then) :] if isinstance(self.owner, list) else left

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
            for thing in self.objects:  # only the attributes that some code names
                for name in self.names & vars(thing).keys():
                    self.keep(vars(thing), name)
                for members in map(vars, type(thing).__mro__):
                    named = [members[name] for name in self.names & members.keys()]
                    self.pending += [member for member in named if id(member) not in seen]

    def keep(self, owner: object, name: Hashable = None) -> None:
        place = _places.get((id(owner), name))
        if place is None:
            place = _places[id(owner), name] = _Place(owner, name)
        if place not in self.found:
            self.found[place] = place.look(), place.version
            if place.is_variable:
                self.pending.append(place.last)

    def visit(self, thing: Any) -> None:
        if type(thing) is FunctionType:
            self.visit_function(thing)
        elif type(thing) is np.ndarray:
            if thing.dtype.kind in "fiub" and thing.flags.writeable:
                self.keep(thing)
        elif isinstance(thing, dict):
            for key in thing if len(thing) <= _MOST_SEARCHED else ():
                self.keep(thing, key)
        elif isinstance(thing, list | tuple):
            self.pending += thing if len(thing) <= _MOST_SEARCHED else ()
            if isinstance(thing, list):
                self.keep(thing)
        elif type(thing) is MethodType:
            self.pending += [thing.__func__, thing.__self__]
        elif type(thing) is functools.partial:
            self.pending += [thing.func, thing.args, thing.keywords]
        elif type(thing) is property:
            self.pending.append(thing.fget)
        elif _has_attributes(thing):
            self.objects.append(thing)

    def visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        if is_opaque(function):
            return
        if not is_internal(code.co_filename):
            self.names |= names_in(code).all
            for name in names_in(code).globals & function.__globals__.keys():
                self.keep(function.__globals__, name)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name != HOOKS:
                self.keep(cell)
        self.pending += [function.__defaults__, function.__kwdefaults__]


def _has_attributes(thing: object) -> bool:
    if isinstance(thing, ModuleType):
        file = getattr(thing, "__file__", None) or ""
        return file.endswith(".py") and not (is_internal(file) or is_library(vars(thing), file))
    return not isinstance(thing, Overloaded) and type(getattr(thing, "__dict__", None)) is dict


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

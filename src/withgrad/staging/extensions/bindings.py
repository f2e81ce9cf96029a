"""Notices a function that is kept for later, and meanwhile loses the value it was made with.

After `for t in times: steps.append(lambda x: x + t)`, every step reads the last `t`. The sign is
that the same code is handed over twice while a variable that it reads holds different values, or
while nothing but the contents of an array or container sets the two apart.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from types import FunctionType, ModuleType
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from withgrad.bytecode import names_in
from withgrad.eager.calls import replace
from withgrad.eager.tracked import TrackedArray, lift
from withgrad.errors import OPAQUE_PACKAGES, is_internal
from withgrad.ir.nodes import walk
from withgrad.staging.context import now
from withgrad.staging.heap import state_of
from withgrad.staging.interpreter.frames import Closure
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.objects import call
from withgrad.staging.values import UNBOUND, Array, identical

_MOST_ENTRIES, _MOST_PARTS, _DEEPEST = 4096, 32, 3  # more are sampled, so that steps stay cheap
Contents = dict[tuple[Hashable, ...], object]
State = dict[Hashable, object]
Reader = Callable[[object], State]


class Binding:
    """A variable that a function reads, as it was when the function was handed over."""

    def __init__(self) -> None:
        self.outdated = ""  # the variable's name, once it is known to have moved on
        self.contents: Contents = {}
        self.others: list[object] = []  # all that the function held then


class _Read(NamedTuple):
    code: Hashable
    name: str
    holder: object  # a cell, a module's dictionary or a staged variable
    value: object


_latest: WeakValueDictionary[Hashable, Binding] = WeakValueDictionary()
_reads_of: WeakKeyDictionary[Binding, _Read] = WeakKeyDictionary()


def _reads(function: object) -> Iterator[_Read]:
    if type(function) is FunctionType and not is_internal(function.__code__.co_filename):
        code, namespace = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # it is not set yet
                yield _Read(code, name, cell, cell.cell_contents)
        for name in sorted(names_in(code).globals & namespace.keys()):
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


def bindings_of(
    function: Callable[..., object], purpose: str, state: Reader = state_of
) -> tuple[Binding, ...]:
    """Call as a function is kept. Those kept earlier for the same purpose may become outdated."""
    found = []
    code = function.outline if type(function) is Closure else getattr(function, "__code__", None)
    reads = list(_all_reads(function, set()))
    held = [read.value for read in reads] + _defaults(function)
    for read in reads:
        key = purpose, code, read.code, read.name, id(read.holder)
        binding, contents = _latest.get(key), _contents(read.value, state)
        if (
            binding is None
            or not identical(_reads_of[binding].value, read.value)
            # A step with an index of its own may read a table that is filled as the steps are made.
            or (_differ(binding.contents, contents) and all(map(identical, binding.others, held)))
        ):
            if binding is not None:
                binding.outdated = read.name
            binding = _latest[key] = Binding()
            _reads_of[binding] = read
        binding.contents, binding.others = contents, held
        found.append(binding)
    return tuple(found)


def _defaults(function: object) -> list[object]:
    if type(function) is Closure:
        return [*function.defaults, *function.keywords.values()]
    if type(function) is FunctionType:
        return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return []


def _version(x: np.ndarray | TrackedArray | Array) -> object:
    """Something that a write to the array changes."""
    if isinstance(x, Array):
        nodes = (node for scope in now.builder.scopes for node in walk(scope.block))
        return sum(n.op == "note" and n.attr == "write" and n.args[0] is x.buffer for n in nodes)
    if isinstance(x := lift(x), TrackedArray):
        return x.located()[0].node
    return hash(np.asarray(x).flat[:: x.size // _MOST_ENTRIES + 1].tobytes())


def _contents(x: object, state: Reader, depth: int = _DEEPEST) -> Contents:
    """What an array, a container or an ordinary object of the user's now holds, part by part."""
    if isinstance(x, np.ndarray | TrackedArray | Array):
        return {(): _version(x)}
    is_own = type(x).__module__.partition(".")[0] not in ("withgrad", *OPAQUE_PACKAGES)
    is_plain = is_own and hasattr(x, "__dict__") and not isinstance(x, Enum | ModuleType)
    if depth == 0 or callable(x) or not (is_plain or type(x) in (list, tuple, dict)):
        return {}
    found: Contents = {}
    parts = enumerate(x) if isinstance(x, list | tuple) else state(x).items()
    for key, part in itertools.islice(parts, _MOST_PARTS):
        found[key,] = part
        found |= {(key, None, *path): v for path, v in _contents(part, state, depth - 1).items()}
    return found


def _differ(before: Contents, after: Contents) -> bool:
    """A part that is only added or taken away does not count."""
    return not all(identical(before[path], after[path]) for path in before.keys() & after.keys())


def snapshot(x: object, state: Reader = state_of) -> Binding:
    """An object as it is now, for `has_changed`."""
    found = Binding()
    found.contents = _contents(x, state)
    return found


def has_changed(x: object, before: Binding, state: Reader = state_of) -> bool:
    return _differ(before.contents, _contents(x, state))


def outdated_name(bindings: tuple[Binding, ...]) -> str:
    """The name of a variable that no longer holds what it did, or the empty string."""
    return next((binding.outdated for binding in bindings if binding.outdated), "")


def same_bindings(a: tuple[Binding, ...], b: tuple[Binding, ...]) -> bool:
    return a == b


def _staged_state(x: object) -> State:
    """Staging keeps the attributes of the caller's objects apart, from when each is first read."""
    if id(x) not in now.inputs.paths or isinstance(x, dict):
        return state_of(x)
    places = now.inputs.places
    return {n: places[id(x), n].variable.value for n in vars(x) if (id(x), n) in places}


def _loaded_state(x: object) -> State:
    return state_of(x) if isinstance(x, dict) else {n: call(getattr, x, n) for n in vars(x)}


for _function in (bindings_of, outdated_name, snapshot, has_changed, same_bindings):
    INTRINSICS[_function] = replace(_function, _function)  # neither mode follows them
INTRINSICS[bindings_of] = functools.partial(bindings_of, state=_staged_state)
INTRINSICS[snapshot] = functools.partial(snapshot, state=_loaded_state)
INTRINSICS[has_changed] = functools.partial(has_changed, state=_staged_state)

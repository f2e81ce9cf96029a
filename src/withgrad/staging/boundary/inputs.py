"""The caller's variables that compiled code reads or sets: globals, cells and attributes."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Hashable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from withgrad.errors import CompileError
from withgrad.ir.nodes import Node
from withgrad.staging.boundary.loading import Loader, RunUncompiled
from withgrad.staging.heap import Variable
from withgrad.staging.values import UNBOUND, Array, Staged

__all__ = ["Inputs", "RunUncompiled"]


class Place(NamedTuple):
    """A variable of the caller's, which `setter(*paths, value)` sets."""

    variable: Variable
    initial: Any
    setter: Callable[..., None]
    paths: tuple[str, ...]


def _set_attribute(owner: Staged, name: str, value: Staged) -> None:
    if value is not UNBOUND:
        setattr(owner, name, value)


def _is_computed(module: ModuleType, name: str) -> bool:
    """Whether an attribute may be something other than the module's global of that name."""
    is_special = type(module) is not ModuleType or "__getattr__" in vars(module)
    return name not in vars(module) and (is_special or hasattr(module, name))


def _set_entry(namespace: dict[str, Any], name: str, value: Staged) -> None:
    if value is UNBOUND:
        namespace.pop(name, None)
    else:
        namespace[name] = value


class Store(list[object]):
    """The objects that the interpreter has made during one call, and its open `with` blocks."""

    def __init__(self) -> None:
        self.answers: dict[object, int] = {}
        self.managers: list[Any] = []

    def enter(self, manager: Any) -> None:
        manager.__enter__()
        self.managers.append(manager)

    def leave(self) -> None:
        self.managers.pop().__exit__(None, None, None)

    def close(self) -> None:
        while self.managers:
            self.leave()


class Inputs(Loader):
    def __init__(self, sizes: dict[str, set[int]], flexible: bool) -> None:
        super().__init__(sizes, flexible)
        self.calls_users_code = False
        self.moves: dict[Node, list[Array]] = {}  # by its note, what is copied where paths meet
        self.is_repeatable = False  # nothing that a call does can be seen before it returns
        self.ran_accessors = False  # some attribute comes from the user's Python, run beforehand
        # A class's attributes that are read through something else, and those that are set.
        self.inherited: set[tuple[type, str]] = set()
        self.set_on_classes: set[tuple[type, str]] = set()
        # By the owner's id and the name: those that are set, and those left to `__getattr__`.
        self.changed_attributes: set[tuple[int, str]] = set()
        self.missing_attributes: set[tuple[int, str]] = set()
        self.read_by_caches: set[str] = set()  # the names that cached functions use
        self.places: dict[Hashable, Place] = {}
        self.accessed: list[Place] = []  # each use of one, in order
        self.published: set[int] = set()  # what was handed back part of the way through the call
        self.cleanups: list[str] = []  # statements that end every call

    @functools.cached_property
    def held(self) -> str:
        """The path of the call's `Store`."""
        return self.step("{}()", self.constant(Store))

    def roots(self) -> list[Any]:
        values = [place.variable.value for place in self.places.values()]
        return values + [mirror for mirror, _, _ in self.mirrors]

    def _place(
        self, key: Hashable, value: Staged, getter: str, setter: Any, *paths: str
    ) -> Variable:
        if key not in self.places:
            staged = self.load(value, self.step(getter, *paths))
            self.places[key] = Place(Variable(staged, -1), staged, setter, paths)
        return self._variable(key)

    def _variable(self, key: Hashable) -> Variable:
        self.accessed.append(self.places[key])
        return self.places[key].variable

    def path_of(self, owner: Staged) -> str | None:
        """How a function, class or module is reached; None for a library's, which stay put."""
        if id(owner) in self.paths:
            return self.paths[id(owner)]
        module = (
            owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", "")
        )
        if str(module).partition(".")[0] in ("withgrad", "numpy", "scipy", "math", "builtins"):
            return None
        self.paths[id(owner)] = path = self.constant(owner)
        if type(owner) is FunctionType:
            self.guard(f"{path}.__code__ is {self.constant(owner.__code__)}")
        return path

    def attribute(self, owner: Staged, name: str, path: str) -> Variable:
        key = (id(owner), name)
        if key in self.places:
            return self._variable(key)
        if isinstance(owner, ModuleType) and not _is_computed(owner, name):
            return self.entry(vars(owner), name, self.step("vars({})", path))
        if name not in getattr(owner, "__dict__", ()):
            bases = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
            self.inherited.update((base, name) for base in bases)
            self.require_no_inherited_change()
        if path not in self.constants and path not in self.container_paths:
            self.container_paths.append(path)
        value, getter = getattr(owner, name, UNBOUND), "getattr({}, {}, UNBOUND)"
        return self._place(key, value, getter, _set_attribute, path, self.constant(name))

    def require_nothing_out_of_date(self, changed: set[int]) -> None:
        """What is read before the call must not be something that the program has `changed`."""
        dicts = {key for key, (_, staged, _) in self.seen.items() if id(staged) in changed}
        dicts |= {id(gc.get_referents(vars(cls))[0]) for cls, _ in self.set_on_classes}
        if not dicts.isdisjoint(self.viewed):
            raise CompileError("a dict is changed, and also read through a view", "read the dict")
        for key, place in self.places.items():
            if type(key) is tuple and key[1] in self.read_by_caches:
                if id(place.variable) in changed:
                    reason = f"`{key[1]}` is changed, and a function under a cache may read it"
                    raise CompileError(reason, "remove the cache")

    def require_no_inherited_change(self) -> None:
        for cls, name in self.inherited & self.set_on_classes:
            raise CompileError(
                f"`{cls.__name__}.{name}` is set, and is also read through an instance or subclass",
                "read it from the class",
            )

    def entry(self, namespace: dict[str, Any], name: str, path: str | None = None) -> Variable:
        key = (id(namespace), name)
        if key in self.places:
            return self._variable(key)
        paths = (path or self.constant(namespace), self.constant(name))
        value = namespace.get(name, UNBOUND)
        is_there = value is not UNBOUND and path is None and type(namespace) is dict
        getter = "{}[{}]" if is_there else "{}.get({}, UNBOUND)"
        return self._place(key, value, getter, _set_entry, *paths)

    def global_variable(self, function: FunctionType, name: str, internal: bool) -> Variable:
        if internal:
            return Variable(function.__globals__.get(name, UNBOUND), -1)
        return self.entry(function.__globals__, name)

    def cell(self, function: Any, position: int) -> Variable:
        cell, path = function.__closure__[position], self.path_of(function)
        if path is None:
            return Variable(cell.cell_contents, -1)
        reach = self.step("{}.__closure__[{}]", path, str(position))
        if id(cell) in self.places:
            self.guard(f"{reach} is {self.paths[id(cell)]}")
        self.paths.setdefault(id(cell), reach)
        paths = (reach, self.constant("cell_contents"))
        value = cell.cell_contents
        return self._place(id(cell), value, "{}.cell_contents", _set_attribute, *paths)

    def defaults_of(self, function: FunctionType) -> tuple[Any, Any]:
        path = self.path_of(function)
        if path is None or not (function.__defaults__ or function.__kwdefaults__):
            return function.__defaults__, function.__kwdefaults__
        start = len(self.accessed)
        defaults = self.attribute(function, "__defaults__", path).value
        keywords = self.attribute(function, "__kwdefaults__", path).value
        del self.accessed[start:]  # they are part of the function
        return defaults, keywords

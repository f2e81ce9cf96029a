"""Turns the caller's values into staged ones.

Arrays and floats become arguments of the native code; whatever else was relied on is checked, on
every call, to be as it was.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import gc
import operator
import sys
from collections.abc import Hashable
from numbers import Number
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MethodType,
    ModuleType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from withgrad.backends.cpu import layouts
from withgrad.errors import CompileError, is_internal
from withgrad.foreign import computes_itself, has_own_rules, refusal
from withgrad.ir import integers
from withgrad.ir.nodes import FLOAT64, INT, INT64, TYPES, Node, Value, as_node
from withgrad.ops import registry
from withgrad.ops.elementwise import Elementwise
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import Primitive
from withgrad.source import is_opaque
from withgrad.staging.boundary import packing, strided
from withgrad.staging.boundary.guards import Guards
from withgrad.staging.containers.columns import Numeric
from withgrad.staging.context import now
from withgrad.staging.heap import rebuilt, state_of
from withgrad.staging.interpreter.frames import Bound
from withgrad.staging.values import (
    NUMPY,
    PYTHON,
    UNBOUND,
    Array,
    Complex,
    Rng,
    Scalar,
    is_inert,
    is_supported,
)

_SHORTEST_FLEXIBLE_AXIS = 5
# A short axis is more often a model's width than a length of data, and is far faster when known.
_LONGEST_WIDTH, _WIDTHS_TRIED = 32, 3
_MODULES = MappingProxyType(sys.modules)
_BY_EQUALITY = (bool, str, bytes, range, slice, frozenset, np.dtype, np.bool_, np.str_)
_KEEP_THEIR_CLASS = (tuple, dict, int, bool, FunctionType, functools.partial)
_BY_IDENTITY = (
    Primitive,
    Elementwise,
    type,
    ModuleType,
    WrapperDescriptorType,
    GenericAlias,
    UnionType,
    np.ufunc,
    enum.Enum,
    type(None),
    type(Ellipsis),
)


def _are_the_same(items: list[Any], before: list[Any]) -> bool:
    return list.__len__(items) == len(before) and all(map(operator.is_, list.copy(items), before))


class RunUncompiled(Exception):
    """An input is tracked by uncompiled code, which has to see the operations on it."""


class ArrayInput(NamedTuple):
    buffer: Node
    path: str
    passed: str  # the path itself, or that of a view or of a contiguous copy
    memory: str | None  # the buffer as an array, if it is the caller's own memory

    def keeps(self, view: Array) -> bool:
        """A view of an argument stays one, unless it was made by flattening a contiguous copy."""
        return bool(self.memory) or len(view.origin) == len(self.buffer.args)


class Loader(Guards):
    """`sizes` holds the integers and extents of earlier calls: one that has changed stays open."""

    def __init__(self, sizes: dict[str, set[int]], flexible: bool) -> None:
        super().__init__()
        self.sizes, self.flexible = sizes, flexible
        self.used_flexibility = False
        self.arrays: list[ArrayInput] = []
        self.strided: dict[str, Array] = {}  # those that are read in place, though not in C order
        self.generators: list[str] = []
        self.container_paths: list[str] = []  # things that could be one object in a later call
        self.changes_objects = False
        self.foreign_paths: list[str] = []
        self.changed_lists: set[int] = set()
        self.packed: set[int] = set()  # lists whose arrays the native code has only copies of
        self.seen: dict[int, tuple[Any, Any, str]] = {}
        self.paths: dict[int, str] = {}  # by the id of the staged value
        self.mirrors: list[tuple[Any, dict[Any, Any], str]] = []
        self.extents: dict[int, tuple[Value, str]] = {}
        self.packed_data: set[Node] = set()
        self.packed_classes: set[type] = set()  # of the records that it has only copies of
        self.viewed: set[int] = set()  # the dicts behind read-only views, which are read beforehand
        self.floats: dict[Node, Any] = {}

    def load(self, value: Any, path: str) -> Any:
        kind = type(value)
        if value is sys.modules:  # it grows all the time, so only what is looked up is checked
            self.guard(f"{path} is {self.constant(value)}")
            return self.load(_MODULES, self.constant(_MODULES))
        if isinstance(value, Overloaded):
            raise RunUncompiled
        if isinstance(value, _BY_IDENTITY) or value is UNBOUND or self._is_known_function(value):
            same = "==" if isinstance(value, BuiltinFunctionType | MethodType) else "is"
            self.guard_object(path, f"{path} {same} {self.constant(value)}")
            return value
        if id(value) in self.seen:
            _, staged, first = self.seen[id(value)]
            self.guard(f"{path} is {first}")
            return staged
        if path not in self.settled or kind not in _KEEP_THEIR_CLASS:
            self.guard(f"type({path}) is {self.constant(kind)}")
        if isinstance(value, _BY_EQUALITY):
            self.guard_object(path, f"{path} == {self.constant(value)}")
            return value
        if isinstance(value, int | float | complex) and has_own_rules(kind):
            raise refusal(kind)
        if isinstance(value, complex | np.complexfloating):
            real = self._number(value.real, self.step("{}.real", path))
            return Complex(real, self._number(value.imag, self.step("{}.imag", path)))
        if isinstance(value, int | float | np.number):
            return self._number(value, path)
        if isinstance(value, tuple) and hasattr(kind, "n_fields"):  # as `sys.float_info`
            self.guard(f"{path} == {self.constant(value)}")
            return value
        if isinstance(value, tuple):
            return self._mirror(value, path)
        if kind is MethodType:
            parts = (
                self.load(getattr(value, n), self.step("{}." + n, path))
                for n in ("__func__", "__self__")
            )
            return Bound(*parts)
        if kind is BuiltinFunctionType and (stand_in := registry.substitute(value)):
            self.guard(f"{path}.__name__ == {self.constant(value.__name__)}")
            owner = self.load(value.__self__, self.step("{}.__self__", path))
            return Bound(stand_in.__func__, owner)  # type: ignore[attr-defined]
        self.seen[id(value)] = (value, value, path)
        staged = self._shared(value, path)
        self.seen[id(value)] = (value, staged, path)
        self.paths[id(staged)] = path
        return staged

    def _is_known_function(self, value: Any) -> bool:
        if type(value) is FunctionType:
            return is_opaque(value) or (
                is_internal(value.__code__.co_filename) and not value.__closure__
            )
        if isinstance(value, BuiltinFunctionType):
            return isinstance(value.__self__, ModuleType | np.ufunc | None)
        if callable(value) and type(value).__module__ in ("numpy.ma.core", "typing"):
            return True
        return (
            callable(value)
            and isinstance(value, Hashable)
            and (value in registry.FUNCTIONS or type(value) is type(np.sum))
        )

    def _shared(self, value: Any, path: str) -> Any:
        kind = type(value)
        if kind in (np.ndarray, np.memmap) and value.dtype.kind in TYPES:
            return self._array(value, path)
        if kind in (np.ndarray, np.memmap) and value.dtype.char in "FD":
            return self._complex_array(value, path)
        if isinstance(value, list | dict) and kind.__module__ in ("builtins", "collections"):
            return self._mirror(value, path)
        if isinstance(value, dict) and not getattr(value, "__dict__", None):
            self.guard(f"not getattr({path}, '__dict__', None)")
            return self._mirror(value, path)
        if dataclasses.is_dataclass(kind) or kind is set:
            return self._mirror(value, path)
        if isinstance(value, list):  # of the user's own class, so its items are taken as they are
            same = f"{self.constant(_are_the_same)}({path}, {self.constant(list.copy(value))})"
            self.guard(same)
            self._load_key(tuple(list.copy(value)))
        if kind is MappingProxyType and value is not _MODULES:
            self.viewed.add(id(gc.get_referents(value)[0]))
        if kind is functools.partial:
            fields = {name: getattr(value, name) for name in ("func", "args", "keywords")}
            parts = [self.load(x, self.settled_step(x, "{}." + n, path)) for n, x in fields.items()]
            return functools.partial(parts[0], *parts[1], **parts[2])
        if kind.__name__ == "Generator" and kind is np.random.Generator:
            self.generators.append(path)
            return Rng(self.parameter(f"{path}.bit_generator.ctypes.bit_generator.value", INT))
        if kind is FunctionType:
            self.guard(f"{path}.__code__ is {self.constant(value.__code__)}")
            self.guard_object(path, f"{path}.__globals__ is {self.constant(value.__globals__)}")
        if computes_itself(kind) or is_inert(value):
            self.foreign_paths.append(path)
        return value  # its attributes are loaded as they are read

    def _has_varied(self, path: str, value: int, times: int = 1) -> bool:
        values = self.sizes.setdefault(self.names[path], set())
        values.add(value)
        return self.flexible and len(values) > times

    def _number(self, value: Any, path: str) -> Any:
        dtype, flavour = (value.dtype, NUMPY) if isinstance(value, np.number) else (FLOAT64, PYTHON)
        if isinstance(value, float | np.float32):
            number = Scalar(self.parameter(path, TYPES["f"]), dtype, flavour)
            self.floats[as_node(number.node)] = value
            return number
        limit = integers.MAX_EXTENT
        if (
            isinstance(value, int | np.signedinteger)
            and self._has_varied(path, int(value))
            and abs(int(value)) <= limit
        ):
            low = 0 if value >= 0 else -limit
            return Scalar(self._integer(path, low, limit), INT64 if flavour else dtype, flavour)
        self.guard_object(path, f"{path} == {self.constant(value)}")
        return value

    def pinned(self, x: Any) -> Any:
        """One of the caller's floats as a constant, which later calls are checked to have too."""
        if type(x) is not Scalar or x.node not in self.floats or np.isnan(self.floats[x.node]):
            return x
        self.guard(f"{self.expressions[x.node]} == {self.constant(self.floats[x.node])}")
        return self.floats[x.node]

    def _integer(self, path: str, low: int, high: int) -> Value:
        self.used_flexibility = True
        self.guard(f"{low} <= {path} <= {high}")
        with now.builder.within(now.builder.scopes[0]):
            node = now.builder.assume(self.parameter(path, INT), low, high)
        self.expressions[as_node(node)] = path
        return node

    def stride(self, value: int, path: str) -> Value:
        if self._has_varied(path, value):
            return self._integer(path, 0, integers.MAX_EXTENT)
        self.guard(f"{path} == {value}")
        return value

    def _extents(self, shape: tuple[int, ...], template: str, path: str) -> tuple[Value, ...]:
        whole = self.step(template, path)
        names = [f"{whole}[{axis}]" for axis in range(len(shape))]
        self.names.update({name: f"{self.names[whole]}[{axis}]" for axis, name in enumerate(names)})
        opened = [
            self._has_varied(name, n, _WIDTHS_TRIED if n <= _LONGEST_WIDTH else 1)
            and n >= _SHORTEST_FLEXIBLE_AXIS
            for name, n in zip(names, shape)
        ]
        if not any(opened):
            self.guard(f"{whole} == {shape}")
            return shape
        self.guard(f"len({whole}) == {len(shape)}")
        extents = []
        for name, n, is_open in zip(names, shape, opened):
            if is_open and n not in self.extents:  # axes of equal length are taken to go together
                self.extents[n] = (self._integer(name, 2, integers.MAX_EXTENT), name)
            extent, expected = self.extents[n] if is_open else (n, str(n))
            self.guard(f"{name} == {expected}")
            extents.append(extent)
        return tuple(extents)

    def _array(self, value: np.ndarray, path: str) -> Any:
        dtype, relevant = value.dtype.newbyteorder("="), layouts.RELEVANT_FLAGS
        first_check = len(self.checks)
        self.guard(f"{path}.dtype == {self.constant(value.dtype)}")
        if not is_supported(dtype):
            return value
        self.guard(f"{path}.flags.num & {relevant} == {value.flags.num & relevant}")
        extents, passed = self._extents(value.shape, "{}.shape", path), path
        is_ready = value.flags.c_contiguous and value.flags.aligned and dtype == value.dtype
        if not is_ready and strided.suits(value, path, extents):
            array, passed, memory = strided.view_of(value, path, extents)
            array.permuted, array.readonly = True, not value.flags.writeable
            self.arrays.append(ArrayInput(array.buffer, path, passed, memory))
            self.strided[path] = array
            return array
        if not is_ready:
            passed = self.step("np.array({}, {}, order='C')", path, self.constant(dtype))
        elif extents == value.shape:
            self.checks[first_check:] = [""] * (len(self.checks) - first_check)
            self.layouts[path] = layouts.describe(value)
        buffer = self.buffer(passed, extents, dtype)
        self.arrays.append(ArrayInput(buffer, path, passed, path if is_ready else None))
        return Array(buffer, permuted=not is_ready, readonly=not value.flags.writeable)

    def _complex_array(self, value: np.ndarray, path: str) -> Complex:
        """Its memory is taken as that of real numbers, with a last axis for the two parts."""
        self.guard(f"{path}.dtype == {self.constant(value.dtype)}")
        dtype = value.real.dtype
        step = self.step("{}[..., None].view({})", path, self.constant(dtype))
        both = self._array(value[..., None].view(dtype), step)
        both.permuted = True  # neither part is contiguous, though NumPy's array may be
        origins = [both.locate((0,) * value.ndim + (k,)) for k in (0, 1)]
        return Complex(*[both.view(both.extents[:-1], both.steps[:-1], start) for start in origins])

    def temporary(self, value: np.ndarray, path: str) -> Node:
        """The buffer of a C-ordered array that the wrapper itself makes on each call."""
        return self.buffer(path, self._extents(value.shape, "{}.shape", path), value.dtype)

    def _mirror(self, value: Any, path: str) -> Any:
        """A copy of a container that holds the staged forms of its entries."""
        contents = packing.contents_of(value, path) if type(value) is list else None
        mirror = now.heap.born([contents], -1) if contents else self._entries(value, path)
        if contents and not isinstance(contents.layout, Numeric):
            self.packed.add(id(mirror))
        if not isinstance(value, tuple):
            now.heap.births[id(mirror)] = -1
            self.container_paths.append(path)
            self.mirrors.append((mirror, state_of(mirror), path))
        return mirror

    def default(self, value: Any) -> Any:
        """A default from a signature or a class. It stays the same object, but may be changed."""
        is_fixed = isinstance(value, (Number, *_BY_EQUALITY, *_BY_IDENTITY))
        return value if is_fixed else self.load(value, self.constant(value))

    def _load_key(self, key: Any) -> None:
        """An object among the keys has attributes that may change, like any other."""
        if isinstance(key, tuple | frozenset):
            for part in key:
                self._load_key(part)
        elif dataclasses.is_dataclass(type(key)):
            if not key.__dataclass_params__.frozen:
                reason = f"a {type(key).__name__}, which can change, is a key of a dict or set"
                raise CompileError(reason, "freeze the dataclass, or use a list of pairs")
        elif type(key).__dictoffset__ or hasattr(key, "__slots__"):
            if not isinstance(key, (*_BY_IDENTITY, *_BY_EQUALITY, Number, MethodType)):
                self.load(key, self.constant(key))

    def pin_key(self, key: Any) -> None:
        """Call where a dict or set is searched, since it matters which object the key is."""
        if isinstance(key, tuple):
            for part in key:
                self.pin_key(part)
        elif id(key) in self.seen and self.seen[id(key)][1] is key:
            self.guard(f"{self.paths[id(key)]} is {self.constant(key)}")

    def _entries(self, value: Any, path: str) -> Any:
        state, template = state_of(value), "{}[{}]"
        if type(value) is tuple:
            self.guard_object(path, f"len({path}) == {len(value)}")
            paths = [self.settled_step(x, template, path, str(k)) for k, x in enumerate(value)]
            return tuple(map(self.load, value, paths))
        if isinstance(value, list | tuple):
            self.guard(f"len({path}) == {len(value)}")
        elif isinstance(value, dict | set):
            self.guard(
                f"[*{path}] == {self.constant(list(value))}" if value else f"not len({path})"
            )
            for key in value:
                self._load_key(key)
        else:
            template = "getattr({}, {})"
        if type(value) is not set:
            if isinstance(value, dict) and type(value).__getitem__ is not dict.__getitem__:
                template = "dict.__getitem__({}, {})"
            state = {
                key: self.load(part, self.step(template, path, self.constant(key)))
                for key, part in state.items()
            }
        mirror = rebuilt(type(value), state)
        if hasattr(value, "default_factory"):
            mirror.default_factory = self.load(
                value.default_factory, self.step("{}.default_factory", path)
            )
        return mirror

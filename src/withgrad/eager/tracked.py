"""Tracked scalars and arrays: NumPy values that record what is computed from them.

They subclass neither `ndarray` nor `float`, whose fast paths would drop derivatives unseen.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from withgrad.eager.graph import ACCUMULATE, GATHER, PICK, STORE, VIEW, Node, Window, plain
from withgrad.ops import core, registry
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.overloaded import BINARY_OPERATORS, Overloaded
from withgrad.ops.primitive import Primitive

WOULD_DROP = (
    "a tracked value was converted to a plain {}, which would drop its derivative. In a bare "
    "`with gradient` block, or a function whose source cannot be read, forms such as "
    "plain[i] = tracked, np.array([tracked]) and math.exp(tracked) cannot be followed: put the "
    "code in a function and use wg.grad or wg.jit. To leave tracking on purpose, use wg.value_of; "
    "for a function that withgrad cannot see into, use wg.custom_gradient"
)
REAL_ONLY = "withgrad works on real numbers; complex values are not supported"


class Tracked(Overloaded):
    """A tracked scalar. `weak` marks a Python float, which does not widen float32 arrays."""

    __slots__ = ("node", "origin", "weak")

    def __init__(self, node: Node, weak: bool = False) -> None:
        self.node = node
        self.weak = weak

    def read(self) -> Node:
        return self.node

    @property
    def example(self) -> Any:
        """A NumPy value of the same shape, dtype and layout."""
        return self.node.value

    shape = property(lambda self: self.example.shape)
    ndim = property(lambda self: self.example.ndim)
    size = property(lambda self: self.example.size)
    dtype = property(lambda self: self.example.dtype)

    def _operator(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if ufunc is np.matmul:
            return apply_primitive(core.matmul, operands, {})
        other = operands[-1] if operands[0] is self else operands[0]
        if type(other) not in _COMMON and not (core.is_numeric(other) or hasattr(other, "__len__")):
            if not isinstance(other, int | float | complex):
                return NotImplemented
        if isinstance(other, str):
            return NotImplemented
        result = apply_elementwise(BY_FUNCTION[ufunc], operands)
        if self.weak and type(result) is Tracked:
            result.weak = type(other) in (int, float) or getattr(other, "weak", False)
        return result

    def _elementwise(self, op: Elementwise, operands: tuple[Any, ...]) -> Any:
        return apply_elementwise(op, operands)

    def _primitive(self, op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return apply_primitive(op, operands, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            if ufunc in BY_FUNCTION:
                return apply_elementwise(BY_FUNCTION[ufunc], inputs)
            if ufunc is np.matmul:
                return apply_primitive(core.matmul, inputs, {})
        registry.load_library()
        targets = inputs[:1] if method == "at" else kwargs.get("out", ())
        if promoted.get() is None and not all(isinstance(target, Tracked) for target in targets):
            raise TypeError(WOULD_DROP.format("array"))
        if method != "__call__":
            return call_library(getattr(ufunc, method), inputs, kwargs)
        if ufunc in BY_FUNCTION or ufunc is np.matmul:
            if not kwargs:
                return apply_elementwise(BY_FUNCTION[ufunc], inputs)
            return call_library(ufunc.__call__, inputs, kwargs)
        return call_library(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_library(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name != "origin":
            registry.load_library()
            if name in registry.PROPERTIES:
                return run_library(registry.PROPERTIES[name], (self,), {})
            if (np.ndarray, name) in registry.METHODS:
                found = registry.METHODS[np.ndarray, name]
                return lambda *args, **kwargs: run_library(found, (self, *args), kwargs)
            if hasattr(np.ndarray, name):
                if not self.read().is_open:
                    return getattr(self._escape("array"), name)
                raise TypeError(f"withgrad cannot differentiate the array attribute `{name}`")
        raise AttributeError(f"a tracked value has no attribute {name!r}")

    def _escape(self, kind: str) -> Any:
        node = self.read()
        if node.is_open:
            raise TypeError(WOULD_DROP.format(kind))
        for level in node.levels:
            level.escaped = True
        return node.value

    def __float__(self) -> float:
        return float(self._escape("float"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._escape("array"), dtype)

    def __reduce__(self) -> Any:
        return self._escape("value").__reduce__()

    def __copy__(self) -> Any:
        return core.cast(self, dtype=self.dtype)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    __hash__ = None  # type: ignore[assignment]  # a cache keyed on the value would lose derivatives


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.read().value, *args)


for _constant in (bool, int, round, str, repr, format, math.floor, math.ceil, math.trunc):
    setattr(Tracked, f"__{_constant.__name__}__", _on_value(_constant))


class TrackedArray(Tracked):
    """A tracked array, with NumPy's view and aliasing rules.

    An array that owns its data copies it to `memory` on the first write, so that values in the
    graph stay as they were. A view has a `base` and rereads it whenever the base has been written.
    """

    __slots__ = ("base_array", "geometry", "memory", "version")

    def __init__(self, node: Any, base: TrackedArray | None = None, geometry: Any = None) -> None:
        self.node = node
        self.weak = False
        self.base_array = base
        self.geometry: np.ndarray = node.value if base is None else geometry
        self.memory: np.ndarray | None = None
        self.version: Node | None = None

    @property
    def example(self) -> np.ndarray:
        return self.geometry

    @property
    def root(self) -> TrackedArray:
        return self if self.base_array is None else self.base_array

    @property
    def window(self) -> Window:
        return Window(self.geometry, self.root.geometry)

    def contents(self) -> np.ndarray:
        """The current values, which a later write may change."""
        root = self.root
        if root.memory is None:
            return self.geometry
        return root.memory if root is self else self.window.onto(root.memory)

    def read(self) -> Node:
        base = self.base_array
        if base is None:
            if self.node.value is None:
                self.node.value = self.contents().copy("K")
        elif self.version is not base.node:
            value = self.geometry if base.memory is None else self.contents().copy("K")
            self.node, self.version = Node(VIEW, value, (base.node,), self.window), base.node
        return self.node

    def viewing(self, result: Any) -> Any:
        """The tracked form of a view of this array's geometry, or None if NumPy made a copy."""
        if type(result) is np.ndarray and _owner(result) is _owner(self.geometry):
            return TrackedArray(None, self.root, result)
        return None

    def __getitem__(self, index: Any) -> Any:
        index = _frozen_index(index)
        picked = self.geometry[index]
        view = self.viewing(picked)
        if view is not None:
            return view
        root = self.root
        if root.memory is not None:
            picked = self.contents()[index]
        return wrap(Node(GATHER, picked, (root.node,), (self.window, index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.write(STORE, index, value)

    def write(self, kind: str, index: Any, value: Any) -> None:
        if not self.geometry.flags.writeable:
            raise ValueError("assignment destination is read-only")
        index, source, root = _frozen_index(index), operand_of(value), self.root
        if root.memory is None:
            root.memory = root.geometry.copy("K")
        assign = operator.setitem if kind is STORE else np.add.at
        assign(self.contents(), index, plain(source))
        root.node = Node(kind, None, (root.node, source), (self.window, index))
        if promoted.get() and id(root.geometry) in promoted.get():  # type: ignore[operator]
            self.geometry[index] = np.nan

    def __len__(self) -> int:
        return len(self.geometry)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def update(self: TrackedArray, other: Any) -> TrackedArray:
        result = self._operator(ufunc, self, other)
        if result.shape != self.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {self.shape} "
                f"doesn't match the broadcast shape {result.shape}"
            )
        self[...] = result
        return self

    return update


for _name, _ufunc in BINARY_OPERATORS.items():
    setattr(TrackedArray, f"__i{_name}__", _in_place(_ufunc))

_COMMON = {Tracked, TrackedArray, np.ndarray, np.float64, float, int}


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _frozen_index(index: Any) -> Any:
    if type(index) is tuple:
        return tuple([_frozen_index(part) for part in index])
    if isinstance(index, Tracked):
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if isinstance(index, list) and not index:
        return np.empty(0, int)
    return np.array(index) if hasattr(index, "__len__") else index


def wrap(node: Node) -> Tracked:
    return TrackedArray(node) if type(node.value) is np.ndarray else Tracked(node)


# Recording operations

_SHARED_SNAPSHOT_SIZE = 256
_snapshots: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def _snapshot(array: np.ndarray) -> np.ndarray:
    """A copy the user cannot overwrite, shared between uses while the array stays the same."""
    if array.dtype.kind not in "fiub":
        raise TypeError(REAL_ONLY if array.dtype.kind == "c" else f"cannot use {array.dtype} data")
    if array.size < _SHARED_SNAPSHOT_SIZE:
        return array.copy("K")
    key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
    copy = _snapshots.get(key)
    bits = f"u{array.itemsize}"
    if copy is None or not np.array_equal(copy.view(bits), array.view(bits)):
        copy = _snapshots[key] = array.copy("K")
    return copy


def operand_of(x: Any) -> Any:
    """The node or the constant that an operation should remember for `x`."""
    kind = type(x)
    if kind is Tracked:
        return x.node
    if kind is float or kind is int or kind is np.float64:
        return x
    x = lift(x)
    if isinstance(x, Tracked):
        return x.read()
    if isinstance(x, list | tuple) and holds_tracked(x):
        return call_library(np.array, (x,), {}).read()
    if isinstance(x, np.ma.MaskedArray | np.matrix):
        raise TypeError(f"withgrad does not support {kind.__name__}; use a plain array")
    return _snapshot(np.asarray(x))[()] if np.isscalar(x) else _snapshot(np.asarray(x))


def apply_elementwise(op: Elementwise, operands: tuple[Any, ...]) -> Any:
    sources = tuple([operand_of(x) for x in operands])
    values = [x.value if type(x) is Node else x for x in sources]
    value = op.function(*values)
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind != "f":
        return value
    if any([getattr(v, "dtype", dtype) != dtype for v in values]):
        value = op.function(
            *[float(v) if getattr(x, "weak", False) else v for x, v in zip(operands, values)]
        )
    for source, partial in zip(sources, op.partials):
        if partial is not None and type(source) is Node:
            return wrap(Node(op, value, sources))
    return value


def _dense(value: Any) -> Any:
    """A result that owns writeable memory, as every array that views can be taken of must."""
    if type(value) is float:
        return np.float64(value)
    if type(value) is np.ndarray and (value.base is not None or not value.flags.writeable):
        return value.copy("K")
    return value


def _is_float(value: Any) -> bool:
    kind = np.asarray(value).dtype.kind
    if kind == "c":
        raise TypeError(REAL_ONLY)
    return kind == "f"


def apply_primitive(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if type(op) is core.View:
        return _take_view(op, operands[0], options)
    sources = tuple([operand_of(x) for x in operands])
    value = op.forward(*[plain(source) for source in sources], **options)
    if op.vjp is None:
        return value
    if not isinstance(value, tuple):
        value = _dense(value)
        return wrap(Node(op, value, sources, options)) if _is_float(value) else value
    whole = Node(op, tuple([_dense(part) for part in value]), sources, options)
    return tuple(
        wrap(Node(PICK, part, (whole,), position)) if _is_float(part) else part
        for position, part in enumerate(whole.value)
    )


def _take_view(op: Primitive, x: Tracked, options: dict[str, Any]) -> Any:
    if not isinstance(x, TrackedArray):
        x = TrackedArray(Node(core.broadcast, np.array(x.example), (x.node,), {"shape": ()}))
    view = x.viewing(op.forward(x.geometry, **options))
    if view is None:
        return _take_view(op, core.cast(x, dtype=x.dtype, order="C"), options)
    return view


# Plain arrays that tracked values have been written into

promoted: ContextVar[dict[int, TrackedArray] | None] = ContextVar("promoted", default=None)


@contextmanager
def promotion() -> Iterator[None]:
    """Lets rewritten code write tracked values into plain arrays.

    Each such array gets a tracked twin, which rewritten code reads in its place. Until the scope
    ends the plain array shows NaN where it was written, so code that reaches it some other way
    cannot take a tracked value for a constant.
    """
    if promoted.get() is not None:
        yield
        return
    twins: dict[int, TrackedArray] = {}
    token = promoted.set(twins)
    try:
        yield
    finally:
        promoted.reset(token)
        for twin in twins.values():
            twin.geometry[...] = twin.contents()


def lift(x: Any) -> Any:
    """The tracked twin of a plain array that has one; anything else as it is."""
    if type(x) is np.ndarray:
        twins = promoted.get()
        if twins:
            twin = twins.get(id(_owner(x)))
            if twin is not None:
                return twin if x is twin.geometry else TrackedArray(None, twin, x)
    return x


def promote(array: np.ndarray) -> TrackedArray:
    twins, owner = promoted.get(), _owner(array)
    if twins is None or owner.dtype != array.dtype or not owner.flags.writeable:
        raise TypeError(WOULD_DROP.format("array"))
    if not np.shares_memory(owner.ravel("K"), owner) and owner.size:
        raise TypeError("a tracked value cannot be written into an array made with as_strided")
    if id(owner) not in twins:
        twin = twins[id(owner)] = TrackedArray(Node(STORE, owner, ()))
        twin.node.value, twin.memory = None, owner.copy("K")
    return lift(array)  # type: ignore[no-any-return]


def write(target: Any, kind: str, index: Any, value: Any) -> None:
    """`target[index] = value`, or `np.add.at`, on an array that may be plain."""
    target = lift(target)
    if type(target) is np.ndarray and holds_tracked(value):
        if target.dtype.kind == "f":
            target = promote(target)
        elif target.dtype.kind in "iub":
            value = plain(operand_of(value))
    if isinstance(target, TrackedArray):
        target.write(kind, index, value)
    elif kind is ACCUMULATE:
        np.add.at(target, index, value)
    else:
        target[index] = value


def holds_tracked(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(holds_tracked, x))
    return isinstance(lift(x), Tracked)


# The library


def call_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    registry.load_library()
    stand_in = registry.substitute(function)
    if stand_in is not None:
        return run_library(stand_in, args, kwargs)
    tracked = [x for x in (*args, *kwargs.values()) if isinstance(x, Tracked)]
    if tracked and not any(x.read().is_open for x in tracked):
        return function(*map(_escaped, args), **{k: _escaped(v) for k, v in kwargs.items()})
    raise TypeError(
        f"withgrad cannot differentiate {getattr(function, '__name__', function)}. Give it a "
        "derivative with wg.custom_gradient, or pass it wg.value_of(x) if none is needed"
    )


def _escaped(x: Any) -> Any:
    return np.array(x)[()] if isinstance(x, Tracked) else x


def run_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Library code is plain NumPy, so it runs rewritten like the user's; that module needs this one.
    from withgrad.eager.calls import call

    return call(function, *args, **kwargs)

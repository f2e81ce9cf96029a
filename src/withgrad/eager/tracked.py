"""Tracked scalars and arrays: NumPy values that record what is computed from them.

They subclass neither `ndarray` nor `float`, whose fast paths would drop derivatives unseen.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from withgrad import eager
from withgrad.eager.constants import frozen, frozen_index, require_real, snapshot
from withgrad.eager.graph import GATHER, PICK, STORE, VIEW, Node, Window, owner_of, plain, watcher
from withgrad.ops import core
from withgrad.ops.elementwise import BY_FUNCTION, Elementwise
from withgrad.ops.overloaded import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, Overloaded
from withgrad.ops.primitive import Primitive

WOULD_DROP = (
    "a tracked value was converted to a plain {}, which would drop its derivative. In a bare "
    "`with gradient` block, or a function whose source cannot be read, forms such as "
    "plain[i] = tracked, np.array([tracked]) and math.exp(tracked) cannot be followed: put the "
    "code in a function and use wg.grad or wg.jit. To leave tracking on purpose, use wg.value_of; "
    "for a function that withgrad cannot see into, use wg.custom_gradient"
)


class Tracked(Overloaded):
    """A tracked scalar. `weak` marks a Python float, which does not widen float32 arrays."""

    __slots__ = ("node", "origin", "weak")
    origin: Node  # set on the inputs of a block only

    def __init__(self, node: Node, weak: bool = False) -> None:
        self.node = node
        self.weak = weak

    def read(self) -> Node:
        return self.node

    @property
    def example(self) -> Any:
        """A value of the type, shape, dtype and layout that untracked code would have here."""
        return float(self.node.value) if self.weak else self.node.value

    @property
    def is_open(self) -> bool:
        return self.node.is_open

    shape: Any = ()
    ndim: Any = 0
    size: Any = 1
    dtype = property(lambda self: self.node.value.dtype)

    def _elementwise(self, op: Elementwise, operands: tuple[Any, ...]) -> Any:
        return apply_elementwise(op, op.function, operands)

    def _primitive(self, op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return apply_primitive(op, operands, options)

    # The library is plain NumPy, and runs rewritten like the user's code. That machinery is built
    # on this module, so it is reached through the package.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            if ufunc in BY_FUNCTION:
                return apply_elementwise(BY_FUNCTION[ufunc], ufunc, inputs)
            if ufunc is np.matmul:
                return _matmul(*inputs)
        return eager.protocols.ufunc_call(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return eager.protocols.function_call(function, args, kwargs)

    def escape(self, kind: str) -> Any:
        """The plain value, which may be had only after the block."""
        node = self.read()
        if node.is_open:
            raise TypeError(WOULD_DROP.format(kind))
        for level in node.levels:
            level.note_escape()
        return node.value.copy() if type(node.value) is np.ndarray else self.example

    def __float__(self) -> float:
        return float(self.escape("float"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.escape("array"), dtype)

    def __reduce__(self) -> Any:
        return operator.pos, (self.escape("value"),)

    def __copy__(self) -> Any:
        return core.cast(self, dtype=self.dtype) if isinstance(self, TrackedArray) else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __hash__(self) -> int:
        raise TypeError(
            "a tracked value is unhashable, since a set, dict or cache keyed on it would lose its "
            "derivative. Keep it in a list of pairs, or use wg.value_of for a constant key"
        )


class TrackedArray(Tracked):
    """A tracked array, with NumPy's view and aliasing rules.

    An array that owns its data copies it to `memory` on the first write, so that values in the
    graph stay as they were. A view has a `root` and rereads it whenever that has been written.
    """

    __slots__ = ("geometry", "memory", "root", "version", "window")

    def __init__(self, node: Any, root: TrackedArray | None = None, geometry: Any = None) -> None:
        self.node = node
        self.root = root
        self.geometry: np.ndarray = node.value if geometry is None else geometry
        self.memory: np.ndarray | None = None
        self.version: Node | None = None
        self.window: Window | None = None

    weak = False
    example = property(operator.attrgetter("geometry"))
    shape = property(operator.attrgetter("geometry.shape"))
    ndim = property(operator.attrgetter("geometry.ndim"))
    size = property(operator.attrgetter("geometry.size"))
    dtype = property(operator.attrgetter("geometry.dtype"))

    @property
    def is_open(self) -> bool:
        return self.located()[0].node.is_open

    def located(self) -> tuple[TrackedArray, Window]:
        """The array that owns the data, and this one's place in it."""
        root = self if self.root is None else self.root
        if self.window is None:
            self.window = Window(self.geometry, root.geometry)
        return root, self.window

    def contents(self) -> np.ndarray:
        """The current values, which a later write may change."""
        root, window = self.located()
        return self.geometry if root.memory is None else window.onto(root.memory)

    def read(self) -> Node:
        root = self.root
        if root is None:
            if self.node.value is None:
                self.node.value = self.contents().copy("K")
        elif self.version is not root.node:
            value = self.geometry if root.memory is None else self.contents().copy("K")
            self.node = Node(VIEW, value, (root.node,), self.located()[1])
            self.version = root.node
        return self.node

    def viewing(self, result: Any) -> Any:
        """The tracked form of a view of this array's geometry, or None if NumPy made a copy."""
        if type(result) is np.ndarray and owner_of(result) is owner_of(self.geometry):
            return TrackedArray(None, self if self.root is None else self.root, result)
        return None

    def __getitem__(self, index: Any) -> Any:
        index = frozen_index(index)
        picked = self.geometry[index]
        view = self.viewing(picked)
        if view is not None:
            return view
        root, window = self.located()
        if root.memory is not None:
            picked = window.onto(root.memory)[index]
        return wrap(Node(GATHER, _dense(picked), (root.node,), (window, index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.write(STORE, index, value)

    def write(self, kind: str, index: Any, value: Any) -> None:
        if not self.geometry.flags.writeable:
            raise ValueError("assignment destination is read-only")
        index, source = frozen_index(index), operand_of(value)
        root, window = self.located()
        if kind is STORE and window.overlaps:
            raise TypeError("withgrad cannot follow a write to a view whose elements overlap")
        if root.memory is None:
            root.memory = root.geometry.copy("K")
        assign: Any = operator.setitem if kind is STORE else np.add.at
        assign(window.onto(root.memory), index, plain(source))
        root.node = Node(kind, None, (root.node, source), (window, index))
        if id(root.geometry) in (promoted.get() or ()):
            self.geometry[index] = np.nan

    def __len__(self) -> int:
        return len(self.geometry)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))


def wrap(node: Node) -> Tracked:
    return TrackedArray(node) if type(node.value) is np.ndarray else Tracked(node)


# Plain arrays that tracked values have been written into, by `id`: see `promotion.py`.
promoted: ContextVar[dict[int, TrackedArray] | None] = ContextVar("promoted", default=None)


def lift(x: Any) -> Any:
    """The tracked twin of a plain array that has one; anything else as it is."""
    if type(x) is np.ndarray:
        twins = promoted.get()
        if twins:
            twin = twins.get(id(x if x.base is None else owner_of(x)))
            if twin is not None:
                return twin if x is twin.geometry else TrackedArray(None, twin, x)
    return x


def holds_tracked(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return any(map(holds_tracked, x))
    if type(x) is slice:
        return holds_tracked((x.start, x.stop, x.step))
    return isinstance(lift(x), Tracked)


# Recording operations

_NUMBERS = frozenset([float, int, bool, np.float64])
_COMMON = _NUMBERS | {Tracked, TrackedArray, np.ndarray}
_SQUARE = BY_FUNCTION[np.square]


def operand_of(x: Any) -> Any:
    """The node or the constant that an operation should remember for `x`."""
    if type(x) is TrackedArray:
        return x.read()
    if type(x) in _NUMBERS:
        return x
    x = lift(x)
    if isinstance(x, Tracked):
        return x.read()
    if type(x) is np.ndarray:
        return snapshot(x)
    if isinstance(x, list | tuple) and holds_tracked(x):
        return eager.calls.call(np.array, x).read()
    return frozen(x)


def apply_elementwise(op: Elementwise, function: Any, operands: tuple[Any, ...]) -> Any:
    """Records `op`, computed by `function`: its ufunc, or the Python operator that means it."""
    sources, values, labelled = [], [], False
    for x in operands:
        kind = type(x)
        if kind is TrackedArray:
            source = x.read()
            value = source.value
        elif kind is Tracked:
            source = x.node
            value = float(source.value) if x.weak else source.value
        elif kind in _NUMBERS:
            source = value = x
        else:
            source = operand_of(x)
            value = plain(source)
            labelled = labelled or hasattr(kind, "iloc")
        sources.append(source)
        values.append(value)
    value = function(*values)
    if watch := watcher.get():
        watch(op.name, operands, value)
    kind = type(value)
    if kind is np.float64 or kind is float or _is_float(value):
        if None not in op.partials or any(map(_carries_derivative, sources, op.partials)):
            if kind is np.ndarray:
                value = TrackedArray(Node(op, value, tuple(sources)))
            elif kind is float:
                value = Tracked(Node(op, np.float64(value), tuple(sources)), True)
            else:
                value = Tracked(Node(op, value, tuple(sources)))
    return eager.series.relabelled(value, operands) if labelled else value


def _carries_derivative(source: Any, partial: Any) -> bool:
    return partial is not None and type(source) is Node


def _is_float(value: Any) -> bool:
    dtype = np.asarray(value).dtype
    if dtype.kind == "f":
        return True
    require_real(dtype)
    return False


def _dense(value: Any) -> Any:
    """A result that fills writeable memory, as every array that views can be taken of must."""
    if type(value) is np.ndarray and not (value.flags.forc and value.flags.writeable):
        return value.copy("K")
    return np.float64(value) if type(value) is float else value


def _custom_result(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple([_custom_result(part) for part in value])
    if holds_tracked(value) and operand_of(value).is_open:
        raise TypeError(
            "a function with a custom gradient used a tracked value that is not one of its "
            "positional arguments, so its rule cannot account for it. Pass it as an argument"
        )
    return np.array(plain(operand_of(value)))[()]


def apply_primitive(op: Primitive, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if type(op) is core.View or op is core.broadcast:
        return _take_view(op, operands[0], options)
    sources = tuple([operand_of(x) for x in operands])
    values = [x.value if type(x) is Node else x for x in sources]
    if op.is_custom:
        value = _custom_result(op.forward(*map(private_copy, values), **options))
    else:
        value = op.forward(*values, **options)
    if watch := watcher.get():
        watch("index" if op.vjp is None else op.name, operands, value)
    if op.vjp is None:
        return value
    if not isinstance(value, tuple):
        return wrap(Node(op, _dense(value), sources, options)) if _is_float(value) else value
    return parts_of(Node(op, tuple([_dense(part) for part in value]), sources, options))


def private_copy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(private_copy, value))
    is_array = isinstance(value, np.ndarray | TrackedArray)
    return core.cast(value, dtype=value.dtype) if is_array else value


def parts_of(whole: Node) -> tuple[Any, ...]:
    """The results of a primitive that has several."""
    return tuple(
        wrap(Node(PICK, part, (whole,), position)) if _is_float(part) else private_copy(part)
        for position, part in enumerate(whole.value)
    )


def _matmul(a: Any, b: Any) -> Any:
    left, right = operand_of(a), operand_of(b)
    product = wrap(Node(core.matmul, plain(left) @ plain(right), (left, right), {}))
    if type(a) in _COMMON or not hasattr(type(a), "iloc") or product.ndim == 0:
        return product
    return eager.series.row_labelled(product, a)


def _take_view(op: Primitive, x: Tracked, options: dict[str, Any]) -> Any:
    if not isinstance(x, TrackedArray):
        x = TrackedArray(Node(core.broadcast, np.array(x.node.value), (x.node,), {"shape": ()}))
    view = x.viewing(op.forward(x.geometry, **options))
    if view is None:
        return _take_view(op, core.cast(x, dtype=x.dtype, order="C"), options)
    return view


# Operators. Python's own compute the values, so a weak scalar behaves exactly as a float does.


def _binary(name: str, ufunc: np.ufunc, reflected: bool) -> Callable[[Any, Any], Any]:
    op, function = BY_FUNCTION.get(ufunc), getattr(operator, f"__{name}__")

    def method(self: Tracked, other: Any) -> Any:
        if type(other) not in _COMMON:
            if isinstance(other, str) or not (np.isscalar(other) or hasattr(other, "__len__")):
                return NotImplemented
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
        operands = (other, self) if reflected else (self, other)
        return _matmul(*operands) if op is None else apply_elementwise(op, function, operands)

    return method


def _unary(name: str, ufunc: np.ufunc) -> Callable[[Any], Any]:
    op, function = BY_FUNCTION[ufunc], getattr(operator, name)
    return lambda self: apply_elementwise(op, function, (self,))


_general_power = _binary("pow", np.power, False)


def _power(self: Tracked, exponent: Any) -> Any:
    if type(exponent) is int and exponent == 2:
        return apply_elementwise(_SQUARE, lambda x: x**2, (self,))
    return _general_power(self, exponent)


def _in_place(name: str) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def update(self: TrackedArray, other: Any) -> TrackedArray:
        result = function(self, other)
        if result.shape != self.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {self.shape} "
                f"doesn't match the broadcast shape {result.shape}"
            )
        self.write(STORE, ..., result)
        return self

    return update


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tracked, *args: Any) -> Any:
        value = function(self.contents() if isinstance(self, TrackedArray) else self.example, *args)
        if not isinstance(value, str) and (watch := watcher.get()):
            watch("floor", (self,), value)
        return value

    return method


for _name, _ufunc in (BINARY_OPERATORS | COMPARISONS).items():
    setattr(Tracked, f"__{_name}__", _binary(_name, _ufunc, False))
for _name, _ufunc in BINARY_OPERATORS.items():
    setattr(Tracked, f"__r{_name}__", _binary(_name, _ufunc, True))
    setattr(TrackedArray, f"__i{_name}__", _in_place(_name))
for _name, _ufunc in UNARY_OPERATORS.items():
    setattr(Tracked, f"__{_name}__", _unary(_name, _ufunc))
for _constant in (bool, int, round, str, repr, format, math.floor, math.ceil, math.trunc):
    setattr(Tracked, f"__{_constant.__name__}__", _on_value(_constant))
Tracked.__pow__ = _power  # type: ignore[operator]

"""Tracked scalars and arrays: NumPy values that record what is computed from them.

They subclass neither `ndarray` nor `float`, whose fast paths would drop derivatives unseen.
Their operators and NumPy's hooks are added by `protocols.py`.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from withgrad.eager.constants import frozen, frozen_index, snapshot
from withgrad.eager.graph import GATHER, STORE, VIEW, Node, Window, owner_of, plain
from withgrad.eager.refusals import would_drop
from withgrad.errors import Refusal, refusal_log
from withgrad.foreign import is_sparse, is_sparse_stand_in, plain_array
from withgrad.ops import core
from withgrad.ops.complex.pairs import is_complex, names_complex_dtype
from withgrad.ops.dispatch import is_masked
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import primitive
from withgrad.trees import LEAF_TYPES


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

    def presented(self, values: Any) -> Any:
        """Plain values, in the form that untracked code would have them here."""
        return values

    def escape(self, kind: str) -> Any:
        """The plain value, which may be had only after the block."""
        node = self.read()
        if node.is_open:
            refusal = would_drop(kind)
            if refusal_log.get() is None:  # this is another thread than the block's
                for level in node.levels:
                    level.refusals.record(refusal)
            raise refusal
        for level in node.levels:
            level.note_escape()
        return node.value.copy() if type(node.value) is np.ndarray else self.example

    def __float__(self) -> float:
        return float(self.escape("float"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.escape("array"), dtype)

    def __reduce__(self) -> Any:
        return operator.pos, (self.presented(self.escape("value")),)

    def __copy__(self) -> Any:
        return core.cast(self, dtype=self.dtype) if isinstance(self, TrackedArray) else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __hash__(self) -> int:
        if isinstance(self, TrackedArray):
            raise TypeError("unhashable type: 'numpy.ndarray'")
        raise Refusal(
            "a tracked value is unhashable, since a set, dict or cache keyed on it would lose its "
            "derivative",
            "remove the cache, or keep the values in a list of pairs",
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
        return wrap(Node(GATHER, dense(picked), (root.node,), (window, index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.write(STORE, index, value)

    def write(self, kind: str, index: Any, value: Any) -> None:
        if not self.geometry.flags.writeable:
            raise ValueError("assignment destination is read-only")
        index, source = frozen_index(index), operand_of(unmasked(value))
        root, window = self.located()
        if kind is STORE and window.overlaps:
            raise Refusal(
                "withgrad cannot follow a write to a view whose elements overlap",
                "write into a copy of the view",
            )
        assign: Any = operator.setitem if kind is STORE else np.add.at
        with _writing:
            if root.memory is None:
                root.memory = root.geometry.copy("K")
            assign(window.onto(root.memory), index, plain(source))
            root.node = Node(kind, None, (root.node, source), (window, index))
        if twins and twins.get(id(owner_of(root.geometry))) is root:
            self.geometry[index] = _PLACEHOLDER

    def __len__(self) -> int:
        return len(self.geometry)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))


LEAF_TYPES.update((Tracked, TrackedArray))


def unmasked(value: Any) -> Any:
    """What a write of a value puts into an array that has no mask."""
    return value.data if hasattr(type(value), "stands_for") and is_masked(type(value)) else value


def wrap(node: Node) -> Tracked:
    return TrackedArray(node) if type(node.value) is np.ndarray else Tracked(node)


# Plain arrays that tracked values have been written into, by `id`: see `promotion.py`.
twins: dict[int, TrackedArray] = {}  # those of every thread, since a call may start threads
promoted: ContextVar[dict[int, TrackedArray] | None] = ContextVar("promoted", default=None)
_writing = threading.RLock()  # threads may fill different parts of one array

# A NaN that no computation makes. Its bits fit in a float32.
_PLACEHOLDER_BITS = 0x7FFD_6AD2_0000_0000
_PLACEHOLDER = np.uint64(_PLACEHOLDER_BITS).view(np.float64)


def is_placeholder(x: Any) -> bool:
    """Whether any element is what a promoted array shows, or was computed from that."""
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return False
    return _PLACEHOLDER_BITS in np.abs(x[np.isnan(x)].astype(np.float64)).view(np.uint64)


def lift(x: Any) -> Any:
    """The tracked twin of a plain array that has one; anything else as it is."""
    if twins and type(x) is np.ndarray:
        twin = twins.get(id(x if x.base is None else owner_of(x)))
        if twin is not None:
            if x.dtype.kind == "c":
                return twin._joined(lift(x.real), lift(x.imag))  # type: ignore[attr-defined]
            return twin if x is twin.geometry else TrackedArray(None, twin, x)
    return x


_PLAIN = frozenset([np.ndarray, Tracked, TrackedArray, float, int])


def holds_tracked(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return any(map(holds_tracked, x))
    if type(x) is slice:
        return holds_tracked((x.start, x.stop, x.step))
    if type(x) not in _PLAIN and is_sparse(type(x)):
        return is_sparse_stand_in(type(x)) or holds_tracked(vars(x).get("data"))
    return isinstance(lift(x), Tracked)


def holds_complex(x: Any) -> bool:
    """Whether an argument is complex, holds complex items, or asks for them."""
    if isinstance(x, (list, tuple)):
        return any(map(holds_complex, x))
    return is_complex(x) or names_complex_dtype(x)


NUMBERS = frozenset([float, int, bool, np.float64])


def operand_of(x: Any) -> Any:
    """The node or the constant that an operation should remember for `x`."""
    if type(x) is TrackedArray:
        return x.read()
    if type(x) in NUMBERS:
        return x
    x = lift(x)
    if type(x) is np.ndarray:
        return snapshot(x)
    if isinstance(x, Tracked):
        return x.read()
    if isinstance(x, list | tuple) and holds_tracked(x):
        return from_sequence(x).read()
    return frozen(x)


def from_sequence(items: Any) -> Any:
    """`np.array` of nested sequences that may hold tracked values."""
    items = lift(items)
    if isinstance(items, TrackedArray) and type(items) is not TrackedArray:
        return items.viewing(items.geometry)  # without its labels
    if isinstance(items, Tracked):
        return items
    if not holds_tracked(items):
        return np.array(plain_array(items))
    return _stack(*[from_sequence(item) for item in items])


@primitive(vjp=lambda needed, g, ans, *items: tuple([g[k] for k in range(len(items))]))
def _stack(*items: Any) -> Any:
    return np.array(items)


def dense(value: Any) -> Any:
    """A result that fills writeable memory, as every array that views can be taken of must."""
    if type(value) is np.ndarray and not (value.flags.forc and value.flags.writeable):
        return value.copy("K")
    return np.float64(value) if type(value) is float else value


def private_copy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(private_copy, value))
    is_array = isinstance(value, np.ndarray | TrackedArray)
    return core.cast(value, dtype=value.dtype) if is_array else value

"""The nodes of the IR.

A program is a list of nodes. Scalars are immutable; everything that changes lives in a buffer,
so loops and branches carry no values. An operand is a node or a Python `int`, `float` or `bool`.

`operations` lists what a node can be. A `float` operand takes the type of the floats beside it.

An index has one entry per axis, or a single entry that counts through the whole buffer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

import numpy as np

from withgrad.errors import Location

Type = np.dtype[Any] | Literal["buffer", "void"]
BUFFER: Final = "buffer"
VOID: Final = "void"
FLOAT64, INT64, BOOL8 = np.dtype(np.float64), np.dtype(np.int64), np.dtype(np.bool_)
# The types of scalars, which are compared with `is`. Shorter integers are held in 64 bits.
FLOAT, FLOAT32, INT, BOOL = FLOAT64, np.dtype(np.float32), INT64, BOOL8
TYPES = {"f": FLOAT, "i": INT, "u": INT, "b": BOOL}
ZEROS = {FLOAT: 0.0, FLOAT32: 0.0, INT: 0, BOOL: False}
_CONSTANT_TYPES = {float: FLOAT, int: INT, bool: BOOL}

Value = Any  # a Node, or a Python int, float or bool
Block = list["Node"]
_serials = itertools.count()


class Node:
    __slots__ = (
        *("op", "args", "type", "attr", "body", "orelse", "location"),
        *("serial", "scope", "form", "span"),
    )

    def __init__(
        self,
        op: str,
        args: tuple[Value, ...],
        type: Type = VOID,
        attr: Any = None,
        location: Any = None,
    ) -> None:
        self.op = op
        self.args = args
        self.type: Any = type
        self.attr = attr
        self.location: Location | None = location
        self.body: Block = _NO_BLOCK
        self.orelse: Block = _NO_BLOCK
        self.serial = next(_serials)
        self.scope: Any = None  # where a builder put it
        self.form: Any = None  # cached by `integers`
        self.span: Any = None

    @property
    def index(self) -> tuple[Value, ...]:
        """The index of a load, store or accumulate."""
        return self.args[1:] if self.op == "load" else self.args[2:]

    def __repr__(self) -> str:
        return f"%{self.serial}"


_NO_BLOCK: Any = ()


@dataclass(frozen=True)
class Storage:
    """What an `alloc` node holds. A buffer with a `position` belongs to the caller."""

    dtype: np.dtype[Any]
    zeroed: bool = False
    growable: bool = False  # its first extent is set by `reserve`
    position: int | None = None
    role: str = "temporary"  # for `explain`
    home: int | None = None  # buffers with the same number take turns in the same memory


@dataclass(frozen=True)
class Loop:
    source: bool = False  # written by the user, not made for an array operation
    reverse: bool = False  # counts down
    adjoint: bool = False  # part of a backward pass
    checkpointed: bool = False  # its backward pass reruns each iteration from saved state
    lanes: int = 1
    threaded: bool = False
    # These are set by `record_independence`, for a back end.
    is_independent: bool = False  # its iterations may run in any order, or at once
    obstacle: str | None = None  # or why not
    # The buffers that several iterations may reach, and how they combine into each.
    reductions: tuple[tuple[Node, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Callback:
    """A call into the interpreter: `function(state, *arguments)` with buffers as arrays."""

    function: Callable[..., Any]
    outputs: int
    pure: bool
    name: str


@dataclass(frozen=True)
class Request:
    """What a derivative is asked of: `outputs` buffers to write, operands, then `marks` inputs."""

    outputs: int
    marks: int
    detail: object = None


def type_of(value: Value) -> Any:
    return value.type if type(value) is Node else _CONSTANT_TYPES[type(value)]


def is_float(kind: Type) -> bool:
    return kind is FLOAT or kind is FLOAT32


def scalar_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which a dtype's values are computed."""
    return FLOAT32 if dtype.char == "f" else TYPES[dtype.kind]


def element_type(buffer: Node) -> np.dtype[Any]:
    return scalar_type(buffer.attr.dtype)


def same(a: Value, b: Value) -> bool:
    """Whether two operands are one value; 0.0, -0.0 and 0 are three."""
    return a is b or (type(a) is type(b) and type(a) is not Node and repr(a) == repr(b))


def is_constant(index: tuple[Value, ...]) -> bool:
    return Node not in map(type, index)


def static_size(buffer: Node) -> int | None:
    if buffer.attr.growable or not is_constant(buffer.args):
        return None
    size = 1
    for extent in buffer.args:
        size *= extent
    return size


def walk(block: Block) -> Iterator[Node]:
    """Every node of a block and of the blocks inside it, in program order."""
    pending = [iter(block)]
    while pending:
        for node in pending[-1]:
            yield node
            if node.body or node.orelse:
                pending.append(itertools.chain(node.body, node.orelse))
                break
        else:
            pending.pop()


def blocks(block: Block) -> Iterator[Block]:
    """A block and all the blocks inside it, each before those it holds."""
    yield block
    for node in block:
        if node.body:
            yield from blocks(node.body)
        if node.orelse:
            yield from blocks(node.orelse)


def clone(block: Block, mapping: dict[Node, Value]) -> Block:
    """A copy with operands replaced through `mapping`, which gains each copied node."""
    result = []
    for node in block:
        args = tuple([mapping.get(a, a) if type(a) is Node else a for a in node.args])
        copy = mapping[node] = Node(node.op, args, node.type, node.attr, node.location)
        if type(node.attr) is Loop and node.attr.reductions:
            shared = [(mapping.get(buffer, buffer), op) for buffer, op in node.attr.reductions]
            copy.attr = replace(node.attr, reductions=tuple(shared))
        if node.body is not _NO_BLOCK:
            copy.body, copy.orelse = clone(node.body, mapping), clone(node.orelse, mapping)
        result.append(copy)
    return result

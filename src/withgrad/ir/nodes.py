"""The nodes of the IR.

A program is a list of nodes. Scalars are immutable; everything that changes lives in a buffer,
so loops and branches carry no values. An operand is a node or a Python `int`, `float` or `bool`.

`operations` lists what a node can be. A `float` operand takes the type of the floats beside it.

An index has one entry per axis, or a single entry that counts through the whole buffer.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, field, replace
from typing import Any, ClassVar, Final, Literal, Protocol, TypeGuard, Union, final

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

Value = Union["Node", int, float, bool]
Span = tuple[int, int]  # an integer's bounds
Form = tuple[int, dict["Node", int]]  # an integer as a constant, plus a multiple of each node
Block = list["Node"]
_serials = itertools.count()


@final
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
        attr: Attr = None,
        location: Location | None = None,
    ) -> None:
        self.op = op
        self.args: tuple[Any, ...] = args  # each of the kind that the record of `op` checks
        self.type: Any = type
        self.attr: Any = attr  # as that record describes
        self.location = location
        self.body: Block = _NO_BLOCK
        self.orelse: Block = _NO_BLOCK
        self.serial = next(_serials)
        self.scope: Any = None  # where a builder put it
        self.form: Form | None = None  # cached by `integers`
        self.span: Span | None = None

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
    remark: str | None = None  # how a pass has rearranged it, for `explain`
    # These are set by `record_independence`, for a back end.
    is_independent: bool = False  # its iterations may run in any order, or at once
    obstacle: str | None = None  # or why not
    # The buffers that several iterations may reach, and how they combine into each.
    reductions: tuple[tuple[Node, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Callback:
    """A call into the interpreter: `function(state, *arguments)` with buffers as arrays."""

    function: Callable[..., Any] | int  # or its number among the program's `Callbacks`
    outputs: int
    pure: bool
    name: str


@dataclass(frozen=True)
class Request:
    """What a derivative is asked of: `outputs` buffers to write, operands, then `marks` inputs."""

    outputs: int
    marks: int
    detail: object = None


class Described(Protocol):
    """An attribute that is defined with the code that makes it, such as a derivative rule."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]


# Besides the records above: a mode, a position, a dtype, bounds, or what makes an exception.
Attr = Described | str | int | np.dtype[Any] | Span | Callable[..., BaseException] | None


def type_of(value: Value) -> Any:
    return value.type if type(value) is Node else _CONSTANT_TYPES[type(value)]


def is_float(kind: Type) -> bool:
    return kind is FLOAT or kind is FLOAT32


def scalar_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which a dtype's values are computed."""
    return FLOAT32 if dtype.char == "f" else TYPES[dtype.kind]


def element_type(buffer: Node) -> np.dtype[Any]:
    return scalar_type(buffer.attr.dtype)


def same(a: Value | None, b: Value | None) -> bool:
    """Whether two operands are one value; 0.0, -0.0 and 0 are three."""
    return a is b or (type(a) is type(b) and type(a) is not Node and repr(a) == repr(b))


def as_node(value: Value) -> Node:
    """A value that cannot be a constant, such as a buffer or a statement's copy."""
    assert type(value) is Node
    return value


def is_constant(index: tuple[Value, ...]) -> TypeGuard[tuple[int, ...]]:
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
            shared: list[Any] = [
                (mapping.get(buffer, buffer), op) for buffer, op in node.attr.reductions
            ]
            copy.attr = replace(node.attr, reductions=tuple(shared))
        if node.body is not _NO_BLOCK:
            copy.body, copy.orelse = clone(node.body, mapping), clone(node.orelse, mapping)
        result.append(copy)
    return result

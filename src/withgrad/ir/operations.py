"""One record for each operation of the IR: its effects, its cost, its check and its derivative.

Nothing is assumed of an operation that has no record: looking it up raises.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from withgrad.ir.nodes import (
    BOOL,
    BUFFER,
    INT,
    Node,
    Type,
    Value,
    element_type,
    is_float,
    type_of,
)
from withgrad.ops.elementwise import BY_NAME

Select = Callable[[Node], tuple[Node, ...]]
F = TypeVar("F", bound=Callable[..., object])


class Cost(Enum):
    """The kinds of work, to which a back end gives numbers."""

    FREE = auto()
    CHEAP = auto()  # about one instruction
    WRITE = auto()
    DIVISION = auto()
    FUNCTION = auto()  # of a library, such as `exp`
    PRODUCT = auto()  # of matrices
    INTERPRETER = auto()


class Derivative(Enum):
    """How an operation differentiates."""

    NONE = auto()  # it passes no derivative on
    PARTIALS = auto()  # by the formulas in `ops.elementwise`
    IDENTITY = auto()  # as its one operand does, in the type of its result
    RULES = auto()  # by the `forward` and `transpose` of its record
    BLOCKS = auto()  # by those rules too, which go through the statements inside


def _nothing(node: Node) -> tuple[Node, ...]:
    return ()


def _never(node: Node) -> bool:
    return False


def _always(node: Node) -> bool:
    return True


@dataclass(eq=False, slots=True)
class Operation:
    """All that the passes may assume of the nodes with one `op`."""

    name: str
    cost: Cost
    check: Callable[[Node], object]  # true of a well-formed node
    derivative: Derivative
    targets: Select = _nothing  # what it gives a derivative to,
    sources: Callable[[Node], tuple[Value, ...]] = _nothing  # and from

    # Effects. A pure operation is a function of its scalar operands, free to be moved or shared.
    is_pure: bool = False
    is_access: bool = False  # it touches one element of the buffer that is its first operand
    reads: Select = _nothing  # buffers whose contents it uses; adding to one does not count
    writes: Select = _nothing
    keeps: Select = _nothing  # buffers whose writes must stay, though it does not read them
    only_adds: Callable[[Node], bool] = _never  # so its writes commute with others that do
    is_ordered: Callable[[Node], bool] = _never  # it acts on the world outside, as printing does
    may_raise: bool = False
    is_essential: bool = False  # it stays even if nothing uses what it gives
    is_barrier: bool = False  # no statement moves across it

    # `passes.derive` fills these in, through `defines`.
    rules: dict[str, Callable[..., object]] = field(default_factory=dict)

    def defines(self, rule: str) -> Callable[[F], F]:
        """A decorator for this operation's `forward` rule or its `transpose`."""

        def register(function: F) -> F:
            self.rules[rule] = function
            return function

        return register

    def rule(self, rule: str) -> Callable[..., object]:
        if rule not in self.rules:
            raise NotImplementedError(f"the IR operation `{self.name}` has no {rule} rule")
        return self.rules[rule]


def _args(start: int, stop: int | None = None, step: int = 1) -> Select:
    part = slice(start, stop, step)
    return lambda node: node.args[part]


def _itself(node: Node) -> tuple[Node, ...]:
    return (node,)


def _outputs(node: Node) -> tuple[Node, ...]:
    return node.args[: node.attr.outputs]


def _inputs(node: Node) -> tuple[Node, ...]:
    return node.args[node.attr.outputs :]


def _operands(node: Node) -> tuple[Node, ...]:
    return node.args[node.attr.outputs : len(node.args) - node.attr.marks]


def _marks(node: Node) -> tuple[Node, ...]:
    return node.args[len(node.args) - node.attr.marks :]


def _buffers(select: Select) -> Select:
    return lambda node: tuple([a for a in select(node) if type_of(a) is BUFFER])


def _all(kind: Type, values: tuple[Value, ...]) -> bool:
    return all(type_of(value) is kind for value in values)


def _takes(*kinds: Type) -> Callable[[Node], bool]:
    return lambda node: len(node.args) == len(kinds) and _starts_with(*kinds)(node)


def _starts_with(*kinds: Type) -> Callable[[Node], bool]:
    return lambda node: all(type_of(a) is kind for a, kind in zip(node.args, kinds))


def _has_type(value: Value, kind: Type) -> bool:
    return type_of(value) is kind or (type(value) is float and is_float(kind))


def _keeps_type(node: Node) -> bool:
    return len(node.args) == 1 and _has_type(node.args[0], node.type)


def _joins_floats(node: Node) -> bool:
    return is_float(node.type) and is_float(type_of(*node.args))


def _is_element(node: Node) -> bool:
    buffer, value = node.args[0], node if node.op == "load" else node.args[1]
    return (
        type_of(buffer) is BUFFER
        and len(node.index) in (1, len(buffer.args))
        and _all(INT, node.index)
        and _has_type(value, element_type(buffer))
    )


def _has_output_buffers(node: Node) -> bool:
    return _all(BUFFER, _outputs(node))


def _is_addition(node: Node) -> bool:
    return bool(node.attr == "add")


def _scalar(name: str, cost: Cost, check: Callable[[Node], object], passes: bool) -> Operation:
    if passes:
        return Operation(name, cost, check, Derivative.IDENTITY, _itself, _args(0), is_pure=True)
    return Operation(name, cost, check, Derivative.NONE, is_pure=True)


# Above each record are its operands and, after a semicolon, its `attr`.
_RECORDS = (
    # x
    _scalar("identity", Cost.FREE, _keeps_type, passes=True),
    # x, which is rounded or widened from one type of float to the other
    _scalar("cast", Cost.CHEAP, _joins_floats, passes=True),
    # x, which changes between float, integer and boolean
    _scalar("convert", Cost.CHEAP, lambda n: not _joins_floats(n), passes=False),
    # x; the shorter type of integer to wrap it to
    _scalar("narrow", Cost.CHEAP, _takes(INT), passes=False),
    # x; bounds that it is known to keep
    _scalar("assume", Cost.FREE, _takes(INT), passes=False),
    # x, y; the sum, difference or product that has to stay within 64 bits
    _scalar("fits", Cost.CHEAP, _takes(INT, INT), passes=False),
    # x; what `ops.probes` says of it, which is known once the derivative around it is taken
    _scalar("rate", Cost.CHEAP, _keeps_type, passes=False),
    _scalar("varies", Cost.CHEAP, lambda n: n.type is BOOL, passes=False),
    # ; its position among the entry's arguments
    Operation("parameter", Cost.FREE, _takes(), Derivative.NONE),
    # *shape; `Storage`. The node is the buffer.
    Operation("alloc", Cost.FREE, lambda n: _all(INT, n.args), Derivative.NONE),
    # buffer, *index
    Operation(
        "load", Cost.CHEAP, _is_element, Derivative.RULES, _itself, _args(0, 1),
        is_access=True, reads=_args(0, 1),
    ),
    # buffer, value, *index
    Operation(
        "store", Cost.WRITE, _is_element, Derivative.RULES, _args(0, 1), _args(1, 2),
        is_access=True, writes=_args(0, 1),
    ),
    # buffer, value, *index; `add`, `maximum` or `minimum`
    Operation(
        "accumulate", Cost.WRITE, _is_element, Derivative.RULES, _args(0, 1),
        lambda n: n.args[1:2] if _is_addition(n) else (),
        is_access=True, writes=_args(0, 1), only_adds=_is_addition,
    ),
    # a growable buffer, the rows that it must have at least
    Operation("reserve", Cost.WRITE, _takes(BUFFER, INT), Derivative.NONE, writes=_args(0, 1)),
    # a growable buffer
    Operation("length", Cost.CHEAP, _takes(BUFFER), Derivative.NONE, reads=_args(0)),
    # target, source; None, `track`, or `stop` or `seal`, which pass no derivative on
    Operation(
        "copy", Cost.WRITE, _takes(BUFFER, BUFFER), Derivative.RULES, _args(0, 1),
        lambda n: n.args[1:] if n.attr in (None, "track") else (),
        reads=_args(1), writes=_args(0, 1),
    ),
    # the fields of `products.Product`; None, `GUARDED` or `OVERWRITES`
    Operation(
        "gemm", Cost.PRODUCT, _takes(BUFFER, BUFFER, BUFFER, *[INT] * 12), Derivative.RULES,
        _args(0, 1), _args(1, 3), reads=_args(1, 3), writes=_args(0, 1), only_adds=_always,
    ),
    # a count, or nothing; `Loop`. The node is the index.
    Operation("loop", Cost.WRITE, lambda n: _all(INT, n.args), Derivative.BLOCKS),
    # the condition on which the loop stops, at the end of its body
    Operation("leave", Cost.CHEAP, _takes(BOOL), Derivative.NONE, is_barrier=True),
    # condition
    Operation("if", Cost.WRITE, _takes(BOOL), Derivative.BLOCKS),
    # ; a number. Its body runs, and again at each `invoke` inside it that has that number.
    Operation("function", Cost.WRITE, _takes(), Derivative.NONE),
    # the buffers outside the function that the call may use; its number
    Operation(
        "invoke", Cost.WRITE, lambda n: _all(BUFFER, n.args), Derivative.NONE, reads=_args(0),
        writes=_args(0), may_raise=True, is_essential=True, is_barrier=True,
    ),
    # condition, *values; what makes the exception from the values
    Operation(
        "check", Cost.CHEAP, _starts_with(BOOL), Derivative.NONE, may_raise=True, is_essential=True
    ),
    # *written buffers, *inputs; `Callback`
    Operation(
        "call", Cost.INTERPRETER, _has_output_buffers, Derivative.NONE, reads=_buffers(_inputs),
        writes=_outputs, is_ordered=lambda n: not n.attr.pure, may_raise=True, is_essential=True,
    ),
    # generator, *parameters; the sampler's C name
    Operation(
        "draw", Cost.FUNCTION, _starts_with(INT), Derivative.NONE,
        is_ordered=_always, is_essential=True,
    ),
    # x, an input to differentiate in; the scale of a nudge to it, if that is not x
    Operation(
        "track", Cost.WRITE, lambda n: _has_type(n.args[0], n.type), Derivative.IDENTITY, _itself,
        _args(0, 1),
    ),
    # *outputs, *inputs, *captured values; `functions.Rule`, which gives the outputs' derivative
    Operation(
        "rule", Cost.WRITE, _has_output_buffers, Derivative.RULES, _outputs,
        lambda n: _inputs(n)[: n.attr.inputs], reads=_buffers(_args(0)), writes=_outputs,
    ),
    # a buffer, in which NaN means that the chain rule has to be guarded
    Operation("vet", Cost.WRITE, _takes(BUFFER), Derivative.NONE, writes=_args(0)),
    # *buffers; what staging did to arrays that may be aliases
    Operation("note", Cost.FREE, _always, Derivative.NONE),
    # an output, then each tracked input followed by a buffer for its gradient
    Operation(
        "backward", Cost.WRITE, lambda n: _all(BUFFER, n.args[2::2]), Derivative.NONE,
        writes=_args(2, None, 2), keeps=_args(1, None, 2), is_essential=True, is_barrier=True,
    ),
    # *written buffers, *operands, *tracked inputs; `Request`. `passes.derive` says what they ask.
    *[
        Operation(
            name, Cost.WRITE, _has_output_buffers, Derivative.NONE, reads=_buffers(_operands),
            writes=_outputs, keeps=_marks, is_essential=True, is_barrier=True,
        )
        for name in ("forward", "pattern")
    ],
)  # fmt: skip

# An elementwise operation that is not listed here costs a library function.
_ELEMENTWISE_COSTS = dict.fromkeys(
    "add subtract multiply negative absolute maximum minimum where chain less less_equal greater "
    "greater_equal equal not_equal bitwise_and bitwise_or bitwise_xor invert left_shift "
    "right_shift floor ceil trunc rint square copysign signbit fmax fmin stop graft".split(),
    Cost.CHEAP,
) | dict.fromkeys(("divide", "reciprocal", "sqrt"), Cost.DIVISION)


def _elementwise(name: str) -> Operation:
    partials = BY_NAME[name].partials
    conditions = int(name == "where")

    def check(node: Node) -> bool:
        operands = node.args[conditions:]
        kind = node.type
        if kind is BOOL:  # a comparison does not tell its operands' type
            kind = next((a.type for a in operands if type(a) is Node), type_of(operands[0]))
        return _all(BOOL, node.args[:conditions]) and all(_has_type(a, kind) for a in operands)

    def sources(node: Node) -> tuple[Node, ...]:
        return tuple([arg for arg, partial in zip(node.args, partials) if partial])

    cost = _ELEMENTWISE_COSTS.get(name, Cost.FUNCTION)
    return Operation(name, cost, check, Derivative.PARTIALS, _itself, sources, is_pure=True)


class _Table(dict[str, Operation]):
    """The elementwise operations join on first use, since libraries define more as they load."""

    def __missing__(self, name: str) -> Operation:
        if name not in BY_NAME:
            raise KeyError(f"the IR operation `{name}` has no record")
        self[name] = _elementwise(name)
        return self[name]


OPERATIONS = _Table({record.name: record for record in _RECORDS})


def is_pure(node: Node) -> bool:
    return OPERATIONS[node.op].is_pure


def is_access(node: Node) -> bool:
    return OPERATIONS[node.op].is_access


def is_cheap(node: Node) -> bool:
    """Whether a node is pure, and costs less to compute again than to save."""
    operation = OPERATIONS[node.op]
    return operation.is_pure and operation.cost in (Cost.FREE, Cost.CHEAP)

"""Pure scalar operations: constant folding, identities, sharing, and hoisting out of loops."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeGuard

import numpy as np

from withgrad.errors import CompileError, Location
from withgrad.ir import integers
from withgrad.ir.integers import at_most
from withgrad.ir.nodes import (
    BOOL,
    FLOAT,
    FLOAT32,
    INT,
    Attr,
    Block,
    Node,
    Type,
    Value,
    is_float,
    same,
    type_of,
)
from withgrad.ops.elementwise import BY_NAME
from withgrad.ops.ties import TIES

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
PREDICATES = COMPARISONS | {"signbit", "fits"}
# One `abs(x)` may be a true kink, and another part of a smooth function of x.
_JUDGED_BY_PLACE = COMPARISONS | {"absolute", "maximum", "minimum"}
_LINEAR = ("add", "subtract", "multiply")
_LONGEST_POWER = 16
_ON_BOOLEANS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}
ASIDE = "aside"  # marks an operation of a solver's search, whose ties do not matter
FUSIBLE = "fusible"  # marks a product that may be rounded together with the sum it goes into


Rewrite = Callable[..., Value | None]  # of a builder and operands: a simpler value, if there is one


class Scope:
    """A block being built. `owner` is its loop or `if`."""

    __slots__ = ("block", "depth", "open", "owner", "shared", "unread", "writes", "written")

    def __init__(self, block: Block, depth: int, owner: Node | None) -> None:
        self.block = block
        self.depth = depth
        self.owner = owner
        self.open = True
        self.shared: dict[Hashable, Node] = {}
        self.unread: dict[Node, dict[Hashable, Node]] = {}  # stores that nothing has looked at yet
        self.written: set[Node] = set()
        self.writes: set[Node] | None = None  # all that a loop will write, if known in advance


class Algebra:
    """Builds pure nodes. With `hoists`, each goes outside every loop that it does not depend on."""

    def __init__(self, hoists: bool = True) -> None:
        self.scopes = [Scope([], 0, None)]
        self.hoists = hoists
        self.is_aside, self.keeps_places = False, True  # these two serve the search for ties
        self.location: Location | None = None
        self.observers: tuple[Callable[[Node], None], ...] = ()

    def _shown(self, node: Node) -> Node:
        for observer in self.observers:
            observer(node)
        return node

    def depth_of(self, operands: tuple[Value, ...]) -> int:
        depth = 0
        for operand in operands:
            if type(operand) is Node:
                scope = operand.scope
                if not scope.open:
                    raise CompileError(
                        "a function, iterator or text made inside a loop or `if` is used after it",
                        "make it outside, or compute its result inside",
                    )
                if scope.depth > depth:
                    depth = scope.depth
        return depth

    def outermost(self, depth: int) -> Scope:
        """The scope just outside the first loop that is deeper than `depth`."""
        for scope in self.scopes[depth + 1 :]:
            if scope.owner.op == "loop":  # type: ignore[union-attr]
                return self.scopes[scope.depth - 1]
        return self.scopes[-1]

    def pure(self, op: str, args: tuple[Value, ...], kind: Type, attr: Attr = None) -> Node:
        if self.is_aside and op in TIES:
            attr = ASIDE
        key: tuple[object, ...] = (
            op,
            kind,
            attr,
            *[a if type(a) is Node else repr(a) for a in args],
        )
        if self.keeps_places and op in _JUDGED_BY_PLACE and any(is_float(type_of(a)) for a in args):
            key += (self.location, self.location and self.location.spot)
        depth = self.depth_of(args) if self.hoists else 0
        for scope in self.scopes[depth:]:
            if key in scope.shared:
                return self._shown(scope.shared[key])
        home = self.outermost(depth) if self.hoists else self.scopes[-1]
        node = home.shared[key] = Node(op, args, kind, attr, self.location)
        node.scope = home
        home.block.append(node)
        return self._shown(node)

    def apply(self, op: str, *args: Value, attr: Attr = None) -> Value:
        """An elementwise operation on operands of one type, except that floats may be mixed."""
        kind = type_of(args[-1])
        if kind is INT and op in _LINEAR:
            return self._integer(op, *args)
        if kind is BOOL:
            op = _ON_BOOLEANS.get(op, op)
        if Node not in map(type, args):
            return _fold(op, args)
        if any([type(a) is Node and a.type is FLOAT32 for a in args]):
            kind = FLOAT if any([type(a) is Node and a.type is FLOAT for a in args]) else FLOAT32
            args = tuple([self.convert(a, kind) if is_float(type_of(a)) else a for a in args])
        rule = RULES.get(op)
        simpler = rule(self, *args) if rule else None
        if simpler is None and kind is INT and op in _INTEGER_RULES:
            simpler = _INTEGER_RULES[op](self, *args)
        if simpler is not None:
            return simpler
        if op in ("add", "multiply") and _rank(args[0]) > _rank(args[1]):
            args = args[::-1]
        return self.pure(op, args, BOOL if op in PREDICATES else kind, attr)

    def add(self, a: Value, b: Value) -> Value:
        return self.apply("add", a, b)

    def subtract(self, a: Value, b: Value) -> Value:
        return self.apply("subtract", a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        return self.apply("multiply", a, b)

    def ceiling(self, count: Value, divisor: Value) -> Value:
        return self.apply("floor_divide", self.add(count, self.subtract(divisor, 1)), divisor)

    def total(self, terms: Iterable[Value], start: Value = 0) -> Value:
        return functools.reduce(self.add, terms, start)

    def product(self, factors: tuple[Value, ...]) -> Value:
        total: Value = 1
        for factor in reversed(factors):
            total = self.multiply(factor, total)
        return total

    def convert(self, value: Value, kind: Type) -> Value:
        if type_of(value) is kind:
            return value
        if kind is BOOL:
            return self.apply("not_equal", value, self.convert(0, type_of(value)))
        if type(value) is not Node:
            with np.errstate(all="ignore"):
                return np.array(value).astype(kind).item()
        if is_float(kind) and is_float(value.type):
            return self._cast(value, kind)
        return self.pure("convert", (value,), kind)

    def _cast(self, x: Node, kind: Type) -> Value:
        if kind is FLOAT32:  # what was never really float64 need not pass through it
            if x.op in ("cast", "convert"):
                return self.convert(x.args[0], kind)
            if x.op == "where" and all(map(_is_never_wide, x.args[1:])):
                arms = [self.convert(arm, kind) for arm in x.args[1:]]
                return self.pure("where", (x.args[0], *arms), kind)
        return self.pure("cast", (x,), kind)

    def narrow(self, value: Value, dtype: np.dtype[Any]) -> Value:
        """Rounds or wraps a value to a dtype that is shorter than 64 bits."""
        if dtype.itemsize == 8 or dtype.kind == "b":
            return value
        if dtype.kind == "f":
            return self.convert(value, FLOAT32)
        if type(value) is not Node:
            with np.errstate(all="ignore"):
                return np.array(value).astype(dtype).item()
        return self.pure("narrow", (value,), value.type, dtype)

    def assume(self, value: Value, low: int, high: int) -> Value:
        lowest, highest = integers.span(value)
        if low <= lowest and highest <= high or type(value) is not Node:
            return value
        return self.pure("assume", (value,), INT, (max(low, lowest), min(high, highest)))

    def fits(self, op: str, a: Value, b: Value) -> Value:
        """Whether an integer sum, difference or product stays within 64 bits."""
        if integers.fits(integers.exact_span(op, integers.span(a), integers.span(b))):
            return True
        return Node in (type(a), type(b)) and self.pure("fits", (a, b), BOOL, op)

    def _integer(self, op: str, a: Value, b: Value) -> Value:
        if type(a) is not Node and type(b) is not Node:
            exact = a + b if op == "add" else a - b if op == "subtract" else a * b
            return (exact - integers.LOWEST) % 2**64 + integers.LOWEST
        neutral = 1 if op == "multiply" else 0
        if b == neutral or (a == neutral and op != "subtract"):
            return a if b == neutral else b
        total = integers.form_of(op, a, b)
        if total is None or not integers.fits(
            (-abs(total[0]), max(map(abs, (0, *total[1].values()))))
        ):
            if op != "subtract" and _rank(a) > _rank(b):
                a, b = b, a
            return self.pure(op, (a, b), INT)
        return self.from_form(total)

    def from_form(self, total: integers.Form) -> Value:
        """The one spelling of a linear form, with the terms of outer loops added first."""
        constant, terms = total
        result: Value | None = None
        for node in sorted(terms, key=self._nesting):
            term = node if terms[node] == 1 else self.pure("multiply", (node, terms[node]), INT)
            result = term if result is None else self.pure("add", (result, term), INT)
        if result is None:
            return constant
        return self.pure("add", (result, constant), INT) if constant else result

    def _nesting(self, node: Node) -> tuple[int, int]:
        return node.scope.depth if self.hoists else 0, node.serial


def _is_never_wide(value: Value) -> bool:
    return type(value) is not Node or value.op in ("cast", "convert")


def _rank(value: Value) -> float:
    return value.serial if type(value) is Node else math.inf


def _fold(op: str, args: tuple[Value, ...]) -> Value:
    with np.errstate(all="ignore"):
        return np.asarray(BY_NAME[op].function(*[np.array(a)[()] for a in args])).item()


def _is(value: Value, op: str) -> TypeGuard[Node]:
    return type(value) is Node and value.op == op


def _multiply(b: Algebra, x: Value, y: Value) -> Value | None:
    for factor, other in ((x, y), (y, x)):
        if same(factor, 1.0):
            return other
        if same(factor, -1.0):
            return b.apply("negative", other)
    return None


def _chain(b: Algebra, x: Value, y: Value) -> Value | None:
    for factor in (x, y):
        if type(factor) is not Node and math.isfinite(factor):
            return 0.0 if factor == 0 else b.apply("multiply", x, y, attr=FUSIBLE)
    return None


def _divide(b: Algebra, x: Value, y: Value) -> Value | None:
    if same(x, 1.0):  # whose derivative needs no second division
        return b.apply("reciprocal", y)
    if type(y) is float and 1e-37 < abs(y) < 1e37 and abs(math.frexp(y)[0]) == 0.5:
        return b.multiply(x, 1 / y)  # which is exact, in float32 too
    return None


def _power(b: Algebra, x: Value, y: Value) -> Value | None:
    if type(y) is Node or not abs(y) <= _LONGEST_POWER:
        return None
    if y == 0.5:
        return b.apply("sqrt", x)
    if y != int(y):
        return None
    if y < 0:
        return b.apply("divide", 1.0, _whole_power(b, x, -y)) if type(y) is float else None
    return _whole_power(b, x, y)


def _whole_power(b: Algebra, x: Value, y: float) -> Value:
    if y == 0:
        return b.convert(1, type_of(x))
    if y == 1:
        return x
    half = _whole_power(b, x, y // 2)
    squared = b.apply("square", half) if type(y) is float else b.multiply(half, half)
    return b.multiply(squared, x) if y % 2 else squared


def _where(b: Algebra, condition: Value, x: Value, y: Value) -> Value | None:
    if type(condition) is not Node:
        return x if condition else y
    if same(x, y):
        return x
    if type(x) is bool:
        return (
            b.apply("bitwise_or", condition, y)
            if x
            else _where(b, b.apply("invert", condition), y, x)
        )
    if y is False:
        return b.apply("bitwise_and", condition, x)
    return (
        b.apply("where", condition.args[0], y, x)
        if condition.op == "invert" and y is not True
        else None
    )


def _logic(absorbing: bool) -> Rewrite:
    def rule(b: Algebra, x: Value, y: Value) -> Value | None:
        for constant, other in ((x, y), (y, x)):
            if type(constant) is bool:
                return constant if constant is absorbing else other
        return x if x is y else None

    return rule


def _not_equal(b: Algebra, x: Value, y: Value) -> Value | None:
    if _is(x, "convert") and x.args[0].type is BOOL and type(y) is not Node and y == 0:
        return x.args[0]
    return x if y is False else None


def _square(b: Algebra, x: Value) -> Value | None:
    """As in `abs(z) ** 2`, which then needs no root and is smooth at 0."""
    return b.add(*[b.apply("square", side) for side in x.args]) if _is(x, "hypot") else None


def _is_zero_or_nan(x: Value, depth: int = 6) -> bool:
    if type(x) is not Node or depth == 0:
        return type(x) is float and x == 0
    found = (_is_zero_or_nan(arg, depth - 1) for arg in x.args)
    return any(found) if x.op == "multiply" else x.op in _SIGNED_SUMS and all(found)


_SIGNED_SUMS = ("add", "subtract", "negative")
RULES: dict[str, Rewrite] = {
    "square": _square,
    "exp": lambda b, x: b.add(x, 1.0) if _is_zero_or_nan(x) else None,  # as in exp(1j * angle)
    "add": lambda b, x, y: y if same(x, -0.0) else x if same(y, -0.0) else None,
    "subtract": lambda b, x, y: x if same(y, 0.0) else None,
    "multiply": _multiply,
    "chain": _chain,
    "divide": _divide,
    "power": _power,
    "where": _where,
    "negative": lambda b, x: x.args[0] if _is(x, "negative") else None,
    "invert": lambda b, x: x.args[0] if _is(x, "invert") else None,
    "bitwise_and": _logic(False),
    "bitwise_or": _logic(True),
    "not_equal": _not_equal,
    "equal": lambda b, x, y: (truth := _not_equal(b, x, y)) and b.apply("invert", truth),
    "stop": lambda b, x: x if not is_float(x.type) or x.op == "stop" else None,
}


def _ordered(gap: int, swap: bool) -> Rewrite:
    def rule(b: Algebra, x: Value, y: Value) -> Value | None:
        x, y = (y, x) if swap else (x, y)
        return True if at_most(x, y, gap) else False if at_most(y, x, 1 - gap) else None

    return rule


def _equal(b: Algebra, x: Value, y: Value) -> Value | None:
    return True if x is y else False if at_most(x, y, 1) or at_most(y, x, 1) else None


def _unequal(b: Algebra, x: Value, y: Value) -> Value | None:
    equal = _equal(b, x, y)
    return None if equal is None else not equal


def _floor_divide(b: Algebra, x: Value, y: Value) -> Value | None:
    if type(y) is not int or y <= 0:
        return None
    constant, terms = integers.form(x)
    if any(multiple % y for multiple in terms.values()):
        return None
    return b.from_form((constant // y, {node: multiple // y for node, multiple in terms.items()}))


def _extreme(b: Algebra, condition: Node, x: Value, y: Value) -> Value | None:
    """Python's `min` and `max` are choices; as such, their bounds would be lost."""
    if condition.op not in ("less", "greater") or type_of(condition.args[0]) is not INT:
        return None
    if condition.args not in ((x, y), (y, x)):
        return None
    smaller = (condition.op == "less") == (condition.args == (x, y))
    return b.apply("minimum" if smaller else "maximum", x, y)


_INTEGER_RULES: dict[str, Rewrite] = {
    "where": _extreme,
    "less": _ordered(1, False),
    "less_equal": _ordered(0, False),
    "greater": _ordered(1, True),
    "greater_equal": _ordered(0, True),
    "equal": _equal,
    "not_equal": _unequal,
    "maximum": lambda b, x, y: x if at_most(y, x) else y if at_most(x, y) else None,
    "minimum": lambda b, x, y: x if at_most(x, y) else y if at_most(y, x) else None,
    "negative": lambda b, x: b.subtract(0, x),
    "absolute": lambda b, x: x if at_most(0, x) else None,
    "floor_divide": _floor_divide,
    "remainder": lambda b, x, y: x if at_most(0, x) and at_most(x, y, 1) else None,
}

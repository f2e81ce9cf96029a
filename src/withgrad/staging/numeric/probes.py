"""A solver's questions (`ops.probes`), left in the IR until derivatives are taken."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from withgrad.errors import GuardFailed
from withgrad.ir.formulas import Term
from withgrad.ir.nodes import BOOL, FLOAT64, INT, Node, Value, is_float, type_of
from withgrad.ops import hints, probes
from withgrad.ops.elementwise import BY_NAME, stop
from withgrad.staging.containers import lists
from withgrad.staging.context import now
from withgrad.staging.interpreter.frames import Closure
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.rules import orders_left
from withgrad.staging.values import (
    Array,
    Range,
    Scalar,
    allocate,
    as_index,
    as_scalar,
    boolean,
    generate,
    integer,
    item_or_array,
    scalar,
)

_DEEPEST_LOOK = 5  # for a constant, among the operands of a switch
_steering_block = ContextVar("steering_block", default=-1)


def _rate_of(value: Value) -> Value:
    return now.builder.pure("rate", (value,), type_of(value)) if type(value) is Node else 0.0


def _as_floats(x: object) -> Array:
    array = arrays.as_array(to_array(x))
    return array if array.dtype.kind == "f" else arrays.cast(array, FLOAT64)


def rate(x: object) -> object:
    array = _as_floats(x).read()
    found = generate(array.extents, array.dtype, lambda index: _rate_of(array.element(index)))
    return item_or_array(found)


def varies(x: object) -> object:
    array = _as_floats(x)
    total = as_scalar(arrays.sum_over(array, tuple(range(array.ndim)))).node
    return type(total) is Node and boolean(now.builder.pure("varies", (total,), BOOL))


class _Tally:
    """The sides and the nearness of some switches, added up."""

    def __init__(self) -> None:
        self.sides, self.nearness = (allocate((), FLOAT64, zeroed=True) for _ in range(2))
        self.count = 0

    def add(self, side: Value, nearness: Value) -> None:
        b, self.count = now.builder, self.count + 1
        b.accumulate(self.sides.buffer, (), b.apply("multiply", side, math.sqrt(self.count + 1)))
        b.accumulate(self.nearness.buffer, (), nearness, "maximum")


class _Watch:
    """Notes each switch that is staged. Kinks of `abs` count if `x / abs(x)` may follow."""

    def __init__(self) -> None:
        self.seen: set[Node] = set()
        self.switches, self.sizes = _Tally(), _Tally()
        self.is_paused = self.divides_after_size = False

    def __call__(self, node: Node) -> None:
        name = "trunc" if node.op == "convert" and node.type is INT else node.op
        if self.is_paused or node in self.seen:
            return
        if name == "divide" and self.sizes.count and _may_vary(node.args[1]):
            self.divides_after_size = True
        is_switch = probes.is_switch(name, orders_left())
        if not (is_switch or name in probes.SIZES):
            return
        is_limit = any(type(x) is float and math.isinf(x) for x in node.args)
        if any(map(_may_vary, node.args)) and not (is_limit or _is_same_throughout(node)):
            self.seen.add(node)
            observers, now.builder.observers = now.builder.observers, ()
            _add_margin(self.switches if is_switch else self.sizes, name, node)
            now.builder.observers = observers


def _add_margin(tally: _Tally, name: str, node: Node) -> None:
    b = now.builder
    side, gap = probes.margin(name, *[Term(b, b.convert(a, FLOAT64)) for a in node.args])
    if type(gap.value) is Node:
        is_tracked = Term(b, b.pure("varies", (gap.value,), BOOL))
        pace = abs(Term(b, _rate_of(gap.value)) / stop(gap))
        counted: Any = np.where(is_tracked & np.isfinite(side), side, 0.0)
        nearness: Any = np.where(pace > 0, pace, 0.0)
        tally.add(counted.value, nearness.value)


def _may_vary(value: Value, depth: int = _DEEPEST_LOOK) -> bool:
    if type(value) is not Node or value.op == "stop" or not is_float(type_of(value)):
        return False
    if depth == 0 or value.op not in BY_NAME:
        return True
    return any(_may_vary(operand, depth - 1) for operand in value.args)


def _is_same_throughout(value: Value, depth: int = _DEEPEST_LOOK) -> bool:
    """Whether it is made of inputs alone, and so cannot depend on where the function is called."""
    if type(value) is not Node or value.op == "parameter":
        return True
    is_formula = (
        depth > 0 and (value.op in BY_NAME or value.op == "track") and value.op != "identity"
    )
    return is_formula and all(_is_same_throughout(x, depth - 1) for x in value.args)


def switched(function: object, x: object) -> tuple[object, object, object]:
    # No branch may fold away because `x` happens to be a constant.
    opaque = now.builder.pure("identity", (as_scalar(x).node,), FLOAT64)
    watch = _Watch()
    with now.builder.observed(watch):
        result = call(function, scalar(opaque, FLOAT64))
    found = watch.switches
    if watch.divides_after_size:
        found.add(*[now.builder.load(x.buffer) for x in (watch.sizes.sides, watch.sizes.nearness)])
    sides = item_or_array(found.sides) if found.count else None
    return result, sides, item_or_array(found.nearness)


def _open_watches() -> list[_Watch]:
    return [x for x in now.builder.observers if type(x) is _Watch and not x.is_paused]


def chose(outcome: object, grounds: object) -> None:
    watches, b = _open_watches(), now.builder
    if not watches or not isinstance(grounds, Array | Scalar) or grounds.dtype.kind != "f":
        return
    margin: Any = unwatched(functools.partial(probes.margin_of_choice, outcome, rate(grounds)))
    side, nearness = (as_scalar(x).node for x in margin)
    side = b.apply("where", truth(varies(grounds)), side, 0.0)
    for watch in watches:
        watch.switches.add(side, nearness)


def unwatched(solve: object) -> object:
    watches = _open_watches()
    try:
        for watch in watches:
            watch.is_paused = True
        return call(solve)
    finally:
        for watch in watches:
            watch.is_paused = False


def steering(function: object) -> object:
    """A block opened inside it is not steering, since its derivative may be part of the value."""
    token = _steering_block.set(now.heap.open_blocks)
    try:
        return call(function)
    finally:
        _steering_block.reset(token)


def seldom(condition: object) -> object:
    is_true = truth(condition)
    if type(is_true) is not Node or not now.plan.speculates or now.heap.open_rules:
        return boolean(is_true)
    now.plan.has_speculated = True
    now.builder.check(now.builder.apply("invert", is_true), GuardFailed)
    return False


def is_large(condition: object) -> object:
    """A loop keeps its lanes and threads until one of its inputs does turn out to be large."""
    owners = [scope.owner for scope in now.builder.scopes]
    is_in_loop = any(owner is not None and owner.op == "loop" for owner in owners)
    return seldom(condition) if is_in_loop else boolean(truth(condition))


def arity(function: Callable[..., object] | Closure) -> int:
    if isinstance(function, Closure):
        parameters = function.outline.node.args
        return len(parameters.posonlyargs) + len(parameters.args)
    return probes.arity(function)


def rolled(count: int) -> Range:
    return Range(0, integer(now.builder.pure("identity", (as_index(count),), INT)), 1)


INTRINSICS: dict[Callable[..., object], Callable[..., object]] = {
    probes.arity: arity,
    probes.chose: chose,
    probes.rate: rate,
    probes.steering: steering,
    probes.is_steering: lambda: _steering_block.get() == now.heap.open_blocks,
    probes.switched: switched,
    probes.unwatched: unwatched,
    hints.rolled: rolled,
    hints.seldom: seldom,
    hints.is_large: is_large,
    hints.growing: lambda first: lists.in_buffers(now.heap.born([first])),
    probes.varies: varies,
    probes.orders: lambda: max(orders_left(), 0),
}

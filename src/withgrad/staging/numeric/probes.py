"""A solver's questions (`ops.probes`), left in the IR until derivatives are taken."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from withgrad.errors import GuardFailed
from withgrad.ir.effects import written_by
from withgrad.ir.formulas import Term
from withgrad.ir.nodes import BOOL, FLOAT64, INT, Node, Value, is_float, type_of
from withgrad.ops import hints, probes
from withgrad.ops.elementwise import BY_NAME, stop
from withgrad.staging.containers import lists
from withgrad.staging.containers.stored import Buffered, stored_of
from withgrad.staging.context import now
from withgrad.staging.control.loops import slot_of
from withgrad.staging.heap import Slot
from withgrad.staging.interpreter.frames import Closure
from withgrad.staging.interpreter.objects import call, to_array
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.numeric import arrays
from withgrad.staging.numeric.rules import orders_left
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    Array,
    Range,
    Scalar,
    allocate,
    as_scalar,
    boolean,
    generate,
    item_or_array,
    scalar,
)

W = TypeVar("W", bound="_Watch")
_DEEPEST_LOOK = 5  # for a constant, among the operands of a switch
_steering_block = ContextVar("steering_block", default=-1)


def _rate_of(value: Value) -> Value:
    return now.builder.pure("rate", (value,), type_of(value)) if type(value) is Node else 0.0


def _as_floats(x: object) -> Array:
    array = arrays.as_array(to_array(x))
    return array if array.dtype.kind == "f" else arrays.cast(array, FLOAT64)


def rate(x: object) -> object:
    array, of = _as_floats(x).read(), (lambda value: 0.0) if _is_blind() else _rate_of
    found = generate(array.extents, array.dtype, lambda index: of(array.element(index)))
    return item_or_array(found)


def varies(x: object) -> object:
    if _is_blind():
        return False
    array = _as_floats(x)
    total = as_scalar(arrays.sum_over(array, tuple(range(array.ndim)))).node
    return type(total) is Node and boolean(now.builder.pure("varies", (total,), BOOL))


class _Watch:
    """Is shown each node that is staged, unless it is paused."""

    def __init__(self) -> None:
        self.seen: set[Node] = set()
        self.is_paused = False

    def __call__(self, node: Node) -> None:
        if not self.is_paused and node not in self.seen and self.wants(node):
            self.seen.add(node)
            observers, now.builder.observers = now.builder.observers, ()
            self.note(node)
            now.builder.observers = observers

    def wants(self, node: Node) -> bool:
        raise NotImplementedError

    def note(self, node: Node) -> None:
        raise NotImplementedError

    def follow(self, function: object, x: object) -> object:
        # No branch may fold away because `x` happens to be a constant.
        opaque = now.builder.pure("identity", (as_scalar(x).node,), FLOAT64)
        with now.builder.observed(self):
            return call(function, scalar(opaque, FLOAT64))


def _terms(values: tuple[Value, ...]) -> list[Term]:
    return [Term(now.builder, now.builder.convert(x, FLOAT64)) for x in values]


def _if_tracked(grounds: Term, x: Any) -> Value:
    is_tracked = Term(now.builder, now.builder.pure("varies", (grounds.value,), BOOL))
    counted: Any = np.where(is_tracked & np.isfinite(x), x, 0.0)
    return counted.value  # type: ignore[no-any-return]


def _name_of(node: Node) -> str:
    return "trunc" if node.op == "convert" and node.type is INT else node.op


class _Switches(_Watch):
    """Adds up the sides and the nearness of switches."""

    def __init__(self) -> None:
        super().__init__()
        self.sides, self.nearness = (allocate((), FLOAT64, zeroed=True) for _ in range(2))
        self.count = 0

    def wants(self, node: Node) -> bool:
        if not probes.is_switch(_name_of(node), orders_left()):
            return False
        is_limit = any(type(x) is float and math.isinf(x) for x in node.args)
        return any(map(_may_vary, node.args)) and not (is_limit or _is_same_throughout(node))

    def note(self, node: Node) -> None:
        side, gap = probes.margin(_name_of(node), *_terms(node.args))
        if type(gap.value) is Node:
            pace = abs(Term(now.builder, _rate_of(gap.value)) / stop(gap))
            nearness: Any = np.where(pace > 0, pace, 0.0)
            self.add(_if_tracked(gap, side), nearness.value)

    def add(self, side: Value, nearness: Value) -> None:
        b, self.count = now.builder, self.count + 1
        b.accumulate(self.sides.buffer, (), b.apply("multiply", side, math.sqrt(self.count + 1)))
        b.accumulate(self.nearness.buffer, (), nearness, "maximum")


class _Poles(_Watch):
    """Adds up the logarithms of divisors, or their rates."""

    def __init__(self, in_rate: bool) -> None:
        super().__init__()
        self.in_rate, self.total = in_rate, allocate((), FLOAT64, zeroed=True)
        self.divisors: list[Node] = []
        self.written: set[Node] = set()

    def wants(self, node: Node) -> bool:
        return node.op in probes.SINGULAR

    def __call__(self, node: Node) -> None:
        self.written.update(written_by(node))
        super().__call__(node)

    def note(self, node: Node) -> None:
        x = probes.divisor(node.op, *_terms(node.args))
        if _may_vary(x.value):
            self.divisors.append(x.value)
            rate = Term(now.builder, _rate_of(x.value)) if self.in_rate else None
            term = np.log(abs(stop(x))) if rate is None else rate / stop(x)
            now.builder.accumulate(self.total.buffer, (), _if_tracked(x, term))

    def moves(self, value: Value, depth: int = 2 * _DEEPEST_LOOK) -> bool:
        """Whether it may depend on where the function is called."""
        if type(value) is not Node or value.op == "identity":
            return type(value) is Node
        if value.op in BY_NAME or value.op in ("load", "convert", "loop"):
            return depth == 0 or any(self.moves(x, depth - 1) for x in value.args)
        return value.serial > self.total.buffer.serial or value in self.written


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


def _is_blind() -> bool:
    """Whether no derivative that is being taken can reach what is staged now: see `constant`."""
    is_blind = now.heap.open_blocks <= now.heap.stopped_blocks
    now.heap.blind_answers += is_blind
    return is_blind


def orders() -> int:
    return 0 if _is_blind() else max(orders_left(), 0)


def constant(function: object, x: object) -> object:
    heap, written = now.heap, set[Node]()
    if now.plan.uses(Tactic.SEARCH_WITH_CARE):
        return call(stop, call(function, x))
    before = heap.stopped_blocks, heap.oldest_changed, heap.blind_answers
    start, first = heap.tick(), Node("note", ()).serial
    heap.stopped_blocks, heap.oldest_changed = heap.open_blocks, start
    try:
        with now.builder.observed(lambda node: written.update(written_by(node))):
            result = call(stop, call(function, x))
        keeps = heap.oldest_changed < start or any(buffer.serial < first for buffer in written)
    finally:
        heap.stopped_blocks, heap.oldest_changed = before[0], min(before[1], heap.oldest_changed)
    if keeps and heap.blind_answers > before[2]:  # what it keeps may be differentiated later
        now.plan.require(Tactic.SEARCH_WITH_CARE)
    return result


def switched(function: object, x: object) -> tuple[object, object, object]:
    if _is_blind():
        return call(function, x), None, 0.0
    watch = _Switches()
    result = watch.follow(function, x)
    return (
        result,
        item_or_array(watch.sides) if watch.count else None,
        item_or_array(watch.nearness),
    )


def sounded(function: object, x: object, in_rate: bool) -> tuple[object, object]:
    if _is_blind():
        return call(function, x), None
    watch = _Poles(in_rate)
    result = watch.follow(function, x)
    return result, item_or_array(watch.total) if any(map(watch.moves, watch.divisors)) else None


def _open_watches(kind: type[W]) -> list[W]:
    return [x for x in now.builder.observers if isinstance(x, kind) and not x.is_paused]


def cut(y: object, x: object) -> None:
    if _open_watches(_Poles):
        parts = [arrays.reshape(_as_floats(part), (-1,)).read() for part in (y, x)]

        def element(index: tuple[Value, ...]) -> Value:  # which they see, and nothing uses
            return now.builder.apply("arctan2", *[part.element(index) for part in parts])

        generate(parts[0].extents, parts[0].dtype, element)


def chose(outcome: object, grounds: object) -> None:
    watches, b = _open_watches(_Switches), now.builder
    if not watches or not isinstance(grounds, Array | Scalar) or grounds.dtype.kind != "f":
        return
    margin: Any = unwatched(functools.partial(probes.margin_of_choice, outcome, rate(grounds)))
    side, nearness = (as_scalar(x).node for x in margin)
    side = b.apply("where", truth(varies(grounds)), side, 0.0)
    for watch in watches:
        watch.add(side, nearness)


def unwatched(solve: object) -> object:
    watches = _open_watches(_Watch)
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
    may_guess = now.plan.speculates and not (now.heap.open_rules or now.heap.is_in_full)
    if type(is_true) is not Node or not may_guess:
        return boolean(is_true)
    now.plan.has_speculated = True
    setback = hints.TooDear if now.heap.is_frugal else GuardFailed
    now.builder.check(now.builder.apply("invert", is_true), setback)
    return False


def _with_flag(name: str, function: object) -> object:
    before = getattr(now.heap, name)
    setattr(now.heap, name, True)
    try:
        return call(function)
    finally:
        setattr(now.heap, name, before)


def is_dear(condition: object) -> object:
    is_spared = now.heap.is_one_of_several or now.heap.is_frugal
    return seldom(condition) if is_spared else boolean(truth(condition))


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
    return Range(0, count, 1, is_rolled=True)


def changing(owner: object, *names: str) -> None:
    now.heap.owners[id(owner)] = owner
    for name in names:
        stored = stored_of(getattr(owner, name))
        slot = slot_of(stored.length) if isinstance(stored, Buffered) else Slot(id(owner), name)
        now.interpreter.changing.append(slot)


INTRINSICS: dict[Callable[..., object], Callable[..., object]] = {
    probes.arity: arity,
    probes.chose: chose,
    probes.rate: rate,
    probes.steering: steering,
    probes.is_steering: lambda: _steering_block.get() == now.heap.open_blocks,
    probes.switched: switched,
    probes.unwatched: unwatched,
    hints.rolled: rolled,
    hints.changing: changing,
    hints.seldom: seldom,
    hints.one_of_several: lambda copy: _with_flag("is_one_of_several", copy),
    hints.frugally: lambda function: _with_flag("is_frugal", function),
    hints.in_full: lambda function: _with_flag("is_in_full", function),
    hints.is_dear: is_dear,
    hints.is_large: is_large,
    hints.growing: lambda first: lists.in_buffers(now.heap.born([first])),
    probes.varies: varies,
    probes.orders: orders,
    probes.constant: constant,
    probes.cut: cut,
    probes.sounded: sounded,
}

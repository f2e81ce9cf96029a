"""Rebuilds a program through the builder, which folds, shares, hoists and forwards as it goes."""

from __future__ import annotations

from withgrad.ir import integers
from withgrad.ir.builder import TINY_EXTENT, Builder
from withgrad.ir.effects import loop_writes, written_by
from withgrad.ir.nodes import (
    FLOAT32,
    INT64,
    ZEROS,
    Block,
    Node,
    Value,
    as_node,
    is_float,
    walk,
)
from withgrad.ir.operations import OPERATIONS, is_access, is_cheap, is_pure
from withgrad.passes.simplify.dead_code import remove_dead_code

_UNROLLED_NODES = 160
_COUNTER_START, _COUNTER_STEP = 2**56, 2**12


def simplify(program: Block, keeps_places: bool = False) -> Block:
    """Until ties have been looked for, `keeps_places` holds like tests on different lines apart."""
    simplifier = Simplifier(program)
    simplifier.builder.keeps_places = keeps_places
    return simplifier.run()


def _counter_bounds(program: Block) -> dict[Node, integers.Span]:
    """Bounds for integer cells that only ever take small steps, and so cannot overflow."""
    bounds: dict[Node, integers.Span] = {}
    for node in walk(program):
        if node.op == "alloc" and not node.args and node.attr.dtype == INT64:
            if node.attr.position is None:
                bounds[node] = (0, 2**62)
        elif not is_pure(node):
            for cell in written_by(node):
                if cell in bounds:
                    direct = node.op in ("store", "accumulate")
                    low, high = integers.span(node.args[1]) if direct else integers.ANY
                    if max(-low, high) > (_COUNTER_STEP if node.attr == "add" else _COUNTER_START):
                        del bounds[cell]
                    elif low < 0:
                        bounds[cell] = (-(2**62), 2**62)
    return bounds


class Simplifier:
    speculation_limit = 0  # arithmetic that may run in both arms of an `if`, to remove the branch

    def __init__(self, program: Block) -> None:
        self.program = program
        self.builder = Builder()
        self.values: dict[Node, Value] = {}
        self.writes: dict[Node, set[Node]] = {}
        loop_writes(program, self.writes)
        self.counters = _counter_bounds(program)
        self.tracked = {leaf for node in walk(program) for leaf in OPERATIONS[node.op].keeps(node)}

    def run(self) -> Block:
        self.block(self.program)
        return remove_dead_code(self.builder.scopes[0].block)

    def block(self, block: Block) -> None:
        values, builder = self.values, self.builder
        for node in block:
            if node.op == "note":
                continue
            args = [values[a] if type(a) is Node else a for a in node.args]
            builder.location = node.location
            handler = getattr(self, "on_" + node.op, None)
            if handler is not None:
                values[node] = handler(node, *args)
            elif not is_pure(node):
                values[node] = builder.emit(node.op, tuple(args), node.type, node.attr)
            else:
                value = self.elementwise(node, args)  # a float64, if only constants went into it
                values[node] = builder.convert(value, FLOAT32) if node.type is FLOAT32 else value

    def elementwise(self, node: Node, args: list[Value]) -> Value:
        return self.builder.apply(node.op, *args, attr=node.attr)

    def on_identity(self, node: Node, x: Value) -> Value:
        return x

    def on_convert(self, node: Node, x: Value) -> Value:
        return self.builder.convert(x, node.type)

    on_cast = on_convert

    def on_narrow(self, node: Node, x: Value) -> Value:
        return self.builder.narrow(x, node.attr)

    def on_assume(self, node: Node, x: Value) -> Value:
        return self.builder.assume(x, *node.attr)

    def on_fits(self, node: Node, x: Value, y: Value) -> Value:
        return self.builder.fits(node.attr, x, y)

    def on_rate(self, node: Node, x: Value) -> Value:
        """With no derivative left to take, nothing varies."""
        if type(x) is Node and self.tracked:
            return self.builder.pure(node.op, (x,), node.type)
        return ZEROS[node.type]

    on_varies = on_rate

    def on_track(self, node: Node, x: Value, *scale: Value) -> Value:
        return self.builder.emit("track", (x, *scale), node.type) if node in self.tracked else x

    def on_copy(self, node: Node, target: Node, source: Node) -> None:
        finished = node.attr == "track" and node.args[0] not in self.tracked
        self.builder.emit("copy", (target, source), attr=None if finished else node.attr)

    def on_parameter(self, node: Node) -> Value:
        with self.builder.within(self.builder.scopes[0]):
            return self.builder.emit("parameter", (), node.type, node.attr)

    def on_alloc(self, node: Node, *shape: Value) -> Value:
        if node.attr.role != "argument":
            return self.builder.alloc(shape, node.attr)
        with self.builder.within(self.builder.scopes[0]):
            return self.builder.alloc(shape, node.attr)

    def on_load(self, node: Node, buffer: Node, *index: Value) -> Value:
        return self.builder.load(buffer, index, self.counters.get(node.args[0]))

    def on_store(self, node: Node, buffer: Node, value: Value, *index: Value) -> None:
        self.builder.store(buffer, index, value)

    def on_accumulate(self, node: Node, buffer: Node, value: Value, *index: Value) -> None:
        self.builder.accumulate(buffer, index, value, node.attr)

    def on_check(self, node: Node, condition: Value, *values: Value) -> None:
        self.builder.check(condition, node.attr, *values)

    def on_leave(self, node: Node, condition: Value) -> None:
        if condition is not False:
            self.builder.emit("leave", (condition,))

    def on_loop(self, node: Node, count: Value | None = None) -> None:
        if count is not None and integers.at_most(count, 0):
            return
        if type(count) is int and self.unrolls(node, count):
            for i in reversed(range(count)) if node.attr.reverse else range(count):
                self.values[node] = i
                self.block(node.body)
            return
        writes = {as_node(self.values[b]) for b in self.writes.get(node, ()) if b in self.values}
        with self.builder.loop(count, node.attr, writes) as index:
            self.values[node] = index
            self.block(node.body)

    def unrolls(self, loop: Node, count: int) -> bool:
        if count > TINY_EXTENT or (loop.body and loop.body[-1].op == "leave"):
            return False
        return count == 1 or count * sum(1 for _ in walk(loop.body)) <= _UNROLLED_NODES

    def on_if(self, node: Node, condition: Value) -> None:
        builder = self.builder
        if type(condition) is bool:
            self.block(node.body if condition else node.orelse)
        elif self.is_speculable(node):
            self.predicated(node.body, condition)
            self.predicated(node.orelse, builder.apply("invert", condition))
        else:
            new = builder.control("if", (condition,))
            with builder.inside(new, new.body) as yes:
                self.block(node.body)
            with builder.inside(new, new.orelse) as no:
                self.block(node.orelse)
            builder.append(new, yes, no)

    def is_speculable(self, branch: Node) -> bool:
        """Whether both arms are safe and cheap enough to run always, selecting their writes."""
        arithmetic = 0
        for node in (*branch.body, *branch.orelse):
            if is_access(node):
                buffer = node.args[0]
                if not integers.in_bounds(buffer, node.index) or node.attr not in (None, "add"):
                    return False
                arithmetic += bool(node.index)
            elif is_cheap(node):
                arithmetic += is_float(node.type)
            else:
                return False
        return arithmetic <= self.speculation_limit

    def predicated(self, block: Block, condition: Value) -> None:
        builder = self.builder
        for node in block:
            if node.op not in ("store", "accumulate"):
                self.block([node])
                continue
            value, *rest = [self.values[a] if type(a) is Node else a for a in node.args[1:]]
            buffer, index = as_node(self.values[node.args[0]]), tuple(rest)
            if node.op == "store":
                kept = builder.load(buffer, index)
                builder.store(buffer, index, builder.apply("where", condition, value, kept))
            else:
                nothing = {"f": -0.0, "b": False}.get(buffer.attr.dtype.kind, 0)
                builder.accumulate(buffer, index, builder.apply("where", condition, value, nothing))

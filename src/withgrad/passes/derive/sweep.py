"""Builds the backward pass of one region, statement by statement."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TypeGuard

from withgrad.ir.builder import Builder
from withgrad.ir.effects import Summary, written_by
from withgrad.ir.formulas import Term, evaluate
from withgrad.ir.functions import cotangent_dtype
from withgrad.ir.nodes import (
    BOOL8,
    BUFFER,
    Block,
    Node,
    Storage,
    Value,
    as_node,
    blocks,
    clone,
    type_of,
    walk,
)
from withgrad.ir.operations import OPERATIONS, Derivative, is_pure
from withgrad.ir.products import GUARDED, Matrix, Product
from withgrad.ops.elementwise import pull_back
from withgrad.passes.dependence import Footprint, split_around
from withgrad.passes.derive.activity import partials_of
from withgrad.passes.derive.replay import is_only_seen
from withgrad.passes.derive.tape import Frame, Tape, flat_index

_TAPED_COUNT = 32  # a loop up to this long saves its costly values; a longer one is recomputed
_FARTHEST_MOVE = 300  # statements between a loop and its replay, which keeps the pass linear
_SHORT_RECURRENCE = 150  # nodes; a longer body has enough other work to do while it waits


class _Fetched(Term):
    """A forward value that is fetched only if a derivative formula uses it."""

    __slots__ = ("forward", "tape")

    def __init__(self, tape: Tape, forward: Value) -> None:
        self.builder, self.tape, self.forward = tape.builder, tape, forward

    value = property(lambda self: self.tape.fetch(self.forward))


def _is_worth_taping(loop: Node) -> bool:
    """A ragged tape would chain independent iterations together."""
    if type(loop.args[0]) is not int or loop.args[0] > _TAPED_COUNT:
        return False
    inner = set(walk(loop.body))
    has_list = any(n.op == "alloc" and n.attr.growable for n in inner)
    counts = [n.args[0] for n in inner if n.op == "loop" and n.args and n.args[0] in inner]
    return not has_list and not any(as_node(count).op == "load" for count in counts)


class Sweep:
    def __init__(self, active: set[Node], single: set[Node], gradients: dict[Node, Node]) -> None:
        self.builder = Builder(hoists=False)
        self.tape = Tape(self.builder)
        self.active = active
        self.single = single
        self.gradients = gradients
        self.shadows = {leaf: out for leaf, out in gradients.items() if leaf.type is BUFFER}
        self.originals: dict[Node, Node] = {}  # stand-ins, in recomputed code, for outer values
        self.replays: list[tuple[Node, Node]] = []

    def run(self, statements: Block, surveyed: Block, output: Value) -> Block:
        self.region = self.tape.enter(
            Frame(None, None, statements, self.builder.scopes[0]), surveyed
        )
        self.add_adjoint(output, 1.0, self.region)
        self.reverse(self.region)
        return self.builder.scopes[0].block

    def is_active(self, value: Value) -> TypeGuard[Node]:
        return type(value) is Node and value in self.active

    def add_adjoint(self, value: Value, g: Value, frame: Frame, factor: Value = 1.0) -> None:
        """Adds `g * factor` to a value's cotangent."""
        if not self.is_active(value):
            return
        while value in self.originals:
            value = self.originals[value]
        b, home = self.builder, self.tape.homes[value]
        if home is frame:
            terms = frame.adjoints.setdefault(value, {})
            terms[g] = b.add(terms[g], factor) if g in terms else factor
            return
        if value not in home.cells:
            with b.within(home.scope):
                home.cells[value] = b.alloc((), Storage(value.type, True, role="cotangent"))
        b.accumulate(home.cells[value], (), b.apply("chain", g, factor))

    def adjoint(self, node: Node, frame: Frame) -> tuple[Value | None, Value]:
        """A node's cotangent, as a product that is left undone if that shortens a recurrence."""
        b, terms = self.builder, frame.adjoints.get(node, {})
        if node in frame.cells:
            terms[b.load(frame.cells[node])] = 1.0
        if len(terms) == 1 and frame.waits_on_itself and is_pure(node):
            return next(iter(terms.items()))
        products = [b.apply("chain", g, factor) for g, factor in terms.items()]
        return b.total(products, -0.0) if terms else None, 1.0

    def shadow(self, buffer: Node) -> Node:
        """The buffer that holds a buffer's cotangent."""
        if buffer not in self.shadows:
            with self.builder.within(self.tape.homes.get(buffer, self.region).scope):
                shape = self.tape.final_shape(buffer)
                self.shadows[buffer] = self.builder.alloc(
                    shape, Storage(cotangent_dtype(buffer), True, role="cotangent")
                )
        return self.shadows[buffer]

    def reverse(self, frame: Frame) -> None:
        for node in reversed(frame.block):
            self.builder.location = node.location
            operation = OPERATIONS[node.op]
            if operation.derivative in (Derivative.RULES, Derivative.BLOCKS):
                if node in self.active or any(map(self.writes_active, walk([node]))):
                    operation.rule("transpose")(self, node, frame)
            elif node in self.active and node.type is not BUFFER:
                g, factor = self.adjoint(node, frame)
                if g is not None:
                    self.scalar(node, g, factor, frame)

    def writes_active(self, node: Node) -> bool:
        return not self.active.isdisjoint(written_by(node))

    def scalar(self, node: Node, g: Value, factor: Value, frame: Frame) -> None:
        builder, tape = self.builder, self.tape
        if OPERATIONS[node.op].derivative is Derivative.IDENTITY:
            if node in self.gradients:
                builder.accumulate(self.gradients[node], (), g)
            g, factor = (builder.convert(x, type_of(node.args[0])) for x in (g, factor))
            self.add_adjoint(node.args[0], g, frame, factor)
        else:
            operands = [_Fetched(tape, value) for value in (node, *node.args)]
            for arg, slope in partials_of(node, operands, self.active):
                times_slope = functools.partial(pull_back, partial=slope)
                if frame.waits_on_itself and getattr(slope, "dtype", None) != BOOL8:
                    self.add_adjoint(arg, g, frame, evaluate(builder, times_slope, factor))
                else:
                    whole = builder.apply("chain", g, factor)
                    self.add_adjoint(arg, evaluate(builder, times_slope, whole), frame)

    @OPERATIONS["load"].defines("transpose")
    def load(self, node: Node, frame: Frame) -> None:
        g, _ = self.adjoint(node, frame)
        if g is not None:
            self.builder.accumulate(self.shadow(node.args[0]), self.tape.fetch_all(node.index), g)

    @OPERATIONS["store"].defines("transpose")
    @OPERATIONS["accumulate"].defines("transpose")
    def write(self, node: Node, frame: Frame) -> None:
        buffer, value = node.args[:2]
        clears = node.op == "store" and node not in self.single
        if clears or self.is_active(value):
            shadow, index = self.shadow(buffer), self.tape.fetch_all(node.index)
            self.add_adjoint(value, self.builder.load(shadow, index), frame)
            if clears:
                self.builder.store(shadow, index, 0.0)

    @OPERATIONS["copy"].defines("transpose")
    def copy(self, node: Node, frame: Frame) -> None:
        if node.attr in (None, "track") and node.args[1] in self.active:
            b, target, source = self.builder, *map(self.shadow, node.args)
            b.each(target.args, lambda index: b.accumulate(source, index, b.load(target, index)))

    @OPERATIONS["gemm"].defines("transpose")
    def gemm(self, node: Node, frame: Frame) -> None:
        tape, p = self.tape, Product.of(node.args)
        m, n, k = tape.fetch_all(p.sides)

        def cotangent(x: Matrix) -> Matrix:
            return Matrix(self.shadow(x.buffer), *tape.fetch_all(x[1:]))

        def as_it_was(x: Matrix, shape: tuple[Value, ...]) -> Matrix:
            if tape.is_intact(x.buffer, node, frame):
                return Matrix(x.buffer, *tape.fetch_all(x[1:]))

            def locate(f: Builder, index: tuple[Value, ...]) -> tuple[Value]:
                steps = [f.multiply(i, stride) for i, stride in zip(index, (x.down, x.across))]
                return (f.add(x.offset, f.add(*steps)),)

            saved = tape.snapshot(node, frame, x.buffer, shape, locate)
            return Matrix(*saved, tape.fetch(shape[1]), 1)

        g = cotangent(p.c)
        if p.a.buffer in self.active:
            to_a = Product(cotangent(p.a), g, as_it_was(p.b, (p.k, p.n)).transposed, m, k, n)
            self.builder.emit("gemm", to_a.args, attr=GUARDED)
        if p.b.buffer in self.active:
            to_b = Product(cotangent(p.b), as_it_was(p.a, (p.m, p.k)).transposed, g, k, n, m)
            self.builder.emit("gemm", to_b.args, attr=GUARDED)

    @OPERATIONS["rule"].defines("transpose")
    def rule(self, node: Node, frame: Frame) -> None:
        count, inputs = node.attr.outputs, OPERATIONS["rule"].sources(node)
        values = [
            self._as_it_was(x, node, frame) if type_of(x) is BUFFER else self.tape.fetch(x)
            for x in node.args
        ]
        cotangents = [self.shadow(buffer) for buffer in node.args[:count]]
        targets = [self.shadow(b) if b in self.active else None for b in inputs]
        self.builder.scopes[-1].block += node.attr.pullback(cotangents, values, targets)

    def _as_it_was(self, buffer: Node, node: Node, frame: Frame) -> Node:
        """A buffer, in the backward pass, with the contents that a `rule` left it with."""
        is_last_write = (
            frame.root is frame and frame.last_writes.get(buffer) == frame.positions[node]
        )
        if is_last_write or self.tape.is_intact(buffer, node, frame):
            return buffer
        return self._saved_copy(buffer, node, frame)

    def _saved_copy(self, buffer: Node, node: Node, frame: Frame) -> Node:
        b, shape = self.builder, self.tape.fetch_all(buffer.args)
        saved, start = self.tape.snapshot(node, frame, buffer, buffer.args, lambda _, index: index)
        copy = b.alloc(shape, Storage(buffer.attr.dtype))
        b.each(shape, lambda i: b.store(copy, i, b.load(saved, (flat_index(b, i, shape, start),))))
        return copy

    @OPERATIONS["if"].defines("transpose")
    def branch(self, node: Node, frame: Frame) -> None:
        new = self.builder.control("if", (self.tape.fetch(node.args[0]),))
        for block, target in ((node.body, new.body), (node.orelse, new.orelse)):
            with self.builder.inside(new, target) as scope:
                self.reverse(self.tape.enter(Frame(frame, node, block, scope)))
        self.builder.append(new)

    @OPERATIONS["loop"].defines("transpose")
    def loop(self, node: Node, frame: Frame) -> None:
        independent, summary = Footprint(node).obstacle is None, Summary(node)
        state = summary.reads & summary.writes
        is_long = independent and not _is_worth_taping(node)
        lost = {x for x in summary.reads - state if not self.tape.is_intact(x, node, frame)}
        if node.attr.checkpointed:  # what changes later is saved with each segment's state
            state, replays = state | lost, not any(x.attr.growable for x in lost)
        else:
            replays = is_long and not state and not lost
        stand_ins = self._stand_ins(summary) if replays else {}
        count = self.tape.fetch(self.tape.trips_of(node, frame))
        reverse = not (independent or node.attr.reverse)
        with self.builder.loop(count, replace(node.attr, adjoint=True, reverse=reverse)) as index:
            inner = self.tape.enter(Frame(frame, node, node.body, self.builder.scopes[-1]))
            inner.independent = independent
            inner.waits_on_itself = not independent and len(node.body) <= _SHORT_RECURRENCE
            inner.values[node] = stand_ins[node] = index
            outer, self.tape.homes[node] = self.tape.homes[node], inner
            if replays:
                self.replay(inner, state, stand_ins)
            else:
                self.reverse(inner)
            self.tape.homes[node] = outer
        if replays:
            self.replays.append((node, index))

    def _stand_ins(self, summary: Summary) -> dict[Node, Value]:
        """The outer values that a loop uses, as its replay will see them."""
        found = {}
        for value in sorted(summary.uses, key=lambda used: used.serial):
            if value.type is not BUFFER:
                found[value] = self.tape.fetch(value)
                if value in self.active:
                    found[value] = self.builder.emit("identity", (found[value],), value.type)
                    self.originals[as_node(found[value])] = value
        return found

    def replay(self, frame: Frame, state: set[Node], mapping: dict[Node, Value]) -> None:
        """Reverses an iteration with no lasting tape: it is run again, on copies of its state."""
        for buffer in sorted(state, key=lambda node: node.serial):
            mapping[buffer] = self._saved_copy(buffer, frame.block[0], frame)
            if buffer in self.active:
                self.shadows[as_node(mapping[buffer])] = self.shadow(buffer)
        body = clone([node for node in frame.block if node.op != "leave"], mapping)
        for block in blocks(body):
            block[:] = [node for node in block if not is_only_seen(node)]
        code = frame.scope.block
        self.active.update([as_node(mapping[n]) for n in self.active.intersection(mapping)])
        self.single.update([as_node(mapping[n]) for n in self.single.intersection(mapping)])
        hoist_allocations(body)
        code += body
        outer, self.replays = self.replays, []
        self.reverse(self.tape.enter(Frame(frame, None, body, frame.scope)))
        self.tape.splice(code)
        self.settle_replays(code)
        self.replays = outer

    def settle_replays(self, block: Block) -> None:
        """Lets a replayed loop do its forward loop's work where it can, so that it runs once."""
        summary_of = functools.cache(Summary)
        for forward, backward in self.replays:
            first, second = Summary(forward), Summary(backward)
            second.writes -= first.writes
            second.overwrites -= first.writes
            split = None
            if forward in block and backward in block:
                start, end = block.index(forward), block.index(backward)
                is_near = end - start <= _FARTHEST_MOVE
                if is_near and first.reads.isdisjoint(first.writes) and not first.visible:
                    between = [(node, summary_of(node)) for node in block[start + 1 : end]]
                    split = split_around(first, between, second)
            if split is not None:
                before, after = ([node for node, _ in part] for part in split)
                block[start : end + 1] = [*before, backward, *after]
            else:
                for inner in blocks(backward.body):
                    inner[:] = [n for n in inner if first.writes.isdisjoint(written_by(n))]


def hoist_allocations(block: Block) -> None:
    """Moves buffers out of branches, so that they are still there for the backward pass."""
    for position in reversed(range(len(block))):
        branch = block[position]
        if branch.op == "if":
            for arm in (branch.body, branch.orelse):
                hoist_allocations(arm)
                inner = set(arm)
                free = [n for n in arm if n.op == "alloc" and n.args and inner.isdisjoint(n.args)]
                arm[:] = [node for node in arm if node not in free]
                block[position:position] = free

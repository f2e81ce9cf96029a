"""Computes, beside each value, its twin: the same value on the same path from other inputs."""

from __future__ import annotations

from dataclasses import replace

from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import written_by
from withgrad.ir.formulas import evaluate
from withgrad.ir.nodes import BUFFER, FLOAT, INT, Block, Node, Storage, Value, as_node, walk
from withgrad.ir.operations import is_pure
from withgrad.ops import ties
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_NAME, stop, where
from withgrad.passes.derive.replay import source_of
from withgrad.passes.derive.tape import flat_index
from withgrad.passes.ties.sites import Region, mark_made_by

_MIRRORED = ("store", "accumulate", "copy", "gemm", "reserve")
_POSITIONS_PER_BUFFER = 1009


class Edits:
    """Code to add around nodes, which goes in once every region has been read."""

    def __init__(self) -> None:
        self.added: dict[Node, tuple[Block, Block]] = {}

    def builder(self, node: Node, after: bool = False) -> Builder:
        b = Builder(hoists=False)
        b.scopes[0].block = self.added.setdefault(node, ([], []))[after]
        b.location = node.location
        return b

    def applied(self, block: Block) -> Block:
        result = []
        for node in block:
            if node.body or node.orelse:
                node.body, node.orelse = self.applied(node.body), self.applied(node.orelse)
            before, after = self.added.get(node, ((), ()))
            result += [*before, node, *after]
        return result


class Mover:
    """Adds `size` times its own offset to each number that it is given."""

    def __init__(self, size: Value, direction: Value = 0.0) -> None:
        self.size, self.direction, self.position = size, direction, 0

    def number(self, b: Builder, x: Value, scale: Value, position: Value | None = None) -> Value:
        if position is None:
            position, self.position = self.position, self.position + 1

        def moved(x: Array, scale: Array, position: Array, size: Array, direction: Array) -> Array:
            return x + size * ties.offset(stop(scale), position, direction)

        wide = [b.convert(value, FLOAT) for value in (x, scale, position)]
        return evaluate(b, moved, *wide, self.size, self.direction)

    def buffer(self, b: Builder, target: Node, source: Node, is_constant: bool) -> None:
        start, self.position = self.position, self.position + _POSITIONS_PER_BUFFER

        def move(index: Index) -> None:
            x = b.load(source, index)
            x = b.apply("stop", x) if is_constant else x
            moved = self.number(b, x, x, flat_index(b, index, source.args, start))
            b.store(target, index, fitted(b, moved, x))

        b.each(source.args, move)


def _grafted(value: Array, carrier: Array, twin_value: Array, twin_carrier: Array) -> Array:
    return where(value == carrier, twin_carrier, twin_value + (twin_carrier - stop(carrier)))


def fitted(b: Builder, value: Value, like: Value) -> Value:
    return b.convert(value, like.type) if type(like) is Node else value


def new_like(b: Builder, buffer: Node) -> Node:
    attr = buffer.attr
    return b.alloc(buffer.args, Storage(attr.dtype, attr.zeroed, attr.growable))


def copy_of(b: Builder, buffer: Node) -> Node:
    """A buffer with the contents that another has now, and no derivative."""
    if not buffer.attr.growable:
        copy = b.alloc(buffer.args, Storage(buffer.attr.dtype))
        b.emit("copy", (copy, buffer), attr="stop")
        return copy
    shape = (b.emit("length", (buffer,), INT), *buffer.args[1:])
    copy = b.alloc(shape, Storage(buffer.attr.dtype))
    b.each(shape, lambda i: b.store(copy, i, b.apply("stop", b.load(buffer, i))))
    return copy


def regrown(b: Builder, like: Node, contents: Node) -> Node:
    """A buffer that can grow if `like` can, and starts with the `contents`."""
    if not like.attr.growable:
        return contents
    grown = b.alloc((0, *contents.args[1:]), replace(like.attr, position=None, role="temporary"))
    b.emit("reserve", (grown, contents.args[0]))
    b.each(contents.args, lambda index: b.store(grown, index, b.load(contents, index)))
    return grown


class Twins:
    """With a `mover`, the twins' inputs are moved. With none, they stay while the others move."""

    def __init__(self, region: Region, edits: Edits, mover: Mover | None) -> None:
        self.region, self.mover = region, mover
        self.twins: dict[Node, Value] = {}
        nodes = list(walk(region.statements))
        inside, first = set(nodes), region.statements[0]
        for buffer in dict.fromkeys(b for node in nodes for b in written_by(node)):
            if buffer in region.varied and buffer not in inside:
                b = edits.builder(first)
                self.twins[buffer] = regrown(b, buffer, copy_of(b, buffer))
        for node in nodes:
            if node in region.varied or not region.varied.isdisjoint(written_by(node)):
                self.mirror(edits.builder(node, after=True), node)

    def of(self, b: Builder, value: Value) -> Value:
        if type(value) is not Node:
            return value
        if value in self.twins:
            return self.twins[value]
        return value if value.type is BUFFER else b.apply("stop", value)

    def all_of(self, b: Builder, values: Index) -> Index:
        return tuple([self.of(b, value) for value in values])

    def mirror(self, b: Builder, node: Node) -> None:
        if node.op == "alloc":
            self.twins[node] = (
                copy_of(b, node) if node.attr.role == "argument" else new_like(b, node)
            )
        elif mark_made_by(node) in self.region.marks:
            self.mirror_input(b, node, self.of(b, source_of(node)))
        elif node.op in ties.EXTREMES:
            wins = ties.EXTREMES[node.op]

            def same_choice(x: Array, y: Array, twin_x: Array, twin_y: Array) -> Array:
                either = BY_NAME[node.op](twin_x, twin_y)
                return where(wins(x, y), twin_x, where(wins(y, x), twin_y, either))

            self.twins[node] = evaluate(b, same_choice, *node.args, *self.all_of(b, node.args))
        elif node.op == "track":
            self.twins[node] = self.of(b, node.args[0])
        elif node.op == "graft":
            self.twins[node] = evaluate(b, _grafted, *node.args, *self.all_of(b, node.args))
        elif is_pure(node) or node.op == "load":
            self.twins[node] = b.emit(node.op, self.all_of(b, node.args), node.type, node.attr)
        elif node.op in _MIRRORED:
            attr = "stop" if node.op == "copy" else node.attr
            b.emit(node.op, self.all_of(b, node.args), attr=attr)
        else:  # what it would give cannot be known, so anything in it may have moved
            for buffer in self.region.varied.intersection(written_by(node)):
                self.mirror_buffer(b, buffer, buffer)

    def mirror_input(self, b: Builder, node: Node, source: Value) -> None:
        if node.op == "copy":
            self.mirror_buffer(b, node.args[0], as_node(source))
        elif self.mover:
            self.twins[node] = fitted(b, self.mover.number(b, source, node.args[-1]), node)
        else:
            self.twins[node] = source

    def mirror_buffer(self, b: Builder, buffer: Node, source: Node) -> None:
        if self.mover is None:
            b.emit("copy", (self.twins[buffer], source), attr="stop")
        else:
            self.mover.buffer(b, as_node(self.twins[buffer]), source, is_constant=True)

"""Copies of a region that compute what it computed, and do nothing that can be seen."""

from __future__ import annotations

from dataclasses import replace

from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import is_ordered, loop_writes, written_by
from withgrad.ir.nodes import INT, INT64, Block, Node, Storage, Value, as_node, blocks, clone, walk
from withgrad.passes.derive.tape import flat_index


def source_of(mark: Node) -> Value:
    """What a `track`, or a copy that tracks, starts from."""
    return mark.args[mark.op == "copy"]


def with_source(mark: Node, source: Value) -> tuple[Value, ...]:
    return (mark.args[0], source) if mark.op == "copy" else (source, *mark.args[1:])


def is_given(node: Node) -> bool:
    return node.op == "parameter" or (node.op == "alloc" and node.attr.role == "argument")


def _copied(b: Builder, buffer: Node) -> Node:
    copy = b.alloc(buffer.args, Storage(buffer.attr.dtype, growable=buffer.attr.growable))
    if not buffer.attr.growable:
        b.emit("copy", (copy, buffer))
        return copy
    rows = b.emit("length", (buffer,), INT)
    b.emit("reserve", (copy, rows))
    b.each((rows, *buffer.args[1:]), lambda index: b.store(copy, index, b.load(buffer, index)))
    return copy


class Replay:
    """The region saves the older buffers that it writes, and logs the numbers that it draws."""

    def __init__(self, statements: Block) -> None:
        self.statements = statements
        self.setup = Builder(hoists=False)
        self.after: dict[Node, Block] = {}
        self.saved: dict[Node, Node] = {}
        self.logs: dict[Node, list[Node]] = {}
        inner = set(walk(statements))
        tracked = [node for node in statements if node.op == "copy" and node.attr == "track"]
        self.unfilled = [node.args[0] for node in tracked if node.args[0] not in inner]
        inner.update(self.unfilled)
        for buffer in sorted(loop_writes(statements, {}), key=lambda node: node.serial):
            if buffer not in inner:
                self.saved[buffer] = _copied(self.setup, buffer)
            elif is_given(buffer):
                self.saved[buffer] = _copied(self._builder_after(buffer), buffer)
        # A copy starts from the inputs that were tracked, so that later derivatives reach them.
        self.inputs = {node: node for node in statements if node.op == "track"}
        for node in tracked:
            self.inputs[node] = _copied(self._builder_after(node), node.args[0])

    def _builder_after(self, node: Node) -> Builder:
        b = Builder(hoists=False)
        b.location, self.after[node] = node.location, b.scopes[0].block
        return b

    def code(self, mapping: dict[Node, Value], knows_draws: bool = True) -> Block:
        """A copy, to run after the region. Without `knows_draws`, its draws are left in it."""
        b = Builder(hoists=False)
        mapping.update({buffer: _copied(b, saved) for buffer, saved in self.saved.items()})
        body = clone([n for n in (*self.unfilled, *self.statements) if not is_given(n)], mapping)
        for node, source in self.inputs.items():
            copy = as_node(mapping[node])
            copy.args = with_source(copy, source)
        effects: dict[Node, Block] = {}
        for node in walk([*self.unfilled, *self.statements]):
            if node.op == "alloc" and not is_given(node) and node.attr.position is not None:
                as_node(mapping[node]).attr = replace(node.attr, position=None, role="temporary")
            elif is_ordered(node) if knows_draws else is_only_seen(node):
                copy = as_node(mapping[node])
                effects[copy] = self._from_log(node, copy, b)
        for block in blocks(body):
            block[:] = [part for node in block for part in effects.get(node, (node,))]
        return b.scopes[0].block + body

    def _from_log(self, node: Node, copy: Node, start: Builder) -> Block:
        if node not in self.logs:
            b = self._builder_after(node)
            self.logs[node] = [self._log(b, result) for result in _results(node)]
        b = Builder(hoists=False)
        for log, result in zip(self.logs[node], _results(copy)):
            cursor = start.alloc((), Storage(INT64, zeroed=True, role="tape"))
            first, shape = b.load(cursor), () if result is copy else result.args
            b.store(cursor, (), b.add(first, b.product(shape)))
            if result is copy:
                copy.op, copy.args, copy.attr = "load", (log, first), None
                b.scopes[0].block.append(copy)
                continue

            def restore(i: Index, log: Node = log, x: Node = result, first: Value = first) -> None:
                b.store(x, i, b.load(log, (flat_index(b, i, x.args, first),)))

            b.each(shape, restore)
        return b.scopes[0].block

    def _log(self, b: Builder, result: Node) -> Node:
        is_array = result.op == "alloc"
        dtype, shape = (result.attr.dtype, result.args) if is_array else (result.type, ())
        log = self.setup.alloc((0,), Storage(dtype, growable=True, role="tape"))
        first = b.emit("length", (log,), INT)
        b.emit("reserve", (log, b.add(first, b.product(shape))))

        def save(index: Index) -> None:
            value = b.load(result, index) if is_array else result
            b.store(log, (flat_index(b, index, shape, first),), value)

        b.each(shape, save)
        return log

    def original(self) -> Block:
        """The region itself, with what its copies need of it."""
        statements = list(self.statements)
        for block in list(blocks(statements)):
            block[:] = [part for node in block for part in (node, *self.after.get(node, ()))]
        return self.setup.scopes[0].block + statements


def is_only_seen(node: Node) -> bool:
    """Whether a node acts on the world and gives the program nothing back, as printing does."""
    return is_ordered(node) and not _results(node)


def _results(effect: Node) -> tuple[Node, ...]:
    return (effect,) if effect.op == "draw" else written_by(effect)

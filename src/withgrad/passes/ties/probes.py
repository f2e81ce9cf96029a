"""Cuts a region out as a program of its own, which takes the derivative at nudged inputs.

It works on copies of what the region wrote to, and has none of the region's effects.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from withgrad.ir.builder import Builder
from withgrad.ir.effects import Summary, is_ordered, written_by
from withgrad.ir.formulas import evaluate
from withgrad.ir.nodes import (
    BUFFER,
    FLOAT,
    FLOAT64,
    INT,
    Block,
    Callback,
    Node,
    Storage,
    Value,
    as_node,
    blocks,
    clone,
    walk,
)
from withgrad.ops import ties
from withgrad.passes.derive.compressed import Compressed
from withgrad.passes.derive.replay import is_given, source_of, with_source
from withgrad.passes.simplify.dead_code import remove_dead_code
from withgrad.passes.ties.sites import Region, mark_made_by, marks_of, outputs_of
from withgrad.passes.ties.twins import Edits, Mover, Twins, copy_of, fitted, new_like, regrown


def _only_shows(node: Node) -> bool:
    return node.op == "call" and not node.attr.outputs and node.attr.name != "raise"


def endless_loops(block: Block) -> list[Node]:
    return [node for node in walk(block) if node.op == "loop" and not node.args]


def _tables_of(request: Node) -> tuple[Node, ...]:
    return () if request.op == "pattern" else written_by(request)


class Probe:
    """Its program takes the `captured` values, each buffer after its extents, then a nudge."""

    def __init__(self, region: Region, edits: Edits) -> None:
        self.sites = list(region.numbers)
        self.searches = [site for node, site in region.sites.items() if node in region.searches]
        request = region.request
        self.tables, self.outputs = _tables_of(request), outputs_of(request)
        # A sparse derivative's numbers are kept by its compression, and not in tables.
        self.compression = Compressed.of(request).compression if request.op == "pattern" else None
        self.is_exact = all(
            (mark.attr.dtype if mark.type is BUFFER else mark.type) == FLOAT64
            for mark in marks_of(request)
        )
        self.body = self._extract(region, edits)
        self.draws = any(map(is_ordered, walk(self.body)))
        if self.draws:
            note = Callback(self._note_generators, 0, False, "generators")
            edits.builder(region.statements[0]).emit("call", (), attr=note)

    def _note_generators(self, run: Any) -> None:
        run.note_generators(self)

    def _extract(self, region: Region, edits: Edits) -> Block:
        """A copy of the region. What it uses from outside is `captured`, or saved for it."""
        body: Block = []
        copies: dict[Node, Value] = {}
        saved: dict[Node, tuple[Node, Node]] = {}  # a stand-in -> the buffer, and where it is saved
        given = set(filter(is_given, region.statements))
        first, inside = region.statements[0], set(walk(region.statements)) - given
        for buffer in Summary(region.path[0][1]).writes.union(
            *[written_by(node) for node in walk(region.statements)]
        ):
            if buffer not in inside:
                copies[buffer] = stand_in = Node("alloc", (), BUFFER, buffer.attr)
                saved[stand_in] = buffer, buffer if buffer in given else first
        for depth, segment in enumerate(region.segments):
            enclosing = region.path[depth - 1][1]
            if depth and enclosing.op == "loop":  # earlier iterations may have changed things
                for buffer in Summary(enclosing).writes - region.varied:
                    copies[buffer] = stand_in = Node("alloc", (), BUFFER, buffer.attr)
                    saved[stand_in] = buffer, enclosing.body[0]
            body += clone([node for node in segment if node not in given], copies)
        body += clone([region.request], copies)
        for block in blocks(body):
            block[:] = [node for node in block if not _only_shows(node)]
            for node in block:
                if node.op == "alloc":
                    node.attr = replace(node.attr, position=None, role="temporary")
        defined = set(walk(body))
        used = (arg for node in walk(body) for arg in node.args if type(arg) is Node)
        self.free = list(dict.fromkeys(arg for arg in used if arg not in defined))
        self.captured = []
        for value in self.free:
            if value in saved:
                buffer, place = saved[value]
                value = copy_of(edits.builder(place, after=place is buffer), buffer)
            self.captured.append(value)
        return body

    def call_back(self, b: Builder, resolve: Callable[..., None], counts: Node) -> None:
        """Calls `resolve(run, *tables, counts, *outputs, *captured)`."""
        captured = [
            copy_of(b, x) if x.type is BUFFER and x.attr.growable else x for x in self.captured
        ]
        # The tables come twice, since they are read as well as written.
        operands = (*self.tables, counts, *self.outputs, *captured, *self.tables)
        count = len(operands) - len(self.tables)
        action = Callback(
            lambda run, *xs: resolve(run, *xs[:count]),
            len(self.tables),
            not self.compression,
            "tie",
        )
        b.emit("call", operands, attr=action)

    def program(self, can_hold: bool, deliver: Callable[..., None]) -> Block:
        """It ends by calling `deliver(run, *tables, *outputs, *changes of the inputs)`."""
        b, copies = Builder(hoists=False), dict[Node, Value]()
        positions = iter(range(1 << 30))

        def parameter(kind: Any) -> Node:
            return b.emit("parameter", (), kind, next(positions))

        def array(shape: tuple[Value, ...], dtype: Any) -> Node:
            return b.alloc(shape, Storage(dtype, position=next(positions), role="argument"))

        written = {buffer for node in walk(self.body) for buffer in written_by(node)}
        for value, captured in zip(self.free, self.captured):
            if value.type is not BUFFER:
                copies[value] = b.convert(parameter(_widest(value.type)), value.type)
                continue
            unknown = [b.assume(parameter(INT), 0, 2**48) for _ in captured.args]
            is_fixed = [type(n) is int and not captured.attr.growable for n in captured.args]
            shape = [n if f else u for n, u, f in zip(captured.args, unknown, is_fixed)]
            contents = array(tuple(shape), value.attr.dtype)
            contents = copy_of(b, contents) if value in written else contents
            copies[value] = regrown(b, value, contents)
        size, inner_size, direction, fuel = (parameter(FLOAT) for _ in range(4))
        held = array((len(self.sites),), FLOAT64)
        program = b.scopes[0].block + clone(self.body, copies)
        request, edits = program[-1], Edits()
        region = Region(request, program)
        for loop in endless_loops(program):
            b = edits.builder(loop.body[0])
            b.check(b.apply("less", b.convert(loop, FLOAT), fuel), TimeoutError)
        if can_hold:
            self._hold(region, edits, held)
        changes = _nudge(region, edits, Mover(size, direction), Mover(inner_size, direction))
        results = (*_tables_of(request), *outputs_of(request), *changes)
        ending = Callback(deliver, 0, False, "derivatives")
        edits.builder(request, after=True).emit("call", results, attr=ending)
        return remove_dead_code(edits.applied(program))

    def _hold(self, region: Region, edits: Edits, held: Node) -> None:
        twins = Twins(region, edits, None)
        for node, site in region.sites.items():
            if site in self.sites:
                b = edits.builder(node)
                centre = twins.all_of(b, node.args)
                is_held = b.apply("greater", b.load(held, (self.sites.index(site),)), 0.0)
                is_tied = b.apply("bitwise_and", region.is_tied(b, node, centre).value, is_held)
                hold = ties.TIES[node.op].held
                node.args = tuple(
                    evaluate(b, hold, is_tied, x, twin) if region.moves(x) else x
                    for x, twin in zip(node.args, centre)
                )


def _widest(kind: Any) -> Any:
    return FLOAT if kind.kind == "f" else kind


def _nudge(region: Region, edits: Edits, own: Mover, inner: Mover) -> list[Value]:
    """Moves every tracked input, and gives how far those of the request itself have moved."""
    changes: dict[Node, Value] = {}
    marks = marks_of(region.request)
    inner.position = ties.INNER_POSITION
    for node in walk(region.statements):
        mark = mark_made_by(node)
        if mark not in region.marks:
            continue
        b, source, mover = edits.builder(node), source_of(node), own if mark in marks else inner
        if node.op == "track":
            moved = fitted(b, mover.number(b, source, node.args[-1]), node)
            changes[mark] = b.subtract(moved, source)
        else:
            source = as_node(source)
            moved, changes[mark] = new_like(b, source), new_like(b, source)
            mover.buffer(b, moved, source, is_constant=False)
            _subtract(b, as_node(changes[mark]), moved, source)
        node.args = with_source(node, moved)
    return [changes[mark] for mark in marks]


def _subtract(b: Builder, result: Node, x: Node, y: Node) -> None:
    b.each(result.args, lambda i: b.store(result, i, b.subtract(b.load(x, i), b.load(y, i))))

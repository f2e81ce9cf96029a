"""How the backward pass gets the forward pass's values: by recomputing, rereading or a tape.

A tape is an ordinary buffer with one row per iteration, so it needs no rules of its own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import numpy as np

from withgrad.ir.algebra import Scope
from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import written_by
from withgrad.ir.integers import MAX_EXTENT
from withgrad.ir.nodes import (
    BUFFER,
    INT,
    INT64,
    Block,
    Node,
    Storage,
    Type,
    Value,
    blocks,
    is_float,
    static_size,
    walk,
)
from withgrad.ir.operations import is_cheap, is_pure
from withgrad.passes.costs import guess

_RECOMPUTED_DEPTH = 5
_SPARSE_COUNT = 64  # under an `if`, a longer loop gets tape rows only when it runs


class Frame:
    """A forward block being reversed.

    The values of a `root` frame are still in scope when its backward pass runs: it is the region
    itself, or the copy of a loop body that the backward pass recomputes.
    """

    def __init__(
        self, parent: Frame | None, owner: Node | None, block: Block, scope: Scope
    ) -> None:
        self.parent = parent
        self.owner = owner
        self.block = block
        self.scope = scope
        self.root: Frame = parent.root if parent and owner else self
        self.values: dict[Node, Value] = {}
        self.adjoints: dict[Node, dict[Value, Value]] = {}  # each a sum of products
        self.cells: dict[Node, Node] = {}
        self.copies: dict[Node, tuple[Node, Value]] = {}  # buffers saved just before this loop
        self.independent = False
        self.waits_on_itself = False  # a recurrence whose speed is its chain of dependencies
        self.rows: Rows | None = None
        # For a root: the order of its nodes, and where each buffer is last written.
        self.positions: dict[Node, int] = {}
        self.last_writes: dict[Node, float] = {}

    def outward(self) -> Iterator[Frame]:
        """This frame and those around it, up to but without the root."""
        frame = self
        while frame is not self.root:
            yield frame
            frame = frame.parent  # type: ignore[assignment]

    @property
    def loop_frame(self) -> Frame | None:
        return next((f for f in self.outward() if f.owner.op == "loop"), None)  # type: ignore[union-attr]


class Rows:
    """Where one loop's iterations go on a tape: an index, in a shape that may have to grow."""

    def __init__(self, index: Index, shape: Index, reserve: Callable[[Node], None] | None) -> None:
        self.index = index
        self.shape = shape
        self.reserve = reserve
        self.records: dict[Type, Node] = {}


class Tape:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.homes: dict[Node, Frame] = {}
        self.before: dict[Node, Block] = defaultdict(list)
        self.after: dict[Node, Block] = defaultdict(list)
        self.trips: dict[Node, Value] = {}

    def enter(self, frame: Frame, surveyed: Block | None = None) -> Frame:
        self.homes.update(dict.fromkeys(frame.block, frame))
        if frame.root is frame:
            for position, node in enumerate(walk(surveyed or frame.block)):
                frame.positions[node] = position
                if not is_pure(node):
                    frame.last_writes.update(dict.fromkeys(written_by(node), position))
        return frame

    def splice(self, program: Block) -> None:
        """Puts the taping code into the forward pass."""
        for block in blocks(program):
            if any(node in self.before or node in self.after for node in block):
                block[:] = [
                    part
                    for node in block
                    for part in (*self.before.pop(node, ()), node, *self.after.pop(node, ()))
                ]

    @contextmanager
    def forward(self, place: Block, frame: Frame) -> Iterator[Builder]:
        """Builds forward code to add at `place`, which lies in `frame`."""
        builder = Builder(hoists=False)
        yield builder
        place += builder.scopes[0].block
        self.homes.update(dict.fromkeys(builder.scopes[0].block, frame))

    def in_scope(self, value: Value) -> bool:
        home = self.homes.get(value) if type(value) is Node else None
        return home is None or home.root is home

    def is_intact(self, buffer: Node, reader: Node, frame: Frame) -> bool:
        """Whether the backward pass will find a buffer as `reader` did."""
        for outer in frame.outward():
            if outer.owner.op == "loop":  # type: ignore[union-attr]
                reader = outer.owner  # type: ignore[assignment]
        start = frame.root.positions.get(reader, -1)
        return self.in_scope(buffer) and frame.root.last_writes.get(buffer, -2) < start

    def fetch(self, value: Value) -> Value:
        """A forward value, in the backward pass."""
        if type(value) is not Node or self.in_scope(value):
            return value
        frame = self.homes[value]
        if value not in frame.values:
            recomputed = value not in (self._missing(value, _RECOMPUTED_DEPTH))
            if recomputed:
                args = self.fetch_all(value.args)
                with self.builder.within(frame.scope):
                    frame.values[value] = self.builder.emit(value.op, args, value.type, value.attr)
            else:
                saved = self._saved_whole(value, frame) if value.op == "load" else None
                frame.values[value] = self._record(value, frame) if saved is None else saved
        return frame.values[value]

    def fetch_all(self, values: Index) -> Index:
        return tuple([self.fetch(value) for value in values])

    def _missing(self, value: Value, depth: int) -> set[Node]:
        """The values that fetching this one would add to the tape."""
        if type(value) is not Node or self.in_scope(value) or value in self.homes[value].values:
            return set()
        if value.op == "load":
            repeatable = self.is_intact(value.args[0], value, self.homes[value])
        else:
            repeatable = is_cheap(value) or (value.type is INT and is_pure(value))
        # Indices are always recomputed, which keeps them recognisably contiguous.
        is_index = value.type is INT and value.op in ("add", "multiply", "subtract", "assume")
        if not repeatable or (depth <= 0 and not is_index):
            return {value}
        needed: set[Node] = set()
        for arg in value.args:
            needed |= self._missing(arg, depth - 1)
            if len(needed) > 1 and not is_index:
                return {value}
        if not is_float(value.type) and any(is_float(node.type) for node in needed):
            return {value}
        return needed

    def declare(self, frame: Frame, shape: Index, storage: Storage) -> Node:
        """A buffer that lasts from before `frame` runs until its backward pass."""
        outermost = list(frame.outward())[-1].owner
        buffer = Node("alloc", shape, BUFFER, storage, outermost.location)  # type: ignore[union-attr]
        self.before[outermost].insert(0, buffer)  # type: ignore[index]
        frame.root.last_writes[buffer] = math.inf
        return buffer

    def _declare_rows(
        self, frame: Frame, rows: Rows, shape: Index, dtype: np.dtype[np.generic]
    ) -> Node:
        storage = Storage(dtype, growable=bool(rows.reserve), role="tape")
        tape = self.declare(frame, (*rows.shape, *shape), storage)
        if rows.reserve:
            rows.reserve(tape)
        return tape

    def _saved_whole(self, load: Node, frame: Frame) -> Value | None:
        """A load, from a copy of its whole buffer if that is smaller than a tape of the loads."""
        buffer, size = load.args[0], static_size(load.args[0])
        if load not in frame.root.positions:  # part of the taping code
            return None
        count, chosen = 1, None
        for outer in frame.outward():
            loop = cast(Node, outer.owner)
            if loop.op != "loop" or not loop.args or self.homes.get(buffer) is outer:
                break
            if any(buffer in written_by(node) for node in walk(loop.body)):
                break
            count, chosen = count * guess(loop.args[0]), outer
        if chosen is None or size is None or count <= size:
            return None
        if buffer not in chosen.copies:
            around, first = cast(Frame, chosen.parent), cast(Node, chosen.owner)
            with self.builder.within(around.scope):
                saved = self.snapshot(first, around, buffer, buffer.args, lambda _, index: index)
            chosen.copies[buffer] = saved
        tape, start = chosen.copies[buffer]
        index = self.fetch_all(load.index)
        with self.builder.within(frame.scope):
            place = flat_index(
                self.builder, index, buffer.args[: len(buffer.args) * (len(index) > 1)], start
            )
            return self.builder.load(tape, (place,))

    def _record(self, value: Node, frame: Frame) -> Value:
        loop = frame.loop_frame
        rows = self.rows_of(loop)
        # An iteration's values share a record, so that a tape is one stream through memory. Short
        # independent iterations keep their own axis last, for SIMD; long ones get a tape a value.
        is_short = (
            bool(rows.shape) and type(rows.shape[-1]) is int and 0 < rows.shape[-1] <= _SPARSE_COUNT
        )
        axis = len(rows.shape) - bool(loop and loop.independent)
        shares = loop is not None and (is_short or not loop.independent)
        tape = rows.records.get(value.type) if shares else None
        if tape is None:
            tape = rows.records[value.type] = self._declare_rows(frame, rows, (), value.type)
            tape.args = (*tape.args[:axis], *(0,) * shares, *tape.args[axis:])
        slot = tape.args[axis : axis + shares]
        if shares:
            tape.args = (*tape.args[:axis], slot[0] + 1, *tape.args[axis + 1 :])
        place = (*rows.index[:axis], *slot, *rows.index[axis:])
        self._place_after(
            value, Node("store", (tape, value, *place), location=value.location), frame
        )
        place = self.fetch_all(place)
        with self.builder.within(frame.scope):
            return self.builder.load(tape, place)

    def _place_after(self, value: Node, store: Node, frame: Frame) -> None:
        if value in frame.root.positions:
            self.after[value].append(store)
        else:  # the value is itself taping code, still waiting to be spliced in
            next(b for b in (*self.before.values(), *self.after.values()) if value in b).append(
                store
            )

    def rows_of(self, frame: Frame | None) -> Rows:
        if frame is None:
            return Rows((), (), None)
        if frame.rows is None:
            frame.rows = self._lay_out(frame)
        return frame.rows

    def _lay_out(self, frame: Frame) -> Rows:
        loop, parent = cast(Node, frame.owner), cast(Frame, frame.parent)
        outer = self.rows_of(parent.loop_frame)
        counted = bool(loop.args) and loop.body[-1].op != "leave"
        if counted and self.in_scope(loop.args[0]):
            short = type(loop.args[0]) is int and loop.args[0] <= _SPARSE_COUNT
            if short or parent.loop_frame in (None, parent):
                return Rows((*outer.index, loop), (*outer.shape, loop.args[0]), outer.reserve)
        start: Value = 0
        if parent.loop_frame is not None:
            cursor = self.declare(frame, (), Storage(INT64, zeroed=True, role="tape"))
            with self.forward(self.before[loop], parent) as b:
                start = b.assume(b.load(cursor), 0, MAX_EXTENT)
            trips = self.trips_of(loop, parent)
            with self.forward(self.after[loop], parent) as b:
                b.store(cursor, (), b.add(start, b.apply("maximum", trips, 0)))
        first = self.before[loop.body[0]]
        row = Node("add", (start, loop), INT)
        first.insert(0, row)
        self.homes[row] = frame

        def reserve(tape: Node) -> None:
            end = Node("add", (start, loop.args[0]) if counted else (row, 1), INT)
            code = [end, Node("reserve", (tape, end))]
            if counted:
                self.before[loop] += code
            else:
                first[first.index(row) + 1 : first.index(row) + 1] = code

        return Rows((row,), (0,), reserve)

    def trips_of(self, loop: Node, frame: Frame) -> Value:
        """How many times a loop in `frame` ran, as a forward value."""
        if loop.args and loop.body[-1].op != "leave":
            return loop.args[0]
        if loop not in self.trips:
            with self.forward(self.before[loop], frame) as b:
                counter = b.alloc((), Storage(INT64, zeroed=True, role="tape"))
            frame.root.last_writes[counter] = math.inf
            self.before[loop.body[-1]].append(Node("accumulate", (counter, 1), attr="add"))
            with self.forward(self.after[loop], frame) as b:
                self.trips[loop] = b.assume(b.load(counter), 0, MAX_EXTENT)
        return self.trips[loop]

    def final_shape(self, buffer: Node) -> Index:
        """The shape a buffer ends with, in the backward pass."""
        frame = self.homes.get(buffer)
        if not buffer.attr.growable:
            return self.fetch_all(buffer.args)
        if frame is None or frame.root is frame:
            return self.builder.emit("length", (buffer,), INT), *buffer.args[1:]
        last = frame.block[-1]
        with self.forward((self.before if last.op == "leave" else self.after)[last], frame) as b:
            length = b.emit("length", (buffer,), INT)
        return self.fetch_all((length, *buffer.args[1:]))

    def snapshot(
        self, reader: Node, frame: Frame, source: Node, shape: Index, locate: Callable[..., Index]
    ) -> tuple[Node, Value]:
        """Saves the elements that `locate(builder, index)` picks, in order, as `reader` finds them.

        Gives the buffer that holds them, and where in it they start in the backward pass.
        """
        storage = Storage(source.attr.dtype, role="tape")
        rows = Rows((), (), None)
        side = self.after if reader.op == "rule" else self.before  # a rule's outputs start at it
        with self.forward(side[reader], frame) as b:
            if frame.root is frame:
                tape = b.alloc(shape, storage)
            elif all(map(self.in_scope, shape)):
                rows = self.rows_of(frame.loop_frame)
                tape = self._declare_rows(frame, rows, shape, source.attr.dtype)
            else:
                tape = self.declare(frame, (0,), replace(storage, growable=True))
            ragged = tape.attr.growable and not rows.reserve
            if ragged:
                start = b.emit("length", (tape,), INT)
                b.emit("reserve", (tape, b.add(start, b.product(shape))))

            def save(index: Index) -> None:
                place = (flat_index(b, index, shape, start),) if ragged else (*rows.index, *index)
                b.store(tape, place, b.load(source, locate(b, index)))

            b.each(shape, save)
        if ragged:
            return tape, self.fetch(start)
        return tape, flat_index(self.builder, self.fetch_all(rows.index), tape.args)


def flat_index(builder: Builder, index: Index, shape: Index, start: Value = 0) -> Value:
    for axis, position in enumerate(index):
        start = builder.add(start, builder.multiply(position, builder.product(shape[axis + 1 :])))
    return start

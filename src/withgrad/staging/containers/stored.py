"""The contents of a list that is kept in buffers, and how such lists merge where paths meet.

The list stays the same Python object, so its aliases follow; its one entry is a `Stored`.
"""

from __future__ import annotations

from typing import Any

from withgrad.ir import integers
from withgrad.ir.nodes import Node, Value
from withgrad.staging.containers.columns import (
    Layout,
    common,
    fill,
    new_column,
    put_item,
    row_of,
    rows_of,
)
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.control.merging import Block, Boundary, Contents, Kind, Same, Transfer
from withgrad.staging.heap import Variable
from withgrad.staging.values import Array, Deferred, Staged, as_index, integer


class Stored(Contents):
    """`count` items, in the rows of the buffers from `start` on."""

    layout: Layout
    buffers: list[Node]
    presized = False  # the loop being staged has reserved room for all its appends

    def __bool__(self) -> bool:
        return True

    @property
    def start(self) -> Value:
        return 0

    @property
    def count(self) -> Value:
        raise NotImplementedError

    @property
    def mixed(self) -> bool:  # type: ignore[override]
        return any(leaf.mixed for leaf in self.layout.leaves())

    def resize(self, count: Value) -> None:
        raise NotImplementedError

    def reserve(self, count: Value) -> None:
        raise NotImplementedError

    def column(self, position: int) -> Array:
        return rows_of(self.buffers[position], self.start, self.count)

    def get(self, row: Value) -> Any:
        return self.layout.get(iter(self.buffers), now.builder.add(self.start, row))

    def put(self, row: Value, value: Staged) -> None:
        put_item(self.layout, self.buffers, now.builder.add(self.start, row), value)

    def move_rows(self, source: Value, target: Value, count: Value) -> None:
        """Copies rows of the buffers, first to last."""
        b = now.builder
        with b.loop(count) as k:
            for buffer in self.buffers:
                fill(row_of(buffer, b.add(target, k)), row_of(buffer, b.add(source, k)))

    def exported(self) -> Deferred:
        """The real list."""
        getter = self.layout.getter(map(self.column, range(len(self.buffers))))
        return Deferred(
            list, lambda get, n: list(map(get, range(n))), (getter, integer(self.count))
        )


def stored_of(items: Any) -> Stored | None:
    is_held = type(items) is list and len(items) == 1 and isinstance(items[0], Stored)
    return items[0] if is_held else None


class Buffered(Stored):
    """A list with buffers of its own."""

    def __init__(
        self, layout: Layout, buffers: list[Node], count: Value, birth: int | None = None
    ) -> None:
        self.layout, self.buffers = layout, buffers
        self.length = Variable(integer(count), birth)
        now.heap.lengths[self.length] = self

    @classmethod
    def with_room(cls, layout: Layout, count: Value) -> Buffered:
        stored = cls(layout, [new_column(column) for column in layout.columns()], count)
        stored.reserve(count)
        return stored

    @property
    def count(self) -> Value:
        return now.builder.assume(as_index(self.length.value), 0, integers.MAX_TRIPS)

    def resize(self, count: Value) -> None:
        self.length.set(integer(count))

    def reserve(self, count: Value) -> None:
        for buffer in self.buffers:
            now.builder.emit("reserve", (buffer, count))

    def describe(self, owner: list[Any], boundary: Boundary) -> Kind:
        extents = [n for buffer in self.buffers for n in buffer.args]
        if not (self.buffers and all(map(boundary.sees, extents))):
            return Same(owner)
        blocks = [Block(b.attr.dtype, (None, *b.args[1:]), False) for b in self.buffers]
        return Rows(self.layout, blocks, [owner])


def _covers(a: Layout, b: Layout) -> bool:
    """Whether rows laid out by `b` can be read as `a`."""
    try:
        alike = common(a, b) is a and a.columns() == b.columns()
        pairs = zip(a.leaves(), b.leaves(), strict=True)
        return alike and all(mine.widened(theirs) is mine for mine, theirs in pairs)
    except (NeedsKnownValue, ValueError):
        return False


class Rows(Kind):
    """Lists of like items where paths meet, which merge column by column into a new one."""

    def __init__(self, layout: Layout, blocks: list[Block], sources: list[Any]) -> None:
        self.layout, self.blocks, self.sources = layout, blocks, sources

    def admits(self, value: Staged) -> bool:
        stored = stored_of(value)
        return type(stored) is Buffered and _covers(self.layout, stored.layout)

    def widened(self, other: Rows, boundary: Boundary) -> Kind | None:
        if not _covers(self.layout, other.layout):
            return None
        self.sources += other.sources
        return self

    def open(self) -> None:
        for block in self.blocks:
            block.open()

    def send(self, value: Any, transfer: Transfer) -> None:
        for position, block in enumerate(self.blocks):
            block.send(value[0].column(position), transfer)

    def receive(self) -> list[Any]:
        arrays = [block.receive() for block in self.blocks]
        stored = Buffered.with_room(self.layout, arrays[0].extents[0])
        for buffer, array in zip(stored.buffers, arrays):
            fill(Array(buffer), array)
            now.builder.emit("note", (buffer, array.buffer), attr="bind")
        result: list[Any] = now.heap.born([stored])
        for source in self.sources:
            now.heap.may_be_same(source, result)
        return result

"""Lists whose length or index depends on the data, kept in buffers that can grow.

Such a list stays the same Python object, so its aliases follow; its one entry is a `Stored`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from withgrad.ir import integers
from withgrad.ir.nodes import Node, Storage, Value, same
from withgrad.staging import indexing
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.heap import Variable, state_of
from withgrad.staging.merging import (
    Block,
    Boundary,
    Contents,
    Kind,
    Number,
    Record,
    Same,
    Transfer,
    carried,
    rebuilt,
)
from withgrad.staging.values import (
    Array,
    Dynamic,
    as_index,
    as_scalar,
    copy_of,
    integer,
    is_some_number,
    scalar,
)

T = TypeVar("T")


class Stored(Contents):
    """The elements of a list, with one buffer for each number or array in an element."""

    def __init__(
        self, kind: Kind, columns: list[Node], length: Value, birth: int | None = None
    ) -> None:
        self.kind, self.columns = kind, columns
        self.length = Variable(integer(length), birth)
        self.presized = False  # the loop being staged has reserved room for all its appends
        now.heap.lengths[self.length] = self

    def __bool__(self) -> bool:
        return True

    @property
    def count(self) -> Value:
        return now.builder.assume(as_index(self.length.value), 0, integers.MAX_TRIPS)

    def column(self, position: int) -> Array:
        whole = Array(self.columns[position])
        return whole.view((self.count, *whole.extents[1:]), whole.steps)

    def describe(self, owner: list[Any], boundary: Boundary) -> Kind:
        if not all(boundary.sees(n) for column in self.columns for n in column.args):
            return Same(owner)
        blocks = [Block(c.attr.dtype, (None, *c.args[1:]), False) for c in self.columns]
        return Rows(self.kind, blocks, [owner])

    def reserve(self, count: Value) -> None:
        for buffer in self.columns:
            now.builder.emit("reserve", (buffer, count))

    def get(self, row: Value) -> Any:
        return self._element(self.kind, iter(self.columns), row)

    def _element(self, kind: Any, columns: Any, row: Value) -> Any:
        if isinstance(kind, Same):
            return kind.value
        if isinstance(kind, Record):
            parts = {key: self._element(part, columns, row) for key, part in kind.parts.items()}
            result = rebuilt(kind.cls, parts)
            now.heap.copies.add(id(result))
            now.heap.owners[id(result)] = result
            return result
        view = _row(next(columns), row)
        return (
            view if isinstance(kind, Block) else scalar(view.element(()), kind.dtype, kind.flavour)
        )

    def put(self, row: Value, value: Any) -> None:
        b = now.builder
        for (kind, leaf), buffer in zip(_leaves(self.kind, value), self.columns):
            if isinstance(kind, Number):
                b.store(buffer, (row,), kind.node_of(leaf))
                continue
            _fill(buffer, (row,), copy_of(leaf) if leaf.buffer is buffer else leaf.read())
            b.emit("note", (buffer, leaf.buffer), attr="insert")


class Rows(Kind):
    """Stored lists of like items where paths meet, which merge column by column into a new one."""

    def __init__(self, item: Kind, blocks: list[Block], sources: list[Any]) -> None:
        self.item, self.blocks, self.sources = item, blocks, sources

    def _holds(self, item: Kind) -> bool:
        try:
            dtypes = [[leaf.dtype for leaf, _ in _leaves(kind)] for kind in (self.item, item)]
            return _common(self.item, item, _here()) is self.item and dtypes[0] == dtypes[1]
        except NeedsKnownValue:
            return False

    def admits(self, value: Any) -> bool:
        stored = stored_of(value)
        return stored is not None and self._holds(stored.kind)

    def widened(self, other: Rows, boundary: Boundary) -> Kind | None:
        if not self._holds(other.item):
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
        b, arrays = now.builder, [block.receive() for block in self.blocks]
        stored = _empty(self.item, arrays[0].extents[0])
        for column, array in zip(stored.columns, arrays):
            _fill(column, (), array)
            b.emit("note", (column, array.buffer), attr="bind")
        result: list[Any] = now.heap.born([stored])
        for source in self.sources:
            now.heap.may_be_same(source, result)
        return result


def _empty(kind: Kind, count: Value) -> Stored:
    columns = [
        now.builder.alloc(
            (0, *getattr(leaf, "extents", ())), Storage(leaf.dtype, growable=True, role="list")
        )
        for leaf, _ in _leaves(kind)
    ]
    stored = Stored(kind, columns, count)
    stored.reserve(count)
    return stored


def _fill(buffer: Node, place: tuple[Value, ...], source: Array) -> None:
    b = now.builder
    b.each(source.extents, lambda i: b.store(buffer, (*place, *i), source.element(i)), buffer)


def _row(buffer: Node, row: Value) -> Array:
    whole = Array(buffer)
    return whole.view(whole.extents[1:], whole.steps[1:], (row, *whole.origin[1:]))


def _leaves(kind: Any, value: Any = None) -> list[tuple[Any, Any]]:
    if not isinstance(kind, Record):
        return [] if isinstance(kind, Same) else [(kind, value)]
    if value is not None and not isinstance(value, tuple):
        now.heap.copies.add(id(value))
    parts = {} if value is None else state_of(value)
    return [leaf for key, part in kind.parts.items() for leaf in _leaves(part, parts.get(key))]


def _unlike() -> NeedsKnownValue:
    return NeedsKnownValue(
        "a list whose length or index depends on the data holds values of unlike type or shape",
        "make its entries numbers, or arrays of one shape",
    )


def _kind_of(value: Any, boundary: Boundary) -> Kind:
    kind = carried(as_scalar(value) if is_some_number(value) else value, boundary)
    if isinstance(kind, Record) and (isinstance(value, Dynamic) or type(value) is slice):
        raise _unlike()
    if isinstance(kind, Record):
        kind.parts = {key: _kind_of(part, boundary) for key, part in state_of(value).items()}
    elif isinstance(kind, Same) and not (value is None or isinstance(value, str)):
        raise _unlike()
    elif not isinstance(kind, Number | Same) and (
        not isinstance(kind, Block) or None in kind.extents
    ):
        raise _unlike()
    return kind


def _common(a: Any, b: Any, boundary: Boundary) -> Kind:
    """A kind that holds both; `a` itself if it already does."""
    if (
        isinstance(a, Record)
        and isinstance(b, Record)
        and (a.cls, list(a.parts)) == (b.cls, list(b.parts))
    ):
        parts = {key: _common(part, b.parts[key], boundary) for key, part in a.parts.items()}
        return a if parts == a.parts else Record(a.cls, parts, [])
    if isinstance(a, Number) and isinstance(b, Number):
        return a.promoted(b)
    if isinstance(a, Block) and isinstance(b, Block) and a.dtype == b.dtype:
        if len(a.extents) == len(b.extents) and all(map(same, a.extents, b.extents)):
            return a
    if isinstance(a, Same) and isinstance(b, Same) and a.value == b.value:
        return a
    raise _unlike()


class MustStore(Exception):
    """A list has to move into buffers, before the outermost region that is younger than it."""

    def __init__(self, items: list[Any], kind: Kind | None) -> None:
        self.items, self.kind = items, kind


def stored_of(items: Any) -> Stored | None:
    return (
        items[0] if type(items) is list and len(items) == 1 and type(items[0]) is Stored else None
    )


def _here() -> Boundary:
    return Boundary(len(now.builder.scopes) - 1, now.heap.time)


def _store(items: list[Any], kind: Any) -> Stored:
    b, old, boundary = now.builder, stored_of(items), _here()
    for own in [old.kind] if old else [_kind_of(item, boundary) for item in items]:
        kind = own if kind is None else _common(kind, own, boundary)
    extents = [n for leaf, _ in _leaves(kind) for n in getattr(leaf, "extents", ())] if kind else []
    if kind is None or not all(map(boundary.sees, extents)):
        raise _unlike()
    count = old.count if old else len(items)
    stored = _empty(kind, count)
    if old:
        b.each((count,), lambda index: stored.put(index[0], old.get(index[0])))
    elif len(items) > 8 and all(item is items[0] for item in items):
        b.each((count,), lambda index: stored.put(index[0], items[0]))
    elif len(items) > 8 and {type(item) for item in items} <= {float, int}:
        data = now.inputs.constant_array(np.array(items, kind.dtype))
        b.each((count,), lambda index: b.store(stored.columns[0], index, data.element(index)))
    else:
        for row, item in enumerate(items):
            stored.put(row, item)
    now.heap.record(items)
    items[:] = [stored]
    return stored


def in_buffers(items: list[Any], *new: Any) -> Stored:
    """The list as a `Stored` that can also hold the `new` values."""
    stored = stored_of(items)
    kind = stored.kind if stored else None
    for value in new:
        own = _kind_of(value, _here())
        kind = own if kind is None else _common(kind, own, _here())
    if stored and kind is stored.kind and (not new or stored.columns[0].attr.growable):
        return stored
    if now.heap.regions_since(items):
        raise MustStore(items, kind)
    return _store(items, kind)


def with_room_to_grow(attempt: Callable[[], T]) -> T:
    """Stages a branch or loop, moving lists into buffers first where it turns out to need that."""
    while True:
        try:
            return attempt()
        except MustStore as needed:
            if now.heap.regions_since(needed.items):
                raise
            _store(needed.items, needed.kind)


def is_plain(items: list[Any]) -> bool:
    """Whether a list can change size here just as it does in Python."""
    return not stored_of(items) and not now.heap.regions_since(items)


def changed(items: Any) -> None:
    now.heap.change(items)
    now.inputs.changed_lists.add(id(items))


def append(items: list[Any], value: Any) -> None:
    changed(items)
    if is_plain(items):
        items.append(value)
        return
    stored = in_buffers(items, value)
    row = stored.count
    longer = now.builder.add(row, 1)
    if not stored.presized:
        stored.reserve(longer)
    stored.put(row, value)
    stored.length.set(integer(longer))


def _position(stored: Stored, index: Any) -> Value:
    return indexing.checked_position(as_index(index), stored.count, "list index out of range")


def get(items: list[Any], index: Any) -> Any:
    stored = in_buffers(items)
    return stored.get(_position(stored, index))


def _forbid_views(stored: Stored) -> None:
    # Arrays taken from the list are views of its rows, which must therefore never be replaced.
    if any(isinstance(kind, Block) for kind, _ in _leaves(stored.kind)):
        raise NeedsKnownValue(
            "an array is replaced or removed in a list whose length or index depends on the data",
            "keep the arrays as the rows of one array",
        )


def put(items: list[Any], index: Any, value: Any) -> None:
    changed(items)
    stored = in_buffers(items, value)
    _forbid_views(stored)
    stored.put(_position(stored, index), value)


def pop(items: list[Any], index: Any = -1) -> Any:
    changed(items)
    if is_plain(items) and not isinstance(index, Dynamic):
        if not -len(items) <= index < len(items):
            raise Raised(IndexError("pop index out of range"))
        return items.pop(index)
    stored, b = in_buffers(items), now.builder
    _forbid_views(stored)
    row, shorter = _position(stored, index), b.subtract(stored.count, 1)
    value = stored.get(row)
    if not same(row, shorter):
        with b.loop(b.subtract(shorter, row)) as k:
            stored.put(b.add(row, k), stored.get(b.add(b.add(row, k), 1)))
    stored.length.set(integer(shorter))
    return value


def length(items: list[Any]) -> Value:
    stored = stored_of(items)
    return stored.count if stored else len(items)


def unpacked(items: Any) -> Any:
    """The entries of a list, which must have a known length."""
    stored = stored_of(items)
    return items if stored is None else [stored.get(row) for row in range(integer(stored.count))]

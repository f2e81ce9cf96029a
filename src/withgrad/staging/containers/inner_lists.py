"""Lists inside a list whose length or index depends on the data.

They share the buffers of an arena, and are known by their numbers in it, so that two references to
one list see each other's changes. An arena lasts for the whole call. The plan remembers which lists
share one, by the sites where they joined it, and what they hold.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from withgrad.ir.nodes import INT64, Node, Value
from withgrad.staging.containers.columns import (
    INTEGERS,
    Column,
    Constant,
    Getter,
    Layout,
    common,
    load_size,
    new_column,
    rows_of,
)
from withgrad.staging.containers.stored import Stored, stored_of
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.control.merging import Boundary, Kind, Transfer
from withgrad.staging.values import Array, Deferred, Staged, allocate

Site = Hashable  # the line where a list joined an arena, and the site of the lists inside it
_START, _LENGTH, _ROOM = range(3)


def _root(site: Site) -> Site:
    while site in now.plan.joined_arenas:
        site = now.plan.joined_arenas[site]
    return site


def widen_arena(site: Site, layout: Layout) -> None:
    """Lets the lists of a site hold more kinds of item."""
    site, layouts = _root(site), now.plan.arena_layouts
    wider = common(layouts.get(site), layout)
    if wider is not layouts.get(site):
        layouts[site] = wider
        if site in now.heap.arenas:
            now.plan.revise()


def arena_at(site: Site) -> Arena:
    site, b = _root(site), now.builder
    if site not in now.heap.arenas:
        with b.within(b.scopes[0]):
            now.heap.arenas[site] = Arena(site)
    return now.heap.arenas[site]


class Arena:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.is_empty = site not in now.plan.arena_layouts
        self.layout = now.plan.arena_layouts.get(site) or Constant(None)
        self.buffers = [new_column(column) for column in self.layout.columns()]
        self.spans = new_column((INT64, (3,)))  # each list's start, length and room
        self.lists, self.rows = (allocate((), INT64, zeroed=True).buffer for _ in range(2))
        self.holds_callers = self.is_changed = False

    def note_use(self, holds_callers: bool = False, is_changed: bool = False) -> None:
        self.holds_callers |= holds_callers
        self.is_changed |= is_changed
        if self.holds_callers and self.is_changed:
            raise NeedsKnownValue(
                "one of the caller's lists is changed, but which one depends on the data",
                "change a copy made in the compiled function, and return it",
            )

    def new_list(self, count: Value) -> InnerList:
        b, number = now.builder, load_size(self.lists)
        b.store(self.lists, (), b.add(number, 1))
        b.emit("reserve", (self.spans, b.add(number, 1)))
        for field, value in ((_START, self.take_rows(count)), (_LENGTH, count), (_ROOM, count)):
            b.store(self.spans, (number, field), value)
        return InnerList(self, number)

    def take_rows(self, count: Value) -> Value:
        b, start = now.builder, load_size(self.rows)
        end = b.add(start, count)
        b.store(self.rows, (), end)
        for buffer in self.buffers:
            b.emit("reserve", (buffer, end))
        return start

    def reference(self, number: Value) -> list[Any]:
        return now.heap.born([InnerList(self, number)])


class InnerList(Stored):
    def __init__(self, arena: Arena, number: Value) -> None:
        self.arena, self.number = arena, number
        self.layout, self.buffers = arena.layout, arena.buffers

    @property
    def start(self) -> Value:
        return load_size(self.arena.spans, self.number, _START)

    @property
    def count(self) -> Value:
        return 0 if self.arena.is_empty else load_size(self.arena.spans, self.number, _LENGTH)

    def resize(self, count: Value) -> None:
        now.builder.store(self.arena.spans, (self.number, _LENGTH), count)

    def reserve(self, count: Value) -> None:
        b, spans = now.builder, self.arena.spans
        outgrown = b.apply("greater", count, load_size(spans, self.number, _ROOM))
        if outgrown is False:
            return
        with b.when(outgrown):
            room = b.multiply(count, 2)
            start = self.arena.take_rows(room)
            self.move_rows(self.start, start, self.count)
            b.store(spans, (self.number, _START), start)
            b.store(spans, (self.number, _ROOM), room)

    def describe(self, owner: list[Any], boundary: Boundary) -> Kind:
        return Reference(self.arena)


def inner_list_of(items: Staged) -> InnerList | None:
    stored = stored_of(items)
    return stored if type(stored) is InnerList else None


class Reference(Kind):
    """One of an arena's lists, where paths meet."""

    keeps_identity = True

    def __init__(self, arena: Arena) -> None:
        self.arena = arena

    def admits(self, value: Staged) -> bool:
        inner = inner_list_of(value)
        return inner is not None and inner.arena is self.arena

    def widened(self, other: Reference, boundary: Boundary) -> Kind | None:
        return self if other.arena is self.arena else None

    def open(self) -> None:
        self.cell = allocate((), INT64, zeroed=True).buffer

    def send(self, value: Any, transfer: Transfer) -> None:
        now.builder.store(self.cell, (), value[0].number)

    def receive(self) -> list[Any]:
        return self.arena.reference(now.builder.load(self.cell))


class Nested(Layout):
    """Items that are lists of one arena."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def columns(self) -> list[Column]:
        return [INTEGERS]

    @property
    def mixed(self) -> bool:  # type: ignore[override]
        return any(leaf.mixed for leaf in arena_at(self.site).layout.leaves() if leaf is not self)

    def admits(self, value: Staged) -> bool:
        return inner_list_of(value) is not None

    def widened(self, other: Any) -> Layout | None:
        if type(other) is not Nested:
            return None
        mine, theirs = _root(self.site), _root(other.site)
        if mine != theirs:
            now.plan.joined_arenas[theirs] = mine
            if theirs in now.plan.arena_layouts:
                widen_arena(mine, now.plan.arena_layouts[theirs])
            now.plan.revise()
        return self

    def get(self, buffers: Iterator[Node], row: Value) -> list[Any]:
        return arena_at(self.site).reference(now.builder.load(next(buffers), (row,)))

    def put(self, buffers: Iterator[Node], row: Value, value: Any) -> None:
        now.builder.store(next(buffers), (row,), value[0].number)

    def getter(self, columns: Iterator[Array]) -> Deferred:
        arena = arena_at(self.site)
        rows = (rows_of(buffer, 0, load_size(arena.rows)) for buffer in arena.buffers)
        spans = rows_of(arena.spans, 0, load_size(arena.lists))
        return Deferred(object, _lists, (next(columns), spans, arena.layout.getter(rows)))


def _lists(numbers: np.ndarray, spans: np.ndarray, get: Getter) -> Getter:
    made: dict[int, list[Any]] = {}

    def inner(row: int) -> list[Any]:
        number = numbers.item(row)
        if number not in made:
            start, length, _ = spans[number].tolist()
            made[number] = list(map(get, range(start, start + length)))
        return made[number]

    return inner

"""How the items of a list are laid out in buffers, as one row of several columns each."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from withgrad.ir import integers
from withgrad.ir.builder import Index
from withgrad.ir.nodes import INT64, Node, Storage, Value, same
from withgrad.staging.context import NeedsKnownValue, now
from withgrad.staging.control.merging import Number
from withgrad.staging.heap import instance_with, rebuilt, state_of
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    Array,
    Deferred,
    DType,
    Either,
    Staged,
    allocate,
    copy_of,
    dense_view,
    identical,
    is_number,
    marked,
)

_MOST_OPTIONS = 32

Column = tuple[DType, Index]  # a dtype, and the extents of one row
Getter = Callable[[int], Any]
INTEGERS: Column = (INT64, ())


def unlike() -> NeedsKnownValue:
    now.plan.propose(Tactic.HOLD_ANYTHING)
    return NeedsKnownValue(
        "a list whose length or index depends on the data holds something that it cannot",
        "make its entries numbers, arrays, strings, or containers of those",
    )


def new_column(column: Column) -> Node:
    dtype, extents = column
    return now.builder.alloc((0, *extents), Storage(dtype, growable=True, role="list"))


def row_of(buffer: Node, row: Value) -> Array:
    whole = Array(buffer)
    return whole.view(whole.extents[1:], whole.steps[1:], (row, *whole.origin[1:]))


def rows_of(buffer: Node, start: Value, count: Value) -> Array:
    whole = Array(buffer)
    return whole.view((count, *whole.extents[1:]), whole.steps, (start, *whole.origin[1:]))


def fill(target: Array, source: Array) -> None:
    b = now.builder
    b.each(
        source.extents,
        lambda i: b.store(target.buffer, target.locate(i), source.element(i)),
        target.buffer,
    )


def load_size(buffer: Node, *index: Value) -> Value:
    return now.builder.assume(now.builder.load(buffer, index), 0, integers.MAX_EXTENT)


def _stand_in_for(view: Array) -> Array:
    """A copy of an array in a list. `aliasing` refuses a program that could tell."""
    copy = copy_of(view)
    now.builder.emit("note", (copy.buffer, view.buffer), attr="bind")
    return copy


def _insert(target: Array, source: Array) -> None:
    fill(target, copy_of(source) if source.buffer is target.buffer else source.read())
    now.builder.emit("note", (target.buffer, source.buffer), attr="insert")


class Layout:
    """Each method that is given an iterator takes from it just the columns that are its own."""

    mixed = False  # its floats stand for ints on some paths

    def parts(self) -> list[Layout]:
        return []

    def columns(self) -> list[Column]:
        return [column for part in self.parts() for column in part.columns()]

    def leaves(self) -> list[Layout]:
        return [leaf for part in self.parts() for leaf in part.leaves()] or [self]

    def admits(self, value: Staged) -> bool:
        """Whether a value belongs to this one of several `Options`."""
        raise NotImplementedError

    def widened(self, other: Any) -> Layout | None:
        """A layout for both: this one if it already does, None if they are unlike."""
        raise NotImplementedError

    def get(self, buffers: Iterator[Node], row: Value) -> Any:
        raise NotImplementedError

    def put(self, buffers: Iterator[Node], row: Value, value: Any) -> None:
        raise NotImplementedError

    def getter(self, columns: Iterator[Array]) -> Deferred:
        """What, back in Python, gives the item in each row."""
        raise NotImplementedError


class Constant(Layout):
    def __init__(self, value: Staged) -> None:
        self.value = value

    def admits(self, value: Staged) -> bool:
        return identical(self.value, value)

    def widened(self, other: Any) -> Layout | None:
        return self if type(other) is Constant and self.admits(other.value) else None

    def get(self, buffers: Iterator[Node], row: Value) -> Any:
        return self.value

    def put(self, buffers: Iterator[Node], row: Value, value: Staged) -> None:
        pass

    def getter(self, columns: Iterator[Array]) -> Deferred:
        return Deferred(object, lambda value: lambda row: value, (self.value,))


class Numeric(Layout):
    def __init__(self, number: Number) -> None:
        self.number, self.mixed = number, number.mixed

    def columns(self) -> list[Column]:
        return [(self.number.dtype, ())]

    def admits(self, value: Staged) -> bool:
        return is_number(value) and self.number.admits(value)

    def widened(self, other: Any) -> Layout | None:
        both = self.number.joined(other.number) if type(other) is Numeric else None
        if both is None:
            return None
        return self if both is self.number else Numeric(both)

    def get(self, buffers: Iterator[Node], row: Value) -> Any:
        return self.number.holding(now.builder.load(next(buffers), (row,)))

    def put(self, buffers: Iterator[Node], row: Value, value: Staged) -> None:
        now.builder.store(next(buffers), (row,), self.number.node_of(value))

    def getter(self, columns: Iterator[Array]) -> Deferred:
        method = "item" if self.number.flavour else "__getitem__"
        return Deferred(object, operator.attrgetter(method), (next(columns),))


class Arrays(Layout):
    def __init__(self, dtype: DType, extents: tuple[Any, ...], mixed: bool = False) -> None:
        self.dtype, self.extents, self.mixed = dtype, extents, mixed

    def admits(self, value: Staged) -> bool:
        return type(value) is Array and (value.dtype, value.ndim) == (self.dtype, len(self.extents))

    def widened(self, other: Any) -> Layout | None:
        if type(other) not in (Uniform, Ragged) or self.dtype != other.dtype:
            return None
        if len(self.extents) != len(other.extents):
            return None
        pairs = list(zip(self.extents, other.extents))
        mixed = self.mixed or other.mixed
        if all(own is None or same(own, theirs) for own, theirs in pairs):
            return self if mixed == self.mixed else type(self)(self.dtype, self.extents, mixed)
        if not now.plan.uses(Tactic.HOLD_ANYTHING):
            return None
        return Ragged(self.dtype, tuple([a if same(a, b) else None for a, b in pairs]), mixed)

    def item(self, array: Array) -> Array:
        array.permuted = array.ndim > 1  # the list does not keep its arrays' layouts
        return marked(array, self.mixed)


class Uniform(Arrays):
    """Arrays of one shape, which are the rows of one column."""

    def columns(self) -> list[Column]:
        return [(self.dtype, self.extents)]

    def get(self, buffers: Iterator[Node], row: Value) -> Array:
        view = row_of(next(buffers), row)
        return self.item(_stand_in_for(view) if now.plan.uses(Tactic.COPY_ROWS) else view)

    def put(self, buffers: Iterator[Node], row: Value, value: Array) -> None:
        _insert(row_of(next(buffers), row), value)

    def getter(self, columns: Iterator[Array]) -> Deferred:
        return Deferred(object, lambda rows: lambda row: rows[row, ...], (next(columns),))


class Ragged(Arrays):
    """Arrays end to end in a buffer. The columns hold the start and each extent that is None."""

    def __init__(self, dtype: DType, extents: tuple[Any, ...], mixed: bool = False) -> None:
        super().__init__(dtype, tuple([n if type(n) is int else None for n in extents]), mixed)

    def columns(self) -> list[Column]:
        return [INTEGERS] * (1 + self.extents.count(None))

    def memory(self) -> tuple[Node, Node]:
        """The buffer, which lasts for the whole call and only grows, and how much of it is used."""
        b, arenas = now.builder, now.heap.arenas
        if self.dtype.name not in arenas:
            with b.within(b.scopes[0]):
                used = allocate((), INT64, zeroed=True).buffer
                arenas[self.dtype.name] = new_column((self.dtype, ())), used
        return arenas[self.dtype.name]

    def view(self, data: Node, buffers: Iterator[Node], row: Value) -> Array:
        start = load_size(next(buffers), row)
        extents = [load_size(next(buffers), row) if n is None else n for n in self.extents]
        return dense_view(rows_of(data, start, 0), tuple(extents))

    def get(self, buffers: Iterator[Node], row: Value) -> Array:
        return self.item(_stand_in_for(self.view(self.memory()[0], buffers, row)))

    def put(self, buffers: Iterator[Node], row: Value, value: Array) -> None:
        b, (data, used) = now.builder, self.memory()
        start = load_size(used)
        end = b.add(start, b.product(value.extents))
        b.emit("reserve", (data, end))
        b.store(used, (), end)
        _insert(dense_view(rows_of(data, start, 0), value.extents), value)
        varying = [n for n, known in zip(value.extents, self.extents) if known is None]
        for size in (start, *varying):
            b.store(next(buffers), (row,), size)

    def getter(self, columns: Iterator[Array]) -> Deferred:
        data, used = self.memory()
        starts = next(columns)
        extents = tuple([next(columns) if n is None else n for n in self.extents])
        return Deferred(object, _pieces, (rows_of(data, 0, load_size(used)), starts, extents))


def _pieces(data: np.ndarray, starts: np.ndarray, extents: tuple[Any, ...]) -> Getter:
    def piece(row: int) -> np.ndarray:
        shape = [n if type(n) is int else n[row] for n in extents]
        return data[starts[row] :][: math.prod(shape)].reshape(shape)

    return piece


class Fields(Layout):
    """Tuples, dicts or objects with the same parts. One that is taken out is a copy."""

    def __init__(self, cls: type, fields: dict[Any, Layout]) -> None:
        self.cls, self.fields = cls, fields

    def parts(self) -> list[Layout]:
        return list(self.fields.values())

    def admits(self, value: Staged) -> bool:
        return type(value) is self.cls and list(state_of(value)) == list(self.fields)

    def widened(self, other: Any) -> Layout | None:
        if type(other) is not Fields or (self.cls, *self.fields) != (other.cls, *other.fields):
            return None
        fields = {key: common(part, other.fields[key]) for key, part in self.fields.items()}
        return self if fields == self.fields else Fields(self.cls, fields)

    def get(self, buffers: Iterator[Node], row: Value) -> Any:
        state = {key: part.get(buffers, row) for key, part in self.fields.items()}
        return now.heap.detached(rebuilt(self.cls, state))

    def put(self, buffers: Iterator[Node], row: Value, value: Staged) -> None:
        for part, item in zip(self.parts(), state_of(now.heap.detached(value)).values()):
            put_item(part, [next(buffers) for _ in part.columns()], row, item)

    def getter(self, columns: Iterator[Array]) -> Deferred:
        def records(*getters: Getter) -> Getter:
            named = list(zip(self.fields, getters))
            return lambda row: instance_with(self.cls, {key: get(row) for key, get in named})

        return Deferred(object, records, [part.getter(columns) for part in self.parts()])


class Options(Layout):
    """Unlike items: a column says which option each is, and every option has its own columns."""

    def __init__(self, options: list[Layout]) -> None:
        self.options = options

    def parts(self) -> list[Layout]:
        return self.options

    def columns(self) -> list[Column]:
        return [INTEGERS, *super().columns()]

    def get(self, buffers: Iterator[Node], row: Value) -> Any:
        tag = now.builder.load(next(buffers), (row,))
        items = [option.get(buffers, row) for option in self.options]
        return items[tag] if type(tag) is int else Either(tag, items)

    def put(self, buffers: Iterator[Node], row: Value, value: Staged) -> None:
        b, tags = now.builder, next(buffers)
        own = [[next(buffers) for _ in option.columns()] for option in self.options]
        for buffer in (buffer for group in own for buffer in group):
            if (buffer.attr.dtype, buffer.args[1:]) == INTEGERS:
                b.store(buffer, (row,), 0)  # `get` reads the sizes of every option
        fitting = [k for k, option in enumerate(self.options) if option.admits(value)]
        position = min(fitting, key=lambda k: type(self.options[k]) is not Constant)
        b.store(tags, (row,), position)
        self.options[position].put(iter(own[position]), row, value)

    def getter(self, columns: Iterator[Array]) -> Deferred:
        def chosen(tags: np.ndarray, *getters: Getter) -> Getter:
            return lambda row: getters[tags[row]](row)

        tags = next(columns)
        return Deferred(object, chosen, [tags, *[part.getter(columns) for part in self.options]])


def put_item(layout: Layout, buffers: list[Node], row: Value, item: Staged) -> None:
    if type(item) is not Either:
        layout.put(iter(buffers), row, item)
        return
    for position, option in enumerate(item.options):
        with now.builder.when(now.builder.apply("equal", item.tag, position)):
            put_item(layout, buffers, row, option)


def common(a: Layout | None, b: Layout) -> Layout:
    """A layout that holds the items of both; `a` itself if it already does."""
    if a is None:
        return b
    options = list(a.options) if type(a) is Options else [a]
    for new in b.options if type(b) is Options else [b]:
        for position, option in enumerate(options):
            if both := option.widened(new):
                options[position] = both
                break
        else:
            options.append(new)
    if len(options) == 1 and type(a) is not Options:
        return options[0]
    if not now.plan.uses(Tactic.HOLD_ANYTHING) or len(options) > _MOST_OPTIONS:
        raise unlike()
    return a if type(a) is Options and options == a.options else Options(options)

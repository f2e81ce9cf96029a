"""Python's lists, which move into buffers once their length or an index depends on the data."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from withgrad.ir.nodes import Value, same
from withgrad.staging.boundary import packing
from withgrad.staging.containers.columns import (
    Constant,
    Fields,
    Layout,
    Numeric,
    Options,
    Ragged,
    Uniform,
    common,
    row_of,
    unlike,
)
from withgrad.staging.containers.inner_lists import (
    InnerList,
    Nested,
    Site,
    arena_at,
    inner_list_of,
    widen_arena,
)
from withgrad.staging.containers.stored import Buffered, Stored, stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control.merging import Boundary, Number
from withgrad.staging.heap import state_of
from withgrad.staging.numeric import indexing
from withgrad.staging.retries import MustStore, Tactic
from withgrad.staging.values import (
    Array,
    Complex,
    Dynamic,
    Either,
    Staged,
    as_index,
    integer,
    is_mixed,
    is_number,
)

T = TypeVar("T")
_LONGEST_UNROLLED_FILL = 8


def _move(items: list[Staged], move: Callable[[], T]) -> T:
    if now.heap.regions_since(items):
        raise MustStore(items, move)
    return move()


def _layout_of(value: Staged) -> Layout:
    """The narrowest layout for an item. Lists inside it may move into arenas."""
    if is_number(value):
        return Numeric(Number.of(value))
    if type(value) is Array:
        return Uniform(value.dtype, value.extents, is_mixed(value))
    if type(value) is Either:
        return _layout_for(value.options)
    if value is None or isinstance(value, str | enum.Enum):
        return Constant(value)
    if type(value) is list and now.plan.uses(Tactic.HOLD_ANYTHING):
        inner = inner_list_of(value) or _move(value, lambda: _into_arena(value))
        return Nested(inner.arena.site)
    if now.plan.uses(Tactic.KEEP_IDENTITY) and now.heap.is_unique(value):
        now.heap.held.append(value)
        return Constant(value)
    is_record = isinstance(value, tuple | Complex) or id(value) in now.heap.births
    if not is_record or isinstance(value, set) or stored_of(value):
        raise unlike()
    if now.plan.uses(Tactic.UNROLL_RECORDS) and not isinstance(value, tuple | Complex):
        raise NeedsKnownValue(
            "dicts or objects are changed while in a list whose length depends on the data",
            "put a new one in the list instead of changing it, or keep each field in an array",
        )
    return Fields(type(value), {key: _layout_of(part) for key, part in state_of(value).items()})


def _layout_for(values: list[Staged], layout: Layout | None = None) -> Any:
    return functools.reduce(common, map(_layout_of, values), layout)


def _layout_of_list(items: list[Staged]) -> Any:
    """None for an empty list."""
    stored = stored_of(items)
    return stored.layout if stored else _layout_for(items)


def _with_ragged(layout: Layout, keeps: Callable[[Uniform], bool]) -> Layout:
    """A layout in which the arrays that cannot be the rows of a column lie end to end."""
    if type(layout) is Uniform and not keeps(layout):
        if not now.plan.uses(Tactic.HOLD_ANYTHING):
            raise unlike()
        return Ragged(layout.dtype, layout.extents, layout.mixed)
    if type(layout) is Fields:
        return Fields(layout.cls, {k: _with_ragged(v, keeps) for k, v in layout.fields.items()})
    if type(layout) is Options:
        return Options([_with_ragged(option, keeps) for option in layout.options])
    return layout


def _widen_arena(site: Site, layout: Layout | None) -> None:
    if layout is not None:
        # The plan outlasts this attempt's objects.
        if any(
            type(leaf) is Constant and now.heap.is_unique(leaf.value) for leaf in layout.leaves()
        ):
            raise unlike()
        widen_arena(site, _with_ragged(layout, lambda _: False))


def _into_arena(items: list[Staged]) -> InnerList:
    layout = _layout_of_list(items)
    site = (now.builder.location, layout.site if type(layout) is Nested else None)
    _widen_arena(site, layout)
    arena = arena_at(site)
    if id(items) in now.inputs.paths:
        arena.note_use(holds_callers=True)
    else:
        now.heap.change(items)  # from here on, a twin would miss what is done to it
    return _transfer(items, arena.new_list(length(items)))


def _into_buffers(items: list[Staged], wanted: Layout | None) -> Stored:
    own = _layout_of_list(items)
    layout = own if wanted is None else wanted if own is None else common(wanted, own)
    if layout is None:
        raise unlike()
    here = Boundary(len(now.builder.scopes) - 1, now.heap.time)
    layout = _with_ragged(layout, lambda arrays: all(map(here.sees, arrays.extents)))
    return _transfer(items, Buffered.with_room(layout, length(items)))


def _transfer(items: list[Staged], stored: Any) -> Any:
    b, old, count = now.builder, stored_of(items), length(items)
    is_long = len(items) > _LONGEST_UNROLLED_FILL
    if old:
        b.each((count,), lambda index: stored.put(index[0], old.get(index[0])))
    elif is_long and all(item is items[0] for item in items):
        b.each((count,), lambda index: stored.put(index[0], items[0]))
    elif is_long and type(stored.layout) is Numeric and set(map(type, items)) <= {float, int}:
        data = now.inputs.constant_array(np.array(items, stored.layout.number.dtype))
        number = stored.layout.number
        b.each((count,), lambda index: stored.put(index[0], number.holding(data.element(index))))
    else:
        for row, item in enumerate(items):
            stored.put(row, item)
    now.heap.record(items)
    items[:] = [stored]
    return stored


def _in_buffers(items: list[Staged], *new: Staged) -> Stored:
    """The list as a `Stored` that can also hold the `new` values."""
    added = _layout_for(list(new))
    stored = stored_of(items)
    if type(stored) is InnerList:
        _widen_arena(stored.arena.site, added)
        return stored
    if stored is None:
        return _move(items, lambda: _into_buffers(items, added))
    layout = stored.layout if added is None else common(stored.layout, added)
    if layout is stored.layout and (not new or all(b.attr.growable for b in stored.buffers)):
        return stored
    return _move(items, lambda: _into_buffers(items, layout))


def in_buffers(items: list[Any]) -> list[Any]:
    _in_buffers(items)
    return items


def store_numbers(items: list[Staged]) -> None:
    """Moves a list into buffers if it holds numbers and nothing else."""
    if items and all(map(is_number, items)):
        _in_buffers(items)


def is_plain(items: list[Staged]) -> bool:
    """Whether a list can change size here just as it does in Python."""
    return not stored_of(items) and not now.heap.regions_since(items)


def changed(items: Staged) -> None:
    now.heap.end_assumptions(items)
    if inner := inner_list_of(items):
        inner.arena.note_use(is_changed=True)
    else:
        now.heap.change(items)
        now.inputs.changed_lists.add(id(items))


def append(items: list[Staged], value: Staged) -> None:
    changed(items)
    if is_plain(items):
        items.append(value)
        return
    stored = _in_buffers(items, value)
    row = stored.count
    longer = now.builder.add(row, 1)
    if not stored.presized:
        stored.reserve(longer)
    stored.put(row, value)
    stored.resize(longer)


def _position(stored: Stored, index: Staged) -> Value:
    return indexing.checked_position(as_index(index), stored.count, "list index out of range")


def get(items: list[Staged], index: Staged) -> Any:
    stored = _in_buffers(items)
    return stored.get(_position(stored, index))


def _forbid_views(stored: Stored) -> None:
    """Arrays taken from a list are views of its rows, which must then never be replaced."""
    if Uniform in map(type, stored.layout.leaves()) and not now.plan.uses(Tactic.COPY_ROWS):
        now.plan.propose(Tactic.COPY_ROWS)
        raise NeedsKnownValue(
            "an array is replaced or removed in a list whose length or index depends on the data",
            "keep the arrays as the rows of one array",
        )


def put(items: list[Staged], index: Staged, value: Any) -> None:
    changed(items)
    stored = _in_buffers(items, value)
    row = _position(stored, index)
    is_uniform = type(stored.layout) is Uniform and type(value) is Array
    if is_uniform and value.is_view(row_of(stored.buffers[0], row)):
        return  # as after `items[i] += x`
    _forbid_views(stored)
    stored.put(row, value)


def pop(items: list[Any], index: Any = -1) -> Any:
    changed(items)
    if not items or (is_plain(items) and not isinstance(index, Dynamic)):
        if not items or as_index(index) not in range(-len(items), len(items)):
            raise Raised(IndexError("pop index out of range"))
        return items.pop(index)
    stored, b = _in_buffers(items), now.builder
    _forbid_views(stored)
    row, shorter = _position(stored, index), b.subtract(stored.count, 1)
    value = stored.get(row)
    if not same(row, shorter):
        gap = b.add(stored.start, row)
        stored.move_rows(b.add(gap, 1), gap, b.subtract(shorter, row))
    stored.resize(shorter)
    return value


def length(items: list[Staged]) -> Value:
    stored = stored_of(items)
    return stored.count if stored else len(items)


def unpacked(items: Staged) -> Any:
    """The entries of a list, which must have a known length."""
    stored = stored_of(items)
    if id(items) in now.inputs.packed:
        packing.unpack()
    return items if stored is None else [stored.get(row) for row in range(integer(stored.count))]

"""Subscripts, lengths and iteration of staged containers."""

from __future__ import annotations

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, ItemsView, KeysView, Sized, ValuesView
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.foreign import is_sparse
from withgrad.ir import integers
from withgrad.ir.nodes import INT, Value
from withgrad.ops import registry
from withgrad.staging import prelude
from withgrad.staging.boundary import labelled, masks
from withgrad.staging.containers import lists
from withgrad.staging.containers.columns import Options, Ragged
from withgrad.staging.containers.stored import stored_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import distribute
from withgrad.staging.heap import state_of
from withgrad.staging.interpreter.frames import OneShot
from withgrad.staging.interpreter.known import adopt, is_static, leaves_of, natively
from withgrad.staging.interpreter.objects import (
    CONTAINERS,
    bound_value,
    call,
    computed_outside,
    is_callers_mapping,
    refuse_foreign,
    special_method,
    to_array,
)
from withgrad.staging.numeric import arrays, complex_values, indexing
from withgrad.staging.numeric.flags import Flags
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    UNBOUND,
    Array,
    Complex,
    Either,
    Held,
    Range,
    Scalar,
    Staged,
    as_index,
    identical,
    integer,
    is_inert,
    is_number,
    python_type,
)

_UNROLLS_FOR_INDEX = 16


def index_parts(index: Staged) -> list[Any]:
    def part(x: Staged) -> Any:
        if x is None or x is Ellipsis or type(x) is slice:
            return x
        return arrays.empty((0,), np.intp) if isinstance(x, list) and not x else to_array(x)

    return [part(x) for x in (index if isinstance(index, tuple) else (index,))]


def _is_moving(index: Staged) -> bool:
    return type(index) in (Scalar, Array)


def prefer_unrolling(items: Staged) -> None:
    """A short loop over a list is better unrolled than given a copy of the list."""
    if not stored_of(items) and any(
        type(n) is int and n <= _UNROLLS_FOR_INDEX for n in now.interpreter.loop_counts
    ):
        raise NeedsKnownValue(
            "a list is indexed by a value known only at run time", "keep the items in an array"
        )


def get_item(x: Staged, index: Staged) -> Any:
    if Either in (type(x), type(index)):
        return distribute(get_item, x, index)
    if type(x) is Complex:
        return Complex(*[indexing.get(arrays.as_array(p), index_parts(index)) for p in x.parts])
    if type(x) in (Array, Scalar):
        return indexing.get(arrays.as_array(x), index_parts(index))
    if isinstance(x, OneShot):
        if type(x) is not iteration.Items or not now.interpreter.frame.internal:
            raise Raised(TypeError("an iterator is not subscriptable"))
        return x.get(as_index(index))
    if type(x) is Flags and type(index) is str:
        return x.get(index)
    if type(x) is Held:
        return now.interpreter.held_item(x, index)
    if masks.is_among([x]) and masks.is_computed((x, index)):
        return call(masks.rules().Masked.__getitem__, masks.staged(x), index)
    if is_callers_mapping(x, "__getitem__") and is_static(index):
        return computed_outside(operator.getitem, x, index)
    if labelled.is_among([x]):
        return labelled.get_item(x, index)
    if (type(x), "__getitem__") in registry.METHODS:
        return call(registry.METHODS[type(x), "__getitem__"], x, index)
    if special_method(x, "__getitem__"):
        return call(special_method(x, "__getitem__"), index)
    if type(x) is Range or (type(x) is range and not is_static(index)):
        items = iteration.items_of(x)
        if type(index) is slice:
            return _part_of_range(x, *indexing.slice_range(index, items.count))
        return items.get(
            indexing.checked_position(as_index(index), items.count, "range index out of range")
        )
    if isinstance(x, list | tuple) and (stored_of(x) or not is_static(index)):
        return _item_of_sequence(x, index)
    if type(x) is str and type(index) is Scalar:
        return _item_of_sequence(tuple(x), index)
    if isinstance(x, dict):
        return _item_of_dict(x, index)
    if type(x).__name__ == "IndexExpression":
        return index
    refuse_foreign(x)
    found = natively(operator.getitem, x, index)
    return (
        now.heap.born(found)
        if type(index) is slice and type(found) is list
        else adopt(found, False)
    )


def _part_of_range(whole: Range | range, start: Value, step: Value, count: Value) -> Range:
    b, stride = now.builder, as_index(whole.step)
    first, step = b.add(as_index(whole.start), b.multiply(start, stride)), b.multiply(step, stride)
    return Range(*map(integer, (first, b.add(first, b.multiply(count, step)), step)))


def _item_of_sequence(x: Any, index: Any) -> Any:
    if type(index) is slice:
        if type(x) is not list:
            prefer_unrolling(x)
            raise NeedsKnownValue(
                "a tuple is sliced at a position known only at run time", "use an array"
            )
        start, step, count = indexing.slice_range(index, lists.length(x))
        b = now.builder
        return iteration.collect(
            iteration.Items(
                count, lambda i: lists.get(x, integer(b.add(start, b.multiply(i, step))))
            )
        )
    if not x:
        raise Raised(IndexError(f"{type(x).__name__} index out of range"))
    prefer_unrolling(x)
    if stored_of(x) or _is_better_stored(x):
        return lists.get(x if type(x) is list else now.heap.born(list(x)), index)
    position = indexing.checked_position(
        as_index(index), len(x), f"{type(x).__name__} index out of range"
    )
    return distribute(lambda item: item, Either(position, list(x)))


def _is_better_stored(x: Any) -> bool:
    """Whether to index a sequence in buffers, rather than by a branch for each item."""
    kinds = set(map(type, x))
    if kinds == {list} and now.plan.uses(Tactic.HOLD_ANYTHING):
        return True
    if kinds == {Array} and type(x) is list and len({item.extents for item in x}) == 1:
        return len(x) > 4
    return len(x) > (2 if all(map(is_number, x)) else 2 * _UNROLLS_FOR_INDEX)


def _has_moving_part(key: Staged) -> bool:
    return Scalar in map(type, key if isinstance(key, tuple) else (key,))


def _prefer_table(x: Any, *new: Staged) -> None:
    """Has a dict or set made as a `prelude.Table`, which takes keys at run time."""
    origin = now.heap.origins.get(id(x))
    is_possible = origin is not None and type(x) in (dict, set, Counter, defaultdict)
    is_possible = is_possible and all(map(is_number, leaves_of(tuple(x))))
    is_simple = all(map(is_number, (*state_of(x).values(), *new)))
    is_simple = is_simple and getattr(x, "default_factory", int) in (int, float)
    if origin and is_possible and (is_simple or now.plan.uses(Tactic.TABULATE_ANYTHING)):
        now.plan.tables.add(origin)
        now.plan.revise()
    if is_possible:
        now.plan.propose(Tactic.TABULATE_ANYTHING)
    raise NeedsKnownValue(
        f"a {type(x).__name__}'s key is known only at run time",
        "make it in the compiled function, with numbers for keys, or use an array",
    )


def add_member(x: set[Any], member: Staged) -> None:
    if _has_moving_part(member):
        prefer_unrolling(x)
        _prefer_table(x)
    change_natively(x, set.add, member)


def _item_of_dict(x: dict[Any, Any], key: Staged) -> Any:
    if _has_moving_part(key):
        prefer_unrolling(x)
        if type(x) is dict:
            return call(prelude.look_up, x, key)
        _prefer_table(x)
    if natively(operator.contains, x, key) or getattr(x, "default_factory", None) is None:
        return bound_value(adopt(natively(operator.getitem, x, key), False), KeyError, repr(key))
    set_item(x, key, call(x.default_factory))  # type: ignore[attr-defined]
    return x[key]


def set_item(x: Staged, index: Staged, value: Staged) -> None:
    if Either in (type(x), type(index)) or (type(x) in (Array, Complex) and type(value) is Either):
        distribute(set_item, x, index, value)
    elif type(x) is Array:
        value = call(getattr, masks.staged(value), "data") if masks.is_among([value]) else value
        indexing.put(x, index_parts(index), to_array(value))
    elif type(x) is Complex and type(x.real) is Array:
        complex_values.write(x, value, lambda part, source: set_item(part, index, source))
    elif is_number(x) or type(x) is Complex:
        name = python_type(x).__name__
        raise Raised(TypeError(f"'{name}' object does not support item assignment"))
    elif special_method(x, "__setitem__"):
        call(special_method(x, "__setitem__"), index, value)
    elif is_sparse(type(x)):
        call(labelled.method_named("__setitem__"), x, index, value)
    elif type(x) is list and type(index) is not slice and (stored_of(x) or _is_moving(index)):
        prefer_unrolling(x)
        lists.put(x, index, value)
    elif type(x) is list and type(index) is slice and not _is_plain_change(x, index, value):
        call(prelude.set_slice, x, index, value)
    elif isinstance(x, dict) and _has_moving_part(index):
        prefer_unrolling(x)
        _prefer_table(x, value)
    else:
        change_natively(
            x, operator.setitem, index, iteration.unpack(value) if type(index) is slice else value
        )


def _is_plain_change(x: list[Staged], index: Staged, new: Staged = ()) -> bool:
    """Whether CPython can replace or delete part of a list now."""
    if stored_of(x) or stored_of(new) or not is_static(index):
        return False
    if isinstance(new, list | tuple | range | Array):
        count = length(new)
        keeps_size = type(index) is slice and identical(count, len(x[index]))
        return type(count) is int and (keeps_size or lists.is_plain(x))
    return lists.is_plain(x)


def delete_item(x: Staged, index: Staged) -> None:
    if Either in (type(x), type(index)):
        distribute(delete_item, x, index)
    elif special_method(x, "__delitem__"):
        call(special_method(x, "__delitem__"), index)
    elif type(x) is not list or _is_plain_change(x, index):
        change_natively(x, operator.delitem, index)
    elif type(index) is slice:
        call(prelude.delete_slice, x, index)
    else:
        lists.pop(x, index)


def change_natively(x: Staged, function: Staged, *args: Staged, **kwargs: Staged) -> Any:
    refuse_foreign(x)
    if (
        is_inert(x)
        or type(x) is Held
        or (id(x) in now.inputs.paths and id(x) not in now.heap.births)
    ):
        raise CompileError(
            f"compiled code cannot change this {python_type(x).__name__}", "use a list or a dict"
        )
    if id(x) in now.heap.births and not isinstance(x, CONTAINERS):
        raise CompileError(
            f"compiled code cannot change a {python_type(x).__name__} in this way",
            "assign to its attributes instead",
        )
    if isinstance(x, CONTAINERS):
        if stored_of(x):
            raise NeedsKnownValue(
                "this change to a list whose length depends on the data is not supported",
                "build a new list instead",
            )
        lists.changed(x)
    return natively(function, x, *args, **kwargs)


def iterable(x: Staged) -> Any:
    """What to run through, for anything that is not a plain sequence."""
    if type(x) is Held:
        return iteration.Items(as_index(length(x)), lambda i: get_item(x, integer(i)))
    if masks.is_among([x]):
        x = masks.staged(x)
    if labelled.is_callers(x):
        return labelled.iterable(x)
    if is_callers_mapping(x, "__iter__"):
        return computed_outside(tuple, x)
    if special_method(x, "__iter__") and not hasattr(type(x), "__next__"):
        return iteration.resolved(call(special_method(x, "__iter__")))
    if not special_method(x, "__getitem__") or hasattr(type(x), "__iter__"):
        refuse_foreign(x)
    if isinstance(x, prelude.StandIn):
        raise NeedsKnownValue(
            f"the order of this {python_type(x).__name__} depends on the data", "use a list"
        )
    if special_method(x, "__len__") and not hasattr(type(x), "__iter__"):
        return call(prelude.by_position, x)
    if special_method(x, "__iter__") or special_method(x, "__getitem__"):
        raise CompileError(
            f"compiled code cannot run through a {type(x).__name__}",
            "write its __iter__ as a generator",
        )
    require_all_keys(x)
    found = natively(iter, x)
    if isinstance(x, ItemsView | ValuesView):  # the loop may change entries that are yet to come
        return _entries(x, lambda: tuple(x))
    if isinstance(x, dict | set | KeysView):
        keys = tuple(found)
        return _entries(x, lambda: keys)
    if isinstance(x, Sized):
        return tuple(map(_adopted, found))
    first = natively(tuple, itertools.islice(found, iteration.MOST_UNROLLED + 1))
    if len(first) > iteration.MOST_UNROLLED:
        raise CompileError("an iterator is too long to unroll", "loop over a range or an array")
    return tuple(map(adopt, first))


def _entries(x: Sized, current: Callable[[], tuple[object, ...]]) -> iteration.Items:
    def get(i: Value) -> Any:
        return _adopted(get_item(current(), integer(i)))

    return iteration.Items(len(x), get, False, [(x, len(x))])


def _adopted(x: Staged) -> Any:
    return adopt(x, False)


def require_all_keys(x: Staged) -> None:
    if isinstance(x, dict) and any(
        type(v) is Either and any(o is UNBOUND for o in v.options) for v in x.values()
    ):
        raise NeedsKnownValue(
            "which keys a dict has depends on the data", "give it every key at the start"
        )


def _hidden(count: Value) -> Value:
    """Keeps library code from unrolling over the items of a list that is better looped over."""
    b = now.builder
    if type(count) is not int or not now.interpreter.frame.internal:
        return count
    return b.assume(b.emit("identity", (count,), INT), 0, integers.MAX_TRIPS)


def length(x: Staged) -> Any:
    x = x.real if type(x) is Complex and x.ndim else x
    if type(x) is Array and x.extents:
        return integer(x.extents[0])
    stored = stored_of(x)
    if stored and (isinstance(stored.layout, Options | Ragged) or id(x) in now.inputs.packed):
        return integer(_hidden(stored.count))
    if type(x) is list or type(x) is Range:
        return integer(lists.length(x) if type(x) is list else iteration.items_of(x).count)
    if isinstance(x, OneShot):
        if type(x) is not iteration.Items or not now.interpreter.frame.internal:
            raise Raised(TypeError("an iterator has no len()"))
        return integer(x.count)
    if type(x) is Held:
        return now.interpreter.compute(len, x)
    if special_method(x, "__len__"):
        return call(special_method(x, "__len__"))
    if type(x) in (Scalar, Array, Complex):
        raise Raised(TypeError("len() of unsized object"))
    if id(x) in now.inputs.paths and not (isinstance(x, CONTAINERS) and id(x) in now.heap.births):
        return computed_outside(len, x)
    require_all_keys(x)
    return natively(len, x)

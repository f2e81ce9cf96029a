"""The builtins, methods and standard modules that search and change sequences."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import core
from withgrad.staging.prelude.table import stands_in_for

T = TypeVar("T")


@stands_in_for(sum)
def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@stands_in_for(any)
def any_(items: Iterable[object], /) -> bool:
    for item in items:
        if item:
            return True
    return False


@stands_in_for(all)
def all_(items: Iterable[object], /) -> bool:
    for item in items:
        if not item:
            return False
    return True


@stands_in_for(list.extend)
def extend(items: list[T], more: Iterable[T], /) -> None:
    for item in more if isinstance(more, Iterator) else list(more):  # a generator may read `items`
        items.append(item)


@stands_in_for(list.copy)
def list_copy(items: list[Any]) -> list[Any]:
    return list(items)


@stands_in_for(list.reverse)
def reverse(items: list[Any]) -> None:
    for k in range(len(items) // 2):
        items[k], items[-1 - k] = items[-1 - k], items[k]


def _matches(item: object, wanted: object) -> bool:
    """How containers compare their items: a NaN equals itself, if it is the same object."""
    if core.is_scalar(item) and core.is_scalar(wanted):
        return bool(item == wanted or (item != item and item is wanted))
    return bool(item is wanted or item == wanted)


@stands_in_for(list.index)
@stands_in_for(tuple.index)
def index(items: Sequence[T], wanted: T, /) -> int:
    for position, item in enumerate(items):
        if _matches(item, wanted):
            return position
    raise ValueError("the value is not in the sequence")


@stands_in_for(list.count)
@stands_in_for(tuple.count)
def count_equal(items: Sequence[T], wanted: T, /) -> int:
    return sum(1 for item in items if _matches(item, wanted))


@stands_in_for(dict.get)
def get(mapping: Mapping[T, object], key: T, default: object = None, /) -> object:
    return mapping[key] if key in mapping else default


@stands_in_for(dict.setdefault)
def setdefault(mapping: MutableMapping[T, object], key: T, default: object = None, /) -> object:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


def contains(container: Iterable[T], wanted: T) -> bool:
    return any(_matches(item, wanted) for item in container)


def look_up(mapping: Mapping[object, T], wanted: object) -> T:
    for key, value in mapping.items():
        if _matches(key, wanted):
            return value
    raise KeyError(wanted)


def compare_sequences(compare: Callable[..., bool], xs: Sequence[T], ys: Sequence[T]) -> bool:
    for x, y in zip(xs, ys):
        if not _matches(x, y):
            return (
                compare is operator.ne if compare in (operator.eq, operator.ne) else compare(x, y)
            )
    return compare(len(xs), len(ys))


def joined(xs: list[T], ys: list[T]) -> list[T]:
    result = list(xs)
    result.extend(ys)
    return result


def array_of_rows(rows: list[Any]) -> Any:
    return np.array([np.array(row) for row in rows])


def _as_array(row: Any) -> Any:
    if row is None or isinstance(row, str):
        raise CompileError(
            "a list with None or text in it is made into an array", "leave those entries out"
        )
    return np.asarray(row)


def array_of_unlike_rows(rows: list[Any]) -> Any:
    if len(rows) == 0:
        raise CompileError("an empty list of lists or arrays is made into an array", "test for it")
    shape = _as_array(rows[0]).shape
    widest = np.zeros(1, _as_array(rows[0]).dtype)
    for row in rows:
        if _as_array(row).shape != shape:
            raise ValueError("setting an array element with a sequence: the shapes differ")
        widest = widest + np.zeros(1, _as_array(row).dtype)
    result = np.empty((len(rows), *shape), widest.dtype)
    for position, row in enumerate(rows):
        result[position] = _as_array(row)
    return result


@stands_in_for(list.clear)
def clear(items: list[Any]) -> None:
    del items[:]


def delete_slice(items: list[Any], part: slice) -> None:
    doomed = np.arange(len(items))[part]
    for position in np.sort(doomed)[::-1]:
        items.pop(position)


def set_slice(items: list[Any], part: slice, iterable: Iterable[Any]) -> None:
    new, positions = list(iterable), np.arange(len(items))[part]
    if len(new) == len(positions):
        for k in range(len(new)):
            items[positions[k]] = new[k]
        return
    if part.step is not None and part.step != 1:
        raise ValueError("a sequence is assigned to an extended slice of another size")
    start = len(np.arange(len(items))[: part.start or 0])
    delete_slice(items, part)
    for k in range(len(new)):
        insert(items, start + k, new[k])


def insert(items: list[T], position: int, value: T) -> None:
    last = len(items)
    position = max(position + last, 0) if position < 0 else min(position, last)
    items.append(value)
    for k in range(last, position, -1):
        items[k] = items[k - 1]
    items[position] = value


@stands_in_for(list.remove)
def remove(items: list[Any], wanted: Any) -> None:
    items.pop(index(items, wanted))

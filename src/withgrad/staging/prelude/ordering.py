"""The builtins and standard modules that compare items: extremes, sorting, bisection and heaps."""

from __future__ import annotations

import bisect
import heapq
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import core
from withgrad.staging.prelude.table import NOTHING, stands_in_for

T = TypeVar("T")
Key = Callable[[Any], Any] | None


def _best(beats: Callable[[Any, Any], bool], args: tuple[Any, ...], key: Key, default: Any) -> Any:
    if len(args) == 0 or (len(args) > 1 and default is not NOTHING):
        raise TypeError("min() and max() take one iterable, or several values and no default")
    items = args[0] if len(args) == 1 else args
    if isinstance(items, Iterator) and key is not None:  # each key is found before the next item
        pairs = [(item, key(item)) for item in items]
        if len(pairs) == 0 and default is not NOTHING:
            return default
        return _best(beats, (pairs,), lambda pair: pair[1], NOTHING)[0]
    if not isinstance(items, np.ndarray | list | tuple | range):
        items = list(items)
    if len(items) == 0:
        if default is not NOTHING:
            return default
        raise ValueError("min() or max() of an empty sequence")
    best = items[0]
    best_key = best if key is None else key(best)
    for item in items[1:]:
        item_key = item if key is None else key(item)
        if beats(item_key, best_key):
            best, best_key = item, item_key
    return best


@stands_in_for(max)
def max_(*args: object, key: Key = None, default: object = NOTHING) -> object:
    return _best(operator.gt, args, key, default)


@stands_in_for(min)
def min_(*args: object, key: Key = None, default: object = NOTHING) -> object:
    return _best(operator.lt, args, key, default)


@stands_in_for(sorted)
def sorted_(iterable: Any, /, *, key: Key = None, reverse: bool = False) -> list[Any]:
    is_set = isinstance(iterable, set) and hasattr(iterable, "in_any_order")
    items = list(iterable.in_any_order() if is_set and key is None else iterable)
    ranks = items if key is None else [key(item) for item in items]
    if len(items) < 2:
        return items
    if isinstance(ranks[0], tuple) and len(ranks[0]) > 0 and core.known(ranks[0][:1]):
        names = [rank[:1] for rank in ranks]
        if core.known(names) and len(set(names)) == len(names):
            ranks = names  # these decide, whatever follows them
    if core.known((ranks, reverse)):
        sign = -1 if reverse else 1
        pairs = sorted([(ranks[k], sign * k) for k in tuple(range(len(ranks)))], reverse=reverse)
        for k in tuple(range(len(pairs) - 1)):
            _require_in_order(pairs[k][0], pairs[k + 1][0], reverse)
        return [items[sign * k] for _, k in pairs]
    order = _merge_sort(ranks, reverse)
    for k in range(len(order) - 1):
        _require_in_order(ranks[order[k]], ranks[order[k + 1]], reverse)
    return [items[k] for k in order]


def _precedes(a: Any, b: Any, reverse: bool) -> bool:
    return bool(b < a if reverse else a < b)


def _require_in_order(a: Any, b: Any, reverse: bool) -> None:
    """Every stable sort agrees where the order is total. Elsewhere, no two need to."""
    if not (_precedes(a, b, reverse) or a == b):
        raise CompileError(
            "items that are neither smaller, larger nor equal, such as NaN, are sorted",
            "leave NaN out, give a `key` that is a number, or use np.sort, which puts NaN last",
        )


def _merge_sort(ranks: list[Any], reverse: bool) -> np.ndarray:
    length, width = len(ranks), 1
    order, runs = np.arange(length), np.empty(length, np.intp)
    while width < length:
        runs[:] = order
        for start in range(0, length, 2 * width):
            middle, stop = min(start + width, length), min(start + 2 * width, length)
            i, j = start, middle
            for k in range(start, stop):
                if i == middle or (j < stop and _precedes(ranks[runs[j]], ranks[runs[i]], reverse)):
                    order[k] = runs[j]
                    j += 1
                else:
                    order[k] = runs[i]
                    i += 1
        width *= 2
    return order


@stands_in_for(list.sort)
def sort(items: list[object], /, *, key: Key = None, reverse: bool = False) -> None:
    ordered = sorted_(items, key=key, reverse=reverse)
    for k in range(len(items)):
        items[k] = ordered[k]


def _bisect(
    a: list[Any], goes_before: Callable[[Any], bool], low: int, high: int | None, key: Key
) -> int:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(a) if high is None or high == -1 else high
    while low < high:
        middle = (low + high) // 2
        if goes_before(a[middle] if key is None else key(a[middle])):
            high = middle
        else:
            low = middle + 1
    return low


@stands_in_for(bisect.bisect_left)
def bisect_left(
    a: list[Any], x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None
) -> int:
    return _bisect(a, lambda item: not item < x, lo, hi, key)


@stands_in_for(bisect.bisect_right)
def bisect_right(
    a: list[Any], x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None
) -> int:
    return _bisect(a, lambda item: x < item, lo, hi, key)


@stands_in_for(bisect.insort_right)
def insort(a: list[Any], x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


@stands_in_for(bisect.insort_left)
def insort_left(
    a: list[Any], x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None
) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def _rise(heap: list[Any], top: int, position: int, item: Any) -> None:
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _settle(heap: list[Any], top: int, item: Any) -> None:
    """Opens a gap down to a leaf and lets the item rise from there, which is CPython's order."""
    gap = top
    while 2 * gap + 1 < len(heap):
        child = 2 * gap + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child = child + 1
        heap[gap], gap = heap[child], child
    _rise(heap, top, gap, item)


@stands_in_for(heapq.heappush)
def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, 0, len(heap) - 1, item)


@stands_in_for(heapq.heappop)
def heappop(heap: list[Any]) -> Any:
    smallest = heap[0]
    last = heap.pop()
    if heap:
        _settle(heap, 0, last)
    return smallest


@stands_in_for(heapq.heapify)
def heapify(heap: list[Any]) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top, heap[top])


@stands_in_for(heapq.nsmallest)
def nsmallest(n: int, iterable: Iterable[T], key: Key = None) -> list[T]:
    return sorted_(iterable, key=key)[: max(n, 0)]


@stands_in_for(heapq.nlargest)
def nlargest(n: int, iterable: Iterable[T], key: Key = None) -> list[T]:
    return sorted_(iterable, key=key, reverse=True)[: max(n, 0)]

"""The builtins, methods and standard modules that search, order and change sequences."""

from __future__ import annotations

import bisect
import heapq
import operator
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import core
from withgrad.staging.prelude.table import stands_in_for


@stands_in_for(sum)
def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@stands_in_for(any)
def any_(items: Any, /) -> bool:
    for item in items:
        if item:
            return True
    return False


@stands_in_for(all)
def all_(items: Any, /) -> bool:
    for item in items:
        if not item:
            return False
    return True


def _best(beats: Any, args: tuple[Any, ...], key: Any, default: tuple[Any, ...]) -> Any:
    items = args[0] if len(args) == 1 else args
    if not isinstance(items, np.ndarray | list | tuple | range):
        items = list(items)
    if len(items) == 0:
        if default:
            return default[0]
        raise ValueError("min() or max() of an empty sequence")
    best = items[0]
    best_key = best if key is None else key(best)
    for item in (
        items[1:]
        if not isinstance(items, range)
        else range(items.start + items.step, items.stop, items.step)
    ):
        item_key = item if key is None else key(item)
        if beats(item_key, best_key):
            best, best_key = item, item_key
    return best


@stands_in_for(max)
def max_(*args: Any, key: Any = None, **default: Any) -> Any:
    return _best(operator.gt, args, key, tuple(default.values()))


@stands_in_for(min)
def min_(*args: Any, key: Any = None, **default: Any) -> Any:
    return _best(operator.lt, args, key, tuple(default.values()))


@stands_in_for(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    is_set = isinstance(iterable, set) and hasattr(iterable, "in_any_order")
    items = list(iterable.in_any_order() if is_set and key is None else iterable)
    if len(items) < 2:
        return items
    ranks = items if key is None else [key(item) for item in items]
    if isinstance(ranks[0], tuple) and core.known(ranks[0][0]):
        names = [rank[0] for rank in ranks]
        if core.known(names) and len(set(names)) == len(names):
            ranks = names  # these decide, whatever follows them
    if core.known(ranks):
        sign = -1 if reverse else 1
        pairs = sorted([(ranks[k], sign * k) for k in tuple(range(len(ranks)))], reverse=reverse)
        return [items[sign * k] for _, k in pairs]
    keys = np.array(ranks)
    if reverse:
        keys = keys[::-1]
    order = np.argsort(keys, kind="stable") if keys.ndim == 1 else _row_order(keys)
    if reverse:
        order = (len(items) - 1 - order)[::-1]
    return [items[k] for k in order]


def _row_order(keys: Any) -> Any:
    order = np.arange(len(keys))
    for column in range(keys.shape[1] - 1, -1, -1):
        order = order[np.argsort(keys[order, column], kind="stable")]
    return order


@stands_in_for(list.extend)
def extend(items: list[Any], more: Any) -> None:
    for item in list(more):
        items.append(item)


@stands_in_for(list.copy)
def list_copy(items: list[Any]) -> list[Any]:
    return list(items)


@stands_in_for(list.sort)
def sort(items: list[Any], **options: Any) -> None:
    ordered = sorted(items, **options)
    for k in range(len(items)):
        items[k] = ordered[k]


@stands_in_for(list.reverse)
def reverse(items: list[Any]) -> None:
    for k in range(len(items) // 2):
        items[k], items[-1 - k] = items[-1 - k], items[k]


@stands_in_for(list.index)
@stands_in_for(tuple.index)
def index(items: Any, wanted: Any) -> Any:
    for position, item in enumerate(items):
        if item is wanted or item == wanted:
            return position
    raise ValueError("the value is not in the sequence")


@stands_in_for(list.count)
@stands_in_for(tuple.count)
def count_equal(items: Any, wanted: Any) -> Any:
    return sum(1 for item in items if item is wanted or item == wanted)


@stands_in_for(dict.get)
def get(mapping: Any, key: Any, default: Any = None) -> Any:
    return mapping[key] if key in mapping else default


@stands_in_for(dict.setdefault)
def setdefault(mapping: Any, key: Any, default: Any = None) -> Any:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


def contains(container: Any, wanted: Any) -> bool:
    return any(item is wanted or item == wanted for item in container)


def look_up(mapping: Any, wanted: Any) -> Any:
    for key, value in mapping.items():
        if key == wanted:
            return value
    raise KeyError(wanted)


def compare_sequences(compare: Any, xs: Any, ys: Any) -> Any:
    for x, y in zip(xs, ys):
        if not (x is y or x == y):
            return (
                compare is operator.ne if compare in (operator.eq, operator.ne) else compare(x, y)
            )
    return compare(len(xs), len(ys))


def joined(xs: Any, ys: Any) -> list[Any]:
    result = list(xs)
    result.extend(ys)
    return result


def repeated(items: Any, times: Any) -> list[Any]:
    return [item for _ in range(times) for item in items]


def array_of_rows(rows: list[Any]) -> Any:
    return np.array([np.array(row) for row in rows])


def _as_array(row: Any) -> Any:
    if row is None or isinstance(row, str):
        raise CompileError("a list with None or text in it is made into an array")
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


def delete_slice(items: list[Any], part: Any) -> None:
    doomed = np.arange(len(items))[part]
    for position in np.sort(doomed)[::-1]:
        items.pop(position)


def set_slice(items: list[Any], part: Any, iterable: Any) -> None:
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


def insert(items: list[Any], position: Any, value: Any) -> None:
    last = len(items)
    position = max(position + last, 0) if position < 0 else min(position, last)
    items.append(value)
    for k in range(last, position, -1):
        items[k] = items[k - 1]
    items[position] = value


@stands_in_for(list.remove)
def remove(items: list[Any], wanted: Any) -> None:
    items.pop(index(items, wanted))


def _bisect(a: Any, goes_before: Any, low: Any, high: Any, key: Any) -> Any:
    if low < 0:
        raise ValueError("lo must be non-negative")
    high = len(a) if high is None else high
    while low < high:
        middle = (low + high) // 2
        if goes_before(a[middle] if key is None else key(a[middle])):
            high = middle
        else:
            low = middle + 1
    return low


@stands_in_for(bisect.bisect_left)
def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, lambda item: not item < x, lo, hi, key)


@stands_in_for(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, lambda item: x < item, lo, hi, key)


@stands_in_for(bisect.insort_right)
def insort(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


def _rise(heap: list[Any], top: Any, position: Any, item: Any) -> None:
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _settle(heap: list[Any], top: Any, item: Any) -> None:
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
def nsmallest(n: Any, iterable: Any, key: Any = None) -> list[Any]:
    return sorted(iterable, key=key)[: max(n, 0)]


@stands_in_for(heapq.nlargest)
def nlargest(n: Any, iterable: Any, key: Any = None) -> list[Any]:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]

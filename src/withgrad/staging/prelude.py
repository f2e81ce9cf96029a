"""Python's own functions, written in the Python that compiles. Only the interpreter runs these."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from withgrad.ops import core

F = TypeVar("F")
STAND_INS: dict[Any, Any] = {}


def _for(original: Any) -> Callable[[F], F]:
    return lambda function: STAND_INS.setdefault(original, function)  # type: ignore[no-any-return]


@_for(sum)
def sum_(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@_for(any)
def any_(items: Any, /) -> bool:
    for item in items:
        if item:
            return True
    return False


@_for(all)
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


@_for(max)
def max_(*args: Any, key: Any = None, **default: Any) -> Any:
    return _best(operator.gt, args, key, tuple(default.values()))


@_for(min)
def min_(*args: Any, key: Any = None, **default: Any) -> Any:
    return _best(operator.lt, args, key, tuple(default.values()))


@_for(sorted)
def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(iterable)
    if len(items) < 2:
        return items
    keys = np.array(items if key is None else [key(item) for item in items])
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


@_for(map)
def map_(function: Any, *iterables: Any) -> Iterator[Any]:
    for items in zip(*iterables):
        yield function(*items)


@_for(filter)
def filter_(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@_for(next)
def next_(iterator: Any, *default: Any) -> Any:
    for item in iterator:
        return item
    if default:
        return default[0]
    raise StopIteration


@_for(divmod)
def divmod_(x: Any, y: Any) -> tuple[Any, Any]:
    return x // y, x % y


@_for(functools.reduce)
def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    items = iterable if isinstance(iterable, np.ndarray) else list(iterable)
    total = initial[0] if initial else items[0]
    for item in items if initial else items[1:]:
        total = function(total, item)
    return total


@_for(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    pools = [x if isinstance(x, range | np.ndarray) else list(x) for x in iterables] * repeat
    if not pools:
        yield ()
    else:
        for item in pools[0]:
            for rest in product(*pools[1:]):
                yield (item, *rest)


@_for(itertools.combinations)
def combinations(iterable: Any, r: int, start: Any = 0) -> Iterator[Any]:
    pool = iterable if isinstance(iterable, range | np.ndarray | list) else list(iterable)
    if r == 0:
        yield ()
    else:
        for k in range(start, len(pool)):
            for rest in combinations(pool, r - 1, k + 1):
                yield (pool[k], *rest)


@_for(itertools.chain)
def chain(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@_for(itertools.pairwise)
def pairwise(iterable: Any) -> Any:
    items = iterable if isinstance(iterable, np.ndarray) else list(iterable)
    return zip(items[:-1], items[1:])


@_for(itertools.accumulate)
def accumulate(iterable: Any, func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        yield total


@_for(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@_for(np.ndindex)
def ndindex(*shape: Any) -> Iterator[Any]:
    return product(*[range(n) for n in (shape if core.is_scalar(shape[0]) else shape[0])])


@_for(np.ndenumerate)
def ndenumerate(array: Any) -> Iterator[Any]:
    for index in ndindex(array.shape):
        yield index, array[index]


@_for(dataclasses.replace)
def replace(instance: Any, /, **changes: Any) -> Any:
    fields = [field.name for field in dataclasses.fields(type(instance)) if field.init]
    return type(instance)(**{name: getattr(instance, name) for name in fields} | changes)


@_for(copy.deepcopy)
def deepcopy(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.copy()
    if type(x) is dict:
        return {key: deepcopy(value) for key, value in x.items()}
    if type(x) in (list, tuple):
        return type(x)([deepcopy(item) for item in x])
    return x if core.is_scalar(x) else copy.copy(x, deep=True)  # type: ignore[call-arg]


@_for(list.extend)
def extend(items: list[Any], more: Any) -> None:
    for item in list(more):
        items.append(item)


@_for(list.copy)
def list_copy(items: list[Any]) -> list[Any]:
    return list(items)


@_for(list.sort)
def sort(items: list[Any], **options: Any) -> None:
    ordered = sorted(items, **options)
    for k in range(len(items)):
        items[k] = ordered[k]


@_for(list.reverse)
def reverse(items: list[Any]) -> None:
    for k in range(len(items) // 2):
        items[k], items[-1 - k] = items[-1 - k], items[k]


@_for(list.index)
@_for(tuple.index)
def index(items: Any, wanted: Any) -> Any:
    for position, item in enumerate(items):
        if item is wanted or item == wanted:
            return position
    raise ValueError("the value is not in the sequence")


@_for(list.count)
@_for(tuple.count)
def count_equal(items: Any, wanted: Any) -> Any:
    return sum(1 for item in items if item is wanted or item == wanted)


@_for(dict.get)
def get(mapping: Any, key: Any, default: Any = None) -> Any:
    return mapping[key] if key in mapping else default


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


def is_integer(x: Any) -> bool:
    return bool(x % 1 == 0)

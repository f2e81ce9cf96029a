"""The lazy builtins and `itertools`, as generators."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from withgrad.ops import core
from withgrad.staging.prelude.table import stands_in_for


@stands_in_for(map)
def map_(function: Any, *iterables: Any) -> Iterator[Any]:
    for items in zip(*iterables):
        yield function(*items)


@stands_in_for(filter)
def filter_(function: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def first(iterator: Any, *default: Any) -> Any:
    for item in iterator:
        return item
    if default:
        return default[0]
    raise StopIteration


@stands_in_for(itertools.product)
def product(*iterables: Any, repeat: int = 1) -> Iterator[Any]:
    pools = [_pool(iterable) for iterable in iterables] * repeat
    if not pools:
        yield ()
    else:
        for item in pools[0]:
            for rest in product(*pools[1:]):
                yield (item, *rest)


@stands_in_for(itertools.combinations)
def combinations(iterable: Any, r: int, start: Any = 0) -> Iterator[Any]:
    pool = iterable if isinstance(iterable, list) else _pool(iterable)
    if r == 0:
        yield ()
    else:
        for k in range(start, len(pool)):
            for rest in combinations(pool, r - 1, k + 1):
                yield (pool[k], *rest)


@stands_in_for(itertools.chain)
def chain(*iterables: Any) -> Iterator[Any]:
    return chain_all(iterables)


@stands_in_for(itertools.pairwise)
def pairwise(iterable: Any) -> Any:
    items = iterable if isinstance(iterable, np.ndarray) else list(iterable)
    return zip(items[:-1], items[1:])


@stands_in_for(itertools.accumulate)
def accumulate(iterable: Any, func: Any = operator.add, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        yield total


@stands_in_for(itertools.count)
def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


@stands_in_for(np.ndindex)
def ndindex(*shape: Any) -> Iterator[Any]:
    return product(*[range(n) for n in (shape if core.is_scalar(shape[0]) else shape[0])])


@stands_in_for(np.ndenumerate)
def ndenumerate(array: Any) -> Iterator[Any]:
    for index in ndindex(array.shape):
        yield index, array[index]


def enumerate_lazily(generator: Any, position: Any) -> Iterator[Any]:
    for item in generator:
        yield position, item
        position = position + 1


def zip_lazily(before: Any, generator: Any, after: Any, strict: bool) -> Iterator[Any]:
    """`zip` of a generator with the zipped sequences on each side, advanced just as far."""
    position = 0
    if strict or before is None or len(before) > 0:
        for item in generator:
            if any([rows is not None and position >= len(rows) for rows in (before, after)]):
                if strict:
                    raise ValueError("zip() arguments differ in length")
                return
            left = () if before is None else before[position]
            yield (*left, item, *(() if after is None else after[position]))
            position = position + 1
            if before is not None and not strict and position >= len(before):
                return
    if strict and any([rows is not None and position != len(rows) for rows in (before, after)]):
        raise ValueError("zip() arguments differ in length")


def _pool(iterable: Any) -> Any:
    return iterable if isinstance(iterable, range | np.ndarray) else list(iterable)


@stands_in_for(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Any, r: int, start: Any = 0) -> Iterator[Any]:
    pool = _pool(iterable)
    if r == 0:
        yield ()
    else:
        for k in range(start, len(pool)):
            for rest in combinations_with_replacement(pool, r - 1, k):
                yield (pool[k], *rest)


@stands_in_for(itertools.permutations)
def permutations(iterable: Any, r: Any = None, taken: tuple[int, ...] = ()) -> Iterator[Any]:
    pool = _pool(iterable)
    if len(taken) == (len(pool) if r is None else r):
        yield tuple([pool[k] for k in taken])
    else:
        for k in range(len(pool)):
            if k not in taken:
                yield from permutations(pool, r, (*taken, k))


@stands_in_for(itertools.chain.from_iterable)
def chain_all(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@stands_in_for(itertools.repeat)
def repeat(object: Any, times: Any = None) -> Iterator[Any]:
    for _ in count() if times is None else range(times):
        yield object


@stands_in_for(itertools.cycle)
def cycle(iterable: Any) -> Iterator[Any]:
    pool = _pool(iterable)
    while len(pool) > 0:
        yield from pool


@stands_in_for(itertools.islice)
def islice(iterable: Any, *bounds: Any) -> Iterator[Any]:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, step, position = start or 0, step or 1, 0
    if start < 0 or step < 0 or (stop is not None and stop < 0):
        raise ValueError("the bounds of islice() must not be negative")
    if stop is None or max(start, stop) > 0:
        for item in iterable:
            if position >= start and (stop is None or position < stop):
                if (position - start) % step == 0:
                    yield item
            position = position + 1
            if stop is not None and position >= max(start, stop):
                return


@stands_in_for(itertools.takewhile)
def takewhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@stands_in_for(itertools.dropwhile)
def dropwhile(predicate: Any, iterable: Any) -> Iterator[Any]:
    started = False
    for item in iterable:
        started = started or not predicate(item)
        if started:
            yield item


@stands_in_for(itertools.starmap)
def starmap(function: Any, iterable: Any) -> Iterator[Any]:
    for arguments in iterable:
        yield function(*arguments)


@stands_in_for(itertools.compress)
def compress(data: Any, selectors: Any) -> Iterator[Any]:
    for item, chosen in zip(data, selectors):
        if chosen:
            yield item


@stands_in_for(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Iterator[Any]:
    pools = [_pool(iterable) for iterable in iterables]
    for k in range(max([len(pool) for pool in pools], default=0)):
        yield tuple([pool[k] if k < len(pool) else fillvalue for pool in pools])

"""The lazy builtins and `itertools`, as generators.

Each reads its inputs when the real one does, since a loop may change them as it goes.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GeneratorType
from typing import Any, TypeVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import core
from withgrad.staging.prelude.table import NOTHING, stands_in_for, stays_unchanged

T = TypeVar("T")
Row = tuple[object, ...]


@stands_in_for(map)
def map_(function: Callable[..., T], /, *iterables: Iterable[object]) -> Iterator[T]:
    for items in zip(*iterables):
        yield function(*items)


@stands_in_for(filter)
def filter_(function: Callable[[T], object] | None, iterable: Iterable[T], /) -> Iterator[T]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


def first(iterator: Iterator[T], *default: T) -> T:
    for item in iterator:
        return item
    if default:
        return default[0]
    raise StopIteration


def enumerate_lazily(generator: Iterator[T], position: int) -> Iterator[tuple[int, T]]:
    for item in generator:
        yield position, item
        position = position + 1


def zip_lazily(
    before: Sequence[Row] | None,
    generator: Iterator[object],
    after: Sequence[Row] | None,
    strict: bool,
) -> Iterator[Row]:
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


@stands_in_for(itertools.zip_longest)
def zip_longest(*iterables: Any, fillvalue: object = None) -> Iterator[Row]:
    lazy = [x for x in iterables if isinstance(x, GeneratorType)]
    if len(lazy) > 1:
        raise CompileError("zip_longest is given several generators", "make lists of all but one")
    columns: Any = tuple([None if isinstance(x, GeneratorType) else zip(x) for x in iterables])
    lists = tuple([(x, len(x)) for x in iterables if isinstance(x, list)])

    def row(k: int, item: object) -> Row:
        if any([len(items) != length for items, length in lists]):
            raise CompileError("a list changes length during a loop over it", "loop over a copy")
        return tuple([item if x is None else x[k][0] if k < len(x) else fillvalue for x in columns])

    done = 0
    for item in lazy[0] if lazy else ():
        yield row(done, item)
        done = done + 1
    for k in range(done, max([0 if x is None else len(x) for x in columns], default=0)):
        yield row(k, fillvalue)


def _snapshot(iterable: Any) -> Any:
    """What `tuple(iterable)` would hold: a vector's numbers, but views of a matrix's rows."""
    if isinstance(iterable, np.ndarray):
        return iterable.copy() if iterable.ndim == 1 else iterable
    return iterable if isinstance(iterable, range) else list(iterable)


def _require_count(name: str, value: int) -> None:
    if value < 0:
        raise ValueError(f"{name} must be non-negative")


@stands_in_for(itertools.product)
def product(*iterables: Iterable[object], repeat: int = 1) -> Iterator[Row]:
    _require_count("repeat", repeat)
    return _product(tuple([_snapshot(iterable) for iterable in iterables]) * repeat)


def _product(factors: tuple[Sequence[object], ...]) -> Iterator[Row]:
    if not factors:
        yield ()
    else:
        for item in factors[0]:
            for rest in _product(factors[1:]):
                yield (item, *rest)


@stands_in_for(itertools.combinations)
def combinations(iterable: Iterable[object], r: int) -> Iterator[Row]:
    _require_count("r", r)
    return _combinations(_snapshot(iterable), r, 0, 1)


@stands_in_for(itertools.combinations_with_replacement)
def combinations_with_replacement(iterable: Iterable[object], r: int) -> Iterator[Row]:
    _require_count("r", r)
    return _combinations(_snapshot(iterable), r, 0, 0)


def _combinations(items: Sequence[object], r: int, start: int, gap: int) -> Iterator[Row]:
    if r == 0:
        yield ()
    else:
        for k in range(start, len(items)):
            for rest in _combinations(items, r - 1, k + gap, gap):
                yield (items[k], *rest)


@stands_in_for(itertools.permutations)
def permutations(iterable: Iterable[object], r: int | None = None) -> Iterator[Row]:
    items = _snapshot(iterable)
    length = len(items) if r is None else r
    _require_count("r", length)
    return _permutations(items, core.fixed(length), ())


def _permutations(items: Sequence[object], r: int, taken: tuple[int, ...]) -> Iterator[Row]:
    if len(taken) == r:
        yield tuple([items[k] for k in taken])
    else:
        for k in range(len(items)):
            if k not in taken:
                yield from _permutations(items, r, (*taken, k))


@stands_in_for(itertools.chain)
def chain(*iterables: Iterable[T]) -> Iterator[T]:
    return chain_all(iterables)


@stands_in_for(itertools.chain.from_iterable)
def chain_all(iterables: Iterable[Iterable[T]], /) -> Iterator[T]:
    for iterable in iterables:
        yield from iterable


@stands_in_for(itertools.pairwise)
def pairwise(iterable: Any, /) -> Iterator[tuple[object, object]]:
    if stays_unchanged(iterable):  # then no iteration waits for the one before
        return zip(iterable[:-1], iterable[1:])
    return _pairs_in_turn(iterable)


def _pairs_in_turn(iterable: Iterable[object]) -> Iterator[tuple[object, object]]:
    previous: object = NOTHING
    for item in iterable:
        if previous is not NOTHING:
            yield previous, item
        previous = item


@stands_in_for(itertools.accumulate)
def accumulate(
    iterable: Iterable[object], func: Callable[..., object] | None = None, *, initial: object = None
) -> Iterator[object]:
    combine, total = operator.add if func is None else func, NOTHING if initial is None else initial
    if initial is not None:
        yield total
    for item in iterable:
        total = item if total is NOTHING else combine(total, item)
        yield total


@stands_in_for(itertools.count)
def count(start: float = 0, step: float = 1) -> Iterator[float]:
    while True:
        yield start
        start = start + step


@stands_in_for(np.ndindex)
def ndindex(*shape: Any) -> Iterator[Row]:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for extent in extents:
        _require_count("a dimension", extent)
    return _product(tuple([range(extent) for extent in extents]))


@stands_in_for(np.ndenumerate)
def ndenumerate(arr: Any) -> Iterator[tuple[Row, object]]:
    array: Any = np.asarray(arr)
    return ((index, array[index]) for index in ndindex(array.shape))


@stands_in_for(itertools.repeat)
def repeat(object: T, times: int | None = None) -> Iterator[T]:
    for _ in count() if times is None else range(times):
        yield object


@stands_in_for(itertools.cycle)
def cycle(iterable: Any, /) -> Iterator[object]:
    saved = iterable
    if not stays_unchanged(iterable):
        saved = []
        for item in iterable:
            saved.append(item)
            yield item
    while len(saved) > 0:
        yield from saved


@stands_in_for(itertools.islice)
def islice(iterable: Iterable[T], /, *bounds: Any) -> Iterator[T]:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    start, step = 0 if start is None else start, 1 if step is None else step
    if start < 0 or step <= 0 or (stop is not None and stop < 0):
        raise ValueError("the bounds of islice() must not be negative, nor its step zero")
    return _slice_of(iterable, operator.index(start), stop, operator.index(step))


def _slice_of(iterable: Iterable[T], start: int, stop: int | None, step: int) -> Iterator[T]:
    position = 0
    if stop is None or max(start, stop) > 0:
        for item in iterable:
            if position >= start and (stop is None or position < stop):
                if (position - start) % step == 0:
                    yield item
            position = position + 1
            if stop is not None and position >= max(start, stop):
                return


@stands_in_for(itertools.takewhile)
def takewhile(predicate: Callable[[T], object], iterable: Iterable[T], /) -> Iterator[T]:
    for item in iterable:
        if not predicate(item):
            return
        yield item


@stands_in_for(itertools.dropwhile)
def dropwhile(predicate: Callable[[T], object], iterable: Iterable[T], /) -> Iterator[T]:
    started = False
    for item in iterable:
        started = started or not predicate(item)
        if started:
            yield item


@stands_in_for(itertools.starmap)
def starmap(function: Callable[..., T], iterable: Iterable[Iterable[object]], /) -> Iterator[T]:
    for arguments in iterable:
        yield function(*arguments)


@stands_in_for(itertools.compress)
def compress(data: Iterable[T], selectors: Iterable[object]) -> Iterator[T]:
    for item, chosen in zip(data, selectors):
        if chosen:
            yield item


def by_position(items: Any) -> Iterator[Any]:
    """Runs through an object that has a length and items, but no `__iter__`."""
    for position in range(len(items)):
        yield items[position]
    try:
        items[len(items)]
    except IndexError:
        return
    raise CompileError("an object has items beyond its length", "give it an __iter__")


@stands_in_for(itertools.tee)
def tee(iterable: Any, n: int = 2, /) -> tuple[Iterator[Any], ...]:
    if n < 0:
        raise ValueError("n must be >= 0")
    if not stays_unchanged(iterable):
        raise CompileError("`tee` needs a sequence that does not change", "make a list of it first")
    return tuple([iter(iterable) for _ in range(n)])

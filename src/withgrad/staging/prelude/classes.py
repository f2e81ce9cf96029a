"""Classes of the standard library and of NumPy, rebuilt on lists and arrays."""

from __future__ import annotations

import collections
from typing import Any, ClassVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.staging.prelude.sequences import bisect_left
from withgrad.staging.prelude.table import StandIn, stands_in_for


class Table(StandIn):
    """A dict of numbers whose keys are known only at run time, found by bisection."""

    stands_for: ClassVar[type] = dict

    def __init__(self, pairs: Any) -> None:
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._order: list[int] = []
        for key, value in pairs:
            self[key] = value

    def real(self) -> Any:
        return self.stands_for(dict(zip(self._keys, self._values)))

    def _rank(self, key: Any) -> Any:
        if key != key:
            raise CompileError("NaN is used as a dict's key", "leave such entries out")
        return bisect_left(self._order, key, key=lambda row: self._keys[row])

    def _holds(self, rank: Any, key: Any) -> bool:
        return bool(rank < len(self._order) and self._keys[self._order[rank]] == key)

    def __contains__(self, key: Any) -> bool:
        return self._holds(self._rank(key), key)

    def __getitem__(self, key: Any) -> Any:
        rank = self._rank(key)
        return self._values[self._order[rank]] if self._holds(rank, key) else self.__missing__(key)

    def __missing__(self, key: Any) -> Any:
        raise KeyError(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        rank = self._rank(key)
        if self._holds(rank, key):
            self._values[self._order[rank]] = value
        else:
            self._order.insert(rank, len(self._keys))
            self._keys.append(key)
            self._values.append(value)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Any:
        return iter(self._keys)

    def get(self, key: Any, default: Any = None) -> Any:
        rank = self._rank(key)
        return self._values[self._order[rank]] if self._holds(rank, key) else default

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def keys(self) -> Any:
        return self._keys

    def values(self) -> Any:
        return self._values

    def items(self) -> Any:
        return list(zip(self._keys, self._values))


class DefaultTable(Table):
    stands_for = collections.defaultdict
    default_factory: Any

    def real(self) -> Any:
        return collections.defaultdict(self.default_factory, zip(self._keys, self._values))

    def __missing__(self, key: Any) -> Any:
        self[key] = value = self.default_factory()
        return value


class CountTable(Table):
    stands_for = collections.Counter

    def __missing__(self, key: Any) -> int:
        return 0


class Members(StandIn):
    """A set of numbers. It cannot be run through, since Python's order depends on hashing."""

    stands_for = set

    def __init__(self, members: Any) -> None:
        self._present = Table([(member, True) for member in members])

    def in_any_order(self) -> Any:
        return [member for member, present in self._present.items() if present]

    def real(self) -> Any:
        return {member for member, present in self._present.items() if present}

    def add(self, member: Any) -> None:
        self._present[member] = True

    def discard(self, member: Any) -> None:
        self._present[member] = False

    def remove(self, member: Any) -> None:
        if member not in self:
            raise KeyError(member)
        self.discard(member)

    def __contains__(self, member: Any) -> Any:
        return self._present.get(member, False)

    def __len__(self) -> Any:
        return sum(self._present.values())


def table_of(mapping: Any) -> Any:
    if isinstance(mapping, set):
        return Members(mapping)
    if isinstance(mapping, collections.defaultdict):
        table = DefaultTable(mapping.items())
        table.default_factory = mapping.default_factory
        return table
    return (CountTable if isinstance(mapping, collections.Counter) else Table)(mapping.items())


@stands_in_for(collections.Counter)
def counter(iterable: Any) -> Any:
    counts: Any = collections.Counter()
    for key, count in (
        iterable.items() if isinstance(iterable, dict) else [(x, 1) for x in iterable]
    ):
        counts[key] += count
    return counts


@stands_in_for(collections.deque)
class Deque(StandIn):
    stands_for = collections.deque

    def __init__(self, iterable: Any = (), maxlen: Any = None) -> None:
        self._items: list[Any] = []
        self.maxlen = maxlen
        self.extend(iterable)

    def real(self) -> Any:
        return collections.deque(self._items, self.maxlen)

    def append(self, item: Any) -> None:
        self._items.append(item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop(0)

    def appendleft(self, item: Any) -> None:
        self._items.insert(0, item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop()

    def extend(self, iterable: Any) -> None:
        for item in list(iterable):
            self.append(item)

    def pop(self) -> Any:
        return self._items.pop()

    def popleft(self) -> Any:
        return self._items.pop(0)

    def rotate(self, n: Any = 1) -> None:
        for _ in range(n % len(self._items) if self._items else 0):
            self._items.insert(0, self._items.pop())

    def __getitem__(self, position: Any) -> Any:
        return self._items[position]

    def __setitem__(self, position: Any, item: Any) -> None:
        self._items[position] = item

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        return iter(self._items)

    def __array__(self) -> Any:
        return np.array(self._items)

    def __copy__(self) -> Deque:
        return Deque(self._items, self.maxlen)

    copy = __copy__


class LongTuple(StandIn):
    """A tuple whose length depends on the data."""

    stands_for = tuple

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def real(self) -> Any:
        return tuple(self._items)

    def __getitem__(self, index: Any) -> Any:
        return LongTuple(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Any:
        return iter(self._items)

    def __array__(self) -> Any:
        return np.array(self._items)


def transposed(rows: list[Any]) -> Any:
    """`zip(*rows)`."""
    if len(rows) == 0:
        raise CompileError("zip(*rows) is given no rows", "test for an empty list first")
    columns = []
    for k in tuple(range(len(rows[0]))):
        columns.append(LongTuple([row[k] for row in rows]))
    return iter(columns)


@stands_in_for(np.vectorize)
class Vectorized(StandIn):
    stands_for = np.vectorize
    signature = excluded = None

    def __init__(self, pyfunc: Any, otypes: Any = None) -> None:
        self.pyfunc, self.otypes = pyfunc, otypes

    def real(self) -> Any:
        return np.vectorize(self.pyfunc, self.otypes)


@stands_in_for(np.poly1d)
class Polynomial(StandIn):
    stands_for = np.poly1d

    def __init__(self, c_or_r: Any) -> None:
        given = np.atleast_1d(c_or_r)
        self.coeffs = given[np.argmax(given != 0) if np.any(given) else len(given) - 1 :]

    def real(self) -> Any:
        return np.poly1d(self.coeffs)

    def deriv(self, m: int = 1) -> Polynomial:
        return Polynomial(np.polyder(self.coeffs, m))

"""Classes of the standard library and of NumPy, rebuilt on lists and arrays."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from withgrad.errors import CompileError
from withgrad.ops import core
from withgrad.staging.prelude.ordering import bisect_left
from withgrad.staging.prelude.table import StandIn, stands_in_for


def _require_orderable(key: object) -> None:
    if isinstance(key, tuple):
        for part in key:
            _require_orderable(part)
    elif not core.is_scalar(key):
        raise CompileError(
            "a dict or set whose keys come from the data is given a key that is not a number",
            "keep such keys in another dict",
        )
    elif key != key:
        raise CompileError("NaN is used as a dict's key", "leave such entries out")


class Table(StandIn):
    """A dict of numbers whose keys are known only at run time, found by bisection."""

    stands_for: ClassVar[type] = dict

    def __init__(self, pairs: Any) -> None:
        self._keys: list[Any] = []
        self._values: list[Any] = []
        self._order: list[int] = []
        for key, value in pairs:
            self[key] = value

    def real(self) -> object:
        return self.stands_for(dict(zip(self._keys, self._values)))

    def _rank(self, key: object) -> int:
        _require_orderable(key)
        return bisect_left(self._order, key, key=lambda row: self._keys[row])

    def _holds(self, rank: int, key: object) -> bool:
        return bool(rank < len(self._order) and self._keys[self._order[rank]] == key)

    def __contains__(self, key: object) -> bool:
        return self._holds(self._rank(key), key)

    def __getitem__(self, key: object) -> Any:
        rank = self._rank(key)
        return self._values[self._order[rank]] if self._holds(rank, key) else self.__missing__(key)

    def __missing__(self, key: object) -> Any:
        raise KeyError(key)

    def __setitem__(self, key: object, value: Any) -> None:
        rank = self._rank(key)
        if self._holds(rank, key):
            self._values[self._order[rank]] = value
        else:
            self._order.insert(rank, len(self._keys))
            self._keys.append(key)
            self._values.append(value)

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def get(self, key: object, default: Any = None) -> Any:
        rank = self._rank(key)
        return self._values[self._order[rank]] if self._holds(rank, key) else default

    def setdefault(self, key: object, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def keys(self) -> Keys:
        return Keys(self)

    def values(self) -> Values:
        return Values(self)

    def items(self) -> Entries:
        return Entries(self)


class _View(StandIn):
    way_out = "make a list or a set of it first"

    def __init__(self, table: Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return len(self._table)


class Keys(_View):
    stands_for: ClassVar[type] = type({}.keys())

    def real(self) -> object:
        return self._table.keys()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._table


class Values(_View):
    stands_for: ClassVar[type] = type({}.values())

    def real(self) -> object:
        return self._table.values()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table._values)


class Entries(_View):
    stands_for: ClassVar[type] = type({}.items())

    def real(self) -> object:
        return self._table.items()

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self._table._keys, self._table._values)


class DefaultTable(Table):
    stands_for = collections.defaultdict
    default_factory: Any

    def real(self) -> object:
        return collections.defaultdict(self.default_factory, zip(self._keys, self._values))

    def __missing__(self, key: object) -> Any:
        if self.default_factory is None:
            raise KeyError(key)
        self[key] = value = self.default_factory()
        return value


class CountTable(Table):
    stands_for = collections.Counter

    def __missing__(self, key: object) -> int:
        return 0


class Members(StandIn):
    """A set of numbers. It cannot be run through, since Python's order depends on hashing."""

    stands_for = set

    def __init__(self, members: Any) -> None:
        self._present = Table([(member, True) for member in members])

    def in_any_order(self) -> Any:
        return [member for member, present in self._present.items() if present]

    def real(self) -> object:
        return {member for member, present in self._present.items() if present}

    def add(self, member: object) -> None:
        self._present[member] = True

    def discard(self, member: object) -> None:
        self._present[member] = False

    def remove(self, member: object) -> None:
        if member not in self:
            raise KeyError(member)
        self.discard(member)

    def __contains__(self, member: object) -> Any:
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
def counter(iterable: Any, /) -> Any:
    counts: Any = collections.Counter()
    for key, count in (
        iterable.items() if isinstance(iterable, dict) else [(x, 1) for x in iterable]
    ):
        counts[key] += count
    return counts


@stands_in_for(collections.deque)
class Deque(StandIn):
    stands_for = collections.deque

    def __init__(self, iterable: Iterable[object] = (), maxlen: int | None = None) -> None:
        if maxlen is not None and maxlen < 0:
            raise ValueError("maxlen must be non-negative")
        self._items: list[Any] = []
        self.maxlen = maxlen
        self.extend(iterable)

    def real(self) -> object:
        return collections.deque(self._items, self.maxlen)

    def append(self, item: Any) -> None:
        self._items.append(item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop(0)

    def appendleft(self, item: Any) -> None:
        self._items.insert(0, item)
        if self.maxlen is not None and len(self._items) > self.maxlen:
            self._items.pop()

    def extend(self, iterable: Iterable[object]) -> None:
        for item in iterable if isinstance(iterable, Iterator) else list(iterable):
            self.append(item)

    def pop(self) -> Any:
        return self._items.pop()

    def popleft(self) -> Any:
        return self._items.pop(0)

    def rotate(self, n: int = 1) -> None:
        for _ in range(n % len(self._items) if self._items else 0):
            self._items.insert(0, self._items.pop())

    def __getitem__(self, position: int) -> Any:
        return self._items[operator.index(position)]

    def __setitem__(self, position: int, item: object) -> None:
        self._items[operator.index(position)] = item

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __array__(self) -> np.ndarray:
        return np.array(self._items)

    def __copy__(self) -> Deque:
        return Deque(self._items, self.maxlen)

    copy = __copy__


class LongTuple(StandIn):
    """A tuple whose length depends on the data."""

    stands_for = tuple

    def __init__(self, items: list[Any]) -> None:
        self._items = items

    def real(self) -> object:
        return tuple(self._items)

    def __getitem__(self, index: Any) -> Any:
        return LongTuple(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __array__(self) -> np.ndarray:
        return np.array(self._items)


def repeated(items: Sequence[object], times: int) -> list[object] | LongTuple:
    result = [item for _ in range(times) for item in items]
    return LongTuple(result) if isinstance(items, tuple) else result


def transposed(rows: list[Any]) -> Any:
    """`zip(*rows)`."""
    if len(rows) == 0:
        raise CompileError("zip(*rows) is given no rows", "test for an empty list first")
    if any(len(row) < len(rows[0]) for row in rows):
        raise CompileError("zip(*rows) is given rows of different lengths", "cut them to one first")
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

    def real(self) -> object:
        return np.vectorize(self.pyfunc, self.otypes)


@stands_in_for(np.poly1d)
class Polynomial(StandIn):
    stands_for = np.poly1d

    def __init__(self, c_or_r: Any) -> None:
        given = np.atleast_1d(c_or_r)
        self.coeffs = given[np.argmax(given != 0) if np.any(given) else len(given) - 1 :]
        self._given = given  # a leading zero may have a derivative

    def __call__(self, val: Any) -> Any:
        return np.polyval(self._given, val)

    def real(self) -> object:
        return np.poly1d(self.coeffs)

    def deriv(self, m: int = 1) -> Polynomial:
        return Polynomial(np.polyder(self._given, m))


class Namespace(StandIn):
    """What `globals()` gives, as far as looking up one name."""

    stands_for: ClassVar[type] = dict

    def __init__(self, module: object) -> None:
        self._module = module

    def __contains__(self, name: str) -> bool:
        if hasattr(ModuleType, name) or hasattr(self._module, "__getattr__"):
            raise CompileError("compiled code cannot look up this global", "name the variable")
        return hasattr(self._module, name)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self._module, name)

    def get(self, name: str, default: object = None) -> Any:
        return self[name] if name in self else default

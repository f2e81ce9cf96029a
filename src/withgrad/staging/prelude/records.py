"""Part of one of the caller's record arrays, chosen at run time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


class Records:
    """`table[index]`, which is read a field at a time."""

    def __init__(self, table: Any, index: Any) -> None:
        self._table, self._index = table, index

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._table[key][self._index]
        if np.ndim(self._index) == 0 and not isinstance(self._index, slice):
            return self[self._table.dtype.names[key]]
        return Records(self._table, np.arange(len(self._table))[self._index][key])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)[self._index]

    def __len__(self) -> int:
        positions = np.arange(len(self._table))[self._index]
        return len(positions if positions.ndim else self._table.dtype.names)

    def __iter__(self) -> Iterator[Any]:
        for position in range(len(self)):
            yield self[position]


def rows(table: Any) -> Iterator[Records]:
    for position in range(len(table)):
        yield Records(table, position)

"""Dicts written with tracked keys, which cannot be hashed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from withgrad.eager.tracked import holds_tracked


class Pairs(Mapping[Any, Any]):
    """A read-only mapping that finds its keys with `==`."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self._keys: list[Any] = []
        self._values: list[Any] = []
        for key, value in pairs:
            if key in self._keys:
                self._values[self._keys.index(key)] = value
            else:
                self._keys.append(key)
                self._values.append(value)

    def __getitem__(self, key: Any) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._values[self._keys.index(key)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def mapping_of(pairs: list[tuple[Any, Any]]) -> Mapping[Any, Any]:
    return Pairs(pairs) if any(holds_tracked(key) for key, _ in pairs) else dict(pairs)

"""Results that are kept for a while, and found again by a number that compiled code can carry.

A number is never reused, and whoever presents one also brings what the result was made from. So
forgetting a result costs only time.
"""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")
_OVERHEAD_BYTES = 2**12
_SAMPLES = 32
_LONGEST_AS_BYTES = 2**14
_tickets = itertools.count(1)


class Recent(Generic[T]):
    """Keeps the last `least` results whatever their size, and others up to `most_bytes` in all."""

    def __init__(self, least: int, most_bytes: int) -> None:
        self.least, self.most_bytes, self.bytes = least, most_bytes, 0
        self.entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self.lock:
            if key not in self.entries:
                return None
            self.entries.move_to_end(key)
            return self.entries[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self.lock:
            self.bytes += size + _OVERHEAD_BYTES - self.entries.pop(key, (None, 0))[1]
            self.entries[key] = value, size + _OVERHEAD_BYTES
            while self.bytes > self.most_bytes and len(self.entries) > self.least:
                self.bytes -= self.entries.popitem(last=False)[1][1]


def new_ticket() -> int:
    return next(_tickets)


def _outline(x: object, arrays: list[np.ndarray]) -> Hashable:
    """What tells most arguments apart at a glance. `arrays` gains those that need a full look."""
    if type(x) is tuple:
        return tuple([_outline(part, arrays) for part in x])
    if type(x) is not np.ndarray:
        return x
    arrays.append(x)
    return x.shape, x.dtype, x.ravel()[:: x.size // _SAMPLES + 1].tobytes()


def _is_equal(x: np.ndarray, kept: bytes | np.ndarray) -> bool:
    return x.tobytes() == kept if type(kept) is bytes else np.array_equal(x, kept)


class Memo(Generic[T]):
    """Results of pure functions of constants and arrays, by the arrays' contents."""

    def __init__(self, most_bytes: int, size_of: Callable[[T], int], least: int = 16) -> None:
        self.recent: Recent[tuple[list[bytes | np.ndarray], T]] = Recent(least, most_bytes)
        self.size_of = size_of

    def __call__(self, function: Callable[..., T], *args: object) -> T:
        arrays: list[np.ndarray] = []
        key = function, _outline(args, arrays)
        found = self.recent.get(key)
        if found is not None and all(map(_is_equal, arrays, found[0])):
            return found[1]
        result = function(*args)
        kept = [x.tobytes() if x.size <= _LONGEST_AS_BYTES else x.copy() for x in arrays]
        self.recent.put(key, (kept, result), sum(x.nbytes for x in arrays) + self.size_of(result))
        return result

"""Loops of the library's own, compiled once for arrays of every length.

A kernel's indices are not checked, so whoever calls it must have checked its arguments.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from withgrad.ir import integers
from withgrad.runtime.compiled import MISS
from withgrad.runtime.variant import Variant, compile_variant
from withgrad.staging.context import now
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.values import Array, as_index, dense_view, integer

T = TypeVar("T")
_SPARE = 2  # elements at the end of each array, since a length that is left open is at least 2
_FIRST_EXAMPLE_LENGTH = 100


def spare(length: int, dtype: type = np.int64, fill: float = 0) -> np.ndarray:
    """An array that a kernel can take, however short `length` is."""
    return np.full(length + _SPARE, fill, dtype) if fill else np.zeros(length + _SPARE, dtype)


def padded(values: np.ndarray, dtype: type = np.int64) -> np.ndarray:
    result = spare(len(values), dtype)
    result[: len(values)] = values
    return result


def window(x: np.ndarray, start: int, *shape: int) -> np.ndarray:
    """The C-ordered view of this shape that begins at `x[start]`."""
    return x[start : start + math.prod(shape)].reshape(shape)


def bounded(count: int, most: int = integers.MAX_EXTENT) -> int:
    """`count`, which is promised to lie between 0 and `most`."""
    return count


def in_turn(start: int, stop: int) -> Iterator[int]:
    """A range whose steps are never run side by side, being too few or too scattered to gain."""
    while start < stop:
        yield start
        start += 1


def _trust_indices() -> None:
    """Turns off the checks of indices in the function that is being compiled."""


def _staged_window(x: Array, start: object, *shape: object) -> Array:
    moved = x.view((), (), x.locate((as_index(start),)))
    return dense_view(moved, tuple(map(as_index, shape)))


INTRINSICS[window] = _staged_window
INTRINSICS[bounded] = lambda count, most=integers.MAX_EXTENT: integer(
    now.builder.assume(as_index(count), 0, most)
)
INTRINSICS[_trust_indices] = lambda: setattr(now.plan, "trusts_indices", True)


class _AllVaried(dict[str, set[int]]):
    """A history of calls in which every length and integer has varied."""

    def setdefault(self, name: str, default: Any = None) -> set[int]:
        return set(range(-8, 0))


def _unchecked(function: Callable[..., T], *args: object) -> T:
    _trust_indices()
    return function(*args)


class Kernel(Generic[T]):
    """A function of counts, floats, flags, and flat arrays made by `spare` or `padded`.

    There is one variant for each choice of its flags.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function
        self.variants: list[Variant] = []

    def __call__(self, *args: object) -> T:
        args = (self.function, *args)
        for variant in self.variants:
            result = variant.call(args, {})
            if result is not MISS:
                return result  # type: ignore[no-any-return]
        lengths = itertools.count(_FIRST_EXAMPLE_LENGTH)  # equal ones would be tied together
        examples = [np.zeros(next(lengths), x.dtype) if type(x) is np.ndarray else x for x in args]
        compiled = compile_variant(_unchecked, tuple(examples), {}, _AllVaried())
        assert compiled is not None
        self.variants.append(compiled)
        return compiled.first_call(args, {})  # type: ignore[no-any-return]

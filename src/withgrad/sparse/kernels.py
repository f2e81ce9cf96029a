"""Loops of the library's own, compiled once for arrays of every length.

A kernel's indices are not checked, so whoever calls it must have checked its arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from withgrad.runtime.compiled import MISS
from withgrad.runtime.variant import Variant, compile_variant
from withgrad.sparse import staged
from withgrad.sparse.hints import bounded, in_turn, unchecked, window

__all__ = ["Kernel", "bounded", "in_turn", "padded", "spare", "staged", "window"]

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


class _AllVaried(dict[str, set[int]]):
    """A history of calls in which every length and integer has varied."""

    def setdefault(self, name: str, default: Any = None) -> set[int]:
        return set(range(-8, 0))


def _entry(function: Callable[..., T], *args: object) -> T:
    return unchecked(function, *args)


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
        compiled = compile_variant(_entry, tuple(examples), {}, _AllVaried())
        assert compiled is not None
        self.variants.append(compiled)
        return compiled.first_call(args, {})  # type: ignore[no-any-return]

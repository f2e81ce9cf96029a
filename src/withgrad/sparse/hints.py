"""Plain functions to which compiled code gives a meaning of its own, in `staged.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from withgrad.ops.core import Array

T = TypeVar("T")


def unchecked(function: Callable[..., T], *args: object) -> T:
    """Calls a function that promises to index only within bounds, and never from the end."""
    return function(*args)


def window(x: np.ndarray, start: int, *shape: int) -> np.ndarray:
    """The C-ordered view of this shape that begins at `x[start]`, which is promised to fit."""
    return x[start : start + math.prod(shape)].reshape(shape)


def bounded(count: int) -> int:
    """A count that is promised not to be negative."""
    return count


def in_turn(start: int, stop: int) -> Iterator[int]:
    """A range whose steps are never run side by side, being too few or too scattered to gain."""
    while start < stop:
        yield start
        start += 1


def may_have_derivative(x: Array) -> bool:
    """Each mode has its own answer."""
    return True


def as_constants(values: Array) -> Array:
    """Call with what is taken from an array that was said to have no derivative."""
    return values


def needs_each_entry() -> bool:
    """Whether the pattern of a derivative is to be read from the program."""
    return False

"""The record of what tracked code computed. Values in it never change."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from withgrad.errors import Location, user_location

_clock = itertools.count()


class Level:
    """One `with gradient` block."""

    __slots__ = ("escaped", "open", "superseded")

    def __init__(self) -> None:
        self.open = True
        self.escaped = False  # a plain number has been taken from something it tracked
        self.superseded = False  # something it tracked has become the input of a later block


class Event(NamedTuple):
    """One value made by the forward or the backward pass."""

    phase: str
    operation: str
    result: Any
    operands: tuple[Any, ...]
    location: Location


observers: ContextVar[tuple[Callable[[Event], None], ...]] = ContextVar("observers", default=())


class Node:
    """A value and how it was made. `operands` holds nodes and constants."""

    __slots__ = ("detail", "levels", "location", "op", "operands", "serial", "value")

    def __init__(self, op: Any, value: Any, operands: tuple[Any, ...], detail: Any = None) -> None:
        self.op = op
        self.value = value
        self.operands = operands
        self.detail = detail
        self.serial = next(_clock)
        levels: frozenset[Level] = NO_LEVELS
        for operand in operands:
            if type(operand) is Node and operand.levels is not levels:
                levels = levels | operand.levels if levels else operand.levels
        self.levels = levels
        self.location: Location | None = None
        if observers.get():
            self.location = user_location()
            self.report("forward", value, tuple(plain(operand) for operand in operands))

    def report(self, phase: str, result: Any, operands: tuple[Any, ...]) -> None:
        name = getattr(self.op, "name", self.op)
        event = Event(phase, name, result, operands, self.location or user_location())
        for observer in observers.get():
            observer(event)

    @property
    def is_open(self) -> bool:
        return any(level.open for level in self.levels)


NO_LEVELS: frozenset[Level] = frozenset()

# The kinds of node that are not operations from the table.
INPUT, VIEW, GATHER, STORE, ACCUMULATE, PICK = "input", "view", "index", "assign", "add.at", "pick"


def plain(operand: Any) -> Any:
    return operand.value if type(operand) is Node else operand


class Window(NamedTuple):
    """A view, as NumPy made it, of a dense array called its anchor."""

    view: np.ndarray
    anchor: np.ndarray

    def onto(self, memory: np.ndarray) -> np.ndarray:
        """The same view of another array that is laid out like the anchor."""
        view, anchor = self
        if memory is anchor:
            return view
        if view.size == 0:
            return np.empty(view.shape, memory.dtype)
        offset = view.__array_interface__["data"][0] - anchor.__array_interface__["data"][0]
        return np.ndarray(view.shape, view.dtype, memory.ravel("K"), offset, view.strides)

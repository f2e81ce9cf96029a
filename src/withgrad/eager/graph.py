"""The record of what tracked code computed. Values in it never change."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from withgrad.errors import Location, RefusalLog, user_location
from withgrad.ops.core import Array

clock = itertools.count()
_IS_OPEN = operator.attrgetter("open")
# glibc keeps free memory up to twice the largest block that has been freed. Without this one, it
# gives each graph back to the system, and faulting those pages in again doubles the next call.
np.empty(2**24, np.uint8)


class Level:
    """One `with gradient` block.

    Once it is closed, plain numbers can leave it and come back looking like constants. The times
    of the first departures, on `clock`, tell which later results to distrust.

    A level of forward mode has `push`, which gives each new node its tangent.
    """

    __slots__ = (
        *("answered", "escaped", "open", "push", "refusals", "serial", "superseded", "swept"),
        *("outer", "ties"),
    )

    def __init__(self, push: Callable[[Level, Node], None] | None = None) -> None:
        self.open = True
        self.push = push
        self.outer = _innermost_open()
        self.serial = next(clock)
        self.refusals = RefusalLog.opened()
        self.ties: Any = None  # a `ties.log.Log`, once there is something to note
        self.swept = False  # a backward pass has reached its inputs
        self.answered: int | None = None  # it gave a plain gradient
        self.escaped: int | None = None  # something it tracked was converted
        self.superseded = False  # something it tracked has become the input of a later block

    def note_escape(self) -> None:
        if self.escaped is None:
            self.escaped = next(clock)


forward_levels: list[Level] = []  # those that are open, in any thread, oldest first
newest_level: ContextVar[Level | None] = ContextVar("newest_level", default=None)


def _innermost_open() -> Level | None:
    level = newest_level.get()
    while level is not None and not level.open:
        level = level.outer
    return level


def open_levels() -> int:
    level, count = _innermost_open(), 0
    while level is not None:
        count, level = count + level.open, level.outer
    return count


Tangents = dict[int, Array]  # by direction; one that is missing is zero
Carried = Tangents | TypeError  # or why there are none


class Event(NamedTuple):
    """One value made by the forward or the backward pass."""

    phase: str
    operation: str
    result: Any
    operands: tuple[Any, ...]
    location: Location


observers: ContextVar[tuple[Callable[[Event], None], ...]] = ContextVar("observers", default=())
# Told of each operation on tracked values, even one with no derivative: (name, operands, result).
Watcher = Callable[[str, tuple[Any, ...], Any], None]
watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class Node:
    """A value and how it was made. `operands` holds nodes and constants."""

    __slots__ = ("detail", "levels", "location", "op", "operands", "serial", "tangents", "value")
    tangents: dict[Level, Carried]  # set in forward mode only

    def __init__(self, op: Any, value: Any, operands: tuple[Any, ...], detail: Any = None) -> None:
        self.op = op
        self.value = value
        self.operands = operands
        self.detail = detail
        self.serial = next(clock)
        levels: frozenset[Level] = NO_LEVELS
        for operand in operands:
            if type(operand) is Node and operand.levels is not levels:
                levels = _union(levels, operand.levels) if levels else operand.levels
        self.levels: frozenset[Level] = levels
        self.location: Location | None = None
        if observers.get():
            self.location = user_location()
            self.report("forward", value, tuple(plain(operand) for operand in operands))
        if forward_levels and levels:
            self._push()

    def _push(self) -> None:
        for level in tuple(forward_levels):
            if level in self.levels:
                level.push(level, self)  # type: ignore[misc]
        # No sweep will come this way, though a watcher may look at how a value was made.
        if all([level.push for level in self.levels]) and watcher.get() is None:
            self.operands = ()

    def carry(self, level: Level, tangent: Carried) -> None:
        self.tangents = {**getattr(self, "tangents", {}), level: tangent}

    def carried(self, level: Level) -> Carried:
        return self.tangents.get(level, {}) if hasattr(self, "tangents") else {}

    def report(self, phase: str, result: Any, operands: tuple[Any, ...]) -> None:
        name = getattr(self.op, "name", self.op)
        event = Event(phase, name, result, operands, self.location or user_location())
        for observer in observers.get():
            observer(event)

    @property
    def is_open(self) -> bool:
        return any(map(_IS_OPEN, self.levels))


def _union(a: frozenset[Level], b: frozenset[Level]) -> frozenset[Level]:
    return a if b <= a else b if a <= b else a | b


NO_LEVELS: frozenset[Level] = frozenset()

# The kinds of node that are not operations from the table.
INPUT, VIEW, GATHER, STORE, ACCUMULATE, PICK = "input", "view", "index", "assign", "add.at", "pick"


def plain(operand: Any) -> Any:
    return operand.value if type(operand) is Node else operand


def owner_of(array: np.ndarray) -> np.ndarray:
    base: Any = array.base
    while base is not None:  # `as_strided` puts an object that is no array into the chain
        if isinstance(base, np.ndarray):
            array = base
        base = getattr(base, "base", None)
    return array


class Window:
    """A view, as NumPy made it, of a dense array called its anchor."""

    def __init__(self, view: np.ndarray, anchor: np.ndarray) -> None:
        self.view = view
        self.anchor = anchor

    @functools.cached_property
    def offset(self) -> int:
        start, origin = (a.__array_interface__["data"][0] for a in (self.view, self.anchor))
        return int(start - origin)

    @functools.cached_property
    def overlaps(self) -> bool:
        """Whether the view may show an element twice, as broadcasts and sliding windows do."""
        reach = 0
        for step, extent in sorted(zip(map(abs, self.view.strides), self.view.shape)):
            if extent > 1 and step <= reach:
                return self.view.size > 0
            reach += step * (extent - 1)
        return False

    def onto(self, memory: np.ndarray) -> np.ndarray:
        """The same view of another array that is laid out like the anchor."""
        view = self.view
        if view is self.anchor:
            return memory
        if view.size == 0:
            return memory.ravel("K")[:0].reshape(view.shape)
        return np.ndarray(view.shape, view.dtype, memory.ravel("K"), self.offset, view.strides)

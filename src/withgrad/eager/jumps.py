"""Watches uncompiled code for jumps and kinks in what is computed from tracked values."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from withgrad.derivatives import gradient, value_of
from withgrad.eager.calls import call
from withgrad.eager.graph import GATHER, INPUT, STORE, VIEW, Level, Node, Watcher, clock, watcher
from withgrad.eager.ties.log import deaf_until
from withgrad.eager.tracked import Tracked, operand_of
from withgrad.errors import is_internal
from withgrad.library.continuity import (
    COMPARISONS,
    NO_DERIVATIVE,
    ORDERING,
    Call,
    as_user,
    deciding,
    in_range,
    judge,
)
from withgrad.ops.continuity import JUMP, KINK, SMOOTH, Continuity
from withgrad.ops.core import Array
from withgrad.ops.ranges import NEGATIVE, ONE_OF, POSITIVE, SUM_OF, Ranges, Term

T = TypeVar("T")
_CHANGES_SIGN = COMPARISONS | {"add", "subtract", "maximum", "minimum", "log", "sin", "cos"}
_MOVES = dict.fromkeys((GATHER, VIEW, STORE, INPUT, "cast", "broadcast", "stack", "join"), ONE_OF)
_ORDERINGS = (max, min, sorted)


class Break(NamedTuple):
    """A running operation that may not be smooth."""

    operation: str
    operands: tuple[Array, ...]
    result: Array
    continuity: Continuity


def _calls(frame: FrameType | None) -> Iterator[Call]:
    while frame is not None and is_internal(frame.f_code.co_filename):
        module, name = frame.f_globals["__name__"], frame.f_code.co_qualname
        if name == as_user.__name__:
            return
        if not module.startswith(("withgrad.eager", "withgrad.ops")):
            variables = functools.partial(getattr, frame, "f_locals")
            yield Call(module, name.partition(".<locals>")[0], variables)
        elif "function" in frame.f_code.co_freevars:
            if any(frame.f_locals["function"] is builtin for builtin in _ORDERINGS):
                yield Call(ORDERING, "", frame.f_locals["kwargs"].copy)
        frame = frame.f_back


@functools.lru_cache(maxsize=1024)
def _has_handler(code: CodeType) -> bool:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")


def _is_in_try() -> bool:
    """Whether one of the user's running functions, from `as_user` inwards, has a `try`."""
    frame: FrameType | None = sys._getframe(1)
    found = False
    while frame is not None and frame.f_code.co_name != as_user.__name__:
        code, frame = frame.f_code, frame.f_back
        found = found or (not is_internal(code.co_filename) and _has_handler(code))
    return found and frame is not None


def _place() -> Hashable:
    """Where a watcher was called from: the user's calls, and the library's inside them."""
    frame: FrameType | None = sys._getframe(1)
    stops, in_users = [], False
    while frame is not None and frame.f_code.co_name != as_user.__name__:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("withgrad.eager"):
            if in_users and module.startswith("withgrad.prob"):
                break
            in_users = in_users or not is_internal(frame.f_code.co_filename)
            stops.append((id(frame.f_code), frame.f_lasti))
        frame = frame.f_back
    return tuple(stops)


def _open_levels(operands: Sequence[Array]) -> set[Level]:
    tracked = [x.read() for x in operands if isinstance(x, Tracked)]
    return {level for node in tracked for level in node.levels if level.open}


@contextmanager
def _watched_by(watch: Watcher) -> Iterator[None]:
    token = watcher.set(watch)
    try:
        yield
    finally:
        watcher.reset(token)


def unwatched() -> AbstractContextManager[None]:
    return _watched_by(lambda operation, operands, result: None)


def watching(notice: Callable[[Break], None], alone: bool = False) -> AbstractContextManager[None]:
    """Reports what may break a derivative. Outer watchers see it too, unless `alone`."""
    outer = None if alone else watcher.get()

    def watch(operation: str, operands: tuple[Array, ...], result: Array) -> None:
        name = NO_DERIVATIVE if operation == "index" else operation
        if operation == "cast" and result.dtype.kind != "f":
            name = "trunc"
        if any([isinstance(x, Tracked) for x in deciding(name, operands)]):
            found = judge(name, _calls(sys._getframe(1)), _is_in_try)
            if found is KINK and name in COMPARISONS and np.isnan(_difference(operands)).any():
                found = JUMP  # Python's `max` and `min` pass over a NaN
            if found and _open_levels(deciding(name, operands)):
                notice(Break(name, operands, result, found))
        if outer is not None:
            outer(operation, operands, result)

    return _watched_by(watch)


def _difference(operands: Sequence[Array]) -> Array:
    return np.subtract(*value_of(operands), dtype=np.float64)


def _key(operand: Any) -> Hashable:
    """Only single numbers count as known, as in compiled code, which should choose alike."""
    if type(operand) is Node:
        return operand
    return float(np.ravel(operand)[0]) if np.size(operand) == 1 else None


def _ranges(level: Level | None) -> Ranges:
    """The ranges of values as the inputs of one block vary, or else all tracked values."""

    def describe(node: Hashable) -> Term:
        if type(node) is not Node:
            return Term("", (), level is None)
        name = getattr(node.op, "name", node.op)
        name = "" if getattr(node.op, "is_custom", False) else _MOVES.get(name, name)
        varies = level is None or level in node.levels
        if not node.operands:
            is_signed = node.op is INPUT and not varies and np.ndim(node.value) == 0 and node.value
            name = "" if not is_signed else POSITIVE if node.value > 0 else NEGATIVE
        return Term(SUM_OF if name == "sum_over" else name, [*map(_key, node.operands)], varies)

    return Ranges(describe)


def _given_ranges(event: Break, ranges: Ranges) -> Continuity:
    operands = [_key(operand_of(x)) for x in event.operands]
    return in_range(event.continuity, event.operation, operands, ranges)


def may_break(event: Break) -> bool:
    """False if the operands are sure to keep away from where it does, as `1 + exp(x)` does."""
    return _given_ranges(event, _ranges(None)) is not SMOOTH


@contextmanager
def closing_in() -> Iterator[None]:
    """A search for a jump steers onto ties, which are no special points of the open blocks."""
    token = deaf_until.set(next(clock))
    try:
        yield
    finally:
        deaf_until.reset(token)


class Intermediates(NamedTuple):
    results: list[np.ndarray]  # each that may change sign where no earlier one does, flattened
    least_divisor: float


def intermediates(function: Callable[[Array], object], z: float) -> Intermediates:
    """What `function([z])` computes from z on its way."""
    results, divisors = [np.array([z])], [np.inf]

    def watch(operation: str, operands: tuple[Array, ...], result: Array) -> None:
        if operation in _CHANGES_SIGN and block.level in _open_levels(operands):
            if operation in COMPARISONS or operation in ("maximum", "minimum"):
                result = _difference(operands)
            results.append(np.ravel(result).copy())
        elif operation == "divide" and block.level in _open_levels(operands[1:]):
            divisors.append(np.min(np.abs(value_of(operands[1]))))

    block = gradient(np.array([z]))
    with closing_in(), block as tracked, _watched_by(watch):
        call(function, tracked)
    return Intermediates(results, min(divisors))


class _TooRough(BaseException):
    """Ends a run early. It is no `Exception`, so that nothing on the way can swallow it."""


def _survey(trial: Callable[[Array], object]) -> dict[Hashable, Continuity]:
    """For each place that trial runs reach, the worst that the tag and a parameter decide there."""
    places: dict[Hashable, Continuity] = {}

    def notice(event: Break) -> None:
        levels, place = _open_levels(deciding(event.operation, event.operands)), _place()
        found = _given_ranges(event, ranges) if block.level in levels and levels - own else SMOOTH
        places[place] = max(found, places.get(place, SMOOTH))

    block = gradient(0.0)
    with block as tag, watching(notice, alone=True):
        own, ranges = {block.level}, _ranges(block.level)
        trial(tag)
    return places


def run_if_continuous(
    run: Callable[[], T], trial: Callable[[Array], object], allowed: Continuity = KINK
) -> tuple[T | None, Continuity]:
    """`run()`, and the worst break in it whose place depends on both a parameter and a variable.

    If that is worse than `allowed`, the result is None. `trial(tag)` does a little of the same
    work, with `tag`, which is zero, added to the variables.
    """
    places: dict[Hashable, Continuity] | None = None
    worst = SMOOTH

    def notice(event: Break) -> None:
        nonlocal places, worst
        if event.continuity > worst:
            if places is None:
                places = _survey(trial)
                worst = max([worst, *places.values()])
            if event.continuity > worst and _place() not in places:
                worst = max(worst, _given_ranges(event, _ranges(None)))
            if worst > allowed:
                raise _TooRough

    try:
        with watching(notice):
            return run(), worst
    except _TooRough:
        return None, worst

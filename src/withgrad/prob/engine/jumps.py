"""Notices when a derivative would pass through a jump or a kink.

Differentiating samples is right only if what is computed from them is continuous. The engine
sees every comparison and rounding of a tracked value, so this is observed rather than guessed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from withgrad import gradient, value_of
from withgrad.eager.graph import Level, Watcher, watcher
from withgrad.eager.tracked import Tracked
from withgrad.errors import is_internal
from withgrad.ir.algebra import COMPARISONS
from withgrad.prob.engine.calling import as_user

JUMP, KINK = "jump", "kink"
QUOTIENTS = frozenset({"floor_divide", "remainder", "fmod"})
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})
_SWITCHES = "sign signbit heaviside copysign index logical_not logical_and logical_or logical_xor"
STEPS = COMPARISONS | QUOTIENTS | ROUNDINGS | frozenset(_SWITCHES.split())
CORNERS = frozenset({"maximum", "minimum", "fmax", "fmin", "absolute", "fabs"})
_CHANGES_SIGN = COMPARISONS | {"add", "subtract", "maximum", "minimum", "log", "sin", "cos"}

# The library compares in many functions that are smooth all the same. These are not.
_JUMPING_FUNCTIONS = frozenset(
    "argmax argmin nanargmax nanargmin argsort lexsort argpartition searchsorted digitize "
    "histogram round fix floor ceil trunc divmod modf fmod remainder copysign isclose allclose "
    "count_nonzero nonzero any all".split()
)
_KINKED_FUNCTIONS = frozenset("max min amax amin clip interp sort sorted median quantile".split())
_DENSITIES_WITH_AN_EDGE = {"uniform", "expon", "halfnorm", "halfcauchy", "pareto", "truncnorm"}

Call = tuple[str, Mapping[str, Any]]  # a running function's name and variables


def classify(operation: str, library_calls: Iterable[Call]) -> str | None:
    """What a step or corner amounts to, given the library calls between it and the user's code."""
    calls = [(name.strip("_"), variables) for name, variables in library_calls]
    if not calls:
        return JUMP if operation in STEPS else KINK
    for name, variables in reversed(calls):
        if variables.get("key") is not None:
            return JUMP
        if name in _KINKED_FUNCTIONS:
            return KINK
        if name in _JUMPING_FUNCTIONS:
            return JUMP
        if name == "pdf" and getattr(variables["self"], "name", "") in _DENSITIES_WITH_AN_EDGE:
            return JUMP
    return JUMP if operation in ROUNDINGS else None


def margin(operation: str, operands: tuple[Any, ...]) -> Any:
    """The quantity whose passing a fixed level makes a step jump."""
    if operation in COMPARISONS:
        return operands[0] - operands[1]
    if operation in QUOTIENTS:
        return operands[0] / operands[1]
    return operands[operation == "copysign"]


def running_operation(operation: str) -> tuple[str | None, Any]:
    """Called by a watcher: whether this is a jump or a kink, and where in the user's code."""
    frame: Any = sys._getframe(1)
    calls: list[Call] = []
    while frame.f_globals["__name__"].startswith("withgrad.prob"):  # the watchers themselves
        frame = frame.f_back
    while frame.f_back is not None and is_internal(frame.f_code.co_filename):
        module, name = frame.f_globals["__name__"], frame.f_code.co_name
        if module.startswith("withgrad.prob"):
            if name == as_user.__name__:
                break
            return None, None
        if module.startswith("withgrad.library"):
            calls.append((name, frame.f_locals))
        elif frame.f_locals.get("function") in (max, min, sorted):
            calls.append((frame.f_locals["function"].__name__, frame.f_locals["kwargs"]))
        frame = frame.f_back
    return classify(operation, calls), (frame.f_code, frame.f_lasti)


def open_levels(operands: tuple[Any, ...]) -> set[Level]:
    tracked = [x.read() for x in operands if isinstance(x, Tracked)]
    return {level for node in tracked for level in node.levels if level.open}


@contextmanager
def _watched_by(watch: Watcher) -> Iterator[None]:
    token = watcher.set(watch)
    try:
        yield
    finally:
        watcher.reset(token)


def watching(notice: Watcher, alone: bool = False) -> AbstractContextManager[None]:
    """Reports steps and corners of tracked values; to outer watchers too, unless `alone`."""
    outer = None if alone else watcher.get()

    def watch(operation: str, operands: tuple[Any, ...], result: Any) -> None:
        if operation == "cast" and result.dtype.kind != "f":
            operation = "trunc"
        if (operation in STEPS or operation in CORNERS) and open_levels(operands):
            notice(operation, operands, result)
            if outer is not None:
                outer(operation, operands, result)

    return _watched_by(watch)


class Intermediates(NamedTuple):
    results: list[Any]  # each that may change sign where no earlier one does, flattened
    least_divisor: float


def intermediates(function: Callable[[Any], Any], z: float) -> Intermediates:
    """What `function([z])` computes from z on its way."""
    results, divisors = [np.array([z])], [np.inf]

    def watch(operation: str, operands: tuple[Any, ...], result: Any) -> None:
        if operation in _CHANGES_SIGN and block.level in open_levels(operands):
            if operation in COMPARISONS or operation in CORNERS:
                result = np.subtract(*value_of(operands), dtype=np.float64)
            results.append(np.ravel(result).copy())
        elif operation == "divide" and block.level in open_levels(operands[1:]):
            divisors.append(np.min(np.abs(value_of(operands[1]))))

    block = gradient(np.array([z]))
    with block as tracked, _watched_by(watch):
        function(tracked)
    return Intermediates(results, min(divisors))


class _Biased(BaseException):
    """Ends a run early. It is no `Exception`, so that nothing on the way can swallow it."""


def _harmless_places(probe: Callable[[Any], Any]) -> set[Any]:
    """The places where trial paths branch on a parameter, but never on a continuous draw."""
    seen: set[Any] = set()
    random: set[Any] = set()

    def notice(operation: str, operands: tuple[Any, ...], result: Any) -> None:
        levels, place = open_levels(operands), running_operation(operation)[1]
        seen.add(place)
        if block.level in levels and len(levels) > 1:
            random.add(place)

    block = gradient(0.0)
    with block as tag, watching(notice, alone=True):
        probe(tag)
    return seen - random


def unless_it_jumps(run: Callable[[], Any], probe: Callable[[Any], Any]) -> tuple[Any, bool]:
    """`run()`, or None if it jumps where a parameter and a draw decide; and whether it has a kink.

    `probe(tag)` runs trial paths with `tag` added to their continuous draws.
    """
    harmless: list[set[Any]] = []
    kinks = []

    def notice(operation: str, operands: tuple[Any, ...], result: Any) -> None:
        kind, place = running_operation(operation)
        if kind is not None:
            if not harmless:
                harmless.append(_harmless_places(probe))
            if place not in harmless[0]:
                if kind == JUMP:
                    raise _Biased
                kinks.append(place)

    try:
        with watching(notice):
            return run(), bool(kinks)
    except _Biased:
        return None, False

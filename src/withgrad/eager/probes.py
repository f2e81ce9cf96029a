"""A solver's questions about tracked values: see `ops.probes`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar, cast

import numpy as np

from withgrad.eager import forward
from withgrad.eager.calls import call, replace
from withgrad.eager.graph import INPUT, Level, Node, open_levels, watcher
from withgrad.eager.tangents import Tangents, pushed
from withgrad.eager.tracked import Tracked, lift, private_copy
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop

T = TypeVar("T")
_DRIFTING: Level = object.__new__(Level)  # under which nodes remember their rates
_DRIFTING.open = False
_unwatched = ContextVar("unwatched", default=0)
_FEWEST_ORDERS = 2  # since one block can give a derivative of its own gradient


def varies(x: Array) -> bool:
    return isinstance(lift(x), Tracked)


def rate(x: Array) -> Array:
    x = lift(x)
    if not isinstance(x, Tracked):
        return probes.rate(x)
    end = x.read()
    found, pending = {end}, [end]
    while pending:
        for operand in pending.pop().operands:
            if type(operand) is Node and operand not in found and not _is_known(operand):
                found.add(operand)
                pending.append(operand)
    with np.errstate(all="ignore"), forward.apart(-np.inf):
        for node in sorted(found, key=operator.attrgetter("serial")):
            if not _is_known(node):
                node.carry(_DRIFTING, _rate_of(node))
    return np.array(_known_rate(end).get(0, np.zeros_like(end.value)))[()]


def _is_known(node: Node) -> bool:
    return _DRIFTING in getattr(node, "tangents", ())


def _known_rate(node: Node) -> Tangents:
    return cast(Tangents, node.carried(_DRIFTING))  # never an error, since `_rate_of` gives none


def _rate_of(node: Node) -> Tangents:
    given = [_known_rate(x) if type(x) is Node else {} for x in node.operands]
    if any(given):
        try:
            return pushed(node, given, False)
        except TypeError:  # it has no derivative, which the real sweep will report
            return {}
    if node.op is INPUT and node.detail.open and node.detail.push is None:
        numbers = node.serial - node.detail.serial + np.arange(np.size(node.value))
        return {0: probes.drift(node.value, numbers.reshape(np.shape(node.value)))}
    # Forward mode keeps no record, but it has a direction of its own.
    tangents = forward.carried_by(node).values() if not node.operands else ()
    return {0: sum(tangents)} if tangents else {}


def switched(function: Callable[[Array], T], x: Array) -> tuple[T, Array, Array]:
    events: list[tuple[str, tuple[Array, ...]]] = []
    choices: list[tuple[Array, Array]] = []
    outer, outer_listener, depth = watcher.get(), probes.listener.get(), _unwatched.get()

    def listen(outcome: Array, grounds: Array) -> None:
        if _unwatched.get() == depth and varies(grounds):
            choices.append(probes.margin_of_choice(stop(outcome), rate(grounds)))
        if outer_listener is not None:
            outer_listener(outcome, grounds)

    def watch(operation: str, operands: tuple[Array, ...], result: Array) -> None:
        name = "trunc" if operation == "cast" and result.dtype.kind in "iu" else operation
        if _unwatched.get() == depth and probes.is_switch(name, _FEWEST_ORDERS):
            events.append((name, tuple(map(private_copy, operands))))
        if operation == "index" and np.issubdtype(getattr(result, "dtype", float), np.integer):
            for operand in operands:
                listen(result, operand)
        if outer is not None:
            outer(operation, operands, result)

    tokens = watcher.set(watch), probes.listener.set(listen)
    try:
        result = call(function, x)
    finally:
        watcher.reset(tokens[0])
        probes.listener.reset(tokens[1])
    sides = nearness = 0.0
    for number, (side, near) in enumerate(choices):
        sides, nearness = sides + math.log(number + 2) * side, max(nearness, near)
    for number, (operation, operands) in enumerate(events):
        with np.errstate(all="ignore"):
            side, gap = probes.margin(operation, *operands)
            sides += math.sqrt(number + 2) * np.sum(np.where(np.isfinite(side), side, 0.0))
            nearness = np.fmax.reduce(np.ravel(np.abs(rate(gap) / stop(gap))), initial=nearness)
    return result, sides, nearness


def sounded(function: Callable[[Array], T], x: Array, in_rate: bool) -> tuple[T, Array]:
    events: list[tuple[str, tuple[Array, ...]]] = []
    outer, depth = watcher.get(), _unwatched.get()

    def note(operation: str, *operands: Array) -> None:
        if _unwatched.get() == depth and operation in probes.SINGULAR:
            given = operands[1:] if operation == "divide" else operands
            if any(map(varies, given)):
                events.append((operation, tuple(map(private_copy if in_rate else stop, operands))))

    def watch(operation: str, operands: tuple[Array, ...], result: Array) -> None:
        note(operation, *operands)
        if outer is not None:
            outer(operation, operands, result)

    tokens = watcher.set(watch), probes.cuts.set(functools.partial(note, "arctan2"))
    try:
        result = call(function, x)
    finally:
        watcher.reset(tokens[0])
        probes.cuts.reset(tokens[1])
    total = np.float64(0)
    with np.errstate(all="ignore"):
        for operation, operands in events:
            divisor = probes.divisor(operation, *operands)
            terms = rate(divisor) / stop(divisor) if in_rate else np.log(np.abs(divisor))
            total += np.sum(terms, where=np.isfinite(terms))
    return result, total


def constant(function: Callable[[Array], Array], x: Array) -> Array:
    return stop(call(function, x))


def unwatched(solve: Callable[[], T]) -> T:
    token = _unwatched.set(_unwatched.get() + 1)
    try:
        return call(solve)  # type: ignore[no-any-return]
    finally:
        _unwatched.reset(token)


def orders() -> int:
    return max(open_levels(), _FEWEST_ORDERS)


replace(probes.arity, probes.arity)
for _function in (varies, rate, switched, sounded, constant, unwatched, orders):
    replace(getattr(probes, _function.__name__), _function)

"""Forward mode: while a function runs, with no record kept, or as a sweep over a record."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NoReturn, TypeVar

import numpy as np

from withgrad.eager import blocks
from withgrad.eager.backward import ancestors
from withgrad.eager.graph import (
    STORE,
    Carried,
    Level,
    Node,
    Tangents,
    forward_levels,
    observers,
    watcher,
)
from withgrad.eager.promotion import write
from withgrad.eager.tangents import pushed
from withgrad.eager.ties.log import log_of, rehearsing
from withgrad.eager.tracked import Tracked, lift
from withgrad.errors import Refusal, probing
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise, undefined

T = TypeVar("T")
_COLUMNS_AT_ONCE = 32
_ZERO: Tangents = {}
# While a level's tangent is being computed, only older levels follow the arithmetic.
_horizon: ContextVar[float] = ContextVar("horizon", default=np.inf)


@contextmanager
def apart(horizon: float) -> Iterator[None]:
    """For making nodes that are no part of the user's function, whose refusals may not matter."""
    tokens = _horizon.set(horizon), watcher.set(None)
    try:
        with probing():
            yield
    finally:
        _horizon.reset(tokens[0])
        watcher.reset(tokens[1])


def open_block(leaves: list[Array], tangents: list[Array]) -> tuple[Level, list[Tracked]]:
    """A new level, and a copy of each leaf that moves along its tangent."""
    level, tracked = blocks.open_block(leaves, _push)
    if rehearsal := rehearsing.get():
        tangents = rehearsal.tangents(tangents)
    for leaf, tangent in zip(tracked, tangents):
        tangent = core.cast(blocks.settled(tangent), dtype=leaf.dtype)
        leaf.origin.carry(level, {0: blocks.in_form_of(leaf, tangent)})
    log_of(level).origins = [leaf.origin for leaf in tracked]
    forward_levels.append(level)
    return level, tracked


def close_block(level: Level) -> None:
    forward_levels.remove(level)
    blocks.close_block(level)


def _push(level: Level, node: Node) -> None:
    """Gives a new node its tangent. An error takes its place, and counts if it reaches a result."""
    if level.serial >= _horizon.get():
        return
    carried = [x.carried(level) if type(x) is Node else _ZERO for x in node.operands]
    if not any(carried):
        return
    given = [x for x in carried if isinstance(x, dict)]
    found: Carried | None = next((x for x in carried if isinstance(x, TypeError)), None)
    if found is None:
        recording = len(node.levels) > 1 and any(
            other.open and other.serial < level.serial for other in node.levels
        )
        is_simple = type(node.op) is Elementwise and undefined not in node.op.partials
        is_plain = not recording and (is_simple or type(node.op) is str)
        is_plain = is_plain and not any(isinstance(x.get(0), Tracked) for x in given)
        try:
            with np.errstate(all="ignore"), nullcontext() if is_plain else apart(level.serial):
                found = pushed(node, given, recording)
        except TypeError as error:
            found = error
        if observers.get() and type(found) is dict and 0 in found and type(node.value) is not tuple:
            sources = tuple([blocks.plain_value(x[0]) for x in given if x])
            node.report("forward", blocks.plain_value(found[0]), sources)
    node.carry(level, found)


def catch_up(output: Array) -> None:
    """A view gets its node only when it is read, and the node its tangent only inside the block."""
    if isinstance(output := lift(output), Tracked):
        output.read()


def tangents_of(outputs: list[Array], level: Level) -> list[Array]:
    """The derivatives of the results of a block that has ended."""
    return [_tangent_of(output, level) for output in outputs]


def _tangent_of(output: Array, level: Level) -> Array:
    output = lift(output)
    if not isinstance(output, Tracked):
        return np.zeros(np.shape(output))[() if core.is_scalar(output) else ...]
    node = output.read()
    found = node.carried(level)
    if isinstance(found, Exception):
        raise found
    for other in node.levels:
        if other.serial < level.serial and not other.open:
            other.note_escape()
    return blocks.settled(
        blocks.fresh(found.get(0), output.example if not output.weak else node.value)
    )


def open_tangents(x: Array) -> dict[Level, Array]:
    """The plain tangents that a value carries for the blocks that are open."""
    return carried_by(x.read()) if isinstance(x, Tracked) else {}


def carried_by(node: Node) -> dict[Level, Array]:
    carried = getattr(node, "tangents", {})
    return {
        level: blocks.plain_value(found[0])
        for level, found in carried.items()
        if level.open and type(found) is dict and found
    }


def columns(
    outputs: list[Array], inputs: list[Tracked], is_wanted: bool
) -> tuple[bool, list[Array]]:
    """A table for each output's Jacobian in all the inputs, and whether they have been filled.

    They are not if that is not wanted, or if some rule serves only reverse mode.
    """
    origins = blocks.origins_for(outputs, inputs)
    total = sum([origin.value.size for origin in origins])
    dtype = np.result_type(np.float16, *{origin.value.dtype for origin in origins})

    def new_tables() -> list[Array]:
        return [np.zeros((np.size(output), total), dtype) for output in outputs]

    tables = new_tables()
    if not is_wanted:
        return False, tables
    ends = [x.read() if isinstance(x, Tracked) else None for x in map(lift, outputs)]
    sweep = _Sweep([end for end in ends if end], origins)
    try:
        with np.errstate(all="ignore"), apart(_horizon.get()):
            for first in range(0, total, _COLUMNS_AT_ONCE):
                found = sweep.run(range(first, first + _COLUMNS_AT_ONCE))
                for table, end in zip(tables, ends):
                    for k, tangent in found.get(end, _ZERO).items():  # type: ignore[arg-type]
                        write(table, STORE, (slice(None), k), core.ravel(tangent))
    except TypeError:
        return False, new_tables()
    return True, tables


def if_quicker(over_reverse: Callable[[], T]) -> T | None:
    """Runs forward mode over a gradient if that beats reverse mode. Uncompiled, it does not."""
    return None


def _needs_compiling() -> NoReturn:
    raise Refusal(
        "a sparse derivative is compiled, so it cannot be taken while uncompiled code is tracking",
        "take it outside, or use wg.jacobian or wg.hessian",
    )


def compressed_columns(
    output: Array, inputs: list[Tracked], kind: type
) -> tuple[object, int, Array]:
    """Starts a sparse Jacobian: gives it, and the count and colours of the rows that it lacks."""
    _needs_compiling()


def add_compressed_row(request: object, colour: int, row: Array) -> None:
    _needs_compiling()


def decompressed(request: object) -> Array:
    _needs_compiling()


class _Sweep:
    def __init__(self, ends: Sequence[Node], origins: Sequence[Node]) -> None:
        self.origins = origins
        self.recording = any(end.is_open for end in ends)
        needed = ancestors(ends, frozenset([origin.detail for origin in origins]))
        self.order = sorted(needed, key=operator.attrgetter("serial"))
        uses = {x: node for node in self.order for x in node.operands if type(x) is Node}
        self.last_uses = uses | dict.fromkeys(ends)

    def seeds(self, directions: range) -> dict[Node, Tangents]:
        found: dict[Node, Tangents] = {}
        start = 0
        for origin in self.origins:
            value = origin.value
            for k in range(max(start, directions.start), min(start + value.size, directions.stop)):
                seed = np.zeros_like(value)
                seed.flat[k - start] = 1
                found.setdefault(origin, {})[k] = seed[()] if core.is_scalar(value) else seed
            start += value.size
        return found

    def run(self, directions: range) -> dict[Node, Tangents]:
        tangents, last_uses = self.seeds(directions), self.last_uses
        for node in self.order:
            given = [tangents.get(x, _ZERO) if type(x) is Node else _ZERO for x in node.operands]
            if any(given):
                found = pushed(node, given, self.recording)
                tangents[node] = tangents[node] | found if node in tangents else found
                for x in node.operands:
                    if type(x) is Node and last_uses[x] is node:
                        tangents.pop(x, None)
        return tangents

"""Cuts a long simulation into segments, so that its gradient's memory grows as the square root.

The forward pass saves the state at the start of each segment. The backward pass runs one segment
at a time again, with a tape for that segment alone.
"""

from __future__ import annotations

import functools
import math
import os

from withgrad.ir.builder import Builder
from withgrad.ir.effects import Summary, is_ordered
from withgrad.ir.integers import MAX_EXTENT, MAX_TRIPS
from withgrad.ir.nodes import (
    BOOL8,
    FLOAT,
    INT,
    Block,
    Loop,
    Node,
    Storage,
    Value,
    clone,
    is_constant,
    walk,
)
from withgrad.ir.operations import OPERATIONS, is_access, is_cheap, is_pure
from withgrad.passes.costs import guess, is_looked_up, trips
from withgrad.passes.dependence import Footprint
from withgrad.passes.derive.replay import is_only_seen

_SMALLEST_FIELD = 128  # elements of state worth compiling a loop twice for, if its size is unknown
_TAPED_START = 0.25  # of the budget, for a loop that may yet turn out to be long
_FEW_RUNS = 64
_HEAVY_OPERATION = 200  # light ones
_CACHED_TAPE = 2**21  # values
_LINEAR = ("add", "subtract", "negative")


def _tape_budget() -> float:
    """How many values a tape may take before its loop is checkpointed."""
    return float(os.environ.get("WITHGRAD_TAPE_BYTES", 2**28)) / 8


def _is_quick_to_repeat(loop: Node) -> bool:
    """Whether a step is plain arithmetic on a field, and so cheaper than a trip to main memory."""

    def work(block: Block) -> tuple[float, float]:
        """How many operations are cheap and in lanes, and how many are not."""
        light = heavy = 0.0
        for node in block:
            if node.op == "loop" and node.args and Footprint(node).obstacle is None:
                inner = work(node.body)
                light, heavy = light + trips(node) * inner[0], heavy + trips(node) * inner[1]
            elif node.body or node.orelse or node.op == "gemm":
                heavy += math.inf
            elif is_cheap(node) or (is_access(node) and not is_looked_up(*node.index)):
                light += 1
            else:
                heavy += 1
        return light, heavy

    light, heavy = work(loop.body)
    return light > _HEAVY_OPERATION * (heavy + len(loop.body))


def _taped_values(block: Block, active: set[Node]) -> float:
    """A rough count, for one run of a block."""
    total = 0.0
    for node in block:
        if node.body or node.orelse:
            repeats = trips(node) if node.op == "loop" else 1
            total += repeats * (
                _taped_values(node.body, active) + _taped_values(node.orelse, active)
            )
        elif node in active and is_pure(node) and node.op not in _LINEAR:
            total += (
                0.5 if sum(type(a) is Node for a in node.args) > 1 or len(node.args) == 1 else 0
            )
    return total


def add_checkpoints(block: Block, statements: Block, active: set[Node], runs: int = 1) -> bool:
    """Rewrites the loops that may need it, among some statements of a block. True if any did.

    The block `runs` so many times, and each run gets its share of the budget.
    """
    found = False
    for node in statements:
        if node.op == "if":
            for arm in node.body, node.orelse:
                found |= add_checkpoints(arm, list(arm), active, runs)
        elif node.op != "loop" or node.attr.reverse or node.attr.checkpointed:
            continue
        elif _is_short(node, runs) and add_checkpoints(
            node.body, list(node.body), active, runs * node.args[0]
        ):
            found = True
        elif runs > 1 and trips(node) <= _FEW_RUNS:
            continue
        elif segments := _if_long(node, active, _tape_budget() / runs):
            position = block.index(node)
            block[position : position + 1] = segments
            found = True
    return found


def _is_short(loop: Node, runs: int) -> bool:
    """Whether a loop has too few iterations to cut, so that a long one inside it should be."""
    count = loop.args[0] if loop.args else None
    return type(count) is int and 0 < count * runs <= _FEW_RUNS and bool(Footprint(loop).obstacle)


def _if_long(loop: Node, active: set[Node], budget: float) -> Block | None:
    summary = Summary(loop)
    state = sorted(summary.reads & summary.writes, key=lambda buffer: buffer.serial)
    draws = any(is_ordered(node) and not is_only_seen(node) for node in walk(loop.body))
    if not state or draws or any(buffer.attr.growable for buffer in state):
        return None
    size = sum(math.prod(map(guess, buffer.args)) for buffer in state)
    if size >= _SMALLEST_FIELD and _is_quick_to_repeat(loop):
        budget = min(budget, _CACHED_TAPE)
    per_step, extents = _taped_values(loop.body, active), [n for x in state for n in x.args]
    may_leave = loop.body[-1].op == "leave"
    is_known = bool(loop.args) and is_constant((*loop.args, *extents))
    is_long = per_step * trips(loop) > budget if is_known else size >= _SMALLEST_FIELD
    if may_leave:  # its count is only a limit
        is_long = is_long and size >= _SMALLEST_FIELD
    if not is_long or not 0 < size <= 16 * per_step or not Footprint(loop).obstacle:
        return None
    if any(node.op == "track" or OPERATIONS[node.op].keeps(node) for node in walk(loop.body)):
        return None
    b = Builder(hoists=False)
    b.location = loop.location
    elements = functools.reduce(b.add, [b.product(buffer.args) for buffer in state])
    # How many steps fit the budget. It is decided at run time where lengths are open.
    steps = b.apply("divide", budget * size / per_step, b.convert(elements, FLOAT))
    if may_leave:
        _in_growing_segments(b, loop, b.multiply(steps, _TAPED_START))
    else:
        _in_even_segments(b, loop, steps)
    return b.scopes[0].block


def _run(b: Builder, loop: Node, first: Value, count: Value, left: Node | None = None) -> None:
    """Some of a loop's iterations. `left` is a cell that learns whether they ended it."""
    with b.loop(count, loop.attr) as k:
        index = b.add(first, k)
        k.body += clone(loop.body, {loop: index})
        if left is not None:
            leave = k.body.pop()
            b.store(left, (), leave.args[0])
            k.body.append(leave)


def _in_even_segments(b: Builder, loop: Node, affordable: Value) -> None:
    count = b.trips(loop)
    steps: Value = b.convert(count, FLOAT)
    length = b.assume(b.add(b.convert(b.apply("sqrt", steps), INT), 1), 1, 2**29)
    segments = b.apply("floor_divide", count, length)
    # A short run is all in the last, plain part.
    segments = b.apply("where", b.apply("greater", steps, affordable), segments, 0)
    segments = b.assume(segments, 0, 2**29)
    with b.loop(segments, Loop(source=True, checkpointed=True)) as segment:
        _run(b, loop, b.multiply(segment, length), length)
    done = b.multiply(segments, length)
    _run(b, loop, done, b.subtract(count, done))


def _in_growing_segments(b: Builder, loop: Node, taped: Value) -> None:
    """After a plain start, segments of 1, 3, 5, ... steps: s of them make s * s, however many."""
    count = b.trips(loop) if loop.args else MAX_TRIPS
    start = b.convert(b.apply("minimum", taped, float(MAX_EXTENT)), INT)
    start = b.apply("minimum", b.assume(start, 0, MAX_EXTENT), count)
    left = b.alloc((), Storage(BOOL8, zeroed=True))
    _run(b, loop, 0, start, left)
    is_over = b.apply("bitwise_or", b.load(left), b.apply("equal", start, count))
    with b.loop(b.apply("where", is_over, 0, 2**27), Loop(source=True, checkpointed=True)) as s:
        first = b.add(start, b.multiply(s, s))
        length = b.apply("minimum", b.add(b.multiply(s, 2), 1), b.subtract(count, first))
        left = b.alloc((), Storage(BOOL8, zeroed=True))
        _run(b, loop, first, length, left)
        is_last = b.apply("equal", b.add(first, length), count)
        b.emit("leave", (b.apply("bitwise_or", b.load(left), is_last),))

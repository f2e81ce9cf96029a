"""Cuts a long simulation into segments, so that its gradient's memory grows as the square root.

The forward pass saves the state at the start of each segment. The backward pass runs one segment
at a time again, with a tape for that segment alone.
"""

from __future__ import annotations

import math
import os

from withgrad.ir.builder import Builder
from withgrad.ir.effects import Summary
from withgrad.ir.nodes import FLOAT, INT, Block, Loop, Node, Value, clone, walk
from withgrad.ir.operations import OPERATIONS, is_pure
from withgrad.passes.costs import guess, trips
from withgrad.passes.dependence import Footprint

_SMALLEST_FIELD = 128  # elements of state worth compiling a loop twice for, if its size is unknown
_LINEAR = ("add", "subtract", "negative")


def _tape_budget() -> float:
    """How many values a tape may take before its loop is checkpointed."""
    return float(os.environ.get("WITHGRAD_TAPE_BYTES", 2**28)) / 8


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


def add_checkpoints(block: Block, loops: Block, active: set[Node]) -> bool:
    """Rewrites, in `block`, those of the `loops` that may need it. True if there were any."""
    found = False
    for loop in loops:
        if loop.op != "loop" or not loop.args or loop.attr.reverse or loop.body[-1].op == "leave":
            continue
        if loop.attr.checkpointed:
            continue
        summary = Summary(loop)
        state = sorted(summary.reads & summary.writes, key=lambda buffer: buffer.serial)
        if not state or summary.ordered or any(buffer.attr.growable for buffer in state):
            continue
        size = sum(math.prod(map(guess, buffer.args)) for buffer in state)
        per_step = _taped_values(loop.body, active)
        is_known = all(
            type(n) is int for n in (*loop.args, *[n for buffer in state for n in buffer.args])
        )
        is_long = per_step * trips(loop) > _tape_budget() if is_known else size >= _SMALLEST_FIELD
        marks = any(
            node.op == "track" or OPERATIONS[node.op].keeps(node) for node in walk(loop.body)
        )
        if is_long and 0 < size <= 16 * per_step and not marks and Footprint(loop).obstacle:
            position = block.index(loop)
            block[position : position + 1] = _in_segments(loop, state, per_step / size, is_known)
            found = True
    return found


def _in_segments(loop: Node, state: list[Node], ratio: float, is_known: bool) -> Block:
    b = Builder(hoists=False)
    b.location, count = loop.location, b.trips(loop)
    steps: Value = b.convert(count, FLOAT)
    length = b.assume(b.add(b.convert(b.apply("sqrt", steps), INT), 1), 1, 2**29)
    segments = b.apply("floor_divide", count, length)
    if not is_known:  # decided at run time: a short run is all in the last, plain part
        size: Value = 0
        for buffer in state:
            size = b.add(size, b.product(buffer.args))
        values = b.multiply(b.multiply(steps, ratio), b.convert(size, FLOAT))
        segments = b.apply("where", b.apply("greater", values, _tape_budget()), segments, 0)
    segments = b.assume(segments, 0, 2**29)

    def run(first: Value, number: Value) -> None:
        with b.loop(number, loop.attr) as k:
            index = b.add(first, k)
            k.body += clone(loop.body, {loop: index})

    with b.loop(segments, Loop(source=True, checkpointed=True)) as segment:
        run(b.multiply(segment, length), length)
    done = b.multiply(segments, length)
    run(done, b.subtract(count, done))
    return b.scopes[0].block

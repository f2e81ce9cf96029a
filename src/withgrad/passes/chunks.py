"""Shares large independent loops between threads.

A loop is cut into chunks by its length alone, and the chunks' sums are added up in order, so the
result does not depend on how many threads there are.
"""

from __future__ import annotations

import math
from functools import partial

from withgrad.ir import integers
from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import Block, Loop, Node, Storage, Value, clone, walk
from withgrad.passes.costs import guess, step_cost
from withgrad.passes.dependence import Footprint

_THREADED_WORK = 400_000  # cycles; a sleeping thread takes nearly half as long to wake
_LIGHTEST_STEP = 8  # cycles; a lighter loop of unknown length is not worth compiling for threads
_MOST_CHUNKS = 64
_CYCLES_PER_PARTIAL_SUM = 200  # of work, to pay for clearing and adding up one element


def share_between_threads(block: Block, lanes: int, footprints: dict[Node, Footprint]) -> None:
    for position in reversed(range(len(block))):
        node = block[position]
        footprint = footprints.get(node)
        if footprint is not None and footprint.obstacle is None and _can_thread(node, footprint):
            step = step_cost(node, lanes)
            may_be_large = step * integers.span(node.args[0])[1] >= _THREADED_WORK
            if may_be_large and (type(node.args[0]) is int or step >= _LIGHTEST_STEP):
                block[position : position + 1] = _in_chunks(node, step, _reductions(footprint))
                continue
        if node.op == "if" or (node.op == "loop" and node.attr.lanes == 1):
            share_between_threads(node.body, lanes, footprints)
            share_between_threads(node.orelse, lanes, footprints)


def _can_thread(loop: Node, footprint: Footprint) -> bool:
    return not (
        (type(loop.args[0]) is int and loop.args[0] < 2 * loop.attr.lanes)
        or any(node.op == "call" for node in walk(loop.body))
        or any(buffer.attr.growable for buffer in _reductions(footprint))
    )


def _reductions(footprint: Footprint) -> dict[Node, str]:
    """The buffers that several iterations may reach, and how they combine into each."""
    uses = footprint.uses.items()
    return {buffer: min(use.kinds) for buffer, use in uses if use.is_reduction and not use.slices}


def _chunk_count(b: Builder, count: Value, step: float, reductions: dict[Node, str]) -> Value:
    sums = sum(math.prod(map(guess, buffer.args)) for buffer in reductions)
    shortest = math.ceil(max(_THREADED_WORK / 4, _CYCLES_PER_PARTIAL_SUM * sums) / step)
    several = b.apply("maximum", b.apply("floor_divide", count, shortest), 2)
    is_small = b.apply("less", count, math.ceil(_THREADED_WORK / step))
    return b.apply("where", is_small, 1, b.apply("minimum", several, _MOST_CHUNKS))


def _in_chunks(loop: Node, step: float, reductions: dict[Node, str]) -> Block:
    b = Builder(hoists=False)
    b.location, count = loop.location, b.trips(loop)
    chunks, lanes = _chunk_count(b, count, step, reductions), loop.attr.lanes
    size = b.multiply(b.ceiling(count, b.multiply(chunks, lanes)), lanes)

    def copy(source: Node, target: Node, row: Index, index: Index) -> None:
        b.store(target, (*row, *index), b.load(source, index))

    def add_up(total: Node, chunk: Node, index: Index) -> None:
        b.accumulate(total, index, b.load(partials[total], (chunk, *index)), reductions[total])

    partials = {
        total: b.alloc((chunks, *total.args), Storage(total.attr.dtype, role="partial sums"))
        for total in reductions
    }
    with b.loop(chunks, Loop(threaded=True)) as chunk:
        own = {}
        for total, op in reductions.items():
            own[total] = b.alloc(total.args, Storage(total.attr.dtype, zeroed=op == "add"))
            if op != "add":
                b.each(total.args, partial(copy, total, own[total], ()))
        start = b.multiply(chunk, size)
        with b.loop(b.apply("minimum", b.subtract(count, start), size), loop.attr) as offset:
            index = b.add(start, offset)
            offset.body += clone(loop.body, {**own, loop: index})
        for total in reductions:
            b.each(total.args, partial(copy, own[total], partials[total], (chunk,)))
    with b.loop(chunks) as chunk:
        for total in reductions:
            b.each(total.args, partial(add_up, total, chunk))
    return b.scopes[0].block

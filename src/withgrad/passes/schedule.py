"""Chooses which loops run in SIMD lanes and which are shared between threads."""

from __future__ import annotations

import math
from dataclasses import replace

from withgrad.ir import integers
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import INT, Block, Loop, Node, Storage, Value, walk
from withgrad.passes.costs import SIMD_FUNCTIONS, SimdCost, block_cost, guess, operation_cost, trips
from withgrad.passes.dependence import Footprint
from withgrad.passes.products import Product, can_batch
from withgrad.passes.row_copies import copy_rows

_ONE_STEP = 16  # a loop this short runs as a single vector
_THREADED_WORK = 1_000_000  # cycles; waking the threads costs about a sixth of this
_MOST_CHUNKS = 64


def schedule(program: Block, lanes: int) -> Block:
    """`lanes` is how many float64 values fit one of the processor's vector registers."""
    footprints = {node: Footprint(node) for node in walk(program) if node.op == "loop"}
    choices: dict[Node, int] = {}
    _choose_lanes(program, lanes, footprints, choices)
    _apply_lanes(program, footprints, choices, False)
    uses_blas = any(n.op == "gemm" and Product.of(n.args).needs_blas for n in walk(program))
    if not uses_blas:  # its threads spin between calls, and would fight ours
        _share_between_threads(program, lanes, footprints)
    return program


def _choose_lanes(
    block: Block, lanes: int, footprints: dict[Node, Footprint], choices: dict[Node, int]
) -> float:
    """The least cost of a block. `choices` gains each loop that beats what is inside it."""
    total = 0.0
    for node in block:
        if node.op == "if":
            total += 2 + sum(
                _choose_lanes(arm, lanes, footprints, choices) for arm in (node.body, node.orelse)
            )
        elif node.op == "loop" and footprints[node].obstacle is None and can_batch(node):
            choices[node] = 4 * lanes
        elif node.op == "loop":
            cost = trips(node) * (1 + _choose_lanes(node.body, lanes, footprints, choices))
            if footprints[node].obstacle is None:
                simd = SimdCost(node, lanes)
                if simd.total < cost:
                    cost, choices[node] = simd.total, _width(node, lanes, simd)
            total += cost
        else:
            total += operation_cost(node)
    return total


def _width(loop: Node, lanes: int, simd: SimdCost) -> int:
    """Several registers' worth of lanes hide latency and share the loads of uniform values."""
    count = trips(loop)
    ops = {node.op for node in simd.inner}
    if type(loop.args[0]) is int and count <= _ONE_STEP and len(simd.inner) <= 150:
        # LLVM splits a vector of odd length into scalars wherever it crosses a branch.
        return count if ops.isdisjoint(("if", "loop")) else 1 << count.bit_length() - 1
    if (
        "leave" in ops
        or count < 4 * lanes
        or len(simd.inner) > (400 if ops & SIMD_FUNCTIONS else 200)
    ):
        return lanes
    if "if" in ops and not ops & SIMD_FUNCTIONS:
        return lanes
    if simd.sums and len(simd.inner) <= 6 and "loop" not in ops:
        return 4 * lanes
    if "loop" in ops:
        return 4 * lanes if simd.step > 300 and count >= 16 * lanes else 2 * lanes
    return 2 * lanes if simd.sums or ops & SIMD_FUNCTIONS or len(simd.inner) < 12 else lanes


def _apply_lanes(
    block: Block, footprints: dict[Node, Footprint], choices: dict[Node, int], batched: bool
) -> None:
    for node in block:
        lanes = 1
        if node.op == "loop":
            lanes = 1 if batched else choices.get(node, 1)
            node.attr = replace(node.attr, lanes=lanes, obstacle=footprints[node].obstacle)
        for inner in (node.body, node.orelse):
            _apply_lanes(inner, footprints, choices, batched or lanes > 1)
        if lanes > 1:
            copy_rows(node, footprints[node])


def _share_between_threads(block: Block, lanes: int, footprints: dict[Node, Footprint]) -> None:
    for position in reversed(range(len(block))):
        node = block[position]
        if node.op == "loop" and node.attr.obstacle is None and _can_thread(node, footprints[node]):
            step = (1 + block_cost(node.body, lanes)) / min(node.attr.lanes, lanes)
            most = integers.span(node.args[0])[1]
            if step * most >= _THREADED_WORK and (type(node.args[0]) is int or step >= 8):
                block[position : position + 1] = _in_chunks(node, step, footprints[node])
                continue
        if node.op == "if" or (node.op == "loop" and node.attr.lanes == 1):
            _share_between_threads(node.body, lanes, footprints)
            _share_between_threads(node.orelse, lanes, footprints)


def _can_thread(loop: Node, footprint: Footprint) -> bool:
    short = type(loop.args[0]) is int and loop.args[0] < 2 * loop.attr.lanes
    return not (
        short
        or any(node.op == "call" for node in walk(loop.body))
        or any(buffer.attr.growable for buffer in _reductions(footprint))
    )


def _reductions(footprint: Footprint) -> dict[Node, str]:
    uses = footprint.uses.items()
    return {
        buffer: next(iter(use.kinds)) for buffer, use in uses if use.is_reduction and not use.slices
    }


def _in_chunks(loop: Node, step: float, footprint: Footprint) -> Block:
    """Splits a loop into chunks fixed by its length alone, whose sums are added up in order."""
    b = Builder(hoists=False)
    b.location = loop.location
    count, reductions = (
        b.assume(b.apply("maximum", loop.args[0], 0), 0, 2**56),
        _reductions(footprint),
    )
    private = sum(math.prod(map(guess, buffer.args)) for buffer in reductions)
    least = math.ceil(max(_THREADED_WORK / 4, 200 * private) / step)
    wanted = b.apply("floor_divide", count, least)
    chunks = b.apply("minimum", b.apply("maximum", wanted, 1), _MOST_CHUNKS)
    chunks = b.apply(
        "where",
        b.apply("less", count, math.ceil(_THREADED_WORK / step)),
        1,
        b.apply("maximum", chunks, 2),
    )
    alignment = loop.attr.lanes
    size = b.multiply(_ceiling(b, count, b.multiply(chunks, alignment)), alignment)
    partials = {
        r: b.alloc((chunks, *r.args), Storage(r.attr.dtype, role="partial sums"))
        for r in reductions
    }
    with b.loop(chunks, Loop(threaded=True)) as chunk:
        local = {
            r: b.alloc(r.args, Storage(r.attr.dtype, op == "add")) for r, op in reductions.items()
        }
        for buffer, op in reductions.items():
            if op != "add":
                b.each(buffer.args, lambda i, r=buffer: b.store(local[r], i, b.load(r, i)))
        start = b.multiply(chunk, size)
        length = b.apply("minimum", b.subtract(count, start), size)
        with b.loop(length, loop.attr) as offset:
            index = Node("add", (start, offset), INT)
            for node in walk(loop.body):
                node.args = tuple(
                    [
                        index if a is loop else local.get(a, a) if type(a) is Node else a
                        for a in node.args
                    ]
                )
            offset.body += [index, *loop.body]
        for buffer in reductions:
            b.each(
                buffer.args,
                lambda i, r=buffer: b.store(partials[r], (chunk, *i), b.load(local[r], i)),
            )
    if reductions:
        with b.loop(chunks) as chunk:
            for buffer, op in reductions.items():
                b.each(
                    buffer.args,
                    lambda i, r=buffer, op=op: b.accumulate(
                        r, i, b.load(partials[r], (chunk, *i)), op
                    ),
                )
    return b.scopes[0].block


def _ceiling(b: Builder, x: Value, divisor: Value) -> Value:
    return b.apply("floor_divide", b.add(x, b.subtract(divisor, 1)), divisor)

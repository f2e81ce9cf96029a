"""Chooses which loops run in SIMD lanes and which are shared between threads."""

from __future__ import annotations

from dataclasses import replace

from withgrad.backends.cpu.scheduling.chunks import share_between_threads
from withgrad.backends.cpu.scheduling.costs import (
    SIMD_FUNCTIONS,
    SimdCost,
    operation_cost,
    register_lanes,
)
from withgrad.backends.cpu.scheduling.products import can_batch, needs_blas
from withgrad.backends.cpu.scheduling.row_copies import copy_rows
from withgrad.ir.nodes import Block, Node, walk
from withgrad.ir.products import Product
from withgrad.passes.costs import trips
from withgrad.passes.dependence import Footprint

_ONE_STEP = 16  # a loop this short runs as a single vector
_LIGHT_SUM = 4  # operations that differ between lanes


def schedule(program: Block, lanes: int) -> Block:
    """`lanes` is how many float64 values fit one of the processor's vector registers."""
    footprints = {node: Footprint(node) for node in walk(program) if node.op == "loop"}
    choices: dict[Node, int] = {}
    _choose_lanes(program, lanes, footprints, choices)
    _apply_lanes(program, footprints, choices, False)
    uses_blas = any(n.op == "gemm" and needs_blas(Product.of(n.args)) for n in walk(program))
    if not uses_blas:  # its threads spin between calls, and would fight ours
        share_between_threads(program, lanes, footprints)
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
            choices[node] = 4 * (lanes if trips(node) < 8 * lanes else register_lanes(node, lanes))
        elif node.op == "loop":
            cost = trips(node) * (1 + _choose_lanes(node.body, lanes, footprints, choices))
            if footprints[node].obstacle is None:
                simd = SimdCost(node, register_lanes(node, lanes))
                if simd.total < cost:
                    cost, choices[node] = simd.total, _width(node, simd.lanes, simd)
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
    if count >= 4 * lanes and _waits_on_light_sums(loop, simd):
        return 8 * lanes if count % (8 * lanes) == 0 or count > 64 * lanes else 4 * lanes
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


def _waits_on_light_sums(loop: Node, simd: SimdCost) -> bool:
    """Whether most of the time goes on inner loops like a sparse row's, whose lanes share most."""
    light = [
        node
        for node in loop.body
        if node.op == "loop"
        and node.args
        and type(node.args[0]) is Node
        and node.args[0] not in simd.varying
        and all(not inner.body and operation_cost(inner) <= 1 for inner in node.body)
        and sum(inner in simd.varying for inner in node.body) <= _LIGHT_SUM
    ]
    return len(simd.inner) <= 80 and simd.block(light) > simd.step / 2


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

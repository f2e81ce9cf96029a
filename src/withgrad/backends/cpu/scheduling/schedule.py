"""Chooses which loops run in SIMD lanes and which are shared between threads."""

from __future__ import annotations

from dataclasses import replace

from withgrad.backends.cpu.scheduling.chunks import share_between_threads
from withgrad.backends.cpu.scheduling.costs import (
    BRANCH_CYCLES,
    SIMD_FUNCTIONS,
    STEP_CYCLES,
    SimdCost,
    is_one_instruction,
    operation_cost,
    register_lanes,
)
from withgrad.backends.cpu.scheduling.products import can_batch
from withgrad.backends.cpu.scheduling.row_copies import copy_rows
from withgrad.ir.nodes import Block, Node
from withgrad.passes.costs import trips

_BATCH_REGISTERS = 4  # of rows, in each matrix product of a row loop
# Iterations, in registers' worth, that a loop needs before a step may take several registers.
_TRIPS_FOR_TWO, _TRIPS_FOR_FOUR, _TRIPS_FOR_EIGHT = 4, 16, 64
_ONE_STEP = 16  # a loop this short runs as a single vector
# Sizes of a body, in nodes.
_LARGEST_ONE_STEP = 150
_LARGEST_DOUBLED, _LARGEST_DOUBLED_WITH_FUNCTIONS = 200, 400  # any more would spill registers
_LARGEST_BARE_SUM = 6  # it waits on nothing but its own additions
_LARGEST_TRIVIAL = 11  # counting its steps is much of its work
_LARGEST_SPARSE_ROW = 80
_LIGHT_SUM = 4  # operations that differ between lanes
_HEAVY_STEP = 300  # cycles
_GAIN_WORTH_A_RISK = 2


def schedule(program: Block, lanes: int) -> Block:
    """`lanes` is how many float64 values fit one of the processor's vector registers.

    It goes by the independence that is recorded on each loop.
    """
    choices: dict[Node, int] = {}
    _choose_lanes(program, lanes, choices)
    _apply_lanes(program, choices)
    share_between_threads(program, lanes)
    return program


def _choose_lanes(block: Block, lanes: int, choices: dict[Node, int]) -> float:
    """The least cost of a block. `choices` gains each loop that beats what is inside it."""
    total = 0.0
    for node in block:
        if node.op == "if":
            arms = (node.body, node.orelse)
            total += BRANCH_CYCLES + sum(_choose_lanes(arm, lanes, choices) for arm in arms)
        elif node.op != "loop":
            total += operation_cost(node)
        elif node.attr.is_independent and can_batch(node):
            widest = _BATCH_REGISTERS * register_lanes(node, lanes)
            choices[node] = widest if trips(node) >= widest else _BATCH_REGISTERS * lanes
        else:
            cost = trips(node) * (STEP_CYCLES + _choose_lanes(node.body, lanes, choices))
            if node.attr.is_independent:
                simd = SimdCost(node, register_lanes(node, lanes))
                if simd.total * _doubt(node, simd) < cost:
                    cost, choices[node] = simd.total, _width(node, simd)
            total += cost
    return total


def _doubt(loop: Node, simd: SimdCost) -> int:
    """A count that the program works out may be tiny, so a loop inside is the safer choice."""
    is_worked_out = type(loop.args[0]) is Node and loop.args[0].op == "load"
    return _GAIN_WORTH_A_RISK if is_worked_out and any(n.op == "loop" for n in simd.inner) else 1


def _width(loop: Node, simd: SimdCost) -> int:
    count, ops = trips(loop), {node.op for node in simd.inner}
    if type(loop.args[0]) is int and count <= _ONE_STEP and len(simd.inner) <= _LARGEST_ONE_STEP:
        # LLVM splits a vector of odd length into scalars wherever it crosses a branch.
        return count if ops.isdisjoint(("if", "loop")) else 1 << count.bit_length() - 1
    return simd.lanes * _registers(loop, simd, ops)


def _registers(loop: Node, simd: SimdCost, ops: set[str]) -> int:
    """Several registers' worth of lanes hide latency and share the loads of uniform values."""
    length, size = trips(loop) / simd.lanes, len(simd.inner)
    has_functions = not ops.isdisjoint(SIMD_FUNCTIONS)
    if length < _TRIPS_FOR_TWO:
        return 1
    if _waits_on_light_sums(loop, simd):
        return 8 if length % 8 == 0 or length > _TRIPS_FOR_EIGHT else 4
    if size > (_LARGEST_DOUBLED_WITH_FUNCTIONS if has_functions else _LARGEST_DOUBLED):
        return 1
    if "leave" in ops or ("if" in ops and not has_functions):  # more lanes would mean more idle
        return 1
    if "loop" in ops:
        return 4 if simd.step > _HEAVY_STEP and length >= _TRIPS_FOR_FOUR else 2
    if simd.sums and size <= _LARGEST_BARE_SUM:
        return 4
    return 2 if simd.sums or has_functions or size <= _LARGEST_TRIVIAL else 1


def _waits_on_light_sums(loop: Node, simd: SimdCost) -> bool:
    """Whether most of the time goes on inner loops like a sparse row's, whose lanes share most."""
    light = [
        node
        for node in loop.body
        if node.op == "loop"
        and node.args
        and type(node.args[0]) is Node
        and node.args[0] not in simd.varying
        and all(not inner.body and is_one_instruction(inner) for inner in node.body)
        and sum(inner in simd.varying for inner in node.body) <= _LIGHT_SUM
    ]
    return len(simd.inner) <= _LARGEST_SPARSE_ROW and simd.block(light) > simd.step / 2


def _apply_lanes(block: Block, choices: dict[Node, int]) -> None:
    """The outermost choice in each nest wins."""
    for node in block:
        if choices.get(node, 1) > 1:
            node.attr = replace(node.attr, lanes=choices[node])
            copy_rows(node)
        else:
            _apply_lanes(node.body, choices)
            _apply_lanes(node.orelse, choices)

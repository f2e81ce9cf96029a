"""Gathers a row of data into lanes once, where a SIMD loop would otherwise gather it many times."""

from __future__ import annotations

from collections import defaultdict

from withgrad.ir import integers
from withgrad.ir.builder import Builder
from withgrad.ir.effects import loop_writes
from withgrad.ir.nodes import Block, Node, Storage, walk
from withgrad.passes.costs import trips

_LONGEST_ROW = 1024
_LEAST_READS = 2  # of each element, on average


def copy_rows(loop: Node) -> None:
    loads: dict[Node, list[tuple[Node, int]]] = defaultdict(list)

    def survey(block: Block, repeats: int) -> None:
        for node in block:
            survey(node.body, repeats * (trips(node) if node.op == "loop" else 1))
            survey(node.orelse, repeats)
            if (
                node.op == "load"
                and len(node.index) == len(node.args[0].args) == 2
                and node.index[0] is loop
            ):
                loads[node.args[0]].append((node, repeats))

    survey(loop.body, 1)
    written = loop_writes(loop.body, {}) | set(walk(loop.body))
    b = Builder(hoists=False)
    for data, found in loads.items():
        width = data.args[1]
        if (
            data not in written
            and type(width) is int
            and 1 < width <= _LONGEST_ROW
            and integers.in_bounds(data, (loop, 0))
        ):
            if sum(repeats for _, repeats in found) >= _LEAST_READS * width:
                row = b.alloc((width,), Storage(data.attr.dtype))
                b.each((width,), lambda i: b.store(row, i, b.load(data, (loop, *i))))  # noqa: B023
                for node, _ in found:
                    node.args = (row, node.index[1])
    loop.body[:0] = b.scopes[0].block

"""Skips clearing a buffer whose first use writes all of it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import Block, Node, Value, blocks, is_constant, same, static_size
from withgrad.ir.products import OVERWRITES, Product

Pattern = tuple[Value | None, ...]  # an index, with None for a whole axis


def note_filled(
    block: Block, buffer: Node, counts: dict[Node, Value], op: str
) -> list[tuple[Pattern, Node]]:
    """The accesses of one kind that reach whole axes of a buffer, each element exactly once."""
    found = []
    for node in block:
        if node.op == "loop" and node.args and node.body and node.body[-1].op != "leave":
            found += note_filled(node.body, buffer, {**counts, node: node.args[0]}, op)
        elif node.op == op and node.args[0] is buffer and len(node.index) == len(buffer.args):
            moving = [(i, n) for i, n in zip(node.index, buffer.args) if type(i) is Node]
            if len(moving) == len(counts) and all(
                any(i is loop and same(count, n) for i, n in moving)
                for loop, count in counts.items()
            ):
                found.append((tuple([None if type(i) is Node else i for i in node.index]), node))
    return found


def is_everything(filled: set[Pattern], buffer: Node) -> bool:
    by_pattern: dict[tuple[Value, ...], int] = defaultdict(int)
    for index in filled:
        by_pattern[tuple([1 if i is None else n for i, n in zip(index, buffer.args)])] += 1
    return any(
        is_constant(extents) and count == math.prod(extents)
        for extents, count in by_pattern.items()
    )


def skip_clearing(program: Block) -> None:
    for block in blocks(program):
        waiting: dict[Node, None] = {}
        for statement in block:
            if statement.op == "alloc" and statement.attr.zeroed and statement.args:
                waiting[statement] = None
            elif waiting:
                for buffer, uses in users_by_buffer([statement]).items():
                    if buffer in waiting:
                        del waiting[buffer]
                        if _made_to_overwrite(statement, buffer, uses):
                            buffer.attr = replace(buffer.attr, zeroed=False)


def _made_to_overwrite(statement: Node, buffer: Node, uses: list[Node]) -> bool:
    if statement.op == "gemm":
        p = Product.of(statement.args)
        fills = statement.attr is None and uses == [statement] and p.c.buffer is buffer
        fills = fills and is_constant(p.sides) and p.m * p.n == static_size(buffer)
        statement.attr = OVERWRITES if fills else statement.attr
        return fills
    first = uses[0]
    if first.op not in ("store", "accumulate") or first.attr not in (None, "add"):
        return False
    filled = dict(reversed(note_filled([statement], buffer, {}, first.op)))
    # Any other use must come later in the same iteration, and keep to the same element.
    indices = {node.index for node in filled.values()}
    leaders = {node.index: node for node in reversed(uses)}
    if (
        set(leaders) != indices
        or set(leaders.values()) != set(filled.values())
        or len({tuple([i is None for i in pattern]) for pattern in filled}) != 1
        or not is_everything(set(filled), buffer)
    ):
        return False
    for node in filled.values():
        node.op, node.attr = "store", None
    return True

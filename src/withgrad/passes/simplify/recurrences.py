"""Keeps in registers the elements that one iteration stores and the next few load."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from withgrad.ir import integers
from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import BUFFER, Block, Node, Storage, blocks, element_type, walk
from withgrad.ir.operations import is_access

_LONGEST_LAG = 4


def carry_in_registers(program: Block) -> None:
    for block in list(blocks(program)):
        for loop in [node for node in block if node.op == "loop" and node.attr.source]:
            if loop.args and integers.at_most(1, loop.args[0]) and not loop.attr.reverse:
                setup = [node for column in _columns(loop) for node in _rotate(loop, column)]
                block[block.index(loop) : block.index(loop)] = setup


def _columns(loop: Node) -> list[list[Node]]:
    """Groups of accesses that step down one column of a buffer with the loop."""
    inner = set(walk(loop.body))
    uses = {b: nodes for b, nodes in users_by_buffer(loop.body).items() if b not in inner}
    columns: dict[Any, list[Node]] = defaultdict(list)
    for buffer, nodes in uses.items():
        if buffer.attr.role != "argument" and all(_steps_with(node, loop) for node in nodes):
            for node in nodes:
                columns[buffer, node.index[1:]].append(node)
    return list(columns.values())


def _steps_with(node: Node, loop: Node) -> bool:
    return (
        is_access(node)
        and bool(node.index)
        and integers.form(node.index[0])[1] == {loop: 1}
        and Node not in map(type, node.index[1:])
        and integers.in_bounds(node.args[0], node.index)
    )


def _rotate(loop: Node, accesses: list[Node]) -> Block:
    """Moves a column's accesses to cells, and gives the code to run before the loop."""
    offsets = {node: integers.form(node.index[0])[0] for node in accesses}
    newest, oldest = max(offsets.values()), min(offsets.values())
    first = next(node for node in accesses if offsets[node] == newest)
    if not 0 < newest - oldest <= _LONGEST_LAG or first.op != "store" or first not in loop.body:
        return []
    if any(node.op != "load" and offsets[node] != newest for node in accesses):
        return []
    buffer, index, kind = first.args[0], first.index, element_type(first.args[0])
    cells = {
        k: Node("alloc", (), BUFFER, Storage(buffer.attr.dtype), first.location)
        for k in range(oldest, newest + 1)
    }
    for node in accesses:
        node.args = (cells[offsets[node]], *node.args[1 : len(node.args) - len(node.index)])
    setup, ending = list(cells.values()), []
    for k in range(oldest, newest):
        start, later = (
            Node("load", (buffer, k, *index[1:]), kind),
            Node("load", (cells[k + 1],), kind),
        )
        setup += [start, Node("store", (cells[k], start))]
        ending += [later, Node("store", (cells[k], later))]
    ending.append(Node("store", (buffer, later, *index)))
    end = len(loop.body) - (loop.body[-1].op == "leave")
    loop.body[end:end] = ending
    return setup

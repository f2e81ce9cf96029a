"""Gives a large buffer the memory of one that is finished with, which is still in the cache."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from withgrad.ir.nodes import Block, Node, static_size, walk

_SMALLEST = 2**12  # elements


def reuse_memory(program: Block) -> None:
    """Sets each large buffer's `home`, and moves its `alloc` to just before its first use."""
    _house(program, defaultdict(list), itertools.count())


def _kind(node: Node) -> Hashable:
    """What buffers must agree on to take turns; None for one that keeps its own memory."""
    if node.op != "alloc" or node.attr.position is not None or node.attr.growable:
        return None
    size, unit = static_size(node), node.attr.dtype.itemsize
    if size is None:
        return unit, *node.args
    return unit * size if size >= _SMALLEST else None


def _house(block: Block, vacant: dict[Hashable, list[int]], homes: Iterator[int]) -> None:
    large = {node for node in block if _kind(node)}
    statements = [node for node in block if node not in large]
    first: dict[Node, int] = {}
    last: dict[Node, int] = {}
    for position, statement in enumerate(statements if large else ()):
        for node in walk([statement]):
            for arg in node.args:
                if type(arg) is Node and arg in large:
                    first.setdefault(arg, position)
                    last[arg] = position
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer, position in first.items():
        starting[position].append(buffer)
        ending[last[buffer]].append(buffer)

    ordered = []
    for position, statement in enumerate(statements):
        for buffer in starting[position]:
            free = vacant[_kind(buffer)]
            buffer.attr = replace(buffer.attr, home=free.pop() if free else next(homes))
        ordered += [*starting[position], statement]
        if statement.op == "if" or (statement.op == "loop" and statement.attr.lanes == 1):
            _house(statement.body, vacant, homes)
            _house(statement.orelse, vacant, homes)
        for buffer in ending[position]:
            vacant[_kind(buffer)].append(buffer.attr.home)
    if large:
        block[:] = ordered

"""Finds the terms of a sum, however it was written, and gives each a weight of its own.

The sum is the part of a program that is linear all the way to the result. A term is a nonlinear
value at a place where it enters that part. The Hessian of the result is the sum of the terms'
Hessians, each of which is small if the term has few inputs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from withgrad.ir.builder import Builder
from withgrad.ir.effects import read_by, written_by
from withgrad.ir.nodes import BUFFER, FLOAT, Block, Node, Value, element_type, walk
from withgrad.ir.operations import OPERATIONS
from withgrad.passes.derive.activity import influences, reachable, reversed_edges

_LINEAR_OPERANDS = {
    "add": (0, 1), "subtract": (0, 1), "negative": (0,), "identity": (0,), "divide": (0,),
    "where": (1, 2), "load": (0,), "store": (1,), "accumulate": (1,), "copy": (1,),
}  # fmt: skip


def _linear_operands(node: Node, varied: set[Node]) -> tuple[int, ...]:
    """The positions of a node's varied operands if it is linear in them, and otherwise none."""
    moving = [
        k
        for k, x in enumerate(node.args)
        if type(x) is Node and x in varied and (x.type is not BUFFER or x in read_by(node))
    ]
    if node.op == "multiply" and len(moving) == 1:
        return (*moving,)
    is_plain = node.op not in ("accumulate", "copy") or node.attr in ("add", None)
    is_linear = is_plain and set(moving) <= set(_LINEAR_OPERANDS.get(node.op, ()))
    return (*moving,) if is_linear else ()


def _target(node: Node) -> Node:
    return (*written_by(node), node)[0]


def _is_wide(value: Node) -> bool:
    return (element_type(value) if value.type is BUFFER else value.type) is FLOAT


def _entrances(code: Block, inputs: Node, result: Node) -> dict[Node, list[int]]:
    """The operands that are terms, for each node that has any."""
    edges = influences(walk(code))
    varied = reachable([inputs], edges)
    kept = [node for node in walk(code) if OPERATIONS[node.op].is_essential]
    live = reachable([result, *kept], reversed_edges(edges))
    nodes = [
        node
        for node in walk(code)
        if node.op not in ("alloc", "note") and not live.isdisjoint((node, *written_by(node)))
    ]
    linear = {node: _linear_operands(node, varied) for node in nodes if node in varied}
    bends = [node for node, operands in linear.items() if not operands]
    curved = reachable([x for node in bends for x in (node, *written_by(node))], edges)

    # Whatever a value outside the sum is made from is outside it too.
    outside = [x for node in bends for x in (node, *written_by(node), *node.args)]
    spreads = defaultdict(list)
    for node, operands in linear.items():
        for source in (node.args[k] for k in operands):
            spreads[_target(node)].append(source)
            if source.type is BUFFER:  # a buffer cannot be weighted, so it enters by its readers
                spreads[source].append(_target(node))
            if not _is_wide(_target(node)):
                outside.append(_target(node))
    excluded = reachable([inputs, *[x for x in outside if type(x) is Node]], spreads)
    return {
        node: [k for k in operands if node.args[k] in excluded and node.args[k] in curved]
        for node, operands in linear.items()
        if _target(node) not in excluded
    }


def _places(
    block: Block, loops: tuple[Node, ...]
) -> Iterator[tuple[Block, Node, tuple[Node, ...]]]:
    """Each node, with its block and the loops around it."""
    for node in list(block):
        yield block, node, loops
        for inner in filter(None, (node.body, node.orelse)):
            yield from _places(inner, (*loops, node) if node.op == "loop" else loops)


def weigh_terms(code: Block, inputs: Node, result: Node, weights: Node | None) -> Value:
    """How many terms, in the buffer `inputs`, the code has for the buffer `result`.

    The code is changed to multiply each by its element of `weights`, which must be long enough.
    The iterations of a loop whose length varies from run to run share a weight.
    """
    entrances = _entrances(code, inputs, result)
    count: Value = 0
    place: Value
    size: Value
    nested = set(walk(code)).difference(code)
    for statement in list(code):
        ahead = Builder(hoists=False)
        for block, node, loops in _places([statement], ()):
            counted = [loop for loop in loops if loop.args and loop.args[0] not in nested]
            for k in entrances.get(node, ()):
                b, place, size = Builder(hoists=False), 0, 1
                for loop in counted:
                    trips = ahead.trips(loop)
                    place, size = b.add(b.multiply(place, trips), loop), ahead.multiply(size, trips)
                if weights is not None:
                    term = b.multiply(node.args[k], b.load(weights, (b.add(count, place),)))
                    node.args = (*node.args[:k], term, *node.args[k + 1 :])
                    _insert(code if node is statement else block, node, b)
                count = ahead.add(count, size)
        _insert(code, statement, ahead)
    return count


def _insert(block: Block, node: Node, b: Builder) -> None:
    if b.scopes[0].block:
        position = block.index(node)
        block[position:position] = b.scopes[0].block

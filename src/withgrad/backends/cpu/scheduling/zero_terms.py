"""Leaves the known zeros of small matrices out of their products.

That is right only if what they multiply is finite. So those factors are added to one total, and if
it is not finite at the end, the call is repeated with every term.
"""

from __future__ import annotations

from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Builder
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import FLOAT, FLOAT64, Block, Node, Storage, Value, blocks, same, walk
from withgrad.ir.operations import OPERATIONS

_KEEP_INFINITY = ("add", "subtract", "multiply", "negative")  # or make it NaN
_FEWEST_TERMS = 4


def drop_zero_terms(program: Block, setback: type[Exception]) -> None:
    """Changes a program that has a `vet`, and so can be repeated if it raises `setback`."""
    if any(_could_show(node) for node in walk(program)):
        return
    b = Builder(hoists=False)
    total = b.alloc((), Storage(FLOAT64, zeroed=True))
    if any([_drop_from(block, total) for block in list(blocks(program))]):
        b.check(b.apply("equal", b.multiply(b.load(total), 0.0), 0.0), setback)
        program[:] = [total, *program, *b.scopes[0].block[1:]]


def _could_show(node: Node) -> bool:
    """Whether a number that should have been NaN could be seen here, or keep a loop going."""
    is_endless = node.op == "loop" and not node.args
    # The repeated call might not write to the same elements.
    changes_argument = any(buffer.attr.role == "argument" for buffer in written_by(node))
    return (
        is_endless or changes_argument or node.op == "call" or OPERATIONS[node.op].is_ordered(node)
    )


def _drop_from(block: Block, total: Node) -> bool:
    terms = [
        node
        for node in block
        if node.op == "multiply" and node.attr == FUSIBLE and node.type is FLOAT
        if same(node.args[1], 0.0)
    ]
    if len(terms) < _FEWEST_TERMS:
        return False
    factors, zeros = dict.fromkeys(node.args[0] for node in terms), set(terms)
    for node in block:
        rest: list[Value] = [arg for arg in node.args if arg not in zeros]
        if node in zeros or (node.op == "add" and not rest):
            zeros.add(node)
            node.op, node.args, node.attr = "identity", (0.0,), None
        elif node.op == "add" and len(rest) == 1:
            node.op, node.args = "identity", (rest[0],)
    watched: set[Value] = set()  # what would leave one of the factors not finite
    for node in reversed(block):
        if node.op in (*_KEEP_INFINITY, "identity") and (node in factors or node in watched):
            watched.update(node.args)
    b = Builder(hoists=False)
    b.location = terms[0].location
    b.accumulate(total, (), b.total([x for x in factors if x not in watched], -0.0))
    end = len(block) - (block[-1].op == "leave")
    block[end:end] = b.scopes[0].block
    return True

"""Keeps long float32 sums in float64 until their loop ends.

Each addition to a float32 total loses a little of it, and a total of 2**24 terms stops growing.
NumPy sums in pairs to avoid that; a wide total does at least as well, in any order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from withgrad.backends.cpu.scheduling.products import needs_blas
from withgrad.ir import integers
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import FLOAT, FLOAT32, Block, Node, Storage, Value, is_constant, walk
from withgrad.ir.operations import OPERATIONS
from withgrad.ir.products import Product
from withgrad.passes.costs import guess, trips

WIDE_SUM = "wide sum"  # the role of such a total
_MOST_TERMS = 32  # that are added in float32, in a loop that runs many times
_MOST_PRODUCTS = 256  # more, as BLAS too adds a matrix product's terms in float32
_LARGEST_COPY = 2**16  # elements, of a total that is made anew in each iteration of an outer loop


def widen_sums(program: Block) -> None:
    if any(node.op == "alloc" and node.attr.dtype == FLOAT32 for node in walk(program)):
        _widen_in(program, repeats=False)


def _widen_in(block: Block, repeats: bool) -> None:
    statements: Block = []
    for node in block:
        before, after = _widened(node, repeats) if node.op == "loop" else ([], [])
        statements += [*before, node, *after]
        for inner in filter(None, (node.body, node.orelse)):
            _widen_in(inner, repeats or node.op == "loop")
    block[:] = statements


def additions(block: Block, loops: tuple[Node, ...] = ()) -> Iterator[tuple[Node, int, int]]:
    """Each node that adds to a buffer, how often it runs, and how often it may meet one element."""
    for node in block:
        if node.body or node.orelse:
            inner = (*loops, node) if node.op == "loop" else loops
            yield from additions([*node.body, *node.orelse], inner)
        elif OPERATIONS[node.op].only_adds(node):
            index = (Product.of(node.args).c.offset,) if node.op == "gemm" else node.index
            moving = {term for position in index for term in integers.form(position)[1]}
            counts = [(_most_trips(loop), loop in moving) for loop in loops]
            runs = math.prod(count for count, _ in counts)
            yield node, runs, math.prod(count for count, moves in counts if not moves)


def _most_trips(loop: Node) -> int:
    is_counted = bool(loop.args) and type(loop.args[0]) is int
    return trips(loop) if is_counted else integers.span(loop)[1] + 1


def _is_plain_addition(node: Node, buffer: Node) -> bool:
    if node.op == "gemm":
        product = Product.of(node.args)
        return node.attr is None and buffer not in node.args[1:] and not needs_blas(product)
    return OPERATIONS[node.op].only_adds(node)


def _is_long(node: Node, terms: int, repeats: bool) -> bool:
    if node.op == "gemm":
        return terms > 1 and terms * guess(Product.of(node.args).k) > _MOST_PRODUCTS
    is_product = type(node.args[1]) is Node and node.args[1].attr == FUSIBLE
    return terms > (_MOST_PRODUCTS if is_product else _MOST_TERMS if repeats else 1)


def _widened(loop: Node, repeats: bool) -> tuple[Block, Block]:
    """Points a loop's long sums at wide totals, and gives the code for before and after it."""
    before, after = Builder(hoists=False), Builder(hoists=False)
    before.location = after.location = loop.location
    inner, uses = set(walk([loop])), users_by_buffer(loop.body)
    may_raise = any(OPERATIONS[node.op].may_raise for node in inner)
    work = {
        node.args[0]: runs
        for node, runs, terms in additions([loop])
        if node.args[0].attr.dtype == FLOAT32 and _is_long(node, terms, repeats)
    }
    wide: dict[Value, Node] = {}
    for buffer, runs in work.items():
        nodes = uses[buffer]
        if buffer in inner or buffer.attr.growable:
            continue
        if may_raise and buffer.attr.role == "argument":  # the caller would see a partial sum
            continue
        if not all(_is_plain_addition(node, buffer) for node in nodes):
            continue
        index = nodes[0].index
        has_products = any(node.op == "gemm" for node in nodes)
        is_one = not has_products and all(node.index == index for node in nodes)
        is_one = is_one and inner.isdisjoint(index) and integers.in_bounds(buffer, index)
        # Clearing a whole buffer each time around an outer loop must not outweigh the additions.
        is_small = is_constant(buffer.args) and math.prod(buffer.args) <= min(runs, _LARGEST_COPY)
        if repeats and not (is_one or is_small or has_products):
            continue
        total = before.alloc(() if is_one else buffer.args, Storage(FLOAT, True, role=WIDE_SUM))
        wide[buffer] = total
        for node in nodes:
            node.args = (total, *node.args[1 : 2 if is_one else None])

        def add_back(place: Index) -> None:
            after.accumulate(buffer, index if is_one else place, after.load(total, place))  # noqa: B023

        after.each(total.args, add_back)
    if wide:
        _widen_terms(loop.body, set(wide.values()))
    return before.scopes[0].block, after.scopes[0].block


def _widen_terms(block: Block, totals: set[Node]) -> None:
    statements = []
    for node in block:
        if node.op == "accumulate" and node.args[0] in totals and type(node.args[1]) is Node:
            statements.append(Node("cast", node.args[1:2], FLOAT, None, node.location))
            node.args = (node.args[0], statements[-1], *node.index)
        statements.append(node)
        for inner in filter(None, (node.body, node.orelse)):
            _widen_terms(inner, totals)
    block[:] = statements

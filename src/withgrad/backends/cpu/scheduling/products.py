"""Decides how each `gemm` runs: batched across a loop's rows, by a kernel or BLAS, or as loops."""

from __future__ import annotations

from withgrad.backends.cpu.scheduling.costs import varying_values
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import Block, Node, Value, walk
from withgrad.ir.products import Matrix, Product
from withgrad.passes.costs import trips
from withgrad.passes.dependence import Footprint

_FEWEST_ROWS = 8
_KERNEL_WORK = 2**21  # above this many multiply-adds, BLAS has cache blocking and threads to gain


def needs_blas(p: Product) -> bool:
    is_small = p.is_known and p.m * p.n * p.k <= _KERNEL_WORK
    return not p.has_vector and not is_small


def find_batched(block: Block) -> set[Node]:
    """The vector products that share their matrix across the independent iterations of a loop."""
    found: set[Node] = set()
    for node in block:
        if node.op == "loop" and can_batch(node) and Footprint(node).obstacle is None:
            found.update([inner for inner in walk(node.body) if inner.op == "gemm"])
        else:
            found |= find_batched(node.body) | find_batched(node.orelse)
    return found


def can_batch(loop: Node) -> bool:
    """Whether a loop, if its iterations are independent, can do its products many at a time."""
    products = [node for node in walk(loop.body) if node.op == "gemm"]
    if not products or trips(loop) < _FEWEST_ROWS:
        return False
    varying = varying_values(loop)
    for node in walk(loop.body):
        if node.op == "call" or (node.op == "alloc" and not varying.isdisjoint(node.args)):
            return False
    return all(
        product.has_vector and varying.isdisjoint(product.split()[0])
        for product in (Product.of(node.args) for node in products)
    )


def write_as_loops(builder: Builder, product: Product, guarded: bool) -> None:
    """For a vector product, the matrix's contiguous axis is innermost."""
    c, a, b, m, n, k = product
    matrix = product.split()[0]

    def place(x: Matrix, row: Value, column: Value) -> Index:
        steps = builder.multiply(row, x.down), builder.multiply(column, x.across)
        return (builder.add(x.offset, builder.add(*steps)),)

    axes = {id(c): "ij", id(a): "il", id(b): "lj"}[id(matrix)]
    order = (axes if matrix.across == 1 else axes[::-1]) if product.has_vector else "ilj"
    extents = {"i": m, "j": n, "l": k}

    def visit(index: Index) -> None:
        i, j, l = ({"i": 0, "j": 0, "l": 0} | dict(zip(order, index))).values()  # noqa: E741
        factors = builder.load(a.buffer, place(a, i, l)), builder.load(b.buffer, place(b, l, j))
        term = (
            builder.apply("chain", *factors)
            if guarded
            else builder.apply("multiply", *factors, attr=FUSIBLE)
        )
        builder.accumulate(c.buffer, place(c, i, j), term)

    builder.each(tuple([extents[axis] for axis in order]), visit, c.buffer)

"""Decides how each `gemm` runs: batched across a loop's rows, by a kernel or BLAS, or as loops."""

from __future__ import annotations

from typing import NamedTuple

from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import Block, Node, Value, is_constant, walk
from withgrad.passes.costs import trips, varying_values
from withgrad.passes.dependence import Footprint

OVERWRITES = "overwrites"  # c = a @ b: nothing was in c, which need not be cleared first
_FEWEST_ROWS = 8
_KERNEL_WORK = 2**21  # above this many multiply-adds, BLAS has cache blocking and threads to gain


class Matrix(NamedTuple):
    """One operand of a `gemm`."""

    buffer: Value
    offset: Value
    down: Value
    across: Value

    @property
    def transposed(self) -> Matrix:
        return self._replace(down=self.across, across=self.down)


class Product(NamedTuple):
    """c (m by n) += a (m by k) @ b (k by n)."""

    c: Matrix
    a: Matrix
    b: Matrix
    m: Value
    n: Value
    k: Value

    @classmethod
    def of(cls, args: Index) -> Product:
        c, a, b = (Matrix(args[i], *args[6 + 3 * i : 9 + 3 * i]) for i in range(3))
        return cls(c, a, b, *args[3:6])

    @property
    def args(self) -> Index:
        matrices = (self.c, self.a, self.b)
        return (*[x.buffer for x in matrices], *self[3:], *[n for x in matrices for n in x[1:]])

    @property
    def transposed(self) -> Product:
        return Product(
            self.c.transposed, self.b.transposed, self.a.transposed, self.n, self.m, self.k
        )

    @property
    def has_vector(self) -> bool:
        return 1 in (self.m, self.n, self.k)

    @property
    def is_known(self) -> bool:
        """Whether its sides and strides are fixed."""
        return is_constant((*self[3:], *self.c[2:], *self.a[2:], *self.b[2:]))

    @property
    def needs_blas(self) -> bool:
        is_small = self.is_known and self.m * self.n * self.k <= _KERNEL_WORK
        return not self.has_vector and not is_small

    def split(self) -> tuple[Matrix, list[Matrix]]:
        """For a vector product: its one true matrix, and its two vectors."""
        operands = [self.c, self.a, self.b]
        return operands.pop(0 if self.k == 1 else 1 if self.n == 1 else 2), operands


def find_batched(block: Block) -> set[Node]:
    """The vector products that share their matrix across the independent iterations of a loop."""
    found: set[Node] = set()
    for node in block:
        if node.op == "loop" and can_batch(node):
            found.update([inner for inner in walk(node.body) if inner.op == "gemm"])
        else:
            found |= find_batched(node.body) | find_batched(node.orelse)
    return found


def can_batch(loop: Node) -> bool:
    products = [node for node in walk(loop.body) if node.op == "gemm"]
    if not products or trips(loop) < _FEWEST_ROWS or Footprint(loop).obstacle is not None:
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

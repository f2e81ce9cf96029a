"""The named fields of a `gemm` node."""

from __future__ import annotations

from typing import Any, NamedTuple

from withgrad.ir.nodes import Value, is_constant

GUARDED = "guarded"  # part of the chain rule, where zero times infinity is zero
OVERWRITES = "overwrites"  # c = a @ b: nothing was in c, which need not be cleared first


# An operand of the node, or what an emitter or an interpreter has made of it.
Field = Any


class Matrix(NamedTuple):
    """Element (i, j) is at `offset + i * down + j * across`, counting through the whole buffer."""

    buffer: Field
    offset: Field
    down: Field
    across: Field

    @property
    def transposed(self) -> Matrix:
        return self._replace(down=self.across, across=self.down)


class Product(NamedTuple):
    """c (m by n) += a (m by k) @ b (k by n)."""

    c: Matrix
    a: Matrix
    b: Matrix
    m: Field
    n: Field
    k: Field

    @classmethod
    def of(cls, args: tuple[Field, ...]) -> Product:
        """The product that a node's operands spell."""
        c, a, b = (Matrix(args[i], *args[6 + 3 * i : 9 + 3 * i]) for i in range(3))
        return cls(c, a, b, *args[3:6])

    @property
    def args(self) -> tuple[Value, ...]:
        matrices = (self.c, self.a, self.b)
        return (*[x.buffer for x in matrices], *self.sides, *[n for x in matrices for n in x[1:]])

    @property
    def sides(self) -> tuple[Field, Field, Field]:
        return self.m, self.n, self.k

    @property
    def transposed(self) -> Product:
        return Product(
            self.c.transposed, self.b.transposed, self.a.transposed, self.n, self.m, self.k
        )

    @property
    def has_vector(self) -> bool:
        return 1 in self.sides

    @property
    def is_known(self) -> bool:
        """Whether its sides and strides are fixed."""
        return is_constant((*self.sides, *self.c[2:], *self.a[2:], *self.b[2:]))

    def split(self) -> tuple[Matrix, list[Matrix]]:
        """For a vector product: its one true matrix, and its two vectors."""
        operands = [self.c, self.a, self.b]
        return operands.pop(0 if self.k == 1 else 1 if self.n == 1 else 2), operands

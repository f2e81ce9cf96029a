"""Spells out what only differentiation needed whole: copies, markers and compound operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.ir import formulas
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.nodes import FLOAT64, Block, Callback, Node, Storage, Value
from withgrad.ops import core
from withgrad.ops.elementwise import BY_NAME
from withgrad.passes.products import Product, find_batched, write_as_loops
from withgrad.passes.simplify import Simplifier


class NeedsGuards(Exception):
    """The unguarded chain rule gave NaN, which may be a zero times infinity that is really zero."""


def _guarded_product(state: Any, c: np.ndarray, a: np.ndarray, b: np.ndarray, *sizes: int) -> None:
    m, n, k = sizes[:3]

    def matrix(memory: np.ndarray, shape: tuple[int, int], start: int) -> np.ndarray:
        offset, *strides = (8 * size for size in sizes[start : start + 3])
        return np.ndarray(shape, np.float64, memory, offset, strides)

    if m and n and k:
        with np.errstate(all="ignore"):
            matrix(c, (m, n), 3)[...] += core.chain_matmul(
                matrix(a, (m, k), 6), matrix(b, (k, n), 9)
            )


class Lowering(Simplifier):
    """Without `guarded`, the chain rule multiplies plainly and a NaN gradient raises NeedsGuards."""

    speculation_limit = 10

    def __init__(self, program: Block, guarded: bool) -> None:
        super().__init__(program)
        self.guarded = guarded
        self.batched = find_batched(program)

    def elementwise(self, node: Node, args: list[Value]) -> Value:
        return self.expanded(node.op, args, node.attr)

    def expanded(self, name: str, args: list[Value], attr: Any) -> Value:
        if name == "chain" and not self.guarded:
            return self.builder.apply("multiply", *args, attr=FUSIBLE)
        expansion = BY_NAME[name].expansion
        if expansion is not None:
            return formulas.evaluate(self.builder, expansion, *args)
        return self.builder.apply(name, *args, attr=attr)

    def on_rule(self, node: Node, *buffers: Node) -> None:
        pass

    def on_copy(self, node: Node, target: Node, source: Node) -> None:
        b = self.builder
        b.each(target.args, lambda index: b.store(target, index, b.load(source, index)), target)

    def on_gemm(self, node: Node, *args: Value) -> None:
        product, guarded = Product.of(args), self.guarded and node.attr is True
        if product.has_vector and (guarded or node not in self.batched):
            write_as_loops(self.builder, product, guarded)
        elif guarded:
            self.builder.emit("call", args, attr=Callback(_guarded_product, 1, True, "matmul"))
        else:
            self.builder.emit("gemm", args)

    def on_vet(self, node: Node, buffer: Node) -> None:
        if self.guarded:
            return
        b = self.builder
        total = b.alloc((), Storage(FLOAT64, zeroed=True))  # NaN if any element is
        b.each(buffer.args, lambda index: b.accumulate(total, (), b.load(buffer, index)), total)
        b.check(b.apply("equal", b.load(total), b.load(total)), NeedsGuards)

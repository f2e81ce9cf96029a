"""Spells out what only differentiation needed whole: copies, markers and compound operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.ir import formulas
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.nodes import BOOL8, Block, Callback, Node, Storage, Value
from withgrad.ops import core
from withgrad.ops.elementwise import BY_NAME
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
        if self.guarded and node.attr:
            self.builder.emit("call", args, attr=Callback(_guarded_product, 1, True, "matmul"))
        else:
            self.builder.emit("gemm", args)

    def on_vet(self, node: Node, buffer: Node) -> None:
        if self.guarded:
            return
        b = self.builder
        found = b.alloc((), Storage(BOOL8, zeroed=True))

        def visit(index: tuple[Value, ...]) -> None:
            value = b.load(buffer, index)
            b.accumulate(found, (), b.apply("not_equal", value, value), "maximum")

        b.each(buffer.args, visit, found)
        b.check(b.apply("invert", b.load(found)), NeedsGuards)

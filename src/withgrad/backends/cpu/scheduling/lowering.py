"""Spells out what only differentiation needed whole: copies, markers and compound operations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from withgrad.backends.cpu.scheduling.products import find_batched, needs_blas, write_as_loops
from withgrad.ir import formulas
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.effects import loop_writes, written_by
from withgrad.ir.nodes import (
    FLOAT64,
    Attr,
    Block,
    Callback,
    Node,
    Storage,
    Value,
    as_node,
    blocks,
    static_size,
    walk,
)
from withgrad.ir.products import GUARDED, Product
from withgrad.ops import core
from withgrad.ops.elementwise import BY_NAME
from withgrad.passes.simplify.rebuild import Simplifier

_MOST_SPECULATED = 10  # operations, which together cost about as much as a mispredicted branch


class NeedsGuards(Exception):
    """The unguarded chain rule gave NaN, which may be a zero times infinity that is really zero."""


def spell_out(program: Block, guarded: bool) -> Block:
    return Lowering(program, guarded).run()


def _guarded_product(state: Any, c: np.ndarray, a: np.ndarray, b: np.ndarray, *sizes: int) -> None:
    m, n, k = sizes[:3]

    def matrix(memory: np.ndarray, shape: tuple[int, int], start: int) -> np.ndarray:
        offset, *strides = (memory.itemsize * size for size in sizes[start : start + 3])
        return np.ndarray(shape, memory.dtype, memory, offset, strides)

    if m and n and k:
        with np.errstate(all="ignore"):
            matrix(c, (m, n), 3)[...] += core.chain_matmul(
                matrix(a, (m, k), 6), matrix(b, (k, n), 9)
            )


def _sole_products(program: Block) -> dict[Node, Node]:
    """The buffers that hold just one product, of factors that do not change afterwards."""
    writers: dict[Node, list[Node]] = {}
    for node in walk(program):
        for buffer in written_by(node) if node.op != "vet" else ():
            writers.setdefault(buffer, []).append(node)
    found = {}
    for block in blocks(program):
        local, written_later = set(block), set[Node]()
        for node in reversed(block) if any(node.op == "gemm" for node in block) else ():
            if node.op == "gemm":
                c, a, b = (matrix.buffer for matrix in Product.of(node.args)[:3])
                if writers[c] == [node] and c in local and written_later.isdisjoint((a, b)):
                    found[c] = node
            written_later |= loop_writes([node], {})
    return found


class Lowering(Simplifier):
    """Unless `guarded`, the chain rule multiplies plainly, and NaN raises NeedsGuards."""

    speculation_limit = _MOST_SPECULATED

    def __init__(self, program: Block, guarded: bool) -> None:
        super().__init__(program)
        self.builder.keeps_places = False
        self.guarded = guarded
        self.batched = find_batched(program)
        self.sole_products = _sole_products(program)

    def elementwise(self, node: Node, args: list[Value]) -> Value:
        return self.expanded(node.op, args, node.attr)

    def expanded(self, name: str, args: list[Value], attr: Attr) -> Value:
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
        product, guarded = Product.of(args), self.guarded and node.attr == GUARDED
        is_small = not needs_blas(product)
        is_mixed = len({matrix.buffer.attr.dtype for matrix in product[:3]}) > 1
        if is_mixed or (is_small if guarded else product.has_vector and node not in self.batched):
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
        product = self.sole_products.get(node.args[0])
        factors = [as_node(self.values[factor]) for factor in product.args[1:3]] if product else []
        sizes = [static_size(x) or math.inf for x in (buffer, *factors)]
        # Only infinity or NaN in a factor can make a product's NaN, and they may be far smaller.
        probes = (
            [(x, 0.0) for x in factors]
            if factors and sum(sizes[1:]) < sizes[0]
            else [(buffer, 1.0)]
        )
        for x, weight in probes:

            def add(index: tuple[Value, ...], x: Node = x, weight: float = weight) -> None:
                b.accumulate(total, (), b.multiply(b.load(x, index), weight))

            b.each(x.args, add, total)
        b.check(b.apply("equal", b.load(total), b.load(total)), NeedsGuards)

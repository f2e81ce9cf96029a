"""Matrix products: a register-blocked kernel for small and batched ones, BLAS for the rest."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from withgrad.backends.cpu import blas
from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu.arithmetic import as_real, stored_type
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.writer import Module, Val, Writer, constant
from withgrad.ir.nodes import FLOAT64
from withgrad.ir.products import Matrix, Product

_ACCUMULATORS = 12  # vector registers, leaving some for the operands
_BLOCK_HEIGHTS = (4, 3, 6)
_LOAD_SLOTS, _LATENCY_SLOTS = 1.3, 9  # in the time of one multiply-add
_MASKED_BYTES = 32  # registers this wide come with masked loads
_PANEL_DEPTH = 64
_SHORT_ROW, _ALIASING_ROW = 32, 128  # elements; rows a multiple of the latter share cache sets
Allocate = Callable[[int], str]


def _place(w: Writer, *terms: tuple[Val, int]) -> Val:
    offset = constant(0)
    for index, stride in terms:
        offset = w.add(offset, w.multiply(index, constant(stride)))
    return offset


def _moved(w: Writer, memory: Memory, *terms: tuple[Val, int]) -> Memory:
    return Memory(memory.at(w, _place(w, *terms).text), memory.dtype, [])


def _in_lanes(w: Writer, first: int, count: int) -> Val:
    """Sets the writer's lanes to cover `count` elements from `first`, and gives their offsets."""
    # LLVM splits a vector whose length is not a power of two at each step of a loop.
    w.lanes, w.mask = 1 << (count - 1).bit_length(), None
    if count < w.lanes:
        flags = ", ".join(f"i1 {int(lane < count)}" for lane in range(w.lanes))
        w.mask = Val(f"<{flags}>", "i1", True)
    return Val(str(first), "i64", step=constant(1) if count > 1 else None)


def _in_blocks(w: Writer, extent: int, size: int, visit: Callable[[Val, int], None]) -> None:
    whole = extent - extent % size
    if whole == size:
        visit(constant(0), size)
    elif whole:
        with w.counting(constant(whole), size) as (start, _):
            visit(start, size)
    if extent > whole:
        visit(constant(whole), extent - whole)


def _registers(columns: int, lanes: int, can_mask: bool) -> list[tuple[int, int]]:
    """A row as pieces that each fit a register: where each starts, and its length."""
    pieces, first = [], 0
    while first < columns:
        rest = columns - first
        pieces.append((first, min(lanes, rest if can_mask else 1 << rest.bit_length() - 1)))
        first += pieces[-1][1]
    return pieces


def _block_shape(m: int, n: int, lanes: int) -> tuple[int, int]:
    """The rows and registers per row that cover the result in the fewest cycles."""
    vectors = -(-n // lanes)

    def cycles(shape: tuple[int, int]) -> float:
        rows, columns = (
            [(size, extent // size), (extent % size, 1)]
            for extent, size in zip((m, vectors), shape)
        )
        # A step waits for its multiply-adds, for its loads, or for the previous step.
        return sum(
            i * j * max(r * c, _LOAD_SLOTS * (r + c), _LATENCY_SLOTS)
            for r, i in rows
            for c, j in columns
            if r and c
        )

    return min(((rows, _ACCUMULATORS // rows) for rows in _BLOCK_HEIGHTS), key=cycles)


def _kernel(module: Module, p: Product, lanes: int, overwrites: bool) -> str:
    """A function for one shape of product, whose `b` and `c` have contiguous rows.

    It computes in the type of the factors. That of `c` may be wider.
    """
    dtype, result = p.a.buffer.dtype, p.c.buffer.dtype
    layout = (*p.sides, p.c.down, p.a.down, p.a.across, p.b.down, overwrites, dtype, result)
    symbol = "@wg.product." + ".".join(map(str, layout))
    if symbol in module.parts:
        return symbol
    w, real = Writer(module), stored_type(dtype)
    height, width = _block_shape(p.m, p.n, lanes)
    starts_from_c = dtype == result and not overwrites

    def block(row: Val, rows: int, column: Val, columns: int, start: Val, depth: int) -> None:
        a = _moved(w, Memory("%a", dtype, []), (row, p.a.down), (start, p.a.across))
        b = _moved(w, Memory("%b", dtype, []), (start, p.b.down), (column, 1))
        c = _moved(w, Memory("%c", result, []), (row, p.c.down), (column, 1))
        pieces = _registers(columns, lanes, lanes * dtype.itemsize >= _MASKED_BYTES)
        sums = {}
        for r, (first, count) in itertools.product(range(rows), pieces):
            place = _in_lanes(w, r * p.c.down + first, count)
            sums[r, first, count] = total = w.stack(w.wide(real), align=64)
            initial = access.load(w, c, place).text if starts_from_c else "zeroinitializer"
            w.do(f"store {w.wide(real)} {initial}, ptr {total}")
        with w.counting(constant(depth)) as (step, _):
            lefts, rights = _moved(w, a, (step, p.a.across)), _moved(w, b, (step, p.b.down))
            loaded: dict[int, Val] = {}
            # The shorter side's operands stay in registers while the longer side's pass through.
            for r, first, count in sorted(sums, key=lambda place: place[rows < len(pieces)]):
                place, total = _in_lanes(w, first, count), sums[r, first, count]
                if first not in loaded:
                    loaded[first] = access.load(w, rights, place)
                left = access.load(w, lefts, constant(r * p.a.down))
                current = Val(w.let(f"load {w.wide(real)}, ptr {total}"), real, count > 1)
                updated = w.intrinsic("fmuladd", left, loaded[first], current)
                w.do(f"store {w.typed(updated)}, ptr {total}")
        for (r, first, count), total in sums.items():
            place = _in_lanes(w, r * p.c.down + first, count)
            value = Val(w.let(f"load {w.wide(real)}, ptr {total}"), real, count > 1)
            op = None if starts_from_c or overwrites else "add"
            access.store(w, c, place, as_real(w, value, stored_type(result)), op)

    def panel(start: Val, depth: int) -> None:
        def across(row: Val, rows: int) -> None:
            _in_blocks(w, p.n, width * lanes, lambda j, n: block(row, rows, j, n, start, depth))

        def down(column: Val, columns: int) -> None:
            _in_blocks(w, p.m, height, lambda i, m: block(i, m, column, columns, start, depth))

        if p.m >= p.n:  # the larger operand is read from memory once
            _in_blocks(w, p.m, height, across)
        else:
            _in_blocks(w, p.n, width * lanes, down)

    _in_blocks(w, p.k, p.k if overwrites else _panel_depth(p), panel)
    w.do("ret void")
    w.define(symbol, f"internal void {symbol}(ptr noalias %c, ptr %a, ptr %b) noinline")
    return symbol


def _panel_depth(p: Product) -> int:
    """Rows of `b` to use at a time. Far-apart rows compete for the same few cache sets."""
    if p.b.down <= _SHORT_ROW:
        return int(p.k)
    return _PANEL_DEPTH // 4 if p.b.down % _ALIASING_ROW == 0 else _PANEL_DEPTH


class Products:
    """Writes one product, whose factors have a dtype. A register holds `lanes` of float64."""

    def __init__(self, w: Writer, lanes: int, allocate: Allocate, dtype: np.dtype[Any]) -> None:
        self.w, self.allocate, self.dtype = w, allocate, dtype
        self.lanes = lanes * FLOAT64.itemsize // dtype.itemsize

    def scratch(self, elements: int) -> Memory:
        return Memory(self.allocate(elements * self.dtype.itemsize), self.dtype, [])

    def for_each_lane(self, length: int) -> Memory:
        return replace(self.scratch(length * self.w.lanes), lanes=self.w.lanes, mask=self.w.mask)

    def run_kernel(self, p: Product, overwrites: bool = False) -> None:
        """The matrices of `p` start at their buffers' pointers, and their strides are numbers."""
        symbol = _kernel(self.w.module, p, self.lanes, overwrites)
        self.w.do(f"call void {symbol}({', '.join(f'ptr {x.buffer.pointer}' for x in p[:3])})")

    def resolved(self, x: Matrix) -> Matrix:
        return Matrix(_moved(self.w, x.buffer, (x.offset, 1)), 0, x.down.number, x.across.number)

    def by_rows(self, x: Matrix, rows: int, columns: int) -> Matrix:
        """The matrix with contiguous rows, copied if need be."""
        if x.across == 1:
            return x
        w, copy = self.w, self.scratch(rows * columns)
        with w.counting(constant(rows)) as (i, _):

            def move(j: Val, count: int) -> None:
                w.lanes = count
                source, target = (
                    _place(w, (i, x.down), (j, x.across)),
                    _place(w, (i, columns), (j, 1)),
                )
                if count > 1:
                    source = Val(source.text, "i64", step=constant(x.across))
                    target = Val(target.text, "i64", step=constant(1))
                access.store(w, copy, target, access.load(w, x.buffer, source))

            outer = w.lanes, w.mask
            w.mask = None
            _in_blocks(w, columns, 2 * self.lanes, move)
            w.lanes, w.mask = outer
        return Matrix(copy, 0, columns, 1)

    def small(self, p: Product, overwrites: bool) -> None:
        p = Product(*map(self.resolved, p[:3]), *[side.number for side in p.sides])
        p = p if p.c.across == 1 else p.transposed
        if overwrites and _panel_depth(p._replace(b=p.b._replace(down=max(p.b.down, p.n)))) < p.k:
            self.w.clear(p.c.buffer.pointer, str(p.c.buffer.dtype.itemsize * p.m * p.n))
            overwrites = False
        self.run_kernel(p._replace(b=self.by_rows(p.b, p.k, p.n)), overwrites)

    def by_lanes(self, x: Matrix, length: int, stride: Val, masked: bool) -> Matrix:
        """A vector of each lane, as the columns of a matrix. Idle lanes hold zero if `masked`."""
        w = self.w
        if x.buffer.lanes > 1 and not x.offset.varies and not (masked and w.mask):
            return Matrix(_moved(w, x.buffer, (x.offset, w.lanes)), 0, w.lanes * stride.number, 1)
        step = x.offset.step and x.offset.step.number
        if masked and step and x.buffer.lanes == 1 and w.mask is None:  # rows of data, in place
            first = _moved(w, x.buffer, (Val(x.offset.text, "i64"), 1))
            return Matrix(first, 0, stride.number, step)
        copy = self.for_each_lane(length)
        with w.counting(constant(length)) as (i, _):
            value = access.load(
                w, x.buffer, x.buffer.offset(w, [w.add(x.offset, w.multiply(i, stride))])
            )
            access.store(w, copy, copy.offset(w, [i]), access.running_part(w, "add", value))
        return Matrix(Memory(copy.pointer, self.dtype, []), 0, w.lanes, 1)

    def batched(self, p: Product, overwrites: bool) -> None:
        """A vector product in a SIMD loop."""
        w = self.w
        p = p._replace(m=p.m.number, n=p.n.number, k=p.k.number)
        if p.k == 1:  # the lanes' outer products, summed
            p = p if p.c.across.number == 1 else p.transposed
            left, right = (
                self.by_lanes(p.a, p.m, p.a.down, True),
                self.by_lanes(p.b, p.n, p.b.across, True),
            )
            right = self.by_rows(right.transposed, w.lanes, p.n)
            self.run_kernel(Product(self.resolved(p.c), left, right, p.m, p.n, w.lanes))
            return
        p = p if p.n == 1 else p.transposed
        product = Product(
            p.c, self.resolved(p.a), self.by_lanes(p.b, p.k, p.b.down, False), p.m, w.lanes, p.k
        )
        if p.c.buffer.lanes > 1 and not p.c.offset.varies and w.mask is p.c.buffer.mask:
            self.run_kernel(
                product._replace(c=self.by_lanes(p.c, p.m, p.c.down, False)), overwrites
            )
            return
        result = self.for_each_lane(p.m)
        self.run_kernel(product._replace(c=Matrix(result, 0, w.lanes, 1)), True)
        with w.counting(constant(p.m)) as (i, _):
            position = w.add(p.c.offset, w.multiply(i, p.c.down))
            value = access.load(w, result, result.offset(w, [i]))
            value = as_real(w, value, stored_type(p.c.buffer.dtype))
            access.accumulate(w, p.c.buffer, p.c.buffer.offset(w, [position]), value, "add")

    def through_blas(self, p: Product, overwrites: bool) -> None:
        w = self.w
        by_columns = w.let(f"icmp eq i64 {p.c.down.text}, 1")
        for condition, q in ((by_columns, p), (w.let(f"xor i1 {by_columns}, true"), p.transposed)):
            with w.when(condition):
                blas.multiply(w, q, overwrites)

"""Matrix products: a register-blocked kernel for small and batched ones, BLAS for the rest."""

from __future__ import annotations

from collections.abc import Callable

from withgrad.backends.cpu import blas
from withgrad.backends.cpu import memory as access
from withgrad.backends.cpu.arithmetic import as_real, stored_type
from withgrad.backends.cpu.memory import Memory
from withgrad.backends.cpu.writer import REALS, Module, Val, Writer, constant
from withgrad.ir.nodes import FLOAT64
from withgrad.ir.products import Matrix, Product

_ACCUMULATORS = 12  # vector registers, leaving some for the operands
_PANEL_DEPTH = 64
Allocate = Callable[[int], str]


def _at(w: Writer, scalar: str, pointer: str, *terms: tuple[Val, int]) -> str:
    offset = constant(0)
    for index, stride in terms:
        offset = w.add(offset, w.multiply(index, constant(stride)))
    return w.let(f"getelementptr {scalar}, ptr {pointer}, i64 {offset.text}")


def _in_blocks(w: Writer, extent: int, size: int, visit: Callable[[Val, int], None]) -> None:
    whole = extent - extent % size
    if whole == size:
        visit(constant(0), size)
    elif whole:
        with w.counting(constant(whole), size) as (start, _):
            visit(start, size)
    if extent > whole:
        visit(constant(whole), extent - whole)


def _registers(columns: int, lanes: int) -> list[tuple[int, int]]:
    """A row as pieces whose widths are powers of two; LLVM splits others up at each loop step."""
    pieces, first = [], 0
    while first < columns:
        pieces.append((first, min(lanes, 1 << (columns - first).bit_length() - 1)))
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
            i * j * max(r * c, 1.3 * (r + c), 9) for r, i in rows for c, j in columns if r and c
        )

    return min(((rows, _ACCUMULATORS // rows) for rows in (4, 3, 6)), key=cycles)


def _kernel(
    module: Module, p: Product, lanes: int, overwrites: bool, real: str, result: str
) -> str:
    """A function for one shape of product, whose `b` and `c` have contiguous rows.

    It computes in the type `real`. That of `c`, `result`, may be wider.
    """
    symbol = "@wg.product." + ".".join(
        map(
            str, (p.m, p.n, p.k, p.c.down, p.a.down, p.a.across, p.b.down, overwrites, real, result)
        )
    )
    if symbol in module.parts:
        return symbol
    w = Writer(module)
    height, width = _block_shape(p.m, p.n, lanes)

    def block(row: Val, rows: int, column: Val, columns: int, start: Val, depth: int) -> None:
        a = _at(w, real, "%a", (row, p.a.down), (start, p.a.across))
        b = _at(w, real, "%b", (start, p.b.down), (column, 1))
        corner = _at(w, result, "%c", (row, p.c.down), (column, 1))
        pieces = _registers(columns, lanes)
        sums = {}
        for r in range(rows):
            for first, count in pieces:
                wide, target = (
                    w.wide(real, count),
                    _at(w, result, corner, (constant(r), p.c.down), (constant(first), 1)),
                )
                sums[r, first] = total, _, _ = w.stack(wide, align=64), target, wide
                initial = (
                    "zeroinitializer"
                    if overwrites or real != result
                    else w.let(f"load {wide}, ptr {target}, align {REALS[real]}")
                )
                w.do(f"store {wide} {initial}, ptr {total}")
        with w.counting(constant(depth)) as (step, _):
            lefts, rights = _at(w, real, a, (step, p.a.across)), _at(w, real, b, (step, p.b.down))
            # The shorter side's operands stay in registers while the longer side's pass through.
            for r, first in sorted(sums, key=lambda place: place[rows < len(pieces)]):
                total, _, wide = sums[r, first]
                w.lanes = dict(pieces)[first]
                left = Val(
                    w.let(f"load {real}, ptr {_at(w, real, lefts, (constant(r), p.a.down))}"), real
                )
                operands = (
                    f"load {wide}, ptr {at}, align {REALS[real]}"
                    for at in (_at(w, real, rights, (constant(first), 1)), total)
                )
                right, current = (Val(w.let(text), real, w.lanes > 1) for text in operands)
                w.do(
                    f"store {wide} {w.intrinsic('fmuladd', left, right, current).text}, ptr {total}"
                )
            w.lanes = 1
        for (_, first), (total, target, wide) in sums.items():
            w.lanes = dict(pieces)[first]
            value = as_real(w, Val(w.let(f"load {wide}, ptr {total}"), real, w.lanes > 1), result)
            if real != result and not overwrites:
                before = w.let(f"load {w.type(value)}, ptr {target}, align {REALS[result]}")
                value = w.binary("fadd", value, value._replace(text=before))
            w.do(f"store {w.typed(value)}, ptr {target}, align {REALS[result]}")
        w.lanes = 1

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
    return p.k if p.b.down <= 32 else _PANEL_DEPTH // 4 if p.b.down % 128 == 0 else _PANEL_DEPTH


class Products:
    """Writes one product. A register holds `lanes` values of float64."""

    def __init__(self, w: Writer, lanes: int, allocate: Allocate, p: Product) -> None:
        self.w, self.dtype = w, p.a.buffer.dtype
        self.real, self.result = stored_type(self.dtype), stored_type(p.c.buffer.dtype)
        self.lanes = lanes * FLOAT64.itemsize // self.dtype.itemsize
        self.allocate = lambda elements: allocate(elements * self.dtype.itemsize)

    def run_kernel(self, p: Product, overwrites: bool = False, result: str | None = None) -> None:
        """The buffers of `p` are pointers here, and its strides plain numbers."""
        symbol = _kernel(self.w.module, p, self.lanes, overwrites, self.real, result or self.result)
        self.w.do(f"call void {symbol}(ptr {p.c.buffer}, ptr {p.a.buffer}, ptr {p.b.buffer})")

    def resolved(self, x: Matrix) -> Matrix:
        return Matrix(x.buffer.at(self.w, x.offset.text), 0, x.down.number, x.across.number)

    def by_rows(self, x: Matrix, rows: int, columns: int) -> Matrix:
        """The matrix with contiguous rows, copied if need be."""
        if x.across == 1:
            return x
        w, copy = self.w, Matrix(self.allocate(rows * columns), 0, columns, 1)
        with w.counting(constant(rows)) as (i, _):

            def move(j: Val, count: int) -> None:
                w.lanes = count
                offset = w.add(w.multiply(i, constant(x.down)), w.multiply(j, constant(x.across)))
                source = (
                    offset._replace(step=constant(x.across), number=None) if count > 1 else offset
                )
                values = access.load(w, Memory(x.buffer, self.dtype, []), source)
                target = _at(w, self.real, copy.buffer, (i, columns), (j, 1))
                w.do(f"store {w.typed(values)}, ptr {target}, align {self.dtype.itemsize}")

            outer = w.lanes, w.mask
            w.mask = None
            _in_blocks(w, columns, 2 * self.lanes, move)
            w.lanes, w.mask = outer
        return copy

    def small(self, p: Product, overwrites: bool) -> None:
        p = Product(*map(self.resolved, p[:3]), *[side.number for side in p[3:]])
        p = p if p.c.across == 1 else p.transposed
        if overwrites and _panel_depth(p._replace(b=p.b._replace(down=max(p.b.down, p.n)))) < p.k:
            self.w.clear(p.c.buffer, str(REALS[self.result] * p.m * p.n))
            overwrites = False
        self.run_kernel(p._replace(b=self.by_rows(p.b, p.k, p.n)), overwrites)

    def by_lanes(self, x: Matrix, length: int, stride: Val, masked: bool) -> Matrix:
        """A vector of each lane, as the columns of a matrix. Idle lanes hold zero if `masked`."""
        w = self.w
        if x.buffer.lanes > 1 and not x.offset.varies and not (masked and w.mask):
            start = w.multiply(x.offset, constant(w.lanes))
            return Matrix(x.buffer.at(w, start.text), 0, w.lanes * stride.number, 1)
        copy = Memory(self.allocate(length * w.lanes), self.dtype, [], w.lanes, w.mask)
        with w.counting(constant(length)) as (i, _):
            value = access.load(
                w, x.buffer, x.buffer.offset(w, [w.add(x.offset, w.multiply(i, stride))])
            )
            access.store(w, copy, copy.offset(w, [i]), access.running_part(w, "add", value))
        return Matrix(copy.pointer, 0, w.lanes, 1)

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
        result = Memory(self.allocate(p.m * w.lanes), self.dtype, [], w.lanes, w.mask)
        self.run_kernel(product._replace(c=Matrix(result.pointer, 0, w.lanes, 1)), True, self.real)
        with w.counting(constant(p.m)) as (i, _):
            position = w.add(p.c.offset, w.multiply(i, p.c.down))
            value = as_real(w, access.load(w, result, result.offset(w, [i])), self.result)
            access.accumulate(w, p.c.buffer, p.c.buffer.offset(w, [position]), value, "add")

    def through_blas(self, p: Product, overwrites: bool) -> None:
        w = self.w
        by_columns = w.let(f"icmp eq i64 {p.c.down.text}, 1")
        for condition, q in ((by_columns, p), (w.let(f"xor i1 {by_columns}, true"), p.transposed)):
            with w.when(condition):
                blas.multiply(w, q, overwrites)

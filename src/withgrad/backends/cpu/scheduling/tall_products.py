"""Cuts tall matrix products into blocks for our own kernels, so that our threads can share them.

BLAS gains little from its packing when one side is small, and its threads, which spin between
calls, slow those of the rest of the program. Where that rest is most of the work, our kernels take
wider products too.
"""

from __future__ import annotations

from dataclasses import replace

from withgrad.backends.cpu.scheduling.costs import block_cost, operation_cost
from withgrad.backends.cpu.scheduling.products import needs_blas, write_as_loops
from withgrad.ir.builder import Builder, Index
from withgrad.ir.nodes import Block, Node, Storage, Value, blocks, walk
from withgrad.ir.products import OVERWRITES, Matrix, Product
from withgrad.passes.costs import trips

_CACHED_ELEMENTS = 2**13  # the most in the operand that every block uses
_ELEMENTS_BESIDE_LOOPS = 2**18
_ELEMENTS_FOR_OPEN_LENGTH = 2**12  # fewer, as the last rows then go one at a time
_BLOCK_WORK = 2**18  # multiply-adds
_KERNEL_ROWS = 12  # a multiple of every height that the kernel may choose
_LEAST_DEPTH = 48


def split_tall_products(program: Block, lanes: int) -> None:
    """Only if that leaves nothing to BLAS."""
    large = {
        node: _by_rows(Product.of(node.args))
        for node in walk(program)
        if node.op == "gemm" and needs_blas(Product.of(node.args))
    }
    is_minor = bool(large) and _is_mostly_loops(program, lanes)
    if large and all(_is_tall(p, is_minor) for p in large.values()):
        for block in list(blocks(program)):
            block[:] = [
                part
                for node in block
                for part in (_in_blocks(node, large[node]) if node in large else [node])
            ]


def _cycles_in_products(block: Block) -> float:
    return sum(
        operation_cost(node)
        if node.op == "gemm"
        else (trips(node) if node.op == "loop" else 1)
        * _cycles_in_products(node.body + node.orelse)
        for node in block
    )


def _is_mostly_loops(program: Block, lanes: int) -> bool:
    products = _cycles_in_products(program)
    return (block_cost(program, lanes) - products) / lanes > products


def _by_rows(p: Product) -> Product:
    return p if p.c.across == 1 else p.transposed


def _cuts_rows(p: Product) -> bool:
    """Whether the side to cut is the result's rows, rather than the one summed over."""
    return type(p.m) is Node or (type(p.k) is not Node and p.m >= p.k)


def _is_tall(p: Product, is_minor: bool) -> bool:
    line = p._replace(m=1) if _cuts_rows(p) else p._replace(k=1)
    most = _ELEMENTS_BESIDE_LOOPS if is_minor else _CACHED_ELEMENTS
    most = most if p.is_known else _ELEMENTS_FOR_OPEN_LENGTH
    return line.is_known and p.c.across == 1 and 0 < _work(line) <= most


def _work(p: Product) -> int:
    return int(p.m * p.n * p.k)


def _in_blocks(node: Node, p: Product) -> Block:
    b = Builder(hoists=False)
    b.location, mode, cuts_rows = node.location, node.attr, _cuts_rows(p)
    if cuts_rows and p.b.across != 1:
        p = p._replace(b=_contiguous(b, p.b, p.k, p.n))
    if not cuts_rows and mode == OVERWRITES:
        p.c.buffer.attr, mode = replace(p.c.buffer.attr, zeroed=True), None

    def part(start: Value, count: int) -> Product:
        def moved(x: Matrix, stride: int) -> Matrix:
            return x._replace(offset=b.add(x.offset, b.multiply(start, stride)))

        if cuts_rows:
            return p._replace(c=moved(p.c, p.c.down), a=moved(p.a, p.a.down), m=count)
        return p._replace(a=moved(p.a, p.a.across), b=moved(p.b, p.b.down), k=count)

    def cover(start: Value, end: Value, size: int) -> Value:
        """Emits as many whole blocks as fit, and gives where they end."""
        whole = b.apply("floor_divide", b.subtract(end, start), size)
        with b.loop(whole) as number:
            block = part(b.add(start, b.multiply(number, size)), size)
            if size == 1:
                write_as_loops(b, block, guarded=False)
            else:
                b.emit("gemm", block.args, attr=mode)
        return b.add(start, b.multiply(whole, size))

    length = p.m if cuts_rows else p.k
    size = max(_BLOCK_WORK // _work(part(0, 1)), 2 * _KERNEL_ROWS if cuts_rows else _LEAST_DEPTH)
    size -= size % _KERNEL_ROWS
    if type(length) is Node:
        done: Value = 0
        for piece in (size, _KERNEL_ROWS, 1):
            done = cover(done, length, piece)
    else:
        done = cover(0, length - 2, size)  # the rest must not be a vector, which no kernel takes
        b.emit("gemm", part(done, length - done).args, attr=mode)
    return b.scopes[0].block


def _contiguous(b: Builder, x: Matrix, rows: int, columns: int) -> Matrix:
    copy = b.alloc((rows, columns), Storage(x.buffer.attr.dtype))

    def move(index: Index) -> None:
        steps = b.add(b.multiply(index[0], x.down), b.multiply(index[1], x.across))
        b.store(copy, index, b.load(x.buffer, (b.add(x.offset, steps),)))

    b.each((rows, columns), move)
    return Matrix(copy, 0, columns, 1)

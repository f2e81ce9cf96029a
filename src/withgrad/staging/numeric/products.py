"""Matrix products on stand-ins: loops that can fuse, or `gemm` where a kernel will be faster."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.algebra import FUSIBLE
from withgrad.ir.builder import Index
from withgrad.ir.nodes import Value, is_constant
from withgrad.ir.products import GUARDED, Matrix, Product
from withgrad.passes.costs import guess
from withgrad.staging.context import Raised, now, require
from withgrad.staging.numeric.arithmetic import broadcast_extents, stretched
from withgrad.staging.numeric.arrays import cast, reduce
from withgrad.staging.values import Array, DType, allocate, converted, item_or_array

_SHORTEST_SIDE, _LEAST_WORK = 5, 512
_LEAST_LAYER, _LONGEST_LAYER_SIDE = 200, 900


def _suits_gemm(sides: Index) -> bool:
    sizes = [guess(side) for side in sides]
    if min(sizes) < _SHORTEST_SIDE:
        return False
    if len(sides) == 3:
        return math.prod(sizes) >= _LEAST_WORK
    # A layer's matrix times a vector; a longer matrix is data, whose rows fuse with what follows.
    is_layer = len(sides) == 2 and is_constant(sides) and max(sizes) <= _LONGEST_LAYER_SIDE
    return is_layer and math.prod(sizes) >= _LEAST_LAYER


def matmul(a: Array, b: Array, product: str = "multiply") -> Any:
    if type(a) is not Array or type(b) is not Array or not (a.ndim and b.ndim):
        raise Raised(ValueError("matmul: an operand does not have enough dimensions"))
    builder, dtype = now.builder, np.result_type(a.read().dtype, b.read().dtype)
    rows, columns = a.extents[-2:-1], b.extents[-1:] if b.ndim > 1 else ()
    inner = (a.extents[-1], b.extents[-min(b.ndim, 2)])
    mismatch = "matmul: the operands' inner dimensions differ ({} and {})"
    require(builder.apply("equal", *inner), ValueError, mismatch, *inner)
    depth = inner[1] if type(inner[1]) is int else inner[0]
    batch = broadcast_extents(a.extents[:-2], b.extents[:-2])
    a = stretched(a, (*batch, *rows, depth))
    b = stretched(b, (*batch, depth, *columns))
    if dtype.kind == "f" and _suits_gemm((*rows, *columns, depth)):
        result = allocate((*batch, *rows, *columns), dtype, zeroed=True)
        matrices = [result, a, b]
        if not rows:
            matrices = [_with_axis(result, len(batch)), _with_axis(a, len(batch)), b]
        elif not columns:
            matrices = [_with_axis(result, result.ndim), a, _with_axis(b, b.ndim)]
        _emit_gemm([_laid_out(x, dtype) for x in matrices], product == "chain")
        return result

    def term(index: Index) -> Value:
        left = a.element((*index[: len(batch) + len(rows)], index[-1]))
        right = b.element((*index[: len(batch)], index[-1], *index[len(batch) + len(rows) : -1]))
        factors = converted(left, a.dtype, dtype), converted(right, b.dtype, dtype)
        return builder.apply(product, *factors, attr=FUSIBLE if product == "multiply" else None)

    extents = (*batch, *rows, *columns, depth)
    return item_or_array(reduce(extents, (len(extents) - 1,), dtype, "add", 0, term))


def _with_axis(x: Array, axis: int) -> Array:
    return x.view(
        (*x.extents[:axis], 1, *x.extents[axis:]), (*x.steps[:axis], x.still, *x.steps[axis:])
    )


def _laid_out(x: Array, dtype: DType) -> Array:
    """The matrices, in one dtype, with one unit stride and rows or columns that do not overlap."""
    flat = x.flattened()
    (down,), (across,) = flat.steps[-2:]
    height, width = x.extents[-2:]
    by_rows = across == 1 and (height == 1 or integers.at_most(width, down))
    by_columns = down == 1 and (width == 1 or integers.at_most(height, across))
    return flat if x.dtype == dtype and (by_rows or by_columns) else cast(x, dtype).flattened()


def _emit_gemm(matrices: list[Array], guarded: bool) -> None:
    builder, (c, a, b) = now.builder, matrices
    sizes = (a.extents[-2], b.extents[-1], a.extents[-1])
    for size in (*sizes, *[step for x in matrices for (step,) in x.steps[-2:]]):
        too_long = "a matrix has over 2**31 rows or columns"
        require(builder.apply("less", size, 2**31), CompileError, too_long)

    def multiply(index: Index) -> None:
        target, left, right = (
            Matrix(x.buffer, x.locate(index)[0], x.steps[-2][0], x.steps[-1][0]) for x in matrices
        )
        product = Product(target, left, right, *sizes)
        builder.emit("gemm", product.args, attr=GUARDED if guarded else None)

    builder.each(a.extents[:-2], multiply, c.buffer)

"""The core array operations, on stand-ins."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from withgrad.ir import integers
from withgrad.ir.builder import TINY_SIZE, Index
from withgrad.ir.nodes import INT64, TYPES, ZEROS, Value, is_constant, same, scalar_type
from withgrad.staging.context import Raised, now, require
from withgrad.staging.numeric.arithmetic import match_extents, stretched_to
from withgrad.staging.numeric.layout import is_by_columns
from withgrad.staging.retries import Tactic
from withgrad.staging.values import (
    UINT64,
    Array,
    DType,
    Operand,
    Staged,
    allocate,
    as_index,
    as_scalar,
    converted,
    copy_of,
    dense_view,
    generate,
    is_number,
    item_or_array,
    require_held,
    scalar,
    supported,
)

_CLEARED_SIZE = 2048  # LLVM may assume that unset stack memory is never read


def constant_array(data: np.ndarray) -> Array:
    require_held(data)
    if data.size > TINY_SIZE:
        return copy_of(now.inputs.constant_array(np.array(data, supported(data.dtype), order="C")))
    result = allocate(data.shape, data.dtype)
    for index in np.ndindex(data.shape):
        now.builder.store(result.buffer, index, data[index].item())
    return result


def as_array(x: Staged) -> Array:
    """An `Array` of a number, or the array itself."""
    if type(x) is Array:
        return x
    number = as_scalar(x)
    return generate((), number.dtype, lambda _: converted(number.node, number.dtype, number.dtype))


def _extents(shape: Iterable[Staged]) -> Index:
    b, extents = now.builder, []
    for extent in map(as_index, shape):
        require(
            b.apply("greater_equal", extent, 0), ValueError, "negative dimensions are not allowed"
        )
        require(
            b.apply("less_equal", extent, integers.MAX_EXTENT), MemoryError, "an array is too large"
        )
        extents.append(b.apply("minimum", b.apply("maximum", extent, 0), integers.MAX_EXTENT))
    return tuple(extents)


def empty(shape: Iterable[Staged], dtype: DTypeLike) -> Array:
    extents = _extents(shape)
    return allocate(
        extents, np.dtype(dtype), is_constant(extents) and math.prod(extents) <= _CLEARED_SIZE
    )


def full(shape: Iterable[Staged], value: Staged, dtype: DTypeLike) -> Array:
    dtype, number = supported(np.dtype(dtype)), as_scalar(value)
    filler = converted(number.node, number.dtype, dtype)
    if same(filler, ZEROS[TYPES[dtype.kind]]):
        return allocate(_extents(shape), dtype, zeroed=True)
    return generate(_extents(shape), dtype, lambda _: filler)


def arange(count: Staged) -> Array:
    count = now.builder.apply("maximum", as_index(count), 0)
    return generate(_extents([scalar(count, INT64)]), INT64, lambda index: index[0])


def cast(x: Any, dtype: DTypeLike, order: str = "K") -> Any:
    dtype = supported(np.dtype(dtype))
    if is_number(x):
        number = as_scalar(x)
        return scalar(converted(number.node, number.dtype, dtype), dtype)
    x = x.read()
    if order == "K" and is_by_columns(x):
        result = cast(x.transposed(), dtype).transposed()
        now.heap.from_columns.add(result.buffer)
        return result
    result = generate(x.extents, dtype, lambda index: converted(x.element(index), x.dtype, dtype))
    result.permuted = order == "F" or (x.permuted and order != "C")
    return result


def stack(items: list[Staged]) -> Array:
    """`np.array` of a list of numbers or of arrays."""
    parts = [x.read() if type(x) is Array else as_scalar(x) for x in items]
    shapes = [x.extents if type(x) is Array else () for x in parts]
    ragged = "setting an array element with a sequence: the shapes differ"
    if len(set(map(len, shapes))) > 1:
        raise Raised(ValueError(ragged))
    extents = shapes[0]
    for shape in shapes:
        extents = tuple([match_extents(a, b, ragged) for a, b in zip(extents, shape)])
    dtype, b = np.result_type(*{x.dtype for x in parts}), now.builder
    result = allocate((len(parts), *extents), dtype)
    for row, part in enumerate(parts):

        def put(index: Index, row: int = row, part: Any = part) -> None:
            value = part.element(index) if type(part) is Array else part.node
            b.store(result.buffer, (row, *index), converted(value, part.dtype, dtype))

        b.each(extents, put, result.buffer)
    return result


# Views


def transpose(x: Operand, axes: tuple[int, ...]) -> Array:
    x = as_array(x)
    order = np.lib.array_utils.normalize_axis_tuple(axes, x.ndim)
    if len(order) != x.ndim:
        raise Raised(ValueError("axes don't match array"))
    return x.view(tuple([x.extents[k] for k in order]), [x.steps[k] for k in order])


def diagonal(x: Array, offset: Staged) -> Array:
    b, k = now.builder, as_index(offset)
    first = (b.apply("maximum", b.subtract(0, k), 0), b.apply("maximum", k, 0))
    lengths = [b.subtract(n, start) for n, start in zip(x.extents[-2:], first)]
    length = b.apply("maximum", b.apply("minimum", *lengths), 0)
    step = tuple([b.add(*pair) for pair in zip(*x.steps[-2:])])
    result = x.view(
        (*x.extents[:-2], length), (*x.steps[:-2], step), x.locate((0,) * (x.ndim - 2) + first)
    )
    result.readonly = True
    return result


def windows(x: Array, width: Staged, axis: int) -> Array:
    b, length = now.builder, as_index(width)
    starts = b.apply("maximum", b.add(b.subtract(x.extents[axis], length), 1), 0)
    extents = (*x.extents[:axis], starts, *x.extents[axis + 1 :], *_extents([width]))
    result = x.view(extents, (*x.steps, x.steps[axis]))
    result.readonly = True
    return result


def broadcast(x: Operand, shape: Iterable[Staged]) -> Array:
    result = stretched_to(as_array(x), _extents(shape), "cannot broadcast to the requested shape")
    result.readonly = True
    return result


def is_contiguous(x: Array) -> bool:
    flat = x.flattened()
    dense = dense_view(flat, x.extents)
    return all(n == 1 or a == b for n, a, b in zip(x.extents, flat.steps, dense.steps))


def may_be_alias(copy: Array, source: Array) -> Array:
    now.builder.emit("note", (copy.buffer, source.buffer), attr="bind")
    return copy


def _view_or_copy(x: Array) -> Array:
    """A contiguous array, where NumPy may share the memory or not. Only a write could tell."""
    if is_contiguous(x) and x.buffer.attr.position is None:
        if now.heap.assume_unchanged(x.buffer, Tactic.COPY_RESHAPED):
            return x
    return may_be_alias(copy_of(x), x)


def ravel(x: Operand) -> Array:
    x = as_array(x)
    if x.permuted:
        x = _view_or_copy(x)
    elif not is_contiguous(x):
        x = copy_of(x)
    return reshape(x, (x.size,))


def _resolved(x: Array, shape: Iterable[Staged]) -> Index:
    b, size = now.builder, now.builder.product(x.extents)
    extents = [as_index(n) for n in shape]
    unknown = [axis for axis, n in enumerate(extents) if type(n) is int and n < 0]
    if len(unknown) > 1:
        raise Raised(ValueError("can only specify one unknown dimension"))
    for axis in unknown:
        own, others = list(x.extents), []
        for n in extents[:axis] + extents[axis + 1 :]:
            if n in own and n != 0:  # cancel first, so that the quotient is exact
                own.remove(n)
            else:
                others.append(n)
        rest = b.product(tuple(others))
        require(
            b.apply("not_equal", rest, 0), ValueError, "cannot reshape an array with an empty axis"
        )
        extents[axis] = b.apply("floor_divide", b.product(tuple(own)), rest)
    result = _extents([scalar(n, INT64) for n in extents])
    wanted = b.product(result)
    require(
        b.apply("equal", size, wanted),
        ValueError,
        "cannot reshape array of size {} into size {}",
        size,
        wanted,
    )
    return result


def reshape(x: Operand, shape: Iterable[Staged]) -> Array:
    x = as_array(x)
    extents = _resolved(x, shape)
    kept = [(n, step) for n, step in zip(x.extents, x.steps) if n != 1]
    if [n for n, _ in kept] == [n for n in extents if n != 1]:
        steps = iter(kept)
        return x.view(extents, [x.still if n == 1 else next(steps)[1] for n in extents])
    flat = x.flattened()
    if is_contiguous(x) and not x.permuted:
        return dense_view(flat, extents)
    strides = tuple([step for (step,) in flat.steps])
    if x.permuted or not (is_constant(x.extents) and is_constant(extents) and is_constant(strides)):
        return dense_view(_view_or_copy(x).flattened(), extents)
    probe = np.lib.stride_tricks.as_strided(np.zeros(1, np.int8), x.extents, strides)
    try:
        return flat.view(extents, [(step,) for step in probe.reshape(extents, copy=False).strides])
    except ValueError:
        return dense_view(copy_of(x).flattened(), extents)


# Reductions


def reduce(
    extents: Index,
    axes: tuple[int, ...],
    dtype: DType,
    op: str,
    start: Value,
    term: Callable[[Index], Value],
) -> Array:
    """Loops in the order of the axes, keeping a total in a cell while only reduced axes move."""
    b, wide = now.builder, scalar_type(dtype)
    split = len(extents)
    while split - 1 in axes:
        split -= 1

    def total(outer: Index) -> Value:
        if split == len(extents):
            return term(outer)
        cell = full((), start, wide).buffer
        b.each(extents[split:], lambda inner: b.accumulate(cell, (), term(outer + inner), op), cell)
        return b.load(cell)

    def kept(index: Index) -> Index:
        return tuple([i for axis, i in enumerate(index) if axis not in axes])

    if all(axis >= split for axis in axes):
        return generate(extents[:split], dtype, lambda outer: converted(total(outer), wide, dtype))
    result = full([scalar(n, INT64) for n in kept(extents)], start, wide)
    b.each(
        extents[:split], lambda i: b.accumulate(result.buffer, kept(i), total(i), op), result.buffer
    )
    return result if wide == dtype else cast(result, dtype)


def _reduce_array(
    x: Array,
    axes: tuple[int, ...],
    dtype: DType,
    op: str,
    start: Value,
    term: Callable[[Value], Value],
) -> Any:
    """In the order of its memory, if it is by columns."""
    if is_by_columns(x) and x.ndim - len(axes) <= 1:
        x, axes = x.transposed(), tuple([x.ndim - 1 - axis for axis in axes])
    return item_or_array(reduce(x.extents, axes, dtype, op, start, lambda i: term(x.element(i))))


def sum_over(x: Operand, axes: tuple[int, ...]) -> Any:
    x = as_array(x).read()
    dtype = {"f": x.dtype, "u": UINT64}.get(x.dtype.kind, INT64)
    return _reduce_array(x, axes, dtype, "add", 0, lambda value: converted(value, x.dtype, dtype))


def extreme(x: Operand, axes: tuple[int, ...], largest: bool) -> Any:
    x, op = as_array(x).read(), "maximum" if largest else "minimum"
    for axis in axes:
        nothing = f"zero-size array to reduction operation {op} which has no identity"
        require(now.builder.apply("greater", x.extents[axis], 0), ValueError, nothing)
    limits = {"f": (-math.inf, math.inf), "b": (False, True)}.get(x.dtype.kind, integers.ANY)
    stopped = functools.partial(now.builder.apply, "stop")
    return _reduce_array(x, axes, x.dtype, op, limits[not largest], stopped)

"""Sparse matrices from arrays, from diagonals and from other sparse matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.sparse import patterns
from withgrad.sparse.dense import as_array
from withgrad.sparse.hints import as_constants, may_have_derivative
from withgrad.sparse.patterns import INDEX, SciPy, planned
from withgrad.sparse.storage import (
    SAME,
    SAME_BUT_FOR_ZEROS,
    Stored,
    checked_indices,
    checked_shape,
    class_for,
    converted,
    distinct,
    from_triplets,
    is_sparse,
    moved,
    stored,
    worst,
)


def from_dense(x: Any, is_array: bool) -> Any:
    """In triplets. A zero that has a derivative is an entry like any other."""
    x = as_array(x)
    x = x if is_array else np.atleast_2d(x)
    shape, kind = checked_shape(x.shape), class_for("coo", is_array)
    keeps_zeros = x.dtype.kind in "fc" and may_have_derivative(x)
    rows, columns = np.nonzero(np.ones(shape, bool) if keeps_zeros else x != 0)
    values, likeness = x[rows, columns], SAME_BUT_FOR_ZEROS if keeps_zeros else SAME
    values = as_constants(values) if x.dtype.kind == "f" and not keeps_zeros else values
    return kind(values, rows.astype(INDEX), columns.astype(INDEX), shape, likeness)


def any_matrix(x: Any) -> Any:
    return stored(x) if is_sparse(x) else from_dense(np.atleast_2d(as_array(x)), False)


def empty(shape: tuple[int, int], kind: type[Stored], dtype: Any) -> Any:
    lines = 0 if kind.storage == "coo" else shape[kind.storage == "csc"] + 1
    return kind(np.zeros(0, dtype), np.zeros(lines, INDEX), np.zeros(0, INDEX), shape)


def _extent(indices: Array) -> int:
    if len(indices) == 0:
        raise ValueError("cannot infer dimensions from zero sized index arrays")
    return int(np.max(indices)) + 1


def from_coordinates(values: Any, coordinates: Any, shape: Any, is_array: bool) -> Any:
    checked_shape((0,) * len(coordinates))
    rows, columns = np.asarray(coordinates[0]), np.asarray(coordinates[1])
    shape = checked_shape((_extent(rows), _extent(columns)) if shape is None else shape)
    return from_triplets(np.asarray(values), rows, columns, shape, is_array)


def from_compressed(parts: Any, shape: Any, kind: type[Stored]) -> Any:
    values, minor, major = [np.asarray(part) for part in parts]
    order = 1 if kind.storage == "csr" else -1
    shape = checked_shape((len(major) - 1, _extent(minor))[::order] if shape is None else shape)
    lines, extent = shape[::order]
    major, minor = checked_indices(major, len(minor) + 1), checked_indices(minor, extent)
    if len(major) != lines + 1 or major[0] != 0 or np.count_nonzero(major[1:] < major[:-1]):
        raise ValueError("index pointers should rise from 0, with one for each line and one more")
    if values.ndim != 1 or len(values) != len(minor):
        raise ValueError("indices and data should have the same size")
    if major[-1] != len(minor):
        raise ValueError("the last index pointer should be the number of entries")
    return kind(values, major, minor, shape, SAME, True)


def diagonal_length(shape: tuple[int, int], offset: int) -> int:
    return min(shape[0] + offset, shape[1] - offset, shape[0], shape[1])


def from_diagonals(
    diagonals: list[Array], offsets: list[int], shape: tuple[int, int], kind: type[Stored]
) -> Any:
    """Each diagonal has its full length."""
    storage = "csr" if kind.storage == "coo" else kind.storage
    major, minor, sources, _ = planned(patterns.banded, storage, shape, tuple(offsets))
    held = class_for("dia" if storage == "csr" else storage, kind.is_array)
    values = np.concatenate(diagonals)[sources]
    return converted(held(values, major, minor, shape, SAME_BUT_FOR_ZEROS), kind)


def from_columns(data: Any, offsets: Any, shape: tuple[int, int], kind: type[Stored]) -> Any:
    """From the dia format, in which `data[k, j]` lies in column j."""
    data, offsets = np.atleast_2d(data), as_offsets(offsets)
    if data.ndim != 2 or len(data) != len(offsets):
        raise ValueError("the number of diagonals does not match the number of offsets")
    padded = np.concatenate([data, np.zeros((len(data), shape[1]), data.dtype)], axis=1)
    diagonals = []
    for k, offset in enumerate(offsets):
        start = max(offset, 0)
        diagonals.append(padded[k, start : start + max(diagonal_length(shape, offset), 0)])
    return from_diagonals(diagonals, offsets, shape, kind)


def as_offsets(offsets: Any) -> list[int]:
    if core.is_scalar(offsets):
        return [int(offsets)]
    return [int(offsets[k]) for k in range(core.fixed(len(offsets)))]


def kronecker(a: Stored, b: Stored, is_array: bool, may_take_blocks: bool) -> Any:
    a, b = distinct(a), distinct(b)
    rows, columns, from_a, from_b, takes_blocks = planned(patterns.kronecker, a.pattern, b.pattern)
    shape = checked_shape((a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]))
    likeness = worst(takes_blocks & may_take_blocks, a, b)
    values = a.values[from_a] * b.values[from_b]
    return class_for("coo", is_array)(values, rows, columns, shape, likeness)


def _in_blocks(operands: list[SciPy], grid: tuple[tuple[int | None, ...], ...], form: str) -> SciPy:
    blocks = [[None if k is None else operands[k] for k in row] for row in grid]
    return sp.block_array(blocks, format=form)


def from_blocks(blocks: Any, format: str | None, is_array: bool) -> Any:
    operands: list[Stored] = []
    grid = []
    heights, widths = [0] * len(blocks), [0] * len(blocks[0])
    for i, row in enumerate(blocks):
        numbers: list[int | None] = []
        for j, block in enumerate(row):
            numbers.append(None if block is None else len(operands))
            if block is not None:
                operands.append(any_matrix(block))
                heights[i], widths[j] = operands[-1].shape
        grid.append(tuple(numbers))
    if format is None:
        format, is_full = operands[0].format, len(operands) == len(heights) * len(widths)
        is_uniform = is_full and all([a.format == format for a in operands])
        format = format if is_uniform and format in ("csr", "csc") else "coo"
    kind = class_for(format, is_array or any([a.is_array for a in operands]))
    shape = sum(heights), sum(widths)
    return moved(_in_blocks, kind, shape, operands, tuple(grid), kind.storage)


def block_diagonal(blocks: Any) -> Any:
    """A dense block keeps its zeros, so a stack of them needs no loop."""
    if core.is_numeric(blocks) or not any([is_sparse(block) for block in blocks]):
        return _dense_block_diagonal(blocks)
    operands = [stored(x) if is_sparse(x) else _dense_block_diagonal([x]) for x in blocks]
    rows, columns, height, width = [], [], 0, 0
    for a in operands:
        own_rows, own_columns = a.coordinates()
        rows.append(own_rows + height)
        columns.append(own_columns + width)
        height, width = height + a.shape[0], width + a.shape[1]
    values, is_array = np.concatenate([a.values for a in operands]), False
    for a in operands:
        is_array = is_array or a.is_array
    shape = height, width
    result = from_triplets(values, np.concatenate(rows), np.concatenate(columns), shape, is_array)
    result.likeness = worst(any([a.format != a.storage for a in operands]), *operands)
    return result


def _dense_block_diagonal(blocks: Any) -> Any:
    values, rows, columns, height, width = [], [], [], 0, 0
    for block in blocks:
        block = block if isinstance(block, np.ndarray) else np.atleast_2d(block)
        checked_shape(block.shape)
        steps = np.arange(block.size)
        values.append(block.ravel())
        rows.append(steps // max(block.shape[1], 1) + height)
        columns.append(steps % max(block.shape[1], 1) + width)
        height, width = height + block.shape[0], width + block.shape[1]
    triplets = np.concatenate(values), np.concatenate(rows), np.concatenate(columns)
    return from_triplets(*triplets, (height, width), False)

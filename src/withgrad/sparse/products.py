"""Products of a sparse matrix and a dense one, in time that follows the entries.

`by_rows` says that `major` points to the start of each row. Otherwise it points to each column's.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain
from withgrad.ops.primitive import primitive


def expanded(pointers: Array, count: int) -> Array:
    """The row of each entry, given where each row starts."""
    return _expanded(pointers, count=count)


def _expand_by_loops(pointers: Array, count: int) -> Array:
    lines = np.empty(count, pointers.dtype)
    for i in range(len(pointers) - 1):
        lines[pointers[i] : pointers[i + 1]] = i
    return lines


@primitive(inline=_expand_by_loops)
def _expanded(pointers: Array, count: int) -> Array:
    return np.repeat(np.arange(len(pointers) - 1, dtype=pointers.dtype), np.diff(pointers))


def _multiply_by_loops(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, height: int
) -> Array:
    y = np.zeros((height, *x.shape[1:]), np.result_type(values.dtype, x.dtype))
    for i in range(len(major) - 1):
        k, end = major[i], major[i + 1]
        total = y.dtype.type(0)
        while k < end:  # most rows are too short for lanes
            if not by_rows:
                y[minor[k]] += values[k] * x[i]
            elif x.ndim == 1:
                total += values[k] * x[minor[k]]
            else:
                y[i] += values[k] * x[minor[k]]
            k += 1
        if by_rows and x.ndim == 1:
            y[i] = total
    return y


def outer_on_pattern(left: Array, right: Array, major: Array, minor: Array) -> Array:
    """`left @ right.T` at each entry of a pattern of rows, where zero times infinity is zero."""
    terms = chain(left[expanded(major, len(minor))], right[minor])
    return terms if terms.ndim == 1 else np.sum(terms, axis=1)


def _product_vjp(
    needed: tuple[bool, ...],
    g: Array,
    y: Array,
    values: Array,
    x: Array,
    major: Array,
    minor: Array,
    by_rows: bool,
    height: int,
) -> tuple[Array, ...]:
    to_values = to_x = None
    if needed[0]:
        to_values = outer_on_pattern(*((g, x) if by_rows else (x, g)), major, minor)
    if needed[1]:
        to_x = product(values, g, major, minor, by_rows=not by_rows, height=len(x))
    return to_values, to_x, None, None


@primitive(vjp=_product_vjp, kernel=_multiply_by_loops, can_fail=False)
def product(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, height: int
) -> Array:
    matrix = (sp.csr_array if by_rows else sp.csc_array)((values, minor, major), (height, len(x)))
    return matrix @ x

"""Products of a sparse matrix and a dense one, in time that follows the entries.

`by_rows` says that `major` points to the start of each row. Otherwise it points to each column's.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from withgrad.ops.core import Array, add_at
from withgrad.ops.elementwise import chain
from withgrad.ops.primitive import primitive
from withgrad.sparse.hints import needs_each_entry, unchecked


def expanded(pointers: Array, count: int) -> Array:
    """The row of each entry, given where each row starts."""
    return _expanded(pointers, count=count)


def _expand_by_loops(pointers: Array, count: int) -> Array:
    lines = np.zeros(count, pointers.dtype)
    for i in range(len(pointers) - 1):
        lines[pointers[i] : pointers[i + 1]] = i
    return lines


@primitive(inline=_expand_by_loops)
def _expanded(pointers: Array, count: int) -> Array:
    return np.repeat(np.arange(len(pointers) - 1, dtype=pointers.dtype), np.diff(pointers))


def _add_products(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, y: Array
) -> None:
    """It checks its own indices, at half the cost of the general rules."""
    k, extent = 0, len(x) if by_rows else len(y)
    for i in range(len(y) if by_rows else len(x)):
        end, total = min(int(major[i + 1]), len(values), len(minor)), y.dtype.type(0)
        factor = 0 if by_rows else x[i]
        while k < end:  # most rows are too short for lanes
            j = int(minor[k])
            if (j < 0) | (j >= extent):
                raise IndexError("an index of a sparse matrix is out of range")
            if not by_rows:
                y[j] += values[k] * factor
            elif x.ndim == 1:
                total += values[k] * x[j]
            else:
                y[i] += values[k] * x[j]
            k += 1
        if by_rows and x.ndim == 1:
            y[i] = total


def _multiply_by_loops(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, height: int
) -> Array:
    y = np.zeros((height, *x.shape[1:]), np.result_type(values.dtype, x.dtype))
    if len(major) != (height if by_rows else len(x)) + 1 or major[-1] != len(minor):
        raise IndexError("a sparse matrix's index pointers do not match its shape")
    unchecked(_add_products, values, x, major, minor, by_rows, y)
    return y


def gathered(count: int, targets: Array, terms: Array) -> Array:
    """The total of the terms that go to each of `count` places."""
    totals = np.zeros((count, *terms.shape[1:]), terms.dtype)
    add_at(totals, targets, terms)
    return totals


def by_triplets(values: Array, x: Array, rows: Array, columns: Array, height: int) -> Array:
    return gathered(height, rows, (values if x.ndim == 1 else values[:, None]) * x[columns])


def _multiply_in_sight(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, height: int
) -> Array:
    """To the search for a derivative's pattern, a rule says only that all depends on all."""
    if not needs_each_entry():
        return NotImplemented
    lines = expanded(major, len(minor))
    return by_triplets(values, x, *((lines, minor) if by_rows else (minor, lines)), height)


def outer_on_pattern(left: Array, right: Array, major: Array, minor: Array) -> Array:
    """`left @ right.T` at each entry of a pattern of rows, where zero times infinity is zero."""
    # The indices have passed their checks, which would keep this alive where it is not needed.
    return unchecked(_outer_on_pattern, left, right, major, minor)


def _outer_on_pattern(left: Array, right: Array, major: Array, minor: Array) -> Array:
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


@primitive(vjp=_product_vjp, inline=_multiply_in_sight, kernel=_multiply_by_loops, can_fail=False)
def product(
    values: Array, x: Array, major: Array, minor: Array, by_rows: bool, height: int
) -> Array:
    matrix = (sp.csr_array if by_rows else sp.csc_array)((values, minor, major), (height, len(x)))
    return matrix @ x

"""Factorisations of matrices up to 4 by 4, as straight-line code that stays in registers.

A matrix is a list of rows, each a list of entries, and an entry of a stack is an array. No index
depends on the data, so every use of one matrix shares its elimination as a common subexpression.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.library.matrix.matrices import flip, is_tiny
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import define, graft, stop, where

Rows = list[list[Array]]


def _reciprocal_of_one(x: Array) -> Array:
    """`1 / x`, for an `x` that is known to be 1."""
    return np.ones_like(x)[()]


_near_one = define(_reciprocal_of_one, lambda ans, x: -ans * ans, expansion=lambda x: 1.0)


def _reciprocal(pivot: Array) -> Array:
    """`1 / pivot`. The chain rule applies it twice in turn, where its square could underflow."""
    constant = stop(1.0 / pivot)
    return constant * _near_one(pivot * constant)


def _leading(a: Array) -> Array:
    """A view with the matrix axes first, so that entries broadcast against whole rows."""
    return (
        a if a.ndim == 2 else core.transpose(a, axes=(a.ndim - 2, a.ndim - 1, *range(a.ndim - 2)))
    )


def _entries(a: Array) -> Rows:
    a = _leading(a)
    return [[a[i, j] for j in range(len(a))] for i in range(len(a))]


def _assemble(rows: list[Array], a: Array) -> Array:
    """A new array, shaped like `a`, with these rows."""
    result = np.empty(a.shape, a.dtype)
    target = _leading(result)
    for i, row in list(enumerate(rows)):
        target[i] = row
    return result


def _either(conditions: list[Array]) -> Array:
    return conditions[0] | _either(conditions[1:]) if len(conditions) > 1 else conditions[0]


def _product(factors: list[Array]) -> Array:
    return factors[0] * _product(factors[1:]) if len(factors) > 1 else factors[0]


def _pivot_first(rows: Rows) -> tuple[Rows, list[Array]]:
    """The rows with the largest leading entry brought to the top, and the swaps that did it."""
    if len(rows) == 1:
        return rows, []
    (top, *others), swaps = _pivot_first(rows[:-1])
    swap = abs(rows[-1][0]) > abs(top[0])
    larger = [where(swap, y, x) for x, y in zip(top, rows[-1])]
    smaller = [where(swap, x, y) for x, y in zip(top, rows[-1])]
    return [larger, *others, smaller], [*swaps, swap]


def _less(row: list[Array], multiple: Array, top: list[Array]) -> list[Array]:
    return [x - multiple * y for x, y in zip(row[1:], top[1:])]


def _eliminate(rows: Rows) -> tuple[Rows, list[Array]]:
    """Gaussian elimination: the rows of the upper triangle, and the swaps made on the way."""
    if not rows:
        return [], []
    (top, *others), swaps = _pivot_first(rows)
    upper, later = _eliminate([_less(row, row[0] * _reciprocal(top[0]), top) for row in others])
    return [top, *upper], swaps + later


def _substitute(upper: Rows) -> list[Array]:
    """The unknowns of triangular rows, which start at the diagonal and end in the right side."""
    if not upper:
        return []
    (pivot, *coefficients, total), later = upper[0], _substitute(upper[1:])
    for coefficient, unknown in list(zip(coefficients, later)):
        total = total - coefficient * unknown
    return [total * _reciprocal(pivot), *later]


def _augmented(a: Array, b: Array) -> Rows:
    return [[*row, _leading(b)[i]] for i, row in enumerate(_entries(a))]


def solve(a: Array, b: Array, *factors: Array, transposed: bool) -> Any:
    if not is_tiny(a):
        return NotImplemented
    upper, _ = _eliminate(_augmented(flip(a) if transposed else a, b))
    if np.any(_either([row[0] == 0 for row in upper])):
        raise LinAlgError("Singular matrix")
    return _assemble(_substitute(upper), b)


def solve_triangular(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Any:
    if not is_tiny(a):
        return NotImplemented
    rows = _augmented(flip(a) if transposed else a, b)
    backwards = lower != transposed
    if backwards:
        rows = [[*row[-2::-1], row[-1]] for row in rows[::-1]]
    unknowns = _substitute([[1.0 if unit else row[i], *row[i + 1 :]] for i, row in enumerate(rows)])
    return _assemble(unknowns[::-1] if backwards else unknowns, b)


def _pivots(a: Array) -> tuple[list[Array], Array]:
    """The pivots, and whether they came of an odd number of swaps."""
    upper, swaps = _eliminate(_entries(a))
    odd: Array = False
    for swap in swaps:
        odd = odd ^ swap
    pivots = [row[0] for row in upper]
    # Elimination leaves NaN after a zero pivot, which alone decides the determinant.
    later = [
        where(_either([p == 0 for p in pivots[:k]]), 1.0, pivots[k]) for k in range(1, len(pivots))
    ]
    return [pivots[0], *later], odd


def slogdet(a: Array, *factors: Array) -> Any:
    if not is_tiny(a):
        return NotImplemented
    pivots, odd = _pivots(a)
    sign = _product([np.sign(pivot) for pivot in pivots])
    logarithms = [np.log(abs(pivot)) for pivot in pivots]
    return where(odd, 0.0 - sign, sign), sum(logarithms[1:], logarithms[0])


def _expand(rows: Rows) -> Array:
    """The determinant as a polynomial, by minors."""
    if len(rows) == 1:
        return rows[0][0]
    minors = [[row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows))]
    terms = [entry * _expand(minor) for entry, minor in zip(rows[0], minors)]
    return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])


def det(a: Array, *factors: Array) -> Any:
    if not is_tiny(a):
        return NotImplemented
    # Elimination gives the better value, but only the polynomial is smooth at a zero pivot.
    pivots, odd = _pivots(a)
    value = _product(pivots)
    return graft(where(odd, 0.0 - value, value), _expand(_entries(a)))


def _cholesky_columns(rows: Rows) -> tuple[Rows, list[Array]]:
    """The columns of the factor from the diagonal down, and whether each pivot was unfit."""
    if not rows:
        return [], []
    root = np.sqrt(rows[0][0])
    below = [row[0] * (1.0 / root) for row in rows[1:]]
    column = [root, *below]
    columns, unfit = _cholesky_columns([_less(row, x, column) for row, x in zip(rows[1:], below)])
    return [column, *columns], [rows[0][0] <= 0, *unfit]


def cholesky(a: Array) -> Any:
    if not is_tiny(a):
        return NotImplemented
    columns, unfit = _cholesky_columns([row[: i + 1] for i, row in enumerate(_entries(a))])
    if np.any(_either(unfit)):
        raise LinAlgError("Matrix is not positive definite")
    factor = np.zeros(a.shape, a.dtype)
    for i, j, entry in [(j + k, j, x) for j, c in enumerate(columns) for k, x in enumerate(c)]:
        factor[..., i, j] = entry
    return factor

"""Loops that compiled code runs where a call to LAPACK would cost more than the work.

LU factors are laid out as LAPACK leaves them: row `j` of `columns` is column `j` of both factors.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.library.matrix.matrices import diagonal, is_small
from withgrad.ops import core
from withgrad.ops.core import Array


def _swap_rows(x: Array, i: int, j: Any) -> None:
    held = x[i].copy()
    x[i] = x[j]
    x[j] = held


def factorize(a: Array) -> Any:
    if not is_small(a):
        return NotImplemented
    n = len(a)
    columns, pivots = a.T.copy(), np.empty(n, np.int32)
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(columns[k, i]) > abs(columns[k, best]):
                best = i
        pivots[k] = best
        _swap_rows(columns.T, k, best)
        if columns[k, k] != 0:
            columns[k, k + 1 :] *= 1.0 / columns[k, k]
            for j in range(k + 1, n):
                columns[j, k + 1 :] -= columns[j, k] * columns[k, k + 1 :]
    return columns, pivots


def _substitute(a: Array, x: Array, lower: bool, transposed: bool, unit: bool) -> None:
    """Solves a triangular system in place, reading `a` along its rows either way."""
    n = len(a)
    for step in range(n):
        i = step if lower != transposed else n - 1 - step
        start, stop = (0, i) if lower else (i + 1, n)
        coefficients = a[i, start:stop, None]
        if not transposed:
            x[i] -= np.sum(coefficients * x[start:stop], axis=0)
        if not unit:
            x[i] /= a[i, i]
        if transposed:
            x[start:stop] -= coefficients * x[i]


def _is_light(a: Array, b: Array) -> bool:
    return is_small(a) or (a.ndim == 2 and core.known(b.shape[1]) and b.shape[1] == 1)


def solve_triangular(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Any:
    if not _is_light(a, b):
        return NotImplemented
    x = b.copy()
    _substitute(a, x, lower, transposed, unit)
    return x


def permutation(pivots: Array) -> Array:
    """The order in which LAPACK's swaps leave the rows."""
    order = np.arange(len(pivots))
    for k in range(len(pivots)):
        _swap_rows(order, k, pivots[k])
    return order


def solve(a: Array, b: Array, *factors: Array, transposed: bool) -> Any:
    if not _is_light(a, b):
        return NotImplemented
    columns, order = factors[0], permutation(factors[1])
    x = b.copy() if transposed else b[order]
    _substitute(columns, x, transposed, not transposed, not transposed)
    _substitute(columns, x, not transposed, not transposed, transposed)
    if not transposed:
        return x
    result = np.empty(b.shape, b.dtype)
    result[order] = x
    return result


def slogdet(a: Array, *factors: Array) -> Any:
    if not factors:
        return NotImplemented
    entries, pivots = diagonal(factors[0]), factors[1]
    flips = np.sum((pivots != np.arange(len(pivots))) != (entries < 0))
    logarithm = np.sum(np.log(abs(entries)))
    sign = np.asarray((1 - 2 * (flips % 2)) * (logarithm != -np.inf), a.dtype)
    return sign[()], logarithm


def det(a: Array, *factors: Array) -> Any:
    if not factors:
        return NotImplemented
    sign, logarithm = slogdet(a, *factors)
    return sign * np.exp(logarithm)


def cholesky(a: Array) -> Any:
    if not is_small(a):
        return NotImplemented
    factor = np.zeros(a.shape, a.dtype)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest = rest - factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest / factor[j, j]
            elif rest <= 0:
                raise LinAlgError("Matrix is not positive definite")
            else:
                factor[i, i] = np.sqrt(rest)
    return factor


def cholesky_pullback(factor: Array, g: Array) -> Any:
    """The factorisation run backwards. LAPACK needs several calls, so loops win for longer."""
    if g.ndim > 2 or not (core.known(len(g)) and len(g) <= 64):
        return NotImplemented
    result = np.tril(g)
    for j in range(len(g) - 1, -1, -1):
        reciprocal = 1.0 / factor[j, j]
        for i in range(j + 1, len(g)):
            result[i, j] = entry = result[i, j] * reciprocal
            result[i, :j] -= entry * factor[j, :j]
            result[j, : j + 1] -= entry * factor[i, : j + 1]
        entry = result[j, j] * reciprocal
        result[j, j] = 0.5 * entry
        result[j, :j] -= entry * factor[j, :j]
    return result

"""Complex linear systems, as a primitive on the parts of both sides."""

from __future__ import annotations

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.library.basics import size_of
from withgrad.library.matrix.matrices import flip, like, outer
from withgrad.ops import core
from withgrad.ops.complex.pairs import Pair, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive

_LARGEST_IN_LOOPS = 32


def _eliminate(rows: Array) -> None:
    """Gauss's method, with partial pivoting. The columns beside the matrix become solutions."""
    n, width = rows.shape
    for k in range(n):
        pivot, largest = k, 0.0
        for i in range(k, n):
            size = abs(rows.real[i, k]) + abs(rows.imag[i, k])
            if not size <= largest:
                pivot, largest = i, size
        if largest == 0:
            raise LinAlgError("Singular matrix")
        scale = np.reciprocal(rows[pivot, k])
        for j in range(k, width):
            entry = rows[pivot, j]
            rows[pivot, j] = rows[k, j]
            rows[k, j] = entry * scale
        for i in range(k + 1, n):
            factor = rows[i, k]
            for j in range(k + 1, width):
                rows[i, j] -= factor * rows[k, j]
    for k in range(n - 1, 0, -1):
        for i in range(k):
            for j in range(n, width):
                rows[i, j] -= rows[i, k] * rows[k, j]


def _loops(x: Array, y: Array, u: Array, v: Array) -> Pair:
    """Each system has memory of its own, so that several can be solved in SIMD lanes."""
    n, columns = u.shape[-2:]
    if not (core.known(n) and n <= _LARGEST_IN_LOOPS):
        return NotImplemented  # type: ignore[no-any-return]
    count = size_of(u.shape[:-2])
    a, b = joined(x, y).reshape(count, n, n), joined(u, v).reshape(count, n, columns)
    solutions = np.empty(b.shape, b.dtype)
    for k in range(count):
        rows = np.empty((n, n + columns), b.dtype)
        rows[:, :n], rows[:, n:] = a[k], b[k]
        _eliminate(rows)
        solutions[k] = rows[:, n:]
    return parts(solutions.reshape(u.shape))


def _vjp(
    needed: tuple[bool, ...], g: Pair, ans: Pair, x: Array, y: Array, u: Array, v: Array
) -> tuple[Array, ...]:
    to_u, to_v = solve_systems(flip(x), -flip(y), *g)
    if not (needed[0] or needed[1]):
        return None, None, to_u, to_v
    to_x = -(outer(to_u, ans[0]) + outer(to_v, ans[1]))
    return to_x, outer(to_u, ans[1]) - outer(to_v, ans[0]), to_u, to_v


@primitive(vjp=_vjp, result=lambda x, y, u, v: (like(u), like(u)), kernel=_loops)
def solve_systems(x: Array, y: Array, u: Array, v: Array) -> Pair:
    """The parts of `z` in `(x + iy) @ z = u + iv`, for matrices or equal stacks of them."""
    z = np.linalg.solve(joined(x, y), joined(u, v))
    return z.real.copy(), z.imag.copy()

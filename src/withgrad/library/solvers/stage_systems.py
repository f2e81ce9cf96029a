"""The linear systems of Radau's stages: `gamma/h - J`, and `(alpha + i beta)/h - J`.

A small or dense Jacobian gets inverses. In compiled code, a large one that some order of the
unknowns makes a narrow band is factorised. That needs no pivots, because a poor factor only
shortens the step, which makes the diagonal dominate.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.hints import changing, growing, rolled, seldom
from withgrad.ops.primitive import primitive

Shifts = tuple[float, float, float]  # gamma, alpha and beta, over the step
_MOST_ALWAYS_DENSE = 48  # unknowns
_WIDEST_BAND = 0.15  # on one side of the diagonal, as a share of the unknowns


def _inverses(jacobian: Array, shifts: Shifts) -> Array:
    """That of the real system, and the two parts of that of the complex one."""
    one, (gamma, alpha, beta) = np.eye(len(jacobian)), shifts
    found = np.empty((3, *jacobian.shape))
    shifted = alpha * one - jacobian
    for k in rolled(3):
        matrix = shifted if k == 0 else shifted + beta**2 * found[2]
        found[2 - k] = np.linalg.inv(matrix if k < 2 else gamma * one - jacobian)
    found[2] = -beta * (found[2] @ found[1])
    return found


@primitive(result=lambda pattern: np.empty(len(pattern) + 1, np.intp), can_fail=False)
def _narrowest(pattern: Array) -> Array:
    """An order of the unknowns, and then how far its band reaches from the diagonal."""
    rows, columns = np.divmod(np.flatnonzero(pattern), len(pattern))
    graph = sp.csr_matrix((np.ones(len(rows)), (rows, columns)), pattern.shape)
    orders = [np.arange(len(pattern)), reverse_cuthill_mckee(graph)]
    reaches = [np.max(abs(at[rows] - at[columns]), initial=1) for at in map(np.argsort, orders)]
    return np.append(orders[np.argmin(reaches)], min(reaches)).astype(np.intp)


def _factored(jacobian: Array, shifts: Shifts, order: Array, reach: int) -> Array:
    """Rows of L and U, with the diagonal inverted, in three parts as `_inverses` gives them."""
    n = len(order)
    found = np.empty((3, n, 2 * reach + 1))
    for is_complex in rolled(2):
        rows = np.zeros((n + reach, 2 * reach + 1), complex)
        for i in range(n):
            for k in range(max(-reach, -i), min(reach + 1, n - i)):
                rows[i, reach + k] = -jacobian[order[i], order[i + k]]
        rows[:, reach] += complex(shifts[is_complex], is_complex * shifts[2])
        for i in range(n):
            rows[i, reach] = 1 / rows[i, reach]
            upper = rows[i, reach + 1 :].copy()
            for k in range(1, reach + 1):
                share = rows[i + k, reach - k] * rows[i, reach]
                rows[i + k, reach - k] = share
                for j in range(reach):
                    rows[i + k, reach + 1 - k + j] -= share * upper[j]
        found[is_complex], found[2] = rows[:n].real, rows[:n].imag
    return found


def _substituted(rows: Array, order: Array, sides: Array) -> Array:
    """Both systems at once, because each alone would wait on its last row."""
    n, reach = len(order), rows.shape[2] // 2
    x, found = np.zeros((3, n + 2 * reach)), np.empty((3, n))

    def rest(i: int, first: int, u: float, v: float, w: float) -> tuple[float, float, float]:
        for k in range(first, first + reach):
            u -= rows[0, i, k] * x[0, i + k]
            v -= rows[1, i, k] * x[1, i + k] - rows[2, i, k] * x[2, i + k]
            w -= rows[2, i, k] * x[1, i + k] + rows[1, i, k] * x[2, i + k]
        return u, v, w

    for i in range(n):
        x[:, reach + i] = rest(i, 0, *sides[:, order[i]])
    for i in range(n - 1, -1, -1):
        (u, v, w), (real, even, odd) = rest(i, reach + 1, *x[:, reach + i]), rows[:, i, reach]
        x[:, reach + i] = found[:, order[i]] = real * u, even * v - odd * w, odd * v + even * w
    return found


class StageSystems:
    """Keeps the latest Jacobian, and each factorisation under a number: negative for a band."""

    def __init__(self, size: int) -> None:
        self.columns, self.updates = np.zeros((size, size)), 0
        self.inverses = growing(np.zeros((3, size, size)))
        is_compiled = not core.known(self.columns)
        self.is_large = is_compiled and seldom(size > _MOST_ALWAYS_DENSE)
        if self.is_large:
            self.pattern, self.order, self.reach = np.eye(size, dtype=bool), np.arange(size), 1
            self.bands, self.orders = growing(np.zeros((3, size, 1))), growing(np.arange(size))

    @property
    def is_banded(self) -> bool:
        return self.is_large and self.reach <= _WIDEST_BAND * len(self.columns)

    def expect_more(self) -> None:
        changing(self, "updates", "inverses")
        if self.is_large:
            changing(self, "reach", "bands", "orders")

    def update(self, change: Callable[[Array], Array], y: Array, steps: Array) -> int:
        """Takes differences for a new Jacobian, whose errors only slow the iteration.

        Columns whose bands do not overlap share a call, and the number of calls is returned. An
        entry outside the band makes updates frequent, so ever rarer full ones find it in time.
        """
        n, self.updates = len(y), self.updates + 1
        is_shared = self.is_banded and self.updates & (self.updates - 1) != 0
        calls = 2 * self.reach + 1 if is_shared else n
        for first in rolled(calls):
            moved = y.copy()
            for k in range(first, n, calls) if self.is_large else (first,):
                column = self.order[k] if is_shared else k
                moved[column] += steps[column]
            found = change(moved)
            found = np.where(np.isfinite(found), found, 0.0)
            if is_shared:
                self._spread(found, steps, first, calls)
            else:
                self.columns[first] = found / steps[first]
        if self.is_large and not is_shared and np.any((self.columns != 0) & ~self.pattern):
            self.pattern |= self.columns != 0
            layout = _narrowest(self.pattern)
            self.order[:], self.reach = layout[:-1], int(layout[-1])
        return calls

    def _spread(self, changes: Array, steps: Array, first: int, stride: int) -> None:
        for k in range(first, len(steps), stride):
            for i in range(max(k - self.reach, 0), min(k + self.reach + 1, len(steps))):
                row, column = self.order[i], self.order[k]
                self.columns[column, row] = changes[row] / steps[column]

    def add(self, shifts: Shifts) -> int:
        if self.is_banded:
            self.orders.append(self.order.copy())
            self.bands.append(_factored(self.columns.T, shifts, self.order, self.reach))
            return 1 - len(self.bands)
        self.inverses.append(_inverses(self.columns.T, shifts))
        return len(self.inverses) - 1

    def solve(self, number: int, sides: Array) -> Array:
        """`sides` has a row for the real system, and perhaps two for the complex one."""
        if self.is_large and number < 0:
            three = sides * np.ones((3, 1))
            return _substituted(self.bands[-number], self.orders[-number], three)[: len(sides)]
        real, even, odd = self.inverses[number]
        if len(sides) == 1:
            return np.array([real @ sides[0]])
        u, v, w = sides
        return np.array([real @ u, even @ v - odd @ w, odd @ v + even @ w])

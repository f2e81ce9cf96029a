"""Finds the places where a function may hide a feature that is narrower than any spacing of nodes.

A spike or a window is computed from something that is neither: `x - centre` in a narrow Gaussian,
or the two sides of a comparison. That changes sign at the feature, which shows from far away.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy import optimize

from withgrad.extend import Array, Intermediates, intermediates, probing
from withgrad.prob.types import Function

_BESIDE = 1e-9  # how far to each side of a change of sign the function is looked at
_BATCH = 64  # intervals


class _Signs:
    """The intermediate results of a function of a number, at each point that has been tried."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.seen: dict[float, Intermediates] = {}

    def at(self, z: float) -> Intermediates:
        if z not in self.seen:
            self.seen[z] = intermediates(self.function, z)
        return self.seen[z]

    def crossing(self, low: float, high: float) -> float | None:
        """Where the first result whose sign differs at the two points is zero."""
        for k, (left, right) in enumerate(zip(self.at(low).results, self.at(high).results)):
            if len(left) != len(right):
                break
            changed = np.flatnonzero(np.sign(left) * np.sign(right) < 0)
            if len(changed):
                return self._root(k, changed[0], low, high)
        return None

    def divides_by_zero(self, z: float) -> bool:
        near = self.at(z + _BESIDE).least_divisor
        return near < np.inf and near < 0.01 * self.at(z + 1000 * _BESIDE).least_divisor

    def _root(self, k: int, entry: int, low: float, high: float) -> float:
        def result(z: float) -> Array:
            return self.at(z).results[k][entry]

        return float(optimize.brentq(result, low, high, xtol=0.1 * _BESIDE, disp=False))


def landmarks(function: Function, grid: list[float]) -> Iterator[np.ndarray]:
    """Points just beside each change of sign, in any step of `function`, between grid points.

    There may be thousands, so they come in batches.
    """
    signs = _Signs(function)
    pending, found = deque(itertools.pairwise(grid)), list[float]()
    for done in itertools.count(1):
        low, high = pending.popleft()
        # Code that cannot be followed gives no hints, and a real error comes back at the nodes.
        with contextlib.suppress(Exception), np.errstate(all="ignore"), probing():
            root = signs.crossing(low, high) if low < high else None
            if root is not None:
                # A pole shows from afar, and beside 0 / 0 there is only rounding error.
                if not signs.divides_by_zero(root):
                    found += [root - _BESIDE, root + _BESIDE]
                pending += [(low, root - _BESIDE), (root + _BESIDE, high)]
        if not pending or done % _BATCH == 0:
            yield np.array(found)
            found = []
        if not pending:
            return

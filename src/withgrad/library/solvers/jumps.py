"""Finds where a function that is being integrated jumps at a place that moves with a parameter.

The integral's derivative then has a term for that movement, which no rule of differentiation sees.
At a kink that moves, its second derivative has such a term.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.errors import Refusal
from withgrad.library.solvers.implicit import up_to_order
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop

_HAIR = 2.0**-44  # of the interval
_NEAR = 1e7  # a switch that so small a drift of the parameters would flip is one that moves
_LEAST_JUMP = 1e-5  # of the function's size in the interval
_LEAST_BESIDE_RATE = 1e-10  # a kink's own slope makes a smaller step than this across a hair
_MOST_SWITCHES = 10_000  # in one interval


class Switches:
    """Follows a function's comparisons and roundings of tracked values from place to place."""

    def __init__(
        self, name: str, way_out: str, function: Callable[[float], Array], example: float
    ) -> None:
        self.name, self.way_out = name, way_out
        has_any = probes.switched(function, example)[1] is not None
        self.are_possible = has_any and probes.orders() > 0
        self.state = np.array([np.nan, 0.0])  # the sides so far, and whether a kink has moved

    def cross(self, function: Callable[[float], Array], start: float, end: float) -> None:
        low = start = np.float64(start)
        high = end = np.float64(end)
        sides = sides_above = self.state[0]
        x = low if np.isnan(sides) else high
        below, above, size = np.zeros((3, 2))  # of the function, and of its rate
        is_near = has_both_sides = False
        hair, count = max(_HAIR * (end - start), 2.0**-50 * end), 0
        while True:  # one call of the function, so that it is compiled once
            value, found, nearness = probes.switched(function, x)
            sides = np.float64(found) if np.isnan(sides) else sides
            if x == end and found == sides:
                self.state[0] = found
                return
            terms = np.array([np.ravel(stop(value)), np.ravel(probes.rate(value))])
            terms *= np.sqrt(2.0 + np.arange(np.size(value)))  # so that no jumps cancel
            sizes = np.sum(np.abs(terms), axis=1)
            size[:] = np.fmax(size, np.where(sizes < np.inf, sizes, 0.0))
            if found == sides:
                low, below[:], has_both_sides = x, np.sum(terms, axis=1), True
            else:
                high, above[:], sides_above = x, np.sum(terms, axis=1), np.float64(found)
                is_near = bool(is_near | (nearness > _NEAR))  # on a pole itself it is NaN
            if high - low > hair:
                x = high if x == start else (low + high) / 2
                continue
            least = _LEAST_JUMP * size
            least[0] += _LEAST_BESIDE_RATE * size[1]
            gaps = np.abs(above - below)
            gaps[0] = np.inf if np.isnan(gaps[0]) else gaps[0]  # as for x / abs(x) at zero
            jumps = (gaps > least) & has_both_sides & is_near
            if jumps[0] or count == _MOST_SWITCHES:
                raise Refusal(
                    f"{self.name} jumps at a place that depends on a tracked value", self.way_out
                )
            self.state[1], count = self.state[1] + jumps[1], count + 1
            low, below[:], high, x, sides = high, above, end, end, sides_above
            has_both_sides, is_near = True, False

    def guarded(self, integral: Array) -> Array:
        """The same, but refusing a second derivative if a kink moves."""
        if self.are_possible and probes.orders() > 1 and self.state[1] > 0:
            reason = f"{self.name} has a kink that moves, which a second derivative would miss"
            integral = up_to_order(1, integral, reason, self.way_out)
        return integral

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
from withgrad.ops.hints import is_compiled, rolled, seldom

_HAIR = 2.0**-44  # of the interval
_NEAR = 1e7  # a switch that so small a drift of the parameters would flip is one that moves
_LEAST_JUMP = 1e-5  # of the function's size in the interval
_LEAST_BESIDE_RATE = 1e-10  # a kink's own slope makes a smaller step than this across a hair
_MOST_SWITCHES = 10_000  # in one interval
_BEND = 0.05  # a pole among four even samples of a logarithm bends them over three times as much
_MARGIN = 2.0**-16  # at each end, where a pole is common and is no jump
_POLE_WIDTH = 2.0**-24  # to which a pole is narrowed down
_REACHES = np.array([2.0**6, 2.0**14])  # of those widths, at which its two sides are compared
_GROWTH = 16  # from the far one to the near: more than a smooth rate shows, and less than a pole's


class Switches:
    """Follows a function's comparisons and roundings of tracked values from place to place.

    Without those it can jump only where a divisor vanishes, as `v / sqrt(v**2)` does.
    """

    def __init__(
        self, name: str, way_out: str, function: Callable[[float], Array], example: float
    ) -> None:
        self.name, self.way_out = name, way_out
        self.are_possible = self.may_have_poles = False
        if probes.orders() > 0:
            sides, depth = probes.sounded(lambda x: probes.switched(function, x)[1], example, False)
            self.are_possible, self.may_have_poles = sides is not None, depth is not None
        self.state = np.array([np.nan, 0.0])  # the sides so far, and whether a kink has moved

    def refuse(self) -> None:
        raise Refusal(f"{self.name} jumps at a place that depends on a tracked value", self.way_out)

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
                self.refuse()
            self.state[1], count = self.state[1] + jumps[1], count + 1
            low, below[:], high, x, sides = high, above, end, end, sides_above
            has_both_sides, is_near = True, False

    def sound(
        self, function: Callable[[float], Array], end: float, widest: float, rounding: float
    ) -> None:
        """Looks for poles from 0 to `end`, in parts that narrow until the logarithms are straight.

        `rounding` is the least change of place that the function can tell.
        """
        low, width, count, depths = np.float64(_MARGIN), np.float64(widest), 0, np.zeros(4)
        grain = np.maximum(_POLE_WIDTH, 16 * rounding)
        while low < end - _MARGIN:
            span = np.minimum(width, end - _MARGIN - low)
            for k in rolled(4):
                depth = probes.sounded(function, low + k * span / 3, False)[1]
                depths[k] = 0.0 if depth is None else depth
                if not is_compiled() and depth == 0 and width == widest:
                    return  # it has no tracked divisor, which compiled code knows beforehand
            rises = depths[1:] - depths[:-1]
            is_bent = np.max(np.abs(rises[1:] - rises[:-1])) > _BEND
            if is_bent & (span > grain):
                width = span / 4
                continue
            count += bool(is_bent)
            is_pole = is_bent & (np.sum(np.abs(rises) > _BEND) > 1)  # and not a mere step
            if seldom(is_pole | (count > _MOST_SWITCHES)) and (
                count > _MOST_SWITCHES or _jumps_and_moves(function, low, grain * _REACHES)
            ):
                self.refuse()
            width = np.minimum(grain * _REACHES[0], widest) if is_pole else span
            low, width = low + width, np.minimum(2 * width, widest)

    def guarded(self, integral: Array) -> Array:
        """The same, but refusing a second derivative if a kink moves."""
        if self.are_possible and probes.orders() > 1 and self.state[1] > 0:
            reason = f"{self.name} has a kink that moves, which a second derivative would miss"
            integral = up_to_order(1, integral, reason, self.way_out)
        return integral


def _jumps_and_moves(function: Callable[[float], Array], pole: float, reaches: Array) -> bool:
    """Towards a pole, a jump's two sides stay apart, and a divisor's rate grows if it moves."""
    values, paces, size = np.zeros(4), np.zeros(4), np.float64(0)
    for k in rolled(4):
        x = pole + reaches[k // 2] * (2 * (k % 2) - 1)
        value, pace = probes.sounded(function, x, True)
        terms = np.ravel(stop(value)) * np.sqrt(2.0 + np.arange(np.size(value)))
        values[k], paces[k] = np.sum(terms), 0.0 if pace is None else pace
        size = np.fmax(size, np.sum(np.abs(terms)))
    near, far = abs(values[1] - values[0]), abs(values[3] - values[2])
    is_continuous = near <= np.maximum(far / _GROWTH, _LEAST_JUMP * size)
    is_still = abs(paces[1] - paces[0]) <= _GROWTH * abs(paces[3] - paces[2]) + 1e-3
    return not (is_continuous | is_still)

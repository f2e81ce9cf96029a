"""Adaptive quadrature, with SciPy's nodes and its order of bisection.

The panels are chosen first, as constants: for the value, and then for the derivative. If anything
is tracked they are summed again, in a plain loop, and that is all that the derivative sees. Towards
a singular end, the sums of successive bisections are extrapolated.

A pair is a value with its rate (`probes.rate`), along the first axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from withgrad.library.solvers.jumps import Switches
from withgrad.library.solvers.kronrod import COUNTS, RULES, error_of
from withgrad.library.solvers.paths import EPS
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, stop
from withgrad.ops.hints import is_compiled, rolled, seldom

Integrand = Callable[[Array], Array]  # which gives a vector

_SPARE_PANELS = 500  # past the limit, for the derivative
_MOST_AREAS = 2**24  # panels, times the integrand's size
_RATE_SLACK = (
    10.0  # times the tolerance, since the estimates are far too large where they are small
)
_USABLE_ERROR = 1e-6  # relative; short of the tolerance there is a warning, but a derivative too
_LEVELS = 8  # of bisection, that an extrapolation reads
_WIDEST_TAIL = 2.0**-11
_LEVELS_OF_A_SINGULARITY = 4
_INSIDE = 1e-11  # of a segment, at whose very ends the integrand may be undefined
_UNTRIED = -1
_WIDEST_SINGULAR_END = 2.0**-5
_LEAST_BREAK = 1e-4  # of the mean height
_WIDEST_SOUNDING = 0.0371  # of a segment; no simple fraction, which a period could match


class Integral(NamedTuple):
    value: Array
    error: float
    calls: int
    panels: int
    has_failed: bool


class Span(NamedTuple):
    """A segment, read from the tables once for all the nodes of a panel."""

    start: Array
    end: Array
    zones: tuple[float, float]

    def place(self, t: Array, rest: Array) -> tuple[Array, Array]:
        """The point at `t`, and its derivative in `t`. `rest` is 1 - t, unrounded."""
        a, b = stop(self.start), stop(self.end)
        if np.isinf(b):
            x, stretch = a + t / rest, 1 / rest**2
        elif np.isinf(a):
            x, stretch = b - rest / t, 1 / t**2
        else:
            x, stretch = np.where(t < rest, a + t * (b - a), b - rest * (b - a))[()], b - a
        for side, knot, way in (0, self.start, t), (1, self.end, rest):
            if probes.varies(knot):
                zone = self.zones[side]
                shift = np.where(way < zone, graft(0.0, knot), 0.0)
                x = x + shift * (1 - way / zone)
                stretch = stretch + shift * ((2 * side - 1) / zone)
        return x, stretch


def _sizes(pair: Array) -> Array:
    return np.sum(np.abs(pair), axis=1)


def _extrapolated(sums: Array, rounds: int) -> Array:
    """Three successive estimates of a pair's limit, by Wynn's epsilon algorithm."""
    older, newer = np.zeros_like(sums), sums.copy()
    for _ in range(2 * rounds):
        for k in rolled(_LEVELS):
            gap = newer[k + 1] - newer[k]
            is_flat = np.abs(stop(gap[0])) < 1e-100
            inverse = np.where(is_flat, 0.0, 1 / np.where(is_flat, 1.0, gap[0]))
            older[k] = newer[k]  # whose old value the step before has used
            newer[k] = older[k + 1] + np.array([inverse, -gap[1] * inverse**2])
    return np.array([newer[_LEVELS - 2 * rounds - 2 + k] for k in range(3)])


class Quadrature:
    """A panel is a part of a segment, which is the range between two knots stretched over [0, 1].

    The first panels are the whole segments. Those that were split stay in the tables.
    """

    def __init__(
        self, function: Integrand, size: int, knots: Array, rule: Array, limit: int
    ) -> None:
        self.function, self.size, self.knots, self.rule = function, size, knots, rule
        self.segments, self.limit = len(knots) - 1, limit
        most = min(limit + _SPARE_PANELS, max(_MOST_AREAS // max(size, 1), _SPARE_PANELS))
        room = self.segments + 2 * most
        # Where its first half is, or 0, and its rounds of extrapolation towards a segment's end.
        # They share arrays, since small ones would each be cleared.
        self.segment, self.parent, self.halves, self.rounds = np.empty((4, room), int)
        self.low, self.width = np.empty((2, room))
        self.areas, self.errors = np.empty((room, 2, size)), np.empty((room, 2))
        self.edges = np.empty((room, 2))  # the heights that a panel's nodes predict at its ends
        self.tails = np.zeros((2 * self.segments, 2, size))  # what extrapolation adds at each end
        # The share of a segment, from each end, whose nodes follow that end as it moves.
        self.zones = np.ones(2 * self.segments)
        for k in range(self.segments):
            self.add(k, k, 0.0, 1.0, k)

    def add(self, k: int, segment: int, low: float, width: float, parent: int) -> None:
        self.segment[k], self.low[k], self.width[k], self.parent[k] = segment, low, width, parent
        self.halves[k], self.rounds[k] = 0, _UNTRIED

    def span(self, segment: int) -> Span:
        zones = self.zones[2 * segment], self.zones[2 * segment + 1]
        return Span(self.knots[segment], self.knots[segment + 1], zones)

    def heights(self, k: int) -> Array:
        low, width, nodes = self.low[k], self.width[k], self.rule[0]
        span = self.span(self.segment[k])
        if not is_compiled():  # where each operation is dear, however many nodes it is for
            rests = (1 - low - width) + width * (1 - nodes)
            xs, stretches = span.place(low + width * nodes, rests)
            values = np.array([self.function(x) for x in xs]).reshape(len(nodes), self.size)
            return values.T * (width * stretches)
        found = np.empty((self.size, len(nodes)))
        for j in rolled(len(nodes)):
            rest = (1 - low - width) + width * (1 - nodes[j])
            x, stretch = span.place(low + width * nodes[j], rest)
            found[:, j] = self.function(x) * (width * stretch)
        return found

    def measure(self, k: int) -> tuple[bool, bool]:
        """Gives whether the integrand is tracked, and whether the panel is far too wide for it."""
        heights = self.heights(k)
        self.errors[k, 0], is_unresolved = error_of(stop(heights), self.rule, self.areas[k, 0])
        self.errors[k, 1] = self.areas[k, 1] = 0.0
        if probes.varies(heights):
            self.errors[k, 1] = error_of(probes.rate(heights), self.rule, self.areas[k, 1])[0]
        mixed = np.sum(stop(heights).T * np.sqrt(2.0 + np.arange(self.size)), axis=1)
        self.edges[k] = np.sum(mixed * self.rule[3:], axis=1) / self.width[k]
        return probes.varies(heights), is_unresolved

    def end_of(self, k: int) -> int:
        return 2 * self.segment[k] + int(self.low[k] > 0)  # type: ignore[no-any-return]

    def partial_sums(self, areas: Array, k: int) -> Array:
        """The total after each of the bisections that led to a panel, less the last total."""
        sums = np.zeros((_LEVELS + 1, 2, self.size))
        for level in rolled(_LEVELS):
            k = self.parent[k]
            change = areas[self.halves[k]] + areas[self.halves[k] + 1] - areas[k]
            sums[_LEVELS - 1 - level] = sums[_LEVELS - level] - change
        return sums

    def extrapolate(self, k: int, goals: Array) -> None:
        """Towards a panel's end, if the bisections converge and that much lessens its errors."""
        sums, self.rounds[k] = self.partial_sums(self.areas, k), 0
        if np.all(_sizes(sums[-2]) <= 0.999 * _sizes(sums[-2] - sums[-3]) + 1e-3 * goals):
            for rounds in rolled(_LEVELS // 2 - 1):
                first, second, third = _extrapolated(sums, rounds + 1)
                errors = _sizes(third - first) + _sizes(third - second)
                if np.max(errors / goals) < 0.1 * np.max(self.errors[k] / goals):
                    self.tails[self.end_of(k)], self.errors[k] = third, errors
                    self.rounds[k] = rounds + 1

    def is_divisible(self, k: int) -> bool:
        low, width = self.low[k], self.width[k]
        x, stretch = self.span(self.segment[k]).place(low + width / 2, 1 - low - width / 2)
        is_wide = width > np.maximum(8 * EPS * low, 1e-100)
        return bool(is_wide & (width * stop(stretch) > 4e3 * EPS * abs(stop(x))))

    def search(self, epsabs: float, epsrel: float) -> tuple[Integral, int, bool, float]:
        """The integral as a constant, the panels, whether it is tracked, and 1 or NaN for trust."""
        total, left, goals = np.zeros((2, self.size)), np.zeros(2), np.ones(2)
        measured, count = 0, self.segments
        is_tracked = is_unresolved = is_over_limit = False
        while True:
            for k in range(measured, count):
                is_tracked, is_unresolved = self.measure(k)
            measured, total[:], left[:] = count, np.sum(self.tails, axis=0), 0.0
            for k in range(count):
                if self.halves[k] == 0:
                    total += self.areas[k]
                    left += self.errors[k]
            sizes, panels = _sizes(total), (count + self.segments) // 2
            goals[0] = np.maximum(np.maximum(epsabs, 1e-300), epsrel * sizes[0])
            goals[1] = _RATE_SLACK * np.fmax(goals[0], epsrel * sizes[1])
            is_found = (left[0] <= goals[0]) & ((count > self.segments) | (not is_unresolved))
            is_over_limit = bool(is_over_limit | ((panels >= self.limit) & (left[0] > goals[0])))
            if (is_found & (left[1] <= goals[1])) | ~np.isfinite(sizes[0]):
                break
            worst, largest = 0, np.float64(-1)
            for k in range(count):
                if (self.halves[k] == 0) & (self.errors[k, int(is_found)] > largest):
                    worst, largest = k, self.errors[k, int(is_found)]
            low, width = self.low[worst], self.width[worst]
            is_tail = (width <= _WIDEST_TAIL) & ((low == 0) | (low + width == 1))
            if seldom(is_tail):
                self.tails[self.end_of(worst)] = 0.0
                if self.rounds[worst] == _UNTRIED:
                    self.extrapolate(worst, goals)
                    continue
                self.rounds[worst] = 0
            if (count + 2 > len(self.low)) | (not self.is_divisible(worst)):
                break
            for half in range(2):
                self.add(
                    count + half, self.segment[worst], low + half * width / 2, width / 2, worst
                )
            self.halves[worst], count = count, count + 2
        has_failed = is_over_limit | ~np.isfinite(sizes[0]) | np.any(left > goals)
        is_usable = np.all(left <= np.fmax(goals, _USABLE_ERROR * np.max(sizes)))
        found = Integral(total[0], left[0], count * len(self.rule[0]), panels, bool(has_failed))
        return found, count, is_tracked, 1.0 if is_usable else np.nan

    def narrow_zones(self) -> None:
        """Moves only the last panel with each end, so that no jump moves, unless it is singular."""
        for end in range(2 * self.segments):
            k = top = end // 2
            side, depth = end % 2, 0
            while self.halves[k]:
                is_smooth = self.halves[self.halves[k] + 1 - side] == 0
                k = int(self.halves[k] + side)
                top, depth = (top, depth + 1) if is_smooth else (k, 0)
            zone = self.width[top if depth >= _LEVELS_OF_A_SINGULARITY else k]
            self.zones[end] = max(zone, self.width[k] * 2**_LEVELS * (self.rounds[k] > 0))

    def repeat(self, count: int) -> Array:
        is_whole, has_tails = self.halves[:count] == 0, seldom(np.any(self.rounds[:count] > 0))
        areas = np.zeros((count, 1, self.size))
        for k in range(count):
            if has_tails or is_whole[k]:
                areas[k, 0] = np.sum(self.heights(k) * self.rule[1], axis=1)
        total = np.sum(np.where(is_whole[:, None], areas[:, 0], 0.0), axis=0)
        for k in range(count if has_tails else 0):
            if self.rounds[k] > 0:
                total += _extrapolated(self.partial_sums(areas, k), self.rounds[k])[2, 0]
        return total

    def point(self, position: float) -> Array:
        """That at a segment's number plus a share of it."""
        segment = min(int(position), self.segments - 1)
        t = np.clip(position - segment, _INSIDE, 1 - _INSIDE)
        return self.span(segment).place(t, 1 - t)[0]

    def is_broken(self, count: int) -> bool:
        """Whether any two panels disagree about the height where they meet."""
        edges, gap, size = self.edges, np.float64(0), np.float64(0)
        for k in range(count - 1, -1, -1):
            half = self.halves[k]
            if half:
                edges[k, 0], edges[k, 1] = edges[half, 0], edges[half + 1, 1]
                gap = np.fmax(gap, abs(edges[half, 1] - edges[half + 1, 0]))
            else:
                size += np.sum(np.abs(self.areas[k, 0]))
                is_first, is_last = self.low[k] == 0, self.low[k] + self.width[k] == 1
                if (self.width[k] < _WIDEST_SINGULAR_END) & (is_first | is_last):
                    edges[k, int(is_first)] = np.nan
        lengths = np.diff(stop(self.knots))
        lengths = np.where(np.isinf(lengths), 1.0, lengths)
        for k in range(self.segments - 1):
            step = edges[k, 1] / lengths[k] - edges[k + 1, 0] / lengths[k + 1]
            gap = np.fmax(gap, abs(step) * np.sum(lengths))
        return bool(gap > _LEAST_BREAK * size)

    def sound(self, switches: Switches) -> None:
        end = self.segments
        switches.sound(lambda at: self.function(self.point(at)), end, _WIDEST_SOUNDING, 0.0)

    def look_for(self, switches: Switches, count: int) -> None:
        middles = self.segment[:count] + self.low[:count] + self.width[:count] / 2
        stops = np.sort(np.concatenate([middles, [0.0, self.segments]]))
        for k in range(count + 1):
            switches.cross(lambda at: self.function(self.point(at)), stops[k], stops[k + 1])


def integral(
    function: Integrand,
    size: int,
    knots: Array,
    is_infinite: bool,
    epsabs: float,
    epsrel: float,
    limit: int,
) -> Integral:
    """Between ascending knots, which may be tracked. The first or last may be infinite."""
    rule = RULES[int(is_infinite), :, : COUNTS[1] if is_infinite else COUNTS[0]]
    method = Quadrature(function, size, knots, rule, limit)
    # An integral around this one sees the integrand's switches here, and not at every node.
    way_out = "pass the place in `points`, or integrate up to it"
    switches = Switches("the integrand", way_out, function, method.span(0).place(0.5, 0.5)[0])

    def solve() -> Integral:
        found, count, is_tracked, trust = probes.aside(lambda: method.search(epsabs, epsrel))
        if probes.varies(knots):
            method.narrow_zones()
        if switches.are_possible:
            probes.aside(lambda: method.look_for(switches, count))
        if switches.may_have_poles and seldom(method.is_broken(count)):
            probes.aside(lambda: method.sound(switches))
        if not is_tracked:
            return found
        value = switches.guarded(graft(found.value, trust * method.repeat(count)))
        return Integral(value, *found[1:])

    return probes.unwatched(solve)

"""Adaptive integration against a standard normal weight, with the derivatives of jumps.

Every continuous measure is a function of a standard normal z. Panels in z are split until a
polynomial fits each, which also corners every jump. The derivative is the integral of the
derivative, plus each jump's height times the rate at which its place moves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from withgrad import value_of
from withgrad.extend import Break, Continuity, Tracked, along_some_direction, may_break, watching
from withgrad.prob.boundaries import Integrand, boundary_term
from withgrad.prob.exact import Inexact, Integral, Rest
from withgrad.prob.landmarks import landmarks

# Clenshaw and Curtis's rule. It includes both ends of a panel, so no jump can hide between two.
_DEGREE = 20
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
_WEIGHTS = chebyshev.chebval(1.0, chebyshev.chebint(_TO_COEFFICIENTS, lbnd=-1))

_FIT = 1e-10  # how closely a polynomial must fit, compared with the whole integral
_PROMISE = 1e-8
_NARROWEST = 4e-11
_START = (-7.71, 7.73)  # lopsided, so that no node is exactly the median
_FURTHEST = 37.0  # the normal density underflows soon after
_MOST_PANELS = 4096
_ANY_OUTCOME = 0.37


def _density(z: Any) -> Any:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


def _by_panel(values: Any, z: Any) -> Any:
    """Times the normal density, with the panel and the node in it as the last two axes."""
    moved = values if values.ndim == 1 else np.moveaxis(values, 0, -1)
    return moved.reshape(values.shape[1:] + z.shape) * _density(z)


def _weighted_values(integrand: Integrand, z: Any) -> Any:
    return _by_panel(integrand(z).value, z) if len(z) else z


class _Quadrature:
    def __init__(self, integrand: Integrand, rest: Rest, marks: Any) -> None:
        self.integrand, self.findings, self.marks = integrand, rest.findings, marks
        self.at_marks = _weighted_values(integrand, marks)
        self.is_innermost = rest.dimensions == rest.findings.dimensions
        self.most_panels = _MOST_PANELS if rest.findings.dimensions == 1 else _MOST_PANELS // 16
        self.slope_size: Any = 0.0
        self.value: Any = 0.0
        self.size: Any = 0.0
        self.cornered: set[tuple[float, float]] = set()
        self.ends: list[Any] = []  # the weighted size of the integrand at the last range's ends
        self.is_constant = True

    def add(self, low: float, high: float, panels: int) -> None:
        width = (high - low) / panels
        starts, first = low + width * np.arange(panels), True
        while len(starts):
            z = starts[:, None] + 0.5 * width * (1.0 + _NODES)
            values, sizes = self.integrand(z.ravel())
            plain = value_of(values)
            if not np.all(np.isfinite(plain)):
                raise Inexact("the function is infinite or NaN at some outcome")
            weighted, heights = _by_panel(values, z), _by_panel(sizes, z)
            if first:
                self.ends = [heights[..., 0, 0], heights[..., -1, -1]]
                self.is_constant &= bool(np.all(plain == plain[0]))
                first = False
            rule = 0.5 * width * _WEIGHTS
            scale = self.size + np.sum(heights @ rule, axis=-1)
            done = self._settled(value_of(weighted), heights, scale, starts, width)
            hiding = self._hides_something(weighted, scale, starts, width, done)
            self.findings.was_hidden |= bool(np.any(hiding))
            done &= ~hiding
            if self.findings.fits_derivatives:
                slope = _by_panel(along_some_direction(values), z)
                steep = self.slope_size + np.sum(np.abs(slope) @ rule, axis=-1) + 1e-4 * scale
                done &= self._settled(slope, np.abs(slope), steep, starts, width)
                self.slope_size += np.sum((np.abs(slope) @ rule)[..., done], axis=-1)
            self._keep(weighted[..., done, :], heights[..., done, :], width)
            # Closing in on a jump takes many rounds, and in the last dimension nodes are cheap.
            pieces = 16 if self.is_innermost and width < 0.1 and np.sum(~done) <= 4 else 4
            width /= pieces
            starts = (starts[~done, None] + width * np.arange(pieces)).ravel()

    def _keep(self, weighted: Any, heights: Any, width: float) -> None:
        rule = 0.5 * width * _WEIGHTS
        parts, size = weighted @ rule, np.sum(heights @ rule, axis=-1)
        self.value, self.size = self.value + np.sum(parts, axis=-1), self.size + size
        if isinstance(parts, Tracked):
            signs, found = np.cos(np.arange(parts.size) ** 2).reshape(parts.shape), self.findings
            misfits = weighted @ (width * (_TO_COEFFICIENTS[-1] + _TO_COEFFICIENTS[-2]))
            found.misfit = found.misfit + np.vdot(misfits, signs)
            found.scale = found.scale + np.vdot(parts, signs)
            found.size += np.sum(size)

    def _settled(self, weighted: Any, heights: Any, scale: Any, starts: Any, width: float) -> Any:
        """Which panels need no more splitting."""
        scale = np.expand_dims(scale, -1) + 1e-290
        misfit = np.max(np.abs(weighted @ _TO_COEFFICIENTS[-3:].T), axis=-1)
        fits = misfit <= _FIT * np.maximum(scale, np.max(heights, axis=-1))
        done = np.all(fits.reshape(-1, len(starts)), axis=0)
        crowded = 4 * np.sum(~done) > self.most_panels
        if width > _NARROWEST and not crowded:
            return done
        # Many rough panels are rounding noise, if together they are too small to matter.
        if np.any(np.sum(misfit[..., ~done], axis=-1) * width > _PROMISE * scale[..., 0]):
            raise Inexact("the function is too rough or too steep for quadrature")
        if width < 1e-4:
            if width > _NARROWEST:
                raise Inexact("the function has too many jumps for quadrature")
            self.cornered |= {(start, start + width) for start in starts[~done]}
        return np.ones(len(starts), bool)

    def _hides_something(
        self, weighted: Any, scale: Any, starts: Any, width: float, done: Any
    ) -> Any:
        """The finished panels whose polynomial, or its derivative, is wrong at a landmark."""
        hiding = np.zeros(len(starts), bool)
        places = 2 * (self.marks[:, None] - starts) / width - 1
        marks, panels = np.nonzero((np.abs(places) <= 1) & done)
        if len(marks) and width > _NARROWEST:
            weights = chebyshev.chebvander(places[marks, panels], _DEGREE) @ _TO_COEFFICIENTS
            gaps = np.sum(weighted[..., panels, :] * weights, axis=-1) - self.at_marks[..., marks]
            sizes = np.maximum(np.abs(value_of(gaps)), np.abs(along_some_direction(gaps)))
            wrong = sizes * width > _FIT * np.expand_dims(scale, -1) + 1e-290
            hiding[panels[np.any(wrong, axis=tuple(range(wrong.ndim - 1)))]] = True
        return hiding

    def add_tails(self, panels: int, search: bool) -> None:
        """Goes on outwards while it matters; with `search`, also while nothing has been found."""
        reach, heights = list(_START), self.ends
        while True:
            lost = search and not np.any(self.size)
            sides = [k for k in (0, 1) if lost or np.any(heights[k] > 1e-12 * self.size)]
            if not sides or (lost and reach[1] > _FURTHEST):
                return
            for k in sides:
                if abs(reach[k]) > _FURTHEST and not lost:
                    raise Inexact("the tails do not die out, so the expectation may not exist")
                near, reach[k] = reach[k], reach[k] + (1.0 if k else -1.0)
                self.add(min(near, reach[k]), max(near, reach[k]), panels)
                heights[k] = self.ends[k]


def _panels(integrand: Integrand, rest: Rest) -> int:
    """How many to start with. Two dimensions multiply the cost, so each gets fewer."""
    if rest.dimensions > 1:
        return 16
    integrand(np.array([-1.3, 0.1, 1.2]))
    return 8 if rest.findings.dimensions > 1 else 128


def _landmarks(integrand: Integrand, rest: Rest) -> Any:
    if rest.dimensions > 1 and not rest.findings.scouts_inside:
        return np.zeros(0)
    grid = np.linspace(*_START, 2 if rest.dimensions > 1 else 8).tolist()
    rest.findings.scouting = True
    try:
        return landmarks(integrand, grid)
    finally:
        rest.findings.scouting = False


def over_normal(at_each: Callable[[Any, Rest], Integral], outer: Rest) -> Integral:
    """The mean of `at_each(z, rest)`, which takes an array of z, for a standard normal z."""
    rest, stepped = outer.inside_integral(), False
    if rest.findings.scouting:
        values, sizes = at_each(np.array([_ANY_OUTCOME]), rest)
        return Integral(values[0], sizes[0])

    def integrand(z: Any) -> Integral:
        return at_each(z, rest)

    def notice(event: Break) -> None:
        nonlocal stepped
        stepped = stepped or event.continuity > Continuity.KINK
        if not rest.findings.rough and may_break(event):
            # Whether a possible jump is one shows when the panels close in on it.
            rest.findings.rough = event.continuity is not Continuity.POSSIBLE_JUMP

    with watching(notice):
        rest.findings.scouts_inside |= rest.dimensions == 1
        panels = _panels(integrand, rest)
        alone, marks = rest.findings.dimensions == 1, _landmarks(integrand, rest)
        found = _Quadrature(integrand, rest, marks)
        if rest.dimensions == 1:
            # Hundreds of inner integrals follow. They scout only if it has paid in those so far.
            rest.findings.scouts_inside = rest.findings.was_hidden
        found.add(*_START, panels)
        if alone and found.is_constant:  # an event may be too narrow for those nodes
            found = _Quadrature(integrand, rest, marks)
            found.add(*_START, 16 * panels + 1)
        found.add_tails(max(panels // 16, 1), alone)
    value = found.value
    if stepped or isinstance(value, Tracked):
        for low, high in sorted(found.cornered):
            value = value + boundary_term(integrand, low, high, _density(low), found.size, stepped)
            rest.findings.rough = True
    return Integral(value, found.size)

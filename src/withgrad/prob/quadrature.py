"""Adaptive integration against a standard normal weight, with the derivatives of jumps.

Every continuous measure is a function of a standard normal z. Panels in z are split until a
polynomial fits each, which also corners every jump. The derivative is the integral of the
derivative, plus each jump's height times the rate at which its place moves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from withgrad import value_of
from withgrad.extend import (
    Array,
    Break,
    Continuity,
    Tracked,
    along_some_direction,
    closing_in,
    differentiating,
    may_break,
    watching,
)
from withgrad.prob.boundaries import Integrand, boundary_term, bracket_jumps
from withgrad.prob.exact import Continuation, Inexact, Integral
from withgrad.prob.landmarks import landmarks

# Clenshaw and Curtis's rule. It includes both ends of a panel, so no jump can hide between two.
_DEGREE = 20
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE))
_WEIGHTS = chebyshev.chebval(1.0, chebyshev.chebint(_TO_COEFFICIENTS, lbnd=-1))

_FIT = 1e-10  # how closely a polynomial must fit, compared with the whole integral
_PROMISE = 1e-8
_NARROWEST = 4e-11
_CLEARANCE = _NARROWEST / 8
_START = (-7.71, 7.73)  # lopsided, so that no node is exactly the median
_FURTHEST = 37.0  # the normal density underflows soon after
_MOST_PANELS = 4096
_MOST_LANDMARKS = 2048
_MOST_PROBES = 192
_ANY_OUTCOME = 0.37


def _density(z: np.ndarray | float) -> Array:
    return np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)


def _by_panel(values: Array, z: np.ndarray) -> Array:
    """Times the normal density, with the panel and the node in it as the last two axes."""
    moved = values if values.ndim == 1 else np.moveaxis(values, 0, -1)
    return moved.reshape(values.shape[1:] + z.shape) * _density(z)


def _weighted_values(integrand: Integrand, z: np.ndarray) -> Array:
    return _by_panel(integrand(z).value, z) if len(z) else z


class _Panels(NamedTuple):
    starts: np.ndarray
    widths: np.ndarray

    def nodes(self) -> np.ndarray:
        return self.starts[:, None] + 0.5 * self.widths[:, None] * (1.0 + _NODES)

    def integrals(self, at_nodes: Array) -> Array:
        return (at_nodes @ _WEIGHTS) * (0.5 * self.widths)

    def only(self, chosen: np.ndarray) -> _Panels:
        return _Panels(self.starts[chosen], self.widths[chosen])

    def split(self, pieces: int) -> _Panels:
        starts = self.starts[:, None] + self.widths[:, None] * (np.arange(pieces) / pieces)
        return _Panels(starts.ravel(), np.repeat(self.widths / pieces, pieces))


class _Quadrature:
    def __init__(self, integrand: Integrand, rest: Continuation, marks: np.ndarray) -> None:
        self.integrand, self.diagnostics, self.marks = integrand, rest.diagnostics, marks
        self.at_marks = _weighted_values(integrand, marks)
        self.is_innermost = rest.dimensions == rest.diagnostics.dimensions
        self.most_panels = _MOST_PANELS if rest.diagnostics.dimensions == 1 else _MOST_PANELS // 16
        self.slope_size: Array = 0.0
        self.value: Array = 0.0
        self.size: Array = 0.0
        self.bracketed: set[tuple[float, float]] = set()
        self.ends: list[Array] = []  # the weighted size of the integrand at the last range's ends
        self.is_constant = True
        self.narrowest = np.inf

    def add(self, low: float, high: float, count: int) -> None:
        panels, first = _Panels(np.array([low]), np.array([high - low])).split(count), True
        while len(panels.starts):
            z, self.narrowest = panels.nodes(), min(self.narrowest, np.min(panels.widths))
            values, sizes = self._at_nodes(z, panels.widths <= _NARROWEST)
            plain = value_of(values)
            if not np.all(np.isfinite(plain)):
                raise Inexact("the function is infinite or NaN at some outcome")
            weighted, heights = _by_panel(values, z), _by_panel(sizes, z)
            if first:
                self.ends = [heights[..., 0, 0], heights[..., -1, -1]]
                self.is_constant &= bool(np.all(plain == plain[0]))
                first = False
            scale = self.size + np.sum(panels.integrals(heights), axis=-1)
            done = fitting = self._settled(value_of(weighted), heights, scale, panels)
            hiding = self._hides_something(weighted, scale, panels, done)
            self.diagnostics.was_hidden |= bool(np.any(hiding))
            done = done & ~hiding
            if self.diagnostics.fits_derivatives:
                slope = _by_panel(along_some_direction(values), z)
                sizes = panels.integrals(np.abs(slope))
                steep = self.slope_size + np.sum(sizes, axis=-1) + 1e-4 * scale
                done &= self._settled(slope, np.abs(slope), steep, panels)
                self.slope_size += np.sum(sizes[..., done], axis=-1)
            self._keep(weighted[..., done, :], heights[..., done, :], panels.only(done))
            if np.all(done):
                return
            at_nodes = np.reshape(plain, (*z.shape, -1))
            panels = self._refined(panels.only(~done), at_nodes[~done], ~fitting[~done], scale)

    def _at_nodes(self, z: np.ndarray, is_narrow: np.ndarray) -> Integral:
        """The nodes of a narrow panel are so dense that one may lie exactly on its jump."""
        if not (differentiating() and is_narrow.any()):
            return self.integrand(z.ravel())
        with closing_in():
            narrow = self.integrand(z[is_narrow].ravel())
        if is_narrow.all():
            return narrow
        wide = self.integrand(z[~is_narrow].ravel())
        order = np.argsort(np.argsort(np.repeat(is_narrow, z.shape[1]), kind="stable"))
        return Integral(*[np.concatenate(parts)[order] for parts in zip(wide, narrow)])

    def _refined(self, panels: _Panels, at_nodes: Array, misfits: Array, scale: Array) -> _Panels:
        """Cuts each panel around its jump, which is quick to find, or else into equal parts."""

        def values(z: np.ndarray) -> np.ndarray:
            with closing_in():
                return np.reshape(value_of(self.integrand(z.ravel()).value), (*z.shape, -1))

        # In the last dimension nodes are cheap, and each call is dear.
        probes = max(_MOST_PROBES // len(at_nodes), 1) if self.is_innermost else 1
        units = np.ravel(scale) + 1e-290
        found, lows, highs = bracket_jumps(
            lambda z: values(z) / units, panels.nodes(), at_nodes / units, probes, _NARROWEST / 2
        )
        found &= misfits
        cut, others = panels.only(found), panels.only(~found)
        ends = cut.starts + cut.widths
        # A probe may have hit the jump itself, where no node of the panels beside it should lie.
        around = np.clip([lows[found] - _CLEARANCE, highs[found] + _CLEARANCE], cut.starts, ends)
        edges = np.stack([cut.starts, *around, ends])
        is_closing_in = self.is_innermost and np.max(panels.widths) < 0.1 and len(at_nodes) <= 4
        others = others.split(16 if is_closing_in else 4)
        starts, widths = np.append(edges[:-1], others.starts), np.diff(edges, axis=0)
        result = _Panels(starts, np.append(widths, others.widths))
        return result.only(result.widths > 0)

    def _keep(self, weighted: Array, heights: Array, panels: _Panels) -> None:
        parts, size = panels.integrals(weighted), np.sum(panels.integrals(heights), axis=-1)
        self.value, self.size = self.value + np.sum(parts, axis=-1), self.size + size
        if isinstance(parts, Tracked):
            signs, found = np.cos(np.arange(parts.size) ** 2).reshape(parts.shape), self.diagnostics
            misfits = weighted @ (_TO_COEFFICIENTS[-1] + _TO_COEFFICIENTS[-2]) * panels.widths
            found.misfit = found.misfit + np.vdot(misfits, signs)
            found.scale = found.scale + np.vdot(parts, signs)
            found.size += np.sum(size)

    def _settled(self, weighted: Array, heights: Array, scale: Array, panels: _Panels) -> Array:
        """Which panels need no more splitting."""
        starts, widths = panels
        scale = np.expand_dims(scale, -1) + 1e-290
        misfit = np.max(np.abs(weighted @ _TO_COEFFICIENTS[-3:].T), axis=-1)
        fits = misfit <= _FIT * np.maximum(scale, np.max(heights, axis=-1))
        if self.diagnostics.dimensions > 1 and not differentiating():
            # A value needs no jump bracketed, so a narrow panel's error may count by its width.
            fits |= (widths < 1e-3) & (misfit * widths <= 0.1 * _FIT * scale)
        rough = ~np.all(fits.reshape(-1, len(starts)), axis=0)
        bracketed = rough & (widths <= _NARROWEST)
        # Many rough panels are rounding noise, if together they are too small to matter.
        left_rough = rough if 4 * np.sum(rough) > self.most_panels else bracketed
        if np.any((misfit * widths) @ left_rough > _PROMISE * scale[..., 0]):
            raise Inexact("the function is too rough or too steep for quadrature")
        if np.any(left_rough & ~bracketed & (widths < 1e-4)):
            raise Inexact("the function has too many jumps for quadrature")
        self.bracketed |= set(zip(starts[bracketed], (starts + widths)[bracketed]))
        return ~rough | left_rough

    def _hides_something(
        self, weighted: Array, scale: Array, panels: _Panels, done: Array
    ) -> Array:
        """The finished panels whose polynomial, or its derivative, is wrong at a landmark."""
        starts, widths = panels
        hiding = np.zeros(len(starts), bool)
        places = 2 * (self.marks[:, None] - starts) / widths - 1
        marks, which = np.nonzero((np.abs(places) <= 1) & done & (widths > _NARROWEST))
        if len(marks):
            weights = chebyshev.chebvander(places[marks, which], _DEGREE) @ _TO_COEFFICIENTS
            gaps = np.sum(weighted[..., which, :] * weights, axis=-1) - self.at_marks[..., marks]
            sizes = np.maximum(np.abs(value_of(gaps)), np.abs(along_some_direction(gaps)))
            wrong = sizes * widths[which] > _FIT * np.expand_dims(scale, -1) + 1e-290
            hiding[which[np.any(wrong, axis=tuple(range(wrong.ndim - 1)))]] = True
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


def _panels(integrand: Integrand, rest: Continuation) -> int:
    """How many to start with. Two dimensions multiply the cost, so each gets fewer."""
    if rest.dimensions > 1:
        return 16
    integrand(np.array([-1.3, 0.1, 1.2]))
    return 8 if rest.diagnostics.dimensions > 1 else 128


def _landmarks(integrand: Integrand, rest: Continuation) -> Iterator[np.ndarray]:
    diagnostics = rest.diagnostics
    if rest.dimensions > 1 and not diagnostics.seeks_inner_landmarks:
        return
    batches = landmarks(integrand, np.linspace(*_START, 2 if rest.dimensions > 1 else 8).tolist())
    while True:
        diagnostics.seeking_landmarks = True
        try:
            batch = next(batches, None)
        finally:
            diagnostics.seeking_landmarks = False
        if batch is None:
            return
        yield batch


def _integrated(
    integrand: Integrand, rest: Continuation, marks: np.ndarray, panels: int
) -> _Quadrature:
    alone, found = rest.diagnostics.dimensions == 1, _Quadrature(integrand, rest, marks)
    if rest.dimensions == 1:
        # Hundreds of inner integrals follow. They seek landmarks only if that has paid so far.
        rest.diagnostics.seeks_inner_landmarks = rest.diagnostics.was_hidden
    found.add(*_START, panels)
    if alone and found.is_constant:  # an event may be too narrow for those nodes
        found = _Quadrature(integrand, rest, marks)
        found.add(*_START, 16 * panels + 1)
    found.add_tails(max(panels // 16, 1), alone)
    return found


def _with_landmarks(integrand: Integrand, rest: Continuation) -> _Quadrature:
    """In one dimension, takes more landmarks for as long as they bring something to light."""
    rest.diagnostics.seeks_inner_landmarks |= rest.dimensions == 1
    panels, batches = _panels(integrand, rest), _landmarks(integrand, rest)
    marks = next(batches, np.zeros(0))
    found = _integrated(integrand, rest, marks, panels)
    if rest.diagnostics.dimensions == 1 and rest.diagnostics.was_hidden:
        for batch in batches:
            before, marks = value_of(found.value), np.append(marks, batch)
            if len(marks) > _MOST_LANDMARKS:
                raise Inexact("the function has too many narrow features for quadrature")
            found = _integrated(integrand, rest, marks, panels)
            if len(batch) and np.all(np.abs(value_of(found.value) - before) <= _FIT * found.size):
                break
    return found


def over_normal(
    at_each: Callable[[Array, Continuation], Integral], outer: Continuation
) -> Integral:
    """The mean of `at_each(z, rest)`, which takes an array of z, for a standard normal z."""
    rest, may_jump, kinked = outer.inside_integral(), False, False
    if rest.diagnostics.seeking_landmarks:
        values, sizes = at_each(np.array([_ANY_OUTCOME]), rest)
        return Integral(values[0], sizes[0])

    def integrand(z: np.ndarray) -> Integral:
        return at_each(z, rest)

    def notice(event: Break) -> None:
        nonlocal may_jump, kinked
        may_jump = may_jump or event.continuity > Continuity.KINK
        kinked = kinked or (event.continuity is not Continuity.POSSIBLE_JUMP and may_break(event))

    with watching(notice):
        found = _with_landmarks(integrand, rest)
        value = found.value
        # An operation that can break a derivative has done so only if panels closed in on it.
        rest.diagnostics.is_first_order_only |= kinked and found.narrowest < 1e-3
        if may_jump or isinstance(value, Tracked):
            for low, high in sorted(found.bracketed):
                value = value + boundary_term(
                    integrand, low, high, _density(low), found.size, may_jump
                )
                rest.diagnostics.is_first_order_only = True
    return Integral(value, found.size)

"""The mode of the random effects for given parameters, and Laplace's approximation around it."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass

import numpy as np

from withgrad.extend import Cholesky, TooDear
from withgrad.fit.laplace import hessians
from withgrad.fit.laplace.hessians import Assembly, Structure
from withgrad.fit.laplace.joint import Joint, Split, Vector
from withgrad.fit.model import DOMAIN_ERRORS

# A Newton step's decrement is its squared length in standard deviations.
ROUGH, FINE = 1e-10, 1e-19
_NEAR = 1e-6  # a decrement so small that Newton's method needs no watching
_NOISE = 0.1  # in the joint's value, the most that is put up with
_BRISK = 0.02  # an old factor serves while the decrement shrinks by this factor with each step
_MOST_STEPS, _MOST_HALVINGS = 300, 40
_MOST_DETOURS = 10  # in one search, around points that would need more code compiled
_LEAST_SHIFT, _MOST_SHIFT = 1e-4, 1e12
_SINGULAR = 1e-13  # a pivot's share of its diagonal entry
_MOST_ASYMMETRY = 1e-3
_ASIDE = 0.02  # a move, relative to the start
_UNSTEADY = 1e-3  # a change in the log determinant


class NoMode(ArithmeticError):
    """Its arguments are a reason, with a place for names, and the effects to be named."""


@dataclass
class Mode:
    theta: Vector
    u: Vector
    structure: Structure
    assembly: Assembly
    entries: Vector  # of H
    factor: Cholesky
    step: Vector  # from `u` to the exact mode, which is too short to take
    tolerance: float
    value: float  # of the approximation
    gradient: Vector | None = None


class Laplace:
    """-log ∫ exp(-f) du ≈ f + ½ log det H - (n/2) log 2π, at the mode."""

    def __init__(self, model: Joint, split: Split) -> None:
        self.model, self.split = model, split
        self.asymmetry = hessians.EXACT  # of H, which an implicit solver's derivatives can raise
        self.start = u = split.parameters.values[split.is_random]
        theta = split.fixed.values
        value, slopes = model.point(theta, u)
        if not np.isfinite(value):
            raise ValueError(f"the loss is {value} at the start: check the start and the data")
        split.refuse(~np.isfinite(slopes), "at the start, the slope in {} is not finite")
        model.missing.expect(self._at_whole, split.parameters)
        self.structure = hessians.find_structure(model, split, theta, u)
        self.assembly = hessians.cheapest_assembly(model, self.structure, theta, u)
        if self.structure.is_observed:
            self._look_around(theta, u)

    def _look_around(self, theta: Vector, u: Vector) -> None:
        """An entry may be zero at a start or on a bound, though its slope is not."""
        rng, low, high = np.random.default_rng(0), self.split.fixed.low, self.split.fixed.high
        reach = np.minimum(np.where(theta == 0, 1.0, np.abs(theta)), high - low)
        move = _ASIDE * rng.uniform(1, 2, len(theta)) * reach
        with contextlib.suppress(*DOMAIN_ERRORS):
            self._entries(
                theta + np.where(theta + move > high, -move, move),
                u + _ASIDE * rng.uniform(-1, 1, len(u)) * np.where(u == 0, 1.0, u),
            )

    def _entries(self, theta: Vector, u: Vector) -> Vector:
        """H, on a pattern that is widened if it was only observed and proves too narrow."""
        model, known = self.model, self.structure
        entries = self.assembly.entries(model, theta, u)
        if not known.is_observed or not np.isfinite(entries).all():
            return entries
        if (misfit := known.misfit(entries, model, theta, u)) <= self.asymmetry:
            return entries
        wider = hessians.observed_structure(model, theta, u, known)
        has_grown = len(wider.rows) > len(known.rows)
        if not has_grown and misfit <= _MOST_ASYMMETRY:
            self.asymmetry = min(10 * misfit, _MOST_ASYMMETRY)
            return entries
        wider = wider if has_grown else hessians.dense_structure(len(u))
        self.structure, self.assembly = wider, hessians.cheapest_assembly(model, wider, theta, u)
        return self._entries(theta, u)

    def _at_whole(self, x: Vector) -> object:
        is_random = self.split.is_random
        return self.model.point(x[~is_random], x[is_random])

    def _point(self, theta: Vector, u: Vector) -> tuple[float, Vector]:
        """The joint's value and slopes. Outside its domain it is infinite."""
        model = self.model
        try:
            value, slopes = model.point(theta, u)
        except DOMAIN_ERRORS:
            return math.inf, u
        if value == -math.inf:
            raise NoMode("it falls without end as {} move", _largest(u - self.start))
        is_finite = math.isfinite(value) and math.isfinite(_dot(slopes, slopes))
        return value if is_finite and not model.missing.has_grown() else math.inf, slopes

    def _damped(self, entries: Vector, shift: float) -> tuple[Cholesky, float]:
        """The factor of H, with as little added to its diagonal as makes it positive definite."""
        analysis = self.structure.analysis
        if (factor := analysis.factorize(entries)) is not None:
            return factor, 0.0
        diagonal = np.abs(entries[self.structure.diagonal])
        if not np.isfinite(entries).all():
            raise NoMode("its curvature in {} is not finite", ~np.isfinite(diagonal))
        scale, shift = diagonal + (diagonal.mean() or 1.0), max(shift / 4, _LEAST_SHIFT)
        while (factor := analysis.factorize(entries, shift * scale)) is None:
            if (shift := 4 * shift) > _MOST_SHIFT:
                raise NoMode("it does not curve upwards in {}", _largest(diagonal))
        return factor, shift

    def mode(self, theta: Vector, near: Mode | None, tolerance: float) -> Mode:
        """Newton's method, which keeps a factor for as long as it gives good steps."""
        u, factor = (self.start, None) if near is None else (near.u + near.step, near.factor)
        value, slopes = self._point(theta, u)
        if value == math.inf:
            raise NoMode("it is not finite{}", np.zeros(len(u), bool))
        previous, shift, kicks, detours = math.inf, 0.0, 0, 0
        for _ in range(_MOST_STEPS):
            if is_fresh := factor is None:
                entries = self._entries(theta, u)
                factor, shift = self._damped(entries, shift)
            assert factor is not None
            step = -factor.solve(slopes)
            decrement = -_dot(slopes, step)
            is_level = decrement < tolerance or previous / 2 <= decrement < 1e-4 * _NEAR
            if is_fresh and is_level and shift:  # at a saddle or a peak, or in a flat valley
                step, decrement, kicks = self._way_down(entries, factor, kicks), 0.0, kicks + 1
            elif is_fresh and is_level and _is_short(step, u):
                value += (factor.log_determinant() - decrement - len(u) * math.log(2 * math.pi)) / 2
                found = entries, factor, step, tolerance, value
                return Mode(theta, u, self.structure, self.assembly, *found)
            elif not is_fresh and (is_level or not decrement < _BRISK * previous):
                factor = None
                continue
            is_trusted = decrement < _NEAR and not shift
            # A wild step can be costly even to refuse, as when it makes an ODE stiff.
            if not is_trusted and (excess := np.abs(step).max() / _reach(u)) > 1:
                step, decrement = step / excess, decrement / excess
            for _ in range(_MOST_HALVINGS if is_fresh else 1):
                try:
                    with self.model.optionally(detours < _MOST_DETOURS):
                        trial = self._point(theta, moved := u + step)
                except TooDear:
                    if detours == _MOST_DETOURS:  # the whole search is optional
                        raise
                    trial, detours = (math.inf, slopes), detours + 1
                if (
                    trial[0] < value - 0.1 * decrement
                    or (is_trusted and trial[0] < math.inf)
                    or (trial[0] < value + _NOISE and _has_levelled(trial[1], step, decrement))
                ):
                    u, (value, slopes), previous = moved, trial, decrement
                    break
                step, decrement = step / 2, decrement / 2
            else:
                if is_fresh:
                    raise NoMode("it has a kink, a flat part or an edge in {}", _largest(step))
                factor = None
            if shift:
                factor = None
        raise NoMode("it goes on falling as {} move", _largest(step))

    def _way_down(self, entries: Vector, factor: Cholesky, kicks: int) -> Vector:
        """The direction of least curvature, by inverse iteration."""
        direction = np.random.default_rng(kicks).standard_normal(self.structure.size)
        for _ in range(20):
            direction = factor.solve(direction)
            direction /= np.abs(direction).max()
        if kicks > 20 or direction @ self.structure.times(entries, direction) >= 0:
            raise NoMode("it does not curve upwards in {}", _largest(direction))
        return direction

    def require_curvature(self, mode: Mode) -> None:
        """A matrix that is singular may be factorised all the same, thanks to rounding."""
        is_flat = mode.factor.pivots() < _SINGULAR * mode.entries[mode.structure.diagonal]
        if is_flat.any():
            raise NoMode("it does not curve upwards in {}", _largest(mode.factor.solve(is_flat)))

    def differentiate(self, mode: Mode) -> Vector:
        """The gradient of ½ log det H is that of ½ Σ H⁻¹ᵢⱼ Hᵢⱼ with H⁻¹ held fixed.

        Its part in the effects reaches the parameters through the mode's movement.
        """
        if mode.gradient is None:
            theta, u = mode.theta, mode.u
            weights = mode.factor.selected_inverse() * mode.structure.copies
            direct, through = np.zeros(len(theta)), np.zeros(len(u))
            for parts in mode.assembly.slopes(self.model, theta, u, weights):
                direct += parts[0]
                through += parts[1]
            if abs(change := _dot(through, mode.step) / 2) > _UNSTEADY:
                raise NoMode("its curvature in {} vanishes", _largest(through * mode.step))
            move = mode.step - mode.factor.solve(through) / 2
            slopes = self.model.fixed_slopes(theta, u, move)
            mode.value, mode.gradient = mode.value + change, slopes + direct / 2
        return mode.gradient


def _dot(a: Vector, b: Vector) -> float:
    """BLAS would wake its threads, which then spin while compiled code needs the processors."""
    return float(np.einsum("i,i", a, b))


def _has_levelled(slopes: Vector, step: Vector, decrement: float) -> bool:
    """A solver's error can hide a small gain in the value, but shows less in the slope."""
    return decrement < _NOISE and abs(_dot(slopes, step)) < 0.5 * decrement


def _reach(u: Vector) -> float:
    return float(2 * (1 + np.abs(u).max()))


def _is_short(step: Vector, u: Vector) -> bool:
    """On a slope that levels off towards infinity, the decrement is small but the step is not."""
    return bool(np.abs(step).max() <= 1e-4 * (1 + np.abs(u).max()))


def _largest(values: Vector) -> np.ndarray:
    return ~(np.abs(values) < 0.3 * np.abs(values).max())

"""Laplace's approximation as the loss of the fixed parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from withgrad.extend import TooDear
from withgrad.fit import curvature
from withgrad.fit.curvature import Point, Quadratic
from withgrad.fit.laplace.joint import Joint, Split, Vector
from withgrad.fit.laplace.modes import FINE, ROUGH, Laplace, Mode, NoMode
from withgrad.fit.model import DOMAIN_ERRORS
from withgrad.fit.objectives import GOOD_ENOUGH, Loss

_STEP = 1e-5  # of a difference, relative to the parameter
_LONGEST_STEP = 1e-2  # in standard errors
_STEP_OVER_JUMPS = 0.05  # in standard errors
_WELL_CONDITIONED, _LOPSIDED = 1e-2, 3e-3  # for a Hessian with a unit diagonal
_SAME_HESSIAN = 1e-3, 1e-4  # moves, in standard errors and relative to the parameters
_COLLAPSED, _AS_ZERO = 0.03, 1e-6
_WITHIN_NOISE = 1e-2, 1e-3  # a step, in standard errors and relative to the parameters
_NEXT_TO = 1e-2  # in standard errors
_GAIN_ABOVE_NOISE = 1e-7  # a line search for less is lost in a solver's error
_MOST_DETOURS = 20  # in one approach, around points that would need more code compiled


class Marginal(Loss):
    """Its gradient is exact, and its Hessian is from differences of that."""

    reading = "The standard errors read the loss as a summed negative log joint density."

    def __init__(self, model: Joint, split: Split, budget: int, bar: tqdm) -> None:
        super().__init__(model, split.fixed, budget, bar)
        self.joint, self.split, self.tolerance = model, split, ROUGH
        self.lowest: Mode | None = None  # where each search for a mode starts
        self.latest: Mode | None = None
        self.measured: tuple[Vector, np.ndarray] | None = None  # a point and its Hessian
        self.movement = np.zeros((np.sum(split.is_random), len(self.low)))  # of the mode
        self.detours_left = 0

    def check_start(self) -> None:
        self.laplace = Laplace(self.joint, self.split)
        try:
            self.first = mode = self.mode(self.best_x)
            self.laplace.require_curvature(mode)
            slopes = self.laplace.differentiate(mode)
        except NoMode as error:
            reason, effects = error.args
            message = f"at the start, the loss has no minimum in the random effects: {reason}"
            self.split.refuse(effects if effects.any() else ~effects, message)
        self.parameters.refuse(~np.isfinite(slopes), "at the start, the slope in {} is not finite")
        self.start_value = mode.value
        self.record(self.best_x, mode.value)

    def mode(self, x: Vector) -> Mode:
        for known in self.latest, self.lowest:
            if known and known.tolerance <= self.tolerance and (known.theta == x).all():
                return known
        self.latest = self.laplace.mode(x.copy(), self.lowest, self.tolerance)
        if not self.lowest or self.latest.value < self.lowest.value:
            self.lowest = self.latest
        return self.latest

    def value(self, x: Vector) -> float:
        with contextlib.suppress(*DOMAIN_ERRORS), self.precisely():
            return self.mode(x).value
        return np.inf

    def point(self, x: Vector) -> Point:
        try:
            with contextlib.suppress(*DOMAIN_ERRORS), self.joint.optionally(self.detours_left > 0):
                slopes = self.laplace.differentiate(mode := self.mode(x))
                if (point := Point(x, mode.value, slopes)).is_finite:
                    return point
        except TooDear:
            self.detours_left -= 1
        return Point(x, np.inf, np.zeros(len(x)))

    @contextlib.contextmanager
    def precisely(self) -> Iterator[None]:
        outside, self.tolerance = self.tolerance, FINE
        try:
            yield
        finally:
            self.tolerance = outside

    def approach(self, x: Vector, scale: Vector | None, briefly: bool = False) -> None:
        """Its wild steps may be turned back. Newton's method, which follows, skips no point."""
        if not len(x):
            return
        if self.joint.has_one_program and self.point(x).is_finite:
            self.detours_left, self.least_gain = _MOST_DETOURS, _GAIN_ABOVE_NOISE
        try:
            super().approach(x, scale, briefly)
        finally:
            self.detours_left = 0

    def quadratic(self, x: Vector) -> Quadratic:
        with self.precisely():
            point = self.point(x)
            if not point.is_finite:
                raise FloatingPointError("the random effects have no mode at the best point")
            if not self._has_hessian_at(x):
                self.measured = x, self._hessian(point)
        assert self.measured is not None
        return curvature.from_hessian(point, self.measured[1], *self.newton_bounds(x), exact=False)

    def _has_hessian_at(self, x: Vector) -> bool:
        if self.measured is None:
            return False
        move, hessian = np.abs(x - self.measured[0]), self.measured[1]
        in_errors = move * np.sqrt(np.abs(np.diag(hessian)))
        return bool(
            np.all((in_errors <= _SAME_HESSIAN[0]) & (move <= _SAME_HESSIAN[1] * self.size(x)))
        )

    def _hessian(self, point: Point) -> np.ndarray:
        """Differences are one-sided, unless the matrix proves too near singular for that."""
        x, centre = point.x, self.mode(point.x)
        steps = np.minimum(_STEP * self.size(x), (self.high - self.low) / 4)
        steps = np.where(x + steps > self.high, -steps, steps)
        hessian, loose = np.zeros((len(x), len(x))), np.flatnonzero(steps).tolist()
        for i in loose:
            hessian[i], self.movement[:, i] = self._difference(centre, i, steps[i])
            if (length := abs(steps[i]) * np.sqrt(abs(hessian[i, i]))) > _LONGEST_STEP:
                steps[i] *= 0.01 * _LONGEST_STEP / length
                hessian[i], self.movement[:, i] = self._difference(centre, i, steps[i])
        scale = np.sqrt(np.abs(np.diag(hessian)))
        scaled = np.nan_to_num(hessian / scale / scale[:, None])[np.ix_(loose, loose)]
        room = np.min([self.size(x), x - self.low, self.high - x], axis=0)
        firm = (room * scale > 10 * _STEP_OVER_JUMPS)[loose]
        if np.abs(scaled - scaled.T)[np.ix_(firm, firm)].max(initial=0) > _LOPSIDED:
            # A difference has straddled a jump in the gradient, as where a solver adds a step.
            for i in np.array(loose)[firm].tolist():
                with contextlib.suppress(FloatingPointError):  # a long step may leave the domain
                    step = _STEP_OVER_JUMPS / scale[i]
                    ahead, behind = (self._difference(centre, i, side * step) for side in (1, -1))
                    hessian[i], self.movement[:, i] = ((a + b) / 2 for a, b in zip(ahead, behind))
                    steps[i] = step
        elif np.linalg.eigvalsh(scaled + scaled.T).min(initial=1) < 2 * _WELL_CONDITIONED:
            for i in loose:
                if self.low[i] <= x[i] - steps[i] <= self.high[i]:
                    hessian[i] = (hessian[i] + self._difference(centre, i, -steps[i])[0]) / 2
        # Of two differences for one entry, that over more standard errors has less rounding.
        trust = np.abs(np.diag(hessian)) * steps**2 + 1e-300
        return (hessian * trust[:, None] + hessian.T * trust) / (trust[:, None] + trust)

    def _difference(self, centre: Mode, i: int, step: float) -> tuple[Vector, Vector]:
        """How the gradient and the mode change with one parameter."""
        theta = centre.theta.copy()
        theta[i] += step
        try:
            there = self.laplace.mode(theta, centre, FINE)
            change = self.laplace.differentiate(there) - self.laplace.differentiate(centre)
        except NoMode:
            raise FloatingPointError(
                "the random effects have no mode near the best point"
            ) from None
        step = theta[i] - centre.theta[i]
        return change / step, (there.u - centre.u + (there.step - centre.step)) / step

    def unsettled(self, here: Quadratic, error: float = GOOD_ENOUGH) -> np.ndarray:
        """A solver's adaptive steps leave jumps in the value, which can bar the last short step."""
        moving = super().unsettled(here, error)
        if error >= GOOD_ENOUGH and abs(2 * here.gain) < _WITHIN_NOISE[0] ** 2:
            moving &= here.held | (np.abs(here.step) > _WITHIN_NOISE[1] * self.size(here.point.x))
        return moving

    def fading(self, here: Quadratic) -> np.ndarray:
        return np.zeros(len(self.low), bool)

    def may_level_off(self, here: Quadratic) -> np.ndarray:
        return here.scale * self.size(here.point.x) < 2  # each look costs a search for a mode

    def explain_limits(self, x: Vector, running: np.ndarray) -> dict[int, str]:
        """A variance is zero if effects that the start let vary have collapsed."""
        assert self.measured is not None
        found, scale = {}, np.sqrt(np.abs(np.diag(self.measured[1])))
        for i in np.flatnonzero(running | self._may_be_at_limit(x, scale)).tolist():
            with contextlib.suppress(*DOMAIN_ERRORS):
                here = self.mode(x)
                there = self.mode(np.where(np.arange(len(x)) == i, self.parameters.values, x))
                if names := self._collapsed(here, there):
                    found[i] = (
                        f"The variance of {names} is estimated at zero, which is the limit of "
                        f"{self.parameters.names[i]}."
                    )
        return found

    def _may_be_at_limit(self, x: Vector, scale: Vector) -> np.ndarray:
        """Rounding can stop a search just short of a limit, at what looks like a minimum."""
        low, high = self.parameters.low, self.parameters.high
        return (np.min([np.abs(x), x - low, high - x], axis=0) * scale < _NEXT_TO) & (low < high)

    def _collapsed(self, here: Mode, there: Mode) -> str:
        """The leaves, or their columns, whose spread has gone or whose modes have gone to zero."""
        spread, before = (np.sqrt(mode.factor.inverse_diagonal()) for mode in (here, there))
        now, then = (np.abs(mode.u + mode.step) for mode in (here, there))
        modes = (now + _AS_ZERO * spread) / np.minimum(then, spread)  # not if gone at both points
        signs = np.column_stack([spread / before, modes])
        signs = self.split.whole(np.ones((len(self.low), 2)), np.nan_to_num(signs, nan=1.0))
        names, parameters = [], self.split.parameters
        for name in self.split.random:
            shape, leaf = parameters.leaves[name][1], signs[parameters.span(name)]
            columns = leaf.reshape(-1, shape[-1] if len(shape) == 2 else 1, 2)
            has_gone = np.any(np.median(columns, axis=0) < _COLLAPSED, axis=1)
            if has_gone.all():
                names.append(name)
            else:
                names += [f"{name}[:, {k}]" for k in np.flatnonzero(has_gone)]
        return ", ".join(names)

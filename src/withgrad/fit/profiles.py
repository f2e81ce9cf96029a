"""The least loss for each value of one quantity, and the interval that it gives.

Whatever minimises the loss plus some function of the quantity lies exactly on the profile. So a
spring pulls the quantity along, and no equality has to be enforced.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import optimize

from withgrad.fit import curvature, newton
from withgrad.fit.curvature import Point, Quadratic, Spectral
from withgrad.fit.model import DOMAIN_ERRORS, Function, Model
from withgrad.fit.notices import progress_bar, warn
from withgrad.fit.objectives import Loss, Objective
from withgrad.fit.parameters import Layout, Tree
from withgrad.fit.search import Search
from withgrad.fit.uncertainty import quantile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STIFFNESS = 100.0  # of the spring, beside a profile whose standard error is one stride
_HARDEST = 1e9  # a force, in variances for each unit of scale, that only a limit can resist
_FARTHEST = 1e9  # first strides
_LONGEST_STRIDE, _MOST_RETREATS = 2.0, 8  # the first is in the root of the deviance
_POINTS_A_SIDE = 15  # of a plot


class _Spring(NamedTuple):
    anchor: float
    stiffness: float
    force: float

    def energy(self, place: float) -> float:
        stretch = place - self.anchor
        return stretch * (self.stiffness * stretch / 2 - self.force)

    def pull(self, place: float) -> float:
        return self.force - self.stiffness * (place - self.anchor)


class _Stop(NamedTuple):
    """A point of the profile."""

    place: float
    loss: float
    slope: float
    x: np.ndarray
    is_settled: bool = True


class _Quantity:
    """A function of the coordinates that are not random, times a sign."""

    def __init__(self, model: Model, z: np.ndarray, outer: np.ndarray, sign: int) -> None:
        self.model, self.z, self.outer, self.sign = model, z, outer, sign

    def _whole(self, x: np.ndarray, rest: np.ndarray) -> np.ndarray:
        z = rest.copy()
        z[self.outer] = x
        return z

    def point(self, x: np.ndarray) -> Point:
        with contextlib.suppress(*DOMAIN_ERRORS):
            value, slopes = self.model.value_and_gradient(self._whole(x, self.z))
            return Point(x, self.sign * value, self.sign * slopes[self.outer])
        return Point(x, np.nan, np.zeros(len(x)))

    def hessian(self, x: np.ndarray) -> np.ndarray:
        z, directions = self._whole(x, self.z), (self._whole(v, 0 * self.z) for v in np.eye(len(x)))
        return self.sign * np.array(
            [self.model.hessian_times(z, v)[self.outer] for v in directions]
        )


class _Pulled(Loss):
    def __init__(self, base: Objective, quantity: _Quantity, spring: _Spring, unit: float) -> None:
        super().__init__(base.model, base.parameters, 10**9, progress_bar(False))
        self.base, self.quantity, self.spring, self.unit = base, quantity, spring, unit
        self.low, self.high = base.low.copy(), base.high.copy()

    def variance(self, here: Quadratic) -> tuple[float, int | None]:
        return self.unit, None

    def _with_spring(self, loss: Point, place: Point) -> Point:
        gradient = loss.gradient - self.spring.pull(place.value) * place.gradient
        point = Point(loss.x, loss.value + self.spring.energy(place.value), gradient)
        return point if point.is_finite else Point(loss.x, np.inf, np.zeros(len(loss.x)))

    def point(self, x: np.ndarray) -> Point:
        return self._with_spring(self.base.point(x), self.quantity.point(x))

    def value(self, x: np.ndarray) -> float:
        total = self.base.value(x) + self.spring.energy(self.quantity.point(x).value)
        return total if np.isfinite(total) else np.inf

    def quadratic(self, x: np.ndarray) -> Quadratic:
        loss, place = self.base.quadratic(x), self.quantity.point(x)
        assert isinstance(loss, Spectral)
        hessian = loss.hessian + self.spring.stiffness * np.outer(place.gradient, place.gradient)
        hessian -= self.spring.pull(place.value) * self.quantity.hessian(x)
        point = self._with_spring(loss.point, place)
        return curvature.from_hessian(point, hessian, *self.newton_bounds(x))


def _around(search: Search) -> np.ndarray:
    """Points that differ a little from the estimate, each in one coordinate."""
    objective, (x, uncertainty, *_) = search.objective, search.outcome.found
    assert uncertainty is not None
    moves = np.diag(np.fmin(uncertainty.errors(), 0.1 * objective.size(x)))
    return np.clip(x + np.vstack([moves, -moves]), objective.low, objective.high)


class _Side:
    """The half of the profile on which a quantity rises. It is traced as far as it is needed."""

    def __init__(
        self, search: Search, quantity: _Quantity, stride: float, scale: float, limit: float
    ) -> None:
        """`scale` is a change that is not negligible, however far the estimate has run."""
        self.base, self.quantity, self.unit = search.objective, quantity, search.outcome.variance
        x = search.outcome.found.x
        self.centre = _Stop(quantity.point(x).value, self.base.value(x), 0.0, x)
        self.path, self.known = [self.centre], [self.centre]
        self.first_stride = self.stride = stride
        self.scale, self.limit, self.is_traced = scale, limit, False
        self.retreats = 0
        self.neighbours = [(quantity.point(near).value, near) for near in _around(search)]
        # Where the quantity has next to no slope, its standard error is no guide.
        least = 1e-3 * np.nanmax([0, *(abs(p - self.centre.place) for p, _ in self.neighbours)])
        if np.isfinite(least):
            self.scale, self.stride = max(scale, least), max(stride, least)
            self.first_stride = self.stride

    def _finds_a_start_beyond(self, stop: _Stop) -> bool:
        """No force can move a quantity that has no slope, even if it is not at its limit."""
        beyond = [(place, x) for place, x in self.neighbours if place > stop.place]
        stops = [_Stop(place, self.base.value(x), 0.0, x, False) for place, x in beyond]
        self.neighbours = []
        self.known += [stop for stop in stops if np.isfinite(stop.loss)]
        return bool(stops)

    def root(self, stop: _Stop) -> float:
        """The square root of the deviance, which is nearly linear in the quantity."""
        return float(np.sqrt(max(2 * (stop.loss - self.centre.loss) / self.unit, 0.0)))

    def _held(self, spring: _Spring) -> _Stop:
        pulled = _Pulled(self.base, self.quantity, spring, self.unit)
        nearest = min(self.known, key=lambda stop: stop.loss + spring.energy(stop.place))
        pulled.best_x, pulled.best_value = nearest.x, pulled.value(nearest.x)
        try:
            here = newton.resume(pulled)
            x, is_settled = here.point.x, here.gain < 1e-4 * self.unit
        except DOMAIN_ERRORS:
            x, is_settled = pulled.best_x, False
        place = self.quantity.point(x).value
        stop = _Stop(place, self.base.value(x), spring.pull(place), x, is_settled)
        if stop.loss < self.centre.loss - 1e-3 * self.unit:
            raise ValueError(
                f"the profile reaches a loss of {self.base.reported(stop.loss):.8g}, at "
                f"{self.quantity.sign * place:.6g}, so the fit is not the best: fit again from "
                "there, or with several starts"
            )
        self.known.append(stop)
        return stop

    def _extend(self) -> None:
        """Pulls ever harder until the quantity gives way, or proves to be at its limit."""
        last, stiffness = self.path[-1], _STIFFNESS * self.unit / self.stride**2
        extra = stiffness * self.stride
        while True:
            stop = self._held(_Spring(last.place, stiffness, last.slope + extra))
            rise = self.root(stop) - self.root(last)
            if rise > _LONGEST_STRIDE and self.retreats < _MOST_RETREATS:
                # It may have crossed into another valley, as a ratio does past a zero denominator.
                self.known.pop()
                self.stride, self.retreats = self.stride / 4, self.retreats + 1
                return
            self.path.append(stop)
            if self.limit - stop.place < 1e-6 * self.scale:
                self.is_traced = True
            elif stop.place - self.centre.place > _FARTHEST * self.first_stride:
                self.is_traced = True
            elif stop.place - last.place > self.stride / 2 or rise > 1:
                self.stride *= 1.5 if rise > 0.2 else 4.0
            elif extra * self.scale > _HARDEST * self.unit:
                if not self._finds_a_start_beyond(stop):
                    self.is_traced, self.limit = True, stop.place
            else:
                extra *= 10
                continue
            return

    def _between(self, near: _Stop, far: _Stop) -> tuple[_Spring, float]:
        """The spring that holds the quantity at one stop, and the force for the other."""
        stiffness = _STIFFNESS * self.unit / (far.place - near.place) ** 2
        spring = _Spring(near.place, stiffness, near.slope)
        return spring, far.slope + stiffness * (far.place - near.place)

    def end(self, root: float) -> float:
        """Where the root of the deviance first reaches a height, or else the quantity's limit."""
        while self.root(self.path[-1]) < root and not self.is_traced:
            self._extend()
        k = next((k for k, stop in enumerate(self.path) if self.root(stop) >= root), None)
        if k is None:
            return self.limit
        near, far = self.path[k - 1], self.path[k]
        spring, most = self._between(near, far)
        stops = {spring.force: near, most: far}

        def excess(force: float) -> float:
            if force not in stops:
                stops[force] = self._held(spring._replace(force=force))
            return self.root(stops[force]) - root

        tolerance = 1e-7 * spring.stiffness * (far.place - near.place)
        force = optimize.brentq(excess, spring.force, most, xtol=tolerance)
        if abs(excess(force)) > 1e-3 or not stops[force].is_settled:
            place = self.quantity.sign * stops[force].place
            warn(
                f"the profile could not be followed near {place:.6g}, where the loss may have a "
                "kink or several minima: that end is unreliable"
            )
        return stops[force].place

    def curve(self, root: float) -> np.ndarray:
        """Rows of the quantity and its deviance, up to where the root of that reaches a height."""
        end = self.end(root)
        if not np.isfinite(end):
            end = self.centre.place + 10 * self.first_stride
        stride = (end - self.centre.place) / _POINTS_A_SIDE
        stops = [self.centre]
        for _ in range(_POINTS_A_SIDE if stride > 1e-6 * self.scale else 0):
            place = self.centre.place + len(stops) * stride
            stiffness = _STIFFNESS * self.unit / stride**2
            stops.append(self._held(_Spring(place, stiffness, stops[-1].slope)))
        return np.array([(self.quantity.sign * s.place, self.root(s) ** 2) for s in stops])


def _entry(tree: Tree, layout: Layout, i: int) -> float:
    return layout.vector(tree)[i]


class Profile:
    """The profile likelihood of one quantity: `name`, `estimate`, `interval` and `plot`."""

    def __init__(self, search: Search, z: np.ndarray, what: str | Function, args: object) -> None:
        space, uncertainty = search.space, search.outcome.found.uncertainty
        entries = space.entries
        if uncertainty is None:
            raise ValueError("a profile needs a fit that has ended and has formed its Hessian")
        limits = -np.inf, np.inf
        if isinstance(what, str):
            if what not in entries.names:
                known = entries.blamed(np.ones(len(entries.values), bool))
                raise ValueError(f"no parameter is named {what!r}: there are {known}")
            i = entries.names.index(what)
            model = Model(_entry, space.layout, (entries.layout, i), quiet=True)
            self.name, limits = what, (entries.low[i], entries.high[i])
        else:
            model = Model(what, space.layout, args)
            self.name = getattr(what, "__name__", "<lambda>").replace("<lambda>", "the function")
        self.estimate, slopes = model.value_and_gradient(z)
        is_one = np.size(model.bound.terms(space.layout.tree(z))) == 1
        if not (is_one and np.isfinite(self.estimate)):
            raise ValueError(f"a profile is of one finite number, which {self.name} is not")
        if slopes[space.is_random].any():
            raise ValueError(
                f"{self.name} involves random effects, which have no profile: use derive"
            )
        outer, self._freedom = ~space.is_random, search.outcome.degrees_of_freedom
        if not search.outcome.variance > 0:
            raise ValueError("the residuals say nothing of the noise, so there is no profile")
        with np.errstate(all="ignore"):
            stride = scale = uncertainty.derived(slopes[None, outer], np.zeros(1, bool)).errors()[0]
            if not stride > 1e-10 * abs(self.estimate):
                at_start = abs(model.value_and_gradient(space.values)[0])
                scale = 0.1 * (at_start if 0 < at_start < np.inf else 1.0)
                stride = max(scale, 0.1 * abs(self.estimate))
            self._sides = [
                _Side(search, _Quantity(model, z, outer, sign), stride, scale, sign * limit)
                for sign, limit in zip((-1, 1), limits)
            ]

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The values that a likelihood-ratio test would not reject. An end that the data do not
        set is the quantity's own limit, which may be infinite.
        """
        with np.errstate(all="ignore"):
            low, high = (side.end(quantile(level, self._freedom)) for side in self._sides)
        return float(-low) + 0.0, float(high)

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """The deviance against the quantity, with the interval marked. `path` saves it."""
        from withgrad.learn.pictures import figures

        root, ends = quantile(level, self._freedom), self.interval(level)
        with np.errstate(all="ignore"):
            low, high = (side.curve(1.3 * root) for side in self._sides)
        ax = ax or figures.new_figure(5, 3.4, layout="constrained").add_subplot()
        ax.plot(*np.vstack([low[:0:-1], high]).T, color=figures.BLUE)
        ax.axhline(root**2, color=figures.FAINT, linestyle="--", label=f"{100 * level:.4g}%")
        for end in filter(np.isfinite, ends):
            ax.axvline(end, color=figures.FAINT, linestyle=":")
        ax.set_xlabel(self.name, parse_math=False, usetex=False)
        ax.set_ylabel("rise in deviance")
        ax.legend(frameon=False)
        return figures.saved(ax.get_figure(), path)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        low, high = self.interval()
        return (
            f"<Profile of {self.name}: {self.estimate:.6g}, 95% interval {low:.6g} to {high:.6g}>"
        )

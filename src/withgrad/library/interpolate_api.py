"""Stand-ins for the one-dimensional interpolants of `scipy.interpolate`.

The classes serve where tracked or compiled code builds an interpolant. One that SciPy has already
built is evaluated from its coefficients.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import interpolate

from withgrad.errors import Refusal
from withgrad.library.basics import as_axis, as_floats, asarray
from withgrad.library.matrix.matrix_equations import solve_banded
from withgrad.library.searching import places_in
from withgrad.library.signatures import Incomplete
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import where
from withgrad.ops.registry import implements, method


def _spread(x: Array, count: int) -> Array:
    """`x` with `count` more axes, to multiply the rows of a table."""
    return np.reshape(x, np.shape(x) + (1,) * count)


def _interval(knots: Array, x: Array, side: Any = "right") -> Array:
    """The interval that each point lies in or, beyond the ends, is nearest to."""
    return np.clip(places_in(knots, x, side) - 1, 0, len(knots) - 2)


def _placed(values: Array, x: Array, axis: int) -> Array:
    """The values, with the axes of the points moved to where the table's axis was."""
    if axis == 0:
        return values
    return np.moveaxis(values, tuple(range(x.ndim)), tuple(range(axis, axis + x.ndim)))


def _within(x: Array, low: Array, high: Array, extrapolate: Any) -> Array:
    if isinstance(extrapolate, str) and extrapolate == "periodic":
        return low + (x - low) % (high - low)
    return x if extrapolate else where((x < low) | (x > high), np.nan, x)


def _table(x: ArrayLike, y: ArrayLike, axis: int) -> tuple[Array, Array, int]:
    """The points, the values in one row for each, and the axis that those rows were along."""
    x, y = as_floats(x), as_floats(y)
    axis = core.fixed(axis) % y.ndim
    if x.ndim != 1 or len(x) != y.shape[axis]:
        raise ValueError("`x` must be 1-D, and as long as `y` along `axis`")
    if len(x) < 2:
        raise Refusal("withgrad's interpolants need at least 2 points in `x`")
    return x, np.moveaxis(y, axis, 0), axis


class PiecewisePolynomial(Incomplete):
    """`c[k, i]` multiplies the k-th highest power of the distance from `x[i]`."""

    real, label = interpolate.PPoly, "spline"

    def __init__(self, c: Array, x: Array, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.extrapolate, self.axis = c, x, extrapolate, axis

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> Array:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x = _within(asarray(x, np.float64), self.x[0], self.x[-1], extrapolate)
        place, c = _interval(self.x, x), self.derivative(nu).c
        offset = _spread(x - self.x[place], c.ndim - 2)
        value = 0.0 * offset
        for k in tuple(range(core.fixed(len(c)))):
            value = value * offset + c[k][place]
        return _placed(value, x, self.axis)

    def derivative(self, nu: int = 1) -> PiecewisePolynomial:
        nu, count = core.fixed(nu), core.fixed(len(self.c))
        if not 0 <= nu < count:
            raise Refusal("withgrad's splines need an order `nu` from 0 to their degree")
        factors = np.array([math.perm(power, nu) for power in tuple(range(count - 1, nu - 1, -1))])
        c = self.c[: count - nu] * _spread(factors, self.c.ndim - 1) if nu else self.c
        return PiecewisePolynomial(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> PiecewisePolynomial:
        if core.fixed(nu) != 1:
            return self.derivative(-nu) if nu < 1 else self.antiderivative().antiderivative(nu - 1)
        if isinstance(self.extrapolate, str):
            raise Refusal("withgrad does not integrate a periodic spline", "stay within one period")
        powers = _spread(np.arange(len(self.c), 0, -1), self.c.ndim - 1)
        raised = self.c / powers
        areas = np.sum(raised * _spread(np.diff(self.x), self.c.ndim - 2) ** powers, 0)
        starts = np.cumulative_sum(areas[:-1], axis=0, include_initial=True)
        c = np.concatenate([raised, starts[None]])
        return PiecewisePolynomial(c, self.x, self.extrapolate, self.axis)

    def integrate(self, a: float, b: float, extrapolate: bool | str | None = None) -> Array:
        if a != a or b != b:
            raise ValueError("Integral bounds not in order")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area = PiecewisePolynomial(self.c, self.x, extrapolate, self.axis).antiderivative()
        return area(b) - area(a)


def _end_condition(
    end: Any, steps: Array, chords: Array, side: float, is_shared: bool
) -> tuple[Any, Any, Array]:
    """The weights of the slopes at an end and next to it, and their sum. `steps` runs inward."""
    if isinstance(end, str) and end == "not-a-knot":
        if len(steps) == 1:
            return 1.0, 0.0, chords[0] * 1.0
        if len(steps) == 2 and is_shared:  # one parabola
            return 1.0, 1.0, 2.0 * chords[0]
        near, far = steps[0], steps[1]
        total = (3.0 * near + 2.0 * far) * far * chords[0] + near * near * chords[1]
        return far, near + far, total / (near + far)
    if isinstance(end, str) and end not in ("natural", "clamped"):
        raise Refusal(
            f"withgrad's CubicSpline does not take bc_type={end!r}", "give the end slopes"
        )
    order, value = (2 if end == "natural" else 1, 0.0) if isinstance(end, str) else end
    if core.fixed(order) not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    if not isinstance(end, str) and np.shape(value) != chords.shape[1:]:
        raise ValueError("a derivative in `bc_type` must have the shape of one value of `y`")
    if order == 1:
        return 1.0, 0.0, asarray(value) + 0.0 * chords[0]
    return 2.0, 1.0, 3.0 * chords[0] + 0.5 * side * steps[0] * asarray(value)


def _smooth_slopes(steps: Array, chords: Array, ends: Any) -> Array:
    """The slopes at the knots that make a cubic's second derivative continuous."""
    first, last = (ends, ends) if isinstance(ends, str) else ends
    is_shared = isinstance(first, str) and isinstance(last, str) and first == last
    before, after = steps[:-1], steps[1:]
    bands, totals = np.zeros((3, len(steps) + 1)), np.empty((len(steps) + 1, *chords.shape[1:]))
    bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = before, 2.0 * (before + after), after
    extra = chords.ndim - 1
    totals[1:-1] = 3.0 * (_spread(after, extra) * chords[:-1] + _spread(before, extra) * chords[1:])
    bands[1, 0], bands[0, 1], totals[0] = _end_condition(first, steps, chords, -1.0, is_shared)
    bands[1, -1], bands[2, -2], totals[-1] = _end_condition(
        last, steps[::-1], chords[::-1], 1.0, is_shared
    )
    columns = totals.reshape(len(totals), -1)
    return solve_banded(bands, columns, widths=(1, 1), transposed=False).reshape(totals.shape)


@implements(interpolate.CubicSpline)
def cubic_spline(
    x: ArrayLike, y: ArrayLike, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> PiecewisePolynomial:
    x, y, axis = _table(asarray(x, np.float64), asarray(y, np.float64), axis)
    np.asarray_chkfinite(x), np.asarray_chkfinite(y)
    if not np.all(np.diff(x) > 0):
        raise ValueError("`x` must be strictly increasing sequence.")
    steps = _spread(np.diff(x), y.ndim - 1)
    chords = np.diff(y, axis=0) / steps
    slopes = _smooth_slopes(np.diff(x), chords, bc_type)
    np.asarray_chkfinite(slopes)
    bend = (slopes[:-1] + slopes[1:] - 2.0 * chords) / steps
    c = np.stack([bend / steps, (chords - slopes[:-1]) / steps - bend, slopes[:-1], y[:-1]])
    return PiecewisePolynomial(c, x.copy(), True if extrapolate is None else extrapolate, axis)


def _call_piecewise(
    built: interpolate.PPoly, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None
) -> Array:
    if built.x[0] > built.x[-1]:
        raise Refusal("withgrad's splines need increasing breakpoints `x`", "reverse them")
    return PiecewisePolynomial(built.c, built.x, built.extrapolate, built.axis)(x, nu, extrapolate)


for _class in (
    *(interpolate.PPoly, interpolate.CubicSpline, interpolate.CubicHermiteSpline),
    *(interpolate.PchipInterpolator, interpolate.Akima1DInterpolator),
):
    method("__call__", _class)(_call_piecewise)


@implements(interpolate.BSpline)
class BSpline(Incomplete):
    real, label = interpolate.BSpline, "BSpline"

    def __init__(
        self, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Any = True, axis: int = 0
    ) -> None:
        self.t, self.k, self.extrapolate = (
            np.ascontiguousarray(t, np.float64),
            int(core.fixed(k)),
            extrapolate,
        )
        self.axis = as_axis(axis, np.ndim(c))
        self.c = np.ascontiguousarray(np.moveaxis(asarray(c, np.float64), self.axis, 0))
        if self.k < 0 or self.t.ndim != 1 or not np.all(np.isfinite(self.t)):
            raise ValueError("The knots must be a finite vector, and the degree not negative.")
        count = len(self.t) - self.k - 1
        if (
            count <= self.k
            or len(self.c) < count
            or np.any(np.diff(self.t) < 0)
            or self.t[self.k] == self.t[count]
        ):
            raise ValueError("Knots, coefficients and degree are inconsistent.")

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None) -> Array:
        """De Boor's algorithm: the coefficients that reach a point are blended pair by pair."""
        if nu != 0:
            raise Refusal("withgrad does not support `nu` of a BSpline", "use wg.jvp in the points")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        t, k = self.t, self.k
        inner = t[k : len(t) - k]
        x = _within(asarray(x, np.float64), inner[0], inner[-1], extrapolate)
        first = _interval(inner, x)
        if np.any(inner[first] == inner[first + 1]):
            raise Refusal(
                "withgrad's BSpline cannot pass an end whose knot in `t` repeats too often"
            )
        values = [self.c[first + j] for j in tuple(range(k + 1))]
        for done in tuple(range(k)):
            for j in tuple(range(k, done, -1)):
                low, high = t[first + j], t[first + j + k - done]
                share = _spread((x - low) / (high - low), self.c.ndim - 1)
                values[j] = (1.0 - share) * values[j - 1] + share * values[j]
        return _placed(where(_spread(x != x, self.c.ndim - 1), np.nan, values[k]), x, self.axis)


@method("__call__", interpolate.BSpline)
def _call_bspline(
    built: interpolate.BSpline, x: ArrayLike, *, extrapolate: bool | str | None = None
) -> Array:
    c = np.moveaxis(built.c, 0, core.fixed(built.axis))
    return BSpline(built.t, c, built.k, built.extrapolate, built.axis)(x, 0, extrapolate)


@implements(interpolate.interp1d)
class Interp1d(Incomplete):
    real, label = interpolate.interp1d, "interp1d"

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: str = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: ArrayLike = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        if kind not in ("linear", "cubic"):
            raise Refusal(f"withgrad's interp1d does not take kind={kind!r}", "use linear or cubic")
        x, y, self.axis = _table(x, y, axis)
        if kind == "cubic" and len(x) < 4:
            raise ValueError("a cubic needs at least 4 points")
        order = (
            np.argsort(x, stable=True)
            if not assume_sorted
            else np.arange(len(x))
            if copy
            else slice(None)
        )
        self.x, self.y, self.kind, self.fill_value = x[order], y[order], kind, fill_value
        if kind == "cubic" and np.any(np.diff(self.x) == 0):
            raise ValueError("Expect x to not have duplicates")
        self.extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if self.extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        if not self.extrapolates:
            pair = (
                fill_value
                if isinstance(fill_value, tuple) and len(fill_value) == 2
                else (fill_value,) * 2
            )
            self.fills = [np.broadcast_to(v, y.shape[1:]) for v in pair]
        self.bounds_error = not self.extrapolates if bounds_error is None else bounds_error

    def __call__(self, x: ArrayLike) -> Array:
        x, extra = as_floats(x), self.y.ndim - 1
        below, above = _spread(x < self.x[0], extra), _spread(x > self.x[-1], extra)
        if self.bounds_error and np.any(below | above):
            raise ValueError("A value in x_new is outside the interpolation range.")
        if self.kind == "cubic":
            if not (np.all(np.isfinite(self.x)) and np.all(np.isfinite(self.y))):
                raise Refusal("withgrad's cubic interp1d needs finite `x` and `y`", "drop the gaps")
            value = cubic_spline(self.x, self.y)(x)
        elif not (extra or self.extrapolates or np.float32 in (self.x.dtype, self.y.dtype)):
            value = np.interp(x, self.x, self.y)  # as SciPy does, which shows next to a NaN
        else:
            i = _interval(self.x, x, "left")
            slope = (self.y[i + 1] - self.y[i]) / _spread(self.x[i + 1] - self.x[i], extra)
            value = slope * _spread(x - self.x[i], extra) + self.y[i]
        if not self.extrapolates:
            low, high = [asarray(v, value.dtype) for v in self.fills]
            value = where(below, low, where(above, high, value))
        return _placed(value, x, self.axis)


@method("__call__", interpolate.interp1d)
def _call_interp1d(built: Any, x: ArrayLike) -> Array:
    kind = built._kind  # SciPy has no public record of it
    if kind == "spline" and core.fixed(built._spline.k) == 3:
        kind = "cubic"
    axis, fill = core.fixed(built.axis), built.fill_value
    return Interp1d(built.x, built.y, kind, axis, False, built.bounds_error, fill, True)(x)

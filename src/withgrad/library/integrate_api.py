"""Stand-ins for the rules of `scipy.integrate` that take samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from withgrad.library import scans
from withgrad.library.basics import as_floats, asarray
from withgrad.ops.core import Array
from withgrad.ops.registry import implements

implements(integrate.trapezoid)(scans.trapezoid)


def _samples_and_steps(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths between them, both along the last axis."""
    y = np.moveaxis(asarray(y), axis, -1)
    if y.shape[-1] == 0:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        return y, np.full(y.shape[-1] - 1, dx, np.result_type(y, dx, 1.0))
    x = asarray(x)
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    y, steps = _samples_and_steps(y, x, dx, axis)
    areas = steps * (y[..., 1:] + y[..., :-1]) / 2.0
    totals = np.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return np.moveaxis(totals, -1, axis)


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """The trapezoid rule, less the area between each chord and the parabola that spans it."""
    y, steps = _samples_and_steps(as_floats(y), None if x is None else as_floats(x), dx, axis)
    if np.any(steps == 0):
        raise ValueError("withgrad's simpson needs distinct sample points")
    total = np.sum(steps * (y[..., 1:] + y[..., :-1]), -1) / 2.0
    curvatures = np.diff(np.diff(y) / steps) / (steps[..., 1:] + steps[..., :-1])
    cubes = steps**3 / 6.0
    total = total - np.sum(curvatures[..., ::2] * (cubes[..., :-1:2] + cubes[..., 1::2]), -1)
    if y.shape[-1] % 2 == 0 and y.shape[-1] > 2:  # the odd interval takes the last parabola
        total = total - curvatures[..., -1] * cubes[..., -1]
    return total

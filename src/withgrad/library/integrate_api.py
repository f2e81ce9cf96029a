"""Stand-ins for the rules of `scipy.integrate` that take samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate

from withgrad.errors import Refusal
from withgrad.library import scans
from withgrad.library.basics import as_floats, asarray, is_single
from withgrad.library.complex.forms import takes_complex
from withgrad.library.solvers import ode_api, quad_api  # noqa: F401
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to


@implements(integrate.trapezoid)
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    y = asarray(y)
    if x is not None and np.ndim(x) != 1:
        x = np.broadcast_to(x, y.shape)
    return asarray(scans.trapezoid(y, x, dx, axis), as_floats(y).dtype)


def _samples_and_steps(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths between them, both along the last axis."""
    y = np.moveaxis(asarray(y), axis, -1)
    if y.shape[-1] == 0:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        if not is_single(dx):
            raise Refusal("withgrad's integrals take one number as `dx`", "pass the points as `x`")
        return y, np.full(y.shape[-1] - 1, dx, np.result_type(y, dx, 1.0))
    x = asarray(x)
    if x.ndim not in (1, y.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    x = x if x.ndim == 1 else np.moveaxis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: float | None = None
) -> Array:
    if initial is not None and not (core.is_scalar(initial) and initial == 0):
        raise ValueError("`initial` must be `None` or `0`.")
    y, steps = _samples_and_steps(y, x, dx, axis)
    areas = steps * (y[..., 1:] + y[..., :-1]) / 2.0
    totals = np.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return np.moveaxis(totals, -1, axis)


@implements(integrate.simpson)
@gives_way_to(integrate.simpson, LIGHT, lambda y, x=None, **options: x is None)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    """The trapezoid rule, less the area between each chord and the parabola that spans it."""
    y, steps = _samples_and_steps(as_floats(y), None if x is None else as_floats(x), dx, axis)
    if np.iscomplexobj(x) or np.iscomplexobj(dx):  # SciPy drops some of their imaginary parts
        raise Refusal("withgrad's simpson needs real points in `x`", "use np.trapezoid")
    if np.any(steps == 0) or np.any(steps[..., 1:] == -steps[..., :-1]):
        raise Refusal("withgrad's simpson needs distinct points in `x`", "drop the repeats")
    if x is not None and y.shape[-1] != 2:
        steps = np.asarray(steps, float)  # as SciPy does
    total = np.sum(steps * (y[..., 1:] + y[..., :-1]), -1) / 2.0
    bends, before, after = np.diff(np.diff(y) / steps), steps[..., :-1], steps[..., 1:]
    # No step is cubed, which could underflow.
    first, second = [bends * h * (h / (before + after)) * h / 6.0 for h in (before, after)]
    total = total - np.sum((first + second)[..., ::2], -1)
    if y.shape[-1] % 2 == 0 and y.shape[-1] > 2:  # the odd interval takes the last parabola
        total = total - second[..., -1]
    return total


takes_complex(integrate.simpson, integrate.trapezoid, integrate.cumulative_trapezoid)

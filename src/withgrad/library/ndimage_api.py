"""Stand-ins for the linear filters of `scipy.ndimage`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from withgrad.errors import Refusal
from withgrad.library.basics import along, as_axis, asarray, is_single, span, with_extent
from withgrad.library.stencils import slide
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.elementwise import graft, where
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to

_WIDE_WINDOW = 8
_PAD_MODES: Any = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


def _image(a: ArrayLike) -> Array:
    a = asarray(a)
    if a.dtype.kind != "f" or a.size == 0 or a.ndim == 0:
        raise Refusal(
            "withgrad's filters take an array of floats as `input`, since SciPy rounds any other",
            "convert it to floats",
        )
    return a


def _padded(a: Array, window: Shape, leans: int, mode: str, cval: float) -> Array:
    """An even window reaches further back, unless it `leans` forward by 1."""
    if not isinstance(mode, str) or mode not in _PAD_MODES:
        raise Refusal("withgrad's filters take one `mode`", f"use {', '.join(_PAD_MODES)}")
    margins = [((n - leans) // 2, (n - 1 + leans) // 2) for n in window]
    filling = {"constant_values": float(cval)} if _PAD_MODES[mode] == "constant" else {}
    return np.pad(a, margins, _PAD_MODES[mode], **filling)


def _filtered(a: Array, weights: Array, leans: int, mode: str, cval: float, sparse: bool) -> Array:
    if weights.ndim != a.ndim or weights.size == 0:
        raise RuntimeError("a filter needs weights of the input's dimension")
    return asarray(slide(_padded(a, weights.shape, leans, mode, cval), weights, sparse), a.dtype)


def _footprint(weights: ArrayLike) -> Array:
    """SciPy's filters of any dimension pass over each weight that is negligible, or NaN."""
    weights = asarray(weights, np.float64)
    return graft(where(abs(weights) > np.finfo(float).eps, weights, 0.0), weights)


def _along(
    a: ArrayLike, weights: ArrayLike, axis: int, leans: int, mode: str, cval: float
) -> Array:
    a, weights = _image(a), asarray(weights, np.float64)
    if weights.ndim != 1:
        raise RuntimeError("no filter weights given")
    axis = as_axis(axis, a.ndim)
    return _filtered(a, along(weights, axis, a.ndim)[(None,) * axis], leans, mode, cval, False)


@implements(ndimage.correlate)
def correlate(
    input: ArrayLike, weights: ArrayLike, *, mode: str = "reflect", cval: float = 0.0
) -> Array:
    return _filtered(_image(input), _footprint(weights), 0, mode, cval, True)


@implements(ndimage.convolve)
def convolve(
    input: ArrayLike, weights: ArrayLike, *, mode: str = "reflect", cval: float = 0.0
) -> Array:
    return _filtered(_image(input), np.flip(_footprint(weights)), 1, mode, cval, True)


@implements(ndimage.correlate1d)
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
) -> Array:
    return _along(input, weights, axis, 0, mode, cval)


@implements(ndimage.convolve1d)
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
) -> Array:
    return _along(input, np.flip(weights), axis, 1, mode, cval)


def _window_sums(a: Array, width: int, axis: int) -> Array:
    """By doubling, in time log(width), and without the cancellation of a running sum."""
    if width == 1:
        return a
    halves = _window_sums(a, width // 2, axis)
    sums = span(halves, axis, 0, -(width // 2)) + span(halves, axis, width // 2, None)
    return span(sums, axis, 0, -1) + span(a, axis, width - 1, None) if width % 2 else sums


@implements(ndimage.uniform_filter1d)
@gives_way_to(ndimage.uniform_filter1d, LIGHT)
def uniform_filter1d(
    input: ArrayLike, size: int, axis: int = -1, *, mode: str = "reflect", cval: float = 0.0
) -> Array:
    if size < 1:
        raise RuntimeError("incorrect filter size")
    if core.known(size) and size >= _WIDE_WINDOW:
        a = _image(input)
        axis = as_axis(axis, a.ndim)
        padded = _padded(a, with_extent((1,) * a.ndim, axis, size), 0, mode, cval)
        means = asarray(_window_sums(asarray(padded, float) / size, size, axis), a.dtype)
    else:
        means = _along(input, np.full(size, 1.0 / size), axis, 0, mode, cval)
    # SciPy keeps a running sum, which never recovers from a NaN or an infinity.
    is_finite = np.isfinite(means)
    return where(is_finite & (np.cumsum(~is_finite, axis) > 0), np.nan, means)


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
) -> Array:
    radius, variance = int(truncate * float(sigma) + 0.5), sigma * sigma
    if radius < 0:
        raise ValueError("Radius must be a nonnegative integer.")
    bell = np.exp(-0.5 / variance * np.arange(-radius, radius + 1) ** 2)
    return _along(input, bell / np.sum(bell), axis, 0, mode, cval)


@implements(ndimage.gaussian_filter)
def gaussian_filter(
    input: ArrayLike,
    sigma: Array,
    *,
    mode: str = "reflect",
    cval: float = 0.0,
    truncate: float = 4.0,
) -> Array:
    result = _image(input).copy()
    if not is_single(sigma) and len(sigma) != result.ndim:
        raise RuntimeError("sequence argument must have length equal to input rank")
    for axis in tuple(range(result.ndim)):
        width = sigma if is_single(sigma) else sigma[axis]
        if width > 1e-15:
            result = gaussian_filter1d(result, width, axis, mode=mode, cval=cval, truncate=truncate)
    return result


@implements(ndimage.laplace)
def laplace(input: ArrayLike, *, mode: str = "reflect", cval: float = 0.0) -> Array:
    axes = tuple(range(_image(input).ndim))
    return sum([_along(input, [1.0, -2.0, 1.0], axis, 0, mode, cval) for axis in axes])

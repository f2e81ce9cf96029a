"""Stand-ins for the linear filters of `scipy.ndimage`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage

from withgrad.library.basics import along, as_axis, asarray
from withgrad.library.stencils import slide
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.registry import implements

_PAD_MODES: Any = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


def _filtered(a: Any, weights: Any, leans: int, mode: str = "reflect", cval: Any = 0.0) -> Array:
    """An even window reaches further back, unless it `leans` forward by 1."""
    a, weights = asarray(a), asarray(weights, np.float64)
    if a.dtype.kind != "f":
        raise TypeError("SciPy rounds a filtered image of integers: convert it to floats first")
    if mode not in _PAD_MODES or weights.ndim != a.ndim:
        raise RuntimeError(
            f"a filter needs weights of the input's dimension, and one of {', '.join(_PAD_MODES)}"
        )
    margins = [((n - leans) // 2, (n - 1 + leans) // 2) for n in weights.shape]
    filling = {"constant_values": cval} if mode == "constant" else {}
    return asarray(slide(np.pad(a, margins, _PAD_MODES[mode], **filling), weights), a.dtype)


def _on_axis(weights: Any, axis: int, a: Any) -> Array:
    axis = as_axis(axis, np.ndim(a))
    return along(asarray(weights), axis, np.ndim(a))[(None,) * axis]


@implements(ndimage.correlate)
def correlate(input: Any, weights: Any, **edges: Any) -> Array:
    return _filtered(input, weights, 0, **edges)


@implements(ndimage.convolve)
def convolve(input: Any, weights: Any, **edges: Any) -> Array:
    return _filtered(input, np.flip(weights), 1, **edges)


@implements(ndimage.correlate1d)
def correlate1d(input: Any, weights: Any, axis: int = -1, **edges: Any) -> Array:
    return correlate(input, _on_axis(weights, axis, input), **edges)


@implements(ndimage.convolve1d)
def convolve1d(input: Any, weights: Any, axis: int = -1, **edges: Any) -> Array:
    return convolve(input, _on_axis(weights, axis, input), **edges)


@implements(ndimage.uniform_filter1d)
def uniform_filter1d(input: Any, size: Any, axis: int = -1, **edges: Any) -> Array:
    return correlate1d(input, np.full(size, 1.0 / size), axis, **edges)


@implements(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Any, sigma: Any, axis: int = -1, *, truncate: Any = 4.0, **edges: Any
) -> Array:
    radius = int(truncate * sigma + 0.5)
    bell = np.exp(-0.5 / (sigma * sigma) * np.arange(-radius, radius + 1) ** 2)
    return correlate1d(input, bell / np.sum(bell), axis, **edges)


@implements(ndimage.gaussian_filter)
def gaussian_filter(input: Any, sigma: Any, **options: Any) -> Array:
    result = np.array(input)
    if not core.is_scalar(sigma) and len(sigma) != result.ndim:
        raise RuntimeError("sequence argument must have length equal to input rank")
    for axis in tuple(range(result.ndim)):
        width = sigma if core.is_scalar(sigma) else sigma[axis]
        if width > 1e-15:
            result = gaussian_filter1d(result, width, axis, **options)
    return result


@implements(ndimage.laplace)
def laplace(input: Any, **edges: Any) -> Array:
    axes = tuple(range(np.ndim(input)))
    return sum([correlate1d(input, [1.0, -2.0, 1.0], axis, **edges) for axis in axes])

"""Stand-ins for the convolutions and filters of `scipy.signal`."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from withgrad.errors import Refusal
from withgrad.library.basics import as_floats, asarray, is_single
from withgrad.library.stencils import slide
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.elementwise import chain, where
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to

_LEAST_TRANSFORMED = 256  # weights; with fewer, our loops beat a Fourier transform
_PAD_MODES: Any = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _correlate(
    a: ArrayLike,
    weights: ArrayLike,
    mode: str,
    leans: int = 0,
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Array:
    """In mode "same", an even window reaches further back, unless it `leans` forward by 1."""
    a, weights = asarray(a), asarray(weights)
    if a.ndim != weights.ndim:
        raise ValueError("the inputs must have the same number of dimensions")
    if a.size == 0 or weights.size == 0 or a.ndim == 0:
        raise Refusal("withgrad convolves only arrays `in1` and `in2` that are not empty")
    if mode not in ("full", "same", "valid") or boundary not in _PAD_MODES:
        raise Refusal(
            f"withgrad does not convolve with mode={mode!r} and boundary={boundary!r}",
            "use full, same or valid, and fill, wrap or symm",
        )
    if not is_single(fillvalue):
        raise Refusal("withgrad convolves with one number as `fillvalue`")
    if mode == "valid":
        if all([n >= width for n, width in zip(a.shape, weights.shape)]):
            return slide(a, weights)
        if any([n > width for n, width in zip(a.shape, weights.shape)]):
            raise Refusal(
                "withgrad's mode 'valid' needs `in1` or `in2` to be the larger on every axis"
            )
        return np.flip(slide(weights, a)).copy()
    margins = [
        (n - 1, n - 1) if mode == "full" else ((n - leans) // 2, (n - 1 + leans) // 2)
        for n in weights.shape
    ]
    if a.ndim == 1:  # SciPy leaves this to NumPy, which does not pad
        whole = np.correlate(a, weights, "full")
        return whole if mode == "full" else whole[(len(weights) - 1) // 2 :][: len(a)]
    a = asarray(a, np.promote_types(a.dtype, weights.dtype))
    filling = {"constant_values": fillvalue} if boundary == "fill" else {}
    return slide(np.pad(a, margins, _PAD_MODES[boundary], **filling), weights)


def _may_transform(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> bool:
    return method != "direct" and min(np.size(in1), np.size(in2)) >= _LEAST_TRANSFORMED


@functools.cache
def _scipy_transforms(first: Shape, second: Shape, mode: str) -> bool:
    examples = [np.broadcast_to(0.0, shape) for shape in (first, second)]
    is_valid = len(first) == len(second) and mode in ("full", "same", "valid")
    return is_valid and bool(signal.choose_conv_method(*examples, mode) == "fft")


def _by_method(in1: Array, weights: Array, mode: str, method: str) -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    shapes, is_float = (in1.shape, weights.shape), in1.dtype.kind == weights.dtype.kind == "f"
    if is_float and core.known(shapes) and _may_transform(in1, weights, mode, method):
        if method == "fft" or _scipy_transforms(*shapes, mode):
            return signal.fftconvolve(in1, np.flip(weights), mode)
    result = _correlate(in1, weights, mode)
    if method != "fft" or result.dtype.kind != "f":
        return result
    is_finite = np.all(np.isfinite(in1)) & np.all(np.isfinite(weights))
    return where(is_finite, result, np.nan)  # a transform spreads a NaN everywhere


@implements(signal.correlate)
@gives_way_to(signal.correlate, LIGHT, _may_transform)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    return _by_method(asarray(in1), asarray(in2), mode, method)


@implements(signal.convolve)
@gives_way_to(signal.convolve, LIGHT, _may_transform)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    return _by_method(asarray(in1), np.flip(in2), mode, method)


@implements(signal.correlate2d)
def correlate2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Array:
    return _correlate(_plane(in1), in2, mode, 1, boundary, fillvalue)


@implements(signal.convolve2d)
def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: ArrayLike = 0,
) -> Array:
    return _correlate(_plane(in1), np.flip(in2), mode, 0, boundary, fillvalue)


def _plane(a: ArrayLike) -> Array:
    if np.ndim(a) != 2:
        raise ValueError("the inputs must both be 2-D arrays")
    return a


# Recursive filters, along the first axis


def _feedback_vjp(
    needed: tuple[bool, ...], g: Array, y: Array, a: Array, x: Array
) -> tuple[Any, Array]:
    to_x = _feedback(a, g[::-1])[::-1]
    if not needed[0]:
        return None, to_x
    lags = [-np.sum(chain(to_x[k:], y[: max(len(y) - k, 0)])) for k in range(len(a))]
    return np.array(lags), to_x


def _feedback_loop(a: Array, x: Array) -> Array:
    y = np.empty(x.shape, x.dtype)
    for t in range(len(x)):
        total = x[t] * 1.0
        for k in range(1, min(len(a), t + 1)):
            total = total - a[k] * y[t - k]
        y[t] = total / a[0]
    return y


@primitive(vjp=_feedback_vjp, inline=_feedback_loop)
def _feedback(a: Array, x: Array) -> Array:
    """The `y` whose convolution with `a` starts with `x`."""
    return signal.lfilter(np.ones(1, a.dtype), a, x, axis=0)


def _add_convolution(totals: Array, coefficients: Array, x: Array) -> None:
    for k in range(len(coefficients)):
        totals[k : k + len(x)] += coefficients[k] * x


def _has_one_channel(b: Array, a: Array, x: Array, *args: Any, **options: Any) -> bool:
    return np.ndim(x) == 1  # several share SIMD lanes


@implements(signal.lfilter)
@gives_way_to(signal.lfilter, LIGHT, _has_one_channel)
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike | None = None
) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(asarray(x), axis, 0)
    if b.ndim != 1 or a.ndim != 1 or len(a) == 0 or len(b) == 0:
        raise ValueError("a filter's coefficients must be 1-D, and not empty")
    if a[0] == 0:
        raise Refusal("withgrad's lfilter needs `a` to start with a number that is not zero")
    dtype = np.result_type(b, a, x, 1.0, 0.0 if zi is None else asarray(zi))
    b, a = asarray(b / a[0], dtype), asarray(a / a[0], dtype)
    length, order = len(x), max(len(a), len(b)) - 1
    drive = np.zeros((length + order, *x.shape[1:]), dtype)
    if zi is not None:
        state = np.moveaxis(asarray(zi), axis, 0)
        if state.ndim != x.ndim or len(state) != order:
            raise ValueError("zi must be shaped like x, with the filter's order along the axis")
        drive[:order] = state
    _add_convolution(drive, b, x)
    y = _feedback(a, drive[:length])
    if zi is None:
        return np.moveaxis(y, 0, axis)
    padded = np.zeros(order + 1 if len(a) > 1 else 1, dtype)  # SciPy's zeros spread a NaN
    padded[: len(a)] = a
    _add_convolution(drive, -padded, y)  # what is left beyond the end is the final state
    return np.moveaxis(y, 0, axis), np.moveaxis(drive[length:], 0, axis)


def _from_rest(b: Array, a: Array, x: Array) -> Array:
    """The response to `x` of a filter that has long been fed `x[0]`."""
    return lfilter(b, a, x - x[0], 0) + x[0] * (np.sum(b) / np.sum(a))


@implements(signal.filtfilt)
def filtfilt(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, *, padlen: int | None = None
) -> Array:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(asarray(x), axis, 0)
    edge = 3 * max(len(a), len(b)) if padlen is None else padlen
    if edge < 0:
        raise Refusal("withgrad's filtfilt takes no negative `padlen`", "use 0")
    if len(x) <= edge:
        raise ValueError("The length of the input vector x must be greater than padlen")
    turned = [2 * x[0] - x[1 : edge + 1][::-1], x, 2 * x[-1] - x[::-1][1 : edge + 1]]
    y = _from_rest(b, a, _from_rest(b, a, as_floats(np.concatenate(turned)))[::-1])[::-1]
    return np.moveaxis(y[edge : edge + len(x)], 0, axis)


@implements(signal.sosfilt)
@gives_way_to(signal.sosfilt, LIGHT, lambda sos, x, axis=-1: np.ndim(x) == 1)
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1) -> Array:
    sos = np.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6 or np.any(sos[:, 3] != 1):
        raise ValueError("sos must have shape (n_sections, 6), with ones in sos[:, 3]")
    y = asarray(x, np.result_type(sos, asarray(x), 1.0))
    for section in sos:
        y = lfilter(section[:3], section[3:], y, axis)
    return y


@implements(signal.detrend)
def detrend(data: ArrayLike, axis: int = -1, type: str = "linear") -> Array:
    if type not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    if not is_single(axis):
        raise Refusal("withgrad's detrend takes one `axis`", "subtract np.mean")
    rows = np.moveaxis(as_floats(data), axis, -1)
    if type in ("linear", "l"):
        np.asarray_chkfinite(rows)
    rows, n = rows - np.mean(rows, -1, keepdims=True), rows.shape[-1]
    if type in ("linear", "l") and n > 1:
        ramp = asarray(np.arange(n) - (n - 1) / 2, rows.dtype)
        rows = rows - np.sum(rows * ramp, -1, keepdims=True) * (ramp / (ramp @ ramp))
    return np.moveaxis(rows, -1, axis)


importlib.import_module("withgrad.library.complex.signal")  # it builds on these

"""Convolution, and the polynomials whose products it gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.library.basics import as_operand, asarray
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method


def _slide_vjp(needed: Any, g: Array, ans: Array, signal: Array, weights: Array) -> tuple[Any, Any]:
    return convolve(g, weights) if needed[0] else None, _slide(signal, g) if needed[1] else None


def _slide_loop(signal: Array, weights: Array) -> Array:
    length = len(signal) - len(weights) + 1
    totals = np.zeros(length, np.promote_types(signal.dtype, weights.dtype))
    for k in range(len(weights)):
        totals += weights[k] * signal[k : k + length]
    return totals


@primitive(vjp=_slide_vjp, inline=_slide_loop)
def _slide(signal: Array, weights: Array) -> Array:
    """The weighted sum of each window that fits inside the signal."""
    return np.correlate(signal, weights)


def _correlate(longer: Array, shorter: Array, mode: str) -> Array:
    if longer.ndim != 1 or shorter.ndim != 1 or len(shorter) == 0:
        raise ValueError("the arrays must be one-dimensional and not empty")
    if mode == "valid":
        return _slide(longer, shorter)
    if mode not in ("full", "same"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    reach = len(shorter) - 1
    margins = (reach, reach) if mode == "full" else (reach - reach // 2, reach // 2)
    return _slide(np.pad(longer, margins), shorter)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = asarray(a), asarray(v)
    return _correlate(a, v, mode) if len(a) >= len(v) else _correlate(v, a, mode)[::-1].copy()


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    return _correlate(a, v[::-1], mode) if len(a) >= len(v) else _correlate(v, a[::-1], mode)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Array:
    p, x = asarray(p), asarray(x)
    value = np.zeros(x.shape, np.promote_types(p.dtype, x.dtype))[()]
    for coefficient in p:
        value = value * x + coefficient
    return value


@method("__call__", np.poly1d)
def call_polynomial(polynomial: Any, x: Any) -> Array:
    return polyval(polynomial.coeffs, x)


@implements(np.polynomial.polynomial.polyval)
def polyval_lowest_first(x: Any, c: Any) -> Array:
    c = asarray(c) + 0.0
    if c.ndim != 1:
        raise TypeError("withgrad evaluates one polynomial at a time")
    return polyval(c[::-1], asarray(x, np.result_type(c, as_operand(x))))


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Array:
    a1, a2 = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(len(a1), len(a2))
    return np.pad(a1, (length - len(a1), 0)) + np.pad(a2, (length - len(a2), 0))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Array:
    return polyadd(a1, -asarray(a2))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    factors = [np.atleast_1d(a) for a in (a1, a2)]
    if factors[0][0] == 0 or factors[1][0] == 0:
        raise ValueError("np.polymul drops leading zeros, and their derivatives: use np.convolve")
    return convolve(factors[0], factors[1])


def _series(next_term: Any) -> Any:
    """Evaluates a series in polynomials with `p[k + 1] = next_term(k, x * p[k], p[k - 1])`."""

    def evaluate(x: Any, c: Any) -> Array:
        c = asarray(c) + 0.0
        if c.ndim != 1:
            raise TypeError("withgrad evaluates one polynomial at a time")
        x = asarray(x, np.result_type(c, as_operand(x)))
        previous, current, total = np.zeros_like(x)[()], np.ones_like(x)[()], c[0] + 0 * x
        for k in range(len(c) - 1):
            previous, current = current, next_term(k, x * current, previous)
            total = total + c[k + 1] * current
        return total

    return evaluate


for _original, _step in {
    np.polynomial.chebyshev.chebval: lambda k, raised, lower: min(k + 1, 2) * raised - lower,
    np.polynomial.hermite.hermval: lambda k, raised, lower: 2 * (raised - k * lower),
    np.polynomial.hermite_e.hermeval: lambda k, raised, lower: raised - k * lower,
    np.polynomial.legendre.legval: lambda k, raised, lower: raised + k / (k + 1) * (raised - lower),
}.items():
    implements(_original)(_series(_step))


@method("__call__", np.polynomial.Polynomial)
def call_series(polynomial: Any, x: Any) -> Array:
    (low, high), (start, end) = polynomial.domain, polynomial.window
    stretch = (end - start) / (high - low)
    mapped = (start - low * stretch) + asarray(x) * stretch
    return polyval_lowest_first(mapped, polynomial.coef)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    filt = asarray(filt)
    if filt.ndim != 1:
        raise TypeError("withgrad's trim_zeros takes a 1-D array")
    kept = np.flatnonzero(filt)
    start, stop = (int(kept[0]), int(kept[-1]) + 1) if len(kept) > 0 else (len(filt), 0)
    return filt[start if "f" in trim.lower() else 0 : stop if "b" in trim.lower() else len(filt)]


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Array:
    p = asarray(p)
    if core.fixed(m) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    return p if m == 0 else polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), m - 1)


@implements(np.polyint)
def polyint(p: Any, m: int = 1) -> Array:
    p = asarray(p)
    if core.fixed(m) < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    return p if m == 0 else polyint(np.append(p / np.arange(len(p), 0, -1), 0.0), m - 1)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, *, w: Any = None) -> Array:
    design, y = np.vander(asarray(x, float), deg + 1), asarray(y, float)
    if w is not None:
        design, y = design * asarray(w)[:, None], (y.T * w).T
    scale = np.sqrt(np.sum(design * design, 0))
    cutoff = len(design) * np.finfo(float).eps
    return (np.linalg.lstsq(design / scale, y, cutoff)[0].T / scale).T


@implements(np.polynomial.polynomial.polyfit)
def polyfit_lowest_first(x: Any, y: Any, deg: Any, *, w: Any = None) -> Array:
    return polyfit(x, y, deg, w=w)[::-1].copy()

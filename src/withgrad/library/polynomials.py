"""Convolution, and the polynomials whose products it gives."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import as_floats, as_operand, asarray, is_single
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import LIGHT


def _margins(width: int, mode: str) -> tuple[int, int]:
    """How far the windows hang over each end of the signal."""
    reach = 0 if mode == "valid" else width - 1
    return (reach - reach // 2, reach // 2) if mode == "same" else (reach, reach)


def _slide_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, signal: Array, weights: Array, mode: str
) -> tuple[Array, Array]:
    before, after = _margins(len(weights), mode)
    to_signal = to_weights = None
    if needed[0]:
        to_signal = convolve(g, weights)[before : before + len(signal)]
    if needed[1]:
        padded = signal if mode == "valid" else np.pad(signal, (before, after))
        to_weights = _slide(padded, g, mode="valid")
    return to_signal, to_weights


def _add_products(totals: Array, signal: Array, weights: Array) -> None:
    if core.known(len(totals)) and len(totals) < LIGHT:  # cached, and the quicker to reverse
        for k in range(len(weights)):
            totals += weights[k] * signal[k : k + len(totals)]
        return
    for i in range(len(totals)):
        total = totals.dtype.type(0)
        for k in range(len(weights)):
            total += weights[k] * signal[i + k]
        totals[i] = total


def _slide_loop(signal: Array, weights: Array, mode: str) -> Array:
    before, after = _margins(len(weights), mode)
    length = before + len(signal) + after - len(weights) + 1
    totals = np.zeros(length, np.promote_types(signal.dtype, weights.dtype))
    padded = signal if mode == "valid" else np.pad(signal, (before, after))
    if mode == "valid" or np.all(np.isfinite(weights)):
        _add_products(totals, padded, weights)
    else:  # the padding is not zero, which such a weight would spoil, but nothing
        for k in range(len(weights)):
            places = core.arange(length) + (k - before)
            is_inside = (places >= 0) & (places < len(signal))
            totals += np.where(is_inside, weights[k] * padded[k : k + length], False)
    return totals


@primitive(vjp=_slide_vjp, inline=_slide_loop)
def _slide(signal: Array, weights: Array, mode: str) -> Array:
    """The weighted sum of each window of a signal that is at least as long as the weights."""
    return np.correlate(signal, weights, mode)  # type: ignore[call-overload]


def _correlate(longer: Array, shorter: Array, mode: str) -> Array:
    if longer.ndim != 1 or shorter.ndim != 1 or len(shorter) == 0:
        raise ValueError("the arrays must be one-dimensional and not empty")
    if mode not in ("valid", "full", "same"):
        raise Refusal(f"withgrad does not convolve with mode={mode!r}", "use valid, same or full")
    return _slide(longer, shorter, mode=mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v = asarray(a), asarray(v)
    return _correlate(a, v, mode) if len(a) >= len(v) else _correlate(v, a, mode)[::-1].copy()


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    return _correlate(a, v[::-1], mode) if len(a) >= len(v) else _correlate(v, a[::-1], mode)


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    p, x = asarray(p), asarray(x)
    if p.ndim != 1 or len(p) == 0:
        raise Refusal("withgrad's polyval takes a vector of coefficients as `p`", "write a loop")
    value = np.zeros(x.shape, np.promote_types(p.dtype, x.dtype))[()]
    for coefficient in p:
        value = value * x + coefficient
    return value


@method("__call__", np.poly1d)
def call_polynomial(polynomial: np.poly1d, val: ArrayLike) -> Array:
    return polyval(polynomial.coeffs, val)


def _coefficients(c: ArrayLike) -> Array:
    vector = as_floats(np.atleast_1d(c))
    if vector.ndim != 1:
        raise Refusal("withgrad takes the coefficients `c` of one polynomial", "write a loop")
    return vector


@implements(np.polynomial.polynomial.polyval)
def polyval_lowest_first(x: ArrayLike, c: ArrayLike) -> Array:
    c = _coefficients(c)
    return polyval(c[::-1], asarray(x, np.result_type(c, as_operand(x))))


def _aligned(a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    pair = [np.atleast_1d(a) for a in (a1, a2)]
    if pair[0].ndim != 1 or pair[1].ndim != 1:
        raise Refusal("withgrad takes one polynomial each as `a1` and `a2`", "write a loop")
    length = max(len(pair[0]), len(pair[1]))
    return [np.pad(a, (length - len(a), 0)) for a in pair]


@implements(np.polyadd)
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return np.subtract(*_aligned(a1, a2))


@implements(np.polymul)
def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    factors = [np.atleast_1d(a) for a in (a1, a2)]
    if any([a.ndim == 1 and (len(a) == 0 or a[0] == 0) for a in factors]):
        raise Refusal("polymul would drop a leading zero, and its derivative", "use np.convolve")
    return convolve(factors[0], factors[1])


def _series(next_term: Any) -> Any:
    """Evaluates a series in polynomials with `p[k + 1] = next_term(k, x * p[k], p[k - 1])`."""

    def evaluate(x: ArrayLike, c: ArrayLike) -> Array:
        c = _coefficients(c)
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
def call_series(polynomial: Any, arg: ArrayLike) -> Array:
    (low, high), (start, end) = polynomial.domain, polynomial.window
    stretch = (end - start) / (high - low)
    mapped = (start - low * stretch) + asarray(arg) * stretch
    return polyval_lowest_first(mapped, polynomial.coef)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb") -> Array:
    if np.ndim(filt) != 1:
        raise Refusal("withgrad's trim_zeros takes a vector as `filt`", "use a slice")
    if trim.lower() not in ("f", "b", "fb", "bf"):
        raise Refusal(f"withgrad's trim_zeros does not take trim={trim!r}", "use f, b or fb")
    kept = np.flatnonzero(filt)
    start, stop = (int(kept[0]), int(kept[-1]) + 1) if len(kept) > 0 else (len(filt), 0)
    rest = filt[start if "f" in trim.lower() else 0 : stop if "b" in trim.lower() else len(filt)]
    if len(rest) < len(filt) and isinstance(filt, Overloaded):
        raise Refusal(
            "trim_zeros, which np.poly1d also uses, would drop a zero that has a derivative",
            "keep the zeros, as np.polyval does, or use a slice",
        )
    return rest


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Array:
    p = asarray(p)
    if p.ndim != 1:
        raise Refusal("withgrad's polyder takes one polynomial as `p`", "write a loop")
    if core.fixed(m) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    return p if m == 0 else polyder(p[:-1] * np.arange(len(p) - 1, 0, -1), m - 1)


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1) -> Array:
    p = asarray(p)
    if p.ndim != 1:
        raise Refusal("withgrad's polyint takes one polynomial as `p`", "write a loop")
    if core.fixed(m) < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    return p if m == 0 else polyint(np.append(p / np.arange(len(p), 0, -1), 0.0), m - 1)


@implements(np.polyfit)
def polyfit(x: ArrayLike, y: ArrayLike, deg: int, *, w: ArrayLike | None = None) -> Array:
    x, y = as_floats(x), as_floats(y)
    if not is_single(deg):
        raise Refusal("withgrad's polyfit takes one number as `deg`", "use np.linalg.lstsq")
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or len(x) == 0 or (w is not None and np.shape(w) != x.shape):
        raise TypeError("expected `x` and `w` to be vectors of one length, and not empty")
    design = np.vander(x, int(deg) + 1)
    if w is not None:
        design, y = design * asarray(w)[:, None], (y.T * asarray(w)).T
    scale = np.sqrt(np.sum(design * design, 0))
    if np.any(scale == 0):
        raise Refusal("withgrad's polyfit needs a point of `x` that is not zero, and has weight")
    cutoff = len(design) * float(np.finfo(x.dtype).eps)
    return (np.linalg.lstsq(design / scale, y, cutoff)[0].T / scale).T


@implements(np.polynomial.polynomial.polyfit)
def polyfit_lowest_first(
    x: ArrayLike, y: ArrayLike, deg: int, *, w: ArrayLike | None = None
) -> Array:
    x, y = as_floats(x), as_floats(y)
    dtype = np.result_type(x, y, x if w is None else as_floats(w))
    return polyfit(x, y, deg, w=w)[::-1].astype(dtype)

"""Stand-ins for the functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special as sp

from withgrad.errors import Refusal
from withgrad.library.basics import Axes, as_axes, as_inexact, as_operand, is_single, reduced_axes
from withgrad.library.complex import special  # noqa: F401
from withgrad.library.special_ufuncs import hurwitz_zeta
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop, where
from withgrad.ops.registry import implements


def _peak(x: Array, axes: tuple[int, ...]) -> Array:
    """The largest entry, as a constant: the functions that subtract it do not depend on it."""
    return np.max(stop(x), axis=axes, keepdims=True)


def _finite(x: Array) -> Array:
    return where(np.isfinite(x), x, 0.0)


@implements(sp.logsumexp)
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    a = np.atleast_1d(as_inexact(a))
    if b is not None:
        a, b = np.broadcast_arrays(a, np.asarray(b, np.result_type(a, as_operand(b))))
    axes = as_axes(axis, a.ndim)
    counted = stop(a) if b is None else where(b == 0, -np.inf, stop(a))
    shift = _finite(np.max(counted, axis=axes, keepdims=True, initial=-np.inf))
    terms = np.exp(a - shift)
    if b is not None:
        terms = b * where((b == 0) & ~np.isfinite(terms), 0.0, terms)
    total = np.sum(terms, axis=axes, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total)
    result = result + (shift if keepdims else np.squeeze(shift, axes))
    return (result, np.sign(total)) if return_sign else result


@implements(sp.softmax)
def softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = as_inexact(x)
    axes = reduced_axes(axis, x.ndim)
    terms = np.exp(x - _peak(x, axes))
    return terms * (1.0 / np.sum(terms, axis=axes, keepdims=True))


@implements(sp.log_softmax)
def log_softmax(x: ArrayLike, axis: Axes = None) -> Array:
    x = as_inexact(x)
    axes = reduced_axes(axis, x.ndim)
    shifted = x - _finite(_peak(x, axes))
    return shifted - np.log(np.sum(np.exp(shifted), axis=axes, keepdims=True))


@implements(sp.softplus)
def softplus(x: ArrayLike) -> Array:
    return np.logaddexp(0, as_operand(x))


@implements(sp.zeta)
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    if q is None and np.any(np.asarray(x) < 1):
        raise Refusal("withgrad's zeta needs `x` to be at least 1")
    return hurwitz_zeta(x, 1 if q is None else q)


@implements(sp.polygamma)
def polygamma(n: ArrayLike, x: ArrayLike) -> Array:
    n = np.asarray(n)
    higher = (-1.0) ** (n + 1) * sp.gamma(n + 1.0) * hurwitz_zeta(n + 1, x)
    return where(n == 0, sp.psi(x), higher)


@implements(sp.multigammaln)
def multigammaln(a: ArrayLike, d: int) -> Array:
    a = as_inexact(a)
    if not is_single(d) or d != int(d):
        raise ValueError("d should be a positive integer (dimension)")
    if d < 1:
        raise Refusal("withgrad's multigammaln needs `d` to be at least 1")
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    halves = (0.5 * np.arange(int(d))).astype(a.dtype)
    return d * (d - 1) * 0.25 * np.log(np.pi) + np.sum(sp.gammaln(a[..., None] - halves), axis=-1)


def _require_whole(name: str, *numbers: Array) -> None:
    if not all([core.is_scalar(n) and core.dtype_of(n).kind in "iu" for n in numbers]):
        raise Refusal(f"withgrad's {name} takes only single integers with `exact`", "leave it out")


@implements(sp.factorial)
def factorial(n: Any, exact: bool = False) -> Array:
    if exact:
        _require_whole("factorial", n)
        return math.factorial(core.fixed(n)) if n >= 0 else 0
    n = np.asarray(n, np.float64)
    return where(n < 0, 0.0, sp.gamma(n + 1.0))


@implements(sp.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Array:
    if exact:
        _require_whole("comb", N, k)
        n, k = core.fixed((N + k - 1 if repetition and k > 0 else N, k))
        return math.comb(n, k) if min(n, k) >= 0 else 0
    n, k = np.asarray(N), np.asarray(k)
    if repetition:
        return where((k == 0) & (n >= 0), 1.0, sp.binom(n + k - 1, k))
    return where((k <= n) & (n >= 0) & (k >= 0), sp.binom(n, k), 0.0)


@implements(sp.perm)
def perm(N: ArrayLike, k: ArrayLike) -> Array:
    n, k = np.asarray(N), np.asarray(k)
    return where((k <= n) & (n >= 0) & (k >= 0), sp.poch(n - k + 1, k), 0.0)

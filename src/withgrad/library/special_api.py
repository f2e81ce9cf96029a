"""Stand-ins for the functions of `scipy.special` that are not ufuncs with one result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special as sp

from withgrad.errors import Refusal
from withgrad.library.basics import Axes, as_axes, as_inexact, as_operand, is_single, reduced_axes
from withgrad.library.complex import special  # noqa: F401
from withgrad.library.special_ufuncs import hurwitz_zeta
from withgrad.library.ufuncs import loop_of
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain, graft, stop, where
from withgrad.ops.primitive import Primitive
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to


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
        count, is_one = sp.binom(n + k - 1, k), (k == 0) & (n >= 0)
        return graft(where(is_one, 1.0, count), where(is_one & np.isnan(count), 1.0, count))
    return where((k <= n) & (n >= 0) & (k >= 0), sp.binom(n, k), 0.0)


@implements(sp.perm)
def perm(N: ArrayLike, k: ArrayLike) -> Array:
    n, k = np.asarray(N), np.asarray(k)
    return where((k <= n) & (n >= 0) & (k >= 0), sp.poch(n - k + 1, k), 0.0)


def _spherical(
    function: Callable[..., Array], cylindrical: np.ufunc, below: int, above: int
) -> None:
    """The slope weighs the orders on either side. Those regular at zero are series near it."""
    is_regular, parity = cylindrical in (sp.jv, sp.iv), int(cylindrical is sp.yv)

    def value(n: Array, x: Array) -> Array:
        is_near = (x < 1) & is_regular
        near, far = where(is_near, x, 0.0), where(is_near, 1.0, x)
        result = np.sqrt(np.pi / 2 / far) * cylindrical(n + 0.5, far)
        if not is_regular:
            return result
        series = (0.5 * near) ** n * sp.hyp0f1(n + 1.5, 0.25 * above * near * near)
        return where(is_near, series * sp.rgamma(n + 1.5) * (0.5 * np.sqrt(np.pi)), result)

    @implements(function)
    @gives_way_to(function, LIGHT)
    def spherical(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> Array:
        n, z = _degrees(n), as_inexact(z)
        is_allowed = np.isfinite(z) if is_regular else (z > 0) | ((z < 0) & (parity == 1))
        if not np.all(is_allowed & (abs(z) != np.inf)):
            raise Refusal(
                "withgrad's spherical Bessel functions need a point where they are smooth"
            )
        x = np.asarray(where(z < 0, -z, z), np.float64)
        if derivative:
            total = below * n * value(abs(n - 1), x) + above * (n + 1) * value(n + 1, x)
        result = total / (2 * n + 1) if derivative else value(n, x)
        if cylindrical is sp.kv:  # the only one that SciPy has in single precision
            return np.asarray(result, core.dtype_of(z))[()]
        return where((z < 0) & ((n + parity + int(derivative)) % 2 == 1), -result, result)


def _degrees(n: ArrayLike) -> Array:
    n = np.asarray(n)
    if np.any((n < 0) | (n != np.floor(n))):
        raise Refusal("withgrad needs a degree that is whole and not negative")
    return n.astype(np.int64)


_spherical(sp.spherical_jn, sp.jv, 1, -1)
_spherical(sp.spherical_yn, sp.yv, 1, -1)
_spherical(sp.spherical_in, sp.iv, 1, 1)
_spherical(sp.spherical_kn, sp.kv, -1, -1)


def _orthogonal(ufunc: np.ufunc, recurrence: Callable[..., tuple[Array, Array]]) -> None:
    """`recurrence(k, *parameters, x)` weighs the degrees k and k - 1, to make the next."""

    @implements(ufunc)
    def polynomial(n: ArrayLike, /, *given: ArrayLike) -> Array:
        if len(given) != count:
            raise Refusal("withgrad's orthogonal polynomials take no `out`", "use the result")
        degree, *rest = np.broadcast_arrays(_degrees(n), *[np.asarray(x, float) for x in given])
        if any([np.any(parameter <= -1) for parameter in rest[:-1]]):
            raise Refusal("withgrad needs the parameters of a polynomial to be above -1")
        previous, current = np.zeros(degree.shape), np.ones(degree.shape)
        for k in range(np.max(degree, initial=0)):
            of_current, of_previous = recurrence(k, *rest)
            following = of_current * current - of_previous * previous
            previous, current = current, np.where(k < degree, following, current)
        for x, is_spoiled in zip(rest, spoil_degree_zero):
            current = np.where(x != x, np.nan, current) if is_spoiled else current
        dtype = loop_of(ufunc, [as_operand(x) for x in (n, *given)])[-1]
        return current.astype(dtype)[()]

    count = ufunc.nin - 1
    # The families differ in which NaNs they look at before the degree.
    spoil_degree_zero = tuple(np.isnan(ufunc(0, *np.where(np.eye(count), np.nan, 0.5))).tolist())


def _jacobi(k: int, a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    if k == 0:
        return 0.5 * ((a + b + 2) * x + a - b), 0 * x
    s = 2 * k + a + b
    scale = 2 * (k + 1) * (k + a + b + 1) * s
    of_current = (s + 1) * ((s + 2) * s * x + a * a - b * b)
    return of_current / scale, 2 * (k + a) * (k + b) * (s + 2) / scale


_orthogonal(sp.eval_legendre, lambda k, x: ((2 * k + 1) / (k + 1) * x, k / (k + 1)))
_orthogonal(sp.eval_chebyt, lambda k, x: (min(k + 1, 2) * x, 1))
_orthogonal(sp.eval_chebyu, lambda k, x: (2 * x, 1))
_orthogonal(sp.eval_hermite, lambda k, x: (2 * x, 2 * k))
_orthogonal(sp.eval_hermitenorm, lambda k, x: (x, k))
_orthogonal(sp.eval_laguerre, lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)))
_orthogonal(sp.eval_genlaguerre, lambda k, a, x: ((2 * k + 1 + a - x) / (k + 1), (k + a) / (k + 1)))
_orthogonal(
    sp.eval_gegenbauer, lambda k, a, x: (2 * (k + a) / (k + 1) * x, (k + 2 * a - 1) / (k + 1))
)
_orthogonal(sp.eval_jacobi, _jacobi)


def _several(ufunc: np.ufunc, slopes: Callable[..., tuple[Array, ...]]) -> None:
    """For a ufunc of one argument with several results, whose slopes are `slopes(x, *results)`."""

    def vjp(needed: tuple[bool, ...], g: Any, ans: Any, x: Array) -> tuple[Array]:
        return (sum([chain(weight, slope) for weight, slope in zip(g, slopes(x, *ans))]),)

    def result(x: Array) -> tuple[Array, ...]:
        return tuple([core.empty(x.shape, x.dtype) for _ in range(count)])

    op, count = Primitive(ufunc, vjp, result, can_fail=False), ufunc.nout
    implements(ufunc)(lambda x, /: op(as_inexact(x)))


def _sinh_over(x: Array) -> Array:
    return 0.5 * (sp.exprel(x) + sp.exprel(-x))


_several(sp.airy, lambda x, ai, aip, bi, bip: (aip, x * ai, bip, x * bi))
_several(sp.sici, lambda x, *ans: (np.sinc(x / np.pi), np.cos(x) / x))
_several(sp.shichi, lambda x, *ans: (_sinh_over(x), np.cosh(x) / x))
_several(sp.fresnel, lambda x, *ans: (np.sin(np.pi / 2 * x * x), np.cos(np.pi / 2 * x * x)))

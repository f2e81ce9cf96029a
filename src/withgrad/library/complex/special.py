"""Special functions of complex values. SciPy computes them, and their derivatives are formulas."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special as sp

from withgrad.errors import Refusal
from withgrad.library import transcendental  # noqa: F401
from withgrad.library.basics import as_floats, as_operand
from withgrad.library.complex.forms import takes_complex
from withgrad.ops import core
from withgrad.ops.complex.formulas import FORMULAS
from withgrad.ops.complex.pairs import Pair, as_pairs, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_FUNCTION, stop, where
from withgrad.ops.primitive import Primitive
from withgrad.ops.registry import implements

_SCALE = 2 / math.sqrt(math.pi)
_RECURRENCES, _BERNOULLI = 16, (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)


def holomorphic(ufunc: Callable[..., Array], slope: Callable[..., Array]) -> Callable[..., Pair]:
    """`slope(ans, z, *order)` is the complex derivative. An order comes first in the ufunc."""

    def forward(x: Array, y: Array, order: tuple[Array, ...]) -> Pair:
        value = ufunc(*map(np.asarray, order), joined(x, y))
        return value.real.astype(x.dtype), value.imag.astype(x.dtype)

    def vjp(
        needed: tuple[bool, ...], g: Pair, ans: Pair, x: Array, y: Array, order: tuple[Array, ...]
    ) -> Pair:
        return parts(joined(*g) * np.conjugate(slope(joined(*ans), joined(x, y), *order)))

    def result(x: Array, y: Array, order: tuple[Array, ...]) -> Pair:
        return core.empty(x.shape, x.dtype), core.empty(x.shape, x.dtype)

    def on_pairs(*pairs: Pair) -> Pair:
        (x, y), order = pairs[-1], tuple([pair[0] for pair in pairs[:-1]])
        if order and order[0].ndim:
            x, y = np.broadcast_arrays(x, y, *order)[:2]
        return op(x, y, order=order)  # type: ignore[no-any-return]

    op = Primitive(forward, vjp, result, can_fail=False)
    op.name = ufunc.__name__
    return on_pairs


def _trigamma(z: Array) -> Array:
    """By reflection, then recurrence, to where the asymptotic series holds."""
    is_left = stop(z.real) < 0
    w, total = where(is_left, 1 - z, z), 0 * z
    for k in range(_RECURRENCES):
        total = total + 1 / (w + k) ** 2
    t = 1 / (w + _RECURRENCES)
    total = total + t + t * t * (0.5 + t * np.polyval(np.array(_BERNOULLI, z.real.dtype), t * t))
    cotangent = 1 / np.tan(np.pi * where(is_left, z, 0.25))
    return where(is_left, np.pi**2 * (1 + cotangent**2) - total, total)


def _erfcx_slope(ans: Array, z: Array) -> Array:
    """Far out, the two terms of `2 z ans - 2 / sqrt(pi)` cancel, so a series takes their place."""
    is_far = stop(abs(z)) > 100
    w = where(is_far, z, 100.0)
    u = 0.5 / w / w
    series = -_SCALE * u * (1.0 - 3.0 * u * (1.0 - 5.0 * u * (1.0 - 7.0 * u)))
    is_left = is_far & (stop(z.real) < 0)  # where erfcx(z) = 2 exp(z^2) - erfcx(-z)
    w = where(is_left, z, 0.0)
    return where(is_far, series + 4 * w * np.exp(w * w), 2 * z * ans - _SCALE)


def _dawson_slope(ans: Array, z: Array) -> Array:
    """By dawsn(z) = (erfcx(-iz) - erfcx(iz)) / (2i _SCALE), for the same reason."""
    slopes = [_erfcx_slope(sp.erfcx(w), w) for w in (1j * z, -1j * z)]
    return (slopes[0] + slopes[1]) / (-2 * _SCALE)


def _between_orders(ufunc: np.ufunc, below: float, above: float) -> Callable[..., Array]:
    return lambda ans, z, order: below * ufunc(order - 1, z) + above * ufunc(order + 1, z)


for _ufunc, _slope in {
    sp.erf: lambda ans, z: _SCALE * np.exp(-z * z),
    sp.erfc: lambda ans, z: -_SCALE * np.exp(-z * z),
    sp.erfi: lambda ans, z: _SCALE * np.exp(z * z),
    sp.erfcx: _erfcx_slope,
    sp.dawsn: _dawson_slope,
    sp.gamma: lambda ans, z: ans * sp.psi(z),
    sp.loggamma: lambda ans, z: sp.psi(z),
    sp.psi: lambda ans, z: _trigamma(z),
    sp.jv: _between_orders(sp.jv, 0.5, -0.5),
    sp.yv: _between_orders(sp.yv, 0.5, -0.5),
    sp.iv: _between_orders(sp.iv, 0.5, 0.5),
    sp.kv: _between_orders(sp.kv, -0.5, -0.5),
}.items():
    FORMULAS[BY_FUNCTION[_ufunc].name] = holomorphic(_ufunc, _slope)

_faddeeva = holomorphic(sp.wofz, lambda ans, z: -1j * _erfcx_slope(ans, -1j * z))


@implements(sp.wofz)
def wofz(z: Array, /) -> Array:
    return joined(*_faddeeva(*as_pairs((as_floats(z),))))


def _hankel(ufunc: np.ufunc) -> Callable[[Array, Array], Array]:
    on_pairs = holomorphic(ufunc, _between_orders(ufunc, 0.5, -0.5))
    return lambda v, z, /: joined(*on_pairs(*as_pairs((as_operand(v), as_floats(z)))))


takes_complex(wofz, *[implements(f)(_hankel(f)) for f in (sp.hankel1, sp.hankel2)])


def _lambert(k: Array, z: Array) -> Array:
    return sp.lambertw(z, k)


_lambert_on_pairs = holomorphic(_lambert, lambda ans, z, k: np.exp(-ans) / (1 + ans))


@implements(sp.lambertw)
def lambertw(z: Array, k: Array = 0) -> Array:
    x, y = as_pairs((as_floats(z),))[0]
    wide = np.asarray(x, np.float64), np.asarray(y, np.float64)
    return joined(*_lambert_on_pairs((np.asarray(k), 0), wide))


@implements(sp.voigt_profile)
def voigt_profile(x: Array, sigma: Array, gamma: Array, /) -> Array:
    x, sigma, gamma = as_floats(x), as_operand(sigma), as_operand(gamma)
    if np.any(sigma <= 0) or np.any(gamma < 0):
        raise Refusal("withgrad's voigt_profile needs a positive sigma, and no negative gamma")
    scale = sigma * math.sqrt(2)
    return (
        wofz(joined(*np.broadcast_arrays(x / scale, gamma / scale))).real * (0.5 * _SCALE) / scale
    )


takes_complex(lambertw)

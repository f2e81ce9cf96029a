"""The Bessel, hypergeometric and elliptic ufuncs of `scipy.special`, and their partials."""

from __future__ import annotations

import numpy as np
from scipy import special as sp

from withgrad.library.special_ufuncs import ROOT_PI, numerically
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Formula, chain, define, undefined, where

# Bessel functions


def _whole(order: Array) -> Array:
    """`yn`, `kn` and `expn` drop the fraction of their order."""
    return np.trunc(1.0 * order)


def _scaled_slope(ans: Array, x: Array, slope: Array) -> Array:
    """Far out, the exact slope's terms cancel, and the function falls as 1 / sqrt(x)."""
    is_far = abs(x) > 1e8
    return where(is_far, -0.5 * ans / where(is_far, x, 1.0), slope)


define(sp.j0, lambda ans, x: -sp.j1(x))
define(sp.j1, lambda ans, x: 0.5 * (sp.j0(x) - sp.jv(2.0, x)))
define(sp.y0, lambda ans, x: -sp.y1(x))
define(sp.y1, lambda ans, x: sp.y0(x) - ans / x)
define(sp.i0, lambda ans, x: sp.i1(x))
define(sp.i1, lambda ans, x: 0.5 * (sp.i0(x) + sp.iv(2.0, x)))
define(sp.i0e, lambda ans, x: _scaled_slope(ans, x, sp.i1e(x) - np.sign(x) * ans))
define(
    sp.i1e,
    lambda ans, x: _scaled_slope(ans, x, 0.5 * (sp.i0e(x) + sp.ive(2.0, x)) - np.sign(x) * ans),
)
define(sp.k0, lambda ans, x: -sp.k1(x))
define(sp.k1, lambda ans, x: -sp.k0(x) - ans / x)
define(sp.k0e, lambda ans, x: _scaled_slope(ans, x, ans - sp.k1e(x)))
define(sp.k1e, lambda ans, x: _scaled_slope(ans, x, ans - sp.k0e(x) - ans / x))
define(
    sp.yn, undefined, lambda ans, n, x: 0.5 * (sp.yn(_whole(n) - 1, x) - sp.yn(_whole(n) + 1, x))
)
define(
    sp.kn, undefined, lambda ans, n, x: -0.5 * (sp.kn(_whole(n) - 1, x) + sp.kn(_whole(n) + 1, x))
)


def _with_order(ufunc: np.ufunc, below: float, above: float, rest: Formula | None = None) -> None:
    """The slope is a sum of the neighbouring orders, and of `rest`."""

    def in_x(ans: Array, v: Array, x: Array) -> Array:
        slope = below * ufunc(v - 1.0, x) + above * ufunc(v + 1.0, x)
        return slope if rest is None else slope + rest(ans, v, x)

    in_order = numerically(ufunc, 0, lambda v, x: 1.5 + np.arcsinh((1.0 + abs(v)) / abs(x)))
    define(ufunc, in_order, in_x)


def _struve_term(ans: Array, v: Array, x: Array) -> Array:
    # At a high order, the gamma function divides the base, so that the power does not overflow.
    high = np.maximum(v, 100.0)
    base = 0.5 * x * where(v > 100, np.exp(-sp.gammaln(high + 1.5) / high), 1.0)
    return np.power(base, v) * where(v > 100, 1.0, sp.rgamma(v + 1.5)) * (0.5 / ROOT_PI)


for _ufunc in (sp.jv, sp.yv, sp.jve, sp.yve):
    _with_order(_ufunc, 0.5, -0.5)
_with_order(sp.iv, 0.5, 0.5)
_with_order(sp.kv, -0.5, -0.5)
_with_order(sp.ive, 0.5, 0.5, lambda ans, v, x: -np.sign(x) * ans)
_with_order(sp.kve, -0.5, -0.5, lambda ans, v, x: ans)
_with_order(sp.struve, 0.5, -0.5, _struve_term)
_with_order(sp.modstruve, 0.5, 0.5, _struve_term)


# Exponential integrals

define(sp.exp1, lambda ans, x: -np.exp(-x) / x)
define(sp.expi, lambda ans, x: np.exp(x) / x)
define(
    sp.expn,
    undefined,
    lambda ans, n, x: -where(n >= 1, sp.expn(abs(_whole(n) - 1), x), ans + ans / x),
)

# Hypergeometric functions, which have poles where the lower parameter is 0, -1, ...


def _near_poles(c: Array) -> Array:
    return 1.0 / abs(c - np.minimum(np.rint(c), 0.0))


def _in_parameters(ufunc: np.ufunc, growth: Formula, has_poles: bool = True) -> list[Formula]:
    def upper(*given: Array) -> Array:
        return 1.0 + growth(*given)

    def lower(*given: Array) -> Array:
        return upper(*given) + (_near_poles(given[-2]) if has_poles else 0.0)

    last = ufunc.nin - 2
    return [numerically(ufunc, k, lower if k == last else upper) for k in range(last + 1)]


def _of_size(*given: Array) -> Array:
    return np.log1p(abs(given[-1]))


define(sp.hyp0f1, *_in_parameters(sp.hyp0f1, _of_size), lambda ans, b, x: sp.hyp0f1(b + 1.0, x) / b)
define(
    sp.hyp1f1,
    *_in_parameters(sp.hyp1f1, _of_size),
    lambda ans, a, b, x: a / b * sp.hyp1f1(a + 1.0, b + 1.0, x),
)
define(
    sp.hyp2f1,
    *_in_parameters(sp.hyp2f1, lambda a, b, c, x: abs(np.log(where(x < 1, 1.0 - x, 0.01)))),
    lambda ans, a, b, c, x: chain(a * b / c, sp.hyp2f1(a + 1.0, b + 1.0, c + 1.0, x)),
)


def _growth_of_hyperu(a: Array, b: Array, x: Array) -> Array:
    """At 0 it is a ratio of gamma functions, with a pole at b = 1."""
    return where(x == 0, 1.0 / abs(1.0 - b), abs(np.log(x)))


define(
    sp.hyperu,
    *_in_parameters(sp.hyperu, _growth_of_hyperu, False),
    lambda ans, a, b, x: -a * sp.hyperu(a + 1.0, b + 1.0, x),
)

# Elliptic integrals


def _in_modulus(ufunc: np.ufunc) -> Formula:
    """SciPy gives NaN past m = 1, however small the angle, so no step may go there."""
    return numerically(ufunc, 1, lambda phi, m: 1.0 / (1.0 - m))


def _delta(phi: Array, m: Array) -> Array:
    return np.sqrt(1.0 - m * np.square(np.sin(phi)))


def _inverse_size(position: int) -> Formula:
    return lambda *given: 1.0 / abs(given[position])


define(sp.ellipk, lambda ans, m: np.pi / 8 * sp.hyp2f1(1.5, 1.5, 2.0, m))
define(sp.ellipe, lambda ans, m: -np.pi / 8 * sp.hyp2f1(0.5, 1.5, 2.0, m))
define(sp.ellipkm1, lambda ans, p: sp.elliprd(0.0, 1.0, p) / -6.0)
define(sp.ellipkinc, lambda ans, phi, m: 1.0 / _delta(phi, m), _in_modulus(sp.ellipkinc))
define(sp.ellipeinc, lambda ans, phi, m: _delta(phi, m), _in_modulus(sp.ellipeinc))
for _ufunc in (sp.agm, sp.elliprc, sp.elliprd, sp.elliprf, sp.elliprg, sp.elliprj):
    define(_ufunc, *[numerically(_ufunc, k, _inverse_size(k)) for k in range(_ufunc.nin)])

# Associated Legendre functions

define(
    sp.lpmv,
    undefined,
    undefined,
    lambda ans, m, v, x: (
        ((v - m + 1.0) * sp.lpmv(m, v + 1.0, x) - (v + 1.0) * x * ans) / (x * x - 1.0)
    ),
)

"""Elementwise functions of complex values, each on pairs of real ones.

They follow NumPy in its branch cuts and signed zeros. Where one chooses between two spellings of a
smooth function, it chooses on `stop`ped values, so that the choice is not taken for a tie.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from withgrad.ops import core, probes
from withgrad.ops.complex.pairs import Pair
from withgrad.ops.core import Array
from withgrad.ops.elementwise import LN2, LN10, graft, stop, where


def multiply(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which never squares the divisor."""
    (a, b), (c, d) = z, w
    size_c, size_d = abs(stop(c)), abs(stop(d))
    is_wide, is_zero = size_c >= size_d, size_c + size_d == 0
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    ratio = small / where(is_zero, 1.0, large)
    scale = 1.0 / (large + small * ratio)
    u, v = where(is_wide, 1.0, ratio), where(is_wide, ratio, 1.0)
    return (a * u + b * v) * scale, (b * u - a * v) * scale


def reciprocal(z: Pair) -> Pair:
    return divide((1.0, -0.0), z)


def _side(x: Array) -> Array:
    """1 or -1. Times `x` it gives `abs(x)`, with the slope of the side that a zero's sign names."""
    return np.copysign(1.0, stop(x))


def sqrt(z: Pair) -> Pair:
    x, y = z
    side_x, side_y = _side(x), _side(y)
    probes.cut(y, x)
    large = np.sqrt(0.5 * np.hypot(x, y) + 0.5 * (side_x * x))
    is_regular = (stop(large) > 0) & (abs(stop(y)) < math.inf)
    small = 0.5 * (side_y * y) / where(is_regular, large, 1.0)
    return where(side_x > 0, large, small), side_y * where(side_x > 0, small, large)


def exp(z: Pair) -> Pair:
    x, y = z
    size = np.exp(x)
    stays_real = (stop(size) == math.inf) & (stop(y) == 0)
    return size * np.cos(y), where(stays_real, 1.0, size) * np.sin(y)


def expm1(z: Pair) -> Pair:
    x, y = z
    half = np.sin(0.5 * y)
    return np.expm1(x) * np.cos(y) - 2.0 * half * half, np.exp(x) * np.sin(y)


def log(z: Pair) -> Pair:
    x, y = z
    return np.log(np.hypot(x, y)), np.arctan2(y, x)


def _scaled(z: Pair, factor: Array) -> Pair:
    return z[0] * factor, z[1] * factor


def _times_i(z: Pair) -> Pair:
    return -z[1], z[0]


def _over_i(z: Pair) -> Pair:
    return z[1], -z[0]


def sinh(z: Pair) -> Pair:
    x, y = z
    return np.sinh(x) * np.cos(y), np.cosh(x) * np.sin(y)


def cosh(z: Pair) -> Pair:
    x, y = z
    return np.cosh(x) * np.cos(y), np.sinh(x) * np.sin(y)


def sin(z: Pair) -> Pair:
    x, y = z
    return np.sin(x) * np.cosh(y), np.cos(x) * np.sinh(y)


def cos(z: Pair) -> Pair:
    x, y = z
    return np.cos(x) * np.cosh(y), -(np.sin(x) * np.sinh(y))


def tanh(z: Pair) -> Pair:
    x, y = z
    t, c, s = np.tanh(x), np.cos(y), np.sin(y)
    decay = np.exp(-2.0 * (_side(x) * x))
    squared_sech = 4.0 * decay / ((1.0 + decay) * (1.0 + decay))
    scale = 1.0 / (c * c + (t * s) * (t * s))
    return t * scale, s * c * squared_sech * scale


# The inverses are Kahan's, in "Branch cuts for complex elementary functions" (1987).


def arcsin(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = sqrt((1.0 - x, -y)), sqrt((1.0 + x, y))
    return np.arctan2(x, a * c - b * d), np.arcsinh(a * d - b * c)


def arccos(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = sqrt((1.0 - x, -y)), sqrt((1.0 + x, y))
    return 2.0 * np.arctan2(a, c), np.arcsinh(c * b - d * a)


def arccosh(z: Pair) -> Pair:
    x, y = z
    (a, b), (c, d) = sqrt((x - 1.0, y)), sqrt((x + 1.0, y))
    return np.arcsinh(a * c + b * d), 2.0 * np.arctan2(b, c)


def arctanh(z: Pair) -> Pair:
    x, y = z
    side = _side(x)
    x = side * x
    gap = np.hypot(1.0 - x, y)
    angle = np.arctan2(2.0 * y, (1.0 - x) * (1.0 + x) - y * y)
    share = where(stop(gap) == math.inf, 0.0, x / gap)
    return 0.25 * side * np.log1p(4.0 * share / gap), 0.5 * angle


def sign(z: Pair) -> Pair:
    size = np.hypot(*z)
    return _scaled(z, 1.0 / where(size == 0, math.inf, size))


def fixed_power(z: Pair, n: int) -> Pair:
    """By squaring, for a whole exponent that is known while compiling."""
    if n < 0:
        return divide((1.0, 0.0), fixed_power(z, -n))
    if n == 0:
        return where(False, z[0], 1.0), where(False, z[1], 0.0)
    if n == 1:
        return +z[0], +z[1]
    half = z if n < 4 else fixed_power(z, n // 2)
    return multiply(z, multiply(half, half)) if n % 2 else multiply(half, half)


def choose(condition: Array, z: Pair, w: Pair) -> Pair:
    return where(condition, z[0], w[0]), where(condition, z[1], w[1])


def whole_power(z: Pair, n: Array) -> Pair:
    """By squaring, for exponents of an integer type."""
    n = core.cast(n, dtype=np.dtype(np.int64))
    left, one = abs(n), fixed_power(z, 0)
    result = choose(left % 2 == 1, z, one)
    z = choose(left > 1, z, one)
    while np.any(left > 1):
        z, left = choose(left > 1, z, one), left // 2
        z = multiply(z, z)
        result = choose(left % 2 == 1, multiply(result, z), result)
    return choose(n < 0, divide(one, choose(n < 0, result, one)), result)


def power(z: Pair, w: Pair) -> Pair:
    is_zero = (z[0] == 0) & (z[1] == 0)
    value = exp(multiply(w, log(choose(is_zero, (1.0, 0.0), z))))
    at_zero = where(stop(w[0]) > 0, 0.0, where((stop(w[0]) == 0) & (stop(w[1]) == 0), 1.0, np.nan))
    at_zero = core.cast(at_zero, dtype=z[0].dtype)
    return choose(is_zero, (at_zero, at_zero * 0.0), value)


def _is_true(z: Pair) -> Array:
    return (z[0] != 0) | (z[1] != 0)


def _precedes(z: Pair, w: Pair, compare: np.ufunc) -> Array:
    """NumPy orders by the real parts, and then by the imaginary ones."""
    is_ordered = ~(np.isnan(z[1]) | np.isnan(w[1]))
    return ((z[0] < w[0]) & is_ordered) | ((z[0] == w[0]) & compare(z[1], w[1]))


# By the name of the operation. A function with a real or boolean result gives no pair.
FORMULAS: dict[str, Callable[..., Pair | Array]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: (+z[0], +z[1]),
    "conjugate": lambda z: (+z[0], -z[1]),
    "rint": lambda z: (np.rint(z[0]), np.rint(z[1])),
    "stop": lambda z: (stop(z[0]), stop(z[1])),
    "graft": lambda z, w: (graft(z[0], w[0]), graft(z[1], w[1])),
    "square": lambda z: multiply(z, z),
    "absolute": lambda z: np.hypot(z[0], z[1]),
    "exp2": lambda z: exp(_scaled(z, LN2)),
    "log2": lambda z: _scaled(log(z), 1 / LN2),
    "log10": lambda z: _scaled(log(z), 1 / LN10),
    "log1p": lambda z: log((z[0] + 1.0, z[1])),
    "tan": lambda z: _over_i(tanh(_times_i(z))),
    "arcsinh": lambda z: _times_i(arcsin(_over_i(z))),
    "arctan": lambda z: _over_i(arctanh(_times_i(z))),
    "equal": lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    "not_equal": lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    "less": lambda z, w: _precedes(z, w, np.less),
    "less_equal": lambda z, w: _precedes(z, w, np.less_equal),
    "greater": lambda z, w: _precedes(w, z, np.less),
    "greater_equal": lambda z, w: _precedes(w, z, np.less_equal),
    "isnan": lambda z: np.isnan(z[0]) | np.isnan(z[1]),
    "isinf": lambda z: np.isinf(z[0]) | np.isinf(z[1]),
    "isfinite": lambda z: np.isfinite(z[0]) & np.isfinite(z[1]),
    "logical_not": lambda z: ~_is_true(z),
    "logical_and": lambda z, w: _is_true(z) & _is_true(w),
    "logical_or": lambda z, w: _is_true(z) | _is_true(w),
    "logical_xor": lambda z, w: _is_true(z) ^ _is_true(w),
    **{
        function.__name__: function
        for function in (
            *(multiply, divide, reciprocal, power, sqrt, sign, exp, expm1, log),
            *(sin, cos, sinh, cosh, tanh, arcsin, arccos, arccosh, arctanh),
        )
    },
}

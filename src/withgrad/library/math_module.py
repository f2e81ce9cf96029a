"""Python's `math`: NumPy's functions on floats, raising where NumPy gives NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from withgrad.library.basics import length_of
from withgrad.library.pointwise import special_function
from withgrad.ops import elementwise
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements


def _require(defined: Any) -> None:
    if not defined:
        raise ValueError("math domain error")


def _in_range(result: Any, *arguments: Any) -> float:
    if np.isinf(result) and all([np.isfinite(x) for x in arguments]):
        raise OverflowError("math range error")
    return float(result)


def _unary(ufunc: Any, outside: Any = None, overflows: bool = False) -> Callable[[Any], float]:
    """A function of one float. A name means SciPy's function; `outside` finds domain errors."""

    def function(x: float, /) -> float:
        x = float(x)
        if outside is not None:
            _require(not outside(x))
        result = (special_function(ufunc) if isinstance(ufunc, str) else ufunc)(x)
        return _in_range(result, x) if overflows else float(result)

    return function


def _is_pole(x: float) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _log_gamma(x: float) -> float:
    return float(special_function("gammaln")(abs(x) if np.isinf(x) else x))


for _original, _stand_in in {
    math.exp: _unary(np.exp, overflows=True),
    math.exp2: _unary(np.exp2, overflows=True),
    math.expm1: _unary(np.expm1, overflows=True),
    math.log2: _unary(np.log2, lambda x: x <= 0),
    math.log10: _unary(np.log10, lambda x: x <= 0),
    math.log1p: _unary(np.log1p, lambda x: x <= -1),
    math.sqrt: _unary(np.sqrt, lambda x: x < 0),
    math.cbrt: _unary(np.cbrt),
    math.fabs: _unary(np.fabs),
    math.sin: _unary(np.sin, np.isinf),
    math.cos: _unary(np.cos, np.isinf),
    math.tan: _unary(np.tan, np.isinf),
    math.asin: _unary(np.arcsin, lambda x: abs(x) > 1),
    math.acos: _unary(np.arccos, lambda x: abs(x) > 1),
    math.atan: _unary(np.arctan),
    math.sinh: _unary(np.sinh, overflows=True),
    math.cosh: _unary(np.cosh, overflows=True),
    math.tanh: _unary(np.tanh),
    math.asinh: _unary(np.arcsinh),
    math.acosh: _unary(np.arccosh, lambda x: x < 1),
    math.atanh: _unary(np.arctanh, lambda x: abs(x) >= 1),
    math.degrees: _unary(np.degrees),
    math.radians: _unary(np.radians),
    math.erf: _unary("erf"),
    math.erfc: _unary("erfc"),
    math.gamma: _unary("gamma", _is_pole, overflows=True),
    math.lgamma: _unary(_log_gamma, lambda x: _is_pole(x) & (x > -np.inf), overflows=True),
}.items():
    implements(_original)(_stand_in)


@implements(math.log)
def log(x: float, base: float | None = None, /) -> float:
    _require(not x <= 0)
    logarithm = float(np.log(float(x)))
    return logarithm if base is None else logarithm / log(base)


@implements(math.pow)
def pow_(x: float, y: float, /) -> float:
    x, y = float(x), float(y)
    undefined = ((x < 0) & (y != np.floor(y))) | ((x == 0) & (y < 0))
    _require(not (undefined & np.isfinite(x) & np.isfinite(y)))
    return _in_range(np.power(x, y), x, y)


@implements(math.atan2)
def atan2(y: float, x: float, /) -> float:
    return float(np.arctan2(float(y), float(x)))


@implements(math.copysign)
def copysign(x: float, y: float, /) -> float:
    return float(np.copysign(float(x), float(y)))


@implements(math.fmod)
def fmod(x: float, y: float, /) -> float:
    _require(not (np.isinf(x) or y == 0) or x != x or y != y)
    return float(np.fmod(float(x), float(y)))


@implements(math.remainder)
def remainder(x: float, y: float, /) -> float:
    _require(not (np.isinf(x) or y == 0) or x != x or y != y)
    x, y = float(x), abs(float(y))
    rest = np.fmod(x, 2 * y)  # exact, and it keeps the parity that settles a tie
    return float(rest - elementwise.chain(np.rint(rest / y), y))


@implements(math.modf)
def modf(x: float, /) -> tuple[float, float]:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@implements(math.ldexp)
def ldexp(x: float, i: int, /) -> float:
    return _in_range(np.ldexp(float(x), i), x)


@implements(math.hypot)
def hypot(*coordinates: Any) -> float:
    if len(coordinates) < 2:
        return abs(float(coordinates[0])) if coordinates else 0.0
    length = float(coordinates[0])
    for x in coordinates[1:]:
        length = float(np.hypot(length, float(x)))
    return length


@implements(math.dist)
def dist(p: Any, q: Any, /) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    offsets = np.asarray(p, float) - np.asarray(q, float)
    return math.inf if np.any(np.isinf(offsets)) else float(length_of(offsets))


def _exact_sum_kernel(values: Array) -> Array:
    """Shewchuk's method: the total is kept as floats that have no digits in common."""
    if not np.all(np.isfinite(values)):
        if np.any(values == np.inf) and np.any(values == -np.inf):
            raise ValueError("-inf + inf in fsum")
        return np.sum(values)
    parts, count = np.empty(len(values) + 1), 0
    for x in values:
        kept = 0
        for k in range(count):
            part = parts[k]
            total = x + part
            added = total - x
            lost = (x - (total - added)) + (part - added)
            if lost != 0:
                parts[kept] = lost
                kept += 1
            x = total
        if np.isinf(x):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept] = x
        count = kept + 1
    return np.sum(parts[:count])


@primitive(
    vjp=lambda needed, g, ans, values: (np.broadcast_to(g, values.shape),),
    kernel=_exact_sum_kernel,
)
def exact_sum(values: Array) -> Array:
    return np.float64(math.fsum(values))


@implements(math.fsum)
def fsum(seq: Iterable[float], /) -> float:
    return float(exact_sum(np.array([float(x) for x in seq], float)))


@implements(math.prod)
def prod(iterable: Any, /, *, start: float = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


@implements(math.isnan)
def isnan(x: float, /) -> bool:
    return bool(x != x)


@implements(math.isinf)
def isinf(x: float, /) -> bool:
    return bool(np.isinf(x))


@implements(math.isfinite)
def isfinite(x: float, /) -> bool:
    return bool(np.isfinite(x))


@implements(math.isclose)
def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    gap = abs(a - b)
    return bool(a == b or (gap < math.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


# Whole numbers


@implements(math.floor)
def floor(x: float, /) -> int:
    return int(np.floor(x))


@implements(math.ceil)
def ceil(x: float, /) -> int:
    return int(np.ceil(x))


@implements(math.trunc)
def trunc(x: float, /) -> int:
    return int(x)


@implements(math.perm)
def perm(n: int, k: int | None = None, /) -> int:
    if n < 0 or (k is not None and k < 0):
        raise ValueError("the arguments must be non-negative integers")
    count = 1
    for factor in range(0 if k is None else max(n - k, -1), n):
        count = count * (factor + 1)
    return count


@implements(math.factorial)
def factorial(n: int, /) -> int:
    return perm(n)


@implements(math.comb)
def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError("the arguments must be non-negative integers")
    count = 1 if k <= n else 0
    for i in range(min(k, n - k)):
        count = count * (int(n) - i) // (i + 1)
    return count


@implements(math.gcd)
def gcd(*integers: Any) -> int:
    divisor = 0
    for n in integers:
        divisor = int(np.gcd(divisor, n))
    return divisor


@implements(math.isqrt)
def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(np.sqrt(float(n)))
    return root - 1 if root * root > n else root + 1 if n - root * root > 2 * root else root

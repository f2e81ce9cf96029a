"""The error function's family, spelled in operations that compile to SIMD code.

All of them come from `exp(a * a) * erfc(a)` for `a >= 0`, so a value and its slope share the work.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from withgrad.ops.core import Array
from withgrad.ops.elementwise import where

TO_ERFC = -1 / math.sqrt(2)  # ndtr(x) is erfc(TO_ERFC * x) / 2

# With u = 4 / (4 + a), these are mpmath's `chebyfit` of (erfcx(a) / u - 1) / (1 - u) as a
# polynomial in 1 - 2u, lowest power first.
_TAIL = (
    *(-1.4520021694997545, 0.9637278049593134, -0.5771234538267009),
    *(0.30669653817008774, -0.14127074423082864, 0.054265275610692984),
    *(-0.01607451816020861, 0.0028894914925560885, 0.00016653637119716267),
    *(-0.00030701582255880135, 7.94892977642858e-05, 8.917188388566246e-06),
    *(-1.0734191213151511e-05, 1.303565333808321e-06, 1.0424649048672511e-06),
    *(-3.3013485897092126e-07, -9.152169156841387e-08, 5.3650627647671486e-08),
    *(7.504130078375273e-09, -7.142531281041206e-09, -4.5515467490995407e-10),
    5.974435482667078e-10,
)
_TAYLOR = [
    2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)
]


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Lowest power first. Terms are paired level by level, so that few wait on each other."""
    terms: list[Array] = list(coefficients)
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms, x = [low + high * x for low, high in zip(terms[::2], terms[1::2])] + unpaired, x * x
    return terms[0]


def _scaled_tail(x: Array) -> Array:
    """`erfcx(|x|)`, which is exactly 1 at 0."""
    u = 4.0 / (4.0 + abs(x))
    return u * (1.0 + (1.0 - u) * polynomial(_TAIL, 1.0 - 2.0 * u))


def _tail(x: Array) -> Array:
    return np.exp(-x * x) * _scaled_tail(x)


def erfcx(x: Array) -> Array:
    return where(x < 0, 2.0 / np.exp(-x * x) - _scaled_tail(x), _scaled_tail(x))


def erfc(x: Array) -> Array:
    return where(x < 0, 2.0 - _tail(x), _tail(x))


def erf(x: Array) -> Array:
    far = where(x < 0, _tail(x) - 1.0, 1.0 - _tail(x))
    return where(abs(x) < 0.5, x * polynomial(_TAYLOR, x * x), far)


def ndtr(x: Array) -> Array:
    return 0.5 * erfc(x * TO_ERFC)


def log_ndtr(x: Array) -> Array:
    z = x * TO_ERFC
    return where(z > 0, np.log(0.5 * _scaled_tail(z)) - z * z, np.log1p(-0.5 * _tail(z)))

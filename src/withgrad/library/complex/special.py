"""Special functions of complex values. SciPy computes them, and their derivatives are formulas."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special as sp

from withgrad.library import special_ufuncs  # noqa: F401
from withgrad.library.basics import as_floats
from withgrad.library.complex.forms import takes_complex
from withgrad.ops import core
from withgrad.ops.complex.formulas import FORMULAS
from withgrad.ops.complex.pairs import Pair, as_pairs, joined, parts
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_FUNCTION
from withgrad.ops.primitive import Primitive
from withgrad.ops.registry import implements

_SCALE = 2 / math.sqrt(math.pi)


def holomorphic(ufunc: np.ufunc, slope: Callable[[Array, Array], Array]) -> Callable[[Pair], Pair]:
    """`slope(ans, z)` is the complex derivative."""

    def forward(x: Array, y: Array) -> Pair:
        value = ufunc(joined(x, y))
        return value.real.copy(), value.imag.copy()

    def vjp(needed: tuple[bool, ...], g: Pair, ans: Pair, x: Array, y: Array) -> Pair:
        return parts(joined(*g) * np.conjugate(slope(joined(*ans), joined(x, y))))

    def result(x: Array, y: Array) -> Pair:
        return core.empty(x.shape, x.dtype), core.empty(x.shape, x.dtype)

    op = Primitive(forward, vjp, result, can_fail=False)
    op.name = ufunc.__name__
    return lambda z: op(*z)  # type: ignore[no-any-return]


for _ufunc, _slope in {
    sp.erf: lambda ans, z: _SCALE * np.exp(-z * z),
    sp.erfc: lambda ans, z: -_SCALE * np.exp(-z * z),
    sp.erfi: lambda ans, z: _SCALE * np.exp(z * z),
    sp.erfcx: lambda ans, z: 2 * z * ans - _SCALE,
    sp.dawsn: lambda ans, z: 1 - 2 * z * ans,
}.items():
    FORMULAS[BY_FUNCTION[_ufunc].name] = holomorphic(_ufunc, _slope)

_faddeeva = holomorphic(sp.wofz, lambda ans, z: _SCALE * 1j - 2 * z * ans)


@implements(sp.wofz)
def wofz(z: Array, /) -> Array:
    return joined(*_faddeeva(*as_pairs((as_floats(z),))))


takes_complex(wofz)

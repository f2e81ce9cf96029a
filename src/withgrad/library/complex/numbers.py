"""Python's own complex numbers: the builtin, the operators, and `cmath`."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable

import numpy as np

from withgrad.library.complex.forms import takes_complex
from withgrad.ops.complex import rules
from withgrad.ops.complex.pairs import is_complex, is_python, joined, refuse
from withgrad.ops.core import Array
from withgrad.ops.elementwise import Elementwise
from withgrad.ops.registry import implements


def complex_(real: Array = 0.0, imag: Array = None) -> Array:
    x, y = _floats(real)
    if imag is None:
        return joined(x, y)
    if is_complex(imag) and not isinstance(imag, complex):
        refuse("the second argument of complex")  # Python would discard a part of it
    u, v = _floats(imag)
    return joined(x - v if is_complex(imag) else x, u + y if is_complex(real) else u)


def _floats(z: Array) -> tuple[float, float]:
    return (float(z.real), float(z.imag)) if is_complex(z) else (float(z), 0.0)


def operate(op: Elementwise, name: str, *operands: Array) -> Array:
    """An operator between Python's own numbers, which raises where NumPy's warns."""
    if name in ("less", "less_equal", "greater", "greater_equal", "floor_divide", "remainder"):
        raise TypeError("complex numbers have no order, and no floor")
    if name == "divide" and operands[1] == 0:
        raise ZeroDivisionError("complex division by zero")
    if name == "power" and operands[0] == 0 and (operands[1].real < 0 or operands[1].imag != 0):
        raise ZeroDivisionError("zero to a negative or complex power")
    result = rules.elementwise(op, name, *operands)
    if is_complex(result):
        return complex_(result)
    return float(result) if name == "absolute" else bool(result)


def are_pythons(operands: tuple[Array, ...]) -> bool:
    return all(map(is_python, operands))


def _from_ufunc(ufunc: np.ufunc, error: type[Exception]) -> Callable[[Array], Array]:
    def function(z: Array, /) -> Array:
        z = complex_(z)
        result = ufunc(z)
        if np.isfinite(z) and not np.isfinite(result):
            raise error("math range error" if error is OverflowError else "math domain error")
        return complex_(result)

    return function


for _name in "exp sqrt sin cos tan sinh cosh tanh asin acos asinh acosh".split():
    implements(getattr(cmath, _name))(_from_ufunc(getattr(np, _name), OverflowError))
for _name in "log10 atan atanh".split():
    implements(getattr(cmath, _name))(_from_ufunc(getattr(np, _name), ValueError))
_logarithm = _from_ufunc(np.log, ValueError)


@implements(cmath.log)
def log(z: Array, base: Array = None, /) -> Array:
    return _logarithm(z) if base is None else _logarithm(z) / _logarithm(base)


@implements(cmath.phase)
def phase(z: Array, /) -> float:
    x, y = _floats(z)
    return math.atan2(y, x)


@implements(cmath.polar)
def polar(z: Array, /) -> tuple[float, float]:
    return abs(complex_(z)), phase(z)


@implements(cmath.rect)
def rect(r: Array, phi: Array, /) -> Array:
    return complex_(r * math.cos(phi), r * math.sin(phi))


@implements(cmath.isclose)
def isclose(a: Array, b: Array, *, rel_tol: Array = 1e-9, abs_tol: Array = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    gap = abs(a - b)
    return bool(a == b or (gap < math.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


implements(cmath.isnan)(lambda z, /: bool(np.isnan(z)))
implements(cmath.isinf)(lambda z, /: bool(np.isinf(z)))
implements(cmath.isfinite)(lambda z, /: bool(np.isfinite(z)))
takes_complex(*[f for name, f in vars(cmath).items() if callable(f) and name[0] != "_"])

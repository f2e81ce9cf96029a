"""Functions of each element that are not in the elementwise table."""

from __future__ import annotations

import builtins
import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import as_floats, as_operand, asarray, into, is_single, tied_at_zero
from withgrad.missing import note_skipped
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import implements, load_library, method
from withgrad.ops.routines import LIGHT, gives_way_to


@functools.cache
def special_function(name: str) -> Any:
    """One of SciPy's special functions, which are slow to import and so wait until needed."""
    module = importlib.import_module("scipy.special")
    load_library()
    return getattr(module, name)


@implements(np.i0)
@gives_way_to(np.i0, LIGHT)
def i0(x: ArrayLike) -> Array:
    return special_function("i0")(as_floats(x))


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    out: Array | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Array:
    a = asarray(a)
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("`min` and `max` cannot be passed with `a_min` and `a_max`")
    low, high = a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":  # a Python int beyond the dtype's range is no bound at all
        limits = np.iinfo(a.dtype)
        low = builtins.max(low, limits.min) if isinstance(low, int) else low
        high = builtins.min(high, limits.max) if isinstance(high, int) and a.itemsize < 8 else high
    a = a.copy() if low is None else np.maximum(a, as_operand(low))
    return into(out, a if high is None else np.minimum(a, as_operand(high)), broadcasts=True)


@method("clip")
def clip_method(
    a: Array, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Array | None = None
) -> Array:
    return clip(a, min, max, out)


@implements(np.round, np.around)
@method("round")
def round_(a: ArrayLike, decimals: int = 0, out: Array | None = None) -> Array:
    a = asarray(a)
    scale = 10.0 ** abs(int(decimals))
    if a.dtype.kind == "b":
        raise Refusal("withgrad does not round booleans in `a`", "convert them to floats")
    if a.dtype.kind != "f":
        return into(
            out, a.copy() if decimals >= 0 else asarray(np.rint(a / scale) * scale, a.dtype)
        )
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return into(out, tied_at_zero(rounded, a, decimals))


@implements(np.fix)
def fix(x: ArrayLike) -> Array:
    return np.trunc(asarray(x))


@implements(np.divmod)
@gives_way_to(np.divmod, LIGHT)
def divmod_(x1: ArrayLike, x2: ArrayLike) -> tuple[Array, Array]:
    x1, x2 = as_operand(x1), as_operand(x2)
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@implements(np.modf)
def modf(x: ArrayLike) -> tuple[Array, Array]:
    x = as_floats(x)
    finite = elementwise.where(np.isinf(x), 0.0, x)
    return finite - np.trunc(finite), np.trunc(x)


@implements(np.ldexp)
def ldexp(x1: ArrayLike, x2: ArrayLike) -> Array:
    x1, x2 = as_floats(x1), asarray(x2)
    if x2.dtype.kind == "f":
        raise TypeError("ldexp needs integer exponents")
    # In two steps, because the power of two may be out of range where the result is not.
    return x1 * np.exp2(asarray(x2 // 2, x1.dtype)) * np.exp2(asarray(x2 - x2 // 2, x1.dtype))


@implements(np.sinc)
def sinc(x: ArrayLike) -> Array:
    angle = math.pi * as_floats(x)
    near_zero = abs(angle) < 0.1  # where the quotient's derivatives would cancel
    small, large = np.where(near_zero, angle, 0.0), np.where(near_zero, 1.0, angle)
    s = small * small
    series = 1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110))))
    return elementwise.where(near_zero, series, np.sin(large) / large)


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    x = asarray(x)
    if x.dtype.kind != "f":
        return x.copy() if copy else x
    for value in (nan, posinf, neginf):
        if not (value is None or is_single(value)):
            np.broadcast_to(value, x.shape)
    largest = np.finfo(x.dtype).max
    note_skipped(x != x)
    result = elementwise.where(x == np.inf, largest if posinf is None else posinf, x)
    result = elementwise.where(x == -np.inf, -largest if neginf is None else neginf, result)
    result = asarray(elementwise.where(x != x, nan, result), x.dtype)
    return result if copy or core.is_scalar(x) else into(x, result)[()]


# Comparing


@implements(np.isposinf)
def isposinf(x: ArrayLike) -> Array:
    return asarray(x) == np.inf


@implements(np.isneginf)
def isneginf(x: ArrayLike) -> Array:
    return asarray(x) == -np.inf


@implements(np.isclose)
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = as_operand(a), 1.0 * as_operand(b)
    finite = np.isfinite(b)
    gap = abs(elementwise.where(finite, a, 0.0) - b)
    close = (finite & (gap <= atol + rtol * abs(b))) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    a1, a2 = asarray(a1), asarray(a2)
    if a1.ndim != a2.ndim or a1.shape != a2.shape:
        return False
    return bool(np.all((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2))

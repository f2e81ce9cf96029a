"""The reductions and scans that pass over NaN."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.library.basics import Axes, asarray, where_mask
from withgrad.library.reductions import all_, any_, extreme, first_extreme, mean, sum_, var
from withgrad.library.scans import prod
from withgrad.missing import note_skipped
from withgrad.ops import elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import implements
from withgrad.ops.routines import LIGHT, gives_way_to


def _present(a: Array, where: ArrayLike | None = None) -> Array:
    """Where an array holds numbers."""
    if a.dtype.kind == "f":
        note_skipped(a != a)
    return a == a if where is None else (a == a) & where_mask(where, a)


def _without_nan(a: ArrayLike, replacement: float) -> Array:
    a = asarray(a)
    return elementwise.where(_present(a), a, replacement) if a.dtype.kind == "f" else a


@implements(np.nansum)
def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    return sum_(_without_nan(a, 0), axis, dtype, out, keepdims, initial, where)


@implements(np.nanprod)
def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    return prod(_without_nan(a, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@implements(np.nancumsum)
@gives_way_to(np.nancumsum, LIGHT)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return np.cumsum(_without_nan(a, 0), axis, dtype)


@implements(np.nancumprod)
@gives_way_to(np.nancumprod, LIGHT)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return np.cumprod(_without_nan(a, 1), axis, dtype)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    a = asarray(a)
    return mean(a, axis, dtype, keepdims=keepdims, where=_present(a))


@implements(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Array:
    a = asarray(a)
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=_present(a))
    if a.dtype.kind != "f":
        return variance
    return elementwise.where(sum_(a == a, axis, keepdims=keepdims) > ddof, variance, np.nan)


@implements(np.nanstd)
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    return np.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _extreme_number(a: Any, axis: Any, keepdims: bool, largest: bool) -> Array:
    a = asarray(a)
    numbers = _without_nan(a, -np.inf if largest else np.inf)
    best = extreme(numbers, axis, keepdims, None, None, largest)
    if a.dtype.kind != "f":
        return best
    return elementwise.where(any_(a == a, axis, keepdims=keepdims), best, np.nan)


@implements(np.nanmax)
def nanmax(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme_number(a, axis, keepdims, True)


@implements(np.nanmin)
def nanmin(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme_number(a, axis, keepdims, False)


def _first_extreme_number(a: ArrayLike, axis: Axes, keepdims: bool, largest: bool) -> Array:
    if any_(all_(np.isnan(asarray(a)), axis)):
        raise ValueError("All-NaN slice encountered")
    return first_extreme(_without_nan(a, -np.inf if largest else np.inf), axis, keepdims, largest)


@implements(np.nanargmax)
def nanargmax(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _first_extreme_number(a, axis, keepdims, True)


@implements(np.nanargmin)
def nanargmin(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _first_extreme_number(a, axis, keepdims, False)

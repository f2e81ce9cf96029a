"""Sums, extremes and moments over axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.library.basics import (
    along,
    as_axes,
    as_floats,
    asarray,
    into,
    keep_dims,
    merged_last,
    size_of,
    with_axis,
)
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import implements, method


@implements(np.sum)
@method("sum")
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    a = asarray(a, dtype)
    if where is not None:
        a = np.where(where, a, False)
    axes = as_axes(axis, a.ndim)
    total = core.sum_over(a, axes=axes)
    if initial is not None:
        total = total + asarray(initial, total.dtype)
    if dtype is not None:
        total = asarray(total, dtype)
    return into(out, keep_dims(total, a, axes, keepdims))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(asarray(a) != 0, axis, keepdims=keepdims)


@implements(np.any)
@method("any")
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Array:
    return sum_(asarray(a) != 0, axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
@method("all")
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = None) -> Array:
    return sum_(asarray(a) == 0, axis, keepdims=keepdims, where=where) == 0


@implements(np.trace)
@method("trace")
def trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return sum_(np.diagonal(a, offset, axis1, axis2), -1, dtype)


# Extremes


def _extreme(a: Any, axis: Any, keepdims: bool, initial: Any, where: Any, largest: bool) -> Array:
    a = asarray(a)
    axes = as_axes(axis, a.ndim)
    if initial is not None:
        initial = asarray(initial, a.dtype)
        rows = merged_last(a if where is None else np.where(where, a, initial), axes)
        rows = np.concatenate([rows, np.full((*rows.shape[:-1], 1), initial)], -1)
        return keep_dims(_extreme(rows, -1, False, None, None, largest), a, axes, keepdims)
    if where is not None:
        raise ValueError("to use a where mask with max or min, one has to specify 'initial'")
    best = core.extreme(a, axes=axes, largest=largest)
    if a.dtype.kind == "f":  # ties share the derivative equally
        winners = elementwise.stop(a) == keep_dims(best, a, axes, True)
        total = core.sum_over(elementwise.where(winners, a, 0.0), axes=axes)
        count = core.sum_over(core.cast(winners, dtype=a.dtype), axes=axes)
        mean = total / np.maximum(count, 1)
        if not core.known(count) or np.any(count > 1):  # a kink of no slope, so the tie is seen
            is_shared = (count > 1) & np.isfinite(best)
            mean = mean + abs(elementwise.where(is_shared, mean - elementwise.stop(mean), 1.0))
        best = elementwise.graft(best, mean)
    return keep_dims(best, a, axes, keepdims)


@implements(np.max, np.amax)
@method("max")
def max_(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    return into(out, _extreme(a, axis, keepdims, initial, where, True))


@implements(np.min, np.amin)
@method("min")
def min_(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Array:
    return into(out, _extreme(a, axis, keepdims, initial, where, False))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


def _first_extreme(a: Any, axis: Any, keepdims: bool, largest: bool) -> Array:
    values, k = with_axis(a, axis)
    best = keep_dims(core.extreme(values, axes=(k,), largest=largest), values, (k,), True)
    positions = along(core.arange(values.shape[k]), k, values.ndim)
    winners = elementwise.where(
        (elementwise.stop(values) == best) | (values != values), positions, values.shape[k]
    )
    first = core.extreme(winners, axes=(k,), largest=False)
    return keep_dims(first, asarray(a), as_axes(axis, np.ndim(a)), True) if keepdims else first


@implements(np.argmax)
@method("argmax")
def argmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(a, axis, keepdims, True)


@implements(np.argmin)
@method("argmin")
def argmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _first_extreme(a, axis, keepdims, False)


# Moments


def _count(a: Array, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is None:
        return size_of(tuple([a.shape[k] for k in as_axes(axis, a.ndim)]))
    return sum_(np.broadcast_to(where, a.shape), axis, a.dtype, keepdims=keepdims)


@implements(np.mean)
@method("mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = None,
) -> Array:
    a = as_floats(a, dtype)
    result = sum_(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)
    return into(out, result if dtype is None else asarray(result, dtype))


@implements(np.var)
@method("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = None,
    correction: Any = None,
) -> Array:
    a, ddof = as_floats(a, dtype), ddof if correction is None else correction
    deviations = a - mean(a, axis, keepdims=axis is not None, where=where)
    squares = sum_(np.square(deviations), axis, keepdims=keepdims, where=where)
    freedom = _count(a, axis, keepdims, where) - ddof
    return into(out, squares / (max(freedom, 0) if where is None else np.maximum(freedom, 0)))


@implements(np.std)
@method("std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Array:
    return into(out, np.sqrt(var(a, axis, dtype, None, *args, **options)))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = asarray(a)
    if weights is None:
        result, total = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, None)
    else:
        weights = as_floats(weights)
        if weights.ndim != a.ndim:
            if axis is None or weights.ndim != 1:
                raise TypeError("weights must have the shape of a, or be 1-D along a given axis")
            (k,) = as_axes(axis, a.ndim)
            if len(weights) != a.shape[k]:
                raise ValueError("Length of weights not compatible with specified axis.")
            weights = np.broadcast_to(along(weights, k, a.ndim), a.shape)
        elif weights.shape != a.shape:
            raise TypeError("weights must have the shape of a, or be 1-D along a given axis")
        total = sum_(weights, axis, keepdims=keepdims)
        if any_(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = sum_(a * weights, axis, keepdims=keepdims) / total
    return (result, np.full_like(result, total)[()]) if returned else result


def _variables_in_rows(m: Any, rowvar: bool) -> Array:
    m = asarray(m, float)
    if m.ndim > 2:
        raise ValueError("the data have more than 2 dimensions")
    return np.atleast_2d(m if rowvar else m.T)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Array:
    data = _variables_in_rows(m, rowvar)
    if y is not None:
        data = np.concatenate([data, _variables_in_rows(y, rowvar)])
    ddof = (0 if bias else 1) if ddof is None else ddof
    weights = np.ones(data.shape[1])
    for factor in (fweights, aweights):
        if factor is not None:
            if any_(asarray(factor) < 0):
                raise ValueError("weights cannot be negative")
            weights = weights * np.reshape(factor, weights.shape)
    total = sum_(weights)
    centred = data - (data @ weights / total)[:, None]
    freedom = total - (ddof if aweights is None else ddof * sum_(weights * aweights) / total)
    matrix = (centred * weights) @ centred.T / np.maximum(freedom, 0.0)
    return np.squeeze(matrix) if core.known(len(data)) else matrix


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / scale[:, None] / scale
    return elementwise.graft(np.clip(correlation, -1, 1), correlation)


# Skipping NaN


def _without_nan(a: Any, replacement: Any) -> Array:
    a = asarray(a)
    return elementwise.where(a != a, replacement, a) if a.dtype.kind == "f" else a


@implements(np.nansum)
def nansum(a: Any, *args: Any, **options: Any) -> Array:
    return sum_(_without_nan(a, 0), *args, **options)


@implements(np.nanprod)
def nanprod(a: Any, *args: Any, **options: Any) -> Array:
    return np.prod(_without_nan(a, 1), *args, **options)


@implements(np.nancumsum)
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return np.cumsum(_without_nan(a, 0), axis, dtype)


@implements(np.nancumprod)
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return np.cumprod(_without_nan(a, 1), axis, dtype)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    a = asarray(a)
    return mean(a, axis, dtype, keepdims=keepdims, where=a == a)


@implements(np.nanvar)
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Array:
    a = asarray(a)
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=a == a)
    return elementwise.where(sum_(a == a, axis, keepdims=keepdims) > ddof, variance, np.nan)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
    return np.sqrt(nanvar(a, axis, dtype, **options))


def _extreme_number(a: Any, axis: Any, keepdims: bool, largest: bool) -> Array:
    a = asarray(a)
    numbers = _without_nan(a, -np.inf if largest else np.inf)
    best = _extreme(numbers, axis, keepdims, None, None, largest)
    if a.dtype.kind != "f":
        return best
    return elementwise.where(any_(a == a, axis, keepdims=keepdims), best, np.nan)


@implements(np.nanmax)
def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _extreme_number(a, axis, keepdims, True)


@implements(np.nanmin)
def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _extreme_number(a, axis, keepdims, False)


def _first_extreme_number(a: Any, axis: Any, keepdims: bool, largest: bool) -> Array:
    if any_(all_(np.isnan(asarray(a)), axis)):
        raise ValueError("All-NaN slice encountered")
    return _first_extreme(_without_nan(a, -np.inf if largest else np.inf), axis, keepdims, largest)


@implements(np.nanargmax)
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _first_extreme_number(a, axis, keepdims, True)


@implements(np.nanargmin)
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _first_extreme_number(a, axis, keepdims, False)

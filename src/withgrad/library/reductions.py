"""Sums, extremes and moments over axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    along,
    as_axes,
    as_floats,
    as_initial,
    asarray,
    for_output,
    into,
    is_single,
    keep_dims,
    merged_last,
    reduced_axes,
    size_of,
    where_mask,
    with_axis,
)
from withgrad.library.witnesses import beside_its_rivals
from withgrad.ops import core, elementwise, probes
from withgrad.ops.core import Array
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import HEAVY, LIGHT, gives_way_to


@implements(np.sum)
@method("sum")
def sum_(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    a = for_output(a, out) if dtype is None else asarray(a, dtype)
    if where is not None:
        a = np.where(where_mask(where, a), a, False)
    axes = reduced_axes(axis, a.ndim)
    total = core.sum_over(a, axes=axes)
    if initial is not None:
        total = total + as_initial(initial, total.dtype)
    if dtype is not None:
        total = asarray(total, dtype)
    return into(out, keep_dims(total, a, axes, keepdims))


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return sum_(asarray(a) != 0, axis, keepdims=keepdims)


@implements(np.any)
@method("any")
def any_(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Array:
    return sum_(asarray(a) != 0, axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
@method("all")
def all_(
    a: ArrayLike, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Array:
    return sum_(asarray(a) == 0, axis, keepdims=keepdims, where=where) == 0


@implements(np.trace)
@method("trace")
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    return sum_(np.diagonal(a, offset, axis1, axis2), -1, dtype)


# Extremes


def extreme(a: Any, axis: Any, keepdims: bool, initial: Any, where: Any, largest: bool) -> Array:
    a = asarray(a)
    axes = reduced_axes(axis, a.ndim)
    if initial is not None:
        initial = as_initial(initial, a.dtype)
        rows = merged_last(a if where is None else np.where(where_mask(where, a), a, initial), axes)
        rows = np.concatenate([rows, np.full((*rows.shape[:-1], 1), initial)], -1)
        return keep_dims(extreme(rows, -1, False, None, None, largest), a, axes, keepdims)
    if where is not None and where is not True:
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
    return into(out, extreme(for_output(a, out), axis, keepdims, initial, where, True))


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
    return into(out, extreme(for_output(a, out), axis, keepdims, initial, where, False))


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


def first_extreme(a: ArrayLike, axis: Axes, keepdims: bool, largest: bool) -> Array:
    values, k = with_axis(a, axis)
    best = keep_dims(core.extreme(values, axes=(k,), largest=largest), values, (k,), True)
    positions = along(core.arange(values.shape[k]), k, values.ndim)
    winners = elementwise.where(
        (elementwise.stop(values) == best) | (values != values), positions, values.shape[k]
    )
    first = beside_its_rivals(core.extreme(winners, axes=(k,), largest=False), values, k)
    probes.chose(first, values)
    return keep_dims(first, asarray(a), reduced_axes(axis, np.ndim(a)), True) if keepdims else first


def _has_long_rows(a: Array, axis: Axes = None, **options: Any) -> bool:
    return axis is None or (axis in (-1, np.ndim(a) - 1) and np.shape(a)[-1] >= HEAVY)


@implements(np.argmax)
@method("argmax")
@gives_way_to(np.argmax, LIGHT, _has_long_rows)
def argmax(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return first_extreme(a, axis, keepdims, True)


@implements(np.argmin)
@method("argmin")
@gives_way_to(np.argmin, LIGHT, _has_long_rows)
def argmin(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return first_extreme(a, axis, keepdims, False)


# Moments


def _count(a: Array, axis: Axes, keepdims: bool, where: Any) -> Any:
    if where is None:
        return size_of(tuple([a.shape[k] for k in as_axes(axis, a.ndim)]))
    return sum_(np.broadcast_to(where, a.shape), axis, a.dtype, keepdims=keepdims)


def _in_floats(a: ArrayLike, dtype: DTypeLike | None) -> Array:
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise Refusal("withgrad's means and variances take only a float `dtype`", "leave it out")
    return as_floats(a, dtype)


def _into_alike(out: Array | None, result: Array) -> Array:
    """NumPy keeps a moment's unfinished total in `out`, where it may round or overflow."""
    if out is not None and out.dtype != result.dtype:
        raise Refusal(
            "withgrad's means and variances need an `out` of the result's own dtype",
            "assign to out[...]",
        )
    return into(out, result)


@implements(np.mean)
@method("mean")
def mean(
    a: Any,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: Any = None,
) -> Array:
    a = _in_floats(a, dtype)
    total = sum_(a, axis, keepdims=keepdims, where=where)
    return _into_alike(out, total / _count(a, axis, keepdims, where))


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
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    if not (is_single(ddof) and (correction is None or is_single(correction))):
        raise Refusal("withgrad's variances take one number as `ddof`", "divide the result")
    a, ddof = asarray(a), float(ddof if correction is None else correction)
    # As in NumPy, `dtype` is that of the two sums: the deviations keep the data's own digits.
    deviations = a - mean(a, axis, dtype, keepdims=axis is not None, where=where)
    squares = sum_(np.square(deviations), axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(_in_floats(a, dtype), axis, keepdims, where) - ddof
    freedom = max(freedom, 0) if where is None else np.maximum(freedom, 0)
    return _into_alike(out, squares / freedom)


@implements(np.std)
@method("std")
def std(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    correction: float | None = None,
) -> Array:
    variance = var(a, axis, dtype, None, ddof, keepdims, where=where, correction=correction)
    return _into_alike(out, np.sqrt(variance))


_WEIGHTS = "withgrad's average takes `weights` of the data's shape, or 1-D along a given axis"


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = asarray(a)
    if weights is None:
        result, total = mean(a, axis, keepdims=keepdims), _count(a, axis, keepdims, None)
        if result.size == 0:
            raise ZeroDivisionError("division by zero")
    else:
        weights, least = asarray(weights), a.dtype if a.dtype.kind == "f" else np.float64
        weights = asarray(weights, np.promote_types(weights.dtype, least))
        if weights.ndim != a.ndim:
            if axis is None or weights.ndim != 1:
                raise Refusal(_WEIGHTS, "use np.broadcast_to")
            (k,) = as_axes(axis, a.ndim)
            if len(weights) != a.shape[k]:
                raise ValueError("Length of weights not compatible with specified axis.")
            weights = along(weights, k, a.ndim)[(None,) * k]
        elif weights.shape != a.shape:
            raise Refusal(_WEIGHTS, "use np.broadcast_to")
        total = sum_(weights, axis, keepdims=keepdims)
        if any_(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = sum_(a * weights, axis, keepdims=keepdims) / total
    return (result, np.full_like(result, total)[()]) if returned else result


def _variables_in_rows(m: ArrayLike, rowvar: bool) -> Array:
    m = asarray(m, float)
    if m.ndim > 2:
        raise ValueError("the data have more than 2 dimensions")
    return np.atleast_2d(m if rowvar else m.T)


def _is_wide(m: Array, *args: Any, **options: Any) -> bool:
    return np.ndim(m) == 2 and min(np.shape(m)) >= 64  # so that BLAS gains from the symmetry


@implements(np.cov)
@gives_way_to(np.cov, LIGHT, _is_wide)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
) -> Array:
    data = _variables_in_rows(m, rowvar)
    if len(data) == 0:
        raise Refusal("withgrad's cov needs at least one variable in `m`")
    if y is not None:  # as in NumPy, a single row of `y` is one variable whatever `rowvar` says
        others = _variables_in_rows(y, True)
        data = np.concatenate([data, others if rowvar or len(others) == 1 else others.T])
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if fweights is not None and any_(asarray(fweights) % 1 != 0):
        raise TypeError("fweights must be integer")
    ddof = (0 if bias else 1) if ddof is None else ddof
    weights = np.ones(data.shape[1])
    for factor in (fweights, aweights):
        if factor is not None:
            if any_(asarray(factor) < 0):
                raise ValueError("weights cannot be negative")
            if np.shape(factor) != weights.shape:
                raise RuntimeError("incompatible numbers of samples and weights")
            weights = weights * asarray(factor)
    total = sum_(weights)
    if (fweights is not None or aweights is not None) and total == 0:
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    centred = data - (data @ weights / total)[:, None]
    freedom = total - (ddof if aweights is None else ddof * sum_(weights * aweights) / total)
    matrix = (centred * weights) @ centred.T / np.maximum(freedom, 0.0)
    if not core.known(len(data)) and len(data) == 1:
        raise Refusal("withgrad's cov cannot know that `m` has one variable", "pass it as a vector")
    return np.squeeze(matrix) if core.known(len(data)) else matrix


@implements(np.corrcoef)
def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / scale[:, None] / scale
    return elementwise.graft(np.clip(correlation, -1, 1), correlation)

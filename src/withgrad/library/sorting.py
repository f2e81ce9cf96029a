"""Sorting, and the statistics of sorted data. Each value's derivative follows it to its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    as_axes,
    as_axis,
    as_floats,
    as_operand,
    asarray,
    keep_dims,
    merged_last,
    size_of,
    with_axis,
)
from withgrad.missing import note_skipped
from withgrad.ops import core, elementwise, hints
from withgrad.ops.core import Array
from withgrad.ops.primitive import Primitive
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import HEAVY, gives_way_to

_SHORT_RUN = 32  # of sorted elements, of which a merge sort makes little


def precedes(x: Array, y: Array) -> Array:
    """Whether `x` sorts strictly before `y`; NaN comes last."""
    return (x < y) | ((y != y) & (x == x))


def _merge_sort(keys: Array, order: Array) -> None:
    length, width = len(keys), 1
    runs = np.empty(length, np.intp)
    while width < length:
        runs[:] = order
        for start in range(0, length, 2 * width):
            middle, stop = min(start + width, length), min(start + 2 * width, length)
            i, j = start, middle
            for k in range(start, stop):
                if i == middle or (j < stop and precedes(keys[runs[j]], keys[runs[i]])):
                    order[k] = runs[j]
                    j += 1
                else:
                    order[k] = runs[i]
                    i += 1
        width *= 2


def _stable_order_kernel(a: Array) -> Array:
    rows = core.reshape(a, shape=(size_of(a.shape[:-1]), a.shape[-1]))
    order = np.full(rows.shape, core.arange(a.shape[-1]))
    for i in range(len(rows)):
        _merge_sort(rows[i], order[i])
    return core.reshape(order, shape=a.shape)


def _positions_like(a: Array, *others: Array, **options: Any) -> Array:
    return np.empty(a.shape, np.intp)


def _order_by_numpy(a: np.ndarray, axis: int = -1) -> np.ndarray:
    """The stable order. NumPy's unstable sort is several times as quick, and ties can be mended."""
    rows = a.swapaxes(axis, -1)
    length, descents = rows.shape[-1], np.count_nonzero(rows[..., 1:] < rows[..., :-1])
    has_long_runs = _SHORT_RUN * min(descents, a.size - descents) < a.size
    if has_long_runs or not _SHORT_RUN < length < 2**31 or a.size < HEAVY or a.itemsize <= 2:
        return np.argsort(a, axis, "stable")
    order, ordered = np.argsort(rows), np.sort(rows)
    is_new = precedes(ordered[..., :-1], ordered[..., 1:])
    if not is_new.all():  # sort the positions again, each behind the rank of its value
        order[..., 1:] |= np.cumsum(is_new, -1) << 32
        order.sort()
        order &= 2**32 - 1
    return order.swapaxes(axis, -1)


def _sort_into(a: Any, axis: Any = -1, *args: Any, out: np.ndarray, **options: Any) -> np.ndarray:
    out.reshape(np.shape(a))[...] = a
    out.sort(0 if axis is None else axis, *args, **options)
    return out


def _partition_into(a: Any, kth: Any, axis: Any = -1, *, out: np.ndarray) -> np.ndarray:
    out.reshape(np.shape(a))[...] = a
    out.partition(kth, 0 if axis is None else axis)
    return out


_stable_order = Primitive(_order_by_numpy, kernel=_stable_order_kernel)
_large_stable_order = Primitive(_order_by_numpy, result=_positions_like, can_fail=False)
# The other algorithms order ties in their own way, so only NumPy itself can give their answer.
_numpy_order = Primitive(np.argsort, result=_positions_like)
_partition_order = Primitive(np.argpartition, result=_positions_like)
_partition_values = Primitive(np.partition, result=lambda a, kth, axis: np.empty_like(a))


def _check_kind(kind: str | None, stable: bool | None) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise Refusal(f"withgrad does not sort with kind={kind!r}", "leave it out")
    if kind is not None and stable is not None:
        raise ValueError("`kind` and `stable` can't be provided at the same time")


@implements(np.argsort)
@method("argsort")
def argsort(
    a: ArrayLike, axis: Axes = -1, kind: str | None = None, *, stable: bool | None = None
) -> Array:
    a, axis = with_axis(a, axis)
    _check_kind(kind, stable)
    if stable or kind in ("stable", "mergesort"):
        if hints.is_large(a.size >= HEAVY):
            return _large_stable_order(a, axis=axis)
        return np.swapaxes(_stable_order(np.swapaxes(a, axis, -1)), axis, -1)
    return _numpy_order(a, axis=axis, kind=kind)


@implements(np.sort)
@gives_way_to(_sort_into, takes_out=True)
def sort(
    a: ArrayLike, axis: Axes = -1, kind: str | None = None, *, stable: bool | None = None
) -> Array:
    _check_kind(kind, stable)
    a, axis = with_axis(a, axis if axis is None else as_axis(axis, np.ndim(a)))
    return np.take_along_axis(a, argsort(a, axis, "stable"), axis)


@method("sort")
def sort_in_place(
    a: Array, axis: int = -1, kind: str | None = None, *, stable: bool | None = None
) -> None:
    a[...] = sort(a, as_axis(axis, a.ndim), kind, stable=stable)


@implements(np.lexsort)
def lexsort(keys: Any) -> Array:
    if np.ndim(keys[0]) == 0:
        raise Refusal("withgrad's lexsort takes arrays as `keys`", "wrap a single key in a tuple")
    order = argsort(keys[0], stable=True)
    for key in keys[1:]:
        if np.shape(key) != order.shape:
            raise ValueError("all keys need to be the same shape")
        refinement = argsort(np.take_along_axis(asarray(key), order, -1), stable=True)
        order = np.take_along_axis(order, refinement, -1)
    return order


@implements(np.argpartition)
@method("argpartition")
def argpartition(a: ArrayLike, kth: int, axis: Axes = -1) -> Array:
    a, axis = with_axis(a, axis)
    return _partition_order(a, asarray(kth), axis=axis)


@implements(np.partition)
@gives_way_to(_partition_into, least=1, takes_out=True)
def partition(a: ArrayLike, kth: int, axis: Axes = -1) -> Array:
    a, axis = with_axis(a, axis if axis is None else as_axis(axis, np.ndim(a)))
    # NumPy's argpartition may arrange the values otherwise, so they are matched by rank.
    values, sources = _partition_values(a, asarray(kth), axis=axis), np.empty(a.shape, np.intp)
    np.put_along_axis(sources, argsort(values, axis, "stable"), argsort(a, axis, "stable"), axis)
    return np.take_along_axis(a, sources, axis)


@method("partition")
def partition_in_place(a: Array, kth: int, axis: int = -1) -> None:
    a[...] = partition(a, kth, as_axis(axis, a.ndim))


# Order statistics


class _SortedRows:
    """The data along some axes, in order. `last` is the final position that counts in each row."""

    def __init__(self, a: Array, axes: tuple[int, ...], skip_nan: bool) -> None:
        rows = sort(merged_last(a, axes))
        if skip_nan and a.dtype.kind == "f":
            note_skipped(a != a)
        numbers = np.sum(rows == rows, -1, keepdims=True)
        self.rows = rows
        self.undefined = (numbers == 0) if skip_nan else (numbers < max(rows.shape[-1], 1))
        self.last = np.maximum(numbers - 1, 0)

    def at(self, positions: Array) -> Array:
        if self.rows.shape[-1] == 0:
            values = np.zeros(positions.shape, self.rows.dtype)
        else:
            values = np.take_along_axis(self.rows, positions, -1)
        return np.where(self.undefined, np.nan, values) if values.dtype.kind == "f" else values


def _median(a: ArrayLike, axis: Axes, keepdims: bool, skip_nan: bool) -> Array:
    a = as_floats(a)
    axes = as_axes(axis, a.ndim)
    data = _SortedRows(a, axes, skip_nan)
    middle = data.at((data.last + core.arange(2)) // 2)
    return keep_dims(np.mean(middle, -1), a, axes, keepdims)


@implements(np.median)
def median(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _median(a, axis, keepdims, False)


@implements(np.nanmedian)
def nanmedian(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _median(a, axis, keepdims, True)


_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _quantile(
    a: ArrayLike, q: ArrayLike, axis: Axes, method: str, keepdims: bool, skip_nan: bool
) -> Array:
    a, q = asarray(a), as_operand(q)
    if a.dtype.kind == "b" or a.size == 0:
        raise Refusal("withgrad's quantiles need at least one number in `a`, and no booleans")
    if core.dtype_of(q).kind != "f" and method == "linear":
        method = "lower"  # 0 and 1 pick an element, in its own dtype
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    axes = as_axes(axis, a.ndim)
    data = _SortedRows(a, axes, skip_nan)
    place = data.last * asarray(np.ravel(q), float)
    if method in _ROUNDINGS:
        values = data.at(asarray(_ROUNDINGS[method](place), np.intp))
    elif method in ("linear", "midpoint"):
        below = asarray(np.floor(place), np.intp)
        low, high = data.at(below), data.at(np.minimum(below + 1, data.last))
        share = place - below if method == "linear" else 0.5 * (place > below)
        gap = high - low
        values = elementwise.where(share < 0.5, low + gap * share, high - gap * (1 - share))
        values = asarray(values, np.result_type(a, q, 1.0))
    else:
        raise Refusal(f"withgrad's quantiles do not take method={method!r}", 'use "linear"')
    kept = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    return np.reshape(np.moveaxis(values, -1, 0), (*np.shape(q), *kept))[()]


def _quantile_function(skip_nan: bool, in_percent: bool) -> Callable[..., Array]:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        share = as_operand(q) / 100 if in_percent else q
        return _quantile(a, share, axis, method, keepdims, skip_nan)

    return quantile


implements(np.quantile)(_quantile_function(False, False))
implements(np.nanquantile)(_quantile_function(True, False))
implements(np.percentile)(_quantile_function(False, True))
implements(np.nanpercentile)(_quantile_function(True, True))

"""Looking values up in sorted data: bins, tables and sets."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import as_indices, asarray, is_single
from withgrad.library.sorting import precedes
from withgrad.library.witnesses import between_its_entries
from withgrad.ops import core, elementwise, hints
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import LIGHT, gives_way_to

_BLOCK = 256


def _goes_before(entry: Array, value: Array, side: str) -> Array:
    return precedes(entry, value) if side == "left" else ~precedes(value, entry)


def _bisect(table: Array, value: Array, side: str) -> Any:
    low, high = 0, len(table)
    while low < high:
        middle = (low + high) // 2
        if _goes_before(table[middle], value, side):
            low = middle + 1
        else:
            high = middle
    return low


def _bisect_together(table: Array, values: Array, side: str) -> Array:
    """In step, with no branch to mispredict, and only between the places of their extremes."""
    least, most = np.min(values), np.max(values)
    first = _bisect(table, least, side) if least == least else 0
    places, count = np.full(len(values), first), _bisect(table, most, side) - first
    while count > 0:
        half = (count + 1) // 2
        for i in range(len(values)):
            places[i] += half * _goes_before(table[places[i] + (half - 1)], values[i], side)
        count -= half
    return places


def _search_kernel(table: Array, values: Array, side: str) -> Array:
    if values.ndim == 0:
        return np.intp(_bisect(table, values, side))
    flat = core.ravel(values)
    places = np.empty(len(flat), np.intp)
    blocks = 0
    if hints.is_large(len(flat) >= 4 * _BLOCK):
        blocks = len(flat) // _BLOCK
        rows, found = [x[: blocks * _BLOCK].reshape(blocks, _BLOCK) for x in (flat, places)]
        for k in range(blocks):
            found[k] = _bisect_together(table, rows[k], side)
    for i in range(blocks * _BLOCK, len(flat)):
        places[i] = _bisect(table, flat[i], side)
    return core.reshape(places, shape=values.shape)


@primitive(kernel=_search_kernel)
def _search(table: Array, values: Array, side: Any) -> Array:
    return np.searchsorted(table, values, side)


def places_in(table: Array, values: ArrayLike, side: str) -> Array:
    """For functions that answer for their own derivative at an entry."""
    return _search(table, asarray(values), side=side)


@implements(np.searchsorted)
@method("searchsorted")
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
) -> Array:
    a = asarray(a)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a 1-D array, and side 'left' or 'right'")
    table, values = a if sorter is None else a[sorter], asarray(v)
    return between_its_entries(places_in(table, values, side), table, values)


@implements(np.digitize)
def digitize(x: ArrayLike, bins: Any, right: bool = False) -> Array:
    bins, side = asarray(bins), "left" if right else "right"
    if np.any(bins != bins):
        raise Refusal("withgrad's digitize takes no NaN in `bins`")
    if np.all(bins[1:] >= bins[:-1]):
        return searchsorted(bins, x, side)
    if not np.all(bins[1:] <= bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(bins) - searchsorted(bins[::-1], x, side)


@implements(np.interp)
@gives_way_to(np.interp, when=lambda x, *args, **options: np.size(x) >= LIGHT)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Array:
    x, xp, fp = asarray(x, float), asarray(xp, float), asarray(fp, float)
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) == 0:
        raise ValueError("xp and fp must be 1-D, of the same length, and not empty")
    if not all([x is None or is_single(x) for x in (left, right, period)]):
        raise Refusal("withgrad's interp takes one number each as `left`, `right` and `period`")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period = abs(period)
        order = np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x % period, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    above = np.minimum(np.maximum(places_in(xp, x, "right"), 1), len(xp) - 1)
    below = np.maximum(above - 1, 0)
    x0, x1, f0, f1 = xp[below], xp[above], fp[below], fp[above]
    slope = (f1 - f0) / elementwise.where(x1 == x0, 1.0, x1 - x0)
    value = slope * (x - x0) + f0
    # Past an infinity NumPy tries from the other end, and then takes a knot's own value.
    value = elementwise.where((x == x1) | (value != value), slope * (x - x1) + f1, value)
    on_knot = elementwise.where(x == x1, f1, elementwise.where((x == x0) | (f0 == f1), f0, value))
    value = elementwise.where(value == value, value, on_knot)
    value = elementwise.where(x < xp[0], fp[0] if left is None else left, value)
    value = elementwise.where(x > xp[-1], fp[-1] if right is None else right, value)
    return elementwise.where((x != x) & (len(xp) > 1), x, value)


# Counting


@implements(np.bincount)
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    x = as_indices(x)
    if x.dtype.kind == "f":
        raise TypeError("bincount needs integers")
    x = asarray(x, np.intp)
    if x.ndim != 1 or minlength < 0 or np.any(x < 0):
        raise ValueError("bincount needs a 1-D array with no negative elements")
    if weights is not None and np.shape(weights) != x.shape:
        raise ValueError("The weights and list don't have the same length.")
    length = max(int(np.max(x)) + 1, minlength) if len(x) > 0 else minlength
    totals = np.zeros(length, np.intp if weights is None else float)
    core.add_at(totals, x, 1 if weights is None else asarray(weights, float))
    return totals


def _bin_edges(a: Array, bins: Any, limits: Any) -> Array:
    if isinstance(bins, str):
        raise Refusal("withgrad's histogram takes no rule for `bins`", "give their number or edges")
    if not is_single(bins):
        edges = np.array(bins)
        if edges.size == 0:
            raise Refusal("withgrad's histogram needs at least one edge in `bins`")
        if edges.ndim != 1 or np.any(edges[1:] < edges[:-1]):
            raise ValueError("`bins` must increase monotonically, when an array")
        return edges
    if limits is not None:
        low, high = limits
    elif len(a) == 0:
        low, high = asarray(0.0, np.result_type(a, 1.0)), asarray(1.0, np.result_type(a, 1.0))
    else:
        low, high = 1.0 * np.min(a), 1.0 * np.max(a)
    if bins < 1 or low > high or not np.isfinite(high - low):
        raise ValueError("a histogram needs at least one bin, and a finite, increasing range")
    margin = 0.5 if low == high else 0.0
    return np.linspace(low - margin, high + margin, bins + 1, dtype=np.result_type(a, 1.0))


@implements(np.histogram)
@gives_way_to(np.histogram, LIGHT)
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    a = np.ravel(a)
    edges = _bin_edges(a, bins, range)
    places = places_in(edges, a, "right") - (a == edges[-1])  # the last bin is closed
    weights = None if weights is None else np.ravel(weights)
    totals = np.zeros(len(edges) + 1, np.intp if weights is None else float)
    core.add_at(totals, places, 1 if weights is None else asarray(weights, float))
    counts = asarray(totals[1:-1], None if weights is None else weights.dtype)
    return counts / asarray(np.diff(edges), float) / np.sum(counts) if density else counts, edges


# Sets


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    flat = np.ravel(ar)
    order: Array = np.argsort(flat, stable=True) if return_index or return_inverse else None
    ordered = np.sort(flat) if order is None else flat[order]
    is_new = np.ones(len(flat), bool)
    is_new[1:] = precedes(ordered[:-1], ordered[1:])
    if not equal_nan:
        is_new |= np.isnan(ordered)
    results = [ordered[is_new]]
    if return_index:
        results.append(order[is_new])
    if return_inverse:
        inverse = np.empty(len(flat), np.intp)
        inverse[order] = np.cumsum(is_new) - 1
        results.append(np.reshape(inverse, np.shape(ar)))
    if return_counts:
        results.append(np.diff(np.flatnonzero(is_new), append=len(flat)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.isin)
@gives_way_to(np.isin, LIGHT)
def isin(
    element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False
) -> Array:
    element, table = asarray(element), np.sort(test_elements, None)
    if len(table) == 0:
        return np.full(element.shape, invert, bool)
    nearest = table[np.minimum(places_in(table, element, "left"), len(table) - 1)]
    return (nearest == element) != invert


@implements(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    return unique(np.append(ar1, ar2))


@implements(np.intersect1d)
def intersect1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    values = unique(ar1)
    return asarray(values[isin(values, ar2)], np.result_type(values, asarray(ar2)))


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    values = unique(ar1)
    return values[isin(values, ar2, invert=True)]

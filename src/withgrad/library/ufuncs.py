"""The keyword arguments and methods that every ufunc has."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.library.basics import (
    as_axes,
    as_axis,
    as_operand,
    asarray,
    at,
    into,
    keep_dims,
    merged_last,
)
from withgrad.library.scans import scan
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import method

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
_SCANS: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}


@method("__call__", np.ufunc)
def call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = None, dtype: Any = None
) -> Array:
    """A ufunc called with keyword arguments or an output."""
    target = args[ufunc.nin] if len(args) > ufunc.nin else out[0] if isinstance(out, tuple) else out
    operands = [as_operand(x) for x in args[: ufunc.nin]]
    if dtype is not None and np.dtype(dtype).kind != "b":
        if np.dtype(dtype).kind != "f" and any([core.dtype_of(x).kind == "f" for x in operands]):
            raise TypeError(f"cannot cast a ufunc's input from floats to {np.dtype(dtype)}")
        operands = [asarray(x, dtype) for x in operands]
    if where is None:
        return into(target, ufunc(*operands))
    # The skipped elements compute on ones, so that they raise no warnings.
    result = ufunc(*[x if core.is_scalar(x) else np.where(where, x, True) for x in operands])
    return into(target, elementwise.where(where, result, False if target is None else target))


def _in_own_dtype(ufunc: np.ufunc, array: Any) -> Array:
    """The array in the dtype that repeated use of the ufunc works in."""
    array = asarray(array)
    return asarray(array, ufunc.resolve_dtypes((array.dtype, array.dtype, None))[2])


@method("reduce", np.ufunc)
def reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, *, keepdims: bool = False, **options: Any
) -> Array:
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](array, axis, keepdims=keepdims, **options)
    if options:
        raise TypeError(f"withgrad's {ufunc.__name__}.reduce takes only axis and keepdims")
    array = _in_own_dtype(ufunc, array)
    axes = as_axes(axis, array.ndim)
    rows = np.moveaxis(merged_last(array, axes), -1, 0)
    if ufunc.identity is not None:
        result = np.full(rows.shape[1:], ufunc.identity, array.dtype)[()]
    elif len(rows) == 0:
        raise ValueError(f"zero-size array to {ufunc.__name__}.reduce, which has no identity")
    else:
        result, rows = core.cast(rows[0], dtype=array.dtype), rows[1:]
    for row in rows:
        result = ufunc(result, row)
    return keep_dims(result, array, axes, keepdims)


@method("accumulate", np.ufunc)
def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None) -> Array:
    if ufunc in _SCANS:
        return _SCANS[ufunc](array, axis, dtype)
    array = _in_own_dtype(ufunc, asarray(array, dtype))
    return scan(ufunc, array, as_axis(axis, array.ndim))


@method("reduceat", np.ufunc)
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Array:
    array, starts = asarray(array), asarray(indices)
    axis = as_axis(axis, array.ndim)
    if np.any((starts < 0) | (starts >= array.shape[axis])):
        raise IndexError(f"an index is out of bounds in {ufunc.__name__}.reduceat")
    stops = np.maximum(np.append(starts[1:], array.shape[axis]), starts + 1)
    parts = [reduce(ufunc, array[at(axis, slice(i, j))], axis) for i, j in zip(starts, stops)]
    return np.stack(parts, axis)


@method("outer", np.ufunc)
def outer(ufunc: np.ufunc, A: Any, B: Any) -> Array:
    A, B = asarray(A), asarray(B)
    return ufunc(A[(...,) + (None,) * B.ndim], B)


@method("at", np.ufunc)
def apply_at(ufunc: np.ufunc, a: Array, indices: Any, b: Any = None) -> None:
    if ufunc is np.add or ufunc is np.subtract:
        core.add_at(a, indices, as_operand(b) if ufunc is np.add else -asarray(b))
        return
    places = [grid[indices] for grid in np.indices(a.shape)]
    others = [] if b is None else [np.ravel(np.broadcast_to(b, np.shape(places[0])))]
    places = [np.ravel(place) for place in places]
    for i in range(len(places[0])):
        entry = tuple([place[i] for place in places])
        a[entry] = ufunc(a[entry], *[other[i] for other in others])

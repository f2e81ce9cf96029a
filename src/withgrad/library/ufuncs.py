"""The keyword arguments and methods that every ufunc has."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    as_axes,
    as_operand,
    asarray,
    at,
    for_output,
    into,
    keep_dims,
    merged_last,
    reduced_axes,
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


def _weak_type(number: float) -> type | np.dtype[np.bool_]:
    kind = core.dtype_of(number).kind
    return float if kind == "f" else np.dtype(bool) if kind == "b" else int


def loop_of(ufunc: np.ufunc, operands: list[Array], dtype: Any = None) -> tuple[Any, ...]:
    """The dtypes that a ufunc takes some operands to, and then that of its result."""
    given = tuple([x.dtype if core.is_numeric(x) else _weak_type(x) for x in operands])
    return ufunc.resolve_dtypes((*given, None), signature=(None,) * ufunc.nin + (dtype,))


@method("__call__", np.ufunc)
def call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = None, dtype: Any = None
) -> Array:
    """A ufunc called with keyword arguments or an output."""
    if len(args) > ufunc.nin + 1 or (len(args) > ufunc.nin and out is not None):
        raise TypeError(f"{ufunc.__name__} is given more than one output")
    target = args[ufunc.nin] if len(args) > ufunc.nin else out[0] if isinstance(out, tuple) else out
    operands = [as_operand(x) for x in args[: ufunc.nin]]
    if dtype is not None:
        loop = loop_of(ufunc, operands, dtype)
        operands = [asarray(x, wanted) for x, wanted in zip(operands, loop)]
    if where is None or where is True:
        return into(target, ufunc(*operands), broadcasts=True)
    where = asarray(where)
    # The skipped elements compute on ones, so that they raise no warnings.
    result = ufunc(*[x if core.is_scalar(x) else np.where(where, x, True) for x in operands])
    result = elementwise.where(where, result, False if target is None else target)
    return into(target, result, broadcasts=True)


def _in_own_dtype(ufunc: np.ufunc, array: ArrayLike) -> Array:
    """The array in the dtype that repeated use of the ufunc works in."""
    array = asarray(array)
    return asarray(array, ufunc.resolve_dtypes((array.dtype, array.dtype, None))[2])


@method("reduce", np.ufunc)
def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    if out is not None:
        array = for_output(array, out) if dtype is None else array
        return into(out, reduce(ufunc, array, axis, dtype, None, keepdims, initial, where))
    given = {"dtype": dtype, "initial": initial, "where": where}
    options = {name: given[name] for name in given if given[name] is not None}
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](array, axis, keepdims=keepdims, **options)
    for name in options:
        raise Refusal(f"withgrad's {ufunc.__name__}.reduce does not take `{name}`", "write a loop")
    array = _in_own_dtype(ufunc, array)
    axes = reduced_axes(axis, array.ndim)
    if len(axes) > 1 and ufunc.identity is None:
        raise Refusal(f"withgrad's {ufunc.__name__}.reduce takes one `axis`", "reduce each in turn")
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
def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None
) -> Array:
    (axis,) = as_axes(axis, np.ndim(array))
    if ufunc in _SCANS:
        return _SCANS[ufunc](array, axis, dtype)
    array = _in_own_dtype(ufunc, asarray(array, dtype))
    return scan(ufunc, array, axis)


@method("reduceat", np.ufunc)
def reduceat(ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: int = 0) -> Array:
    array, starts = asarray(array), asarray(indices)
    if starts.ndim != 1 or len(starts) == 0 or starts.dtype.kind not in "iu":
        raise Refusal("withgrad's reduceat takes a vector of one or more integers as `indices`")
    starts = asarray(starts, np.intp)
    (axis,) = as_axes(axis, array.ndim)
    if np.any((starts < 0) | (starts >= array.shape[axis])):
        raise IndexError(f"an index is out of bounds in {ufunc.__name__}.reduceat")
    stops = np.maximum(np.append(starts[1:], array.shape[axis]), starts + 1)
    parts = [reduce(ufunc, array[at(axis, slice(i, j))], axis) for i, j in zip(starts, stops)]
    return np.stack(parts, axis)


@method("outer", np.ufunc)
def outer(ufunc: np.ufunc, A: ArrayLike, B: ArrayLike) -> Array:
    A, B = asarray(A), asarray(B)
    return ufunc(A[(...,) + (None,) * B.ndim], B)


@method("at", np.ufunc)
def apply_at(ufunc: np.ufunc, a: Array, indices: Any, b: Any = None) -> None:
    if (b is None) != (ufunc.nin == 1):
        raise ValueError(f"{ufunc.__name__}.at is given the wrong number of operands")
    if ufunc is np.add or ufunc is np.subtract:
        b = asarray(b, np.promote_types(a.dtype, asarray(b).dtype))
        core.add_at(a, indices, b if ufunc is np.add else -b)
        return
    places = [grid[indices] for grid in np.indices(a.shape)]
    others = [] if b is None else [np.ravel(np.broadcast_to(b, np.shape(places[0])))]
    places = [np.ravel(place) for place in places]
    for i in range(len(places[0])):
        entry = tuple([place[i] for place in places])
        a[entry] = ufunc(a[entry], *[other[i] for other in others])

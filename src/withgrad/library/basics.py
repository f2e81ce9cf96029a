"""Reading the arguments of NumPy functions: arrays, shapes, axes and outputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.ops import core
from withgrad.ops.core import Array, Shape


def asarray(a: Any, dtype: Any = None) -> Array:
    """A number stays a scalar, but one that has `shape` and `dtype` and promotes as NumPy's do."""
    if core.is_scalar(a):
        return core.cast(a, dtype=core.dtype_of(a) if dtype is None else np.dtype(dtype))
    if not core.is_numeric(a):
        a = core.from_sequence(a)
    return a if dtype is None or a.dtype == dtype else core.cast(a, dtype=np.dtype(dtype))


def as_operand(a: Any) -> Array:
    """Like `asarray`, but a Python number stays one, so that it does not widen float32."""
    return a if core.is_scalar(a) else asarray(a)


def as_floats(a: Any, dtype: Any = None) -> Array:
    a = asarray(a, dtype)
    return a if a.dtype.kind == "f" else asarray(a, float)


def as_inexact(a: Any) -> Array:
    """Like `as_floats`, but a number becomes an array of no dimensions."""
    return as_floats(np.asarray(a))


def as_indices(a: Any) -> Array:
    """An array of positions. An empty list has no dtype of its own to say so."""
    return asarray(a, np.intp if isinstance(a, list | tuple) and len(a) == 0 else None)


def as_shape(shape: Any) -> Shape:
    return (shape,) if core.is_scalar(shape) else tuple(shape)


def as_axis(axis: Any, ndim: int) -> int:
    return np.lib.array_utils.normalize_axis_index(core.fixed(axis), ndim)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    return np.lib.array_utils.normalize_axis_tuple(core.fixed(axis), ndim)


def with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes, where no axis means the flattened array."""
    a = asarray(a)
    return (core.ravel(a), 0) if axis is None else (a, as_axis(axis, a.ndim))


def size_of(shape: Shape) -> Any:
    size = 1
    for extent in shape:
        size = size * extent
    return size


def with_extent(shape: Shape, axis: int, extent: Any) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def at(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (slice(None),) * axis + (index,)


def span(a: Array, axis: int, start: Any, stop: Any) -> Array:
    return a[at(axis, slice(start, stop))]


def along(vector: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return vector[(slice(None),) + (None,) * (ndim - axis - 1)]


def merged_last(a: Array, axes: tuple[int, ...]) -> Array:
    """The array with some of its axes merged into one, which comes last."""
    others = tuple([k for k in range(a.ndim) if k not in axes])
    moved = core.transpose(a, axes=others + axes)
    if len(axes) == 1:
        return moved
    kept = moved.shape[: len(others)]
    return core.reshape(moved, shape=(*kept, size_of(moved.shape[len(others) :])))


def keep_dims(result: Array, a: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    if not keepdims:
        return result
    return core.reshape(result, shape=tuple([1 if k in axes else n for k, n in enumerate(a.shape)]))


def into(out: Any, result: Array) -> Array:
    """The result of a function, delivered through its `out` argument if that was given."""
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the output from {result.dtype} to {out.dtype}")
    out[...] = result
    return out

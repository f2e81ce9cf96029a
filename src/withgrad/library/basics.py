"""Reading the arguments of NumPy functions: arrays, shapes, axes and outputs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array, Shape
from withgrad.ops.ties import LARGEST_TOLERANCE

Axes = int | tuple[int, ...] | None


def asarray(a: Any, dtype: DTypeLike | None = None) -> Array:
    """A number stays a scalar, but one that has `shape` and `dtype` and promotes as NumPy's do."""
    if core.is_scalar(a):
        if dtype is not None and isinstance(a, int):
            _require_room(a, dtype)
        return core.cast(a, dtype=core.dtype_of(a) if dtype is None else np.dtype(dtype))
    if not core.is_numeric(a):
        items, a = a, convertible(core.from_sequence(a), dtype)
        if dtype is not None and a.ndim == 1:  # rows may be arrays, which do wrap around
            if np.dtype(dtype).kind == "u" and isinstance(items, list | tuple):
                for item in items:
                    if not isinstance(item, np.generic | np.ndarray):  # these wrap if unsigned
                        _require_room(item, dtype)
            else:
                _require_room(a, dtype)
    return a if dtype is None or a.dtype == dtype else core.cast(a, dtype=np.dtype(dtype))


def _require_room(numbers: Array, dtype: DTypeLike) -> None:
    narrow = np.dtype(dtype)
    if narrow.kind in "iu" and narrow.itemsize < 8:
        limits = np.iinfo(narrow.name)
        if np.any((numbers <= limits.min - 1) | (numbers >= limits.max + 1)):
            raise OverflowError(f"Python integer out of bounds for {narrow}")


def as_initial(initial: ArrayLike, dtype: DTypeLike) -> Array:
    """The `initial` of a reduction, which NumPy converts as it does an item of an array."""
    if not is_single(initial):
        raise Refusal("withgrad's reductions take one number as `initial`")
    return asarray(convertible(initial, dtype), dtype)


def convertible(numbers: Array, dtype: DTypeLike | None) -> Array:
    """Unlike an array, Python's floats do not turn into integers that mean nothing."""
    if dtype is not None and np.dtype(dtype).kind in "iu" and core.dtype_of(numbers).kind == "f":
        if np.any(numbers != numbers):
            raise ValueError("cannot convert float NaN to integer")
        if np.any(abs(numbers) >= 2.0**63):
            raise OverflowError("cannot convert so large a float to an integer")
    return numbers


def as_operand(a: ArrayLike) -> Array:
    """Like `asarray`, but a Python number stays one, so that it does not widen float32."""
    return a if core.is_scalar(a) else asarray(a)


def as_floats(a: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    a = asarray(a, dtype)
    return a if a.dtype.kind in "fc" else asarray(a, float)


def as_inexact(a: ArrayLike) -> Array:
    """Like `as_floats`, but a number becomes an array of no dimensions."""
    return as_floats(np.asarray(a))


def as_indices(a: ArrayLike) -> Array:
    """An array of positions. An empty list has no dtype of its own to say so."""
    return asarray(a, np.intp if isinstance(a, list | tuple) and len(a) == 0 else None)


def is_single(x: object) -> bool:
    """Whether `x` is one number, bare or in an array of no dimensions."""
    return core.is_scalar(x) or (core.is_numeric(x) and getattr(x, "ndim") == 0)  # noqa: B009


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, tuple):
        return shape
    if core.is_scalar(shape):
        return (shape,)
    return (shape[()],) if is_single(shape) else tuple(shape)


def is_fortran(order: str | None) -> bool:
    if order not in (None, "C", "F"):
        raise Refusal(f"withgrad does not support order={order!r} here", 'use "C" or "F"')
    return order == "F"


def as_axis(axis: Axes, ndim: int) -> int:
    return np.lib.array_utils.normalize_axis_index(core.fixed(axis), ndim)


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    return np.lib.array_utils.normalize_axis_tuple(core.fixed(axis), ndim)


def reduced_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """A ufunc's reduction lets a single number have an axis 0."""
    return () if ndim == 0 and axis in (0, -1) else as_axes(axis, ndim)


def where_mask(where: Array, a: Array) -> Array:
    """The `where` of a reduction, which may not enlarge the array."""
    return np.broadcast_to(asarray(where), a.shape)


def length_of(x: Array) -> Array:
    """The Euclidean length of a vector, also where its squares would overflow or underflow."""
    length, limit = np.sqrt(np.sum(x * x)), 1e17 if x.dtype == np.float32 else 1e150
    if x.size > 0 and (length > limit or length < 1 / limit):
        scale = np.max(abs(elementwise.stop(x)))
        if 0 < scale < np.inf:
            length = scale * np.sqrt(np.sum(np.square(x / scale)))
    return length


def with_axis(a: ArrayLike, axis: Axes) -> tuple[Array, int]:
    """An array and one of its axes, where no axis means the flattened array."""
    a = asarray(a)
    if axis is None or a.ndim == 0:
        return core.ravel(a), 0 if axis is None else as_axis(axis, 1)
    return a, as_axis(axis, a.ndim)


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


def for_output(a: ArrayLike, out: Array | None) -> Array:
    """The operand of a reduction, which NumPy computes in a type that also suits its `out`."""
    a = asarray(a)
    return a if out is None else asarray(a, np.result_type(a.dtype, out.dtype))


def into(out: Array | None, result: Array, broadcasts: bool = False) -> Array:
    """The result of a function, delivered through its `out` argument if that was given."""
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise Refusal(
            f"withgrad does not cast a result from {result.dtype} to an `out` of {out.dtype}",
            "convert it with astype",
        )
    if result.ndim > out.ndim:
        raise ValueError("the output has too few dimensions")
    if not broadcasts and result.shape != out.shape:
        raise Refusal("withgrad needs an `out` of the result's own shape", "assign to out[...]")
    out[...] = result
    return out


def tied_at_zero(rounded: Array, x: Array, decimals: int) -> Array:
    """`rounded`, by a way that shows the tie, since `round(x, 8) == 0` tests a tolerance."""
    bound = 0.4 * 10.0**-decimals if 0 < decimals < 300 else 1.0
    if bound > LARGEST_TOLERANCE:
        return rounded
    return rounded * (abs(x) >= bound)

"""Larger arrays made of copies of smaller ones: joining, repeating, rolling and padding."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    along,
    as_axis,
    as_indices,
    as_operand,
    as_shape,
    asarray,
    at,
    into,
    is_single,
    size_of,
    span,
    with_axis,
    with_extent,
)
from withgrad.library.creation import slice_points
from withgrad.ops import core, hints
from withgrad.ops.core import Array, Shape
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements, method
from withgrad.ops.routines import HEAVY


def _copy_side_by_side(parts: Any, axis: int) -> Array:
    first = parts[0]
    across, dtype, length = with_extent(first.shape, axis, 0), first.dtype, 0
    for part in parts:
        if part.ndim != first.ndim or with_extent(part.shape, axis, 0) != across:
            raise ValueError(
                "all the input array dimensions except for the concatenation axis "
                "must match exactly"
            )
        dtype = np.promote_types(dtype, part.dtype)
        length = length + part.shape[axis]
    joined, start = np.empty(with_extent(across, axis, length), dtype), 0
    for part in parts:
        joined[at(axis, slice(start, start + part.shape[axis]))] = part
        start = start + part.shape[axis]
    return joined


def _join_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, *parts: Array, axis: int
) -> tuple[Array, ...]:
    pieces, start = [], 0
    for part in parts:
        pieces.append(span(g, axis, start, start + part.shape[axis]))
        start = start + part.shape[axis]
    return tuple(pieces)


@primitive(vjp=_join_vjp, inline=lambda *parts, axis: _copy_side_by_side(parts, axis))
def _join(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Axes = 0, out: Array | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    parts = [np.ravel(part) if axis is None else asarray(part) for part in arrays]
    if len(parts) == 0:
        raise ValueError("need at least one array to concatenate")
    axis = as_axis(0 if axis is None else axis, parts[0].ndim)
    joined = _join(*parts, axis=axis) if core.known(len(parts)) else _copy_side_by_side(parts, axis)
    return into(out, asarray(joined, dtype))


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Array | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    stacked = np.array(arrays, dtype)
    return into(out, stacked if axis == 0 else np.moveaxis(stacked, 0, axis).copy())


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DTypeLike | None = None) -> Array:
    parts = [np.atleast_1d(part) for part in tup]
    return concatenate(parts, 1 if np.ndim(tup[0]) > 1 else 0, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DTypeLike | None = None) -> Array:
    return concatenate([np.atleast_2d(part) for part in tup], dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([np.atleast_3d(part) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([np.atleast_2d(x).T if np.ndim(x) < 2 else x for x in tup], 1)


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists go, and the most dimensions of any array in them."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    inner = [_nesting(part) for part in blocks]
    if len(inner) == 0 or any([depth != inner[0][0] for depth, _ in inner]):
        raise ValueError("List depths are mismatched, or a list is empty")
    return inner[0][0] + 1, max([ndim for _, ndim in inner])


def _assembled(blocks: Any, depth: int, ndim: int) -> Array:
    if depth == 0:
        return np.array(blocks, copy=None, ndmin=ndim)
    return concatenate([_assembled(part, depth - 1, ndim) for part in blocks], -depth)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, ndim = _nesting(arrays)
    return _assembled(arrays, depth, max(depth, ndim)) if depth else np.array(arrays)


@method("__getitem__", type(np.r_))
@method("__getitem__", type(np.c_))
def join_items(joiner: Any, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    if isinstance(items[0], str):
        raise Refusal("withgrad's np.r_ and np.c_ take no string directive", "use np.concatenate")
    parts = [slice_points(x) if isinstance(x, slice) else as_operand(x) for x in items]
    dtype = np.result_type(*parts)
    parts = [np.atleast_1d(asarray(part, dtype)) for part in parts]
    if joiner.axis == 0:
        return concatenate(parts)
    return concatenate([part[:, None] if part.ndim == 1 else part for part in parts], -1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: Axes = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: Axes = None) -> Array:
    arr, axis = with_axis(arr, axis if axis is None else as_axis(axis, np.ndim(arr)))
    length = arr.shape[axis]
    places = core.arange(length)[obj] if isinstance(obj, slice) else as_indices(obj)
    if places.ndim > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if places.dtype.kind not in "iu":
        raise Refusal("withgrad's insert takes integers as `obj`", "use np.flatnonzero for a mask")
    places = asarray(np.ravel(places), np.intp)
    if np.any((places < -length) | (places > length)):
        raise IndexError(f"an index is out of bounds for axis {axis} with size {length}")
    places = np.where(places < 0, places + length, places)
    values = np.array(values, arr.dtype, ndmin=arr.ndim)
    if is_single(obj):
        values = np.moveaxis(values, 0, axis)
    if core.known(len(places)) and len(places) == 1:
        place = obj if isinstance(obj, int) else places[0]
        values = np.full(with_extent(arr.shape, axis, values.shape[axis]), values)
        return _join(span(arr, axis, 0, place), values, span(arr, axis, place, None), axis=axis)
    if len(places) == 1:  # any number of values may go to a single place
        places = np.repeat(places, values.shape[axis])
    result = np.empty(with_extent(arr.shape, axis, length + len(places)), arr.dtype)
    places[np.argsort(places, kind="stable")] += core.arange(len(places))
    is_old = np.ones(result.shape[axis], bool)
    is_old[places] = False
    result[at(axis, places)] = np.full(with_extent(arr.shape, axis, len(places)), values)
    result[at(axis, is_old)] = arr
    return result


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: Axes = None) -> Array:
    arr, axis = with_axis(arr, axis if axis is None else as_axis(axis, np.ndim(arr)))
    length = arr.shape[axis]
    if core.is_scalar(obj) and core.dtype_of(obj).kind in "iu":
        if not -length <= obj < length:
            raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {length}")
        place = int(obj) % length
        return _join(span(arr, axis, 0, place), span(arr, axis, place + 1, None), axis=axis)
    kept = np.ones(length, bool)
    if not isinstance(obj, slice) and as_indices(obj).dtype.kind == "b" and np.ndim(obj) != 1:
        raise ValueError("boolean array argument obj to delete must be one dimensional")
    kept[obj if isinstance(obj, slice) else as_indices(obj)] = False
    return arr[at(axis, kept)]


# Repeating


@implements(np.tile)
def tile(A: ArrayLike, reps: Shape | int) -> Array:
    A, reps = asarray(A), as_shape(reps)
    shape = (1,) * (len(reps) - A.ndim) + A.shape
    reps = (1,) * (A.ndim - len(reps)) + reps
    spaced = core.reshape(A, shape=tuple([k for n in shape for k in (1, n)]))
    copies = np.full([k for pair in zip(reps, shape) for k in pair], spaced)
    return core.reshape(copies, shape=tuple([times * n for times, n in zip(reps, shape)]))


def _repeat_by_loop(a: Array, counts: Array, axis: int) -> Array:
    copies, start = np.empty(with_extent(a.shape, axis, np.sum(counts)), a.dtype), 0
    for i in range(len(counts)):
        span(copies, axis, start, start + counts[i])[...] = np.expand_dims(a[at(axis, i)], axis)
        start += int(counts[i])
    return copies


@implements(np.repeat)
@method("repeat")
def repeat(a: Any, repeats: Any, axis: Axes = None) -> Array:
    a, axis = with_axis(np.atleast_1d(a), axis)
    if core.is_scalar(repeats):
        shape = (*a.shape[: axis + 1], repeats, *a.shape[axis + 1 :])
        copies = np.full(shape, np.expand_dims(a, axis + 1))
        return core.reshape(copies, shape=with_extent(a.shape, axis, a.shape[axis] * repeats))
    counts = asarray(np.broadcast_to(repeats, a.shape[axis]), np.intp)
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values.")
    if hints.is_large(not core.known(a.size) or a.size >= HEAVY):
        return _repeat_by_loop(a, counts, axis)
    sources = np.searchsorted(np.cumsum(counts), core.arange(np.sum(counts)), "right")
    return np.take(a, sources, axis)


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Shape | int) -> Array:
    flat, shape = np.ravel(a), as_shape(new_shape)
    if min((0, *shape)) < 0:
        raise ValueError("all elements of `new_shape` must be non-negative")
    if len(flat) == 0:
        return np.zeros(shape, flat.dtype)
    return core.reshape(flat[core.arange(size_of(shape)) % len(flat)], shape=shape)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = asarray(a)
    if axis is None:
        return core.reshape(roll(core.ravel(a), shift, 0), shape=a.shape)
    shifts, axes = [int(steps) for steps in as_shape(shift)], as_shape(axis)
    count = np.broadcast_shapes(len(shifts), len(axes))[0]
    if count == 0:
        return a.copy()
    for k in tuple(range(count)):
        rolled = as_axis(axes[k % len(axes)], a.ndim)
        cut = a.shape[rolled] - shifts[k % len(shifts)] % max(a.shape[rolled], 1)
        a = _join(span(a, rolled, cut, None), span(a, rolled, 0, cut), axis=rolled)
    return a


# Padding

_STATISTICS: Any = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _setting(values: Any, axis: int, side: int, ndim: int) -> Any:
    """What one of `pad`'s arguments says for one side of one axis, by broadcasting."""
    if is_single(values):
        return values if core.is_scalar(values) else values[()]
    if isinstance(values, dict):
        widths = {as_axis(key, ndim): values[key] for key in values}
        return _setting(widths.get(axis, 0), axis, side, ndim)
    if len(values) == 1 and np.ndim(values[0]) == 0:
        return values[0]
    if np.ndim(values[0]) == 0:
        before, after = values
        return after if side else before
    if len(values) not in (1, ndim):
        raise ValueError("pad needs one (before, after) pair, or one for each axis")
    return _setting(values[axis % len(values)], axis, side, ndim)


def _source_positions(positions: Array, length: int, mode: str) -> Array:
    if mode == "edge":
        return np.clip(positions, 0, length - 1)
    if mode == "wrap":
        return positions % length
    if mode == "symmetric":
        return np.minimum(positions % (2 * length), (-1 - positions) % (2 * length))
    if mode == "reflect":
        period = max(2 * length - 2, 1)
        return np.minimum(positions % period, -positions % period)
    raise Refusal(f"withgrad's pad does not support mode={mode!r}", "use np.concatenate")


def _margin(a: Array, axis: int, side: int, width: Any, mode: str, value: Any) -> Array:
    if width < 0:
        raise ValueError("index can't contain negative values")
    shape, length = with_extent(a.shape, axis, width), a.shape[axis]
    if mode in ("constant", "empty"):
        return np.full(shape, asarray(value), a.dtype)
    if length == 0:
        if width > 0:
            raise ValueError("can't extend empty axis using modes other than 'constant' or 'empty'")
        return np.zeros(shape, a.dtype)
    if mode in _STATISTICS:
        level = _STATISTICS[mode](a, axis, keepdims=True)
        return np.full(shape, level if a.dtype.kind == "f" else np.rint(level), a.dtype)
    if mode == "linear_ramp":
        edge = span(a, axis, -1, None) if side else span(a, axis, 0, 1)
        steps = along(core.arange(width), axis, a.ndim)
        slope = (1.0 * edge - value) / max(width, 1)
        ramp = (width - 1 - steps if side else steps) * slope + value
        return asarray(np.floor(ramp) if a.dtype.kind in "iu" else ramp, a.dtype)
    positions = core.arange(width) + (length if side else -width)
    return a[at(axis, _source_positions(positions, length, mode))]


@implements(np.pad)
def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: ArrayLike | None = None,
    end_values: ArrayLike | None = None,
) -> Array:
    array = asarray(array)
    values = end_values if mode == "linear_ramp" else constant_values
    if (constant_values is not None and mode != "constant") or (
        end_values is not None and mode != "linear_ramp"
    ):
        raise ValueError(f"unsupported keyword arguments for mode '{mode}'")
    values = 0 if values is None else values
    given = array
    for axis in tuple(range(array.ndim)):
        margins = []
        for side in (0, 1):
            width, value = [_setting(x, axis, side, array.ndim) for x in (pad_width, values)]
            margins.append(_margin(array, axis, side, operator.index(width), mode, value))
        added = margins[0].shape[axis] + margins[1].shape[axis]
        if not (core.known(added) and added == 0):
            array = _join(margins[0], array, margins[1], axis=axis)
    return array.copy() if array is given else array

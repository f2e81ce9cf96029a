"""The same elements in another shape or order, sharing memory where NumPy's functions do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import (
    Axes,
    as_axes,
    as_axis,
    as_shape,
    asarray,
    is_fortran,
    is_single,
    reduced_axes,
    span,
)
from withgrad.ops import core
from withgrad.ops.core import Array, Shape
from withgrad.ops.registry import array_property, implements, method


@implements(np.reshape)
def reshape(a: ArrayLike, shape: Shape | int, order: str = "C") -> Array:
    if is_fortran(order):
        return core.reshape(asarray(a).T, shape=as_shape(shape)[::-1]).T
    return core.reshape(asarray(a), shape=as_shape(shape))


@method("reshape")
def reshape_method(a: Array, *shape: Any, order: str = "C") -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel)
@method("ravel")
def ravel(a: ArrayLike, order: str = "C") -> Array:
    return core.ravel(asarray(a).T if is_fortran(order) else asarray(a))


@method("flatten")
def flatten(a: Array, order: str = "C") -> Array:
    return core.cast(ravel(a, order), dtype=a.dtype)


@method("view")
def view(a: Array) -> Array:
    return a[...]


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Any = None) -> Array:
    a = asarray(a)
    if axes is None:
        return reverse_axes(a)
    if len(as_shape(axes)) != a.ndim:
        raise ValueError("axes don't match array")
    return core.transpose(a, axes=as_axes(axes, a.ndim))


@method("transpose")
def transpose_method(a: Array, *axes: Any) -> Array:
    return transpose(a, axes if len(axes) > 1 else axes[0] if axes else None)


@array_property("T")
def reverse_axes(a: Array) -> Array:
    return core.transpose(a, axes=tuple(range(a.ndim))[::-1]) if a.ndim > 1 else a


@implements(np.swapaxes)
@method("swapaxes")
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    a = asarray(a)
    i, j = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return core.transpose(a, axes=tuple([{i: j, j: i}.get(k, k) for k in range(a.ndim)]))


@implements(np.matrix_transpose)
@array_property("mT")
def matrix_transpose(x: ArrayLike) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    a = asarray(a)
    source, destination = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(source) != len(destination):
        raise ValueError("`source` and `destination` must have the same number of elements")
    old = [*source, *[k for k in range(a.ndim) if k not in source]]
    new = [*destination, *[k for k in range(a.ndim) if k not in destination]]
    return core.transpose(a, axes=tuple([old[new.index(k)] for k in range(a.ndim)]))


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = as_axis(axis, a.ndim), start + a.ndim if start < 0 else start
    as_axis(start if start >= 0 else a.ndim + 1, a.ndim + 1)
    return moveaxis(a, axis, start - 1 if axis < start else start)


@implements(np.squeeze)
@method("squeeze")
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    a = asarray(a)
    if axis is None:
        axis = tuple([k for k, n in enumerate(a.shape) if core.fixed(n) == 1])
    axes = reduced_axes(axis, a.ndim)
    for k in axes:
        if a.shape[k] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[(*[0 if k in axes else slice(None) for k in range(a.ndim)], ...)]


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    a = asarray(a)
    ndim = a.ndim + len(as_shape(axis))
    axes = as_axes(axis, ndim)
    return a[tuple([None if k in axes else slice(None) for k in range(ndim)])]


def _at_least(ndim: int, arrays: tuple[Any, ...]) -> Any:
    results = [_with_ndim(asarray(a), ndim) for a in arrays]
    return results[0] if len(results) == 1 else tuple(results)


def _with_ndim(a: Array, ndim: int) -> Array:
    if a.ndim >= ndim:
        return a
    return _with_ndim(a[..., None] if a.ndim == 2 else a[None], ndim)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _at_least(1, arys)


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _at_least(2, arys)


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _at_least(3, arys)


@implements(np.flip)
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    m = asarray(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else 1) for k in range(m.ndim)])]


@implements(np.flipud)
def flipud(m: ArrayLike) -> Array:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Array:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> Array:
    m, turns = asarray(m), core.fixed(k) % 4
    i, j = as_axes(axes, m.ndim)
    flipped = flip(m, [(), j, (i, j), i][turns])
    return swapaxes(flipped, i, j) if turns % 2 else flipped


# Broadcasting


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Shape | int) -> Array:
    return core.broadcast(asarray(array), shape=as_shape(shape))


def _common_extent(extents: list[Any]) -> Any:
    common = extents[0]
    for extent in extents[1:]:
        if extent != common and extent != 1 and common != 1:
            raise ValueError("shape mismatch: objects cannot be broadcast to a single shape")
        common = extent if common == 1 else common
    return common


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> Shape:
    shapes = [[int(n) for n in as_shape(shape)] for shape in args]
    if any([core.known(n) and n < 0 for shape in shapes for n in shape]):
        raise ValueError("negative dimensions are not allowed")
    ndim = max([0] + [len(shape) for shape in shapes])
    return tuple([_common_extent([s[k] for s in shapes if len(s) >= -k]) for k in range(-ndim, 0)])


def _stretched(a: Array, shape: Shape) -> Array:
    """An array that has the shape already stays writeable."""
    fits = a.ndim == len(shape) and core.known((a.shape, shape)) and a.shape == shape
    return a if fits else core.broadcast(a, shape=shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [asarray(a) for a in args]
    shape = broadcast_shapes(*[a.shape for a in arrays])
    return tuple([_stretched(a, shape) for a in arrays])


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: ArrayLike, window_shape: Shape | int, axis: Axes = None) -> Array:
    x, widths = asarray(x), as_shape(window_shape)
    axes = tuple([as_axis(k, x.ndim) for k in (range(x.ndim) if axis is None else as_shape(axis))])
    if len(axes) != len(widths):
        raise ValueError("Must provide matching length window_shape and axis")
    for k, width in zip(axes, widths):
        if not 0 <= width <= x.shape[k]:
            raise ValueError("window shape cannot be negative or larger than input array shape")
        x = core.windows(x, width=width, axis=k)
    return x


# Splitting


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if axis != 0 and not core.is_numeric(ary):
        raise Refusal("NumPy splits a list `ary` by its length, whatever the axis", "use np.array")
    ary = asarray(ary)
    axis = as_axis(axis, ary.ndim)
    if is_single(indices_or_sections):
        sections = int(core.fixed(indices_or_sections))
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = ary.shape[axis] // sections, ary.shape[axis] % sections
        cuts = [k * size + min(k, longer) for k in range(1, sections)]
    else:
        cuts = [indices_or_sections[k] for k in range(core.fixed(len(indices_or_sections)))]
    return [span(ary, axis, start, stop) for start, stop in zip([0, *cuts], [*cuts, None])]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if is_single(indices_or_sections) and np.shape(ary)[axis] % indices_or_sections != 0:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    if np.ndim(ary) < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    rows = moveaxis(x, axis, 0)
    return tuple([rows[k] for k in range(core.fixed(len(rows)))])

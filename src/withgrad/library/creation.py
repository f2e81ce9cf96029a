"""New arrays: constants, ranges, grids and triangles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from withgrad.errors import Refusal
from withgrad.library.basics import along, as_axis, as_operand, as_shape, asarray, is_fortran
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array, Shape
from withgrad.ops.overloaded import Overloaded
from withgrad.ops.registry import implements, method


@implements(np.zeros)
def zeros(shape: Shape | int, dtype: DTypeLike | None = None, order: str = "C") -> Array:
    if is_fortran(order):
        return zeros(as_shape(shape)[::-1], dtype).T
    return core.full(as_shape(shape), 0, np.dtype(dtype))


@implements(np.ones)
def ones(shape: Shape | int, dtype: DTypeLike | None = None, order: str = "C") -> Array:
    if is_fortran(order):
        return ones(as_shape(shape)[::-1], dtype).T
    return core.full(as_shape(shape), 1, np.dtype(dtype))


@implements(np.empty)
def empty(shape: Shape | int, dtype: DTypeLike | None = None, order: str = "C") -> Array:
    if is_fortran(order):
        return empty(as_shape(shape)[::-1], dtype).T
    return core.empty(as_shape(shape), np.dtype(dtype))


@implements(np.full)
def full(shape: Shape | int, fill_value: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    value = asarray(fill_value, dtype)
    while value.ndim > len(as_shape(shape)):  # an assignment drops leading axes of length 1
        value = np.squeeze(value, 0)
    return core.cast(core.broadcast(value, shape=as_shape(shape)), dtype=value.dtype, order="C")


def _like(
    make: Callable[..., Array],
    a: ArrayLike,
    dtype: DTypeLike | None,
    order: str,
    shape: Shape | None,
) -> Array:
    a = asarray(a)
    extents, dtype = (
        a.shape if shape is None else as_shape(shape),
        a.dtype if dtype is None else dtype,
    )
    if order != "K":
        return make(extents, dtype, order)
    # Compiled code has no strides, and refuses a program that could tell the layout.
    if not (1 < a.ndim == len(extents) and isinstance(a, Overloaded)):
        return make(extents, dtype, "C")
    strides = a.strides  # type: ignore[attr-defined]
    axes = sorted(range(len(strides)), key=lambda k: -abs(strides[k]))
    if axes == sorted(axes):
        return make(extents, dtype, "C")
    return make(tuple([extents[k] for k in axes]), dtype, "C").transpose(np.argsort(axes).tolist())


@implements(np.zeros_like)
def zeros_like(
    a: ArrayLike, dtype: DTypeLike | None = None, order: str = "K", *, shape: Shape | None = None
) -> Array:
    return _like(zeros, a, dtype, order, shape)


@implements(np.ones_like)
def ones_like(
    a: ArrayLike, dtype: DTypeLike | None = None, order: str = "K", *, shape: Shape | None = None
) -> Array:
    return _like(ones, a, dtype, order, shape)


@implements(np.empty_like)
def empty_like(
    prototype: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: Shape | None = None,
) -> Array:
    return _like(empty, prototype, dtype, order, shape)


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    *,
    shape: Shape | None = None,
) -> Array:
    result = _like(empty, a, dtype, order, shape)
    result[...] = asarray(fill_value, result.dtype)
    return result


# Ranges


def _python_number(x: Array) -> Array:
    """`np.arange` counts in Python's own numbers, whatever it is given."""
    return x.item() if core.is_numeric(x) else x


@implements(np.arange)
def arange(
    start: ArrayLike = 0,
    stop: ArrayLike | None = None,
    step: Any = None,
    dtype: DTypeLike | None = None,
) -> Array:
    if stop is None:
        start, stop = 0, start
    start, stop, step = [_python_number(x) for x in (start, stop, step)]
    whole = all([core.dtype_of(x).kind != "f" for x in (start, stop, 1 if step is None else step)])
    if whole and step is None:
        counting = core.arange(max(stop - start, 0))
        return asarray(counting if core.known(start) and start == 0 else counting + start, dtype)
    step = 1 if step is None else step
    if dtype is not None and np.dtype(dtype).kind == "b":
        raise Refusal("withgrad's arange does not take dtype=bool", "convert its result")
    if step == 0:
        raise ZeroDivisionError("division by zero")
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    dtype = np.dtype((int if whole else float) if dtype is None else dtype)
    first, second = asarray(start, dtype), asarray(start + step, dtype)
    return first + asarray(core.arange(max(count, 0)), dtype) * (second - first)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Any:
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop = as_operand(start), as_operand(stop)
    intervals = num - 1 if endpoint else num
    step = asarray(1.0 * stop - start) / max(intervals, 1)
    if retstep and step.ndim > 0 and intervals < 1:
        raise Refusal("withgrad's linspace has no `retstep` for arrays with no interval")
    counting = along(core.arange(num), 0, step.ndim + 1)
    points = asarray(counting, step.dtype) * step + start
    if endpoint:
        points = elementwise.where(counting == max(intervals, 1), stop, points)
    points = asarray(points, step.dtype)
    if dtype is not None:
        points = asarray(np.floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)
    if axis != 0:
        points = np.moveaxis(points, 0, axis)
    return (points, elementwise.where(intervals > 0, step, np.nan)) if retstep else points


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
) -> Array:
    if not core.is_scalar(base):
        raise Refusal("withgrad's logspace takes one number as `base`", "use base ** np.linspace")
    return asarray(np.power(base, linspace(start, stop, num, endpoint)), dtype)


@implements(np.geomspace)
def geomspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True) -> Array:
    start, stop = asarray(start, float), asarray(stop, float)
    if np.any((start == 0) | (stop == 0)):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(start)
    points = sign * logspace(np.log10(start * sign), np.log10(stop * sign), num, endpoint)
    points[:1] = start
    if endpoint and num > 1:
        points[-1] = stop + 0.0 * sign
    return points


# Grids


def _on_axis(vector: Array, axis: int, ndim: int) -> Array:
    return along(vector, axis, ndim)[(None,) * axis]


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    is_empty = [isinstance(x, list | tuple) and len(x) == 0 for x in args]
    vectors = [asarray(x, np.intp if empty else None) for x, empty in zip(args, is_empty)]
    if any([x.ndim != 1 for x in vectors]):
        raise ValueError("Cross index must be 1 dimensional")
    positions = [np.flatnonzero(x) if x.dtype.kind == "b" else x for x in vectors]
    return tuple([_on_axis(x, k, len(args)) for k, x in enumerate(positions)])


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    count = len(xi)
    axes = (1, 0, *range(2, count)) if indexing == "xy" and count > 1 else tuple(range(count))
    vectors = [np.ravel(x) for x in xi]
    shape = tuple([len(vectors[k]) for k in axes])
    grids = [_on_axis(x, k, count) for x, k in zip(vectors, axes)]
    return tuple([full(grid.shape if sparse else shape, grid) for grid in grids])


@implements(np.indices)
def indices(dimensions: Any, dtype: DTypeLike = int, sparse: bool = False) -> Any:
    if any([extent < 0 for extent in dimensions]):
        raise ValueError("negative dimensions are not allowed")
    ranges = [asarray(core.arange(extent), dtype) for extent in dimensions]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else asarray(grids)


def slice_points(part: slice) -> Array:
    """The numbers that a slice means in `np.r_` and `np.mgrid`."""
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex):
        return linspace(start, part.stop, int(abs(part.step)))
    return arange(start, part.stop, part.step)


@method("__getitem__", type(np.mgrid))
@method("__getitem__", type(np.ogrid))
def grid_of_slices(maker: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return slice_points(key)
    ranges = [slice_points(part) for part in key]
    bounds = [x for part in key for x in (part.start, part.stop, part.step) if x is not None]
    dtype = np.result_type(0, *[1.0 if isinstance(x, complex) else x for x in bounds])
    grids = meshgrid(*[asarray(x, dtype) for x in ranges], sparse=maker.sparse, indexing="ij")
    return grids if maker.sparse else asarray(grids)


@implements(np.fromfunction)
def fromfunction(
    function: Callable[..., Array],
    shape: Shape,
    *,
    dtype: DTypeLike = float,
    like: Array | None = None,  # every array that withgrad follows is NumPy's
    **kwargs: object,
) -> Array:
    grids = indices(shape, dtype)
    return function(*[grids[k] for k in range(len(shape))], **kwargs)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    if N is not None and N < 0:
        raise ValueError("negative dimensions are not allowed")
    is_first = core.arange(len(x) if N is None else N) == 0
    factors = asarray(elementwise.where(is_first, True, x[:, None]), np.promote_types(x.dtype, int))
    powers = np.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].copy()


# Diagonals and triangles


def _offsets(rows: Any, columns: Any) -> Array:
    """The diagonal that each entry of a matrix is on."""
    return core.arange(rows if columns is None else columns) - core.arange(rows)[:, None]


@implements(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Array:
    if N < 0 or (M is not None and M < 0):
        raise ValueError("negative dimensions are not allowed")
    return core.cast(_offsets(N, M) == k, dtype=np.dtype(dtype))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Array:
    return asarray(_offsets(N, M) <= k, np.dtype(dtype))


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    m = asarray(m)
    return elementwise.where(_offsets(m.shape[-2:][0], m.shape[-1]) <= k, m, False)


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    m = asarray(m)
    return elementwise.where(_offsets(m.shape[-2:][0], m.shape[-1]) >= k, m, False)


@implements(np.diagonal)
@method("diagonal")
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = asarray(a)
    if a.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    pair = (as_axis(axis1, a.ndim), as_axis(axis2, a.ndim))
    if pair != (a.ndim - 2, a.ndim - 1):
        a = np.moveaxis(a, pair, (-2, -1))
    if core.known(offset):
        return core.diagonal(a, offset=offset)
    return core.diagonal(a[..., max(-offset, 0) :, max(offset, 0) :], offset=0)


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    v = asarray(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    side = len(v) + abs(k)
    matrix = np.zeros((side, side), v.dtype)
    core.ravel(matrix)[max(k, -k * side) :: side + 1][: len(v)] = v
    return matrix


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return diag(np.ravel(v), k)


@implements(np.diag_indices)
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (core.arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or arr.shape[1:] != arr.shape[:-1]:
        raise ValueError("All dimensions of input must be of equal length")
    return diag_indices(len(arr), arr.ndim)


def _triangular(n: int) -> Any:
    return max(n, 0) * (n + 1) // 2


def _triangle_indices(n: int, k: int, m: Any, lower: bool) -> tuple[Array, Array]:
    """The entries on or below diagonal `k`, or all the others."""
    m = n if m is None else m
    if n < 0 or m < 0:
        raise Refusal("withgrad's tril_indices and triu_indices take no negative `n` or `m`")
    below = _triangular(n + k) - _triangular(k) - _triangular(n + k - m) + _triangular(k - m)
    flat = np.flatnonzero((_offsets(n, m) <= k) == lower)
    # Counted by formula, the length is known while compiling whenever the arguments are.
    flat = core.reshape(flat, shape=(below if lower else n * m - below,))
    return flat // m, flat % m


@implements(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: Any = None) -> tuple[Array, Array]:
    return _triangle_indices(n, k, m, True)


@implements(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: Any = None) -> tuple[Array, Array]:
    return _triangle_indices(n, k - 1, m, False)


@implements(np.tril_indices_from)
def tril_indices_from(arr: Array, k: int = 0) -> tuple[Array, Array]:
    n, m = arr.shape
    return tril_indices(n, k, m)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Array, k: int = 0) -> tuple[Array, Array]:
    n, m = arr.shape
    return triu_indices(n, k, m)

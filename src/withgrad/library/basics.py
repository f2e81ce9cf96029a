"""Creation, conversion, views and the basic reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.ops import core, elementwise
from withgrad.ops.core import Array
from withgrad.ops.registry import array_property, implements, method


def as_shape(shape: Any) -> tuple[Any, ...]:
    return (shape,) if core.is_scalar(shape) else tuple(shape)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    return np.lib.array_utils.normalize_axis_tuple(core.fixed(axis), ndim)


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = float) -> Array:
    return core.full(as_shape(shape), 0, np.dtype(dtype))


@implements(np.ones)
def ones(shape: Any, dtype: Any = float) -> Array:
    return core.full(as_shape(shape), 1, np.dtype(dtype))


@implements(np.empty)
def empty(shape: Any, dtype: Any = float) -> Array:
    return core.empty(as_shape(shape), np.dtype(dtype))


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Array:
    """A number stays a scalar, but one that has `shape` and `dtype` and promotes as NumPy's do."""
    if core.is_scalar(a):
        return core.cast(a, dtype=core.dtype_of(a) if dtype is None else np.dtype(dtype))
    if not core.is_numeric(a):
        a = core.from_sequence(a)
    return a if dtype is None or a.dtype == dtype else core.cast(a, dtype=np.dtype(dtype))


@implements(np.array)
def array(a: Any, dtype: Any = None, copy: Any = True) -> Array:
    result = asarray(a, dtype)
    if core.is_scalar(result):
        return core.reshape(result, shape=())
    return core.cast(result, dtype=result.dtype) if copy and result is a else result


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return asarray(a).shape  # type: ignore[no-any-return]


@implements(np.ndim)
def ndim(a: Any) -> int:
    return asarray(a).ndim  # type: ignore[no-any-return]


@method("copy")
def copy(a: Array) -> Array:
    return core.cast(a, dtype=a.dtype, order="C")


@implements(np.ravel)
@method("ravel")
def ravel(a: Any) -> Array:
    return core.ravel(asarray(a))


@method("reshape")
def reshape_method(a: Array, *shape: Any) -> Array:
    return core.reshape(a, shape=as_shape(shape[0] if len(shape) == 1 else shape))


@array_property("T")
def reverse_axes(a: Array) -> Array:
    return core.transpose(a, axes=tuple(range(a.ndim))[::-1]) if a.ndim > 1 else a


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Array:
    return elementwise.where(condition, x, y)


def keep_dims(result: Array, a: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    if not keepdims:
        return result
    return core.reshape(result, shape=tuple([1 if k in axes else n for k, n in enumerate(a.shape)]))


@implements(np.sum)
@method("sum")
def sum_(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
    a = asarray(a, dtype)
    axes = as_axes(axis, a.ndim)
    return keep_dims(core.sum_over(a, axes=axes), a, axes, keepdims)


def _extreme(a: Any, axis: Any, keepdims: bool, largest: bool) -> Array:
    a = asarray(a)
    axes = as_axes(axis, a.ndim)
    best = core.extreme(a, axes=axes, largest=largest)
    if a.dtype.kind == "f":  # ties share the derivative equally
        winners = a == keep_dims(best, a, axes, True)
        total = core.sum_over(elementwise.where(winners, a, 0.0), axes=axes)
        count = core.sum_over(core.cast(winners, dtype=a.dtype), axes=axes)
        best = elementwise.graft(best, total / np.maximum(count, 1))
    return keep_dims(best, a, axes, keepdims)


@implements(np.max, np.amax)
@method("max")
def max_(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _extreme(a, axis, keepdims, True)


@implements(np.min, np.amin)
@method("min")
def min_(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _extreme(a, axis, keepdims, False)


@implements(np.matmul)
def matmul(a: Any, b: Any) -> Array:
    return core.matmul(asarray(a), asarray(b))


@method("__call__", np.ufunc)
def call_ufunc(ufunc: np.ufunc, *args: Any, out: Any = None) -> Array:
    """A ufunc called with keyword arguments or an output."""
    result = ufunc(*args[: ufunc.nin])
    target = args[ufunc.nin] if len(args) > ufunc.nin else out[0] if type(out) is tuple else out
    if target is None:
        return result
    target[...] = result
    return target

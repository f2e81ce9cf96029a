"""The few array operations that both modes implement directly. The library is spelled in them.

Indexing, assignment and the elementwise table complete the set.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from withgrad.ops.overloaded import Overloaded
from withgrad.ops.primitive import Primitive, primitive

Array = Any  # an ndarray, a NumPy or Python scalar, or a stand-in for one
Shape = tuple[Any, ...]
_MOST_FLOAT32_ROWS = 1024
_NUMERIC = (Overloaded, np.ndarray, np.generic)
_SCALARS = (float, int, complex, np.number, np.bool_)


def is_numeric(x: Any) -> bool:
    """Whether `x` already has `shape` and `dtype` and computes as NumPy does."""
    return isinstance(x, _NUMERIC)


def is_scalar(x: Any) -> bool:
    """Whether `x` is an immutable number rather than an array or a container."""
    if isinstance(x, Overloaded):
        return not hasattr(type(x), "__len__")
    return isinstance(x, _SCALARS)


def dtype_of(x: Array) -> np.dtype[Any]:
    """The dtype of an array or of any number, Python's own included."""
    return x.dtype if is_numeric(x) else np.result_type(x)  # type: ignore[no-any-return]


def from_sequence(items: Any) -> Array:
    """`np.array` of nested sequences, or of anything else that NumPy converts."""
    return np.array(items)


def known(x: Any) -> bool:
    """Whether a number or tuple is fixed while compiling. Uncompiled, every one is."""
    return True


def fixed(x: Any) -> Any:
    """The plain value of `x`, which compiled code must know while compiling."""
    if type(x) in (list, tuple):
        return type(x)(map(fixed, x))
    return x.copy() if type(x) is np.ndarray else x  # which no later write can change


def full(shape: Shape, value: Any, dtype: Any) -> Array:
    """A new array holding a constant."""
    return np.full(shape, value, dtype)


def empty(shape: Shape, dtype: Any) -> Array:
    return np.empty(shape, dtype)


def arange(count: Any) -> Array:
    return np.arange(count)


def add_at(target: Array, index: Any, values: Array) -> None:
    """`target[index] += values`, adding once for each repeat of an index."""
    np.add.at(target, index, values)


def unbroadcast(g: Array, shape: Shape) -> Array:
    """Sums the cotangent of a broadcast value back to the value's own shape."""
    extra = g.ndim - len(shape)
    if extra > 0:
        g = sum_over(g, axes=tuple(range(extra)))
    stretched = tuple([axis for axis in range(g.ndim) if _is_one(shape[axis - g.ndim])])
    if stretched:
        g = sum_over(g, axes=stretched)
    return reshape(g, shape=shape) if stretched or extra < 0 else g


def _is_one(extent: Any) -> bool:
    return known(extent) and extent == 1


class View(Primitive):
    """A primitive whose result shares its operand's memory where NumPy's would."""


transpose = View(lambda x, axes: x.transpose(axes))
reshape = View(lambda x, shape: x.reshape(shape))
ravel = View(lambda x: x.ravel())
windows = View(lambda x, width, axis: np.lib.stride_tricks.sliding_window_view(x, width, axis))
diagonal = View(lambda x, offset: x.diagonal(offset, -2, -1))


@primitive(vjp=lambda needed, g, ans, x, shape: (unbroadcast(g, x.shape),))
def broadcast(x: Array, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


def _cast_vjp(needed: Any, g: Array, ans: Array, x: Array, **options: Any) -> tuple[Array]:
    return (cast(g, dtype=x.dtype),)


@primitive(vjp=_cast_vjp)
def cast(x: Array, dtype: Any, order: Any = "K") -> Array:
    """A copy with the given dtype; a scalar gives a NumPy scalar."""
    copy = np.array(x, dtype, order=order)
    return copy if isinstance(x, np.ndarray) else copy[()]


def _sum_vjp(needed: Any, g: Array, ans: Array, x: Array, axes: tuple[int, ...]) -> tuple[Array]:
    kept = tuple([1 if axis in axes else extent for axis, extent in enumerate(x.shape)])
    return (broadcast(reshape(g, shape=kept), shape=x.shape),)


@primitive(vjp=_sum_vjp)
def sum_over(x: Array, axes: tuple[int, ...]) -> Array:
    """The sum over distinct, non-negative axes."""
    if type(x) is np.ndarray and x.itemsize == 4 and x.dtype.kind == "f":
        # NumPy adds pairwise only along a contiguous axis. Across many rows, float32 would stall.
        rows = math.prod([x.shape[k] for k in axes if x.strides[k] != 4])
        if rows > _MOST_FLOAT32_ROWS:
            return np.add.reduce(x, axes, np.float64).astype(np.float32)
    return np.add.reduce(x, axes)


@primitive()
def extreme(x: Array, axes: tuple[int, ...], largest: bool) -> Array:
    """The largest or smallest value over some axes, with no derivative."""
    return (np.maximum if largest else np.minimum).reduce(x, axes)


def _swap(x: Array) -> Array:
    return transpose(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _matmul_vjp(needed: Any, g: Array, ans: Array, a: Array, b: Array) -> tuple[Array, Array]:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if a.ndim == 1 or b.ndim == 1:
        batch = g.shape[: max(left.ndim, right.ndim) - 2]
        g = reshape(g, shape=(*batch, left.shape[-2], right.shape[-1]))
    to_a = to_b = None
    if needed[0]:
        to_a = _as_operand(chain_matmul(g, _swap(right)), left, a)
    if needed[1]:
        to_b = _as_operand(chain_matmul(_swap(left), g), right, b)
    return to_a, to_b


def _as_operand(g: Array, matrix: Array, operand: Array) -> Array:
    if g.shape != matrix.shape:
        g = unbroadcast(g, matrix.shape)
    return g if matrix is operand else reshape(g, shape=operand.shape)


@primitive(vjp=_matmul_vjp)
def matmul(a: Array, b: Array) -> Array:
    return np.matmul(a, b)


@primitive(vjp=_matmul_vjp)
def chain_matmul(a: Array, b: Array) -> Array:
    """A matrix product in the chain rule: zero times infinity or NaN is zero."""
    product = np.matmul(a, b)
    if not np.isnan(np.vdot(product, product)):
        return product
    bad_a, bad_b = ~np.isfinite(a), ~np.isfinite(b)
    spoiled = (1.0 * bad_a) @ (b != 0) + (a != 0) @ (1.0 * bad_b)
    return np.where(spoiled > 0, product, np.where(bad_a, 0, a) @ np.where(bad_b, 0, b))

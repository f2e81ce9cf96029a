"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library.basics import as_axes, asarray, into, is_single, size_of
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.registry import implements, method


@implements(np.matmul)
def matmul(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    return into(out, core.matmul(asarray(a), asarray(b)))


@implements(np.dot)
@method("dot")
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    a, b = asarray(a), asarray(b)
    if out is not None:
        product = dot(a, b)
        if out.dtype != product.dtype or out.ndim != product.ndim or out.shape != product.shape:
            raise Refusal("withgrad's dot takes an `out` of the result's shape and dtype")
        return into(out, product) if out.ndim else into(out, product)[()]
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return core.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike) -> Array:
    return core.matmul(np.ravel(a), np.ravel(b))


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = asarray(a), asarray(b)
    return dot(a, b if b.ndim < 2 or a.ndim == 0 else b.mT)


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    return into(out, np.ravel(a)[:, None] * np.ravel(b))


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Array:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError("vecdot: the operands have a mismatch in their core dimension")
    products = x1 * x2
    return np.sum(products, -1, products.dtype)


@implements(np.matvec)
def matvec(x1: ArrayLike, x2: ArrayLike) -> Array:
    return core.matmul(asarray(x1), asarray(x2)[..., None])[..., 0]


@implements(np.vecmat)
def vecmat(x1: ArrayLike, x2: ArrayLike) -> Array:
    return core.matmul(asarray(x1)[..., None, :], asarray(x2))[..., 0, :]


def contract(a: Array, b: Array, batch: int, summed: int) -> Array:
    """One matrix product of `a[batch, rows, summed]` and `b[batch, summed, columns]`.

    Each of those is a group of axes, and the arguments say how many are in it.
    """
    rows, inner = a.shape[batch : a.ndim - summed], a.shape[a.ndim - summed :]
    columns = b.shape[batch + summed :]
    if inner != b.shape[batch : batch + summed]:
        raise ValueError("shape-mismatch for sum")
    if batch == 0 and summed == 1 and a.ndim <= 2 and b.ndim <= 2:
        return core.matmul(a, b)
    left = core.reshape(a, shape=(*a.shape[:batch], size_of(rows), size_of(inner)))
    right = core.reshape(b, shape=(*b.shape[:batch], size_of(inner), size_of(columns)))
    product = core.matmul(left, right)
    result = core.reshape(product, shape=(*product.shape[:batch], *rows, *columns))
    return result if result.ndim else result[()]


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Array:
    a, b = asarray(a), asarray(b)
    if is_single(axes):
        axes = int(axes)
        axes = (tuple(range(-axes, 0)), tuple(range(axes)))
    of_a, of_b = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    if len(of_a) != len(of_b):
        raise ValueError("shape-mismatch for sum")
    a = np.moveaxis(a, of_a, tuple(range(-len(of_a), 0)))
    b = np.moveaxis(b, of_b, tuple(range(len(of_b))))
    return contract(a, b, 0, len(of_a))


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, copy=None, ndmin=ndim), np.array(b, copy=None, ndmin=ndim)
    blocks = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return np.reshape(blocks, [m * n for m, n in zip(a.shape, b.shape)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    if not (2 <= len(a) <= 3 and 2 <= len(b) <= 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    z = a[0] * b[1] - a[1] * b[0]
    if core.fixed(len(a)) == 2 and core.fixed(len(b)) == 2:
        return z
    x = y = np.zeros_like(z)[()]
    if len(b) == 3:
        x, y = x + a[1] * b[2], y - a[0] * b[2]
    if len(a) == 3:
        x, y = x - a[2] * b[1], y + a[2] * b[0]
    components = np.broadcast_arrays(x, y, z)
    return np.stack(components, axisc)

"""What the linear algebra modules share: argument checks, triangles and size classes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.ops import core, elementwise
from withgrad.ops.core import Array


def is_tiny(a: Array) -> bool:
    """Whether compiled code factorises these matrices in registers."""
    return core.known(a.shape[-1]) and 0 < a.shape[-1] <= 4


def is_small(a: Array) -> bool:
    """Whether this is one matrix for which plain loops beat a call to LAPACK."""
    return a.ndim == 2 and core.known(a.shape[-1]) and a.shape[-1] <= 16


def as_matrices(a: ArrayLike) -> Array:
    """A floating-point matrix, or a stack of them."""
    a = np.asarray(a)
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return as_floats(a)


def as_floats(a: ArrayLike) -> Array:
    a = np.asarray(a)
    if a.dtype.kind in "iub":
        return a.astype(np.float64)
    if a.dtype not in (np.float32, np.float64):
        raise Refusal(f"withgrad's linear algebra takes no {a.dtype}", "convert it to float64")
    return a


def as_square(a: ArrayLike) -> Array:
    a = as_matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    return a


def as_system(a: Array, b: Array) -> tuple[Array, Array]:
    """The two sides of `a @ x = b` as matrices of one dtype, stacked alike."""
    b = b[:, None] if b.ndim == 1 else b
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: mismatch between a matrix {a.shape} and a right side {b.shape}")
    if a.dtype != b.dtype:
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if a.ndim > 2 or b.ndim > 2:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = np.broadcast_to(a, stack + a.shape[-2:]), np.broadcast_to(b, stack + b.shape[-2:])
    return a, b


def flip(a: Array) -> Array:
    """Each matrix transposed, as a view."""
    return core.transpose(a, axes=(*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))


def diagonal(a: Array) -> Array:
    return core.diagonal(a, offset=0)


def on_diagonal(n: int) -> Array:
    return np.eye(n, dtype=bool)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    return np.tril(a, -1 if strict else 0) if lower else np.triu(a, 1 if strict else 0)


def halve_diagonal(a: Array) -> Array:
    """The lower triangle with half its diagonal: added to its transpose, it is `mirror(a)`."""
    return elementwise.where(on_diagonal(a.shape[-1]), 0.5 * a, np.tril(a))


def mirror(a: Array, lower: bool = True) -> Array:
    """The symmetric matrix that one triangle stands for."""
    below = np.tri(a.shape[-1], dtype=bool)
    return elementwise.where(below, a, flip(a)) if lower else elementwise.where(below, flip(a), a)


def times(first: Array, *others: Array) -> Array:
    """A product of matrices in the chain rule."""
    return core.chain_matmul(first, times(*others)) if others else first


def outer(left: Array, right: Array) -> Array:
    """`left @ right.T` in the chain rule; that of two columns fuses with what reads it."""
    if core.known(left.shape[-1]) and left.shape[-1] == 1:
        return elementwise.chain(left, flip(right))
    return core.chain_matmul(left, flip(right))


def like(a: Array, *others: Array, **options: Any) -> Array:
    """The `result` of a primitive whose value is shaped like its first operand."""
    return np.empty(a.shape, a.dtype)


def like_second(a: Array, b: Array, *others: Array, **options: Any) -> Array:
    return like(b)

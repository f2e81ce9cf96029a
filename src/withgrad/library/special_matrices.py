"""The functions of `scipy.linalg` that lay vectors or blocks out as a matrix."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.ops.core import Array
from withgrad.ops.registry import implements


@implements(la.block_diag)
def block_diag(*arrs: ArrayLike) -> Array:
    blocks = [np.atleast_2d(a) for a in arrs or (np.empty(0),)]
    stack = np.broadcast_shapes(*[block.shape[:-2] for block in blocks])
    rows, columns = [sum([block.shape[axis] for block in blocks]) for axis in (-2, -1)]
    result = np.zeros((*stack, rows, columns), np.result_type(*[block.dtype for block in blocks]))
    top = left = 0
    for block in blocks:
        height, width = block.shape[-2:]
        result[..., top : top + height, left : left + width] = block
        top, left = top + height, left + width
    return result


def _vector(x: ArrayLike) -> Array:
    x = np.asarray(x)
    if x.ndim != 1 or len(x) == 0:
        raise Refusal(
            "withgrad builds a matrix from one vector `c` that is not empty", "write a loop"
        )
    return x


@implements(la.toeplitz)
def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    column, row = _vector(c), _vector(c if r is None else r)
    return sliding_window_view(np.concatenate([column[::-1], row[1:]]), len(row))[::-1].copy()


@implements(la.hankel)
def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    column = _vector(c)
    row = np.zeros_like(column) if r is None else _vector(r)
    return sliding_window_view(np.concatenate([column, row[1:]]), len(row)).copy()


@implements(la.circulant)
def circulant(c: ArrayLike) -> Array:
    column = _vector(c)
    return toeplitz(column, np.concatenate([column[:1], column[:0:-1]]))

"""Factorisations of one plain matrix, by the BLAS and LAPACK that compiled products also use.

NumPy's own copy has a second thread pool, and the two would compete. LAPACK is column-major, so it
is handed transposes, which cost nothing, and asked the transposed question.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.ops.core import Array

_BLOCK = 64  # the largest matrix whose Cholesky derivative is not split in two
_UPPER = np.tri(_BLOCK, dtype=bool).T


@functools.cache
def scipy_linalg() -> Any:
    return importlib.import_module("scipy.linalg")  # slow to import, so only on need


@functools.cache
def _routine(name: str, dtype: np.dtype[Any]) -> Any:
    name = ("s" if dtype == np.float32 else "d") + name
    return getattr(scipy_linalg().blas, name, None) or getattr(scipy_linalg().lapack, name)


def factorize(a: Array) -> tuple[Array, Array]:
    """The transposed LU factors, and the pivots."""
    if a.size == 0:
        return a.copy(), np.empty(0, np.int32)
    factors, pivots, _ = _routine("getrf", a.dtype)(a)
    return factors.T, pivots


def solve(columns: Array, pivots: Array, b: Array, transposed: bool) -> Array:
    if b.size == 0:
        return b.copy()
    # The wrapper renumbers the pivots in place, so they must be ours.
    return _routine("getrs", b.dtype)(columns.T, pivots.copy(), b, trans=int(transposed))[0]


def solve_triangular(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Array:
    if b.size == 0:
        return b.copy()
    if a.flags.f_contiguous:
        a, lower, transposed = a.T, not lower, not transposed
    trsm = _routine("trsm", a.dtype)
    return trsm(1.0, a.T, b.T, side=1, lower=not lower, trans_a=int(transposed), diag=unit).T


def cholesky(a: Array, out: Array = None) -> Array:
    result = np.empty(a.shape, a.dtype) if out is None else out
    if a.size == 0:
        return result
    result[...] = a
    upper, failed = _routine("potrf", a.dtype)(result.T, overwrite_a=True)
    if failed:
        raise LinAlgError("Matrix is not positive definite")
    return upper.T


def cholesky_pullback(factor: Array, g: Array, out: Array = None) -> Array:
    """The cotangent of a matrix's lower triangle, given that of its Cholesky factor."""
    result = np.empty(factor.shape, factor.dtype) if out is None else out
    result.fill(0)
    if result.size:
        _reverse_cholesky(factor.T, g.T, result.T)
        result.ravel()[:: len(result) + 1] *= 0.5
    return result


def _reverse_cholesky(upper: Array, g: Array, out: Array) -> None:
    """Fills the upper triangle of `out` with twice the symmetric cotangent.

    Reversing the factorisation half by half takes under a third of the closed formula's flops.
    """
    n, dtype = len(upper), upper.dtype
    trmm, symm = _routine("trmm", dtype), _routine("symm", dtype)
    if n <= _BLOCK:
        mask = _UPPER[:n, :n]
        inverse, _ = _routine("trtri", dtype)(upper)
        middle = trmm(1.0, upper, np.where(mask, g, 0), side=1, trans_a=1, overwrite_b=True)
        half = symm(1.0, middle, inverse, side=1)
        np.copyto(out, trmm(1.0, inverse, half, side=1, trans_a=1, overwrite_b=True), where=mask)
        return
    k = n // 2
    first, corner = np.asfortranarray(upper[:k, :k]), np.asfortranarray(upper[:k, k:])
    _reverse_cholesky(upper[k:, k:], g[k:, k:], out[k:, k:])
    to_corner = symm(-1.0, out[k:, k:], corner, 1.0, g[:k, k:], side=1)
    out[:k, k:] = to_corner = _routine("trsm", dtype)(1.0, first, to_corner, overwrite_b=True)
    to_first = _routine("gemm", dtype)(-1.0, corner, to_corner, 1.0, g[:k, :k], trans_b=1)
    _reverse_cholesky(first, to_first, out[:k, :k])

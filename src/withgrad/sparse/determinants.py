"""The log determinant of a sparse precision matrix, for which SciPy has no function."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError

from withgrad.errors import Refusal
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.sparse.cholesky import Analysis, Cholesky
from withgrad.sparse.construction import any_matrix
from withgrad.sparse.recent import Memo

_ASYMMETRY = 1e-6  # of an entry, beside its row's and column's diagonal entries
_analyses: Memo[Analysis] = Memo(2**27, lambda a: a.places.nbytes + a.rows.nbytes)
# A search for random effects asks for one matrix many times.
_factors: Memo[Cholesky] = Memo(2**27, lambda factor: 2 * factor.values.nbytes, least=1)


def sparse_logdet(matrix: Any) -> float:
    """The log determinant of a symmetric positive definite sparse matrix. It has one derivative.

    >>> round(float(np.exp(sparse_logdet(sp.csr_array([[2.0, 1.0], [1.0, 2.0]])))), 6)
    3.0
    """
    if not sp.issparse(matrix):
        raise TypeError("sparse_logdet needs a sparse matrix: for an array, use np.linalg.slogdet")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind == "c":
        raise ValueError("sparse_logdet needs a matrix that is square and real")
    rows = any_matrix(matrix.tocsr())  # with the entries that happen to be zero
    return _logdet(rows.values.astype(np.float64), rows.major, rows.minor)


def _analysed(major: Array, minor: Array) -> Analysis:
    size = len(major) - 1
    return Analysis(size, np.repeat(np.arange(size), np.diff(major)), minor)


def _factorized(values: Array, major: Array, minor: Array) -> Cholesky:
    size = len(major) - 1
    matrix = sp.csr_array((values, minor, major), (size, size), copy=True)
    matrix.check_format()
    gaps, scales = abs(matrix - matrix.T).tocoo(), np.sqrt(np.abs(matrix.diagonal()))
    if np.any(gaps.data > _ASYMMETRY * scales[gaps.row] * scales[gaps.col]):
        raise LinAlgError("sparse_logdet needs a symmetric matrix")
    # An entry and its mirror image add up.
    shares = np.where(np.repeat(np.arange(size), np.diff(major)) == minor, 1.0, 0.5)
    factor = _analyses(_analysed, major, minor).factorize(shares * values)
    if factor is None or np.any(factor.pivots() <= 8 * size * np.finfo(float).eps * scales**2):
        raise LinAlgError("sparse_logdet needs a positive definite matrix")
    return factor


def _no_second_derivative(*args: object) -> tuple[Array, ...]:
    raise Refusal(
        "sparse_logdet has no second derivative", "use np.linalg.slogdet of a dense matrix"
    )


@primitive(
    vjp=_no_second_derivative, result=lambda values, *rest: np.empty(values.shape), can_fail=False
)
def _inverse_on_pattern(values: Array, major: Array, minor: Array) -> Array:
    return _factors(_factorized, values, major, minor).selected_inverse()


@primitive(
    vjp=lambda needed, g, ans, *arrays: (g * _inverse_on_pattern(*arrays), None, None),
    result=lambda *arrays: np.empty(()),
)
def _logdet(values: Array, major: Array, minor: Array) -> Array:
    return np.float64(_factors(_factorized, values, major, minor).log_determinant())

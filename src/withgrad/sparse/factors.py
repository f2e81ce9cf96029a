"""Factorisations of a square matrix of plain numbers, held by rows with no entry twice.

Cholesky's serves where it can. Failing that, the same panels serve as an LU factorisation while the
diagonal gives good pivots, and SuperLU, which exchanges rows, takes the rest.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from withgrad.sparse.cholesky import Analysis
from withgrad.sparse.kernels import Kernel, padded
from withgrad.sparse.recent import Memo

_ROUNDING = float(np.finfo(float).eps)
_LEAST_SYMMETRY = (
    0.5  # the share of entries that have a mirror image, for one pattern to serve both
)
_MOST_ZEROS = 0.5  # the share of stored zeros past which a pattern without them is worth analysing


class Factor(Protocol):
    bytes: int
    is_singular: bool  # to working precision, so that a solution is mostly rounding error

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray: ...


def _has_lost_a_pivot(pivots: np.ndarray, scales: np.ndarray) -> bool:
    return bool(np.any(np.abs(pivots) <= 8 * len(pivots) * _ROUNDING * scales))


class Pairs:
    """The entries of a pattern beside their mirror images. A missing one is at `len(minor)`."""

    def __init__(self, major: np.ndarray, minor: np.ndarray) -> None:
        size, count = len(major) - 1, len(minor)
        labels = sp.csr_array((np.arange(1, count + 1), minor, major), (size, size), copy=True)
        labels.check_format()
        pairs = sp.tril(labels + labels.T, format="coo")
        self.analysis: Analysis | None = None
        self.diagonal, self.bytes = labels.diagonal() - 1, 0
        if self.diagonal.min() < 0 or 2 * pairs.nnz - size > (2 - _LEAST_SYMMETRY) * count:
            return
        self.analysis = analysis = Analysis(size, pairs.row, pairs.col)
        rows = np.where(analysis.is_upper, pairs.col, pairs.row)
        columns = pairs.row + pairs.col - rows
        self.lower = (labels[rows, columns] - 1) % (count + 1)
        self.upper = (labels[columns, rows] - 1) % (count + 1)
        self.is_whole = 2 * pairs.nnz - size == count
        self.bytes = 40 * pairs.nnz + analysis.rows.nbytes + analysis.updates.nbytes


_pairs: Memo[Pairs] = Memo(2**27, lambda pairs: pairs.bytes)


class Panels:
    def __init__(self, analysis: Analysis, values: np.ndarray, offset: int, sign: float) -> None:
        self.analysis, self.values, self.offset, self.sign = analysis, values, offset, sign
        self.bytes, self.is_singular = values.nbytes, False

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        offsets = (self.offset, 0) if transposed else (0, self.offset)
        x = self.analysis.substitute(self.values, offsets, b)
        return x if self.sign > 0 else -x


def _by_panels(values: np.ndarray, pairs: Pairs, analysis: Analysis) -> Panels | None:
    diagonal = values.take(pairs.diagonal)
    values = values if pairs.is_whole else np.append(values, 0.0)
    lower, upper = values.take(pairs.lower), values.take(pairs.upper)
    sign, factor = 1.0 if diagonal[0] > 0 else -1.0, None
    # A product such as `B.T @ D @ B` is symmetric only up to rounding.
    if (lower == upper).all() or (np.abs(lower - upper) <= 8 * _ROUNDING * np.abs(lower)).all():
        stored = analysis.loaded(lower if sign > 0 else -lower)
        factor = Panels(analysis, stored, 0, sign) if analysis.eliminate(stored, True) else None
    if factor is None:
        stored = analysis.loaded(lower, upper)
        if not analysis.eliminate(stored, False):
            return None
        factor = Panels(analysis, stored, analysis.stored, 1.0)
    factor.is_singular = _has_lost_a_pivot(analysis.pivots(stored), np.abs(diagonal))
    return factor


class Pivoted:
    def __init__(self, transpose: sp.csc_array) -> None:
        self.factor = splu(transpose)
        self.bytes = 12 * self.factor.nnz
        sizes = abs(transpose)
        by_row, by_column = np.empty((2, transpose.shape[0]))
        by_row[self.factor.perm_r] = sizes.max(axis=1).toarray()
        by_column[self.factor.perm_c] = sizes.max(axis=0).toarray()
        pivots = self.factor.U.diagonal()
        self.is_singular = _has_lost_a_pivot(pivots, np.minimum(by_row, by_column))

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        return self.factor.solve(b, "N" if transposed else "T")  # type: ignore[no-any-return]


class Singular:
    bytes, is_singular = 0, True

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        return np.full(b.shape, np.nan)


def general(values: np.ndarray, major: np.ndarray, minor: np.ndarray) -> Factor:
    shape = (len(major) - 1,) * 2
    if not shape[0]:
        return Triangle(values, major, minor, True, False)
    if np.count_nonzero(values) < _MOST_ZEROS * len(values):
        matrix = sp.csr_array((values, minor, major), shape, copy=True)
        matrix.eliminate_zeros()
        values, major, minor = matrix.data, matrix.indptr, matrix.indices
    pairs = _pairs(Pairs, major, minor) if len(minor) else None
    factor = pairs and pairs.analysis and _by_panels(values, pairs, pairs.analysis)
    try:
        return factor or Pivoted(sp.csc_array((values, minor, major), shape, copy=True))
    except RuntimeError:
        return Singular()


def _substitute(
    size: int,
    values: np.ndarray,
    major: np.ndarray,
    minor: np.ndarray,
    diagonal: np.ndarray,
    x: np.ndarray,
    goes_down: bool,
    transposed: bool,
) -> None:
    for step in range(size):
        i = step if goes_down else size - 1 - step
        total, k = x[i] / diagonal[i] if transposed else x[i], major[i]
        while k < major[i + 1]:
            if minor[k] != i and transposed:
                x[minor[k]] -= values[k] * total
            elif minor[k] != i:
                total -= values[k] * x[minor[k]]
            k += 1
        x[i] = total if transposed else total / diagonal[i]


_substitution = Kernel(_substitute)


class Triangle:
    """A matrix that is its own factor. With `is_unit`, its diagonal of ones is not stored."""

    def __init__(
        self, values: np.ndarray, major: np.ndarray, minor: np.ndarray, lower: bool, is_unit: bool
    ) -> None:
        self.size, self.lower = len(major) - 1, lower
        matrix = sp.csr_array((values, minor, major), (self.size,) * 2)
        matrix.check_format()
        diagonal = np.ones(self.size) if is_unit else matrix.diagonal()
        self.arrays = padded(values, float), padded(major), padded(minor), padded(diagonal, float)
        self.bytes, self.is_singular = 16 * len(values), not diagonal.all()

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        if b.ndim == 2:
            return np.array([self.solve(x, transposed) for x in b.T]).reshape(b.shape[::-1]).T
        x = padded(b, float)
        _substitution(self.size, *self.arrays, x, self.lower != transposed, transposed)
        return x[: self.size]

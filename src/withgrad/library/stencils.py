"""Sliding a block of weights over an array of any dimension."""

from __future__ import annotations

import numpy as np

from withgrad.library.basics import span
from withgrad.ops.core import Array
from withgrad.ops.elementwise import where


def _add_windows(totals: Array, a: Array, weights: Array, axis: int, sparse: bool) -> None:
    if weights.ndim == 0:
        totals += weights * (where((weights == 0) & ~np.isfinite(a), 0.0, a) if sparse else a)
        return
    for k in range(len(weights)):
        window = span(a, axis, k, k + totals.shape[axis])
        _add_windows(totals, window, weights[k], axis + 1, sparse)


def slide(a: Array, weights: Array, sparse: bool = False) -> Array:
    """The weighted sum of each window that fits. If `sparse`, a zero weight hides even a NaN."""
    if a.ndim == 1 and not sparse:
        return np.correlate(a, weights)
    shape = [n - width + 1 for n, width in zip(a.shape, weights.shape)]
    totals = np.zeros(shape, np.promote_types(a.dtype, weights.dtype))
    if sparse and np.any(weights == 0) and not np.all(np.isfinite(a)):
        _add_windows(totals, a, weights, 0, True)
    else:
        _add_windows(totals, a, weights, 0, False)
    return totals

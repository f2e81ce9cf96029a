"""Sliding a block of weights over an array of any dimension."""

from __future__ import annotations

import numpy as np

from withgrad.library.basics import span
from withgrad.ops.core import Array


def _add_windows(totals: Array, a: Array, weights: Array, axis: int) -> None:
    if weights.ndim == 0:
        totals += weights * a
        return
    for k in range(len(weights)):
        _add_windows(totals, span(a, axis, k, k + totals.shape[axis]), weights[k], axis + 1)


def slide(a: Array, weights: Array) -> Array:
    """The weighted sum of each window that fits inside the array."""
    if a.ndim == 1:
        return np.correlate(a, weights)
    shape = [n - width + 1 for n, width in zip(a.shape, weights.shape)]
    totals = np.zeros(shape, np.promote_types(a.dtype, weights.dtype))
    _add_windows(totals, a, weights, 0)
    return totals

"""Shows the comparisons behind an index, so that its ties, and searches made with it, are noticed.

Kernels find an index out of a derivative's sight. Comparing the neighbours again changes nothing.
"""

from __future__ import annotations

import numpy as np

from withgrad.ops import probes
from withgrad.ops.core import Array


def _depending_on(index: Array, comparisons: Array, limit: int) -> Array:
    """The index, which is at most `limit`, in a form that keeps the comparisons alive."""
    return np.minimum(index, limit + comparisons)


def beside_its_rivals(index: Array, values: Array, axis: int) -> Array:
    """For the place of the largest or smallest value along an axis."""
    if probes.orders() == 0 or values.dtype.kind != "f":
        return index
    count, place = values.shape[axis], np.expand_dims(index, axis)
    before, best, after = [
        np.take_along_axis(values, (place + k) % count, axis) for k in (-1, 0, 1)
    ]
    return _depending_on(index, np.squeeze((before < best) | (best < after), axis), count - 1)


def between_its_entries(places: Array, table: Array, values: Array) -> Array:
    """For the places of values in a sorted table."""
    if probes.orders() == 0 or "f" not in (table.dtype.kind, values.dtype.kind):
        return places
    count = len(table)
    if count == 0:
        return places
    below, above = table[np.maximum(places - 1, 0)], table[np.minimum(places, count - 1)]
    return _depending_on(places, (below > values) | (above < values), count)

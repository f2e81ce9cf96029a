"""Products with a sparse matrix, in time and memory that follow its number of entries.

Each connection moves a whole row of the batch, so the time goes on fetching rows. Connections are
therefore visited tile by tile, where a tile's rows fit in the processor's cache.
"""

from __future__ import annotations

import numpy as np

import withgrad as wg
from withgrad.learn.wiring import Array

_LEAST_FOR_KERNELS = 512  # connections; below this, gathering costs less than compiling would
_TILE = 512  # units read
_BANDS = 8  # of the units written, each of which a thread can take


class SparsePattern:
    """Where the weights sit, and the order in which to visit them in each direction."""

    def __init__(self, sources: Array, targets: Array, n_in: int, n_out: int) -> None:
        self.sources, self.targets = np.ascontiguousarray(sources), np.ascontiguousarray(targets)
        self.n_out = n_out
        self.forward = _tour(sources, targets, n_out)
        self.backward = _tour(targets, sources, n_in)
        self.sizes = n_out, *(int(np.diff(tour[0]).max()) for tour in (self.forward, self.backward))

    def product(self, weights: Array, a: Array) -> Array:
        if a.ndim == 2 and len(weights) >= _LEAST_FOR_KERNELS:
            return _product(weights, a, *self.forward, *self.backward, sizes=self.sizes)
        terms = a[self.sources] * (weights[:, None] if a.ndim == 2 else weights)
        out = np.zeros((self.n_out, *a.shape[1:]))
        np.add.at(out, self.targets, terms)
        return out


def _band_size(units: int) -> int:
    return (units + _BANDS - 1) // _BANDS


def _tour(read: Array, written: Array, units: int) -> tuple[Array, ...]:
    """Where each band starts; and for each connection in turn, its weight and its two ends."""
    bands = written // max(_band_size(units), 1)
    order = np.lexsort((read, written, read // _TILE, bands))
    starts = np.searchsorted(bands[order], np.arange(_BANDS + 1))
    return starts, order, read[order].astype(np.uint32), written[order].astype(np.uint32)


@wg.jit
def _sums(weights: Array, a: Array, tour: tuple[Array, ...], units: int, longest: int) -> Array:
    starts, order, read, written = tour
    size, in_order = _band_size(units), weights[order]
    out = np.zeros((_BANDS, size, a.shape[1]))
    for band in range(_BANDS):
        for offset in range(longest):  # a known length shows the compiler that threads will pay
            k = starts[band] + offset
            if k < starts[band + 1]:
                out[band, written[k] - band * size] += in_order[k] * a[read[k]]
    return out.reshape(_BANDS * size, a.shape[1])[:units]


@wg.jit
def _slopes(
    weights: Array, a: Array, g: Array, tour: tuple[Array, ...], longest: int
) -> tuple[Array, Array]:
    """Both cotangents in one pass, as both need the same rows of `g`."""
    starts, order, read, written = tour
    size, in_order = _band_size(len(a)), weights[order]
    of_a, by_band = np.zeros((_BANDS, size, a.shape[1])), np.empty((_BANDS, longest))
    for band in range(_BANDS):
        for offset in range(longest):
            k = starts[band] + offset
            if k < starts[band + 1]:
                row, unit, weight, slope = g[read[k]], written[k], in_order[k], 0.0
                for i in range(a.shape[1]):
                    of_a[band, unit - band * size, i] += weight * row[i]
                    slope += a[unit, i] * row[i]
                by_band[band, offset] = slope
    of_weights = np.empty(len(order))
    for band in range(_BANDS):
        for k in range(starts[band], starts[band + 1]):
            of_weights[order[k]] = by_band[band, k - starts[band]]
    return of_weights, of_a.reshape(_BANDS * size, a.shape[1])[: len(a)]


def _cotangents(
    g: Array, ans: Array, weights: Array, a: Array, *tours: Array, sizes: tuple[int, ...]
) -> tuple[Array, ...]:
    slopes = _slopes(weights, a, g, tours[4:], sizes[2])
    return (*slopes, *[None] * len(tours))


@wg.custom_gradient(_cotangents)
def _product(weights: Array, a: Array, *tours: Array, sizes: tuple[int, ...]) -> Array:
    """`sizes` has the number of outputs, and the longest band forward and backward."""
    return _sums(weights, a, tours[:4], sizes[0], sizes[1])

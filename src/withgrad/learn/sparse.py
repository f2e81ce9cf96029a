"""Products with a sparse matrix, in time and memory that follow its number of entries.

Each connection moves a whole row of the batch. A unit's connections are visited together, so that
its sums stay in registers and threads can share out the units.
"""

from __future__ import annotations

import numpy as np

import withgrad as wg
from withgrad.learn.wiring import Array

_LEAST_FOR_KERNELS = 512  # connections; below this, gathering costs less than compiling would
_TILE = 512  # units whose rows fit in the processor's cache together


class SparsePattern:
    """Where the weights sit, and the order in which to visit them in each direction."""

    def __init__(self, sources: Array, targets: Array, n_in: int, n_out: int) -> None:
        # Unsigned indices spare the kernels Python's rule for negative ones.
        self.sources, self.targets = sources.astype(np.uint32), targets.astype(np.uint32)
        self.n_out = n_out
        self.tiles = _tiles(self.sources, self.targets)
        self.by_target = _grouped(self.sources, self.targets, n_out)
        self.by_source = _grouped(self.targets, self.sources, n_in)
        self.longest = tuple(
            int(np.diff(groups[0]).max(initial=0)) for groups in (self.by_target, self.by_source)
        )

    def product(self, weights: Array, a: Array) -> Array:
        if a.ndim == 2 and len(weights) >= _LEAST_FOR_KERNELS:
            indices = *self.tiles, *self.by_target, *self.by_source
            return _product(weights, a, *indices, longest=self.longest)
        terms = a[self.sources] * (weights[:, None] if a.ndim == 2 else weights)
        out = np.zeros((self.n_out, *a.shape[1:]))
        np.add.at(out, self.targets, terms)
        return out


def _tiles(sources: Array, targets: Array) -> tuple[Array, ...]:
    """The ends of each connection, tile by tile; and each weight's place in that order."""
    order = np.lexsort((sources, targets, sources // _TILE))
    return sources[order], targets[order], np.argsort(order).astype(np.uint32)


def _grouped(read: Array, written: Array, units: int) -> tuple[Array, ...]:
    """Where each written unit's connections start; and for each in turn, its weight and far end."""
    order = np.lexsort((read, written))
    starts = np.searchsorted(written[order], np.arange(units + 1))
    return starts.astype(np.uint32), order.astype(np.uint32), read[order]


def _at(values: Array, position: int | Array) -> Array:
    """An index that plainly cannot fail lets the compiler drop a result that nobody uses."""
    return values[min(int(position), len(values) - 1)]


def _gathered(values: Array, positions: Array) -> Array:
    out = np.empty(len(positions))
    for k in range(len(positions)):
        out[k] = _at(values, positions[k])
    return out


@wg.jit
def _sums(weights: Array, a: Array, groups: tuple[Array, ...], longest: int) -> Array:
    starts, order, read = groups
    in_order, out = _gathered(weights, order), np.empty((len(starts) - 1, a.shape[1]))
    for unit in range(len(out)):
        first = int(starts[unit])
        # The bound changes nothing, but tells the compiler whether threads will pay.
        count = min(int(starts[unit + 1]) - first, longest)
        for i in range(a.shape[1]):
            total = 0.0
            for k in range(count):
                total += _at(in_order, first + k) * _at(a, _at(read, first + k))[i]
            out[unit, i] = total
    return out


@wg.jit
def _weight_slopes(a: Array, g: Array, tiles: tuple[Array, ...]) -> Array:
    sources, targets, places = tiles
    slopes = np.empty(len(sources))
    for k in range(len(sources)):
        slopes[k] = a[sources[k]] @ g[targets[k]]
    return _gathered(slopes, places)


def _cotangents(
    g: Array, ans: Array, weights: Array, a: Array, *indices: Array, longest: tuple[int, ...]
) -> tuple[Array | None, ...]:
    of_a = _sums(weights, g, indices[6:], longest[1])
    return (_weight_slopes(a, g, indices[:3]), of_a, *[None] * len(indices))


@wg.custom_gradient(_cotangents)
def _product(weights: Array, a: Array, *indices: Array, longest: tuple[int, ...]) -> Array:
    """`indices` has the tiles, then the connections grouped by target and by source."""
    return _sums(weights, a, indices[3:6], longest[0])

"""Products with a sparse matrix, in time and memory that follow its number of entries."""

from __future__ import annotations

import numpy as np

import withgrad as wg
from withgrad.learn.wiring import Array

_LEAST_FOR_KERNELS = 512  # connections; below this, gathering costs less than compiling would


class SparsePattern:
    """Where the weights sit, with the connections grouped by target and by source."""

    def __init__(self, sources: Array, targets: Array, n_in: int, n_out: int) -> None:
        self.sources, self.targets = np.ascontiguousarray(sources), np.ascontiguousarray(targets)
        self.n_out = n_out
        self.by_target = _grouped(targets, sources, n_out)
        self.by_source = _grouped(sources, targets, n_in)

    def product(self, weights: Array, a: Array) -> Array:
        if a.ndim == 2 and len(weights) >= _LEAST_FOR_KERNELS:
            return _product(weights, a, *self.by_target, *self.by_source)
        out = np.zeros((self.n_out, *a.shape[1:]))
        np.add.at(
            out, self.targets, a[self.sources] * (weights[:, None] if a.ndim == 2 else weights)
        )
        return out


def _grouped(keys: Array, others: Array, count: int) -> tuple[Array, Array, Array]:
    """Where each key's connections start, their places among the weights, and their other ends."""
    order = np.lexsort((others, keys))
    starts = np.searchsorted(keys[order], np.arange(count + 1))
    return starts, order, others[order]


@wg.jit
def _sums(weights: Array, a: Array, starts: Array, order: Array, ends: Array) -> Array:
    out, sorted_weights = np.zeros((len(starts) - 1, a.shape[1])), weights[order]
    for j in range(len(out)):
        for k in range(starts[j], starts[j + 1]):
            out[j] += sorted_weights[k] * a[ends[k]]
    return out


@wg.jit
def _weight_slopes(g: Array, a: Array, starts: Array, order: Array, ends: Array) -> Array:
    slopes = np.zeros(len(order))
    for j in range(len(g)):
        for k in range(starts[j], starts[j + 1]):
            slopes[order[k]] = g[j] @ a[ends[k]]
    return slopes


def _cotangents(
    g: Array, ans: Array, weights: Array, a: Array, *groups: Array
) -> tuple[Array, ...]:
    # Reversed as written, the loops would scatter; grouped by source, they gather again.
    slopes = _weight_slopes(g, a, *groups[:3]), _sums(weights, g, *groups[3:])
    return (*slopes, *[None] * len(groups))


@wg.custom_gradient(_cotangents)
def _product(weights: Array, a: Array, *groups: Array) -> Array:
    return _sums(weights, a, *groups[:3])

"""What the named families share. Their densities, moments and quantiles are the engine's."""

from __future__ import annotations

import math

import numpy as np

from withgrad import value_of
from withgrad.extend import Array, Distribution, continuous, followed
from withgrad.prob.measure import Measure
from withgrad.prob.types import KernelFunction, Seed


class Family(Measure):
    """Parameters that are arrays broadcast, and give an array of independent outcomes."""

    def __init__(self, *parameters: Array) -> None:
        self.parameters = parameters
        self.shape: tuple[int, ...] = parameters[0].shape
        for p in parameters[1:]:
            if p.ndim:
                self.shape = np.broadcast_shapes(self.shape, p.shape)

    def _distribution(self) -> Distribution:
        raise NotImplementedError

    def _entries(self) -> list[Measure]:
        """The independent measure of each entry of an outcome."""
        columns = [np.ravel(np.broadcast_to(p, self.shape)) for p in self.parameters]
        return [type(self)(*[p[k] for p in columns]) for k in range(math.prod(self.shape))]

    def _entry_by_entry(self) -> Measure:
        def appending(entry: Measure) -> KernelFunction:
            return lambda done: entry.map(lambda x: (*done, x))

        first, *others = self._entries()
        measure = first.map(lambda x: (x,))
        for entry in others:
            measure = measure.bind(appending(entry))
        return measure.map(self._assembled)

    def _assembled(self, entries: tuple[Array, ...]) -> Array:
        stacked = np.stack(entries)
        return np.reshape(stacked, self.shape + stacked.shape[1:])

    @followed
    @continuous
    def mean(self, samples: int | None = None, rng: Seed = None) -> Array:
        if samples is not None:
            return super().mean(samples, rng)
        return self._distribution().mean() + np.zeros(self.shape)

    @followed
    @continuous
    def variance(self, samples: int | None = None, rng: Seed = None) -> Array:
        if samples is not None:
            return super().variance(samples, rng)
        return self._distribution().var() + np.zeros(self.shape)

    def __repr__(self) -> str:
        shown = [repr(np.asarray(p).tolist()) for p in value_of(self.parameters)]
        return f"{type(self).__name__}({', '.join(shown)})"

"""The mass matrix: a scale for each parameter, and a few directions to stretch or shrink.

It is learnt from the gradients as well as the draws, by minimising the Fisher divergence from a
standard normal, as nutpie does. For a normal posterior that is exact after a handful of draws.
Once there are draws enough, each parameter is rescaled to the spread that they show, which crosses
long tails sooner.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_MOST_DIRECTIONS = 32
_MOST_PARAMETERS = 500  # beyond this, warm-up is too short to tell correlation from noise
_ENOUGH_FOR_SPREADS = 100
_WORTH_STRETCHING = 2.0  # a direction's ratio of variances


class Metric(NamedTuple):
    """The matrix `diag(scale) @ (I + directions.T @ diag(stretches) @ directions)`.

    It takes whitened coordinates to the sampler's. Only the first `rank[0]` directions count.
    """

    scale: np.ndarray
    directions: np.ndarray
    stretches: np.ndarray
    rank: np.ndarray

    def colour(self, momentum: np.ndarray, velocity: np.ndarray) -> None:
        velocity[:] = momentum
        self._stretch(velocity)
        velocity *= self.scale

    def whiten(self, slopes: np.ndarray, force: np.ndarray) -> None:
        force[:] = self.scale * slopes
        self._stretch(force)

    def _stretch(self, v: np.ndarray) -> None:
        for k in range(self.rank[0]):  # they are orthogonal, so one at a time will do
            v += self.stretches[k] * np.sum(self.directions[k] * v) * self.directions[k]

    def learn(self, window: np.ndarray, correlations: bool) -> bool:
        """Fits itself to rows of a position and its slopes. False if they have hardly moved."""
        n = len(self.scale)
        moves = np.count_nonzero(window[1:, 0] != window[:-1, 0])
        if moves < 3:
            return False
        mean = window.sum(axis=0) / len(window)
        centred = window - mean
        spread, steepness = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(window)).reshape(
            2, n
        )
        # A density that is flat or exponential has a gradient that says nothing of its width.
        informative = steepness > 1e-6 * np.abs(mean[n:])
        scale = np.where(informative, np.sqrt(spread / steepness), spread)
        usable = np.isfinite(scale) & (scale > 0)
        self.scale[usable], self.rank[0] = scale[usable], 0
        if correlations and 1 < n <= _MOST_PARAMETERS and moves > 1.5 * n + 20:
            if (informative & usable).all():
                self._learn_directions(centred[:, :n] / scale, centred[:, n:] * scale)
        if moves >= _ENOUGH_FOR_SPREADS:
            rank = self.rank[0]
            widening = ((1 + self.stretches[:rank]) ** 2 - 1) @ self.directions[:rank] ** 2
            self.scale[usable] = (spread / np.sqrt(1 + widening))[usable]
        return True

    def _learn_directions(self, positions: np.ndarray, slopes: np.ndarray) -> None:
        spread, steepness = positions.T @ positions, slopes.T @ slopes
        # The geometric mean of the one covariance and the inverse of the other.
        root, inverse_root = _powers(steepness, 0.5, -0.5)
        (middle,) = _powers(root @ spread @ root, 0.5)
        variances, vectors = np.linalg.eigh(inverse_root @ middle @ inverse_root)
        oddness = np.abs(np.log(variances))
        chosen = np.argsort(-oddness)[: len(self.stretches)]
        chosen = chosen[oddness[chosen] > np.log(_WORTH_STRETCHING)]
        if np.isfinite(oddness).all():
            self.rank[0] = len(chosen)
            self.directions[: len(chosen)] = vectors.T[chosen]
            self.stretches[: len(chosen)] = np.sqrt(variances[chosen]) - 1


def _powers(matrix: np.ndarray, *exponents: float) -> list[np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-16 * values[-1])
    return [(vectors * values**exponent) @ vectors.T for exponent in exponents]


def unit_metric(n: int) -> Metric:
    room = min(n, _MOST_DIRECTIONS) if n <= _MOST_PARAMETERS else 1
    return Metric(np.ones(n), np.zeros((room, n)), np.zeros(room), np.zeros(1, np.int64))

"""The mass matrix: a scale for each parameter, and a few directions to stretch or shrink.

It is learnt from the gradients as well as the draws, by minimising the Fisher divergence from a
standard normal, as nutpie does. For a normal posterior that is exact after a handful of draws.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_MOST_DIRECTIONS = 32
_MOST_PARAMETERS = 500  # beyond this, warm-up is too short to tell correlation from noise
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

    def learn(self, positions: np.ndarray, slopes: np.ndarray, correlations: bool) -> bool:
        """Fits itself to a window of draws. False if the chain has hardly moved in it."""
        moves = np.count_nonzero(np.diff(positions, axis=0).any(axis=1))
        if moves < 3:
            return False
        spread, steepness = positions.std(axis=0), slopes.std(axis=0)
        # A density that is flat or exponential has a gradient that says nothing of its width.
        informative = spread * steepness > 1e-6 * np.abs(slopes.mean(axis=0)) * spread
        scale = np.where(informative, np.sqrt(spread / steepness), spread)
        self.scale[:] = np.where(np.isfinite(scale) & (scale > 0), scale, self.scale)
        self.rank[0] = 0
        if correlations and informative.all() and 1 < len(scale) <= _MOST_PARAMETERS:
            if moves > 1.5 * len(scale) + 10:
                self._learn_directions(positions / self.scale, slopes * self.scale)
        return True

    def _learn_directions(self, positions: np.ndarray, slopes: np.ndarray) -> None:
        ridge = 1e-10 * np.eye(positions.shape[1])
        spread, steepness = np.cov(positions.T) + ridge, np.cov(slopes.T) + ridge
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

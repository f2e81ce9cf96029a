"""The mass matrix: a scale for each parameter, and a few directions to stretch or shrink.

It is learnt from the gradients as well as the draws, by minimising the Fisher divergence from a
standard normal, as nutpie does. For a normal posterior that is exact after a handful of draws.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

_MOST_DIRECTIONS = 100
_FEWEST_TO_SPLIT, _MOST_ROWS = 30, 64  # of draws that are too few for a whole covariance matrix
_WORTH_STRETCHING = 2.0  # a direction's ratio of variances, however noisy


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
        amounts = np.empty(len(self.stretches))
        for k in range(self.rank[0]):
            amounts[k] = self.stretches[k] * np.sum(self.directions[k] * v)
        for k in range(self.rank[0]):
            v += amounts[k] * self.directions[k]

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
        if correlations and n > 1 and (informative & usable).all():
            self._learn_directions(centred[:, :n] / scale, centred[:, n:] * scale, moves)
        return True

    def _learn_directions(self, positions: np.ndarray, slopes: np.ndarray, moves: int) -> None:
        rows, n = positions.shape
        if moves > 2 * n + 2:
            axes = _principal_axes(positions, slopes, 0.0)
        elif moves > _FEWEST_TO_SPLIT:
            # Most of the axes are noise. Draws that did not choose them show which.
            split = rows * 2 // 3
            thinned = slice(0, split, split // _MOST_ROWS + 1)
            axes = _principal_axes(positions[thinned], slopes[thinned], 0.1 * n)
            positions, slopes = positions[split:], slopes[split:]
        else:
            return
        variances = np.sqrt((positions @ axes).var(axis=0) / (slopes @ axes).var(axis=0))
        oddness = np.abs(np.log(variances))
        chosen = np.argsort(-oddness)[: len(self.stretches)]
        least = min(1.1 + 1.5 * math.sqrt(n / moves), _WORTH_STRETCHING)
        chosen = chosen[oddness[chosen] > math.log(least)]
        if np.isfinite(oddness).all():
            self.rank[0] = len(chosen)
            self.directions[: len(chosen)] = axes.T[chosen]
            self.stretches[: len(chosen)] = np.sqrt(variances[chosen]) - 1


def _principal_axes(positions: np.ndarray, slopes: np.ndarray, ridge: float) -> np.ndarray:
    """As columns, those of the geometric mean of the one covariance and the other's inverse."""
    rows, n = positions.shape
    if n > 2 * rows:
        basis, _ = np.linalg.qr(np.vstack([positions, slopes]).T)
        return basis @ _principal_axes(positions @ basis, slopes @ basis, ridge)
    spread, steepness = (part.T @ part + ridge * np.eye(n) for part in (positions, slopes))
    root, inverse_root = _powers(steepness, 0.5, -0.5)
    (middle,) = _powers(root @ spread @ root, 0.5)
    return np.linalg.eigh(inverse_root @ middle @ inverse_root)[1]


def _powers(matrix: np.ndarray, *exponents: float) -> list[np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-16 * values[-1])
    return [(vectors * values**exponent) @ vectors.T for exponent in exponents]


def unit_metric(n: int) -> Metric:
    room = min(n, _MOST_DIRECTIONS)
    return Metric(np.ones(n), np.zeros((room, n)), np.zeros(room), np.zeros(1, np.int64))

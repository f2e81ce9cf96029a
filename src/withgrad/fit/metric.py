"""The mass matrix: a scale for each parameter, and a few directions to stretch or shrink.

It is learnt from the gradients as well as the draws, by minimising the Fisher divergence from a
standard normal, as nutpie does. For a normal posterior that is exact after a handful of draws.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

_MOST_DIRECTIONS = 100
_MOST_DENSE = 32  # parameters, for which a whole matrix is quicker than even one direction
_FEWEST_TO_SPLIT, _MOST_ROWS = 30, 64  # of draws that are too few for a whole covariance matrix
_WORTH_STRETCHING = 2.0  # a direction's ratio of variances, however noisy
_DIRECTIONS_PER_STEP = 16  # that cost about as much as the rest of a step of a cheap model


class Metric(NamedTuple):
    """The matrix `diag(scale) @ (I + directions.T @ diag(stretches) @ directions)`.

    It takes whitened coordinates to the sampler's. Only the first `rank[0]` directions count.
    With few parameters, `dense` is the second factor multiplied out; otherwise it has no rows.
    Whitened vectors are as long as its rows, which zeros pad so as to fill whole SIMD registers.
    """

    scale: np.ndarray
    directions: np.ndarray
    stretches: np.ndarray
    rank: np.ndarray
    dense: np.ndarray

    def colour(self, momentum: np.ndarray) -> np.ndarray:
        n = len(self.scale)
        return self.scale * self._stretched(momentum[:n])[:n]

    def whiten(self, slopes: np.ndarray) -> np.ndarray:
        return self._stretched(self.scale * slopes)

    def _stretched(self, v: np.ndarray) -> np.ndarray:
        if len(self.dense):
            return v @ self.dense
        v = v.copy()
        for k in range(self.rank[0]):  # they are orthogonal, so none disturbs another
            v += self.stretches[k] * np.sum(self.directions[k] * v) * self.directions[k]
        return v

    def learn(self, window: np.ndarray, correlations: bool) -> bool:
        """Fits itself to rows of a position and its slopes. False if they have hardly moved."""
        n = len(self.scale)
        moves = int(np.count_nonzero(window[1:, 0] != window[:-1, 0]))
        if moves < 3:
            return False
        mean = window.sum(axis=0) / len(window)
        centred = window - mean
        spread, steepness = np.sqrt(_sums_of_squares(centred) / len(window)).reshape(2, n)
        # A density that is flat or exponential has a gradient that says nothing of its width.
        informative = steepness > 1e-6 * np.abs(mean[n:])
        scale = np.where(informative, np.sqrt(spread / steepness), spread)
        usable = np.isfinite(scale) & (scale > 0)
        self.scale[usable], self.rank[0] = scale[usable], 0
        if correlations and n > 1 and (informative & usable).all():
            self._learn_directions(centred[:, :n] / scale, centred[:, n:] * scale, moves)
        if len(self.dense):
            directions = self.directions[: self.rank[0]]
            self.dense[:, :n] = (
                np.eye(n) + directions.T * self.stretches[: self.rank[0]] @ directions
            )
        return True

    def _learn_directions(self, positions: np.ndarray, slopes: np.ndarray, moves: int) -> None:
        rows, n = positions.shape
        is_complete = moves > 2 * n + 2
        if is_complete:
            axes = _principal_axes(positions, slopes, 0.0)
        elif moves > _FEWEST_TO_SPLIT:
            # Most of the axes are noise. Draws that did not choose them show which.
            split = rows * 2 // 3
            thinned = slice(0, split, split // _MOST_ROWS + 1)
            axes = _principal_axes(positions[thinned], slopes[thinned], 0.1 * n)
            positions, slopes = positions[split:], slopes[split:]
        else:
            return
        variances = np.sqrt(_sums_of_squares(positions @ axes) / _sums_of_squares(slopes @ axes))
        oddness = np.abs(np.log(variances))
        chosen = np.argsort(-oddness)[: len(self.stretches)]
        least = min(1.1 + 1.5 * math.sqrt(n / moves), _WORTH_STRETCHING)
        chosen = chosen[oddness[chosen] > math.log(least)]
        if not np.isfinite(oddness).all():
            return
        directions, factors, rank = axes.T[chosen], np.sqrt(variances[chosen]), len(chosen)
        self.directions[:rank], self.stretches[:rank] = directions, factors - 1
        if not is_complete and not len(self.dense) and rank > _DIRECTIONS_PER_STEP // 4:
            rank = _rank_that_pays(positions, slopes, directions, factors)
        self.rank[0] = rank


def _sums_of_squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", rows, rows)


def _rank_that_pays(
    positions: np.ndarray, slopes: np.ndarray, directions: np.ndarray, factors: np.ndarray
) -> int:
    """A trajectory's steps go by the widest direction over the narrowest. If many others are about
    as wide or as narrow as those that were found, stretching these only makes each step dearer.
    """
    ranks = sorted({*(2**k for k in range(len(factors).bit_length())), len(factors)})
    costs = 1 + np.array(ranks) / _DIRECTIONS_PER_STEP
    for rows, change in (positions, factors**-2 - 1), (slopes, factors**2 - 1):
        rows = rows[:: len(rows) // (2 * _MOST_ROWS) + 1]
        gram, along = rows @ rows.T, rows @ directions.T
        stretched = [gram + along[:, :r] * change[:r] @ along[:, :r].T for r in ranks]
        costs *= np.sqrt(np.linalg.eigvalsh(stretched)[:, -1])
    return ranks[costs.argmin()]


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
    dense = np.eye(n, n + -n % 8) if n <= _MOST_DENSE else np.empty((0, n))
    return Metric(np.ones(n), np.zeros((room, n)), np.zeros(room), np.zeros(1, np.int64), dense)

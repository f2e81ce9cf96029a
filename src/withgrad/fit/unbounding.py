"""A smooth map from all of space onto the inside of the bounds, whose shape is learnt in warm-up.

A bounded entry lies `gap = knee * softplus(u)` from its nearer bound, shrunk by `1 + gap / width`
if it has two. With the knee far away these are the usual log and logit transforms. But those bend
a posterior that reaches up to its bound; a knee below its bulk keeps it straight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_FAR_KNEE = 1e100
_KNEES_TRIED = np.array([0.125, 0.25, 0.5, 1.0])  # as shares of the mean gap
# Ways to settle an entry's near tie: for any knee but the far one, for that, or for the nearest.
_FAVOURS = np.array([[1.1, 1, 1, 1, 1], [0.9, 1, 1, 1, 1], [1.1, 0.9, 1, 1, 1]])[..., None]
_ROWS_TO_JUDGE_BY = 150


class Constraints(NamedTuple):
    bounded: np.ndarray
    edge: np.ndarray
    side: np.ndarray
    inverse_width: np.ndarray | None  # None if no entry has two bounds
    knee: np.ndarray

    def apply(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The bounded point, and the log Jacobian up to a constant. Leading axes are kept."""
        if not len(self.bounded):
            return free, 0.0
        x, u = free.copy(), free[..., self.bounded]
        softplus = np.logaddexp(0.0, u)
        gap, log_slope = self.knee * softplus, u - softplus
        if self.inverse_width is not None:
            share = gap * self.inverse_width
            gap, log_slope = gap / (1 + share), log_slope - 2 * np.log1p(share)
        x[..., self.bounded] = self.edge + self.side * gap
        return x, np.sum(log_slope, axis=-1)

    def invert(self, x: np.ndarray) -> np.ndarray:
        free, gap = x.copy(), self.side * (x[self.bounded] - self.edge)
        if self.inverse_width is not None:
            gap = gap / (1 - gap * self.inverse_width)
        free[self.bounded], _ = _unbent(gap, 0.0, self.knee)
        return free

    def learn(self, window: np.ndarray) -> float:
        """Moves each knee to where its entry looks most normal, by the Fisher divergence.

        The rows, each a position and its slopes, are rewritten in the new coordinates. The result
        is the change in the log density of the last.
        """
        if not len(self.bounded) or len(window) < _ROWS_TO_JUDGE_BY:
            return 0.0
        slope_columns = self.bounded + window.shape[1] // 2
        u, slopes = window[:, self.bounded], window[:, slope_columns]
        softplus = np.logaddexp(0.0, u)
        gap, sigmoid = self.knee * softplus, -np.expm1(-softplus)
        pull = (slopes - 1 + sigmoid) / (self.knee * sigmoid)  # the slope in the gap

        tried = np.multiply.outer([1.0, *_KNEES_TRIED], gap.mean(axis=0))
        tried[0] = _FAR_KNEE
        thinned = slice(None, None, len(window) // _ROWS_TO_JUDGE_BY)
        positions, forces = _unbent(gap[thinned].T, pull[thinned].T, tried[..., None])
        misfit = _spread(positions) * _spread(forces)
        if not np.isfinite(misfit.sum()):
            return 0.0
        # Straight suits entries that add, and logarithms those that multiply.
        choices = [tuple((misfit * favour).argmin(axis=0)) for favour in _FAVOURS]
        can_tell = len(window) > 2 * window.shape[1]
        knees = [np.choose(c, tried) for c in dict.fromkeys(choices if can_tell else choices[:1])]

        def joint_misfit(knee: np.ndarray) -> float:
            rows = window.copy()
            rows[:, self.bounded], rows[:, slope_columns] = _unbent(gap, pull, knee)
            return _misfit_once_whitened(rows)

        knee = min(knees, key=joint_misfit) if len(knees) > 1 else knees[0]
        new_u, new_slopes = _unbent(gap, pull, knee)
        if not np.isfinite(new_u.sum() + new_slopes.sum()):
            return 0.0
        self.knee[:], window[:, self.bounded], window[:, slope_columns] = knee, new_u, new_slopes
        return float(np.sum(np.logaddexp(0.0, -u[-1]) - np.logaddexp(0.0, -new_u[-1])))


def _spread(x: np.ndarray) -> np.ndarray:
    centred = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
    return np.vecdot(centred, centred)


def _misfit_once_whitened(rows: np.ndarray) -> float:
    """The Fisher divergence that the best dense metric would leave, up to constants."""
    n, centred = rows.shape[1] // 2, rows - rows.mean(axis=0)
    moments = centred.T @ centred
    product = moments[:n, :n] @ moments[n:, n:]
    if not np.isfinite(product).all():
        return np.inf
    return float(np.sqrt(np.abs(np.linalg.eigvals(product))).sum())


def _unbent(
    gap: np.ndarray, pull: np.ndarray | float, knee: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The free coordinate for a gap, and the slope in it of the log density with its Jacobian."""
    softplus = gap / knee
    sigmoid = -np.expm1(-softplus)
    return softplus + np.log(sigmoid), pull * knee * sigmoid + 1 - sigmoid


def constraints_for(start: np.ndarray, low: np.ndarray, high: np.ndarray) -> Constraints:
    bounded = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    from_low, inverse_width = (start - low <= high - start)[bounded], 1 / (high - low)[bounded]
    return Constraints(
        bounded,
        np.where(from_low, low[bounded], high[bounded]),
        np.where(from_low, 1.0, -1.0),
        inverse_width if inverse_width.any() else None,
        np.full(len(bounded), _FAR_KNEE),
    )

"""A smooth map from all of space onto the inside of the bounds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Constraints(NamedTuple):
    """Entries with one bound are `edge + side * exp(u)`; those with two follow a logistic curve."""

    half_open: np.ndarray
    edge: np.ndarray
    side: np.ndarray
    closed: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def apply(self, free: Any) -> tuple[Any, Any]:
        """The bounded point, and the log of the map's Jacobian. Leading axes are kept."""
        x, log_jacobian = free.copy(), 0.0
        if len(self.half_open):
            u = free[..., self.half_open]
            x[..., self.half_open] = self.edge + self.side * np.exp(u)
            log_jacobian = log_jacobian + np.sum(u, axis=-1)
        if len(self.closed):
            u = free[..., self.closed]
            # Measured from the nearer end, which keeps small gaps exact and never overshoots.
            distance = np.where(u > 0, u, -u)
            odds = np.exp(-distance)
            gap = (self.high - self.low) * odds / (1 + odds)
            x[..., self.closed] = np.where(u > 0, self.high - gap, self.low + gap)
            log_slope = np.log(self.high - self.low) - distance - 2 * np.log1p(odds)
            log_jacobian = log_jacobian + np.sum(log_slope, axis=-1)
        return x, log_jacobian

    def invert(self, x: np.ndarray) -> np.ndarray:
        free = x.copy()
        free[self.half_open] = np.log(self.side * (x[self.half_open] - self.edge))
        free[self.closed] = np.log((x[self.closed] - self.low) / (self.high - x[self.closed]))
        return free


def constraints_for(low: np.ndarray, high: np.ndarray) -> Constraints:
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    half_open, closed = np.flatnonzero(has_low != has_high), np.flatnonzero(has_low & has_high)
    edge, side = np.where(has_low, low, high), np.where(has_low, 1.0, -1.0)
    return Constraints(
        half_open, edge[half_open], side[half_open], closed, low[closed], high[closed]
    )

"""Inverting y -> slope(x, y). SciPy's root finders need a bracket, and cannot be compiled."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Slope = Callable[[float, float], float]
_MOST_STEPS = 300


def solve(slope: Slope, x: float, g: float) -> float:
    """The y with `slope(x, y) == g`, or NaN.

    Secant steps from y = x, taken only if they come closer. So the search backs away from poles
    and from the edge of the error's domain, neither of which it knows beforehand.
    """
    with np.errstate(all="ignore"):
        y, miss = x, slope(x, x) - g
        step = 1e-3 * (np.abs(x) + 1e-3)
        for _ in range(_MOST_STEPS):
            if miss == 0 or y + step == y:
                break
            new_miss = slope(x, y + step) - g
            if np.abs(new_miss) < np.abs(miss):
                longest = 8 * np.abs(step)
                secant = step * new_miss / (miss - new_miss)
                y, miss, step = y + step, new_miss, np.clip(secant, -longest, longest)
            elif new_miss * miss < 0:
                step = step * np.maximum(miss / (miss - new_miss), 0.1)
            elif new_miss == miss:
                if np.abs(miss) <= 1e-14 * np.abs(g):
                    break
                step = 4 * step
            else:
                step = -step / 2
        margin = 1e-9 * (np.abs(x) + np.abs(y) + 1e-3)
        straddles = (slope(x, y - margin) - g) * (slope(x, y + margin) - g) <= 0
    return y if straddles or np.abs(miss) <= 1e-12 * np.abs(g) else np.float64(np.nan)


def is_flat_somewhere(slope: Slope) -> bool:
    """Whether the slope stops changing with y, as for the absolute, hinge and Huber errors.

    One that only tends to a limit also ends up constant in floating point, but not abruptly.
    """
    x = np.float64(0.5)
    for direction in (1, -1):
        slopes: list[float] = []
        for power in range(-8, 24):
            with np.errstate(all="ignore"):
                slopes.append(float(slope(x, x + direction * 2.0**power)))
            if not np.isfinite(slopes[-1]):
                break
            if len(slopes) > 1 and slopes[-1] == slopes[-2]:
                if len(slopes) < 4 or abs(slopes[-1] - slopes[-4]) > 0.01 * abs(slopes[-1]):
                    return True
                break
    return False

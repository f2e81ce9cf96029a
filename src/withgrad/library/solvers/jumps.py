"""Finds where a function that is being integrated jumps at a place that moves with a parameter.

The integral's derivative then has a term for that movement, which no rule of differentiation sees.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad.errors import Refusal
from withgrad.ops import probes
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop

_HAIR = 2.0**-44  # of the interval
_NEAR = 1e7  # a switch that so small a drift of the parameters would flip is one that moves
_LEAST_JUMP = 1e-5  # of the function's size in the interval


def refuse_moving_jump(
    function: Callable[[float], Array], sides: Array, name: str, way_out: str
) -> Array:
    """Looks between 0, where `probes.switched` gave `sides`, and 1. Gives the sides there."""
    low, high, x, sides_above = 0.0, 1.0, 1.0, sides
    below = above = size = np.float64(0)
    is_near = has_both_sides = False
    while True:  # one call of the function, so that it is compiled once
        value, found, nearness = probes.switched(function, x)
        if x == 1 and found == sides:
            return found
        total = np.sum(stop(value) * _weights(value))
        size = np.maximum(size, np.sum(np.abs(stop(value)) * _weights(value)))
        if found == sides or x == low:
            low, below, has_both_sides = x, total, True
        else:
            high, above, sides_above, is_near = x, total, found, bool(nearness > _NEAR)
        if high - low > _HAIR:
            x = (low + high) / 2
            continue
        if has_both_sides and is_near and abs(above - below) > _LEAST_JUMP * size:
            raise Refusal(f"{name} jumps at a place that depends on a tracked value", way_out)
        low, below, high, x, sides = high, above, 1.0, 1.0, sides_above
        has_both_sides = True


def _weights(value: Array) -> Array:
    """Unlike enough that jumps in several elements do not cancel."""
    return np.sqrt(2.0 + np.arange(np.size(value))).reshape(np.shape(value))

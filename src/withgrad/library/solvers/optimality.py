"""A minimum, as a root of the Karush-Kuhn-Tucker conditions.

Each condition chooses between a bound or constraint that holds exactly and a multiplier that is
zero. So Newton's method settles which are active, however loosely the solver stopped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from withgrad.derivatives import grad, jacobian
from withgrad.library.solvers.implicit import Dense, apart, implicit
from withgrad.library.solvers.results import vector
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop

Function = Callable[[Array], Array]
_CLOSE = 1e-3  # to a bound or constraint, for the first guess at the multipliers


class Box(NamedTuple):
    low: Array
    high: Array


class Constraints:
    """Functions of which some are to be zero, and the rest not negative."""

    def __init__(self, functions: Sequence[Function], kinds: Sequence[str], x: Array) -> None:
        self.functions = functions
        self.is_equality = np.concatenate(
            [np.full(np.size(f(x.copy())), kind == "eq") for f, kind in zip(functions, kinds)]
        )

    def values(self, x: Array) -> Array:
        return np.concatenate([vector(f(x)) for f in self.functions])

    def multipliers(self, objective: Function, x: Array, box: Box | None) -> Array:
        """By least squares, over the constraints that are nearly active."""
        is_active = self.is_equality | (stop(self.values(x)) < _CLOSE)
        slopes = stop(jacobian(self.values)(x)) * is_active[:, None]
        if box is not None:
            slopes = slopes * (np.minimum(x - stop(box.low), stop(box.high) - x) > _CLOSE)
        products = slopes @ slopes.T
        ridge = np.diag(1e-12 * np.diag(products) + (np.diag(products) == 0))
        return np.linalg.solve(products + ridge, slopes @ stop(grad(objective)(x)))


def _projected(x: Array, slope: Array, box: Box | None) -> Array:
    if box is None:
        return slope
    aim = stop(x) - stop(slope)
    inside = np.where(aim >= stop(box.high), x - box.high, slope)
    return np.where(aim <= stop(box.low), x - box.low, inside)


def minimum(
    objective: Function,
    found: Array,
    is_found: bool,
    box: Box | None,
    constraints: Constraints | None = None,
) -> Array:
    """What a solver `found`, with the derivatives of the minimum there."""
    if constraints is None:
        return implicit(lambda x: _projected(x, grad(objective)(x), box), found, is_found, Dense)
    count = len(found)

    def conditions(unknowns: Array) -> Array:
        x, multipliers = unknowns[:count].copy(), unknowns[count:]
        slope = grad(lambda y: objective(y) - np.sum(multipliers * constraints.values(y)))(x)
        values = constraints.values(x)
        is_active = constraints.is_equality | (stop(values) < stop(multipliers))
        return np.concatenate([_projected(x, slope, box), np.where(is_active, values, multipliers)])

    guess = apart(lambda: constraints.multipliers(objective, found, box))
    return implicit(conditions, np.concatenate([found, guess]), is_found, Dense)[:count].copy()

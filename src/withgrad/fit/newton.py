"""Finishes a search with Newton's method, and decides from the exact derivatives if it is over.

An optimiser's own verdict only says that it stopped making progress.
"""

from __future__ import annotations

import numpy as np

from withgrad.fit.curvature import Quadratic
from withgrad.fit.objectives import Objective

_ROUNDS, _STEPS, _HALVINGS = 12, 50, 50
_AIMED_FOR, _GOOD_ENOUGH = 1e-10, 5e-7  # relative errors of the parameters
_ROUNDING = 1e-13  # of a loss, relative to it


def search(objective: Objective) -> Quadratic:
    """The quadratic at the best point to be found."""
    scale, before = None, objective.best_value
    for _ in range(_ROUNDS):
        objective.approach(objective.best_x, scale)
        here = _polish(objective, objective.quadratic(objective.best_x))
        if _is_minimum(objective, here, _GOOD_ENOUGH):
            break
        if scale is not None and here.point.value >= before - _ROUNDING * abs(before):
            break
        scale, before = np.where(here.scale > 0, here.scale, 1.0), here.point.value
    return here


def unsettled(objective: Objective, here: Quadratic, error: float = _GOOD_ENOUGH) -> np.ndarray:
    """The parameters that a Newton step would still change."""
    x, step = np.abs(here.point.x), np.abs(here.step)
    # An optimum at zero has no digits to settle. There the step must be small beside the start,
    # and too small for the loss to show.
    typical = np.maximum(x, objective.typical)
    visible = np.sqrt(abs(here.point.value)) + 1e-6 * np.linalg.norm(here.scale * typical)
    negligible = (step <= error * np.maximum(typical, 1.0)) & (step * here.scale <= error * visible)
    return ~((step <= error * x) | negligible) | (here.held & (step > 0))


def level_sided(objective: Objective, here: Quadratic, rise: float) -> np.ndarray:
    """Parameters that can go a standard error one way at no cost, whatever the Hessian says.

    That is how an optimum at infinity looks, once its slope has been rounded away.
    """
    x, value = here.point.x, here.point.value
    level = np.zeros(len(x), bool)
    if rise <= 1e6 * _ROUNDING * abs(value) + (1e3 * _ROUNDING * here.size) ** 2:
        return level
    for i in np.flatnonzero(here.free & (here.diagonal > 0)):
        for side in (-1, 1):
            probe = x.copy()
            probe[i] += side * np.sqrt(2 * rise) / here.scale[i]
            if probe[i] != x[i] and objective.low[i] <= probe[i] <= objective.high[i]:
                level[i] |= abs(objective.value(probe) - value) <= 1e3 * _ROUNDING * abs(value)
    return level


def _is_minimum(objective: Objective, here: Quadratic, error: float) -> bool:
    return not (unsettled(objective, here, error).any() or here.curving_down.any())


def _polish(objective: Objective, here: Quadratic) -> Quadratic:
    for _ in range(_STEPS):
        if _is_minimum(objective, here, _AIMED_FOR):
            break
        better = _improved(objective, here)
        if better is None:
            break
        here = better
    return here


def _improved(objective: Objective, here: Quadratic) -> Quadratic | None:
    value = here.point.value
    if here.gain <= 1e3 * _ROUNDING * abs(value) and not here.curving_down.any():
        # The loss cannot show so small a gain, but its gradient can.
        x, trial = _tried(objective, here, here.step)
        if trial <= value + 1e4 * _ROUNDING * abs(value):
            there = objective.quadratic(x)
            return there if abs(there.gain) < 0.9 * here.gain else None
    escape = here.downhill * max(1.0, np.sqrt(abs(value)))
    for step in (here.step, escape, -escape):
        for _ in range(_HALVINGS):
            if np.array_equal(here.point.x + step, here.point.x):
                break
            x, trial = _tried(objective, here, step)
            if trial < value - _ROUNDING * abs(value):
                return objective.quadratic(x)
            step = step / 2
    return None


def _tried(objective: Objective, here: Quadratic, step: np.ndarray) -> tuple[np.ndarray, float]:
    x = np.clip(here.point.x + step, objective.low, objective.high)
    value = objective.value(x)
    objective.record(x, value)
    return x, value

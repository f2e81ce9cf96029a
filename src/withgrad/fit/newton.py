"""Finishes a search with Newton's method, and decides from the exact derivatives if it is over.

An optimiser's own verdict only says that it stopped making progress.
"""

from __future__ import annotations

import numpy as np

from withgrad.fit import fences
from withgrad.fit.curvature import ROUNDING, Quadratic
from withgrad.fit.objectives import GOOD_ENOUGH, Objective

_ROUNDS, _STEPS, _HALVINGS = 12, 50, 50
_AIMED_FOR = 1e-10  # the relative error of the parameters


def descend(objective: Objective) -> Quadratic:
    """The quadratic at the lowest point to be reached downhill from the best so far."""
    scale, before = None, objective.best_value
    objective.stranded[:] = False
    for rounds_left in reversed(range(_ROUNDS)):
        objective.approach(objective.best_x, scale)
        here = _polish(objective, objective.quadratic(objective.best_x))
        is_settled = _is_minimum(objective, here, GOOD_ENOUGH)
        if rounds_left and fences.narrow(objective, here, is_settled):
            scale, before = None, np.inf
        elif (
            is_settled or scale is not None and here.point.value >= before - ROUNDING * abs(before)
        ):
            break
        else:
            scale, before = np.where(here.scale > 0, here.scale, 1.0), here.point.value
    objective.stranded = fences.stranded(objective, here)
    if objective.stranded.any():
        here = _polish(objective, objective.quadratic(here.point.x))
    return here


def resume(objective: Objective) -> Quadratic:
    """As `descend`, for a best point that is likely to be near enough for Newton's method."""
    here = _polish(objective, objective.quadratic(objective.best_x))
    return here if _is_minimum(objective, here, GOOD_ENOUGH) else descend(objective)


def _is_minimum(objective: Objective, here: Quadratic, error: float) -> bool:
    return not (objective.unsettled(here, error).any() or here.curving_down.any())


def _polish(objective: Objective, here: Quadratic) -> Quadratic:
    for _ in range(_STEPS):
        # A curved valley floor shows that it is flat only once the search is exactly on it.
        if _is_minimum(objective, here, _AIMED_FOR) and not here.is_nearly_flat:
            break
        better = _improved(objective, here)
        if better is None:
            break
        here = better
    return here


def _improved(objective: Objective, here: Quadratic) -> Quadratic | None:
    value = here.point.value
    if here.gain <= 1e3 * ROUNDING * abs(value) and not here.curving_down.any():
        # The loss cannot show so small a gain, but its gradient can.
        x, trial = _tried(objective, here, here.step)
        if trial <= value + 1e4 * ROUNDING * abs(value):
            there = objective.quadratic(x)
            return there if abs(there.gain) < 0.9 * here.gain else None
    escape = here.downhill * max(1.0, np.sqrt(abs(value)))
    for step in (here.step, escape, -escape):
        for _ in range(_HALVINGS):
            if np.array_equal(here.point.x + step, here.point.x):
                break
            x, trial = _tried(objective, here, step)
            if trial < value - ROUNDING * abs(value):
                return objective.quadratic(x)
            step = step / 2
    return None


def _tried(objective: Objective, here: Quadratic, step: np.ndarray) -> tuple[np.ndarray, float]:
    x = np.clip(here.point.x + step, objective.low, objective.high)
    value = objective.value(x)
    objective.record(x, value)
    return x, value

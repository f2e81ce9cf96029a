"""Keeps a search out of places where the loss or its derivatives cannot be computed.

A parameter that runs to a limit often meets one: `0 * log(0)` on its bound, or rounding error that
swamps the loss on its way to infinity. Just short of there, the others can still be fitted.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from withgrad.fit.curvature import ROUNDING, Quadratic
from withgrad.fit.objectives import Objective

_MARGIN = 1e-13  # of a bound, relative to the parameter
# Changes of the loss, as shares of the variance.
_TOLERABLE_NOISE, _UNFELT, _UNFELT_AT_A_FENCE = 1e-5, 2e-3, 0.1
_FAR = 10  # from the start, relative to it
_MOST_SUSPECTS = 20


def narrow(objective: Objective, here: Quadratic, is_settled: bool) -> bool:
    """Moves the search's bounds, and its best point, clear of any such place. False if none."""
    x = _clear_of_noise(objective, here, is_settled)
    if x is None and not is_settled:
        x = _clear_of_undefined_bounds(objective, here)
    if x is not None:
        objective.best_x, objective.best_value = x, objective.value(x)
    return x is not None


def stranded(objective: Objective, here: Quadratic) -> np.ndarray:
    """Parameters that the loss no longer feels, whatever its derivatives in them may say."""
    x, unit = here.point.x, objective.unit_of_loss(here)
    fenced, inside = x == objective.fences, (objective.low < x) & (x < objective.high)
    claims_to_curve = ~(np.abs(here.diagonal) * _strides(objective, x) ** 2 < 10 * _UNFELT * unit)
    suspects = objective.unsettled(here) | here.curving_down
    suspects |= claims_to_curve & _is_far(objective, x)
    found = np.zeros(len(x), bool)
    for i in _most_moved(objective, x, suspects & inside | fenced):
        found[i] = _felt(objective, x, i) <= (_UNFELT_AT_A_FENCE if fenced[i] else _UNFELT) * unit
    return found


def _strides(objective: Objective, x: np.ndarray) -> np.ndarray:
    given = objective.parameters
    return 0.1 * np.min([objective.size(x), x - given.low, given.high - x], axis=0)


def _felt(objective: Objective, x: np.ndarray, i: int) -> float:
    """The most that the loss changes when one parameter takes a stride."""
    sides = [_with(x, i, x[i] + sign * _strides(objective, x)[i]) for sign in (1, -1)]
    values = [objective.value(side) for side in sides if objective.contains(side)]
    finite = [value for value in values if np.isfinite(value)]
    return float(np.ptp([objective.value(x), *finite])) if finite else np.inf


def _with(x: np.ndarray, where: int | list[int], values: float | np.ndarray) -> np.ndarray:
    changed = x.copy()
    changed[where] = values
    return changed


def _is_far(objective: Objective, x: np.ndarray) -> np.ndarray:
    return np.abs(x - objective.parameters.values) > _FAR * objective.typical


def _most_moved(objective: Objective, x: np.ndarray, among: np.ndarray) -> list[int]:
    order = np.argsort(-np.abs(x - objective.parameters.values) / objective.typical)
    return order[among[order]][:_MOST_SUSPECTS].tolist()


def _clear_of_undefined_bounds(objective: Objective, here: Quadratic) -> np.ndarray | None:
    x, slopes, found = here.point.x, here.point.gradient, None
    edges = np.where(slopes > 0, objective.low, objective.high)
    given = np.where(slopes > 0, objective.parameters.low, objective.parameters.high)
    for i in np.flatnonzero(
        np.isfinite(edges) & (edges == given) & objective.unsettled(here)
    ).tolist():
        if np.isfinite(objective.value(_with(x, i, edges[i]))):
            continue
        inside = edges[i] + np.sign(slopes[i]) * _MARGIN * max(abs(edges[i]), objective.typical[i])
        moved = _with(x, i, max(x[i], inside) if slopes[i] > 0 else min(x[i], inside))
        if objective.contains(moved) and np.isfinite(objective.value(_with(x, i, inside))):
            (objective.low if slopes[i] > 0 else objective.high)[i] = inside
            x = found = moved
    return found


def _noise(objective: Objective, x: np.ndarray, variance: float) -> float:
    """The roughness of the loss over steps too short for it to bend. Up to 1 is tolerable."""
    parameters = objective.parameters
    way_back = parameters.values - x
    room = np.min(np.abs([way_back, x - parameters.low, parameters.high - x]), axis=0)
    values = [objective.value(x + 1e-7 * k * np.sign(way_back) * room) for k in range(1, 8)]
    roughness = np.median(np.abs(np.diff(values, 3)))  # a median overlooks one jump
    return float(roughness / (_TOLERABLE_NOISE * variance + 1e3 * ROUNDING * abs(values[0])))


def _noisy_place(
    objective: Objective, here: Quadratic, is_settled: bool, variance: float
) -> tuple[np.ndarray, list[int]] | None:
    """A noisy point at or on the way to `here`, and the parameters that make it so."""
    start, x = objective.parameters.values, here.point.x
    if (not is_settled or _is_far(objective, x).any()) and _noise(objective, x, variance) > 1:
        moved = _most_moved(objective, x, x != start)
        for culprits in [*([i] for i in moved), *(moved[:k] for k in range(2, len(moved) + 1))]:
            if _noise(objective, _with(x, culprits, start[culprits]), variance) < 1e-3:
                return x, culprits
        return None
    # Beyond the noise, terms may cancel altogether and leave a smooth plateau at the wrong height.
    on_plateau = _is_far(objective, x) & (here.flat | stranded(objective, here))
    for i in _most_moved(objective, x, on_plateau):
        distances = np.geomspace(abs(x[i] - start[i]), _FAR * objective.typical[i], 20)
        for distance in np.sign(x[i] - start[i]) * distances:
            if _noise(objective, place := _with(x, i, start[i] + distance), variance) > 1:
                return place, [i]
    return None


def _clear_of_noise(objective: Objective, here: Quadratic, is_settled: bool) -> np.ndarray | None:
    start, variance = objective.parameters.values, objective.variance(here)[0]
    found = _noisy_place(objective, here, is_settled, variance)
    if found is None:
        return None
    x, culprits = found

    def retreated(logit: float) -> np.ndarray:
        blend = special.expit(logit) * start + special.expit(-logit) * x
        return _with(x, culprits, blend[culprits])

    noisy, clean = -40.0, 40.0  # a logit resolves both ends of the way back
    while clean - noisy > 0.05:
        middle = (noisy + clean) / 2
        is_clean = _noise(objective, retreated(middle), variance) <= 1
        noisy, clean = (noisy, middle) if is_clean else (middle, clean)
    x = retreated(clean)
    # Noise that is there wherever the parameters are, as in float32, is not to be avoided.
    for i in culprits:
        is_back = abs(x[i] - start[i]) < 0.5 * objective.typical[i]
        if is_back or not _felt(objective, x, i) < variance:
            return None
    for i in culprits:
        (objective.high if x[i] > start[i] else objective.low)[i] = objective.fences[i] = x[i]
    return x

"""Looks for a way down from a point that the derivatives there cannot show to be a minimum."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from withgrad.fit import newton
from withgrad.fit.doubts import NEARBY, Doubts
from withgrad.fit.objectives import Objective, SumOfSquares

_MOST_ESCAPES = 8
_FEW = 20  # doubtful parameters, which can each be given a look of their own
_DISTANCES = np.outer(4.0 ** np.arange(-6, 3), [1, -1]).ravel()  # relative to the parameters


def search(objective: Objective) -> Doubts:
    """Descends until no way further down can be found, or too many have been."""
    for _ in range(_MOST_ESCAPES):
        doubts = Doubts(objective, newton.descend(objective))
        if not _finds_a_way_down(objective, doubts):
            break
    return doubts


def has_fallen(objective: Objective, doubts: Doubts) -> bool:
    return objective.best_value < doubts.here.point.value - doubts.real_fall


def _finds_a_way_down(objective: Objective, doubts: Doubts) -> bool:
    doubtful = doubts.parameters
    for probe in _probes(objective, doubts, doubtful):
        objective.probe(np.clip(probe, objective.low, objective.high))
    if doubtful.any() and not has_fallen(objective, doubts):
        scale = np.where(doubtful | (doubts.here.scale == 0), 1 / doubts.size, doubts.here.scale)
        for start in _restarts(objective, doubts, doubtful):
            if np.isfinite(objective.probe(start)):
                objective.approach(start, scale, briefly=True)
            if has_fallen(objective, doubts):
                break
    return has_fallen(objective, doubts)


def _probes(objective: Objective, doubts: Doubts, doubtful: np.ndarray) -> Iterator[np.ndarray]:
    """Points near and far along each doubtful direction, which cross plateaus and inflections."""
    here = doubts.here
    x = here.point.x
    # Gauss-Newton's model curves upwards even at a peak, and no slope shows a staircase's steps.
    if isinstance(objective, SumOfSquares):
        axes = np.sqrt(here.point.value) * doubts.axes.T
    else:
        axes = doubts.axes.T[: 0 if doubts.is_smooth else _FEW]
    for axis in NEARBY * axes:
        yield from (x + axis, x - axis)
    if here.downhill.any():
        direction = here.downhill / np.max(np.abs(here.downhill) / doubts.size)
        yield from x + np.outer(_DISTANCES, direction)
    for i in np.flatnonzero(doubtful)[:_FEW]:
        way_back = objective.parameters.values[i] - x[i]
        for distance in (*doubts.size[i] * _DISTANCES, *way_back * np.linspace(0.25, 1, 4)):
            yield x + distance * (np.arange(len(x)) == i)


def _restarts(objective: Objective, doubts: Doubts, doubtful: np.ndarray) -> Iterator[np.ndarray]:
    """The point with its doubtful parameters moved together, as a flat corner needs."""
    start, rng = objective.parameters.values, np.random.default_rng(0)
    has_two_bounds = np.isfinite(objective.high - objective.low)
    low = np.where(has_two_bounds, objective.low, start - objective.typical)
    high = np.where(has_two_bounds, objective.high, start + objective.typical)
    low, high = np.clip([low, high], objective.low, objective.high)
    places: list[np.ndarray | float] = [start, rng.uniform(low, high)]
    if doubtful.sum() <= _FEW:
        places += [low + share * (high - low) for share in (0.01, 0.99)]
        places += [rng.uniform(low, high) for _ in range(3)]
    for place in places:
        yield np.clip(np.where(doubtful, place, doubts.here.point.x), objective.low, objective.high)

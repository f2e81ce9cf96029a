"""Runs many paths through a measure: as a batch of arrays, or, compiled, in a loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from withgrad.extend import Array, compiling, continuous, real, room_for
from withgrad.prob import columns
from withgrad.prob.batches import Batch
from withgrad.prob.paths import Path
from withgrad.trees import leaves

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure


class Runs(NamedTuple):
    """What the paths gave, one row each. See `Path`."""

    values: columns.Column
    log_weight: Array
    boundary_mass: Array
    impossible_mass: Array
    choices: Array
    uniforms: Array
    likelihood: Array | None


def _drawn(measure: Measure, path: Path) -> Runs:
    values = measure._draw(path)
    return Runs(
        values,
        path.log_weight,
        path.boundary_mass,
        path.impossible_mass,
        path.choices,
        path.uniforms,
        path.likelihood,
    )


@continuous
def run_paths(
    measure: Measure,
    states: np.ndarray,
    by_score: bool,
    pinned: np.ndarray | int,
    tag: Array | None = None,
    nudges: np.ndarray | None = None,
) -> Runs:
    if not compiling():
        return _drawn(measure, Batch(states, by_score, pinned, tag, nudges))
    count, pins = len(states), np.broadcast_to(pinned, states.shape)
    runs = Runs(
        room_for(count, lambda: measure._draw(Path(states[0], by_score))),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(count, np.int64),
        np.empty(count) if measure._is_weighted() else None,
    )
    for k in range(count):
        path = Path(states[k], by_score, pins[k], None, None if nudges is None else nudges[k])
        for column, entry in zip(leaves(runs), leaves(_drawn(measure, path))):
            column[k] = entry
    return runs


def per_row(factors: Array, like: Array) -> Array:
    return np.reshape(factors, (len(factors),) + (1,) * (like.ndim - 1))


def terms_of(runs: Runs) -> list[Array]:
    """What to average: the values, or the two sides of the ratio that conditioning makes."""
    values = real(runs.values) if compiling() else columns.as_numbers(runs.values)
    if runs.likelihood is None:
        return [values]
    return [values * per_row(runs.likelihood, values), runs.likelihood]

"""Looks for a jump in a process whose operations alone do not tell whether it has one.

Each path's noise is moved along a short line. Where the outcomes bend most, the line is cut down
again and again: a curve or a kink then flattens out, and a jump keeps its height.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from withgrad.extend import stop
from withgrad.prob.paths import NOT_PINNED, more_states
from withgrad.prob.runs import run_paths, terms_of

if TYPE_CHECKING:
    from withgrad.prob.measure import Measure

_FEWEST_LINES = 1024
_REACH = 0.05  # in standard deviations, each way
_SUSPECTS = 16
_ROUNDS = 14  # each keeps a quarter of the line
_SMALLEST_JUMP = 1e-5  # relative to the outcomes' size


def _along(
    measure: Measure, states: np.ndarray, nudges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The outcomes' entries at each point of each line, and the discrete choices made there."""
    lines, points = nudges.shape
    runs = run_paths(measure, np.repeat(states, points), False, NOT_PINNED, None, np.ravel(nudges))
    entries = [np.reshape(stop(term), (lines, points, -1)) for term in terms_of(runs)]
    values = np.concatenate(entries, axis=2)
    return np.where(np.isfinite(values), values, 0.0), np.reshape(runs.choices, (lines, points))


def _bends(values: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Second differences. A discrete draw that changes is no jump: the score covers that."""
    bends = np.max(np.abs(values[:, 2:] - 2 * values[:, 1:-1] + values[:, :-2]), axis=2)
    is_steady = (choices[:, 2:] == choices[:, 1:-1]) & (choices[:, :-2] == choices[:, 1:-1])
    return np.where(is_steady, bends, 0.0)


def finds_a_jump(measure: Measure, states: np.ndarray) -> bool:
    states = more_states(states, max(len(states) // 3, _FEWEST_LINES))
    nudges = np.zeros((len(states), 1)) + _REACH * np.array([-1.0, 0.0, 1.0])
    values, choices = _along(measure, states, nudges)
    size = np.std(values[:, 1], axis=0) + 0.1 * np.mean(np.abs(values[:, 1]), axis=0) + 1e-300
    bends = _bends(values / size, choices)[:, 0]
    suspects = states[np.argsort(-bends, kind="stable")[np.arange(_SUSPECTS)]]
    centres, step = np.zeros(_SUSPECTS), _REACH
    for _ in range(_ROUNDS):
        step = step / 4
        values, choices = _along(measure, suspects, centres[:, None] + step * np.arange(-5.0, 6.0))
        bends_near = _bends(values / size, choices)
        if np.max(bends_near) < _SMALLEST_JUMP:
            return False
        centres = centres + step * (np.argmax(bends_near, axis=1) - 4.0)
    return True

"""Where a function jumps, and what that adds to the derivative of its integral.

It adds its height times the speed of its place.
The operation that jumps has an operand, its margin, that passes a fixed level just there. So the
place moves as fast as the margin does with the parameters, over its slope along the axis.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from withgrad import gradient, value_of
from withgrad.extend import (
    COMPARISONS,
    Array,
    Break,
    Continuity,
    Refusal,
    Tracked,
    constant_gradient,
    deciding,
    followed,
    probing,
    steepness,
    watching,
)
from withgrad.prob.exact import Inexact, Integral

Integrand = Callable[[Array], Integral]  # of an array of z
_QUOTIENTS = ("floor_divide", "remainder", "fmod")
_BESIDE = 1e-4
_SMALLEST_JUMP = 1e-6  # relative to a result; across so narrow a panel, anything smooth moves less


def bracket_jumps(
    function: Callable[[np.ndarray], np.ndarray],
    z: np.ndarray,
    values: np.ndarray,
    probes: int,
    width: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of z: whether the function jumps there, and two points that close around it.

    The last axis of the values holds the function's entries. A change is a jump if it stands out
    from the others in its row, and stays as large while `probes` points at a time close in on it.
    """
    changes = np.sum(np.abs(np.diff(values, axis=1)), axis=-1)
    slopes = np.sort(changes / np.diff(z, axis=1), axis=1)
    heights, found = np.max(changes, axis=1), slopes[:, -1] > 3 * slopes[:, -3]
    gaps = np.argmax(changes, axis=1)[:, None] + np.arange(2)
    ends, at_ends = np.take_along_axis(z, gaps, 1), np.take_along_axis(values, gaps[..., None], 1)
    shares = np.linspace(0.0, 1.0, probes + 2)
    while len(rows := np.flatnonzero(found & (ends[:, 1] - ends[:, 0] > width))):
        z = ends[rows, :1] + (ends[rows, 1:] - ends[rows, :1]) * shares
        values = np.concatenate([at_ends[rows, :1], function(z[:, 1:-1]), at_ends[rows, 1:]], 1)
        changes = np.sum(np.abs(np.diff(values, axis=1)), axis=-1)
        gaps = np.arange(len(rows))[:, None], np.argmax(changes, axis=1)[:, None] + np.arange(2)
        ends[rows], at_ends[rows] = z[gaps], values[gaps]
        found[rows] = np.isfinite(changes).all(axis=1) & (changes.max(axis=1) > 0.3 * heights[rows])
    return found, ends[:, 0], ends[:, 1]


def _breaks(integrand: Integrand, z: Array, least: Continuity) -> list[Break]:
    found = []

    def notice(event: Break) -> None:
        if event.continuity >= least:
            operands = tuple([np.copy(x) for x in event.operands])
            found.append(event._replace(operands=operands, result=value_of(event.result)))

    with watching(notice, alone=True):
        integrand(np.reshape(z, 1))
    return found


def _jumped(left: Break, right: Break) -> np.ndarray:
    """Which entries of the result."""
    a, b = [np.asarray(event.result, float) for event in (left, right)]
    if left.operation in ("floor", "ceil", "trunc", "rint", "floor_divide"):
        return a != b
    return ~np.isclose(a, b, _SMALLEST_JUMP, 0.0, equal_nan=True)


def _margins(event: Break, entry: int) -> list[Array]:
    operands = [x for x in deciding(event.operation, event.operands)]
    if event.operation in COMPARISONS:
        operands = [operands[0] - operands[1]]
    elif event.operation in _QUOTIENTS:
        operands = [operands[0] / operands[1]]
    elif event.operation == "copysign":
        operands = operands[1:]
    shape = np.shape(event.result)
    if any([np.size(x) not in (1, np.size(event.result)) for x in operands]):
        # Which entry of an operand decides is not known, so all of them have to move alike.
        return [part for x in operands if isinstance(x, Tracked) for part in np.ravel(x)]
    tracked = [x for x in operands if isinstance(x, Tracked)]
    return [np.ravel(x)[entry if np.size(x) > 1 and shape else 0] for x in tracked]


def _require_true_slope(integrand: Integrand, z: float) -> None:
    """A custom rule that stands in for the jump, as a straight-through one does, repeats it."""
    with gradient(z + 0.01 * _BESIDE * np.array([-1.0, 0.0, 1.0, 200.0])) as points:
        values = np.sum(np.reshape(integrand(points).value, (4, -1)), axis=1)
        claimed = constant_gradient(values[1], points)[1]
    before, middle, after, beyond = value_of(values)
    found = (after - before) / (0.02 * _BESIDE)
    if abs(claimed - found) > 1e-3 * abs(found) + 1e-7 * (abs(middle) + abs(beyond)):
        raise Inexact("the function jumps, and its derivative beside the jump is not its slope")


@followed
def _moves(integrand: Integrand, low: float, high: float, least: Continuity) -> list[Array]:
    """For each cause of a jump between the two points: zero, with the derivative of its place."""
    found: list[Array] = []
    with gradient(np.array([low, high])) as ends:
        for left, right in zip(*[_breaks(integrand, z, least) for z in ends]):
            if left.operation != right.operation or np.shape(left.result) != np.shape(right.result):
                break  # the two have gone different ways
            entries = np.flatnonzero(_jumped(left, right)).tolist()
            if len(entries) and left.continuity is Continuity.POSSIBLE_JUMP:
                _require_true_slope(integrand, low - _BESIDE)
            for entry in entries:
                for sides in zip(_margins(left, entry), _margins(right, entry)):
                    move = _move(sides, ends, high - low, not found)
                    found += [] if move is None else [move]
    return found


def _move(sides: tuple[Array, Array], ends: Array, width: float, is_first: bool) -> Array | None:
    values = np.array(value_of(sides), float)
    slopes = np.array([constant_gradient(sides[side], ends)[side] for side in (0, 1)])
    side = int(slopes[0] == 0 or not np.isfinite(values[0] + slopes[0]))
    slope = slopes[side]
    if not is_first and not abs(values[1] - values[0]) <= 100 * abs(slope) * width:
        return None  # it only follows from an earlier jump
    if slope == 0 or not np.isfinite(slope):
        raise Inexact("quadrature cannot tell how a jump of the function moves with the parameters")
    return (values[side] - sides[side]) / slope


def _agree(a: Array, b: Array) -> bool:
    gaps, sizes = steepness(a - b), steepness(a)
    return all([gap <= 1e-4 * sizes.get(x, 0.0) + 1e-9 for x, gap in gaps.items()])


def boundary_term(
    integrand: Integrand, low: float, high: float, density: float, size: Array, may_jump: bool
) -> Array:
    """Zero, with the derivative that a jump between `low` and `high` contributes.

    may_jump: whether an operation that can jump was seen to act on a tracked value.
    """
    before, after = value_of(integrand(np.array([low, high])).value)
    if np.all(np.abs(before - after) * density <= 1e-8 * size):
        return 0.0
    try:
        with probing():
            moves = _moves(integrand, low, high, Continuity.UNLIKELY_JUMP)
            # `max` of pairs jumps, yet what decides between them looks like any other `max`.
            moves = moves or _moves(integrand, low, high, Continuity.KINK)
    except Refusal:
        if may_jump:
            raise Inexact("the function jumps in code that cannot be followed") from None
        return 0.0  # no tracked value goes into that code, so the jump stays where it is
    if not moves:
        raise Inexact("the function is too steep at some outcome for its derivative to be found")
    if not all([_agree(moves[0], move) for move in moves[1:]]):
        raise Inexact("two jumps of the function meet, and a parameter moves them apart")
    return (before - after) * density * moves[0]

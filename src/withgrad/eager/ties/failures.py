"""A call that fails here but not nearby, as a division by zero does, is a tie if it is caught."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from withgrad.eager.graph import plain
from withgrad.eager.ties.log import Rehearsal, notice
from withgrad.eager.tracked import NUMBERS, Tracked, TrackedArray, operand_of
from withgrad.ops.core import Array
from withgrad.ops.elementwise import BY_NAME
from withgrad.ops.limits import Nudge

FAILURES = (ArithmeticError, ValueError, RuntimeWarning)
_PLAIN = NUMBERS | {np.ndarray, str, type(None)}
_STEPS = (1e-7, -1e-7)


def _value(x: Array) -> Array:
    value = plain(operand_of(x)) if isinstance(x, Tracked) else x
    return float(value) if type(x) is Tracked and x.weak else value


def note_failure(
    function: Callable[..., object], args: Sequence[Array], kwargs: Mapping[str, Array]
) -> None:
    """Ties each tracked argument to its present value, if moving it lets `function` succeed."""
    given = [*args, *kwargs.values()]
    if not all(type(x) in _PLAIN or type(x) in (Tracked, TrackedArray) for x in given):
        return  # anything else may see the call
    values = list(map(_value, given))

    def succeeds(place: int, step: float) -> bool:
        moved = [x.copy() if type(x) is np.ndarray else x for x in values]
        moved[place] = moved[place] + step * Rehearsal(Nudge(0.0), {}).offset(moved[place])
        with contextlib.suppress(Exception):
            function(*moved[: len(args)], **dict(zip(kwargs, moved[len(args) :])))
            return True
        return False

    for place, (x, value) in enumerate(zip(given, values)):
        if isinstance(x, Tracked) and any(succeeds(place, step) for step in _STEPS):
            notice(BY_NAME["equal"], (operand_of(x), value), (value, value), None)

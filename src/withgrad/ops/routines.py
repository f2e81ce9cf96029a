"""Which stand-ins give way, on large inputs, to NumPy's or SciPy's own tuned routine.

Only compiled code of which no derivative is taken calls one. A call costs some microseconds, and
keeps any loop around it out of SIMD lanes and threads, so small inputs keep the stand-in's loops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from withgrad.ops.registry import F

# Elements that pay for a call, where loops would take tens of cycles for each, or only a few.
HEAVY, LIGHT = 512, 2**15


class Routine(NamedTuple):
    """It takes the stand-in's arguments, and gives new arrays whose shapes do not depend on data.

    least: how many elements the arguments must have between them.
    when: a further condition, of the same arguments.
    takes_out: it fills `out=`, which spares a copy.
    """

    function: Callable[..., Any]
    least: int
    when: Callable[..., object] | None
    takes_out: bool


ROUTINES: dict[Callable[..., Any], Routine] = {}


def gives_way_to(
    function: Callable[..., Any],
    least: int = HEAVY,
    when: Callable[..., object] | None = None,
    takes_out: bool = False,
) -> Callable[[F], F]:
    def enter(stand_in: F) -> F:
        ROUTINES[stand_in] = Routine(function, least, when, takes_out)
        return stand_in

    return enter

"""How abruptly an operation's result may change with its operands."""

from __future__ import annotations

from enum import IntEnum


class Continuity(IntEnum):
    """From best to worst. What is not declared is a possible jump.

    Growing without bound at the edge of the domain, as a logarithm does, is no jump.
    """

    SMOOTH = 0
    KINK = 1
    UNLIKELY_JUMP = 2  # only on unusual data, such as a table that repeats a point
    POSSIBLE_JUMP = 3  # it depends on the values: a division, or code that cannot be seen
    JUMP = 4


SMOOTH, KINK, UNLIKELY_JUMP, POSSIBLE_JUMP, JUMP = Continuity

"""Which function or class of the prelude stands in for each of Python's."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

F = TypeVar("F")
STAND_INS: dict[Any, Any] = {}


class _Absent(enum.Enum):
    NOTHING = "no item yet, where None could be one"


NOTHING = _Absent.NOTHING


def stands_in_for(original: Any) -> Callable[[F], F]:
    def enter(function: F) -> F:
        STAND_INS[original] = function
        return function

    return enter


def stays_unchanged(sequence: object) -> bool:
    """Whether this is a sequence whose items nothing replaces from here on."""
    raise NotImplementedError("the interpreter answers this")


class StandIn:
    """An object that compiled code has in place of one whose insides it cannot follow."""

    stands_for: ClassVar[type]
    way_out: ClassVar[str] = "move this out of the compiled function"

    def real(self) -> Any:
        """The object itself, for leaving compiled code."""
        raise NotImplementedError

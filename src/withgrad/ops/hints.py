"""What library code can tell the compiler to spare it work. Nothing's meaning depends on it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def rolled(count: int) -> range:
    """`range(count)`, for a short loop whose body is worth compiling only once."""
    return range(count)


def growing(first: T) -> list[T]:
    """`[first]`, for a list that a loop will add to, which otherwise is staged to find that out."""
    return [first]


def changing(owner: object, *names: str) -> None:
    """The next loop changes these attributes, which otherwise it is staged again to find out.

    Each is a number, or a list from `growing` that not every iteration adds to.
    """


def seldom(condition: object) -> bool:
    """`bool(condition)`, where what it guards is best not compiled until it is first true."""
    return bool(condition)


def one_of_several(copy: Callable[[], T]) -> T:
    """`copy()`, which calls a user's function that is compiled in other places too."""
    return copy()


class TooDear(Exception):
    """Compiled code needs a part that `frugally` left out."""


def frugally(function: Callable[[], T]) -> T:
    """`function()`, compiled to raise `TooDear` in place of what `seldom` and `is_dear` guard."""
    return function()


def in_full(function: Callable[[], T]) -> T:
    """`function()`, compiled from the first with all that `frugally` leaves out."""
    return function()


def is_dear(condition: object) -> bool:
    """`bool(condition)`, which guards much code. Inside `one_of_several` it is `seldom`."""
    return bool(condition)


def is_large(condition: object) -> bool:
    """`bool(condition)` in compiled code, where it guards a way that suits only large inputs."""
    return False


def is_compiled() -> bool:
    """For a choice between a loop, which is quick only when compiled, and an array operation."""
    return is_large(True)

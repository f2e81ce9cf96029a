"""Functions made from other functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any


class Wrapper:
    """A function with a note to the compiler: compile it in place, or call it from outside."""

    compiles = False
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # Used as a decorator, this has taken the name by which pickle would find the function.
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (type(self), (self.__wrapped__,))  # type: ignore[attr-defined]


def uncompiled(function: Callable[..., Any]) -> Callable[..., None]:
    """Marks a function that compiled code calls through the interpreter, for its effects alone.

    It gets plain copies of its arguments, and the call gives None: use it for progress and logs.
    """
    return Wrapper(function)


def transformed(apply: Callable[..., Any], f: Callable[..., Any], *settings: Any) -> Any:
    """`apply` with `f` and its settings filled in; compiled, if `f` is."""
    if isinstance(f, Wrapper) and f.compiles:
        return type(f)(functools.partial(apply, f, *settings))
    return functools.partial(apply, f, *settings)

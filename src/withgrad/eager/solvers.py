"""Solvers, whose callbacks may hold tracked values that no argument shows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from withgrad.eager.tracked import holds_tracked

Function = Callable[..., Any]


class _IsTracked(BaseException):
    """A callback has given a tracked result, which the library's own solver cannot take."""


def really_unless_tracked(solver: Function, stand_in: Function, follow: Function) -> Function:
    """The solver itself for as long as nothing tracked reaches it, and else its stand-in."""

    def watched(x: Any) -> Any:
        if type(x) in (list, tuple) and x and all(map(callable, x)):
            return type(x)(map(watched, x))
        if not callable(x) or isinstance(x, type):
            return x

        @functools.wraps(x)
        def callback(*args: Any, **kwargs: Any) -> Any:
            result = follow(x, *args, **kwargs)
            if holds_tracked(result):
                raise _IsTracked
            return result

        return callback

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if not holds_tracked((args, *kwargs.values())):
            given = {name: x if name == "args" else watched(x) for name, x in kwargs.items()}
            try:
                return solver(*map(watched, args), **given)
            except _IsTracked:
                pass
        return stand_in(*args, **kwargs)

    return dispatch

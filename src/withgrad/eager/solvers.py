"""Solvers, whose callbacks may hold tracked values that no argument shows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from withgrad.eager.graph import watcher
from withgrad.eager.tracked import holds_tracked

Function = Callable[..., Any]


class _IsTracked(BaseException):
    """A callback has used a tracked value, which the library's own solver cannot take."""


def really_unless_tracked(solver: Function, stand_in: Function, follow: Function) -> Function:
    """The solver itself for as long as nothing tracked reaches it, and else its stand-in."""

    def watched(x: Any) -> Any:
        if type(x) in (list, tuple) and x and all(callable(y) or type(y) is dict for y in x):
            return type(x)(map(watched, x))
        if type(x) is dict:  # a constraint
            return {key: watched(entry) if callable(entry) else entry for key, entry in x.items()}
        if not callable(x) or isinstance(x, type):
            return x

        @functools.wraps(x)
        def callback(*args: Any, **kwargs: Any) -> Any:
            operations: set[str] = set()
            outer = watcher.get() or (lambda *event: None)
            token = watcher.set(lambda name, *rest: operations.add(name) or outer(name, *rest))  # type: ignore[func-returns-value]
            try:
                result = follow(x, *args, **kwargs)
            finally:
                watcher.reset(token)
            if operations or holds_tracked(result):  # a comparison alone can move the solution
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

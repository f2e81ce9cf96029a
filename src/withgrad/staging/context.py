"""The staging run in progress, and the ways in which it leaves straight-line code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import Value


class NeedsKnownValue(CompileError):
    """Something must be known while compiling. Unrolling a loop around it may make it so."""


class Raised(Exception):
    """The staged program raises. With no exception, the code that raises is already emitted."""

    def __init__(self, exception: Any = None) -> None:
        self.exception = exception


class Context:
    """One function is staged at a time, under the compiler's lock."""

    builder: Builder
    heap: Any
    inputs: Any
    interpreter: Any
    handlers: list[Any]  # the `try` statements being staged


now = Context()


def refuse_if_caught(kind: type[BaseException]) -> None:
    if any(handler.catches(kind) for handler in now.handlers):
        raise NeedsKnownValue(
            f"an exception ({kind.__name__}) may be raised at run time where a `try` would catch it",
            "test for the condition with `if` instead",
        )


def require(
    condition: Value, kind: type[BaseException], message: str | Callable[..., str], *values: Value
) -> None:
    """Makes the program raise unless a condition holds. The message is formatted with `values`."""
    if condition is True:
        return
    describe = message.format if isinstance(message, str) else message
    if condition is False and all(isinstance(value, int | float) for value in values):
        if kind is CompileError:
            raise CompileError(describe(*values))
        raise Raised(kind(describe(*values)))
    location = now.builder.location

    def error(*found: Any) -> BaseException:
        return (
            CompileError(describe(*found), location=location)
            if kind is CompileError
            else kind(describe(*found))
        )

    if kind is not CompileError:
        refuse_if_caught(kind)
    now.builder.check(condition, error, *values)
    if condition is False:
        raise Raised()

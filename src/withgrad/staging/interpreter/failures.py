"""Makes every failure to stage something a refusal that says what the user's code was doing."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from withgrad.errors import CompiledRefusal, CompileError, Refusal
from withgrad.staging.context import now

# What the stager's own Python raises on meeting a value that it has no case for. The staged
# program's exceptions travel as `Raised`, so none of these is the user's.
_UNFORESEEN = (
    *(AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError),
    *(AssertionError, NameError, NotImplementedError, StopIteration),
)


@contextmanager
def failures_named(function: ast.expr | None = None) -> Iterator[None]:
    """Around the user's call of a `function`, or around the whole program."""
    location = now.builder.location
    try:
        try:
            yield
        except CompileError:
            raise
        except Refusal as refusal:
            raise CompiledRefusal(refusal.reason, refusal.way_out) from None
        except _UNFORESEEN as error:
            raise CompileError(
                f"compiled code does not support these values here ({error})",
                "use plain arrays and numbers, or move this out of the compiled function",
            ) from error
    except CompileError as error:
        is_this_call = error.location is None and now.builder.location == location
        if is_this_call and isinstance(function, ast.Name | ast.Attribute):
            if (
                function.id if isinstance(function, ast.Name) else function.attr
            ) not in error.reason:
                error.reason += f", in `{ast.unparse(function)}`"
            error.location = location
        raise

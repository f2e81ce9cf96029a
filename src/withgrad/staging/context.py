"""The staging run in progress, and the ways in which it leaves straight-line code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from withgrad.errors import CompileError, GuardFailed
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import Value

if TYPE_CHECKING:
    from withgrad.staging.boundary.inputs import Inputs
    from withgrad.staging.control.handlers import Handler
    from withgrad.staging.heap import Heap
    from withgrad.staging.interpreter.machine import Interpreter
    from withgrad.staging.retries import Plan

_CHANGES_LOST = (
    "This ended a compiled call: its writes to arrays stand, but its changes to attributes, "
    "containers and globals were not handed back."
)


class NeedsKnownValue(CompileError):
    """Something must be known while compiling. Unrolling a loop around it may make it so."""


class Raised(Exception):
    """The staged program raises. With no exception, the code that raises is already emitted."""

    def __init__(self, exception: Any = None, is_published: bool = False) -> None:
        self.exception = exception
        self.is_published = is_published  # the caller has been handed the changes to its objects


class Context:
    """The attempt in progress. One function is staged at a time, under the compiler's lock."""

    plan: Plan
    builder: Builder
    heap: Heap
    inputs: Inputs
    interpreter: Interpreter
    handlers: list[Handler]  # the `try` statements being staged

    @contextmanager
    def fresh(self, plan: Plan) -> Iterator[None]:
        """Nothing outlives an attempt. Staging may run user code that compiles, so they nest."""
        outer = dict(vars(self))
        vars(self).clear()
        self.plan, self.builder, self.handlers = plan, Builder(), []
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(outer)


now = Context()


def is_caught_here(kind: type[BaseException]) -> bool:
    """Whether a `try` with no loop or branch between it and here would handle an exception."""
    return bool(now.handlers) and now.handlers[-1].is_next_for(kind)


def if_caught(kind: type[BaseException]) -> Callable[..., BaseException] | None:
    """What to raise in place of an error that a `try` beyond a loop or branch would handle.

    The first guess is that none occurs. The next is to unroll, and the last to refuse that call.
    """
    from withgrad.staging.retries import Tactic

    def concerns(handler: Handler) -> bool:
        return handler.catches(kind) or (kind is Exception and bool(handler.clauses))

    if not any(map(concerns, now.handlers)):
        return None
    if now.plan.speculates and not now.heap.open_rules:
        now.plan.has_speculated = True
        return lambda *found: GuardFailed()
    reason = f"{kind.__name__} is raised at run time, in a loop or branch inside a `try`"
    way_out = "put the `try` directly around the operation, or test for the condition with `if`"
    if now.plan.uses(Tactic.ASSUME_NO_ERROR):
        location = now.builder.location
        return lambda *found: CompileError(reason, way_out, location)
    now.plan.propose(Tactic.ASSUME_NO_ERROR)
    raise NeedsKnownValue(reason, way_out)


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
        if kind is CompileError:
            return CompileError(describe(*found), location=location)
        return kind(describe(*found))

    if is_caught_here(kind):
        now.handlers[-1].divert(condition, kind, error, values)
        return
    if kind is CompileError:
        now.builder.check(condition, error, *values)
    elif instead := if_caught(kind):
        now.builder.check(condition, instead)
    else:
        fail_unless(condition, error, *values)
    if condition is False:
        raise Raised()


def refuse_unless(condition: Value, reason: str, way_out: str) -> None:
    """Refuses the program, or those calls of it in which a condition fails."""
    if condition is False:
        raise CompileError(reason, way_out)
    location = now.builder.location
    now.builder.check(condition, lambda: CompileError(reason, way_out, location))


def fail_unless(condition: Value, error: Callable[..., BaseException], *values: Value) -> None:
    """Ends the call with an exception, taking care of its changes to the caller's objects.

    Handing them back at each check keeps loops out of SIMD, so that is done only once a call has
    failed. That call is made again, unless it has already written, printed or drawn something.
    """
    b, inputs, may_call_again = now.builder, now.inputs, now.plan.may_call_again
    if not (may_call_again or now.heap.open_rules) and now.heap.has_changed_callers:
        with b.when(b.apply("invert", condition)) if condition is not False else nullcontext():
            now.interpreter.publish_changes()
            b.check(False, error, *values)
        return

    def with_changes_lost(*found: Any) -> BaseException:
        exception = error(*found)
        if inputs.changes_objects and may_call_again:
            if inputs.is_repeatable:
                return GuardFailed()
            exception.add_note(_CHANGES_LOST)
        return exception

    b.check(condition, with_changes_lost, *values)

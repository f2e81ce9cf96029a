"""The staging run in progress, and the ways in which it leaves straight-line code."""

from __future__ import annotations

import enum
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

from withgrad.errors import CompileError, NeedsCaution
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import Value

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


class Restage(Exception):
    """The plan has changed, so staging starts again."""


class Tactic(enum.Enum):
    """A slower way of staging, taken up only when a function is refused without it."""

    KEEP_IDENTITY = "containers from before a branch or loop are chosen between, and not merged"
    HOLD_ANYTHING = "lists in buffers hold unlike items, arrays of any shape, and other lists"
    UNROLL_RECORDS = "a loop that puts dicts or objects in a list is unrolled, so they can change"
    COPY_ROWS = "an array that is taken from such a list is a copy, so its row can be replaced"
    TABULATE_ANYTHING = "a dict takes keys at run time whatever its values are"


class Plan:
    """Where the quick way of staging a function has turned out not to do."""

    def __init__(self, hopeful: bool) -> None:
        self.hopeful = hopeful  # a variable that an iteration may have set is taken to be set
        self.has_hoped = False
        self.exact_numbers = False  # an int and a float that meet stay an int or a float
        self.tables: set[Any] = set()  # the expressions whose dicts or sets get keys at run time
        self.final = False  # only derivative rules are left to stage
        self.tactics: set[Tactic] = set()
        self.proposed: set[Tactic] = set()
        self.packs_lists = True  # the caller's long lists of arrays are copied into one buffer
        self.pool_layouts: dict[Any, Any] = {}  # these two belong to `pools`
        self.joined_pools: dict[Any, Any] = {}

    def uses(self, tactic: Tactic) -> bool:
        return tactic in self.tactics

    def propose(self, tactic: Tactic) -> None:
        """Call before a refusal that a tactic might avoid."""
        if not self.uses(tactic):
            self.proposed.add(tactic)

    def take_up_proposals(self) -> bool:
        new, self.proposed = self.proposed, set()
        self.tactics |= new
        return bool(new)

    def revise(self) -> NoReturn:
        """Call after a change to the plan."""
        if self.final:
            raise CompileError("a derivative rule uses containers in a way that cannot be compiled")
        raise Restage


class Context:
    """One function is staged at a time, under the compiler's lock."""

    builder: Builder
    plan: Plan
    heap: Any
    inputs: Any
    interpreter: Any
    handlers: list[Any]  # the `try` statements being staged


now = Context()


def is_caught_here(kind: type[BaseException]) -> bool:
    """Whether a `try` with no loop or branch between it and here would handle an exception."""
    return bool(now.handlers) and kind is not CompileError and now.handlers[-1].is_next_for(kind)


def refuse_if_caught(kind: type[BaseException]) -> None:
    if any(handler.catches(kind) for handler in now.handlers):
        raise NeedsKnownValue(
            f"{kind.__name__} may be raised at run time, in a loop or branch inside a `try`",
            "put the `try` directly around the operation, or test for the condition with `if`",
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
        if kind is CompileError:
            return CompileError(describe(*found), location=location)
        return kind(describe(*found))

    if is_caught_here(kind):
        now.handlers[-1].divert(condition, kind, error, values)
        return
    if kind is CompileError:
        now.builder.check(condition, error, *values)
    else:
        refuse_if_caught(kind)
        fail_unless(condition, error, *values)
    if condition is False:
        raise Raised()


def fail_unless(condition: Value, error: Callable[..., BaseException], *values: Value) -> None:
    """Ends the call with an exception, taking care of its changes to the caller's objects.

    Handing them back at each check keeps loops out of SIMD, so that is done only once a call has
    failed. That call is made again, unless it has already written, printed or drawn something.
    """
    b, inputs = now.builder, now.inputs
    if not (inputs.hopeful or now.plan.final) and now.heap.has_changed_callers:
        with b.when(b.apply("invert", condition)) if condition is not False else nullcontext():
            now.interpreter.publish_changes()
            b.check(False, error, *values)
        return

    def with_changes_lost(*found: Any) -> BaseException:
        exception = error(*found)
        if inputs.changes_objects and inputs.hopeful:
            if inputs.is_repeatable:
                return NeedsCaution()
            exception.add_note(_CHANGES_LOST)
        return exception

    b.check(condition, with_changes_lost, *values)

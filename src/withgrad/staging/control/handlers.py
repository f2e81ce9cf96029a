"""A `try` being staged. A clause is staged at each place that raises, as one arm of a branch."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

from withgrad.errors import CompileError, Refusal
from withgrad.ir.nodes import Value, type_of
from withgrad.staging.context import NeedsKnownValue, Raised, now
from withgrad.staging.control.branches import Branch, branch
from withgrad.staging.retries import MustStore
from withgrad.staging.values import PYTHON, UNBOUND, Deferred, Staged, python_type, scalar

_REFUSALS = (CompileError, Refusal)  # plain Python would not raise these, so no clause is for them
Clause = tuple[Any, str | None, list[ast.stmt]]  # what it catches, by which name, and its body


class Handler:
    """One that `cleans_up` stands for a `finally` or `with`, which no exception may bypass."""

    def __init__(self, clauses: list[Clause], cleans_up: bool = False) -> None:
        self.clauses, self.cleans_up, self.frame = clauses, cleans_up, now.interpreter.frame
        self.depth, self.scope_depth = len(now.heap.regions), len(now.builder.scopes)
        self.open_arms = contextlib.ExitStack()

    def clause_for(self, kind: type) -> Clause | None:
        if issubclass(kind, _REFUSALS):
            return None
        return next((clause for clause in self.clauses if issubclass(kind, clause[0])), None)

    def catches(self, kind: type) -> bool:
        return (self.cleans_up and not issubclass(kind, _REFUSALS)) or bool(self.clause_for(kind))

    def handles(self, exception: Staged) -> bool:
        return exception is not None and self.clause_for(python_type(exception)) is not None

    def is_next_for(self, kind: type) -> bool:
        depths = (len(now.heap.regions), len(now.builder.scopes))
        return depths == (self.depth, self.scope_depth) and self.clause_for(kind) is not None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer, now.handlers = now.handlers, [*now.handlers, self]
        try:
            yield
        finally:
            now.handlers = outer

    def attempt(self, body: Callable[[], None], otherwise: Callable[[], None]) -> None:
        try:
            with self.open_arms:
                try:
                    with self.active():
                        body()
                except Raised as raised:
                    if not self.handles(raised.exception):
                        raise
                    self.run(raised.exception)
                else:
                    otherwise()
        except MustStore as needed:
            if now.heap.regions_since(needed.items):
                raise
            raise NeedsKnownValue(
                "a list grows in a `try` block after something that may raise",
                "append to it after the `try` statement",
            ) from None

    def run(self, exception: Staged) -> None:
        _, name, body = cast(Clause, self.clause_for(python_type(exception)))
        handlers, now.handlers = now.handlers, [h for h in now.handlers if h is not self]
        self.frame.caught.append(exception)
        location = now.builder.location
        try:
            with now.interpreter.inside(self.frame):
                if name:
                    self.frame.variable(name).set(exception)
                now.interpreter.block(body)
                if name:
                    self.frame.variable(name).set(UNBOUND)
            now.builder.location = location
        finally:
            now.handlers = handlers
            self.frame.caught.pop()

    def divert(
        self,
        passes: Value,
        kind: type,
        error: Callable[..., BaseException],
        values: tuple[Value, ...],
    ) -> None:
        """Turns a run-time check into a branch to the clause that catches its failure."""

        def fail() -> None:
            numbers = [scalar(value, type_of(value), PYTHON) for value in values]
            raise Raised(Deferred(kind, error, numbers))

        branch(now.builder.apply("invert", passes), fail, lambda: None)

    def continue_in(self, staged: Branch, position: int) -> None:
        def merge(kind: type | None, error: BaseException | None, traceback: object) -> None:
            if kind is None:
                staged.merge()

        self.open_arms.push(merge)
        self.open_arms.enter_context(staged.arm(position))
        self.depth += 1
        self.scope_depth += 1

"""Runs functions and their blocks of statements, which control may leave at run time."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from withgrad.errors import CompileError
from withgrad.ir.nodes import Value
from withgrad.staging.context import now
from withgrad.staging.control.branches import branch, refused_if_reached
from withgrad.staging.control.recursion import Recursions
from withgrad.staging.heap import Slot, Variable
from withgrad.staging.interpreter.expressions import Expressions
from withgrad.staging.interpreter.frames import Closure, Frame, Generator
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.interpreter.syntax import always_leaves, is_private
from withgrad.staging.values import Staged

MOST_NESTED_CALLS = 200
MOST_STATEMENTS = 60_000


class Private:
    """The variables that only some statements use. Few are asked about, so none is listed."""

    def __init__(self, frame: Frame, statements: Sequence[ast.stmt]) -> None:
        self.frame, self.statements = frame, statements

    def __contains__(self, variable: object) -> bool:
        name = self.frame.names.get(variable)
        return name is not None and is_private(name, self.frame.outline, self.statements)


class Running(Expressions):
    def __init__(self) -> None:
        self.frames = []
        self.unrolled = 1  # how many copies of the current statement unrolling makes
        self.loop_counts: list[Value] = []
        self.copying: set[ast.For] = set()  # the user's loops that are being unrolled
        self.changing: list[Slot] = []  # in the next loop, by `hints.changing`
        self.statement_count = 0
        self.recursions = Recursions()

    @contextlib.contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        if len(self.frames) > MOST_NESTED_CALLS:
            raise CompileError(
                f"calls nest more than {MOST_NESTED_CALLS} deep",
                "in a recursion, pass on only numbers, arrays and things that stay the same",
            )
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    def run(self, closure: Closure, args: tuple[Staged, ...], kwargs: dict[str, Staged]) -> Any:
        arguments = closure.bind(args, kwargs)
        if closure.outline.is_generator:
            return Generator(closure, arguments)
        return self.recursions.call(closure, arguments, self.inline)

    def inline(self, closure: Closure, arguments: list[Any]) -> Any:
        frame, caller = Frame(closure, arguments), now.builder.location
        with self.inside(frame):
            self.block(frame.outline.body)
        if (
            len(self.frames) > 1 and self.frame.internal
        ):  # a solver goes on at the user's call of it
            now.builder.location = caller or now.builder.location
        return frame.result.value

    def run_generator(self, generator: Generator, visit: Callable[[Any], Value]) -> None:
        generator.use()
        frame, consumer = Frame(generator.closure, generator.arguments), self.frame

        def emit(item: Staged) -> Value:
            with self.inside(consumer):
                return visit(item)

        frame.emit = emit
        with self.inside(frame):
            self.block(frame.outline.body)

    def variables(self, names: list[str]) -> list[Variable]:
        return [self.frame.variables[name] for name in names if name in self.frame.variables]

    def private(self, *statements: ast.stmt) -> Private:
        return Private(self.frame, statements)

    def block(self, statements: list[ast.stmt]) -> None:
        frame = self.frame
        for position, statement in enumerate(statements):
            if frame.halted.value is not False:
                self.unless_halted(statements[position:])
                return
            self.statement_count += 1
            self.require_room(0)
            self.locate(statement)
            if isinstance(statement, ast.If) and (
                always_leaves(statement.body) or always_leaves(statement.orelse)
            ):
                self.on_If(statement, statements[position + 1 :])
                return
            self.visit(statement)

    def require_room(self, more_statements: int) -> None:
        if self.statement_count + more_statements > MOST_STATEMENTS:
            raise CompileError(
                f"unrolled, the function has over {MOST_STATEMENTS} statements",
                "use loops over arrays",
            )

    def resume(self) -> None:
        """Where control is known not to be leaving, says so."""
        for flag in (self.frame.halted, self.frame.broke, self.frame.returned):
            if flag.value is not False:
                flag.set(False)

    def carry_on(self, statements: list[ast.stmt]) -> None:
        self.resume()
        self.block(statements)

    def unless_halted(self, statements: list[ast.stmt]) -> None:
        halted, private = truth(self.frame.halted.value), self.private(*statements)
        branch(halted, lambda: None, lambda: self.carry_on(statements), private)

    def on_If(self, node: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        """`rest` is what follows an `if` that one arm always leaves: it belongs to the other."""
        condition = self.condition(node.test)
        if type(condition) is bool:
            self.block([*(node.body if condition else node.orelse), *rest])
            return
        branch(
            condition,
            lambda: self.arm(node.body, rest),
            lambda: self.arm(node.orelse, rest),
            self.private(node, *rest),
        )

    def arm(self, own: list[ast.stmt], rest: Sequence[ast.stmt]) -> None:
        statements = [*own, *rest]
        is_aside = not rest or always_leaves(own) or isinstance(rest[-1], ast.Raise)
        if statements and is_aside and not self.frame.internal:
            refused_if_reached(statements[0], lambda: self.block(statements))
        else:
            self.block(statements)

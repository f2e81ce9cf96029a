"""Loops, `match`, `try` and `with`."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from withgrad.errors import CompileError, is_internal
from withgrad.ir.builder import TINY_EXTENT
from withgrad.ir.nodes import Value
from withgrad.staging.boundary import interpreted
from withgrad.staging.context import Raised, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import branch
from withgrad.staging.control.handlers import Handler
from withgrad.staging.control.loops import Hints
from withgrad.staging.interpreter import calls, objects
from withgrad.staging.interpreter.frames import Generator, Managing
from withgrad.staging.interpreter.operators import truth
from withgrad.staging.interpreter.patterns import matches
from withgrad.staging.interpreter.statements import SimpleStatements
from withgrad.staging.interpreter.syntax import is_endless, loop_names
from withgrad.staging.values import Held, Staged, boolean, python_type


class CompoundStatements(SimpleStatements):
    def on_Match(self, node: ast.Match) -> None:
        subject = self.visit(node.subject)

        def from_case(position: int) -> None:
            if position == len(node.cases):
                return
            case = node.cases[position]

            def guard() -> Any:
                return case.guard is None or boolean(self.condition(case.guard))

            chosen = truth(branch(matches(case.pattern, subject), guard, lambda: False))
            branch(chosen, lambda: self.block(case.body), lambda: from_case(position + 1))

        from_case(0)

    def hints(self, node: ast.For | ast.While) -> Hints:
        frame, names = self.frame, loop_names(node)
        assigned, updated, set_first = map(self.variables, names[:3])
        sums = self.variables([name for name in names.sums if name not in frame.outline.captured])
        exits = (frame.halted, frame.broke, frame.returned, frame.result)
        private = () if node.orelse else self.private(node)
        changing, self.changing = self.changing, []
        return Hints(assigned, updated, set_first, private, sums, exits, changing)

    def iteration_ends(self) -> Value:
        """Ends one pass through a loop's body, and says whether the loop stops."""
        frame = self.frame
        stop = now.builder.apply(
            "bitwise_or", truth(frame.broke.value), truth(frame.returned.value)
        )
        frame.halted.set(boolean(stop))
        return stop

    def loop_ends(self, node: ast.For | ast.While) -> None:
        frame, stopped = self.frame, self.frame.halted.value
        frame.broke.set(False)
        frame.halted.set(frame.returned.value)
        if node.orelse:
            ran_out = now.builder.apply("invert", truth(stopped))
            branch(ran_out, lambda: self.carry_on(node.orelse), lambda: None)

    def on_For(self, node: ast.For) -> None:
        def visit(item: Staged) -> Value:
            self.resume()
            self.assign(node.target, item)
            self.block(node.body)
            self.locate(node)
            return self.iteration_ends()

        limit = 1 if loop_names(node).holds_loops else TINY_EXTENT
        if self.frame.internal or self.frame.outline.name == "<comprehension>":
            limit = 2 * TINY_EXTENT if self.frame.outline.is_generator else TINY_EXTENT
        iterable, outer = self.visit(node.iter), self.unrolled
        self.unrolled, own = (1, None) if self.frame.internal else (outer, node)
        try:
            iteration.for_each(iterable, visit, self.hints(node), limit, own)
        finally:
            self.unrolled = outer
        self.loop_ends(node)

    def on_While(self, node: ast.While) -> None:
        def one_pass() -> Any:
            self.block(node.body)
            self.locate(node)
            return boolean(self.iteration_ends())

        def step() -> Value:
            self.resume()
            return truth(branch(self.condition(node.test), one_pass, lambda: True, hints.private))

        hints = self.hints(node)
        iteration.repeat(step, hints)
        if is_endless(node):
            self.frame.returned.set(True)
        self.loop_ends(node)

    def on_Try(self, node: ast.Try) -> None:
        with self.cleaning_up(bool(node.finalbody), lambda: self.block(node.finalbody)):
            clauses = [
                (
                    self.visit(clause.type) if clause.type else BaseException,
                    clause.name,
                    clause.body,
                )
                for clause in node.handlers
            ]
            Handler(clauses).attempt(lambda: self.block(node.body), lambda: self.block(node.orelse))

    @contextlib.contextmanager
    def cleaning_up(self, matters: bool, clean_up: Callable[[], Any]) -> Iterator[None]:
        """Runs `clean_up` after a block. If it `matters`, an exception may not bypass it."""
        frame = self.frame
        try:
            with Handler([], True).active() if matters else contextlib.nullcontext():
                yield
        except Raised as raised:
            if matters and raised.exception is not None:
                raise CompileError(
                    "an exception passes through `finally` or `with`", "catch it inside the block"
                ) from None
            raise
        flags = (frame.halted, frame.broke, frame.returned)
        leaving = [flag.value for flag in flags]
        self.resume()
        clean_up()
        if frame.halted.value is not False:
            raise CompileError(
                "`return`, `break` or `continue` inside `finally` cannot be compiled",
                "move it after the `try` statement",
            )
        for flag, value in zip(flags, leaving):
            flag.set(value)

    def around_yield(self, generator: Generator, node: ast.With, position: int) -> None:
        """The block is staged at the generator's `yield`, inside whatever `try` is there."""

        def block(value: Staged) -> Value:
            if target := node.items[position].optional_vars:
                self.assign(target, value)
            self.on_With(node, position + 1)
            return False

        self.run_generator(generator, block)

    def on_With(self, node: ast.With, position: int = 0) -> None:
        if position == len(node.items):
            self.block(node.body)
            return
        item = node.items[position]
        manager = self.visit(item.context_expr)
        if type(manager) in (contextlib.nullcontext, contextlib.suppress):
            if item.optional_vars is not None:
                self.assign(item.optional_vars, manager.__enter__())
            if type(manager) is contextlib.nullcontext:
                self.on_With(node, position + 1)
            else:
                handler = Handler([(manager._exceptions, None, [])])
                handler.attempt(lambda: self.on_With(node, position + 1), lambda: None)
            return
        if type(manager) is Managing:
            self.around_yield(manager.generator, node, position)
            return
        if type(manager) is Held or python_type(manager).__module__ == "_thread":
            if item.optional_vars is None:
                with self.cleaning_up(bool(now.handlers), interpreted.enter(manager)):
                    self.on_With(node, position + 1)
                return
        enter, leave = (objects.special_method(manager, name) for name in ("__enter__", "__exit__"))
        if enter is None or leave is None:
            raise CompileError(
                f"a `with` block on a {python_type(manager).__name__} cannot be compiled",
                "put the `with` around the call of the compiled function",
            )
        value = calls.call(enter, (), {})
        if item.optional_vars is not None:
            self.assign(item.optional_vars, value)
        with self.cleaning_up(
            not is_internal(leave.function.__code__.co_filename),
            lambda: calls.call(leave, (None,) * 3, {}),
        ):
            self.on_With(node, position + 1)

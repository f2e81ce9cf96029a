"""One method for each kind of statement that compiles, and the running of whole functions."""

from __future__ import annotations

import ast
import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from withgrad.errors import CompileError, is_internal
from withgrad.ir.builder import TINY_EXTENT
from withgrad.ir.nodes import Value
from withgrad.staging import attributes, calls, items, iteration, objects, operators
from withgrad.staging.branches import branch, distribute
from withgrad.staging.callbacks import publish_changes
from withgrad.staging.context import Raised, now
from withgrad.staging.expressions import OPERATORS, Expressions
from withgrad.staging.frames import Closure, Frame, Generator
from withgrad.staging.handlers import Handler
from withgrad.staging.heap import Variable
from withgrad.staging.loops import Hints
from withgrad.staging.operators import truth
from withgrad.staging.patterns import matches
from withgrad.staging.syntax import always_leaves, is_endless, loop_names, private_names
from withgrad.staging.values import UNBOUND, UNUSED, boolean, python_type

MOST_NESTED_CALLS = 200
MOST_STATEMENTS = 60_000


class Interpreter(Expressions):
    get_item, iterable = staticmethod(items.get_item), staticmethod(items.iterable)
    call = staticmethod(calls.call)

    def __init__(self) -> None:
        self.frames = []
        self.unrolled = 1  # how many copies of the current statement unrolling makes
        self.loop_counts: list[Value] = []
        self.statement_count = 0

    @contextlib.contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        if len(self.frames) > MOST_NESTED_CALLS:
            raise CompileError(
                f"calls nest more than {MOST_NESTED_CALLS} deep; "
                "recursion must end at a depth known while compiling",
                "give it a depth limit that counts down from a constant, or use a loop",
            )
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    def run(self, closure: Closure, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = closure.bind(args, kwargs)
        if closure.outline.is_generator:
            return Generator(closure, arguments)
        frame = Frame(closure, arguments)
        with self.inside(frame):
            self.block(frame.outline.body)
        return frame.result.value

    def run_generator(self, generator: Generator, visit: Callable[[Any], Value]) -> None:
        generator.use()
        frame, consumer = Frame(generator.closure, generator.arguments), self.frame

        def emit(item: Any) -> Value:
            with self.inside(consumer):
                return visit(item)

        frame.emit = emit
        with self.inside(frame):
            self.block(frame.outline.body)

    def variables(self, names: list[str]) -> list[Variable]:
        return [self.frame.variables[name] for name in names if name in self.frame.variables]

    def private(self, *statements: ast.stmt) -> list[Variable]:
        return self.variables(private_names(self.frame.outline, statements))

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

    def unless_halted(self, statements: list[ast.stmt]) -> None:
        def carry_on() -> None:
            self.resume()
            self.block(statements)

        if statements:
            branch(
                truth(self.frame.halted.value), lambda: None, carry_on, self.private(*statements)
            )

    # Simple statements

    def on_Pass(self, node: ast.stmt) -> None:
        pass

    on_Global = on_Nonlocal = on_Pass

    def on_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            self.visit(node.value)
            return
        value = self.visit(node.value.value) if node.value.value else None

        def hand_over(item: Any) -> Value:
            self.resume()
            stop = self.frame.emit(item)  # type: ignore[misc]
            if stop is not False:
                self.frame.returned.set(boolean(stop))
                self.frame.halted.set(boolean(stop))
            return stop

        if isinstance(node.value, ast.Yield):
            hand_over(value)
        else:
            iteration.for_each(value, hand_over, Hints(), TINY_EXTENT)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.frame.variable(target.id).set(value)
        elif isinstance(target, ast.Attribute):
            attributes.set_attribute(self.visit(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            items.set_item(self.visit(target.value), self.visit(target.slice), value)
        else:
            distribute(lambda source: self.unpack(target.elts, source), value)  # type: ignore[attr-defined]

    def unpack(self, targets: list[ast.expr], value: Any) -> None:
        star = next(
            (k for k, target in enumerate(targets) if isinstance(target, ast.Starred)), None
        )
        values = iteration.unpack(value, len(targets) if star is None else None)
        if star is not None:
            end = len(values) - (len(targets) - star - 1)
            if end < star:
                raise Raised(ValueError("not enough values to unpack"))
            values[star:end] = [now.heap.born(values[star:end])]
        for target, item in zip(targets, values):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.visit(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.visit(node.value))

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        target, name = node.target, OPERATORS[type(node.op)]
        if isinstance(target, ast.Name):
            self.assign(
                target, operators.update(name, self.on_Name(target), self.visit(node.value))
            )
        elif isinstance(target, ast.Attribute):
            owner = self.visit(target.value)
            current = attributes.get_attribute(owner, target.attr)
            attributes.set_attribute(
                owner, target.attr, operators.update(name, current, self.visit(node.value))
            )
        else:
            owner, index = self.visit(target.value), self.visit(target.slice)
            current = items.get_item(owner, index)
            items.set_item(owner, index, operators.update(name, current, self.visit(node.value)))

    def on_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                items.delete_item(self.visit(target.value), self.visit(target.slice))
            elif isinstance(target, ast.Name):
                self.assign(target, UNBOUND)
            else:
                raise CompileError("this form of `del` cannot be compiled")

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators, function = self.all_of(node.decorator_list), self.on_Lambda(node)
        for decorator in reversed(decorators):
            function = calls.call(decorator, (function,), {})
        self.frame.variable(node.name).set(function)

    def on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = importlib.import_module(alias.name), alias.name.partition(".")[0]
            self.frame.variable(alias.asname or top).set(
                module if alias.asname else importlib.import_module(top)
            )

    def on_ImportFrom(self, node: ast.ImportFrom) -> None:
        names = [alias.name for alias in node.names]
        module = __import__(
            node.module or "", self.frame.closure.real.__globals__, None, names, node.level
        )
        for alias in node.names:
            self.frame.variable(alias.asname or alias.name).set(
                attributes.get_attribute(module, alias.name)
            )

    # Leaving

    def on_Return(self, node: ast.Return) -> None:
        frame, outline = self.frame, self.frame.outline
        frame.result.set(self.visit(node.value) if node.value else None)
        frame.returned.set(True)
        frame.halted.set(True)
        if len(now.heap.regions) > frame.depth and not outline.has_cleanup:
            for name, variable in frame.variables.items():
                if name not in outline.captured:
                    variable.set(UNUSED)

    def on_Break(self, node: ast.Break) -> None:
        self.frame.broke.set(True)
        self.frame.halted.set(True)

    def on_Continue(self, node: ast.Continue) -> None:
        self.frame.halted.set(True)

    def on_Raise(self, node: ast.Raise) -> None:
        exception = self.visit(node.exc) if node.exc else self.frame.caught[-1]
        self.throw(calls.call(exception, (), {}) if isinstance(exception, type) else exception)

    def throw(self, exception: Any) -> None:
        caught = any(handler.catches(python_type(exception)) for handler in now.handlers)
        if not (caught or self.frame.internal):
            publish_changes()
        raise Raised(exception)

    def on_Assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            message = tuple(self.all_of([node.msg] if node.msg else []))
            self.throw(calls.call(AssertionError, message, {}))

        if __debug__:
            branch(now.builder.apply("invert", self.condition(node.test)), fail, lambda: None)

    # Compound statements

    def on_If(self, node: ast.If, rest: Any = ()) -> None:
        """`rest` is what follows an `if` that one arm always leaves: it belongs to the other."""
        condition = self.condition(node.test)
        private = () if type(condition) is bool else self.private(node, *rest)
        branch(
            condition,
            lambda: self.block([*node.body, *rest]),
            lambda: self.block([*node.orelse, *rest]),
            private,
        )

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
        assigned, updated, set_first = map(self.variables, loop_names(node)[:3])
        return Hints(assigned, updated, set_first, () if node.orelse else self.private(node))

    def iteration_ends(self) -> Value:
        """Ends one pass through a loop's body, and says whether the loop stops."""
        frame = self.frame
        stop = now.builder.apply(
            "bitwise_or", truth(frame.broke.value), truth(frame.returned.value)
        )
        frame.halted.set(boolean(stop))
        return stop

    def loop_ends(self, node: ast.For | ast.While) -> None:
        frame = self.frame
        if node.orelse:
            ran_out = now.builder.apply("invert", truth(frame.halted.value))
            frame.broke.set(False)
            frame.halted.set(frame.returned.value)
            branch(ran_out, lambda: self.resume() or self.block(node.orelse), lambda: None)  # type: ignore[func-returns-value]
        else:
            frame.broke.set(False)
            frame.halted.set(frame.returned.value)

    def on_For(self, node: ast.For) -> None:
        def visit(item: Any) -> Value:
            self.resume()
            self.assign(node.target, item)
            self.block(node.body)
            self.locate(node)
            return self.iteration_ends()

        limit = 1 if loop_names(node).holds_loops else TINY_EXTENT
        if self.frame.internal or self.frame.outline.name == "<comprehension>":
            limit = 2 * TINY_EXTENT if self.frame.outline.is_generator else TINY_EXTENT
        iterable, outer = self.visit(node.iter), self.unrolled
        self.unrolled = 1 if self.frame.internal else outer
        try:
            iteration.for_each(iterable, visit, self.hints(node), limit)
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
        except Raised:
            if matters:
                raise CompileError("an exception passes through `finally` or `with`") from None
            raise
        flags = (frame.halted, frame.broke, frame.returned)
        leaving = [flag.value for flag in flags]
        self.resume()
        clean_up()
        if frame.halted.value is not False:
            raise CompileError(
                "`return`, `break` or `continue` inside `finally` cannot be compiled"
            )
        for flag, value in zip(flags, leaving):
            flag.set(value)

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
        enter, leave = (objects.special_method(manager, name) for name in ("__enter__", "__exit__"))
        if enter is None or leave is None:
            raise CompileError(
                f"a `with` block on a {python_type(manager).__name__} cannot be compiled"
            )
        value = calls.call(enter, (), {})
        if item.optional_vars is not None:
            self.assign(item.optional_vars, value)
        with self.cleaning_up(
            not is_internal(leave.function.__code__.co_filename),
            lambda: calls.call(leave, (None,) * 3, {}),
        ):
            self.on_With(node, position + 1)

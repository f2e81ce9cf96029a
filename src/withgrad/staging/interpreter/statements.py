"""One method for each kind of simple statement that compiles."""

from __future__ import annotations

import ast
import importlib

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.builder import TINY_EXTENT
from withgrad.ir.nodes import Value
from withgrad.staging.boundary.callbacks import publish_changes
from withgrad.staging.containers import items
from withgrad.staging.context import Raised, now
from withgrad.staging.control import iteration
from withgrad.staging.control.branches import branch, distribute
from withgrad.staging.control.loops import Hints
from withgrad.staging.interpreter import attributes, calls, operators
from withgrad.staging.interpreter.expressions import OPERATORS
from withgrad.staging.interpreter.known import natively
from withgrad.staging.interpreter.running import Running
from withgrad.staging.values import UNBOUND, UNUSED, Staged, boolean, python_type


class SimpleStatements(Running):
    def on_Pass(self, node: ast.stmt) -> None:
        pass

    on_Global = on_Nonlocal = on_Pass

    def on_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            self.visit(node.value)
            return
        value = self.visit(node.value.value) if node.value.value else None

        def hand_over(item: Staged) -> Value:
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

    def assign(self, target: ast.expr, value: Staged) -> None:
        if isinstance(target, ast.Name):
            self.frame.variable(target.id).set(value)
        elif isinstance(target, ast.Attribute):
            attributes.set_attribute(self.visit(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            items.set_item(self.visit(target.value), self.visit(target.slice), value)
        else:
            distribute(lambda source: self.unpack(target.elts, source), value)  # type: ignore[attr-defined]

    def unpack(self, targets: list[ast.expr], value: Staged) -> None:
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
            value = operators.update(name, self.on_Name(target), self.visit(node.value))
            self.assign(target, value)
            self.frame.variable(target.id).is_double &= python_type(value) in (float, np.float64)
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
            elif isinstance(target, ast.Attribute):
                attributes.delete_attribute(self.visit(target.value), target.attr)
            elif isinstance(target, ast.Name):
                self.on_Name(target)
                self.assign(target, UNBOUND)
            else:
                raise CompileError(
                    "this form of `del` cannot be compiled", "delete one name or item at a time"
                )

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators, function = self.all_of(node.decorator_list), self.on_Lambda(node)
        for decorator in reversed(decorators):
            function = calls.call(decorator, (function,), {})
        self.frame.variable(node.name).set(function)

    def on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = (
                natively(importlib.import_module, alias.name),
                alias.name.partition(".")[0],
            )
            self.frame.variable(alias.asname or top).set(
                module if alias.asname else importlib.import_module(top)
            )

    def on_ImportFrom(self, node: ast.ImportFrom) -> None:
        names = [alias.name for alias in node.names]
        module = natively(
            __import__,
            node.module or "",
            self.frame.closure.real.__globals__,
            None,
            names,
            node.level,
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
        if not (node.exc or self.frame.caught):
            raise CompileError(
                "a bare `raise` is outside its `except` clause", "name the exception"
            )
        exception = self.visit(node.exc) if node.exc else self.frame.caught[-1]
        self.throw(calls.call(exception, (), {}) if isinstance(exception, type) else exception)

    def throw(self, exception: Staged) -> None:
        if isinstance(exception, CompileError):  # a stand-in refuses
            exception.location = exception.location or now.builder.location
        caught = any(handler.catches(python_type(exception)) for handler in now.handlers)
        leaves = not (caught or self.frame.internal)
        if leaves:
            publish_changes()
        raise Raised(exception, leaves)

    def on_Assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            message = tuple(self.all_of([node.msg] if node.msg else []))
            self.throw(calls.call(AssertionError, message, {}))

        if __debug__:
            branch(now.builder.apply("invert", self.condition(node.test)), fail, lambda: None)

"""The start of the generated wrapper, which checks a call and finds the native code's arguments.

Each value is reached by a path, a variable of the wrapper.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from withgrad.ir.nodes import Node, Storage, Type, Value
from withgrad.staging.context import now
from withgrad.staging.values import UNBOUND, Array, Staged

_NAME = re.compile(r"\b[Kt]\d+\b")


class Guards:
    def __init__(self) -> None:
        self.checks: list[str] = []
        self.constants: dict[str, Any] = {
            "UNBOUND": UNBOUND,
            "np": np,
            "empty": np.empty,
            "ndarray": np.ndarray,
        }
        self.arguments: list[str] = []
        self.layouts: dict[str, bytes] = {}  # arrays that one native call checks together
        self.kept: list[str] = []  # objects that callbacks need
        # Each path, spelled so that it is the same in every staging.
        self.names: dict[str, str] = {}
        self.expressions: dict[Node, str] = {}
        self.settled: set[str] = set()  # paths that lead to the same object on every call
        self.questions: set[tuple[object, ...]] = set()  # those whose answers are guarded

    def constant(self, value: Staged) -> str:
        """A name for an object in generated code. Nothing of the user's is written into it."""
        name = f"K{len(self.constants)}"
        self.constants[name] = value
        self.names[name] = (
            repr(value) if type(value) in (str, int, float, slice) else f"<{id(value)}>"
        )
        return name

    def step(self, template: str, *parts: str) -> str:
        path = f"t{len(self.checks)}"
        self.checks.append(f"{path} = {template.format(*parts)}")
        self.names[path] = template.format(*map(self._lasting_name, parts))
        return path

    def settled_step(self, value: object, template: str, *parts: str) -> str:
        """A step to a part that cannot be replaced, such as a tuple's item."""
        path = self.step(template, *parts)
        if self.settled.issuperset(parts[:1]):
            self.checks[-1] = f"{path} = {self.constant(value)}"
            self.settled.add(path)
        return path

    def guard_object(self, path: str, condition: str) -> None:
        """A condition that holds for as long as a path leads to the same object."""
        if path not in self.settled:
            self.guard(condition)

    def _lasting_name(self, expression: str) -> str:
        if expression in self.names:
            return self.names[expression]
        return _NAME.sub(lambda found: self.names.get(found[0], found[0]), expression)

    def guard(self, condition: str) -> None:
        self.checks.append(f"if not ({condition}): return MISS")

    def answer(self, question: Callable[..., object], *given: object) -> bool:
        """A fact about classes, which is checked again before each call."""
        found = bool(question(*given))
        if (question, *given) not in self.questions:
            self.questions.add((question, *given))
            asked = f"{self.constant(question)}({', '.join(map(self.constant, given))})"
            self.guard(asked if found else f"not {asked}")
        return found

    def position_of(self, expression: str) -> int:
        self.arguments.append(expression)
        return len(self.arguments) - 1

    def parameter(self, expression: str, kind: Type) -> Node:
        with now.builder.within(now.builder.scopes[0]):
            node = now.builder.emit("parameter", (), kind, self.position_of(expression))
        self.expressions[node] = expression
        return node

    def buffer(self, expression: str, extents: tuple[Value, ...], dtype: np.dtype[Any]) -> Node:
        storage = Storage(dtype, position=self.position_of(expression), role="argument")
        with now.builder.within(now.builder.scopes[0]):
            return now.builder.alloc(extents, storage)

    def constant_array(self, data: np.ndarray) -> Array:
        return Array(self.buffer(self.constant(data), data.shape, data.dtype))

    def keep(self, path: str) -> int:
        self.kept.append(path)
        return len(self.kept) - 1

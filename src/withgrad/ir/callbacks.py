"""Takes the closures that staging made out of a program, which then names each by a number."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from withgrad.ir.functions import Function
from withgrad.ir.nodes import Block, walk

Action = Callable[..., Any]


class Callbacks:
    def __init__(self, program: Block) -> None:
        self.actions: list[Action] = []
        self._take_from(program)

    def _take_from(self, block: Block) -> None:
        for node in walk(block):
            if node.op == "check":
                node.attr = self._number(node.attr)
            elif node.op == "call":
                node.attr = replace(node.attr, function=self._number(node.attr.function))
            elif node.op == "rule" and isinstance(node.attr.function, Function):
                self._take_from(node.attr.function.body)

    def _number(self, action: Action | int) -> int:
        if isinstance(action, int):  # a rule that several nodes share
            return action
        self.actions.append(action)
        return len(self.actions) - 1

    def __getitem__(self, name: Action | int) -> Action:
        """A pass names a function of its own directly."""
        return self.actions[name] if isinstance(name, int) else name

"""Functions: blocks that take all they use from outside as operands, and so can stand anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from withgrad.errors import CompileError
from withgrad.ir.nodes import (
    FLOAT64,
    Block,
    Node,
    Storage,
    Value,
    as_node,
    clone,
    element_type,
    is_float,
    walk,
)


@dataclass(frozen=True)
class Function:
    parameters: tuple[Node, ...]
    body: Block

    def applied_to(self, operands: Sequence[Value]) -> Block:
        """A copy of the body, to stand where the operands are in scope."""
        return clone(self.body, dict(zip(self.parameters, operands, strict=True)))


def closed(parameters: Sequence[Node], block: Block) -> tuple[Function, list[Node]]:
    """A block as a function, and the outer values that follow `parameters` as its operands."""
    declared = set(parameters)
    body = [node for node in block if node not in declared]
    inner = declared.union(walk(body))
    used = (arg for node in walk(body) for arg in node.args if type(arg) is Node)
    captured = list(dict.fromkeys(arg for arg in used if arg not in inner))
    names = {old: Node("parameter", (), old.type, old.attr) for old in (*parameters, *captured)}
    return Function(tuple(names.values()), clone(body, dict(names))), captured


class NeedsHigherOrder(Exception):
    """A derivative reached a rule that staging did not expect to be needed."""


@dataclass(frozen=True)
class Rule:
    """The derivative of a `rule` node's outputs in its inputs. Its other operands are captured.

    The function's operands are the outputs' cotangents, the node's own operands up to the last
    input, for each input a flag and the buffer that gains its cotangent if that is set, and the
    captured values. In its place stands the refusal of a rule that cannot be compiled, or None.
    """

    name: str
    outputs: int
    inputs: int
    function: Function | CompileError | None

    def pullback(
        self, cotangents: Sequence[Node], operands: Sequence[Value], targets: Sequence[Node | None]
    ) -> Block:
        """Code that adds to each target its input's cotangent, given the node's operands."""
        if self.function is None:
            raise NeedsHigherOrder
        if isinstance(self.function, CompileError):
            raise self.function
        count = self.outputs + self.inputs
        # Where the flag is not set, any buffer of the right shape will do: nothing reaches it.
        unused = {k: operands[self.outputs + k] for k, t in enumerate(targets) if t is None}
        spares = {k: _buffer_like(as_node(buffer)) for k, buffer in unused.items()}
        sums = [v for k, t in enumerate(targets) for v in (t is not None, t or spares[k])]
        given = [*cotangents, *operands[:count], *sums, *operands[count:]]
        return [*spares.values(), *self.function.applied_to(given)]


def _buffer_like(buffer: Node) -> Node:
    return Node("alloc", buffer.args, buffer.type, Storage(cotangent_dtype(buffer)))


def cotangent_dtype(buffer: Node) -> np.dtype[Any]:
    kind = element_type(buffer)
    return kind if is_float(kind) else FLOAT64

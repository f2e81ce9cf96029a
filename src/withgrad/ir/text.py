"""The IR as text, and the rules that a well-formed program keeps."""

from __future__ import annotations

import dataclasses
from typing import Any

from withgrad.ir.functions import Rule
from withgrad.ir.nodes import (
    VOID,
    Block,
    Callback,
    Node,
    type_of,
    walk,
)
from withgrad.ir.operations import OPERATIONS


def _describe(attr: Any) -> str:
    if isinstance(attr, Callback | Rule):
        return f" [{attr.name} {attr.outputs}]"
    if dataclasses.is_dataclass(attr):
        fields = [f for f in dataclasses.fields(attr) if getattr(attr, f.name) is not f.default]
        fields = [f for f in fields if f.repr]
        return f" [{' '.join(f'{f.name}={getattr(attr, f.name)}' for f in fields)}]"
    return "" if attr is None or callable(attr) else f" [{attr}]"


def show(program: Block) -> str:
    """The program as text. Programs that compile to the same code read the same."""
    names = {node: f"%{number}" for number, node in enumerate(walk(program))}
    lines: list[str] = []

    def add(block: Block, indent: str) -> None:
        for node in block:
            args = ", ".join([names.get(a, "?") if type(a) is Node else repr(a) for a in node.args])
            result = "" if node.type is VOID else f"{names[node]}: {node.type} = "
            lines.append(f"{indent}{result}{node.op} {args}{_describe(node.attr)}")
            add(node.body, indent + "  ")
            if node.orelse:
                lines.append(f"{indent}else")
                add(node.orelse, indent + "  ")

    add(program, "")
    return "\n".join(lines)


def verify(program: Block) -> None:
    """Raises AssertionError at the first node that breaks a rule of the IR."""
    visible: set[Node] = set()

    def check(block: Block, owner: Node | None) -> None:
        for node in block:
            assert all(a in visible for a in node.args if type(a) is Node), (
                f"{node.op} uses an unseen node"
            )
            assert OPERATIONS[node.op].check(node), (
                f"malformed {node.op}: {node.type} of {[str(type_of(a)) for a in node.args]}"
            )
            if node.op == "leave":
                assert owner and owner.op == "loop" and node is block[-1], "misplaced leave"
            visible.add(node)
            if node.body or node.orelse:
                check(node.body, node)
                check(node.orelse, node)
            if node.op == "loop":
                visible.remove(node)
        visible.difference_update(block)

    check(program, None)

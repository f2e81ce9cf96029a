"""The IR as text, and the rules that a well-formed program keeps."""

from __future__ import annotations

import dataclasses
from typing import Any

from withgrad.ir.nodes import (
    ACCESSES,
    BOOL,
    BUFFER,
    INT,
    VOID,
    Block,
    Callback,
    Node,
    Rule,
    element_type,
    type_of,
    walk,
)


def _describe(attr: Any) -> str:
    if isinstance(attr, Callback | Rule):
        return f" [{attr.name} {attr.outputs}]"
    if dataclasses.is_dataclass(attr):
        fields = [f for f in dataclasses.fields(attr) if getattr(attr, f.name) is not f.default]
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


def verify(block: Block, visible: frozenset[Node] = frozenset(), owner: Node | None = None) -> None:
    """Raises AssertionError at the first node that breaks a rule of the IR."""
    defined = set(visible)
    for node in block:
        assert all(a in defined for a in node.args if type(a) is Node), (
            f"{node.op} uses an unseen node"
        )
        kinds = [type_of(a) for a in node.args]
        if node.op in ACCESSES:
            buffer = node.args[0]
            assert buffer.type is BUFFER and len(node.index) in (1, len(buffer.args)), "bad index"
            assert all(type_of(i) is INT for i in node.index), "an index is not an integer"
            value = node.type if node.op == "load" else kinds[1]
            assert value is element_type(buffer), f"{node.op} of the wrong type"
        elif node.op in ("if", "leave", "check", "where"):
            assert kinds[0] is BOOL, f"{node.op} on a {kinds[0]}"
        elif node.op in ("alloc", "loop"):
            assert all(kind is INT for kind in kinds), "an extent is not an integer"
        elif node.op in ("add", "subtract", "multiply", "divide"):
            assert kinds == [node.type] * 2, f"{node.op} of {kinds}"
        if node.op == "leave":
            assert owner is not None and owner.op == "loop" and node is block[-1], "misplaced leave"
        if node.body or node.orelse:
            inner = frozenset(defined | {node})
            verify(node.body, inner, node)
            verify(node.orelse, inner, node)
        if node.op != "loop":
            defined.add(node)

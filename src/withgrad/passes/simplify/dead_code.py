"""Removes everything that cannot affect what the caller sees."""

from __future__ import annotations

from collections import defaultdict

from withgrad.ir.nodes import Block, Node, is_constant
from withgrad.ir.operations import OPERATIONS, is_access


def _element(node: Node) -> object:
    """The one element a node touches, or None if it could be any."""
    if is_access(node):
        index = node.index
        if len(index) == len(node.args[0].args) and is_constant(index):
            return index
    return None


def remove_dead_code(program: Block) -> Block:
    owners: dict[Node, Node | None] = {}
    writers: dict[Node, dict[object, list[Node]]] = defaultdict(lambda: defaultdict(list))
    pending: list[Node] = []

    def survey(block: Block, owner: Node | None) -> None:
        for node in block:
            owners[node] = owner
            operation = OPERATIONS[node.op]
            if operation.is_pure:
                continue
            if operation.is_essential or (node.op == "alloc" and node.attr.role == "result"):
                pending.append(node)
            for buffer in operation.writes(node):
                if buffer.attr.position is None:
                    writers[buffer][_element(node)].append(node)
                else:
                    pending.append(node)
            if node.body or node.orelse:
                survey(node.body, node)
                survey(node.orelse, node)

    survey(program, None)
    live: set[Node | None] = {None}
    while pending:
        node = pending.pop()
        if node in live:
            continue
        live.add(node)
        pending.extend([a for a in node.args if type(a) is Node and a not in live])
        if owners[node] not in live:
            pending.append(owners[node])  # type: ignore[arg-type]
        operation = OPERATIONS[node.op]
        if not operation.is_pure:
            if node.op == "loop" and node.body and node.body[-1].op == "leave":
                pending.append(node.body[-1])
            for buffer in operation.reads(node) + operation.keeps(node):
                groups, element = writers[buffer], _element(node)
                for key in list(groups) if element is None else (element, None):
                    pending.extend(groups.pop(key, ()))

    def sweep(block: Block) -> Block:
        kept = [node for node in block if node in live]
        for node in kept:
            if node.body or node.orelse:
                node.body, node.orelse = sweep(node.body), sweep(node.orelse)
        return kept

    return sweep(program)

"""Takes off a tape what has turned out to be constant, repeated or never read."""

from __future__ import annotations

from collections import Counter, defaultdict

from withgrad.ir.effects import users_by_buffer
from withgrad.ir.nodes import Block, Node, blocks


def shrink_tapes(program: Block) -> None:
    homes = {node: id(block) for block in blocks(program) for node in block if node.op == "store"}
    for tape, uses in users_by_buffer(program).items():
        if tape.attr.role == "tape" and (axis := _record_axis(tape, uses)) is not None:
            _shrink(tape, uses, axis, homes)


def _record_axis(tape: Node, uses: list[Node]) -> int | None:
    """The axis that numbers the values of one iteration, each of which has a single store."""
    if any(n.op not in ("load", "store") or len(n.index) != len(tape.args) for n in uses):
        return None
    for axis, extent in enumerate(tape.args):
        if type(extent) is int and extent > 1 and all(type(n.index[axis]) is int for n in uses):
            if Counter(n.index[axis] for n in uses if n.op == "store") == Counter(range(extent)):
                return axis
    return None


def _shrink(tape: Node, uses: list[Node], axis: int, homes: dict[Node, int]) -> None:
    loads: dict[object, list[Node]] = defaultdict(list)
    for node in uses:
        if node.op == "load":
            loads[node.index[axis]].append(node)
    slots: dict[tuple[object, ...], int] = {}
    for store in [node for node in uses if node.op == "store"]:
        value, index = store.args[1], store.index
        readers, key = loads[index[axis]], (value, homes[store], *index[:axis], *index[axis + 1 :])
        is_kept = type(value) is Node and bool(readers) and key not in slots
        if is_kept:
            slots[key] = len(slots)
        for node in (*readers, *[store] * is_kept):
            if type(value) is Node:
                place = len(node.args) - len(index) + axis
                node.args = (*node.args[:place], slots[key], *node.args[place + 1 :])
            else:
                node.op, node.args = "identity", (value,)
        if not is_kept:
            store.op, store.args = "note", ()
    tape.args = (*tape.args[:axis], len(slots), *tape.args[axis + 1 :])

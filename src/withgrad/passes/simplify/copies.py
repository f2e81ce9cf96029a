"""Lets a copy that nobody changes share its source's memory."""

from __future__ import annotations

from withgrad.ir.effects import Summary
from withgrad.ir.nodes import Block, Node, blocks, walk


def share_copies(program: Block) -> None:
    """Only for a program with no derivatives left to take, which tell copies apart."""
    for block in blocks(program):
        if any(node.op == "copy" for node in block):
            _share_in(block)


def _share_in(block: Block) -> None:
    summaries = [Summary(node) for node in block]
    last_use = {used: k for k, summary in enumerate(summaries) for used in summary.uses}
    writes: dict[Node, list[int]] = {}
    for position, summary in enumerate(summaries):
        for buffer in summary.writes:
            writes.setdefault(buffer, []).append(position)
    sources: dict[Node, Node] = {}
    local = set(block)
    for position, node in enumerate(block):
        if node.op == "copy" and node.args[0].attr.position is None and node.args[0] in local:
            target, source = node.args
            source = sources.get(source) or source
            changes = [k for k in writes.get(source, ()) if position < k <= last_use[target]]
            if writes[target] == [position] and not changes:
                sources[target] = source
    block[:] = [node for node in block if not (node.op == "copy" and node.args[0] in sources)]
    for node in walk(block):
        if any(type(arg) is Node and arg in sources for arg in node.args):
            node.args = tuple([sources.get(a, a) if type(a) is Node else a for a in node.args])

"""Merges loops of equal length, and shrinks the buffers that then stay inside one loop."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable

from withgrad.ir import integers
from withgrad.ir.effects import Summary, users_by_buffer
from withgrad.ir.nodes import Block, Node, same, walk
from withgrad.ir.operations import OPERATIONS, is_access
from withgrad.passes.costs import is_scattered
from withgrad.passes.dependence import Footprint, Statement, split_around
from withgrad.passes.simplify.clearing import Pattern, is_everything, note_filled

# Limits on the search for an earlier loop, which keep the pass linear.
_CANDIDATES, _LOOPS_CROSSED, _STATEMENTS_CROSSED = 6, 24, 300
_LARGEST_BODY = 1500


def fuse(block: Block) -> Block:
    if not any(node.body or node.orelse for node in block):
        return block
    statements = _merge_loops(block)
    block = _localise_buffers(statements)
    for node in block:
        if node.body or node.orelse:
            node.body, node.orelse = fuse(node.body), fuse(node.orelse)
    return block


def _merge_loops(block: Block) -> list[Statement]:
    done: list[Statement] = []
    footprints: dict[Node, Footprint] = {}
    for node in block:
        statement = (node, Summary(node))
        if node.op == "loop":
            footprint = Footprint(node)
            if footprint.obstacle is None:
                if _merge_into_earlier(done, statement, footprint, footprints):
                    continue
                footprints[node] = footprint
        done.append(statement)
    return done


def _merge_into_earlier(
    done: list[Statement], new: Statement, footprint: Footprint, footprints: dict[Node, Footprint]
) -> bool:
    loop, summary = new
    tries, loops = _CANDIDATES, 0
    for position in reversed(range(len(done))[-_STATEMENTS_CROSSED:]):
        earlier, its_summary = done[position]
        loops += earlier.op == "loop"
        if loops > _LOOPS_CROSSED:
            break
        if earlier not in footprints or not same(earlier.args[0], loop.args[0]):
            continue
        small = len(summary.defined) + len(its_summary.defined) <= _LARGEST_BODY
        if small and footprint.can_fuse(footprints[earlier]) and not _compete(done[position], new):
            split = split_around(its_summary, done[position + 1 :], summary)
            if split is not None and not (summary.checks and its_summary.visible):
                _append_body(earlier, loop)
                its_summary.absorb(summary)
                for buffer, use in footprint.uses.items():
                    footprints[earlier].note(buffer, use)
                done[position:] = [*split[0], done[position], *split[1]]
                return True
        tries -= 1
        if tries == 0 or summary.must_follow(its_summary):
            break
    return False


def _compete(first: Statement, second: Statement) -> bool:
    """Whether two unrelated loops would each push the other's scattered reads out of the cache."""

    def scattered(loop: Node) -> set[Node]:
        return {node.args[0] for node in walk(loop.body) if is_scattered(node, 0)}

    if not first[1].writes.isdisjoint(second[1].reads):
        return False
    theirs = scattered(second[0])
    return bool(theirs) and bool(ours := scattered(first[0])) and ours.isdisjoint(theirs)


def _append_body(loop: Node, other: Node) -> None:
    for node in walk(other.body):
        node.form = None
        if other in node.args:
            node.args = tuple([loop if arg is other else arg for arg in node.args])
    loop.body += other.body
    if other.attr.source and not loop.attr.source:
        loop.attr, loop.location = other.attr, other.location


def _localise_buffers(statements: list[Statement]) -> Block:
    """Moves a buffer into the one loop that reads it, if no value passes between iterations."""
    users: dict[Node, list[Statement]] = defaultdict(list)
    candidates = {
        node
        for node, _ in statements
        if node.op == "alloc" and node.attr.position is None and not node.attr.growable
    }
    for statement in statements:
        for buffer in statement[1].uses & candidates:
            users[buffer].append(statement)
    moved = set()
    accesses = functools.cache(lambda loop: users_by_buffer(loop.body))
    parts = functools.cache(_statements_by_buffer)
    for buffer in sorted(users, key=lambda node: node.serial):
        readers = [node for node, summary in users[buffer] if buffer in summary.reads]
        if len(readers) != 1 or readers[0].op != "loop":
            continue
        (loop,) = readers
        inside = accesses(loop)[buffer]
        if any(not is_access(node) for node in inside):
            continue
        if len(users[buffer]) == 1 and _drop_own_axis(buffer, loop, inside):
            loop.body.insert(0, buffer)
            moved.add(buffer)
        elif _is_overwritten_first(loop, buffer, parts) and not any(
            OPERATIONS[node.op].keeps(node) for node, _ in users[buffer]
        ):
            private = Node("alloc", buffer.args, buffer.type, buffer.attr, buffer.location)
            loop.body.insert(0, private)
            for node in inside:
                node.args = (private, *node.args[1:])
    return [node for node, _ in statements if node not in moved]


def _drop_own_axis(buffer: Node, loop: Node, accesses: list[Node]) -> bool:
    """Removes an axis along which each iteration keeps to its own position."""
    if any(len(node.index) != len(buffer.args) for node in accesses):
        return False
    for axis in range(len(buffer.args)):
        first = integers.form(accesses[0].index[axis])
        if list(first[1]) == [loop] and all(
            integers.form(n.index[axis]) == first for n in accesses
        ):
            for node in accesses:
                place = len(node.args) - len(buffer.args) + axis
                node.args = node.args[:place] + node.args[place + 1 :]
            buffer.args = buffer.args[:axis] + buffer.args[axis + 1 :]
            return True
    return False


Parts = dict[Node, list[tuple[Node, list[Node]]]]


def _statements_by_buffer(loop: Node) -> Parts:
    """For each buffer, the statements of a loop that use it, each with the nodes that do."""
    found = defaultdict(list)
    for statement in loop.body:
        for buffer, uses in users_by_buffer([statement]).items():
            found[buffer].append((statement, uses))
    return found


def _is_overwritten_first(loop: Node, buffer: Node, parts: Callable[[Node], Parts]) -> bool:
    """Whether a loop's body writes every element of a buffer before it uses any."""
    filled: set[Pattern] = set()
    statements = parts(loop)[buffer]
    for statement, uses in statements:
        if any(node.op != "store" for node in uses):
            is_last_loop = statement.op == "loop" and statement is statements[-1][0]
            return is_last_loop and _is_overwritten_first(statement, buffer, parts)
        filled.update([index for index, _ in note_filled([statement], buffer, {}, "store")])
        if is_everything(filled, buffer):
            return True
    return False

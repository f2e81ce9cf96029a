"""What nodes read, write and depend on."""

from __future__ import annotations

from collections import defaultdict

from withgrad.ir.nodes import BUFFER, Block, Node, walk
from withgrad.ir.operations import OPERATIONS


def written_by(node: Node) -> tuple[Node, ...]:
    """The buffers that a node itself changes."""
    return OPERATIONS[node.op].writes(node)


def read_by(node: Node) -> tuple[Node, ...]:
    """The buffers whose contents a node itself uses. Adding to a buffer does not count."""
    return OPERATIONS[node.op].reads(node)


def is_ordered(node: Node) -> bool:
    """Whether a node acts on the world outside: it prints, or advances a generator."""
    return OPERATIONS[node.op].is_ordered(node)


def users_by_buffer(block: Block) -> dict[Node, list[Node]]:
    """The nodes, at any depth and in order, that have each buffer as an operand."""
    found = defaultdict(list)
    for node in walk(block):
        for arg in node.args:
            if type(arg) is Node and arg.type is BUFFER:
                found[arg].append(node)
    return found


class Summary:
    """The effects of a node, and of all the nodes inside it, as seen from outside."""

    def __init__(self, root: Node) -> None:
        defined: set[Node] = set()
        uses: set[Node] = set()
        reads: set[Node] = set()
        writes: set[Node] = set()
        overwrites: set[Node] = set()  # written other than by adding, which commutes
        self.ordered = self.checks = False
        for node in walk([root]) if root.body or root.orelse else (root,):
            defined.add(node)
            for operand in node.args:
                if type(operand) is Node:
                    uses.add(operand)
            operation = OPERATIONS[node.op]
            if not operation.is_pure:
                reads.update(operation.reads(node))
                if written := operation.writes(node):
                    writes.update(written)
                    if not operation.only_adds(node):
                        overwrites.update(written)
                self.ordered = self.ordered or operation.is_ordered(node)
                self.checks = self.checks or operation.may_raise
        self.defined = defined
        self.uses, self.reads = uses - defined, reads - defined
        self.writes, self.overwrites = writes - defined, overwrites - defined
        # A check guards what follows it. One inside a loop guards only that loop and its reverse.
        self.guards = self.checks and root.op != "loop"
        self.reverses = root.op == "loop" and root.attr.adjoint and not self.checks
        self.is_barrier = OPERATIONS[root.op].is_barrier

    def absorb(self, other: Summary) -> None:
        self.defined |= other.defined
        self.uses |= other.uses
        self.reads |= other.reads
        self.writes |= other.writes
        self.overwrites |= other.overwrites
        self.ordered |= other.ordered
        self.checks |= other.checks
        self.guards |= other.guards
        self.reverses |= other.reverses
        self.is_barrier |= other.is_barrier

    @property
    def visible(self) -> bool:
        """Whether the caller could tell if this ran before an error."""
        return self.ordered or any(buffer.attr.role == "argument" for buffer in self.writes)

    def must_follow(self, earlier: Summary) -> bool:
        return (
            not self.uses.isdisjoint(earlier.defined)
            or not self.reads.isdisjoint(earlier.writes)
            or not self.writes.isdisjoint(earlier.reads)
            or not self.writes.isdisjoint(earlier.overwrites)
            or not self.overwrites.isdisjoint(earlier.writes)
            or (self.ordered and earlier.ordered)
            or (self.checks and earlier.visible)
            or (earlier.checks and (self.reverses or self.visible))
            or (earlier.guards and bool(self.reads or self.writes or self.checks))
        )


def loop_writes(block: Block, found: dict[Node, set[Node]]) -> set[Node]:
    """The buffers a block writes; `found` gains the same for each loop inside it."""
    written: set[Node] = set()
    for node in block:
        if node.body or node.orelse:
            inner = loop_writes(node.body, found) | loop_writes(node.orelse, found)
            found[node] = inner
            written |= inner
        else:
            written.update(written_by(node))
    return written

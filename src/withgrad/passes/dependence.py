"""Which iterations of a loop touch the same memory, and how statements may be reordered."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from withgrad.ir import integers
from withgrad.ir.effects import Summary, read_by, written_by
from withgrad.ir.nodes import Block, Node, Value, is_constant, walk
from withgrad.ir.operations import OPERATIONS, is_access
from withgrad.ir.products import Product

# The step with the loop, the rank, the axis, and the terms from outside the loop.
Way = tuple[int, int, int, frozenset[tuple[Node, int]]]


class Use:
    """How a loop uses one outer buffer.

    `slices` names the ways in which every access of an iteration keeps to that iteration's own
    part of the buffer; two loops that share one keep to the same parts.
    """

    __slots__ = ("kinds", "slices")

    def __init__(self, kinds: set[str], slices: set[Hashable]) -> None:
        self.kinds = kinds
        self.slices = slices

    def joined(self, other: Use) -> Use:
        return Use(self.kinds | other.kinds, self.slices & other.slices)

    @property
    def is_reduction(self) -> bool:
        return self.kinds in ({"add"}, {"maximum"}, {"minimum"})

    @property
    def is_independent(self) -> bool:
        return self.kinds == {"load"} or self.is_reduction or bool(self.slices)


def _reaches(index: tuple[Value, ...], loop: Node, inner: set[Node]) -> dict[Way, integers.Span]:
    """For each way in which an index moves with a loop: how far it strays to either side."""
    found = {}
    for axis, position in enumerate(index):
        constant, terms = integers.form(position)
        step = terms.get(loop)
        if step is None:
            continue
        low = high = constant
        outer = []
        for node, multiple in terms.items():
            if node in inner:
                reach = [multiple * bound for bound in integers.span(node)]
                low, high = low + min(reach), high + max(reach)
            elif node is not loop:
                outer.append((node, multiple))
        found[step, len(index), axis, frozenset(outer)] = low, high
    return found


def _slices(index: tuple[Value, ...], loop: Node, inner: set[Node], more: int = 0) -> set[Hashable]:
    """`more` counts the elements after the indexed one that are also touched."""
    return {
        (*way, low // abs(way[0]))
        for way, (low, high) in _reaches(index, loop, inner).items()
        if low // abs(way[0]) == (high + more) // abs(way[0])
    }


def _product_slices(product: Node, loop: Node, inner: set[Node]) -> set[Hashable]:
    (_, offset, down, across), _, _, m, n, _ = Product.of(product.args)
    if not is_constant((m, n, down, across)) or min(down, across) < 0:
        return set()
    return _slices((offset,), loop, inner, (m - 1) * down + (n - 1) * across)


def neighbourhood(loop: Node, inner: set[Node], uses: list[Node]) -> int | None:
    """A distance at which two iterations are sure to touch different parts of a buffer.

    `inner` holds all the nodes in the loop, and `uses` those that use the buffer.
    """
    if any(not is_access(node) for node in uses):
        return None
    reaches = [_reaches(node.index, loop, inner) for node in uses]
    distances = []
    for way in set(reaches[0]).intersection(*reaches):
        lows, highs = zip(*[reach[way] for reach in reaches])
        distances.append((max(highs) - min(lows)) // abs(way[0]) + 1)
    return min(distances, default=None)


class Footprint:
    """The outer buffers that a loop uses, and whether its iterations are independent."""

    def __init__(self, loop: Node) -> None:
        self.uses: dict[Node, Use] = {}
        self.obstacle: str | None = None
        nodes = list(walk(loop.body))
        inner, checks = set(nodes), False
        for node in nodes:
            op, operation = node.op, OPERATIONS[node.op]
            if operation.is_access:
                if node.args[0] not in inner:
                    kind = node.attr if op == "accumulate" else op
                    self.note(node.args[0], Use({kind}, _slices(node.index, loop, inner)))
            elif not operation.is_pure:
                checks = checks or op == "check"
                if operation.is_ordered(node):
                    self.obstacle = "it draws random numbers" if op == "draw" else "it prints"
                for kind, buffers in (("load", read_by(node)), ("store", written_by(node))):
                    for buffer in buffers:
                        if buffer in inner:
                            continue
                        if op == "gemm" and kind == "store":
                            self.note(buffer, Use({"add"}, _product_slices(node, loop, inner)))
                        else:
                            self.note(buffer, Use({kind}, set()))
        if not loop.args or (loop.body and loop.body[-1].op == "leave"):
            self.obstacle = "when it ends depends on what it computes"
        for buffer, use in self.uses.items():
            if not use.is_independent:
                self.obstacle = self.obstacle or "an iteration uses what an earlier one wrote"
            elif checks and buffer.attr.role == "argument" and use.kinds != {"load"}:
                self.obstacle = self.obstacle or "it may raise between writes to an argument"

    def note(self, buffer: Node, use: Use) -> None:
        earlier = self.uses.get(buffer)
        self.uses[buffer] = use if earlier is None else earlier.joined(use)

    def can_fuse(self, other: Footprint) -> bool:
        return all(
            use.joined(other.uses[buffer]).is_independent
            for buffer, use in self.uses.items()
            if buffer in other.uses
        )


def record_independence(program: Block) -> None:
    """Notes on each loop whether its iterations are independent, and what they reduce into."""
    for loop in [node for node in walk(program) if node.op == "loop"]:
        footprint = Footprint(loop)
        shared = [(b, use) for b, use in footprint.uses.items() if not use.slices]
        loop.attr = replace(
            loop.attr,
            is_independent=footprint.obstacle is None,
            obstacle=footprint.obstacle,
            reductions=tuple([(b, min(use.kinds)) for b, use in shared if use.is_reduction]),
        )


Statement = tuple[Node, Summary]


def split_around(
    first: Summary, between: list[Statement], second: Summary
) -> tuple[list[Statement], list[Statement]] | None:
    """Moves statements out from between two others: those to run before both, and those after.

    None if some statement has to stay between them.
    """
    before: list[Statement] = []
    after: list[Statement] = []
    held = Summary(Node("note", ()))
    for statement in between:
        summary = statement[1]
        if summary.is_barrier:
            return None
        if summary.must_follow(first) or (after and summary.must_follow(held)):
            if second.must_follow(summary):
                return None
            after.append(statement)
            held.absorb(summary)
        else:
            before.append(statement)
    return before, after

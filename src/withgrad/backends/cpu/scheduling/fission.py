"""Takes the costly work that does not recur out of a recurrence, so that it can run in SIMD.

The loop runs in short stretches: first what depends only on the step's number, then the recurrence
itself, then what is only added to totals.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from withgrad.backends.cpu.scheduling.costs import is_one_instruction, operation_cost, runs_in_lanes
from withgrad.ir import integers
from withgrad.ir.builder import Builder
from withgrad.ir.nodes import Block, Loop, Node, Storage, Value, clone, walk
from withgrad.ir.operations import is_pure
from withgrad.passes.costs import trips
from withgrad.passes.dependence import Footprint

STRETCH = 64
_WORTH_MOVING = 12  # cycles


def split_recurrences(block: Block) -> None:
    for position in reversed(range(len(block))):
        node = block[position]
        footprint = Footprint(node) if node.op == "loop" else None
        if footprint is not None and footprint.obstacle is None:
            continue
        split_recurrences(node.body)
        split_recurrences(node.orelse)
        if (
            footprint is not None
            and node.args
            and node.body[-1].op != "leave"
            and trips(node) >= STRETCH // 2
        ):
            early = _early_part(node, footprint)
            late = _late_part(node, footprint, set(early))
            if early or late:
                block[position : position + 1] = _in_stretches(node, early, late)


def _is_worth_it(nodes: Block) -> bool:
    gains = [node for node in nodes if runs_in_lanes(node) and not is_one_instruction(node)]
    return sum(map(operation_cost, gains)) >= _WORTH_MOVING


def _early_part(loop: Node, footprint: Footprint) -> Block:
    """The top-level nodes that need nothing from earlier iterations."""
    inner = set(loop.body)
    early: dict[Node, None] = {}
    for node in loop.body:
        if all(arg in early or arg not in inner for arg in node.args):
            unchanging = node.op == "load" and footprint.uses[node.args[0]].kinds == {"load"}
            if is_pure(node) or (unchanging and integers.in_bounds(node.args[0], node.index)):
                early[node] = None
    return list(early) if _is_worth_it(list(early)) else []


def _late_part(loop: Node, footprint: Footprint, early: set[Node]) -> Block:
    """Costly top-level nodes whose results are only added to totals, and those additions."""
    needed: set[Node] = set()
    late = []
    for node in reversed(loop.body):
        use = footprint.uses.get(node.args[0]) if node.op == "accumulate" else None
        is_total = use is not None and use.is_reduction and Node not in map(type, node.index)
        is_total = is_total and node.args[0].attr.role != "argument"  # seen if the loop raises
        if is_total or not (not is_pure(node) or node in needed or node in early):
            late.append(node)
        else:
            needed.update(arg for inner in walk([node]) for arg in inner.args if type(arg) is Node)
    moved: dict[Node, None] = {}
    for node in reversed(late):
        if not is_one_instruction(node) or any(arg in moved for arg in node.args):
            moved[node] = None
    return list(moved) if _is_worth_it(list(moved)) else []


@contextmanager
def stretches(b: Builder, loop: Node, remark: str) -> Iterator[tuple[Node, Value, Value]]:
    """A loop over another's stretches, in its order: the number, first step and length of each."""
    count = b.trips(loop)
    info = Loop(reverse=loop.attr.reverse, source=loop.attr.source, remark=remark)
    with b.loop(b.ceiling(count, STRETCH), info) as stretch:
        start = b.multiply(stretch, STRETCH)
        yield stretch, start, b.apply("minimum", b.subtract(count, start), STRETCH)


def _in_stretches(loop: Node, early: Block, late: Block) -> Block:
    b = Builder(hoists=False)
    b.location = loop.location
    costly: dict[Node, None] = {}
    for node in early:
        if not is_one_instruction(node) or any(arg in costly for arg in node.args):
            costly[node] = None
    inner, after = set(loop.body), set(late)
    main = [node for node in loop.body if node not in costly and node not in after]
    crossing = [a for node in walk(main) for a in node.args if a in costly]
    crossing += [a for node in late for a in node.args if a in inner and a not in after]
    with stretches(b, loop, "in stretches, with what does not recur in SIMD") as (_, start, length):
        rows = {node: b.alloc((STRETCH,), Storage(node.type)) for node in dict.fromkeys(crossing)}
        for part, info in (
            (early, Loop()),
            (main, replace(loop.attr, source=False)),
            (late, Loop()),
        ):
            with b.loop(length, info) as k:
                made = set(part)
                mapping: dict[Node, Value] = {loop: b.add(start, k)}
                mapping |= {
                    node: b.load(row, (k,)) for node, row in rows.items() if node not in made
                }
                k.body += clone(part, mapping)
                for node, row in rows.items():
                    if node in made:
                        b.store(row, (k,), mapping[node])
    return b.scopes[0].block

"""Which values carry a derivative from the tracked inputs to the output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.effects import Summary, written_by
from withgrad.ir.formulas import Term
from withgrad.ir.nodes import BUFFER, Block, Node, Value, element_type, is_float, walk
from withgrad.ir.operations import OPERATIONS, is_pure
from withgrad.ops.elementwise import BY_NAME


def derivative_flow(node: Node) -> tuple[tuple[Node, ...], tuple[Value, ...]]:
    """What a node gives a derivative to, and what from."""
    operation = OPERATIONS[node.op]
    if operation.is_pure and not is_float(node.type):
        return (), ()
    return operation.targets(node), operation.sources(node)


def is_real(value: Value) -> TypeGuard[Node]:
    return type(value) is Node and is_float(
        element_type(value) if value.type is BUFFER else value.type
    )


def reachable(starts: Iterable[Node], edges: dict[Node, list[Node]]) -> set[Node]:
    found = set(starts)
    pending = list(found)
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def reversed_edges(edges: dict[Node, list[Node]]) -> dict[Node, list[Node]]:
    result = defaultdict(list)
    for source, targets in edges.items():
        for target in targets:
            result[target].append(source)
    return result


def influences(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """What each value, or each buffer's contents, can change: by any means, smooth or not."""
    edges: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        operation = OPERATIONS[node.op]
        causes = [a for a in node.args if type(a) is Node and a.type is not BUFFER]
        effects = [node, *operation.writes(node)]
        if node.body or node.orelse:
            effects += Summary(node).writes
            for leave in [end for end in node.body[-1:] if end.op == "leave"]:
                edges[leave] += effects[1:] if node.args else effects  # a count bounds the index
        for cause in (*causes, *operation.reads(node)):
            edges[cause] += effects
    return edges


def partials_of(
    node: Node, operands: Sequence[Term], active: set[Node]
) -> Iterator[tuple[Node, Term | float]]:
    """Each active operand of an elementwise node, and the slope in it. The result comes first."""
    for arg, partial in zip(node.args, BY_NAME[node.op].partials):
        if partial is not None and type(arg) is Node and arg in active:
            try:
                slope = partial(*operands)
            except TypeError as error:
                way_out = "use wg.no_gradient or wg.custom_gradient"
                raise CompileError(
                    getattr(error, "reason", str(error)), way_out, node.location
                ) from None
            yield arg, slope


def _is_discrete_draw(node: Node) -> bool:
    if node.op == "call":
        return node.attr.name in ("binomial", "without_replacement")
    return node.op == "draw" and not is_float(node.type)


def find_active(region: Block, inputs: Iterable[Node], outputs: Iterable[Value]) -> set[Node]:
    forward, backward = defaultdict(list), defaultdict(list)
    nodes = list(walk(region))
    for node in nodes:
        targets, sources = derivative_flow(node)
        for source in filter(is_real, sources):
            for target in filter(is_real, targets):
                forward[source].append(target)
                backward[target].append(source)
    varied = reachable(filter(is_real, inputs), forward)
    for node in nodes:
        if _is_discrete_draw(node) and not varied.isdisjoint(node.args):
            raise CompileError(
                "a discrete random draw has no derivative in its parameters",
                "pass wg.no_gradient(parameter) if none is needed",
                node.location,
            )
        if node.op == "copy" and node.attr == "seal" and node.args[1] in varied:
            raise CompileError(
                "a function with a custom gradient uses a tracked value that is not an argument",
                "pass the value as a positional argument, and give its cotangent in the rule",
                node.location,
            )
    return varied & reachable(filter(is_real, outputs), backward)


def find_single_writes(region: Block) -> set[Node]:
    """The stores that overwrite nothing written in the region, so need not clear a cotangent."""
    writers: dict[Node, list[Node]] = defaultdict(list)
    depths: dict[Node, int] = {}
    distinct: set[Node] = set()

    def survey(block: Block, loops: list[Node]) -> None:
        for node in block:
            if node.op == "alloc":
                depths[node] = len(loops)
            elif node.body or node.orelse:
                survey(node.body, [*loops, node] if node.op == "loop" else loops)
                survey(node.orelse, loops)
            elif not is_pure(node):
                for buffer in written_by(node):
                    writers[buffer].append(node)
                if node.op == "store":
                    axes = [list(integers.form(i)[1]) for i in node.index]
                    if all([loop] in axes for loop in loops[depths.get(node.args[0], 0) :]):
                        distinct.add(node)

    survey(region, [])
    single = set()
    for nodes in writers.values():
        if distinct.issuperset(nodes):
            places = {tuple([None if type(i) is Node else i for i in n.index]) for n in nodes}
            patterns = {tuple([i is None for i in place]) for place in places}
            if len(places) == len(nodes) and len(patterns) == 1:
                single.update(nodes)
    return single

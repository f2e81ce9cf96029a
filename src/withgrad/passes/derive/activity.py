"""Which values carry a derivative from the tracked inputs to the output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from withgrad.errors import CompileError
from withgrad.ir import integers
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import BUFFER, Block, Node, Value, element_type, is_float, walk
from withgrad.ir.operations import OPERATIONS, is_pure


def derivative_flow(node: Node) -> tuple[tuple[Node, ...], tuple[Value, ...]]:
    """What a node gives a derivative to, and what from."""
    operation = OPERATIONS[node.op]
    if operation.is_pure and not is_float(node.type):
        return (), ()
    return operation.targets(node), operation.sources(node)


def _is_real(value: Value) -> bool:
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


def find_active(region: Block, inputs: list[Node], output: Value) -> set[Node]:
    forward, backward = defaultdict(list), defaultdict(list)
    sealed = []
    for node in walk(region):
        targets, sources = derivative_flow(node)
        for source in filter(_is_real, sources):
            for target in filter(_is_real, targets):
                forward[source].append(target)
                backward[target].append(source)
        if node.op == "copy" and node.attr == "seal":
            sealed.append(node)
    varied = reachable(filter(_is_real, inputs), forward)
    for node in sealed:
        if node.args[1] in varied:
            raise CompileError(
                "a function with a custom gradient uses a tracked value that is not an argument",
                "pass the value as a positional argument, and give its cotangent in the rule",
                node.location,
            )
    return varied & reachable(filter(_is_real, [output]), backward)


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

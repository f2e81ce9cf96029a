"""Forward mode through a rule that is written for reverse mode.

Such a rule is linear in its cotangent, so its own reverse is the tangent. That reverse is an
ordinary `backward` request on the rule's code alone, and needs no tape beyond it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from withgrad.errors import CompileError
from withgrad.ir.builder import Builder, Index
from withgrad.ir.effects import loop_writes
from withgrad.ir.functions import cotangent_dtype
from withgrad.ir.nodes import FLOAT64, Block, Node, Storage, Value, as_node, clone, walk
from withgrad.ir.operations import OPERATIONS, Derivative, is_pure
from withgrad.passes.derive.activity import influences, reachable, reversed_edges

_SUMS = ("add", "subtract", "negative", "positive", "conjugate", "where", "graft")
_PRODUCTS = ("multiply", "chain", "weigh", "gemm")


def push_through_rule(
    b: Builder, rule: Node, tangents: Sequence[Callable[[Index], Value] | None]
) -> list[Node]:
    """Buffers with the tangents of a rule's outputs, given those of its inputs by element."""

    def zeros(like: Node) -> Node:
        return b.alloc(like.args, Storage(cotangent_dtype(like), zeroed=True))

    outputs, inputs = OPERATIONS["rule"].targets(rule), OPERATIONS["rule"].sources(rule)
    cotangents, results = [zeros(x) for x in outputs], [zeros(x) for x in outputs]
    for cotangent in cotangents:
        b.emit("copy", (cotangent, zeros(cotangent)), attr="track")
    targets = [zeros(as_node(x)) if tangent else None for x, tangent in zip(inputs, tangents)]
    code = rule.attr.pullback(cotangents, rule.args, targets)
    if not is_linear(code, cotangents, [target for target in targets if target]):
        raise CompileError(
            f"forward mode needs the gradient of {rule.attr.name} to be linear in its cotangent",
            "use wg.grad, wg.vjp or wg.jacobian",
            rule.location,
        )
    spared: dict[Node, Value] = {}  # the program goes on to use what the rule would overwrite
    written = loop_writes(code, {})
    for value in filter(written.__contains__, rule.args):
        spared[value] = b.alloc(value.args, Storage(value.attr.dtype))
        b.emit("copy", (spared[value], value))
    b.scopes[-1].block += clone(code, spared) if spared else code
    total = b.alloc((), Storage(FLOAT64, zeroed=True))
    for target, tangent in zip(targets, tangents):
        if target and tangent:

            def add(i: Index, x: Node = target, t: Callable[[Index], Value] = tangent) -> None:
                factors = [b.convert(value, FLOAT64) for value in (b.load(x, i), t(i))]
                b.accumulate(total, (), b.apply("weigh", *factors))

            b.each(target.args, add)
    b.emit("backward", (b.load(total), *[x for pair in zip(cotangents, results) for x in pair]))
    return results


def is_linear(code: Block, cotangents: list[Node], targets: list[Node]) -> bool:
    # What a primitive's kernel does with a cotangent is hidden behind the primitive's own rule.
    nodes = [node for node in walk(code) if node.op != "copy" or node.attr != "seal"]
    edges = influences(nodes)
    moved = reachable(cotangents, edges)
    useful = moved & reachable(targets, reversed_edges(edges))
    for node in nodes:
        operation = OPERATIONS[node.op]
        if node.op == "backward" or useful.isdisjoint((node, *operation.writes(node))):
            continue
        operands = node.args if is_pure(node) else (*operation.reads(node), *node.args[1:2])
        operands = node.args[1:3] if node.op == "gemm" else operands
        moving = [x for x in operands if x in moved]
        if node.op == "rule" and isinstance(node.attr.function, CompileError):
            raise node.attr.function
        if node.op in _PRODUCTS:
            holds = len(moving) <= 1
        elif node.op == "divide":
            holds = node.args[1] not in moved
        elif operation.derivative is Derivative.PARTIALS:
            holds = node.op in _SUMS
        else:
            holds = node.op == "rule" or set(moving) <= set(operation.sources(node))
        if not holds:
            return False
    return True

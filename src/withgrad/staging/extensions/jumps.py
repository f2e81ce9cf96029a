"""The compiled meaning of `eager.jumps` and `eager.slopes`: the same questions, asked of the IR."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from withgrad.eager import slopes
from withgrad.eager.jumps import run_if_continuous
from withgrad.ir.effects import written_by
from withgrad.ir.nodes import (
    BUFFER,
    FLOAT,
    FLOAT64,
    Block,
    Node,
    Value,
    element_type,
    is_float,
    type_of,
    walk,
)
from withgrad.ir.operations import OPERATIONS, Derivative, is_pure
from withgrad.library.continuity import (
    NO_DERIVATIVE,
    ORDERING,
    Call,
    as_user,
    deciding,
    in_range,
    judge,
)
from withgrad.ops.continuity import KINK, SMOOTH, Continuity
from withgrad.ops.ranges import NEGATIVE, ONE_OF, POSITIVE, SUM_OF, Ranges, Term
from withgrad.passes.derive.activity import derivative_flow, reachable
from withgrad.staging.context import now
from withgrad.staging.control.branches import thrown_away
from withgrad.staging.extensions.trials import numbers_in
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.objects import call
from withgrad.staging.numeric.primitives import without_derivative
from withgrad.staging.prelude import STAND_INS
from withgrad.staging.values import Array, allocate, as_scalar, is_number, scalar

_ORDERINGS = [STAND_INS[builtin] for builtin in (max, min, sorted)]
# They pass values on as they are, or do nothing that the result depends on.
_HARMLESS = frozenset(
    "load store accumulate copy gemm alloc reserve length loop leave if check parameter note "
    "track vet assume fits".split()
)


def _calls() -> Iterator[Call]:
    for frame in reversed(now.interpreter.frames):
        real = frame.closure.real
        if not frame.internal or real is as_user:
            return
        yield Call(
            ORDERING if real in _ORDERINGS else real.__globals__["__name__"],
            real.__code__.co_qualname.partition(".<locals>")[0],
            lambda: {name: v.value for name, v in frame.variables.items()},  # noqa: B023
        )


def _operation(node: Node) -> str | None:
    """Its name among the operations of uncompiled code; None if it cannot break a derivative."""
    if node.op == "copy" and node.attr == "stop":
        return "stop"  # with which a primitive begins
    if node.op == "accumulate" and node.attr != "add":
        return NO_DERIVATIVE
    if node.op in _HARMLESS or OPERATIONS[node.op].derivative is Derivative.IDENTITY:
        return None
    if node.op == "call":
        return NO_DERIVATIVE if node.attr.outputs else None
    if is_pure(node) and not is_float(type_of(node.args[-1])):
        return None
    return "trunc" if node.op == "convert" else node.op


def _operands(node: Node) -> list[Value]:
    """Python's `round` stops its operand's derivative first, so this looks behind that."""
    rounds = node.op in ("rint", "call")
    return [a.args[0] if rounds and type(a) is Node and a.op == "stop" else a for a in node.args]


def _stage_trial(trial: object) -> tuple[Block, Node, dict[Node, tuple[Continuity, str]]]:
    """The trial's code, its tag, and the nodes in it that may not be smooth."""
    b, tries = now.builder, len(now.handlers)
    breaks: dict[Node, tuple[Continuity, str]] = {}

    def note(node: Node) -> None:
        name = _operation(node)
        if name is not None and (found := judge(name, _calls(), lambda: len(now.handlers) > tries)):
            breaks[node] = max((found, name), breaks.get(node, (SMOOTH, name)))

    with b.observed(note), thrown_away() as block:
        tag = b.emit("parameter", (), FLOAT)
        results = filter(is_number, numbers_in(call(trial, scalar(tag, FLOAT64))))
        b.emit("note", tuple([as_scalar(x).node for x in results]))  # so they count as used
    return block, tag, breaks


def _sources_of_derivatives() -> tuple[list[Node], list[Node]]:
    """Tracked inputs, and memory that the rest of an unfinished loop may yet put them in."""
    scopes = now.builder.scopes
    loops = [scope.depth for scope in scopes[1:] if scope.owner and scope.owner.op == "loop"]
    inputs: list[Node] = []
    memory: list[Node] = []
    for scope in scopes:
        for node in walk(scope.block):
            if node.op == "track" or (node.op == "copy" and node.attr == "track"):
                mark = node if node.op == "track" else node.args[0]
                (inputs if node.scope is scope else memory).append(mark)
            elif inputs and node in now.heap.carry_cells.values():
                memory.append(node)
            elif inputs and node.type is BUFFER and node.attr.position is None:
                memory += [node] * (scope.depth < max(loops, default=0))
    return inputs, memory


def _so_far() -> list[Node]:
    return [node for scope in now.builder.scopes for node in walk(scope.block)]


def _influences(nodes: list[Node]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        targets, sources = derivative_flow(node)
        if node.op == "backward":
            targets, sources = written_by(node), node.args[:1]
        for source in sources:
            if type(source) is Node:
                found[source] += targets
    return found


def _ranges(
    nodes: list[Node], trial: set[Node], varying: set[Node], signed: set[Node] | None
) -> Ranges:
    """With `signed`, the caller's floats keep their present signs, and are listed there."""
    writers: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for buffer in written_by(node):
            writers[buffer].append(node)

    def describe(node: Hashable) -> Term:
        assert type(node) is Node
        name, operands = node.op, node.args
        if name == "load" or OPERATIONS[name].derivative is Derivative.IDENTITY:
            name, operands = ONE_OF, operands[:1]
        elif signed is not None and abs(now.inputs.floats.get(node, 0.0)) > 0:
            name = POSITIVE if now.inputs.floats[node] > 0 else NEGATIVE
            signed.add(node)
        elif name == "alloc" and node in trial:  # other memory may yet be written
            kinds = {w.attr if w.op == "accumulate" else w.op for w in writers[node]}
            operands = tuple([w.args[1] for w in writers[node]])
            if kinds <= {"store", "copy", "add"}:
                name = SUM_OF if "add" in kinds else ONE_OF
                operands += (0.0,) * node.attr.zeroed
        return Term(name, operands, node in varying)

    return Ranges(describe)


def _run_if_continuous(
    run: object, trial: object, allowed: Continuity = KINK
) -> tuple[object, Continuity]:
    block, tag, breaks = _stage_trial(trial)
    nodes = list(walk(block))
    influences = _influences(_so_far() + nodes)
    moving = reachable(itertools.chain(*_sources_of_derivatives()), influences)
    varying = reachable([tag], influences)
    # Python's own checks compare too, as before a division, but decide only whether to raise.
    operands = {node: [a for a in node.args if type(a) is Node] for node in nodes}
    used = reachable([n for n in nodes if not is_pure(n) and n.op != "check"], operands)
    relevant = [
        (found, name, node.args)
        for node, (found, name) in breaks.items()
        if node in used
        and not any(x.isdisjoint(deciding(name, _operands(node))) for x in (moving, varying))
    ]

    def worst_given(signed: set[Node] | None) -> Continuity:
        ranges = _ranges(nodes, set(nodes), varying, signed)
        return max([in_range(*suspect, ranges) for suspect in relevant], default=SMOOTH)

    signed: set[Node] = set()
    worst, inputs = worst_given(None), now.inputs
    if worst > KINK and (milder := worst_given(signed)) < worst:
        worst = milder
        for node in sorted(signed, key=lambda node: node.serial):
            inputs.guard(f"{inputs.expressions[node]} {'>' if inputs.floats[node] > 0 else '<'} 0")
    return (None if worst > allowed else call(run)), worst


def _has_derivative(x: Array) -> bool:
    sources = itertools.chain(*_sources_of_derivatives())
    return x.buffer in reachable(sources, _influences(_so_far()))


def _largest_entry(arrays: list[np.ndarray]) -> float:
    return float(max([np.max(np.abs(x), initial=0.0) for x in arrays]))


def _steepest(x: object) -> object:
    """Infinite if an enclosing loop may be building `x` up, since no gradient can be had there."""
    influences, output = _influences(_so_far()), as_scalar(x).node
    inputs, unfinished = _sources_of_derivatives()
    if output in reachable(unfinished, influences):
        return math.inf
    found = [
        allocate(mark.args, element_type(mark), zeroed=True)
        if mark.type is BUFFER
        else allocate((), mark.type, zeroed=True)
        for mark in inputs
    ]
    pairs = [node for mark, slope in zip(inputs, found) for node in (mark, slope.buffer)]
    now.builder.emit("backward", (output, *pairs))
    return call(_largest_entry, now.heap.born(list(map(without_derivative, found))))


INTRINSICS[run_if_continuous] = _run_if_continuous
INTRINSICS[slopes.has_derivative] = _has_derivative
INTRINSICS[slopes.steepest] = _steepest

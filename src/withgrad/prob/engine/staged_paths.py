"""Questions about a path in compiled code, answered by staging one and throwing it away."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from withgrad import CompileError, trees
from withgrad.ir.nodes import BUFFER, FLOAT, FLOAT64, STATEMENTS, Block, Node, type_of, walk
from withgrad.passes.derive.activity import derivative_flow, reachable
from withgrad.prob.engine import jumps
from withgrad.prob.engine.calling import as_user
from withgrad.staging.context import now
from withgrad.staging.interpreter.intrinsics import INTRINSICS
from withgrad.staging.interpreter.known import adopt
from withgrad.staging.interpreter.objects import call
from withgrad.staging.values import Array, as_scalar, is_number, scalar


@contextmanager
def _thrown_away() -> Iterator[Block]:
    trial = now.builder.control("if", (False,))
    with now.builder.inside(trial, trial.body), now.heap.region():
        yield trial.body


def _numbers_in(outcome: Any) -> list[Any]:
    found = trees.leaves(outcome)
    if not all(is_number(leaf) or type(leaf) is Array for leaf in found):
        raise CompileError("in compiled code, outcomes must be numbers or arrays of one shape")
    return found


def room_for(count: int, draw: Callable[[], Any]) -> Any:
    """Empty arrays for `count` outcomes like `draw()`'s, in the structure of one."""
    raise NotImplementedError("only compiled code needs this")


def _room_for(count: Any, draw: Any) -> Any:
    with _thrown_away():
        outcome = call(draw)
        examples = [as_scalar(x) if is_number(x) else x for x in _numbers_in(outcome)]
    room = [call(np.empty, (count, *getattr(x, "shape", ())), x.dtype) for x in examples]
    return adopt(trees.unflatten(trees.flatten(outcome)[1], room))


def _library_calls() -> list[jumps.Call] | None:
    """The calls between the user's code and what is being staged; None inside this package."""
    calls: list[jumps.Call] = []
    for frame in reversed(now.interpreter.frames):
        if not frame.internal or frame.closure.real is as_user:
            break
        if frame.closure.real.__module__.startswith("withgrad.prob"):
            return None
        calls.append((frame.outline.name, {k: v.value for k, v in frame.variables.items()}))
    return calls


def _verdict(node: Node) -> str | None:
    """Whether a node that is being made is a jump or a kink."""
    if node.op == "call" and node.attr.name == "round":
        return jumps.JUMP
    # A library function that has no derivative begins by stopping those of its operands.
    stops = node.op == "stop" or (node.op == "copy" and node.attr == "stop")
    name = "index" if stops else "trunc" if node.op == "convert" else node.op
    if name not in jumps.STEPS and name not in jumps.CORNERS:
        return None
    if not stops and (type_of(node.args[0]) is not FLOAT or math.inf in node.args):
        return None
    calls = _library_calls()
    return None if calls is None or (stops and not calls) else jumps.classify(name, calls)


def _stage_trial(probe: Any) -> tuple[Block, Node, dict[Node, str]]:
    """The trial's code, its tag, and the nodes in it that are jumps or kinks."""
    b = now.builder
    found: dict[Node, str] = {}

    def note(node: Node) -> None:
        verdict = _verdict(node)
        if verdict is not None and found.get(node) != jumps.JUMP:
            found[node] = verdict

    with b.observed(note), _thrown_away() as block:
        tag = b.emit("parameter", (), FLOAT)
        results = filter(is_number, _numbers_in(call(probe, scalar(tag, FLOAT64))))
        b.emit("note", tuple([as_scalar(x).node for x in results]))  # so they count as used
    return block, tag, found


def _inputs_of(node: Node) -> list[Any]:
    """Its operands. Python's `round` stops its operand's derivative first, so look behind that."""
    rounds = node.op in ("rint", "call")
    return [a.args[0] if rounds and type(a) is Node and a.op == "stop" else a for a in node.args]


def _sources_of_derivatives() -> list[Node]:
    """Tracked inputs, and memory that the rest of an unfinished loop may yet put them in."""
    scopes = now.builder.scopes
    loops = [scope.depth for scope in scopes[1:] if scope.owner and scope.owner.op == "loop"]
    found: list[Node] = []
    for scope in scopes:
        for node in walk(scope.block):
            if node.op == "track":
                found.append(node)
            elif node.op == "copy" and node.attr == "track":
                found.append(node.args[0])
            elif found and node in now.heap.carry_cells.values():
                found.append(node)
            elif found and node.type is BUFFER and node.attr.position is None:
                found += [node] * (scope.depth < max(loops, default=0))
    return found


def _unless_it_jumps(run: Any, probe: Any) -> tuple[Any, bool]:
    block, tag, suspects = _stage_trial(probe)
    trial = list(walk(block))
    influences: dict[Node, list[Node]] = defaultdict(list)
    for node in [*[n for scope in now.builder.scopes for n in walk(scope.block)], *trial]:
        targets, sources = derivative_flow(node)
        for source in sources:
            if type(source) is Node:
                influences[source] += targets
    moving = reachable(_sources_of_derivatives(), influences)
    random = reachable([tag], influences)
    # Python's own checks compare too, as before a division, but decide only whether to raise.
    operands = {node: [a for a in node.args if type(a) is Node] for node in trial}
    used = reachable([n for n in trial if n.op in STATEMENTS and n.op != "check"], operands)
    kinds = {
        kind
        for node, kind in suspects.items()
        if node in used and all(not x.isdisjoint(_inputs_of(node)) for x in (moving, random))
    }
    return (None, False) if jumps.JUMP in kinds else (call(run), jumps.KINK in kinds)


INTRINSICS[room_for] = _room_for
INTRINSICS[jumps.unless_it_jumps] = _unless_it_jumps

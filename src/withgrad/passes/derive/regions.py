"""Finds the code that each request for a derivative is about, and puts the derivative there."""

from __future__ import annotations

from withgrad.errors import CompileError
from withgrad.ir.effects import Summary
from withgrad.ir.nodes import Block, Node, walk
from withgrad.ir.operations import OPERATIONS
from withgrad.passes.derive.activity import find_active, find_single_writes
from withgrad.passes.derive.checkpoints import add_checkpoints
from withgrad.passes.derive.compressed import expand_compressed
from withgrad.passes.derive.forward import expand_forward
from withgrad.passes.derive.probes import PROBES, answer_probes
from withgrad.passes.derive.sweep import Sweep, hoist_allocations

Path = list[tuple[Block, Node]]  # each enclosing block, with its statement that holds the node


def path_to(target: Node, block: Block) -> Path:
    for node in block:
        if node is target:
            return [(block, node)]
        for inner in (node.body, node.orelse):
            rest = path_to(target, inner) if inner else None
            if rest:
                return [(block, node), *rest]
    return []


def _starts_tracking(node: Node, inputs: set[Node]) -> bool:
    return node in inputs if node.op == "track" else node.op == "copy" and node.args[0] in inputs


def _region(request: Node, program: Block) -> tuple[Path, int]:
    """The blocks from the first tracked input down to the request, and where the first starts."""
    path, inputs = path_to(request, program), set(OPERATIONS[request.op].keeps(request))
    for depth, (block, _) in enumerate(path):
        for position, node in enumerate(block):
            if _starts_tracking(node, inputs):
                return path[depth:], position
    return path[-1:], path[-1][0].index(request)


def _statements(path: Path, start: int) -> Block:
    return [
        n
        for k, (block, last) in enumerate(path)
        for n in block[start * (k == 0) : block.index(last)]
    ]


def expand_innermost(program: Block) -> bool:
    """Expands every request whose region holds no other. False if there was none."""
    requests = [node for node in walk(program) if node.op in _EXPANSIONS]
    ready = [
        request
        for request in requests
        if not any(n.op in _EXPANSIONS for n in walk(_statements(*_region(request, program))))
    ]
    regions = [_statements(*_region(request, program)) for request in ready]
    probes = [node for region in regions for node in walk(region) if node.op in PROBES]
    if probes:  # what they decide may fold away before the derivative is taken
        answer_probes(program, list(dict.fromkeys(probes)))
        return True
    for request in ready:
        _EXPANSIONS[request.op](request, program)
    return bool(requests)


def _expand_forward(request: Node, program: Block) -> None:
    path, start = _region(request, program)
    block, last = path[0]
    region = slice(start, block.index(last) + 1)
    if request.op == "forward":
        block[region] = expand_forward(block[region], request)
    else:
        block[region] = expand_compressed(block[region], request, expand_innermost)


def _expand_backward(request: Node, program: Block) -> None:
    for block, _ in _region(request, program)[0]:
        hoist_allocations(block)
    path, start = _region(request, program)
    output, gradients = request.args[0], dict(zip(request.args[1::2], request.args[2::2]))

    def survey() -> tuple[Block, set[Node]]:
        region = path[0][0][start : path[0][0].index(path[0][1]) + 1]
        return region, find_active(region, gradients, [output])

    surveyed, active = survey()
    if add_checkpoints(path[0][0], surveyed[:-1], active):
        surveyed, active = survey()
    statements = _statements(path, start)
    for _, enclosing in path[:-1]:
        if enclosing.op == "loop" and not active.isdisjoint(Summary(enclosing).writes):
            raise CompileError(
                "a gradient is taken inside a loop of a value that earlier iterations build up",
                "take the gradient after the loop, or open the `with gradient` block inside it",
                request.location,
            )
    sweep = Sweep(active, find_single_writes(statements), gradients)
    code = sweep.run(statements, surveyed, output)
    vets = [Node("vet", (buffer,), location=request.location) for buffer in gradients.values()]
    block = path[-1][0]
    block[block.index(request) : block.index(request) + 1] = code + vets
    sweep.tape.splice(path[0][0])
    sweep.settle_replays(block)


_EXPANSIONS = {"backward": _expand_backward, "forward": _expand_forward, "pattern": _expand_forward}

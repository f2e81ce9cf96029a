"""Checks that copying arrays where paths meet changed nothing that the program can see.

In Python the merged array *is* one of its sources; here it is a copy. So a write to either makes
the other stale, and using a stale array is refused.
"""

from __future__ import annotations

from withgrad.errors import CompileError
from withgrad.ir.nodes import Block, Node, walk

Pairs = frozenset[tuple[Node, Node]]
State = tuple[Pairs, frozenset[Node]]  # buffers that may be one array, and those that are stale
_LINKS = ("bind", "insert", "mirror")


def check_aliases(program: Block) -> None:
    notes = [node for node in walk(program) if node.op == "note"]
    bound = {buffer for node in notes if node.attr in _LINKS for buffer in node.args}
    if any(node.attr in ("write", "differ") and node.args[0] in bound for node in notes):
        _run(program, (frozenset(), frozenset()), bound)


def _run(block: Block, state: State, bound: set[Node]) -> State:
    for node in block:
        if node.op == "if":
            yes, no = _run(node.body, state, bound), _run(node.orelse, state, bound)
            state = yes[0] | no[0], yes[1] | no[1]
        elif node.op in ("loop", "function"):
            while True:
                after = _run(node.body, state, bound)
                if after[0] <= state[0] and after[1] <= state[1]:
                    break
                state = state[0] | after[0], state[1] | after[1]
        elif node.op == "alloc" and node in bound:
            state = frozenset(pair for pair in state[0] if node not in pair), state[1] - {node}
        elif node.op == "note" and node.attr == "insert":
            for target, source in zip(node.args[::2], node.args[1::2]):
                # A list that is given one of its own items holds that twice.
                twice = {(target, target)} if target is source else set()
                state = _moved({target: source}, set(), state[0] | twice, state[1])
        elif node.op == "note" and node.args[0] in bound:
            state = _step(node, *state)
    return state


def _step(node: Node, pairs: Pairs, stale: frozenset[Node]) -> State:
    if node.attr == "differ":
        if node.args in pairs:
            raise CompileError(
                "whether two arrays are one depends on the data",
                "compare their positions, or their contents",
                node.location,
            )
        return pairs, stale
    if node.attr == "mirror":  # the parts of a deep copy are one wherever their originals are
        copies = list(zip(node.args[::2], node.args[1::2]))
        return pairs | {(x, y) for x, a in copies for y, b in copies if (a, b) in pairs}, stale
    if node.attr in ("read", "write"):
        (buffer,) = node.args
        if buffer in stale:
            raise CompileError(
                "an array is used after a write to another that, on some paths, is the same array",
                "make a .copy() where the two names start to share the array",
                node.location,
            )
        return pairs, stale | {b for a, b in pairs if a is buffer and node.attr == "write"}
    sources = dict(zip(node.args[::2], node.args[1::2]))
    return _moved(sources, set(sources), pairs, stale)


def _moved(
    sources: dict[Node, Node], replaced: set[Node], pairs: Pairs, stale: frozenset[Node]
) -> State:
    def names(buffer: Node) -> list[Node]:
        """The buffers that hold, after the step, what this one held before it."""
        return [t for t, s in sources.items() if s is buffer] + [buffer] * (buffer not in replaced)

    shared = {(x, y) for a, b in pairs for x in names(a) for y in names(b)}
    shared |= {(x, y) for s in sources.values() for x in names(s) for y in names(s) if x is not y}
    return frozenset(shared), frozenset(name for buffer in stale for name in names(buffer))
